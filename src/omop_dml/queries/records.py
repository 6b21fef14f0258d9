"""The dated records of a concept set, and spans of time. Cohorts and studies are built on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, integer
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import COHORT_COLUMNS, TABLES
from omop_dml.queries.last_value import ABOVE, BELOW, OPERATORS
from omop_dml.queries.purposes import purpose
from omop_dml.queries.vocabulary import Ids, Query, among
from omop_dml.spec.concepts import DOMAINS
from omop_dml.spec.sources import SOURCES

PLAUSIBLE_BIRTH_YEARS = 1850, 2999  # others, such as 0 and 9999, stand for an unknown one
_HAIR = 1e-9  # of a value, by which "> 60" lies over 60
# Dates that stand for no date.
UNKNOWN_UNTIL, OMOPS_NEVER, NEVER_FROM = date(1900, 1, 1), date(2099, 12, 31), date(2999, 1, 1)


@dataclass(frozen=True)
class Members:
    """Where to look for a concept set, and its ids or the query that finds them.

    A run resolves the ids first, which is several times faster. SQL written for review cannot.
    """

    domains: tuple[str, ...]
    ids: Ids
    moved_to: tuple[str, ...] = ()  # searched too, even by a criterion that names its domain


def domain_records(layout: Layout, domain: str, *attributes: str) -> sa.Select[Any]:
    """person_id, start_date, and those stored attributes. Also, if named, event_id, end_date, and
    recorded_end, which is end_date with no gap filled in.
    """
    source = SOURCES[domain]
    stored = {"person_id": "person_id", "start_date": source.start, **source.columns}
    stored["event_id"] = "person_id" if domain == "Death" else f"{source.name}_id"
    stored["recorded_end"] = source.end or source.start
    ends = []
    if "end_date" in attributes:
        ends = [name for name in (source.end, source.columns.get("days_supply")) if name]
    names = ["person_id", "start_date", *attributes]
    is_bounded = layout.reading.strict_bounds and "value" in attributes and "operator" in stored
    read = [*names, "operator"] if is_bounded else names
    if "operator" not in attributes:
        layout = layout.tolerating(["operator_concept_id"])
    table = layout.table(source.name, *dict.fromkeys([*filter(None, map(stored.get, read)), *ends]))
    row: dict[str, Expression] = {k: table.c[v] for k, v in stored.items() if v in table.c}
    row.setdefault("visit_id", sa.cast(sa.null(), sa.BigInteger))
    if "end_date" in attributes:
        start = row["start_date"]
        days = [
            *(table.c[name] for name in ends[:1]),
            *(add_days(start, table.c[n]) for n in ends[1:]),
        ]
        # Visits, eras and periods must have an end. All else lasts a day unless it says otherwise.
        if domain in DOMAINS or not source.end:
            days.append(add_days(start, 1))
        row["end_date"] = sa.func.coalesce(*days) if len(days) > 1 else days[0]
    if is_bounded:
        row["value"] = _beyond_bound(row["value"], row["operator"])
    if domain == "Death" and "concept" in row:
        row["concept"] = sa.func.coalesce(row["concept"], integer(0))
    return sa.select(*(row[name].label(name) for name in names)).where(
        row["start_date"].is_not(None)
    )


def _beyond_bound(value: Expression, operator: Expression) -> Expression:
    hair = (sa.func.abs(value, type_=sa.Double) + integer(1)) * sa.literal(_HAIR, sa.Double)
    moved = {ABOVE: value + hair, BELOW: value - hair}
    cases = (
        (operator == integer(k), moved[side]) for k, side in OPERATORS.items() if side in moved
    )
    return sa.case(*cases, else_=value)


def records(layout: Layout, members: Members) -> sa.Subquery:
    """person_id, start_date and concept."""
    parts = []
    for domain in members.domains:
        query = domain_records(layout, domain, "concept")
        found = query.selected_columns
        parts.append(query.where(among(found.concept, members.ids)))
    return sa.union_all(*parts).subquery()


def record_counts(layout: Layout, members: Members) -> Query:
    found = records(layout, members)
    return sa.select(
        found.c.concept.label("concept_id"),
        sa.func.count().label("records"),
        sa.func.count(found.c.person_id.distinct()).label("persons"),
    ).group_by(found.c.concept)


def finite(day: Expression) -> Expression:
    """Some sites write infinity for a day that has not come, and no sum can be done with it."""
    last = sa.literal(date.max)
    return sa.case((day > last, last), else_=day)


def is_placeholder(day: Expression) -> Expression:
    return (day >= sa.literal(NEVER_FROM)) | (day == sa.literal(OMOPS_NEVER))


def are_placeholders(days: np.ndarray) -> np.ndarray:
    return (days >= np.datetime64(NEVER_FROM)) | (days == np.datetime64(OMOPS_NEVER))


def deaths(layout: Layout) -> sa.Select[Any]:
    """Each person's earliest date of death."""
    person_id, day = layout.table("death", "person_id", "death_date").c
    is_real = (day > sa.literal(UNKNOWN_UNTIL)) & ~is_placeholder(day)
    return sa.select(person_id, sa.func.min(day).label("date")).where(is_real).group_by(person_id)


def observation_periods(layout: Layout) -> sa.Subquery:
    start, end = "observation_period_start_date", "observation_period_end_date"
    period = layout.table("observation_period", "person_id", start, end)
    stored = (
        sa.select(
            period.c.person_id,
            period.c[start].label("start_date"),
            finite(period.c[end]).label("end_date"),
        )
        .where(period.c[start] <= period.c[end])
        .subquery()
    )
    return _until_death(layout, stored) if layout.reading.observed_until_death else stored


def _until_death(layout: Layout, periods: sa.Subquery) -> sa.Subquery:
    (person_id, start, end), death = periods.c, deaths(layout).subquery()
    is_last = end == sa.func.max(end).over(partition_by=person_id)
    last_day = sa.case((is_last & (death.c.date > end), death.c.date), else_=end)
    found = sa.select(person_id, start, last_day.label("end_date"))
    return found.outerjoin_from(periods, death, death.c.person_id == person_id).subquery()


def merged(spans: sa.FromClause, gap_days: int = 0) -> sa.Select[Any]:
    """Join a person's spans that share a day, or lie no more than `gap_days` apart."""
    reach = sa.func.max(spans.c.end_date).over(**_by_person(spans), rows=(None, -1))
    opens = sa.case(
        (add_days(spans.c.start_date, -gap_days) <= reach, integer(0)), else_=integer(1)
    )
    marked = sa.select(spans, opens.label("opens")).subquery()
    # This frame takes in a row's equals, so it does not matter which of them came first.
    era = sa.func.sum(marked.c.opens).over(**_by_person(marked))
    numbered = sa.select(marked, era.label("era")).subquery()
    return sa.select(
        numbered.c.person_id,
        sa.func.min(numbered.c.start_date).label("start_date"),
        sa.func.max(numbered.c.end_date).label("end_date"),
    ).group_by(numbered.c.person_id, numbered.c.era)


def _by_person(spans: sa.FromClause) -> dict[str, Any]:
    return {
        "partition_by": spans.c.person_id,
        "order_by": [spans.c.start_date, spans.c.end_date.nulls_last()],
    }


def persons(
    layout: Layout, concepts: Sequence[str] = ("gender_concept_id",), only: Query | None = None
) -> sa.Subquery:
    """One row per person, even where PERSON repeats one."""
    person_id, born, *others = layout.table("person", "person_id", "year_of_birth", *concepts).c
    first, last = map(integer, PLAUSIBLE_BIRTH_YEARS)
    year = sa.case((born.between(first, last), born))
    values: dict[str, Expression] = {column.name: column for column in others}
    if layout.reading.sexes and (sex := values.get("gender_concept_id")) is not None:
        cases = ((sex == integer(own), integer(usual)) for own, usual in layout.reading.sexes)
        values["gender_concept_id"] = sa.cast(sa.case(*cases, else_=sex), sa.BigInteger)
    facts = (
        sa.func.min(year).label(born.name),
        *(sa.func.max(v).label(k) for k, v in values.items()),
    )
    query = sa.select(person_id, *facts).group_by(person_id)
    return (query if only is None else query.where(person_id.in_(only))).subquery()


@purpose("The concepts by which PERSON gives the sex.")
def sex_concepts(layout: Layout) -> Query:
    [sex] = layout.table("person", "gender_concept_id").c
    return sa.select(sex).where(sex != integer(0)).distinct()


@purpose("A cohort that the site has stored.")
def stored_cohort(layout: Layout, table: str, cohort_id: int) -> Query:
    number, *columns = layout.table(table, *COHORT_COLUMNS).c
    return sa.select(*columns).where(number == cohort_id)


@purpose("Whether a table has any row.")
def any_row(layout: Layout, table: str) -> Query:
    column = "person_id" if "person_id" in TABLES[table] else TABLES[table][0]
    return sa.select(layout.stored(table, column)).limit(1)


@purpose("Whether CONCEPT_ANCESTOR lists concepts under themselves.")
def any_self_row(layout: Layout) -> Query:
    above, below = layout.stored("concept_ancestor", *TABLES["concept_ancestor"][:2]).c
    return sa.select(above).where(above == below).limit(1)
