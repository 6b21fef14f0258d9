"""What a database's vocabulary says of some concepts."""

import re
from collections import defaultdict, namedtuple
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.extract.search import count_records
from omop_dml.queries import vocabulary
from omop_dml.spec.concepts import ConceptItem, ConceptSet

Key = TypeVar("Key")
Concept = Any  # one of these two
_Concept = namedtuple("_Concept", vocabulary.DESCRIPTION)  # type: ignore[misc]
_Mapped = namedtuple("_Mapped", ["source_id", *vocabulary.DESCRIPTION])  # type: ignore[misc]
_NEVER_STANDARD = re.compile(r"ICD(9|10)(?!P).*|CIM10|KCD7|NDC|OXMIS|Read")


def descendants(cdm: Cdm, lists: Mapping[Key, Collection[int]]) -> dict[Key, np.ndarray]:
    """What CONCEPT_ANCESTOR has under each list of ids, from one statement."""
    if not lists:
        return {}
    every_id = {concept for ids in lists.values() for concept in ids}
    above, below = cdm.fetch_integers(vocabulary.lineage(cdm.layout, every_id))
    return {key: np.unique(below[np.isin(above, list(ids))]) for key, ids in lists.items()}


def with_descendants(cdm: Cdm, ids: Iterable[int]) -> set[int]:
    ids = set(ids)
    return ids.union(descendants(cdm, {None: ids})[None].tolist())


def describe(cdm: Cdm, ids: Iterable[int]) -> dict[int, Concept]:
    return {c.concept_id: c for c in _rows(cdm, vocabulary.concepts(cdm.layout, ids))}


def _rows(cdm: Cdm, query: vocabulary.Query) -> list[Concept]:
    kind = _Mapped if "source_id" in query.selected_columns else _Concept
    return sorted({kind(*("" if x is None else x for x in row)) for row in cdm.fetch_rows(query)})


def is_usable(concept: Concept) -> bool:
    """Standard concepts are in the records, and classification concepts are above them."""
    return concept.standard_concept in ("S", "C")


def was_standard(concept: Concept) -> bool:
    """Whether one that is not standard may have been, when a concept set was made."""
    return not (is_usable(concept) or _NEVER_STANDARD.fullmatch(concept.vocabulary_id))


class Vocabulary:
    """Everything that the sets mention, fetched in a few queries however many they are."""

    def __init__(self, cdm: Cdm, sets: Sequence[ConceptSet], with_mapped_items: bool) -> None:
        ids = {i for s in sets for i in (*s.concepts, *s.exclude)}
        of_items = {item.concept for s in sets for item in s.items}
        self.by_id = describe(cdm, ids | of_items)
        codes = {code.partition(":")[2] for s in sets for code in s.codes} | set(map(str, ids))
        self.by_code: dict[str, list[Concept]] = defaultdict(list)
        coded = (
            _rows(cdm, vocabulary.concepts_with_codes(cdm.layout, sorted(codes))) if codes else []
        )
        for concept in coded:
            self.by_code[concept.concept_code].append(concept)
        to_map = ids | of_items if with_mapped_items else ids
        sources = [
            concept.concept_id
            for concept in (*(self.by_id[i] for i in to_map & self.by_id.keys()), *coded)
            if not is_usable(concept)
        ]
        mapped = _rows(cdm, vocabulary.standard_equivalents(cdm.layout, sources)) if sources else []

        absent = {i for i in ids - self.by_id.keys() if not self.by_code[str(i)]}
        absent |= {concept.concept_id for concept in mapped if not is_usable(concept)}
        # Circe finds nothing for an item that the vocabulary lacks, but never runs without one.
        if of_items - self.by_id.keys() and not cdm.has_rows("concept_ancestor"):
            absent |= of_items - self.by_id.keys() - {0}
        recorded = count_records(cdm, absent).sort_values("records").itertuples() if absent else ()
        self.unlisted = {
            row.concept_id: _Concept(row.concept_id, "", row.domain, "", "", "S", "")  # type: ignore[call-arg]
            for row in recorded
        }
        self.by_id |= self.unlisted
        self.maps_to: dict[int, list[Concept]] = defaultdict(list)
        for concept in mapped:
            if is_usable(standard := self.unlisted.get(concept.concept_id, concept)):
                self.maps_to[concept.source_id].append(standard)
        self.maps_to_value: dict[int, list[int]] = defaultdict(list)
        if mapped:
            pairs = cdm.fetch_rows(vocabulary.mapped_values(cdm.layout, sources))
            for source, value in sorted(set(pairs)):
                self.maps_to_value[source].append(value)
        excluded = {item.concept for s in sets for item in s.items if item.excluded}
        heirs = {c.concept_id for source in excluded for c in self.maps_to.get(source, ())}
        self.below = descendants(cdm, {heir: [heir] for heir in heirs})

    def with_unlisted(self, ids: list[int], items: Sequence[ConceptItem]) -> list[int]:
        """And those of the items that records hold, though the vocabulary does not."""
        own = [item for item in items if item.concept in self.unlisted]
        added = {item.concept for item in own} - {item.concept for item in own if item.excluded}
        return sorted({*ids} | added) if added else ids
