"""Look-ups in the vocabulary tables."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, is_among
from omop_dml.cdm.layout import Layout
from omop_dml.spec.concepts import ConceptItem, Domain

Query = sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]
Ids = Collection[int] | Query

_DESCRIPTION = (
    *("concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_class_id"),
    *("standard_concept", "concept_code"),
)


def concepts(layout: Layout, ids: Iterable[int]) -> Query:
    concept = layout.table("concept", *_DESCRIPTION)
    return sa.select(concept).where(is_among(concept.c.concept_id, ids))


def concepts_with_codes(layout: Layout, codes: Sequence[str]) -> Query:
    concept = layout.table("concept", *_DESCRIPTION)
    return sa.select(concept).where(concept.c.concept_code.in_(codes))


def standard_equivalents(layout: Layout, ids: Iterable[int]) -> Query:
    """What each concept maps to."""
    maps, concept = _maps_to(layout), layout.table("concept", *_DESCRIPTION)
    return (
        sa.select(maps.c.concept_id_1.label("source_id"), concept)
        .join_from(maps, concept, concept.c.concept_id == maps.c.concept_id_2)
        .where(is_among(maps.c.concept_id_1, ids), concept.c.standard_concept == "S")
    )


def members(layout: Layout, items: Sequence[ConceptItem], *more: Query) -> Query:
    """The ids in a concept set, with those that `more` finds. Exclusion wins over inclusion."""
    included = sa.union(*_expanded(layout, [item for item in items if not item.excluded]), *more)
    if excluded := [item for item in items if item.excluded]:
        sides = included.subquery(), sa.union(*_expanded(layout, excluded)).subquery()
        return sa.except_(*map(sa.select, sides))
    return included


def coded(layout: Layout, codes: Sequence[str], with_descendants: bool) -> list[Query]:
    """The standard concepts of `VOCABULARY:code` pairs, for SQL that must stand on its own."""
    concept = layout.table("concept", "concept_id", "vocabulary_id", "concept_code")
    pair = concept.c.vocabulary_id + ":" + concept.c.concept_code
    own, maps = sa.select(concept.c.concept_id).where(pair.in_(codes)), _maps_to(layout)
    roots = sa.union(own, sa.select(maps.c.concept_id_2).where(maps.c.concept_id_1.in_(own))).cte()
    found = sa.select(roots)
    return [found, _valid_descendants(layout, found)] if with_descendants else [found]


def _expanded(layout: Layout, items: Sequence[ConceptItem]) -> list[Query]:
    parts = _with_descendants(layout, items)
    if mapped := [item for item in items if item.mapped]:
        maps = _maps_to(layout)
        targets = sa.union(*_with_descendants(layout, mapped))
        parts.append(sa.select(maps.c.concept_id_1).where(maps.c.concept_id_2.in_(targets)))
    return parts


def _with_descendants(layout: Layout, items: Sequence[ConceptItem]) -> list[Query]:
    concept = layout.table("concept", "concept_id")
    listed = sa.select(concept).where(is_among(concept.c.concept_id, [i.concept for i in items]))
    ancestors = [item.concept for item in items if item.descendants]
    return [listed, _valid_descendants(layout, ancestors)] if ancestors else [listed]


def _valid_descendants(layout: Layout, ids: Ids) -> Query:
    concept = layout.table("concept", "concept_id", "invalid_reason")
    below = concept.c.concept_id.in_(descendants(layout, ids))
    return sa.select(concept.c.concept_id).where(below, _is_valid(concept))


def descendants(layout: Layout, ids: Ids) -> Query:
    """Every descendant, whether or not CONCEPT has it."""
    family = layout.table("concept_ancestor", "ancestor_concept_id", "descendant_concept_id")
    return sa.select(family.c.descendant_concept_id).where(among(family.c.ancestor_concept_id, ids))


def among(column: Expression, ids: Ids) -> Expression:
    return column.in_(ids) if isinstance(ids, sa.SelectBase) else is_among(column, ids)


def groups(layout: Layout, domain: Domain, ids: Iterable[int]) -> Query:
    """The ancestors that each concept rolls up to, itself included."""
    ids = list(ids)
    concept = layout.table("concept", *_DESCRIPTION)
    is_group = concept.c.domain_id == domain
    if domain == "Drug":  # ingredients and classes; forms and brands would only repeat them
        in_rxnorm = concept.c.vocabulary_id.in_(["RxNorm", "RxNorm Extension"])
        is_group &= ~in_rxnorm | (concept.c.concept_class_id == "Ingredient")
    group = concept.c.concept_id.label("group_id")
    family = layout.table("concept_ancestor", "ancestor_concept_id", "descendant_concept_id")
    return sa.union(
        sa.select(concept.c.concept_id, group).where(is_among(concept.c.concept_id, ids), is_group),
        sa.select(family.c.descendant_concept_id, group)
        .join_from(family, concept, concept.c.concept_id == family.c.ancestor_concept_id)
        .where(is_among(family.c.descendant_concept_id, ids), is_group),
    )


def version(layout: Layout) -> Query:
    vocabulary = layout.table("vocabulary", "vocabulary_id", "vocabulary_version")
    return sa.select(sa.func.max(vocabulary.c.vocabulary_version).label("version")).where(
        vocabulary.c.vocabulary_id == "None"
    )


def _maps_to(layout: Layout) -> sa.Subquery:
    relationship = layout.table(
        "concept_relationship", "concept_id_1", "concept_id_2", "relationship_id", "invalid_reason"
    )
    return (
        sa.select(relationship.c.concept_id_1, relationship.c.concept_id_2)
        .where(relationship.c.relationship_id == "Maps to", _is_valid(relationship))
        .subquery()
    )


def _is_valid(table: sa.FromClause) -> Expression:
    """Not deleted or upgraded. Exports spell "valid" as NULL, as an empty string and as NA."""
    return sa.func.coalesce(table.c.invalid_reason, "").not_in(["D", "U"])
