"""From the settings in a study file to estimates, for each method and learner."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from omop_dml.spec.estimation import Estimation
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimators.method_set import Estimates, MethodSet
from omop_dml.stats.methods import METHODS, Nuisance, View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import Comparison, Sample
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
    from omop_dml.stats.nuisance.learners import make_learner  # brings in scikit-learn

    rows = matrix.tocsr()
    for fitter in plain:
        learner = make_learner(name, rows, fitter.seed + fitter.repeat)
        yield replace(fitter, treatment_learner=learner, outcome_learner=learner, shared={})


class Analyses:
    """One analysis for each learner and view of follow-up. A method with no model is run once."""

    def __init__(
        self,
        settings: Estimation,
        binary: bool = True,
        subgroups: Mapping[str, np.ndarray] | None = None,
        modifiers: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.binary, self.methods = binary, settings.configured_methods(for_values=not binary)
        self._analyses: dict[View, dict[str, MethodSet]] = {}
        for view in dict.fromkeys(method.view for method in self.methods.values()):
            own = {name: method for name, method in self.methods.items() if method.view is view}
            modelled = {name: method for name, method in own.items() if method.needs}
            self._analyses[view] = {
                learner: MethodSet(modelled if k else own, subgroups or {}, modifiers or {})
                for k, learner in enumerate(settings.learners)
            }

    def run(self, sample_of: Callable[[View], Sample], fitters: Fitters, apply: Map = map) -> Found:
        found: dict[str, Estimates] = defaultdict(dict)
        for view, by_learner in self._analyses.items():
            try:
                sample = sample_of(view)
                for learner, analysis in by_learner.items():
                    found[learner] |= analysis.run(sample, fitters[learner], apply)
            except NotEstimable as reason:
                for learner, analysis in by_learner.items():
                    found[learner] |= analysis.failed(reason, self.binary)
        return self._side_by_side(found)

    def failed(self, reason: NotEstimable) -> Found:
        def no_sample(view: View) -> Sample:
            raise NotEstimable(reason.status, reason.detail)

        return self.run(no_sample, {})

    def _side_by_side(self, found: dict[str, Estimates]) -> Found:
        return [
            (name, learner if method.needs else "", estimate)
            for name, method in self.methods.items()
            for learner, by_method in found.items()
            for estimate in by_method.get(name, [])
        ]
