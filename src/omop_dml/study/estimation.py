"""From the settings in a study file to estimates, for each method and learner."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from omop_dml.spec.estimation import Estimation
from omop_dml.stats.analysis import Analysis
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.methods import METHODS, Method
from omop_dml.stats.nuisances import Fitter, Nuisance
from omop_dml.stats.sample import Comparison, Sample
from omop_dml.stats.scores.weighting import Limits
from omop_dml.stats.threads import Map

Fitters = dict[str, list[Fitter]]  # by learner, one for each repeat
Found = list[tuple[str, str, Estimate]]  # each with its method and learner


def make_fitters(settings: Estimation, matrix: sp.sparray, treatment: np.ndarray) -> Fitters:
    """With the propensity scores that all outcomes share, so that threads do not race for them."""
    comparison, splits = Comparison(matrix, treatment), settings.cross_fitting
    plain = [Fitter(comparison, settings.seed, k, splits.folds) for k in range(splits.repeats)]
    fitters = {name: list(_with_learner(plain, name, matrix)) for name in settings.learners}
    if any(Nuisance.PROPENSITY in METHODS[name].needs for name in settings.methods):
        for repeats in fitters.values():
            for fitter in repeats:
                fitter.fit_propensity()
    return fitters


def _with_learner(plain: list[Fitter], name: str, matrix: sp.sparray) -> Iterator[Fitter]:
    if name == "lasso":
        yield from plain
        return
    from omop_dml.stats.learners import make_learner  # brings in scikit-learn

    rows = matrix.tocsr()
    for fitter in plain:
        learner = make_learner(name, rows, fitter.seed + fitter.repeat)
        yield replace(fitter, treatment_learner=learner, outcome_learner=learner, shared={})


class Analyses:
    """One analysis for each learner. A method that has no model is run once."""

    def __init__(
        self,
        settings: Estimation,
        binary: bool = True,
        subgroups: Mapping[str, np.ndarray] | None = None,
        modifiers: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.binary, self.methods = binary, _methods(settings, binary)
        modelled = {name: method for name, method in self.methods.items() if method.needs}
        self.by_learner = {
            learner: Analysis(modelled if k else self.methods, subgroups or {}, modifiers or {})
            for k, learner in enumerate(settings.learners)
        }

    def run(self, sample: Sample, fitters: Fitters, apply: Map = map) -> Found:
        items = self.by_learner.items()
        return self._side_by_side({k: each.run(sample, fitters[k], apply) for k, each in items})

    def failed(self, reason: NotEstimable) -> Found:
        items = self.by_learner.items()
        return self._side_by_side({k: each.failed(reason, self.binary) for k, each in items})

    def _side_by_side(self, found: dict[str, dict[str, list[Estimate]]]) -> Found:
        return [
            (name, learner if method.needs else "", estimate)
            for name, method in self.methods.items()
            for learner, by_method in found.items()
            for estimate in by_method.get(name, [])
        ]


def _methods(settings: Estimation, binary: bool) -> dict[str, Method]:
    # For a value, Offset-DML's steps are those of the partially linear model.
    names = [n if binary or n != "offset_dml" else "partially_linear" for n in settings.methods]
    limits = Limits(settings.weighting.trim, settings.weighting.max_weight or math.inf)
    return {name: METHODS[name].limited(limits) for name in names}
