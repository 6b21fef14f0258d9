"""The nuisance models of one outcome."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import (
    GLMNET_POWER,
    PENALTY_POWER,
    CrossFit,
    Fitter,
    Lasso,
    Stack,
)
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.cox import RiskSets
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.threads import Map

OUTCOME_SCREENS = 2  # the second finds products of three, and effects that vary with a product


class Models:
    """A sample's nuisance models. Each is fitted once, however many methods use it."""

    def __init__(self, fitter: Fitter, sample: Sample) -> None:
        self.fitter, self.sample = fitter, sample
        events = sample.outcome if sample.binary else 0
        self.fold = fitter.folds(np.where(sample.weight > 0, 2 * events + sample.treatment, 4))
        self._fitted: dict[Nuisance, CrossFit] = {}

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each row's time at risk, counted in the events that an average person would have."""
        sample = self.sample
        assert sample.day is not None
        return RiskSets(sample.day, sample.outcome, sample.weight).expected()

    def fit(self, needed: Iterable[Nuisance], apply: Map = map) -> None:
        list(apply(self.__getitem__, dict.fromkeys(map(self._same_as, needed))))

    def __getitem__(self, nuisance: Nuisance) -> CrossFit:
        nuisance = self._same_as(nuisance)
        if nuisance not in self._fitted:
            self._fitted[nuisance] = self._fit(nuisance)
        return self._fitted[nuisance]

    def _same_as(self, nuisance: Nuisance) -> Nuisance:
        """Only a lasso has a penalty scale, and gives E(Y | X) by way of each arm's mean."""
        of_outcome, of_treatment = self.fitter.outcome_learner, self.fitter.treatment_learner
        match nuisance:
            case Nuisance.OUTCOME_MEAN if isinstance(of_outcome, Lasso | Stack):
                return Nuisance.OUTCOME
            case Nuisance.HAZARD if not of_outcome.fits_rates:
                return Nuisance.OUTCOME
            case Nuisance.PAPER_OUTCOME if not isinstance(of_outcome, Lasso):
                return Nuisance.OUTCOME
            case Nuisance.PAPER_NON_CASE_PROPENSITY if not isinstance(of_treatment, Lasso):
                return Nuisance.NON_CASE_PROPENSITY
        return nuisance

    def _fit(self, nuisance: Nuisance) -> CrossFit:
        fitter, sample, learner = self.fitter, self.sample, self.fitter.outcome_learner
        y, weight = sample.outcome, sample.weight
        power = GLMNET_POWER if nuisance.is_the_papers else PENALTY_POWER
        fit_outcome = partial(
            fitter.cross_fit, learner, with_arm=True, power=power, screens=OUTCOME_SCREENS
        )
        match nuisance:
            case Nuisance.PROPENSITY:
                return fitter.fit_propensity()
            case Nuisance.NON_CASE_PROPENSITY | Nuisance.PAPER_NON_CASE_PROPENSITY:
                return fitter.fit_treatment(weight * (1 - y), self.fold, power)
            case Nuisance.OUTCOME | Nuisance.PAPER_OUTCOME:
                return fit_outcome(Response.of(y, weight, self.fold, sample.binary))
            case Nuisance.PERSON_TIME_PROPENSITY:
                return fitter.fit_treatment(weight * self.exposure, self.fold)
            case Nuisance.HAZARD:
                return fit_outcome(Response(y, weight, self.fold, Loss.POISSON, self.exposure))
            case Nuisance.OUTCOME_MEAN:
                return self.fit_mean(learner, y, weight, sample.binary)
            case Nuisance.OUTCOME_BY_ARM:
                return self._fit_by_arm(learner, y, weight, sample.binary)
            case Nuisance.UPTAKE_BY_ARM:
                assert sample.uptake is not None
                return self._fit_by_arm(fitter.treatment_learner, sample.uptake, weight, True)

    def fit_mean(self, learner: Any, y: np.ndarray, weight: np.ndarray, binary: bool) -> CrossFit:
        """Only a mean is wanted here, so a regressor's is taken as it is, even beyond 0 or 1."""
        response = Response.of(y, weight, self.fold, binary and learner.classifies)
        return self.fitter.cross_fit(learner, response, screens=OUTCOME_SCREENS)

    def _fit_by_arm(
        self, learner: Any, y: np.ndarray, weight: np.ndarray, binary: bool
    ) -> CrossFit:
        t = self.sample.treatment
        fits = [self.fit_mean(learner, y, weight * (t == arm), binary) for arm in (0, 1)]

        def both(name: str) -> Any:
            arms = [getattr(fit, name) for fit in fits]
            return None if any(arm is None for arm in arms) else np.array(arms)

        predictions = both("out_of_fold"), both("in_sample"), both("averaged")
        response = Response.of(y, weight, self.fold, fits[0].logistic)
        return CrossFit(self.fold, fits[0].logistic, *predictions).scored(response, t)
