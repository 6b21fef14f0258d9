"""The two small regressions that estimators run on top of their nuisance models."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from omop_dml.stats.columns import Design

RIDGE_STRENGTH = 4.0
RIDGE_TOLERANCE = 1e-2  # solving more tightly moves an estimate by under 5% of its standard error


def recalibrate(
    y: np.ndarray, weight: np.ndarray, log_odds: np.ndarray, *others: np.ndarray
) -> np.ndarray:
    """Logistic regression of y on 1, `log_odds` and `others`; their coefficients in that order.

    A standard normal prior holds the slopes near (1, 0, ...). It is nothing beside a few dozen
    events, but keeps the answer finite when a column is constant or separates the classes.
    """
    columns = np.array([np.ones(len(y)), log_odds, *others])
    prior = np.r_[0.0, 1.0, np.zeros(len(others))]
    precision = np.r_[1e-9, np.ones(len(prior) - 1)]

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        predictor = coefficients @ columns
        risk = expit(predictor)
        loss = np.maximum(predictor, 0) - np.log(np.maximum(risk, 1 - risk)) - y * predictor
        return weight @ loss + precision @ (coefficients - prior) ** 2 / 2, risk

    coefficients = prior
    objective, risk = evaluate(coefficients)
    for _ in range(100):
        slope = columns @ (weight * (y - risk)) - precision * (coefficients - prior)
        curvature = (columns * (weight * risk * (1 - risk))) @ columns.T + np.diag(precision)
        step = np.linalg.solve(curvature, slope)
        if step @ slope < 1e-6:
            return coefficients + step
        while (trial := evaluate(coefficients + step))[0] > objective:
            step /= 2
        coefficients, (objective, risk) = coefficients + step, trial
    return coefficients


def ridge_residual(design: Design, weight: np.ndarray, d: np.ndarray) -> np.ndarray:
    """What a weighted ridge regression on all the covariates, with a free intercept, leaves of d.

    Conjugate gradients solve it without forming X' W X.
    """
    total = weight.sum()

    def centred_times(coefficients: np.ndarray) -> np.ndarray:
        fitted = design.times(coefficients)
        return fitted - weight @ fitted / total

    def normal(coefficients: np.ndarray) -> np.ndarray:
        products = design.transposed_times(weight * centred_times(coefficients))
        return products + RIDGE_STRENGTH * coefficients

    d = d - weight @ d / total
    if design.n_columns == 0:
        return d
    # Any eight groups would do: they keep one addition from waiting for the last.
    sums, squares = np.sum(design.moments(weight, np.arange(design.n_rows) % 8, 8), axis=2)
    diagonal = squares - sums**2 / total + RIDGE_STRENGTH
    shape = (design.n_columns,) * 2
    coefficients, _ = cg(
        LinearOperator(shape, normal, dtype=float),
        design.transposed_times(weight * d),
        rtol=RIDGE_TOLERANCE,
        maxiter=200,
        M=LinearOperator(shape, lambda v: v / diagonal, dtype=float),
    )
    return d - centred_times(coefficients)
