"""Cross-fitting of the nuisance models. What is done with them is in `estimators`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import entr, expit, kl_div, log_expit

from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.folds import stratified_folds
from omop_dml.stats.nuisance.memo import Fitted, Memo
from omop_dml.stats.sample import ARMS, Comparison, Sample, in_own_arm
from omop_dml.stats.settings import FOLDS
from omop_dml.stats.solvers.cox import RiskSets
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.path import LassoFit, fit_lasso
from omop_dml.stats.solvers.lasso.problem import Plan, Problem
from omop_dml.stats.threads import Map

PENALTY_POWER, GLMNET_POWER = 0.5, 1.0


@dataclass(frozen=True)
class CrossFit:
    """A model's predictions: `[arm, row]` if it knows the arm, and otherwise `[row]`.

    `averaged` and `in_sample` have seen the row that they predict, so they are given only by
    models that cannot overfit it much.
    """

    fold: np.ndarray
    logistic: bool  # the predictions are log odds, and not means
    out_of_fold: np.ndarray
    in_sample: np.ndarray | None  # the model on all rows
    averaged: np.ndarray | None  # the mean of the folds' models; only the lasso has it
    coefficients: np.ndarray | None = None  # of the lasso on all rows, by covariate
    explained: float = np.nan  # the share of the deviance, out of fold

    @property
    def is_lasso(self) -> bool:
        return self.averaged is not None

    @property
    def closest(self) -> np.ndarray:
        """In sample where that is safe."""
        return self.out_of_fold if self.in_sample is None else self.in_sample

    def predictions(self, cross_fit: bool) -> np.ndarray:
        if cross_fit:
            return self.out_of_fold
        if self.in_sample is None:
            detail = "without cross-fitting, only the lasso or a regression with few terms is safe"
            raise NotEstimable(Status.NOT_APPLICABLE, detail)
        return self.in_sample

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        return expit(predictions) if self.logistic else predictions

    def scored(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        treatment: np.ndarray,
        exposure: np.ndarray | None = None,
    ) -> "CrossFit":
        held_out = self.out_of_fold
        own = held_out if held_out.ndim == 1 else in_own_arm(held_out, treatment)
        mean = np.average(y, weights=weight)
        if exposure is not None:
            loss = kl_div(y, exposure * np.exp(own))
            null = np.average(kl_div(y, exposure), weights=weight)
        elif self.logistic:
            loss, null = -log_expit(own * (2 * y - 1)), entr(mean) + entr(1 - mean)
        else:
            loss, null = (y - own) ** 2, np.average((y - mean) ** 2, weights=weight)
        total = null * weight.sum()
        return replace(self, explained=float(1 - weight @ loss / total)) if total else self


@dataclass(frozen=True)
class Fitter:
    """One choice of learners and one draw of the folds, for any outcome of a comparison."""

    comparison: Comparison
    seed: int = 0
    repeat: int = 0
    n_folds: int = FOLDS.default
    treatment_learner: Any = None  # None is the lasso; anything else is a `learners.Learner`
    outcome_learner: Any = None
    given_folds: np.ndarray | None = None
    shared: dict[Nuisance, CrossFit] = field(default_factory=dict)
    memo: Memo | None = None  # where several analyses may ask for the same model

    def fit_propensity(self) -> CrossFit:
        """It knows nothing of any outcome, so one fit serves them all."""
        if Nuisance.PROPENSITY not in self.shared:
            t = self.comparison.treatment
            self.shared[Nuisance.PROPENSITY] = self.fit_treatment(np.ones(len(t)), self.folds(t))
        return self.shared[Nuisance.PROPENSITY]

    def fit_treatment(
        self, weight: np.ndarray, fold: np.ndarray, power: float = PENALTY_POWER
    ) -> CrossFit:
        t = self.comparison.treatment
        return self.cross_fit(self.treatment_learner, t, weight, fold, True, power=power)

    def cross_fit(
        self,
        learner: Any,
        y: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        binary: bool,
        *,
        with_arm: bool = False,
        power: float = PENALTY_POWER,
        exposure: np.ndarray | None = None,
    ) -> CrossFit:
        """With the arm as a further, unpenalised covariate, each model predicts for both arms.

        With the events expected of each row as `exposure`, the lasso predicts log relative rates.
        """
        t, averaged, slopes = self.comparison.treatment, None, None
        if learner:
            inputs = y, weight, fold, binary, t if with_arm else None
            by_fold, in_sample = self._once(lambda: learner.cross_fit(*inputs), learner, *inputs)
        else:
            loss, options = Loss.LOGISTIC if binary else Loss.SQUARED, dict[str, Any]()
            if exposure is not None:
                loss, options = Loss.POISSON, {"exposure": exposure}
            fits = self.lassos(y, weight, fold, loss, with_arm=with_arm, power=power, **options)
            *by_fold, in_sample = (
                fit.predictor + fit.coefficients[-1] * (ARMS - t) if with_arm else fit.predictor
                for fit in fits
            )
            slopes = fits[-1].coefficients[: self.comparison.design.n_columns]
            by_fold = _levelled(by_fold)
            averaged = by_fold.mean(axis=0)
        held_out = np.asarray(by_fold)[fold, ..., np.arange(len(fold))].T
        return CrossFit(fold, binary, held_out, in_sample, averaged, slopes).scored(
            y, weight, t, exposure
        )

    def lassos(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        loss: Loss,
        *,
        with_arm: bool = False,
        power: float = PENALTY_POWER,
        exposure: np.ndarray | float = 1.0,
        tolerance: float | None = None,
    ) -> list[LassoFit]:
        """A lasso without each fold, and last one on all rows."""
        design, pairs = self.comparison.design, self.comparison.near_duplicates
        unpenalised = (design.n_columns,) if with_arm else ()
        if with_arm:
            design = self.comparison.with_arm
        plan, options = Plan.cross_fitting(self.n_folds), (power, unpenalised, loss, exposure)

        def fit() -> list[LassoFit]:
            return fit_lasso(Problem(design, pairs, y, weight, fold, plan, *options), tolerance)

        return self._once(fit, self.comparison, y, weight, fold, self.n_folds, tolerance, *options)

    def _once(self, fit: Callable[[], Fitted], *inputs: Any) -> Fitted:
        return self.memo.get(fit, *inputs) if self.memo else fit()

    def folds(self, strata: np.ndarray) -> np.ndarray:
        if self.given_folds is not None:
            return self.given_folds
        return stratified_folds(strata, self.n_folds, [self.seed, self.repeat])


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
        """Only the lasso has a penalty scale. It gives E(Y | X) by way of each arm's mean."""
        if nuisance is Nuisance.OUTCOME_MEAN and not self.fitter.outcome_learner:
            return Nuisance.OUTCOME
        if nuisance in (Nuisance.PAPER_OUTCOME, Nuisance.HAZARD) and self.fitter.outcome_learner:
            return Nuisance.OUTCOME
        if nuisance is Nuisance.PAPER_NON_CASE_PROPENSITY and self.fitter.treatment_learner:
            return Nuisance.NON_CASE_PROPENSITY
        return nuisance

    def _fit(self, nuisance: Nuisance) -> CrossFit:
        fitter, sample, learner = self.fitter, self.sample, self.fitter.outcome_learner
        y, weight = sample.outcome, sample.weight
        power = GLMNET_POWER if nuisance.is_the_papers else PENALTY_POWER
        match nuisance:
            case Nuisance.PROPENSITY:
                return fitter.fit_propensity()
            case Nuisance.NON_CASE_PROPENSITY | Nuisance.PAPER_NON_CASE_PROPENSITY:
                return fitter.fit_treatment(weight * (1 - y), self.fold, power)
            case Nuisance.OUTCOME | Nuisance.PAPER_OUTCOME:
                return fitter.cross_fit(
                    learner, y, weight, self.fold, sample.binary, with_arm=True, power=power
                )
            case Nuisance.PERSON_TIME_PROPENSITY:
                return fitter.fit_treatment(weight * self.exposure, self.fold)
            case Nuisance.HAZARD:
                return fitter.cross_fit(
                    None, y, weight, self.fold, False, with_arm=True, exposure=self.exposure
                )
            case Nuisance.OUTCOME_MEAN:
                return self.fit_mean(learner, y, weight, sample.binary)
            case Nuisance.OUTCOME_BY_ARM:
                return self._fit_by_arm(learner, y, weight, sample.binary)
            case Nuisance.UPTAKE_BY_ARM:
                assert sample.uptake is not None
                return self._fit_by_arm(fitter.treatment_learner, sample.uptake, weight, True)

    def fit_mean(self, learner: Any, y: np.ndarray, weight: np.ndarray, binary: bool) -> CrossFit:
        """Only a mean is wanted here, so a regressor's is taken as it is, even beyond 0 or 1."""
        binary = binary and (learner is None or learner.classifies)
        return self.fitter.cross_fit(learner, y, weight, self.fold, binary)

    def _fit_by_arm(
        self, learner: Any, y: np.ndarray, weight: np.ndarray, binary: bool
    ) -> CrossFit:
        t = self.sample.treatment
        fits = [self.fit_mean(learner, y, weight * (t == arm), binary) for arm in (0, 1)]

        def both(name: str) -> Any:
            arms = [getattr(fit, name) for fit in fits]
            return None if any(arm is None for arm in arms) else np.array(arms)

        predictions = both("out_of_fold"), both("in_sample"), both("averaged")
        return CrossFit(self.fold, fits[0].logistic, *predictions).scored(y, weight, t)


def _levelled(by_fold: list[np.ndarray]) -> Any:
    """Move the folds' lassos to their median level.

    One that lost an arm's only event to its held-out fold has run off to minus infinity. This
    undoes that, and otherwise changes next to nothing.
    """
    levels = np.mean(by_fold, axis=-1, keepdims=True)
    return by_fold + (np.median(levels, axis=0) - levels)
