"""Look-ups in the vocabulary tables."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, Expression, integer, is_among
from omop_dml.cdm.layout import Layout
from omop_dml.queries.purposes import purpose
from omop_dml.spec.concepts import DOMAINS, ConceptItem, ConceptSet

Query = sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]
Ids = Collection[int] | Query

DESCRIPTION = (
    *("concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_class_id"),
    *("standard_concept", "concept_code"),
)


@purpose("The names and domains of some concepts.")
def concepts(layout: Layout, ids: Iterable[int]) -> Query:
    concept = layout.table("concept", *DESCRIPTION)
    return sa.select(concept).where(is_among(concept.c.concept_id, ids))


@purpose("The listed codes, and ids that may be codes.")
def concepts_with_codes(layout: Layout, codes: Sequence[str]) -> Query:
    concept = layout.table("concept", *DESCRIPTION)
    return sa.select(concept).where(concept.c.concept_code.in_(codes))


@purpose("What non-standard concepts map to.")
def standard_equivalents(layout: Layout, ids: Iterable[int]) -> Query:
    """What each concept maps to. Of one that CONCEPT lacks, there is only the id."""
    maps, concept = _maps_to(layout), layout.table("concept", *DESCRIPTION)
    ends = maps.c.concept_id_1.label("source_id"), maps.c.concept_id_2.label("concept_id")
    is_standard = (concept.c.standard_concept == "S") | concept.c.concept_id.is_(None)
    return (
        sa.select(*ends, *list(concept.c)[1:])
        .outerjoin_from(maps, concept, concept.c.concept_id == maps.c.concept_id_2)
        .where(is_among(maps.c.concept_id_1, ids), is_standard, maps.c.concept_id_2 != integer(0))
    )


@purpose("The values that non-standard concepts map to.")
def mapped_values(layout: Layout, ids: Iterable[int]) -> Query:
    source, value = _maps_to(layout, "Maps to value").c
    return sa.select(source, value).where(is_among(source, ids), value != integer(0))


@purpose("The concepts of each concept set.")
def members_with_domains(layout: Layout, sets: Sequence[Sequence[ConceptItem]]) -> Query:
    """As `members`, with the place of a standard concept's domain among `DOMAINS`, or else -1."""
    found = members(layout, sets).subquery()
    concept = layout.table("concept", "concept_id", "domain_id", "standard_concept")
    places = ((concept.c.domain_id == domain, integer(k)) for k, domain in enumerate(DOMAINS))
    is_own = (concept.c.concept_id == found.c.concept_id) & (concept.c.standard_concept == "S")
    place = sa.case(*places, else_=integer(-1)).label("domain")
    return sa.select(found, place).outerjoin_from(found, concept, is_own)


def members(layout: Layout, sets: Sequence[Sequence[ConceptItem]], *more: Query) -> Query:
    """set_number and concept_id, for all these sets at once. Exclusion wins over inclusion.

    The ids that `more` finds are included in the first set.
    """
    rows = [(k, *dict(item).values()) for k, items in enumerate(sets) for item in items]
    names = ["set_number", *ConceptItem.model_fields]
    # A table needs a row. This one is excluded, from no set.
    columns = np.array(rows or [(-1, 0, 0, 1, 0)], np.int64).T
    item = sa.select(ClientTable("client_items", **dict(zip(names, columns, strict=True)))).cte()
    concept = layout.table("concept", "concept_id", "invalid_reason")
    family = layout.table("concept_ancestor", "ancestor_concept_id", "descendant_concept_id")
    flagged = sa.select(item.c.set_number, item.c.excluded, item.c.mapped, concept.c.concept_id)
    own = sa.union_all(
        flagged.join_from(item, concept, concept.c.concept_id == item.c.concept),
        flagged.join_from(item, family, family.c.ancestor_concept_id == item.c.concept)
        .join(concept, concept.c.concept_id == family.c.descendant_concept_id)
        .where(item.c.descendants == integer(1), _is_valid(concept)),
    ).cte()
    parts = [sa.select(own.c.set_number, own.c.excluded, own.c.concept_id)]
    if any(item.mapped for items in sets for item in items):
        maps = _maps_to(layout)
        sources = sa.select(own.c.set_number, own.c.excluded, maps.c.concept_id_1)
        sources = sources.join_from(own, maps, maps.c.concept_id_2 == own.c.concept_id)
        parts.append(sources.where(own.c.mapped == integer(1)))
    parts += [sa.select(integer(0), integer(0), query.subquery()) for query in more]
    found = sa.union_all(*parts).subquery()
    keys = found.c.set_number, found.c.concept_id
    return sa.select(*keys).group_by(*keys).having(sa.func.max(found.c.excluded) == integer(0))


def _coded(layout: Layout, codes: Sequence[str], with_descendants: bool) -> list[Query]:
    """The standard concepts of `VOCABULARY:code` pairs."""
    concept = layout.table("concept", "concept_id", "vocabulary_id", "concept_code")
    pair = concept.c.vocabulary_id + ":" + concept.c.concept_code
    own, maps = sa.select(concept.c.concept_id).where(pair.in_(codes)), _maps_to(layout)
    roots = sa.union(own, sa.select(maps.c.concept_id_2).where(maps.c.concept_id_1.in_(own))).cte()
    found = sa.select(roots)
    return [found, _valid_descendants(layout, found)] if with_descendants else [found]


def standalone(layout: Layout, wanted: ConceptSet) -> Query:
    """A set's concept ids, for SQL that is written without a database to look them up in."""
    items = [
        ConceptItem(concept=concept, descendants=wanted.descendants, excluded=excluded)
        for listed, excluded in ((wanted.concepts, False), (wanted.exclude, True))
        for concept in listed
    ]
    of_codes = _coded(layout, wanted.codes, wanted.descendants) if wanted.codes else []
    return sa.select(members(layout, [[*items, *wanted.items]], *of_codes).cte().c.concept_id)


def _valid_descendants(layout: Layout, ids: Ids) -> Query:
    concept = layout.table("concept", "concept_id", "invalid_reason")
    below = concept.c.concept_id.in_(descendants(layout, ids))
    return sa.select(concept.c.concept_id).where(below, _is_valid(concept))


def descendants(layout: Layout, ids: Ids) -> Query:
    """Every descendant, whether or not CONCEPT has it."""
    found = lineage(layout, ids)
    return found.with_only_columns(found.selected_columns.descendant_concept_id)


@purpose("The descendants of some concepts.")
def lineage(layout: Layout, ids: Ids) -> sa.Select[Any]:
    """Each of the ids with each of its descendants."""
    family = layout.table("concept_ancestor", "ancestor_concept_id", "descendant_concept_id")
    return sa.select(family).where(among(family.c.ancestor_concept_id, ids))


def all_of(sets: Sequence[Ids]) -> Ids:
    if queries := [ids for ids in sets if isinstance(ids, sa.SelectBase)]:
        return sa.union(*queries)
    return {c for ids in sets for c in ids}  # type: ignore[union-attr]


def among(column: Expression, ids: Ids) -> Expression:
    return column.in_(ids) if isinstance(ids, sa.SelectBase) else is_among(column, ids)


@purpose("The concepts that give points in the DCSI, by their codes.")
def mapped_from(layout: Layout, vocabulary_id: str, prefixes: Sequence[str]) -> Query:
    """The SNOMED concepts that the codes with these beginnings map to, each with its code."""
    names = "concept_id", "vocabulary_id", "concept_code"
    source, target = (layout.table("concept", *names) for _ in range(2))
    maps = _maps_to(layout)
    return (
        sa.select(source.c.concept_code, target.c.concept_id)
        .join_from(source, maps, maps.c.concept_id_1 == source.c.concept_id)
        .join(target, target.c.concept_id == maps.c.concept_id_2)
        .where(source.c.vocabulary_id == vocabulary_id, target.c.vocabulary_id == "SNOMED")
        .where(sa.func.substr(source.c.concept_code, 1, len(prefixes[0])).in_(prefixes))
    )


@purpose("The vocabulary's version.")
def version(layout: Layout) -> Query:
    vocabulary = layout.table("vocabulary", "vocabulary_id", "vocabulary_version")
    return sa.select(sa.func.max(vocabulary.c.vocabulary_version).label("version")).where(
        vocabulary.c.vocabulary_id == "None"
    )


def _maps_to(layout: Layout, kind: str = "Maps to") -> sa.Subquery:
    relationship = layout.table(
        "concept_relationship", "concept_id_1", "concept_id_2", "relationship_id", "invalid_reason"
    )
    return (
        sa.select(relationship.c.concept_id_1, relationship.c.concept_id_2)
        .where(relationship.c.relationship_id == kind, _is_valid(relationship))
        .subquery()
    )


def _is_valid(table: sa.FromClause) -> Expression:
    """Not deleted or upgraded. Exports spell "valid" as NULL, as an empty string and as NA."""
    return sa.func.coalesce(table.c.invalid_reason, "").not_in(["D", "U"])
