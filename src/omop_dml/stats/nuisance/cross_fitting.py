"""Cross-fitting of the nuisance models. What is done with them is in `estimators`."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto, nonmember
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from omop_dml.stats.design.steps import steps_and_bends
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.folds import stratified_folds
from omop_dml.stats.nuisance.memo import Memo
from omop_dml.stats.nuisance.residual_confounding import missed_scale
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.nuisance.terms import Terms
from omop_dml.stats.sample import Comparison, in_own_arm
from omop_dml.stats.settings import FOLDS
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.path import LassoFit, fit_lasso
from omop_dml.stats.solvers.lasso.problem import Plan, Problem

PENALTY_POWER, GLMNET_POWER = 0.5, 1.0
COMMONEST = 200  # covariates, whose products are tried against the treatment


class Lasso(Enum):
    PLAIN = auto()  # on the covariates as they are
    EXPANDED = auto()  # also on the comparison's derived columns

    classifies = fits_rates = nonmember(True)


@dataclass(frozen=True)
class Stack:
    """The mixture of the expanded lasso and another learner that predicts best out of fold."""

    other: Any
    classifies = fits_rates = True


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
    averaged: np.ndarray | None  # the mean of the folds' models; only a lasso has it
    coefficients: np.ndarray | None = None  # of the lasso on all rows, by column of the design
    explained: float = np.nan  # the share of the deviance, out of fold
    by_fold: np.ndarray | None = None  # of a lasso that does not know the arm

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

    def own(self, treatment: np.ndarray) -> np.ndarray:
        """Out of fold, and in each row's own arm."""
        held_out = self.out_of_fold
        return held_out if held_out.ndim == 1 else in_own_arm(held_out, treatment)

    def scored(self, response: Response, treatment: np.ndarray) -> Self:
        return replace(self, explained=response.explained(self.own(treatment)))


@dataclass(frozen=True)
class Fitter:
    """One choice of learners and one draw of the folds, for any outcome of a comparison."""

    comparison: Comparison
    seed: int = 0
    repeat: int = 0
    n_folds: int = FOLDS.default
    treatment_learner: Any = Lasso.PLAIN  # or whatever else `learners.make_learner` gives
    outcome_learner: Any = Lasso.PLAIN
    given_folds: np.ndarray | None = None
    shared: dict[Nuisance, CrossFit] = field(default_factory=dict)
    memo: Memo | None = None  # where several analyses may ask for the same model

    def expanded(self) -> Self:
        """With derived columns: steps, bends, and the products that the choice of drug goes by.

        No outcome has a say in them, so they serve every outcome.
        """
        comparison, t = self.comparison, self.comparison.treatment
        stepped = comparison.with_derived(steps_and_bends(comparison.design))
        if not 0 < t.sum() < len(t):
            return replace(self, comparison=stepped)
        lasso = replace(self, comparison=stepped, treatment_learner=Lasso.EXPANDED, shared={})
        model = lasso.fit_propensity()
        assert model.coefficients is not None
        residuals = Response.of(t, np.ones(len(t)), model.fold, True).residuals(model.closest)
        if terms := Terms(stepped).extended(model.coefficients, residuals, COMMONEST):
            lasso = replace(lasso, comparison=stepped.with_derived(*terms.products), shared={})
            model = lasso.fit_propensity()
        assert model.by_fold is not None
        lasso.comparison.missed_scale = missed_scale(lasso.comparison, model.by_fold, model.fold)
        if self.treatment_learner is Lasso.EXPANDED:
            return lasso
        return replace(self, comparison=lasso.comparison, shared={})

    def fit_propensity(self) -> CrossFit:
        """It knows nothing of any outcome, so one fit serves them all."""
        if Nuisance.PROPENSITY not in self.shared:
            t = self.comparison.treatment
            self.shared[Nuisance.PROPENSITY] = self.fit_treatment(np.ones(len(t)), self.folds(t))
        return self.shared[Nuisance.PROPENSITY]

    def fit_treatment(
        self, weight: np.ndarray, fold: np.ndarray, power: float = PENALTY_POWER
    ) -> CrossFit:
        response = Response.of(self.comparison.treatment, weight, fold, binary=True)
        return self.cross_fit(self.treatment_learner, response, power=power)

    def cross_fit(
        self,
        learner: Any,
        response: Response,
        *,
        with_arm: bool = False,
        power: float = PENALTY_POWER,
        screens: int = 0,
    ) -> CrossFit:
        """With the arm as a further, unpenalised covariate, each model predicts for both arms.

        An expanded lasso's residuals are searched for further terms up to `screens` times.
        """
        t, options = self.comparison.treatment, (with_arm, power, screens)

        def fit() -> CrossFit:
            if isinstance(learner, Lasso):
                return self._by_lasso(learner, response, *options).scored(response, t)
            other = learner.other if isinstance(learner, Stack) else learner
            by_fold, in_sample = other.cross_fit(response, t if with_arm else None)
            found = _held_out(response, by_fold, in_sample)
            if isinstance(learner, Stack):
                lasso = self._by_lasso(Lasso.EXPANDED, response, *options)
                found = _mixed(lasso, found, response, t)
            return found.scored(response, t)

        inputs = self.comparison, learner, self.n_folds, *response, *options
        return self.memo.get(fit, *inputs) if self.memo else fit()

    def _by_lasso(
        self, kind: Lasso, response: Response, with_arm: bool, power: float, screens: int
    ) -> CrossFit:
        comparison = self.comparison
        n_columns = comparison.design.n_columns
        if kind is Lasso.PLAIN and comparison.n_covariates < n_columns:
            comparison = comparison.plain
        terms, solve = Terms(comparison, with_arm), partial(self.lassos, response, power=power)
        fits = solve(terms)
        for _ in range(screens if kind is Lasso.EXPANDED else 0):
            more = terms.extended(fits[-1].coefficients, response.residuals(fits[-1].predictor))
            if more is None:
                break
            terms, fits = more, solve(more)

        *by_fold, in_sample = map(terms.predictions, fits)
        levelled, slopes = _levelled(by_fold), fits[-1].coefficients[: comparison.design.n_columns]
        return replace(
            _held_out(response, levelled, in_sample),
            averaged=levelled.mean(axis=0),
            by_fold=None if with_arm else levelled,
            coefficients=np.pad(slopes, (0, n_columns - len(slopes))),
        )

    def lassos(
        self,
        response: Response,
        terms: Terms,
        *,
        power: float = PENALTY_POWER,
        tolerance: float | None = None,
    ) -> list[LassoFit]:
        """A lasso without each fold, and last one on all rows."""
        y, weight, fold, loss, exposure = response
        plan, options = Plan.cross_fitting(self.n_folds), (power, terms.unpenalised, loss, exposure)
        problem = Problem(terms.design, terms.near_duplicates, y, weight, fold, plan, *options)
        return fit_lasso(problem, tolerance)

    def folds(self, strata: np.ndarray) -> np.ndarray:
        if self.given_folds is not None:
            return self.given_folds
        return stratified_folds(strata, self.n_folds, [self.seed, self.repeat])


def _held_out(response: Response, by_fold: Any, in_sample: np.ndarray | None) -> CrossFit:
    fold = response.fold
    held_out = np.asarray(by_fold)[fold, ..., np.arange(len(fold))].T
    return CrossFit(fold, response.loss is Loss.LOGISTIC, held_out, in_sample, None)


def _mixed(lasso: CrossFit, other: CrossFit, response: Response, treatment: np.ndarray) -> CrossFit:
    """The other learner's part is always out of fold, as it may have overfitted."""
    own, others = lasso.own(treatment), other.own(treatment)
    share = minimize_scalar(
        lambda share: response.total_loss(own + share * (others - own)), bounds=(0, 1)
    ).x
    mixed = (
        (1 - share) * predictions + share * other.out_of_fold
        for predictions in (lasso.out_of_fold, lasso.in_sample, lasso.averaged)
    )
    return CrossFit(lasso.fold, lasso.logistic, *mixed)


def _levelled(by_fold: list[np.ndarray]) -> Any:
    """Move the folds' lassos to their median level.

    One that lost an arm's only event to its held-out fold has run off to minus infinity. This
    undoes that, and otherwise changes next to nothing.
    """
    levels = np.mean(by_fold, axis=-1, keepdims=True)
    return by_fold + (np.median(levels, axis=0) - levels)
