"""The statements of a new-user study."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, days_between, integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries.purposes import purpose
from omop_dml.queries.records import (
    Members,
    deaths,
    domain_records,
    finite,
    is_placeholder,
    merged,
    observation_periods,
    persons,
)
from omop_dml.queries.vocabulary import Ids, Query
from omop_dml.spec.concepts import DOMAINS, Domain
from omop_dml.spec.sources import SOURCES

NO_END = -(2**30)
Dated = Members | ClientTable  # a concept set's records, or a cohort's starts


def cohort_starts(name: str, person_id: np.ndarray, start_date: np.ndarray) -> ClientTable:
    return ClientTable(f"client_{name}", person_id=person_id, start_date=start_date)


@purpose("Each person's first record of each exposure. The client applies the population's rules.")
def first_exposures(layout: Layout, exposures: Sequence[Dated], traits: Sequence[str]) -> Query:
    """A row for each person and exposure: its first record, and the facts that judge it.

    `traits` are columns of PERSON.
    """
    dated = sa.union_all(*_exposure_records(layout, exposures)).subquery()
    keys = dated.c.person_id, dated.c.exposure
    index_date = sa.func.min(dated.c.start_date).label("index_date")
    first = sa.select(*keys, index_date).group_by(*keys).cte("first_exposure")

    recorded = observation_periods(layout)
    exposed = recorded.c.person_id.in_(sa.select(first.c.person_id))
    period = merged(sa.select(recorded).where(exposed).subquery()).cte("period")
    person, death = persons(layout, traits), deaths(layout).cte("first_death")
    return (
        sa.select(
            first,
            person.c.year_of_birth,
            *(person.c[trait] for trait in traits),
            days_between(period.c.start_date, first.c.index_date).label("days_before"),
            days_between(first.c.index_date, period.c.end_date).label("days_after"),
            days_between(first.c.index_date, death.c.date).label("death_day"),
        )
        .join_from(first, person, person.c.person_id == first.c.person_id)
        .outerjoin(
            period,
            (period.c.person_id == first.c.person_id)
            & first.c.index_date.between(period.c.start_date, period.c.end_date),
        )
        .outerjoin(death, death.c.person_id == first.c.person_id)
    )


def _exposure_records(layout: Layout, exposures: Sequence[Dated]) -> Iterator[Query]:
    """person_id, exposure and start_date. One scan of a domain serves all its concept sets."""
    for domain in DOMAINS:
        listed = {
            number: found.ids
            for number, found in enumerate(exposures)
            if isinstance(found, Members) and domain in found.domains
        }
        if listed:
            sets = sets_table(listed, f"client_{domain.lower()}_sets")
            found = domain_records(layout, domain, "concept").subquery()
            columns = found.c.person_id, sets.c.concept_set.label("exposure"), found.c.start_date
            yield sa.select(*columns).join_from(found, sets, sets.c.concept_id == found.c.concept)
    for number, starts in enumerate(exposures):
        if not isinstance(starts, Members):
            exposure = sa.cast(integer(number), sa.BigInteger).label("exposure")
            yield sa.select(starts.c.person_id, exposure, starts.c.start_date)


def cohort_table(row_id: np.ndarray, person_id: np.ndarray, index_date: np.ndarray) -> ClientTable:
    return ClientTable("client_cohort", row_id=row_id, person_id=person_id, index_date=index_date)


def sets_table(sets: Mapping[int, Ids], name: str = "client_sets") -> sa.FromClause:
    """concept_set and concept_id, from each set's number and its ids."""
    if queries := {k: ids.subquery() for k, ids in sets.items() if isinstance(ids, sa.SelectBase)}:
        parts = (sa.select(integer(k).label("concept_set"), ids) for k, ids in queries.items())
        return sa.union_all(*parts).subquery()
    pairs = [(k, concept) for k, ids in sets.items() for concept in ids]  # type: ignore[union-attr]
    numbers, concepts = np.array(pairs, np.int64).reshape(-1, 2).T
    return ClientTable(name, concept_set=numbers, concept_id=concepts)


@purpose("The exposures' records, from which the client finds the end of treatment.")
def exposure_records(
    layout: Layout, cohort: ClientTable, domain: Domain, sets: sa.FromClause
) -> Query:
    """Every record of an exposure: its start and its recorded end, as days, and its supply."""
    supplied = ["days_supply"] if SOURCES[domain].has("days_supply") else []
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


@purpose("The days of the records of the indication, the outcomes and the subgroups' histories.")
def record_days(
    layout: Layout,
    cohort: ClientTable,
    domain: Domain,
    sets: sa.FromClause,
    cuts: Sequence[int] | None,
) -> Query:
    """The first and last day of each row's records of each set, between one cut and the next.

    So one scan tells the last record before each cut, and the first from it on. Without
    `cuts`, it gives every day.
    """
    found = domain_records(layout, domain, "concept").subquery()
    day = days_between(cohort.c.index_date, found.c.start_date)
    keys = cohort.c.row_id, sets.c.concept_set
    periods = ((day < integer(cut), integer(k)) for k, cut in enumerate(sorted(cuts or ())))
    period = day if cuts is None else sa.case(*periods, else_=integer(len(cuts)))
    return (
        sa.select(*keys, sa.func.min(day).label("first_day"), sa.func.max(day).label("last_day"))
        .join_from(cohort, found, found.c.person_id == cohort.c.person_id)
        .join(sets, sets.c.concept_id == found.c.concept)
        .group_by(*keys, period)
    )


@purpose("The days of the records that together make up a code, if one maps to several concepts.")
def part_days(layout: Layout, cohort: ClientTable, domain: Domain, sets: sa.FromClause) -> Query:
    valued = ["value_concept"] if SOURCES[domain].has("value_concept") else []
    found = domain_records(layout, domain, "concept", *valued).subquery()
    day = days_between(cohort.c.index_date, finite(found.c.start_date))
    value = sa.func.coalesce(found.c.value_concept, integer(0)) if valued else integer(0)
    return (
        sa.select(cohort.c.row_id, sets.c.concept_set, day.label("day"))
        .add_columns(sa.cast(value, sa.BigInteger).label("value_concept"))
        .join_from(cohort, found, found.c.person_id == cohort.c.person_id)
        .join(sets, sets.c.concept_id == found.c.concept)
        .distinct()
    )


@purpose(
    "The days with any record after the index. Those of a sample show whether observation ends at "
    "the last record. If it does, everyone's are read."
)
def contact_days(layout: Layout, cohort: ClientTable, source: str, width: int) -> Query:
    """The first and the last in each stretch of `width` days."""
    found = domain_records(layout, source).subquery()
    day = days_between(cohort.c.index_date, found.c.start_date)
    return (
        sa.select(cohort.c.row_id)
        .add_columns(sa.func.min(day).label("first_day"), sa.func.max(day).label("last_day"))
        .join_from(cohort, found, found.c.person_id == cohort.c.person_id)
        .where(found.c.start_date > cohort.c.index_date, ~is_placeholder(found.c.start_date))
        .group_by(cohort.c.row_id, day - sa.func.mod(day, integer(width)))
    )


@purpose("What judges each row of a cohort: the person, the observation around it, and death.")
def entry_facts(layout: Layout, cohort: ClientTable, traits: Sequence[str]) -> Query:
    """`traits` are columns of PERSON."""
    recorded = observation_periods(layout)
    listed = recorded.c.person_id.in_(sa.select(cohort.c.person_id))
    period = merged(sa.select(recorded).where(listed).subquery()).subquery()
    person, death = persons(layout, traits), deaths(layout).subquery()
    index_date = cohort.c.index_date
    return (
        sa.select(
            cohort.c.row_id,
            *list(person.c)[1:],
            days_between(period.c.start_date, index_date).label("days_before"),
            days_between(index_date, period.c.end_date).label("days_after"),
            days_between(index_date, death.c.date).label("death_day"),
        )
        .outerjoin_from(cohort, person, person.c.person_id == cohort.c.person_id)
        .outerjoin(
            period,
            (period.c.person_id == cohort.c.person_id)
            & index_date.between(period.c.start_date, period.c.end_date),
        )
        .outerjoin(death, death.c.person_id == cohort.c.person_id)
    )
