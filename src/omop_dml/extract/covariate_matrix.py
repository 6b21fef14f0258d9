"""From a cohort's history to its covariates: windows, exclusions, roll-ups and names."""

from collections.abc import Collection, Iterable

import numpy as np
import scipy.sparse as sp

from omop_dml.extract import risk_scores
from omop_dml.extract.blocks import Block, Origin, block, measured, side_by_side
from omop_dml.extract.combinations import StudyDrugs, other_ingredients
from omop_dml.extract.history import RANGE_KEYS, History, SourceHistory, Window
from omop_dml.spec.covariates import CovariateSettings, Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES
from omop_dml.stats.threads import Map

_RANGES = {1: "below", 2: "within", 3: "above"}


def covariate_matrix(
    history: History,
    settings: CovariateSettings,
    without: Iterable[int],
    apply: Map = map,
    study_drugs: StudyDrugs | None = None,
) -> Block:
    """An excluded concept is no covariate and no group, and its records reach no group.

    `without` is kept out of the risk scores too, unlike FeatureExtraction's own lists.
    What else is in the products of `study_drugs` still reaches our own groups.
    """
    builder = _Builder(history, settings, np.fromiter(without, np.int64), study_drugs)
    blocks = list(filter(None, apply(builder.block, settings.wanted())))
    found = side_by_side(blocks, history.n_rows)
    if chosen := settings.feature_extraction:
        kept = np.diff(found.matrix.indptr) > 0
        if ids := chosen.included_covariate_ids:
            kept &= found.covariates.covariate_id.isin(ids).to_numpy()
        found = found.only(kept)
    return Block(found.matrix, found.covariates.reset_index(drop=True))


class _Builder:
    def __init__(
        self,
        history: History,
        settings: CovariateSettings,
        barred: np.ndarray,
        study_drugs: StudyDrugs | None,
    ) -> None:
        self._history, self._barred, self._study_drugs = history, barred, study_drugs
        self._included: list[int] | None = None
        self._excluded: list[int] = []
        if chosen := settings.feature_extraction:
            if listed := chosen.included_covariate_concept_ids:
                self._included = self._listed(listed, chosen.add_descendants_to_include)
            listed = chosen.excluded_covariate_concept_ids
            self._excluded = self._listed(listed, chosen.add_descendants_to_exclude)

    def _listed(self, ids: Collection[int], with_descendants: bool) -> list[int]:
        """As in FeatureExtraction, descendants take the place of the list itself."""
        if not with_descendants:
            return list(ids)
        return [below for concept in ids for below in self._history.descendants[concept].tolist()]

    def block(self, wanted: Wanted) -> Block | None:
        if wanted.analysis.form is Form.DEMOGRAPHIC:
            found = self._history.demographics.block(wanted)
            concepts = found.covariates.concept_id.to_numpy()
            return found.only((concepts == 0) | self._is_listed(concepts))
        if (source := self._history.sources.get(wanted.analysis.source)) is None:
            return None
        if wanted.analysis.form is Form.SCORE:
            return self._score(source, wanted)
        if wanted.analysis.form is Form.RANGE:
            return self._ranges(source, wanted)
        return self._of_concepts(source, wanted)

    def _is_listed(self, concepts: np.ndarray) -> np.ndarray:
        """Whether FeatureExtraction's lists let each in."""
        allowed = ~np.isin(concepts, self._excluded)
        return allowed if self._included is None else allowed & np.isin(concepts, self._included)

    def _is_allowed(self, concepts: np.ndarray) -> np.ndarray:
        return self._is_listed(concepts) & ~np.isin(concepts, self._barred)

    def _name(self, concept: int) -> str:
        return self._history.names.get(concept, f"Unknown concept {concept}")

    def _score(self, source: SourceHistory, wanted: Wanted) -> Block:
        found, people = dict(source.recorded)[Window.of(wanted)], self._history.demographics
        kept, points = ~np.isin(found.keys, self._barred), self._history.points[wanted.name]
        recorded = found.matrix[:, kept], found.keys[kept]
        total = risk_scores.score(
            wanted.name, points, *recorded, people.age, people.concepts["gender"]
        )
        return measured(total, risk_scores.SCORE_NAMES[wanted.name], wanted.analysis.id)

    def _ranges(self, source: SourceHistory, wanted: Wanted) -> Block:
        found = dict(source.recorded)[Window.of(wanted)]
        kept = self._is_allowed(found.keys // RANGE_KEYS)
        keys = found.keys[kept]
        concepts, ranges = np.divmod(keys, RANGE_KEYS)
        origins = [_origin(wanted, f" {_RANGES[k]} normal range") for k in ranges.tolist()]
        labels = list(map(self._name, concepts.tolist()))
        return block(found.matrix[:, kept], keys, labels, concepts, wanted.analysis.id, origins)

    def _of_concepts(self, source: SourceHistory, wanted: Wanted) -> Block:
        found, form = dict(source.recorded)[Window.of(wanted)], wanted.analysis.form
        concepts = values = keys = found.keys
        if form is Form.VALUE_CONCEPT:
            pairs = [source.pairs[key] for key in keys.tolist()]
            concepts, values = np.array(pairs, np.int64).reshape(-1, 2).T
        kept = self._is_allowed(concepts) & ~np.isin(values, self._barred)
        matrix, keys, concepts = found.matrix[:, kept], keys[kept], concepts[kept]
        if roll_up := source.roll_ups.get(form):
            if form is Form.ANCESTOR and source.ingredients and self._study_drugs:
                others = other_ingredients(source, found, self._study_drugs)
                if others.matrix.nnz:
                    matrix = sp.hstack([matrix, others.matrix], "csc")
                    keys = np.concatenate([keys, others.keys])
            allowed = self._is_allowed(roll_up.keys)
            # Boolean, so that it cannot overflow.
            grouped = matrix @ roll_up.matrix[np.searchsorted(source.concepts, keys)][:, allowed]
            filled = np.diff(grouped.indptr) > 0
            matrix = grouped[:, filled].tocsr().tocsc()  # the quickest way to sort its rows
            keys = concepts = roll_up.keys[allowed][filled]
        labels = list(map(self._name, concepts.tolist()))
        if form is Form.VALUE_CONCEPT:
            named_values = map(self._name, values[kept].tolist())
            labels = [
                f"{label} = {value}" for label, value in zip(labels, named_values, strict=True)
            ]
        origin = _origin(wanted, " group" if roll_up else "")
        return block(matrix, keys, labels, concepts, wanted.analysis.id, [origin] * len(labels))


def _origin(wanted: Wanted, kind: str) -> Origin:
    form, table = wanted.analysis.form, SOURCES[wanted.analysis.source].name
    since = "any time prior" if wanted.start_day is None else f"day {wanted.start_day}"
    if wanted.start_day is not None or form is Form.RANGE:
        since = f"during {since}"
    analysis = f" ({wanted.name})" if form is Form.GROUP else ""
    prefix = f"{table}{kind}{analysis} {since} through {wanted.end_day} days relative to index: "
    noun = table.removesuffix("_occurrence").removesuffix("_exposure").replace("_", " ")
    return Origin(prefix, noun + kind, wanted.start_day)
