"""The dated records of a concept set, and spans of time. Cohorts and studies are built on them."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import add_days
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import EVENT_TABLES, TABLES
from omop_dml.queries.vocabulary import Ids, Query, among
from omop_dml.spec.concepts import Domain


@dataclass(frozen=True)
class Members:
    """Where to look for a concept set, and its ids or the query that finds them.

    A run resolves the ids first, which is several times faster. SQL written for review cannot.
    """

    domains: tuple[Domain, ...]
    ids: Ids


def domain_records(layout: Layout, domain: Domain, spans: bool = False) -> sa.Select[Any]:
    """person_id, concept_id and start_date; with `spans`, also event_id and end_date."""
    event = EVENT_TABLES[domain]
    labels = {"person_id": "person_id", event.concept: "concept_id", event.start: "start_date"}
    ends = [event.end] if spans and event.end else []
    supply = ["days_supply"] if spans and domain == "Drug" else []
    if spans:
        labels[f"{event.name}_id"] = "event_id"
    table = layout.table(event.name, *labels, *ends, *supply)
    query = sa.select(*(table.c[name].label(label) for name, label in labels.items()))
    if not spans:
        return query
    lengths = [*(table.c[name] for name in supply), sa.literal(1)]
    candidates = [table.c[end] for end in ends] + [
        add_days(table.c[event.start], n) for n in lengths
    ]
    return query.add_columns(sa.func.coalesce(*candidates).label("end_date"))


def records(layout: Layout, members: Members, spans: bool = False) -> sa.Subquery:
    parts = []
    for domain in members.domains:
        query = domain_records(layout, domain, spans)
        found = query.selected_columns
        parts.append(
            query.where(among(found.concept_id, members.ids), found.start_date.is_not(None))
        )
    return sa.union_all(*parts).subquery()


def record_counts(layout: Layout, members: Members) -> Query:
    found = records(layout, members)
    return sa.select(
        found.c.concept_id,
        sa.func.count().label("records"),
        sa.func.count(found.c.person_id.distinct()).label("persons"),
    ).group_by(found.c.concept_id)


def observation_periods(layout: Layout) -> sa.Subquery:
    start, end = "observation_period_start_date", "observation_period_end_date"
    period = layout.table("observation_period", "person_id", start, end)
    return (
        sa.select(
            period.c.person_id, period.c[start].label("start_date"), period.c[end].label("end_date")
        )
        .where(period.c[start] <= period.c[end])
        .subquery()
    )


def merged(spans: sa.FromClause, gap_days: int = 0) -> sa.Select[Any]:
    """Join a person's spans that share a day, or lie no more than `gap_days` apart."""
    unique = (
        sa.select(spans.c.person_id, spans.c.start_date, spans.c.end_date).distinct().subquery()
    )
    reach = sa.func.max(unique.c.end_date).over(**_by_person(unique), rows=(None, -1))
    opens = sa.case((add_days(unique.c.start_date, -gap_days) <= reach, 0), else_=1)
    marked = sa.select(unique, opens.label("opens")).subquery()
    era = sa.func.sum(marked.c.opens).over(**_by_person(marked), rows=(None, 0))
    numbered = sa.select(marked, era.label("era")).subquery()
    return sa.select(
        numbered.c.person_id,
        sa.func.min(numbered.c.start_date).label("start_date"),
        sa.func.max(numbered.c.end_date).label("end_date"),
    ).group_by(numbered.c.person_id, numbered.c.era)


def _by_person(spans: sa.FromClause) -> dict[str, Any]:
    return {"partition_by": spans.c.person_id, "order_by": [spans.c.start_date, spans.c.end_date]}


def persons(layout: Layout) -> sa.Subquery:
    """One row per person, even where PERSON repeats one."""
    person = layout.table("person", "person_id", "year_of_birth", "gender_concept_id")
    return (
        sa.select(
            person.c.person_id,
            sa.func.min(person.c.year_of_birth).label("year_of_birth"),
            sa.func.max(person.c.gender_concept_id).label("gender_concept_id"),
        )
        .group_by(person.c.person_id)
        .subquery()
    )


def any_row(layout: Layout, table: str) -> Query:
    column = "person_id" if "person_id" in TABLES[table] else TABLES[table][0]
    return sa.select(layout.table(table, column)).limit(1)
