"""Concepts with records that lie just outside a concept set."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.vocabulary import with_descendants
from omop_dml.queries import profile, vocabulary

COLUMNS = ["concept_set", "concept_id", "concept_name", "relation", "records"]
MAX_OF_A_RELATION = 5
MAX_RELATIVES = 200  # with records, under one ancestor; beyond that it says nothing


class RelatedConcepts:
    """`totals` is from `count_records`, and `known` describes its concepts."""

    def __init__(self, cdm: Cdm, totals: pd.DataFrame, known: Mapping[int, Any]) -> None:
        self.cdm, self.totals = cdm, totals
        self.recorded = set(totals.concept_id.tolist()) - {0}
        self.names = {concept: one.concept_name for concept, one in known.items()}
        unusual = [concept for concept, one in known.items() if one.standard_concept != "S"]
        self.maps = cdm.fetch(vocabulary.standard_equivalents(cdm.layout, unusual))
        self.above, self.below = cdm.fetch_integers(profile.ancestors(cdm.layout, self.recorded))

    def of(self, place: str, found: Resolved, taken: set[int]) -> Iterator[tuple[Any, ...]]:
        """The concepts that are `taken` by the study's like sets are no news."""
        totals, excluded = self.totals, [e.concept_id for e in found.listed if e.excluded]
        is_member, is_searched = (
            totals.concept_id.isin(found.ids),
            totals.domain.isin(found.domains),
        )
        for row in (
            totals[is_member & ~is_searched].nlargest(MAX_OF_A_RELATION, "records").itertuples()
        ):
            relation = f"in the set, but recorded under {row.domain}"
            yield place, row.concept_id, self.names.get(row.concept_id, ""), relation, row.records

        sources = self.maps.source_id[self.maps.concept_id.isin(found.ids)].tolist()
        unmapped = totals[totals.source.isin(sources)].groupby("source").records.sum()
        for concept, records in unmapped.nlargest(MAX_OF_A_RELATION).items():
            yield place, concept, self.names[concept], "source of records with concept 0", records

        seen = {*found.ids, *taken, *(with_descendants(self.cdm, excluded) if excluded else ())}
        relations = {"maps to the set": set(sources)} | self._relations(found)
        if "Drug" in found.domains and (is_member & is_searched).any():
            relations.pop("related")  # those are other drugs
        counts = totals.groupby("concept_id").records.sum()
        for relation, concepts in relations.items():
            new = sorted(concepts & self.recorded - seen)
            seen.update(new)
            for concept, records in counts[new].nlargest(MAX_OF_A_RELATION).items():
                yield place, concept, self.names.get(concept, ""), relation, records

    def _relations(self, found: Resolved) -> dict[str, set[int]]:
        def under(ancestors: Any) -> set[int]:
            return set(self.below[np.isin(self.above, ancestors)].tolist())

        names = {e.concept_name.lower() for e in found.listed if not e.excluded} - {""}
        alike = {c for c, name in self.names.items() if any(n in name.lower() for n in names)}
        broader = set(self.cdm.fetch_integers(profile.ancestors(self.cdm.layout, found.roots))[0])
        families = (under([ancestor]) - {*found.ids} - broader for ancestor in sorted(broader))
        nearest = min(filter(None, families), key=len, default=set())
        return {
            "descendant, but not in the set": under(found.roots),
            "has its name": alike,
            "broader": broader,
            "related": nearest if len(nearest) <= MAX_RELATIVES else set(),
        }
