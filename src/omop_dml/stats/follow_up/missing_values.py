"""Weights that let the persons with a value stand in for those without one."""

from typing import Any

import numpy as np
from scipy.special import expit

from omop_dml.stats.design import arrays
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.nuisance.cross_fitting import Fitter, Lasso
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.sample import ARM_NAMES, Comparison, require_both_arms
from omop_dml.stats.solvers.regression import recalibrate
from omop_dml.stats.threads import threads

MIN_SHARE_MEASURED = 0.05
MAX_RELATIVE_WEIGHT = 20


def missing_value_weights(
    X: Any, treatment: Any, measured: Any, *, random_state: int = 0
) -> np.ndarray:
    """One over the chance of having a value, given X and the arm; zero where there is none.

    `measured` is true where the outcome has a value. Pass the result as `censoring_weight`.
    """
    matrix = as_sparse(X)
    n = matrix.shape[0]
    t, has = arrays.binary(treatment, "treatment", n), arrays.binary(measured, "measured", n)
    require_both_arms(t)
    order = canonical_order(fingerprints(matrix), t, has)
    fitter = Fitter(Comparison(matrix[order], t[order]), random_state)
    with threads(None):
        return np.bincount(order, weigh_measured(fitter, has[order], np.ones(n, bool)))


def weigh_measured(fitter: Fitter, measured: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """By a lasso in each arm, since who is tested can depend on the drug and on health together."""
    t, weight = fitter.comparison.treatment, np.zeros(len(measured))
    fold = fitter.folds(np.where(at_risk, 2 * measured + t, 4))
    for arm, name in enumerate(ARM_NAMES):
        rows = at_risk & (t == arm)
        chance = share = measured[rows].mean()
        if share < MIN_SHARE_MEASURED:
            detail = f"only {share:.1%} of the {name} arm have a value; widen the window"
            raise NotEstimable(Status.TOO_FEW_VALUES, detail)
        if share < 1:
            response = Response.of(measured, rows * 1.0, fold, binary=True)
            log_odds = fitter.cross_fit(Lasso.EXPANDED, response).closest
            intercept, slope = recalibrate(measured, rows, log_odds)
            chance = np.maximum(expit(intercept + slope * log_odds), share / MAX_RELATIVE_WEIGHT)
        own = rows * measured / chance
        weight += own * rows.sum() / own.sum()
    return weight
