"""The two small regressions that estimators run on top of their nuisance models."""

import numpy as np
from scipy.special import expit

from omop_dml.stats.columns import Design

RIDGE_STRENGTH = 4.0
RIDGE_TOLERANCE = 5e-5  # going on would move an estimate by a few percent of its standard error
MAX_RIDGE_STEPS = 200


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

    By preconditioned conjugate gradients, which stop when the residual itself has settled.
    SciPy's would wait for the coefficients of collinear columns, for twice as many steps.
    """
    total = weight.sum()
    # Any eight groups would do: they keep one addition from waiting for the last.
    sums, squares = np.sum(design.moments(weight, np.arange(design.n_rows) % 8, 8), axis=2)
    diagonal = squares - sums**2 / total + RIDGE_STRENGTH

    residual = d - weight @ d / total
    slope = design.transposed_times(weight * residual)
    direction = slope / diagonal
    size = slope @ direction
    for _ in range(MAX_RIDGE_STEPS):
        if size == 0:
            break
        change = design.times(direction)
        change -= weight @ change / total
        step = size / (weight @ change**2 + RIDGE_STRENGTH * direction @ direction)
        residual -= step * change
        if step * size < RIDGE_TOLERANCE * (weight @ residual**2):
            break
        slope -= step * (design.transposed_times(weight * change) + RIDGE_STRENGTH * direction)
        size, previous = slope @ (slope / diagonal), size
        direction = slope / diagonal + size / previous * direction
    return residual
