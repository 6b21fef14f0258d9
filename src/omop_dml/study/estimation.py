"""From an analysis's settings to estimates, for each method and learner."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from omop_dml.spec.estimation import Estimation
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimators.method_set import Estimates, MethodSet
from omop_dml.stats.methods import METHODS, Method, Nuisance, View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.learners import make_learner, takes_derived_columns
from omop_dml.stats.nuisance.memo import Memo
from omop_dml.stats.sample import Comparison, Sample
from omop_dml.stats.settings import EXPANDED_LASSO, LASSO
from omop_dml.stats.threads import Map


class Fitters(NamedTuple):
    by_learner: dict[str, list[Fitter]]  # one for each repeat
    lasso: Fitter  # the diagnostics go by its propensity score, whatever the learners

    def sharing(self, memo: Memo | None) -> "Fitters":
        by_learner = {
            name: [replace(fitter, memo=memo) for fitter in repeats]
            for name, repeats in self.by_learner.items()
        }
        return Fitters(by_learner, replace(self.lasso, memo=memo))


class MethodEstimate(NamedTuple):
    method: str
    learner: str  # empty if the method has no model
    estimate: Estimate


def make_fitters(
    settings: Iterable[Estimation],
    matrix: sp.sparray,
    treatment: np.ndarray,
    *,
    for_diagnostics: bool = False,
) -> list[Fitters]:
    """With the propensity scores that all outcomes share, so that threads do not race for them.

    Settings with the same learner, folds and seed share theirs too.
    """
    plain, by_row = Comparison(matrix, treatment), cache(matrix.tocsr)

    @cache
    def fitter(name: str, seed: int, repeat: int, folds: int) -> Fitter:
        learner = make_learner(name, by_row, seed + repeat)
        own = Fitter(plain, seed, repeat, folds, learner, learner)
        if (name, repeat) == (EXPANDED_LASSO, 0):
            return own.expanded()
        if takes_derived_columns(learner):
            return replace(own, comparison=fitter(EXPANDED_LASSO, seed, 0, folds).comparison)
        return own

    found = []
    for one in settings:
        folds, repeats = one.cross_fitting.folds, range(one.cross_fitting.repeats)
        pairs = [(METHODS[m], name) for m in one.methods for name in one.learners_of(METHODS[m])]
        by_learner = {
            name: [fitter(name, one.seed, k, folds) for k in repeats]
            for name in (*one.learners, *(name for _, name in pairs))
        }
        is_expanded = any(
            takes_derived_columns(own[0].outcome_learner) for own in by_learner.values()
        )
        lasso = fitter(EXPANDED_LASSO if is_expanded else LASSO, one.seed, 0, folds)
        found.append(Fitters(by_learner, lasso))
        for method, name in pairs:
            for own in by_learner[name] if Nuisance.PROPENSITY in method.needs else ():
                own.fit_propensity()
        if for_diagnostics:
            found[-1].lasso.fit_propensity()
    return found


class Estimator:
    """A set of methods for each learner and view of follow-up. One with no model is run once."""

    def __init__(
        self,
        settings: Estimation,
        binary: bool = True,
        subgroups: Mapping[str, np.ndarray] | None = None,
        modifiers: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.binary, self.methods = binary, settings.configured_methods(for_values=not binary)
        self._learners = {
            name: settings.learners_of(method) for name, method in self.methods.items()
        }
        chosen: dict[tuple[View, str], dict[str, Method]] = defaultdict(dict)
        for name, method in self.methods.items():
            for learner in self._learners[name]:
                chosen[method.view, learner][name] = method
        self._sets: dict[View, dict[str, MethodSet]] = defaultdict(dict)
        for (view, learner), methods in chosen.items():
            self._sets[view][learner] = MethodSet(methods, subgroups or {}, modifiers or {})

    def run(
        self, sample_of: Callable[[View], Sample], fitters: Fitters, apply: Map = map
    ) -> list[MethodEstimate]:
        found: dict[str, Estimates] = defaultdict(dict)
        for view, by_learner in self._sets.items():
            try:
                sample = sample_of(view)
                for learner, methods in by_learner.items():
                    found[learner] |= methods.run(sample, fitters.by_learner[learner], apply)
            except NotEstimable as reason:
                for learner, methods in by_learner.items():
                    found[learner] |= methods.failed(reason, self.binary)
        return self._side_by_side(found)

    def failed(self, reason: NotEstimable) -> list[MethodEstimate]:
        found: dict[str, Estimates] = defaultdict(dict)
        for by_learner in self._sets.values():
            for learner, methods in by_learner.items():
                found[learner] |= methods.failed(reason, self.binary)
        return self._side_by_side(found)

    def _side_by_side(self, found: dict[str, Estimates]) -> list[MethodEstimate]:
        return [
            MethodEstimate(name, learner if method.needs else "", estimate)
            for name, method in self.methods.items()
            for learner in self._learners[name]
            for estimate in found[learner][name]
        ]
