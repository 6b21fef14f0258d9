"""From a cohort's history to its covariates: windows, exclusions, roll-ups and names."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from omop_dml.extract import amounts, risk_scores
from omop_dml.extract.blocks import (
    Block,
    Origin,
    block,
    indicators,
    measured,
    side_by_side,
    source_noun,
)
from omop_dml.extract.combinations import StudyDrugs, other_ingredients
from omop_dml.extract.details import Details, OfTreatment, last_values, names_the_arm
from omop_dml.extract.history import EVER, RANGE_KEYS, History, Indicators, SourceHistory, Window
from omop_dml.extract.ranks import in_steps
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
    blocks = list(chain.from_iterable(apply(builder.blocks, settings.wanted())))
    found = side_by_side(blocks, history.n_rows)
    if chosen := settings.feature_extraction:
        kept = np.diff(found.matrix.indptr) > 0
        if ids := chosen.included_covariate_ids:
            kept &= found.covariates.covariate_id.isin(ids).to_numpy()
        found = found.only(kept)
    return Block(found.matrix, found.covariates.reset_index(drop=True))


class SetAside(NamedTuple):
    """The groups whose latest records `covariate_matrix` takes for the treatment's."""

    names: list[str]
    matrix: sp.csc_array  # who has them


def taken_for_treatment(
    history: History, settings: CovariateSettings, without: Iterable[int], study_drugs: StudyDrugs
) -> SetAside:
    builder = _Builder(history, settings, np.fromiter(without, np.int64), study_drugs)
    parts = list(filter(None, map(builder.set_aside, settings.wanted())))
    matrices = [sp.csc_array((history.n_rows, 0), dtype=bool), *(part.matrix for part in parts)]
    return SetAside([name for part in parts for name in part.names], sp.hstack(matrices, "csc"))


class _Builder:
    def __init__(
        self,
        history: History,
        settings: CovariateSettings,
        barred: np.ndarray,
        study_drugs: StudyDrugs | None,
    ) -> None:
        self._history, self._barred, self._study_drugs = history, barred, study_drugs
        self._arms = study_drugs.arms if study_drugs else []
        self._domains = settings.domains
        self._included: list[int] | None = None
        self._excluded: list[int] = []
        self._included_covariates: Collection[int] = ()
        if chosen := settings.feature_extraction:
            self._included_covariates = chosen.included_covariate_ids
            if listed := chosen.included_covariate_concept_ids:
                self._included = self._listed(listed, chosen.add_descendants_to_include)
            listed = chosen.excluded_covariate_concept_ids
            self._excluded = self._listed(listed, chosen.add_descendants_to_exclude)

    def _listed(self, ids: Collection[int], with_descendants: bool) -> list[int]:
        """As in FeatureExtraction, descendants take the place of the list itself."""
        if not with_descendants:
            return list(ids)
        return [below for concept in ids for below in self._history.descendants[concept].tolist()]

    def blocks(self, wanted: Wanted) -> list[Block]:
        return [found.as_detail() if wanted.is_detail else found for found in self._blocks(wanted)]

    def _blocks(self, wanted: Wanted) -> Iterator[Block]:
        source = self._history.sources.get(wanted.analysis.source)
        match wanted.analysis.form:
            case Form.DEMOGRAPHIC:
                for found in self._history.demographics.blocks(wanted):
                    concepts = found.covariates.concept_id.to_numpy()
                    is_kept = self._is_allowed if wanted.is_detail else self._is_listed
                    yield found.only((concepts == 0) | is_kept(concepts))
            case Form.TOTAL:
                yield from in_steps(
                    self._total(), "number of different concepts before index", wanted.analysis.id
                )
            case _ if source is None:
                return
            case Form.SCORE:
                yield self._score(source, wanted)
            case Form.RANGE:
                yield self._ranges(source, wanted)
            case Form.DISTINCT:
                recorded = dict(source.recorded)[Window.of(wanted)]
                counted = recorded.matrix[:, self._is_allowed(recorded.keys)]
                yield amounts.total_count(wanted, counted)
            case Form.COUNT:
                yield amounts.total_count(wanted, self._amounts(source, wanted).matrix)
            case Form.CONCEPT_COUNT:
                yield amounts.concept_counts(wanted, self._amounts(source, wanted), self._name)
            case Form.NUMBER:
                numbers = self._amounts(source, wanted)
                yield amounts.last_numbers(wanted, numbers, self._included_covariates, self._name)
            case Form.TIMELINE:
                assert source.timeline
                groups = self._groups_or_selves(source)
                of_treatment = self._of_treatment(source, wanted, groups)
                yield from Details(
                    wanted, source.timeline, groups, of_treatment, self._name
                ).blocks()
            case Form.LAST_VALUE:
                assert source.results
                allowed, n_rows = self._is_allowed(source.concepts), self._history.n_rows
                allowed &= ~self._has_values_by_treatment(source, wanted)
                yield from last_values(
                    wanted, source.results, source.concepts, allowed, n_rows, self._name
                )
            case _:
                yield self._of_concepts(source, wanted)

    def _amounts(self, source: SourceHistory, wanted: Wanted) -> amounts.Amounts:
        found = dict(source.amounts)[Window.of(wanted)]
        return found.only(self._is_allowed(found.concepts))

    def _total(self) -> np.ndarray:
        total = np.zeros(self._history.n_rows)
        for name, source in self._history.sources.items():
            if source.timeline and name in self._domains:
                total += source.timeline.before @ self._is_allowed(source.concepts).astype(float)
        return total

    def set_aside(self, wanted: Wanted) -> SetAside | None:
        source = self._history.sources.get(wanted.analysis.source)
        if wanted.analysis.form is not Form.TIMELINE or source is None:
            return None
        found = self._of_treatment(source, wanted, self._groups_or_selves(source)).groups
        return SetAside(list(map(self._name, found.keys.tolist())), found.matrix)

    def _of_treatment(
        self, source: SourceHistory, wanted: Wanted, groups: Indicators
    ) -> OfTreatment:
        assert source.timeline
        return OfTreatment.of(wanted.analysis.source, source.timeline, groups, self._arms)

    def _has_values_by_treatment(self, source: SourceHistory, wanted: Wanted) -> np.ndarray:
        """The concepts of which only such records give a value. Others' values may confound."""
        assert source.results
        entries = (
            np.ones(len(source.results.row), bool),
            (source.results.row, source.results.concept),
        )
        has_value = sp.csc_array(entries, (self._history.n_rows, len(source.concepts)))
        if not (is_telling := names_the_arm(has_value, self._arms)).any():
            return is_telling
        found = self._of_treatment(source, wanted, self._groups_or_selves(source))
        return is_telling & (found.on_index_day | found.work_up)

    def _groups(self, source: SourceHistory, form: Form) -> Indicators:
        """The source's concepts by the groups that their records reach."""
        roll_up = source.roll_ups[form]
        reached = sp.diags_array(self._is_allowed(source.concepts), dtype=bool) @ roll_up.matrix
        if form is Form.ANCESTOR and source.ingredients and self._study_drugs:
            others = other_ingredients(source, dict(source.recorded)[EVER], self._study_drugs)
            reached += others.matrix @ roll_up.matrix[np.searchsorted(source.concepts, others.keys)]
        allowed = self._is_allowed(roll_up.keys)
        return Indicators(sp.csc_array(reached)[:, allowed], roll_up.keys[allowed])

    def _groups_or_selves(self, source: SourceHistory) -> Indicators:
        """A concept that the vocabulary puts in no group stands for itself."""
        groups = self._groups(source, Form.ANCESTOR)
        is_alone = source.roll_ups[Form.ANCESTOR].matrix.sum(axis=1) == 0
        alone = np.flatnonzero(is_alone & self._is_allowed(source.concepts))
        members, places = groups.matrix.nonzero()
        keys = np.r_[groups.keys[places], source.concepts[alone]]
        return Indicators(*indicators(np.r_[members, alone], keys, len(source.concepts)))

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
        if is_grouped := form in source.roll_ups:
            groups = self._groups(source, form)
            # Boolean, so that it cannot overflow.
            grouped = found.matrix @ groups.matrix[np.searchsorted(source.concepts, found.keys)]
            filled = np.diff(grouped.indptr) > 0
            matrix = grouped[:, filled].tocsr().tocsc()  # the quickest way to sort its rows
            keys = concepts = groups.keys[filled]
        else:
            matrix, keys, concepts = found.matrix[:, kept], keys[kept], concepts[kept]
        labels = list(map(self._name, concepts.tolist()))
        if form is Form.VALUE_CONCEPT:
            named_values = map(self._name, values[kept].tolist())
            labels = [
                f"{label} = {value}" for label, value in zip(labels, named_values, strict=True)
            ]
        elif form is Form.INPATIENT:
            labels = [f"{label} (inpatient)" for label in labels]
        origin = _origin(wanted, " group" if is_grouped else "")
        return block(matrix, keys, labels, concepts, wanted.analysis.id, [origin] * len(labels))


def _origin(wanted: Wanted, kind: str) -> Origin:
    form, table = wanted.analysis.form, SOURCES[wanted.analysis.source].name
    since = "any time prior" if wanted.start_day is None else f"day {wanted.start_day}"
    if wanted.start_day is not None or form is Form.RANGE:
        since = f"during {since}"
    analysis = f" ({wanted.name})" if form is Form.GROUP else ""
    prefix = f"{table}{kind}{analysis} {since} through {wanted.end_day} days relative to index: "
    return Origin(prefix, source_noun(table) + kind, wanted.start_day)
