"""The groups that concepts are rolled up to, as pairs of a concept and a group."""

from collections.abc import Iterable

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, is_among
from omop_dml.cdm.layout import Layout
from omop_dml.queries.purposes import purpose
from omop_dml.queries.vocabulary import DESCRIPTION, Query
from omop_dml.spec.feature_extraction import Form

CLINICAL_FINDING = 441840
# FeatureExtraction keeps these groups although they lie just under that one.
_BROAD_BUT_KEPT = (
    *(72404, 76784, 137977, 192671, 258449, 313878, 375258, 433595, 433736, 433778),
    *(434157, 434621, 437312, 438555, 439847, 441408, 4145627, 4171917, 4299449, 40483532),
)
_VAGUE_NAMES = (
    *(f"{word} of%" for word in ("Disease", "Disorder", "Finding", "Injury")),
    *(f"%by {word}" for word in ("body site", "mechanism", "site")),
    *("%finding", "%of anatomical site", "%of body region", "%of specific body structure%"),
)


@purpose("The groups, or the ingredients, of some concepts.")
def groups(layout: Layout, form: Form, domain: str, ids: Iterable[int]) -> Query:
    """Ours are the ancestors in the domain, and the concept itself. FeatureExtraction's are fewer,
    and a plain drug era's are the ingredients.
    """
    ids, concept = list(ids), layout.table("concept", *DESCRIPTION)
    is_ingredient = concept.c.concept_class_id == "Ingredient"
    is_group = concept.c.domain_id == domain
    if form is Form.ANCESTOR:
        if domain == "Drug":  # ingredients and classes; forms and brands would only repeat them
            is_group &= (
                concept.c.vocabulary_id.not_in(["RxNorm", "RxNorm Extension"]) | is_ingredient
            )
    elif domain == "Drug":
        is_group &= is_ingredient & (concept.c.standard_concept == "S")
        if form is Form.GROUP:
            is_class = sa.func.length(concept.c.concept_code).in_([1, 3, 4, 5])
            is_group |= (concept.c.vocabulary_id == "ATC") & is_class
    else:
        is_group &= _is_specific_finding(layout, concept)

    group = concept.c.concept_id.label("group_id")
    family = layout.table("concept_ancestor", "ancestor_concept_id", "descendant_concept_id")
    above = (
        sa.select(family.c.descendant_concept_id, group)
        .join_from(family, concept, concept.c.concept_id == family.c.ancestor_concept_id)
        .where(is_among(family.c.descendant_concept_id, ids), is_group)
    )
    if form is not Form.ANCESTOR:
        return above
    own = sa.select(concept.c.concept_id, group).where(
        is_among(concept.c.concept_id, ids), is_group
    )
    return sa.union(own, above)


def _is_specific_finding(layout: Layout, concept: sa.FromClause) -> Expression:
    names = "ancestor_concept_id", "descendant_concept_id", "min_levels_of_separation"
    ancestor, descendant, levels = layout.table("concept_ancestor", *names).c
    is_deep = (levels > 2) | is_among(descendant, _BROAD_BUT_KEPT)
    findings = sa.select(descendant).where(ancestor == CLINICAL_FINDING, is_deep)
    precise = (concept.c.concept_name.not_like(pattern) for pattern in _VAGUE_NAMES)
    return sa.and_(concept.c.concept_id.in_(findings), *precise)
