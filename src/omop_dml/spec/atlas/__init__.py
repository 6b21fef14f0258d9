"""ATLAS's JSON, as the keys of our own models. What is not understood is refused by name."""

from typing import Any

from omop_dml.documents import ROWS, Document
from omop_dml.spec.atlas.expression import concept_items, translate_cohort
from omop_dml.spec.atlas.nodes import Node
from omop_dml.spec.concept_lists import concept_set_items

# Where ATLAS, WebAPI, ROhdsiWebApi and Strategus put an expression, as an object or as text.
_WRAPPED = ("expression", "cohortDefinition", "json")
_NAMES = ("name", "cohortName", "Title")


def is_atlas(content: dict[str, Any]) -> bool:
    items = content.get("items")
    first = items[0] if items and isinstance(items, list) else None
    is_set = isinstance(first, dict) and isinstance(first.get("concept"), dict)
    return is_set or bool(
        content.keys() & {"PrimaryCriteria", "ConceptSets", "sharedResources", ROWS, *_WRAPPED}
    )


def translate(document: Document) -> dict[str, Any]:
    """`{"cohort": ...}` for a cohort expression, and `{"items": ...}` for a concept set."""
    content, names = document.content, []
    if ROWS in content:
        return {"items": concept_set_items(document)}
    while isinstance(content, dict):
        names += [content.get(key) for key in _NAMES]
        if content.keys() & {"PrimaryCriteria", "ConceptSets"}:
            name = next((n for n in names if n and isinstance(n, str)), document.path.stem)
            return {"cohort": translate_cohort(Node(content, "", document), name)}
        if content.get("isSubset") == "true":
            raise document.error(
                "isSubset: subset definitions are not read. Use the parent cohort."
            )
        if "items" in content:
            return {"items": concept_items(Node(content, "", document), {})}
        content = next(filter(None, map(content.get, _WRAPPED)), None)
        content = document.parse_json(content) if isinstance(content, str) else content
    raise document.error(
        "it holds neither PrimaryCriteria nor a concept set's items. Save one cohort's JSON, as on "
        "the Export tab of ATLAS."
    )
