"""Cross-fitting of the nuisance models. The scores that use them live with their estimators."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import scipy.sparse as sp

from omop_dml.stats.columns import Design
from omop_dml.stats.folds import stratified_folds
from omop_dml.stats.lasso.near_duplicates import find_near_duplicates
from omop_dml.stats.lasso.path import LassoFit, fit_lasso
from omop_dml.stats.lasso.problem import Plan, Problem

PENALTY_POWER = 0.5
TOLERANCE = 1e-4  # a tighter fit predicts no better


class Nuisance(Enum):
    PROPENSITY = auto()  # e(X) = P(T = 1 | X)
    NON_CASE_PROPENSITY = auto()  # m(X) = P(T = 1 | Y = 0, X)
    OUTCOME = auto()  # P(Y = 1 | T, X)


@dataclass(frozen=True)
class CrossFit:
    """A model's log odds. Those of the outcome model are `[arm, row]`, the others `[row]`.

    `averaged` and `in_sample` have seen the row that they predict, so they are given only by
    models that cannot overfit it much.
    """

    fold: np.ndarray
    out_of_fold: np.ndarray
    averaged: np.ndarray | None = None  # the mean of the folds' outcome models
    in_sample: np.ndarray | None = None  # the treatment model on all rows


Nuisances = dict[Nuisance, CrossFit]


@dataclass(frozen=True)
class FitSettings:
    seed: int = 0
    n_folds: int = 5
    treatment_learner: Any = None  # None is the lasso; anything else is a `learners.Learner`
    outcome_learner: Any = None


class Comparison:
    """Covariates and arms: all that the outcomes of one comparison share."""

    def __init__(self, matrix: sp.sparray, treatment: np.ndarray, settings: FitSettings) -> None:
        self.treatment, self.settings = treatment.astype(float), settings
        self.design = Design.of(matrix)
        self.near_duplicates = find_near_duplicates(self.design)

    def fit_propensity(self) -> CrossFit:
        """Knows nothing of any outcome, so one fit can serve them all."""
        return self.fit_treatment(np.ones(len(self.treatment)), self.folds(self.treatment))

    def fit_treatment(self, weight: np.ndarray, fold: np.ndarray) -> CrossFit:
        if learner := self.settings.treatment_learner:
            by_fold = _levelled(learner.cross_fit(self.treatment, weight, fold))
            return _held_out(by_fold, fold, in_sample=learner.in_sample(self.treatment, weight))
        *fits, whole = self.lassos(self.design, self.treatment, weight, fold)
        by_fold = _levelled([fit.predictor for fit in fits])
        return _held_out(by_fold, fold, in_sample=whole.predictor)

    def fit_outcome(self, outcome: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> CrossFit:
        if learner := self.settings.outcome_learner:
            by_fold = _levelled(learner.cross_fit(outcome, weight, fold, self.treatment))
            return _held_out(by_fold, fold)
        design, last = self.design.with_indicator(self.treatment), self.design.n_columns
        change_of_arm = np.array([[0], [1]]) - self.treatment
        fits = self.lassos(design, outcome, weight, fold, unpenalised=(last,))[:-1]
        by_fold = _levelled(
            [fit.predictor + fit.coefficients[last] * change_of_arm for fit in fits]
        )
        return _held_out(by_fold, fold, averaged=by_fold.mean(axis=0))

    def folds(self, strata: np.ndarray) -> np.ndarray:
        return stratified_folds(strata, self.settings.n_folds, self.settings.seed)

    def lassos(
        self,
        design: Design,
        y: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        unpenalised: tuple[int, ...] = (),
    ) -> list[LassoFit]:
        plan = Plan.cross_fitting(self.settings.n_folds)
        problem = Problem(
            design, self.near_duplicates, y, weight, fold, plan, PENALTY_POWER, unpenalised
        )
        return fit_lasso(problem, TOLERANCE)


@dataclass(frozen=True)
class Sample:
    """One outcome in one comparison."""

    comparison: Comparison
    outcome: np.ndarray
    weight: np.ndarray  # the censoring weight; zero where the outcome is unknown or not at risk
    at_risk: np.ndarray  # who belongs to this outcome's population

    @property
    def treatment(self) -> np.ndarray:
        return self.comparison.treatment

    def fit(self, nuisance: Nuisance) -> CrossFit:
        if nuisance is Nuisance.PROPENSITY:
            return self.comparison.fit_propensity()
        fold = self.comparison.folds(
            np.where(self.weight > 0, 2 * self.outcome + self.treatment, 4)
        )
        if nuisance is Nuisance.OUTCOME:
            return self.comparison.fit_outcome(self.outcome, self.weight, fold)
        return self.comparison.fit_treatment(self.weight * (1 - self.outcome), fold)


def _levelled(by_fold: list[np.ndarray]) -> np.ndarray:
    """Move the folds' models to their median level.

    One that lost an arm's only event to its held-out fold has run off to minus infinity. This
    undoes that, and otherwise changes next to nothing.
    """
    levels = np.mean(by_fold, axis=-1, keepdims=True)
    return by_fold + (np.median(levels, axis=0) - levels)


def _held_out(by_fold: np.ndarray, fold: np.ndarray, **more: np.ndarray | None) -> CrossFit:
    return CrossFit(fold, by_fold[fold, ..., np.arange(len(fold))].T, **more)
