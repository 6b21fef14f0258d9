"""The statements of a new-user study."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, days_between, integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import (
    Members,
    deaths,
    domain_records,
    finite,
    merged,
    observation_periods,
    persons,
    records,
)
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.concepts import Domain
from omop_dml.spec.sources import SOURCES

NO_END = -(2**30)
Dated = Members | ClientTable  # a concept set's records, or a cohort's starts


def cohort_starts(name: str, person_id: np.ndarray, start_date: np.ndarray) -> ClientTable:
    return ClientTable(f"client_{name}", person_id=person_id, start_date=start_date)


def _dated(layout: Layout, given: Dated) -> sa.FromClause:
    return records(layout, given) if isinstance(given, Members) else given


def first_exposures(layout: Layout, exposures: Sequence[Dated], indication: Dated | None) -> Query:
    """A row for each person and exposure: its first record, and the facts that judge it."""
    firsts = []
    for number, members in enumerate(exposures):
        found = _dated(layout, members)
        firsts.append(
            sa.select(
                found.c.person_id,
                integer(number).label("exposure"),
                sa.func.min(found.c.start_date).label("index_date"),
            ).group_by(found.c.person_id)
        )
    first = sa.union_all(*firsts).cte("first_exposure")

    recorded = observation_periods(layout)
    exposed = recorded.c.person_id.in_(sa.select(first.c.person_id))
    period = merged(sa.select(recorded).where(exposed).subquery()).cte("period")
    person = persons(layout)
    query = (
        sa.select(
            first,
            person.c.year_of_birth,
            person.c.gender_concept_id,
            days_between(period.c.start_date, first.c.index_date).label("days_before"),
            days_between(first.c.index_date, period.c.end_date).label("days_after"),
        )
        .join_from(first, person, person.c.person_id == first.c.person_id)
        .outerjoin(
            period,
            (period.c.person_id == first.c.person_id)
            & first.c.index_date.between(period.c.start_date, period.c.end_date),
        )
    )

    earliest = {"death": deaths(layout)}
    if indication is not None:
        found = _dated(layout, indication)
        day = sa.func.min(found.c.start_date).label("date")
        earliest["indication"] = sa.select(found.c.person_id, day).group_by(found.c.person_id)
    for name, dates in earliest.items():
        cte = dates.cte(f"first_{name}")
        query = query.outerjoin(cte, cte.c.person_id == first.c.person_id).add_columns(
            days_between(first.c.index_date, cte.c.date).label(f"{name}_day")
        )
    return query


def cohort_table(row_id: np.ndarray, person_id: np.ndarray, index_date: np.ndarray) -> ClientTable:
    return ClientTable("client_cohort", row_id=row_id, person_id=person_id, index_date=index_date)


def sets_table(concept_set: np.ndarray, concept_id: np.ndarray) -> ClientTable:
    return ClientTable("client_sets", concept_set=concept_set, concept_id=concept_id)


def exposure_records(
    layout: Layout, cohort: ClientTable, domain: Domain, sets: ClientTable
) -> Query:
    """Every record of an exposure: its start and its recorded end, as days, and its supply."""
    supplied = ["days_supply"] * SOURCES[domain].has("days_supply")
    found = domain_records(layout, domain, "concept", "recorded_end", *supplied).subquery()
    start, end = (
        days_between(cohort.c.index_date, finite(found.c[n]))
        for n in ("start_date", "recorded_end")
    )
    supply = sa.func.coalesce(found.c.days_supply, integer(0)) if supplied else integer(0)
    return (
        sa.select(
            cohort.c.row_id,
            sets.c.concept_set,
            start.label("start_day"),
            sa.func.coalesce(end, integer(NO_END)).label("end_day"),
            sa.cast(supply, sa.BigInteger).label("days_supply"),
        )
        .join_from(cohort, found, found.c.person_id == cohort.c.person_id)
        .join(sets, sets.c.concept_id == found.c.concept)
    )


def first_outcomes(layout: Layout, cohort: ClientTable, domain: Domain, sets: ClientTable) -> Query:
    """The day of each person's first record of each outcome. One scan serves them all."""
    found = domain_records(layout, domain, "concept").subquery()
    day = sa.func.min(days_between(cohort.c.index_date, found.c.start_date))
    return (
        sa.select(cohort.c.row_id, sets.c.concept_set, day.label("day"))
        .join_from(cohort, found, found.c.person_id == cohort.c.person_id)
        .join(sets, sets.c.concept_id == found.c.concept)
        .group_by(cohort.c.row_id, sets.c.concept_set)
    )
