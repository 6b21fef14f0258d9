"""What a database holds as a whole, and what is amiss in it."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, integer, is_among
from omop_dml.cdm.layout import Layout
from omop_dml.queries.purposes import purpose
from omop_dml.queries.records import (
    deaths,
    domain_records,
    is_placeholder,
    merged,
    observation_periods,
    persons,
)
from omop_dml.queries.vocabulary import DESCRIPTION, Query
from omop_dml.spec.concepts import DOMAINS
from omop_dml.spec.sources import SOURCES


@purpose("Whether records hold a listed concept that the vocabulary lacks.")
def concept_totals(layout: Layout, domain: str, ids: Iterable[int] | None = None) -> Query:
    """Records by concept. Those with concept 0 are also told apart by their source concept."""
    source = SOURCES[domain]
    with_source = source.columns["source_concept"] in layout.tables[source.name].columns
    columns = ["concept", "source_concept"] if with_source else ["concept"]
    found = domain_records(layout, domain, *columns).subquery()
    concept = sa.func.coalesce(found.c.concept, integer(0))
    unmapped = (
        sa.case((concept == integer(0), found.c.source_concept)) if with_source else integer(0)
    )
    keys = sa.select(
        concept.label("concept_id"), sa.func.coalesce(unmapped, integer(0)).label("source")
    )
    keys = keys.select_from(found)
    rows = (keys if ids is None else keys.where(is_among(found.c.concept, ids))).subquery()
    return sa.select(rows, sa.func.count().label("records")).group_by(*rows.c)


@purpose("When the data end, if an observation period ends on a placeholder such as 9999-12-31.")
def last_recorded_day(layout: Layout, table: str, column: str) -> Query:
    [day] = layout.table(table, column).c
    return sa.select(sa.func.max(day).label("day")).where(~is_placeholder(day))


def faults(layout: Layout) -> dict[str, Query]:
    """Each counts what its key describes. The key also says how a study takes it."""
    [person_id] = layout.table("person", "person_id").c
    born, periods = persons(layout, ()).c.year_of_birth, observation_periods(layout)
    edges = (f"observation_period_{edge}_date" for edge in ("start", "end"))
    start, end = layout.table("observation_period", *edges).c
    [dead] = layout.table("death", "person_id").c

    def count(rows: sa.FromClause, *tests: Expression) -> Expression:
        return sa.select(sa.func.count()).select_from(rows).where(*tests).scalar_subquery()

    def repeats(column: Expression) -> Expression:
        return sa.select(sa.func.count() - sa.func.count(column.distinct())).scalar_subquery()

    found = {
        "rows of PERSON repeat a person, and count once": repeats(person_id),
        "persons have no usable year of birth, and so fail any age limit": count(
            born.table, born.is_(None)
        ),
        "observation periods overlap another, and a study joins them": count(periods)
        - count(merged(periods).subquery()),
        "observation periods lack a date or end before they start, and are not used": count(
            start.table, start.is_(None) | end.is_(None) | (end < start)
        ),
        "rows of DEATH repeat a person, whose earliest date counts": repeats(dead),
        "observation periods are of somebody who is not in PERSON, and so in no study": count(
            periods, ~sa.exists().where(person_id == periods.c.person_id)
        ),
    }
    for source in (SOURCES[domain] for domain in (*DOMAINS, "Death")):
        if source.name in layout and source.start in layout.tables[source.name].columns:
            [day] = layout.table(source.name, source.start).c
            text = f"records of {source.name.upper()} have no {source.start}, and are not used"
            found[text] = count(day.table, day.is_(None))
    for domain in ("Condition", "Drug"):
        if (table := SOURCES[domain].name) in layout:
            records, death = domain_records(layout, domain).subquery(), deaths(layout).subquery()
            after = (death.c.person_id == records.c.person_id) & (
                records.c.start_date > death.c.date
            )
            text = f"records of {table.upper()} are dated after death, and count as no outcome"
            found[text] = count(records.join(death, after))
    return {text: sa.select(sa.cast(n, sa.BigInteger).label("n")) for text, n in found.items()}


def ancestors(layout: Layout, ids: Iterable[int]) -> sa.Select[int, int]:
    """Each of the ids after each of its ancestors."""
    above, below = layout.table(
        "concept_ancestor", "ancestor_concept_id", "descendant_concept_id"
    ).c
    return sa.select(above, below).where(is_among(below, ids))


def matching_concepts(
    layout: Layout, text: str, words: Sequence[Sequence[str]], domains: Sequence[str], limit: int
) -> Query:
    """Those with that id or code, and then those with all the words in their name or in a synonym,
    the shortest first. Each word is given as pieces, of which any will do.
    """
    concept = layout.table("concept", *DESCRIPTION)
    synonym = layout.table("concept_synonym", "concept_id", "concept_synonym_name")
    code = concept.c.concept_code
    vocabulary, _, own_code = (part.strip() for part in text.partition(":"))
    is_exact = code.in_([text, text.upper()]) | sa.and_(
        sa.func.lower(concept.c.vocabulary_id) == vocabulary.lower(),
        code.in_([own_code, own_code.upper()]),
    )
    if text.removeprefix("-").isdecimal() and abs(int(text)) < 2**63:
        is_exact |= concept.c.concept_id == integer(int(text))

    def matching(name: Expression, is_exact: Expression) -> sa.Select[Any]:
        has = (
            sa.or_(*(sa.func.lower(name).contains(piece, autoescape=True) for piece in pieces))
            for pieces in words
        )
        rank = sa.cast(sa.case((is_exact, integer(0)), else_=sa.func.length(name)), sa.Integer)
        query = sa.select(concept, name.label("matched"), rank.label("rank"))
        if domains:
            named = [domain.lower() for domain in domains]
            query = query.where(sa.func.lower(concept.c.domain_id).in_(named))
        return query.where(is_exact | sa.and_(*has))

    by_synonym = matching(synonym.c.concept_synonym_name, sa.false()).join_from(
        concept, synonym, synonym.c.concept_id == concept.c.concept_id
    )
    found = sa.union_all(matching(concept.c.concept_name, is_exact), by_synonym).subquery()
    return sa.select(found).order_by(found.c.rank, found.c.concept_id, found.c.matched).limit(limit)
