"""The small regressions that estimators run on top of their nuisance models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

from omop_dml.stats.columns import Design
from omop_dml.stats.effect import NotEstimable, Status

FLAT = 1e-9  # the precision of no prior at all
LOG_OR_PRECISION = 1 / 5**2  # nothing beside one event, but it gives every score a root
MAX_NEWTON_STEPS = 200
# Going on would move an estimate by about 2% of its standard error. More rows shrink that error.
RIDGE_TOLERANCE, RIDGE_TOLERANCE_ROWS = 1e-3, 20_000
MAX_RIDGE_STEPS = 200
GREAT_INFORMATION = 200  # about that many events among those who have the covariate
WIDEST_LOG_RATIO = 12.0  # an estimate beyond it is on its way to infinity

State = TypeVar("State")


@dataclass(frozen=True)
class Regression:
    coefficients: np.ndarray
    predictor: np.ndarray  # without the offset
    mean: np.ndarray
    inverse: np.ndarray  # of the equations' derivative
    scores: np.ndarray  # [equation, row]: what multiplies each residual

    @property
    def leverage(self) -> np.ndarray:
        """How far a unit of each row's residual moves the last coefficient."""
        return self.inverse[-1] @ self.scores

    @property
    def pull(self) -> np.ndarray:
        """The same, for a unit of each row's true log odds."""
        return self.leverage * self.mean * (1 - self.mean)


def regress(
    y: np.ndarray,
    weight: np.ndarray,
    columns: Sequence[np.ndarray],
    precision: ArrayLike,
    offset: np.ndarray | float = 0.0,
    logistic: bool = True,
    instrument: np.ndarray | None = None,
) -> Regression:
    """Logistic or linear regression on an intercept and `columns`, each slope with a normal
    prior around zero. In the last column's equation, `instrument` takes that column's place.
    """
    terms = np.array([np.ones(len(y)), *columns])
    scores = terms * weight
    if instrument is not None:
        scores[-1] = instrument * weight
    prior = np.diag(np.r_[FLAT, np.broadcast_to(precision, len(columns))])
    if not logistic:
        inverse = np.linalg.inv(scores @ terms.T + prior)
        slopes = inverse @ (scores @ (y - offset))
        return Regression(slopes, slopes @ terms, offset + slopes @ terms, inverse, scores)

    def equations(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = expit(offset + coefficients @ terms)
        return scores @ (y - mean), scores * (mean * (1 - mean)) @ terms.T, mean

    coefficients, inverse, mean = newton(equations, prior)
    return Regression(coefficients, coefficients @ terms, mean, inverse, scores)


def newton(
    equations: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, State]], prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray, State]:
    """`equations` gives the scores, their downward derivative, and anything else. Returns the
    root, the derivative's inverse there, and that third thing.
    """
    coefficients, last_step, reach = np.zeros(len(prior)), np.zeros(len(prior)), 2.0
    for _ in range(MAX_NEWTON_STEPS):
        score, derivative, state = equations(coefficients)
        derivative = derivative + prior
        if np.linalg.det(derivative) <= 0:  # an instrument's score can rise for a bit
            derivative[-1, :-1] = derivative[:-1, -1] = 0
            derivative[-1, -1] = prior[-1, -1]
        inverse = np.linalg.inv(derivative)
        step = inverse @ (score - prior @ coefficients)
        if np.abs(step).max() < 1e-5:
            return coefficients + step, inverse, state
        if step @ last_step < 0 and np.abs(step).max() > reach / 2:  # it overshot
            reach /= 2
        last_step = step / max(1, np.abs(step).max() / reach)
        coefficients = coefficients + last_step
    raise NotEstimable(Status.NO_SOLUTION, "too few events for the score to have a root")


def root(function: Callable[[float], float], low: float, high: float, xtol: float) -> float:
    """SciPy leaves the function that it is given in a cycle, with all the data that it holds."""
    return float(brentq(lambda x, given: given(x), low, high, (function,), xtol))


def recalibrate(
    y: np.ndarray,
    weight: np.ndarray,
    predictions: np.ndarray,
    *others: np.ndarray,
    logistic: bool = True,
) -> np.ndarray:
    """Regression of y on 1, `predictions` and `others`; their coefficients in that order.

    A standard normal prior holds the slopes near (1, 0, ...). It is nothing beside a few dozen
    events, but keeps the answer finite when a column is constant or separates the classes.
    """
    precision = np.ones(1 + len(others))
    if not logistic:  # the first slope has no unit
        precision[0] = np.cov(y, aweights=weight, ddof=0) or 1
    columns = predictions, *others
    fit = regress(y, weight, columns, precision, predictions, logistic)
    return fit.coefficients + np.eye(len(fit.coefficients))[1]


def ridge_residual(
    design: Design,
    weight: np.ndarray,
    d: np.ndarray,
    strength: np.ndarray,
    further: np.ndarray,
    spared: np.ndarray | None = None,
    aim: np.ndarray | float = 0.0,
    part: tuple[Design, np.ndarray] | None = None,
) -> np.ndarray:
    """What a weighted ridge regression leaves of d. It has all the covariates, each with its own
    strength, a free intercept, and one further column with strength 1. Covariates with a great
    deal of information are fitted to `d - spared`. With an `aim`, the weighted residuals give each
    covariate not a sum near zero, but one near what `aim` gives it. If only some rows have
    weight, `part` may give their own design and those rows. The result is then theirs alone.

    By preconditioned conjugate gradients, which stop when the residual itself has settled.
    SciPy's would wait for the coefficients of collinear columns, for twice as many steps.
    """
    dense = np.array([np.ones(len(d)), further])
    to_dense = np.linalg.solve(dense * weight @ dense.T + np.diag([FLAT, 1]), dense)
    fit_dense = to_dense * weight
    own, rows = part or (design, slice(None))
    known = own.information(weight[rows])
    diagonal = known + strength

    residual = d - to_dense @ (weight * d - aim) @ dense
    slope = design.transposed_times(weight * residual - aim)
    if spared is not None:
        pull = design.transposed_times(weight * (spared - fit_dense @ spared @ dense))
        slope -= pull * known**2 / (known**2 + GREAT_INFORMATION**2)
    direction = slope / diagonal
    size = slope @ direction
    tolerance = RIDGE_TOLERANCE * min(1, RIDGE_TOLERANCE_ROWS / len(d))
    weight, residual, dense, fit_dense = (
        x[..., rows] for x in (weight, residual, dense, fit_dense)
    )
    for _ in range(MAX_RIDGE_STEPS):
        if size == 0:
            break
        moved = own.times(direction, np.float32)
        change = moved - fit_dense @ moved @ dense
        weighted = weight * change
        step = size / (weighted @ moved + strength @ direction**2)
        residual -= step * change
        if step * size < tolerance * (weight @ residual**2):
            break
        slope -= step * (own.transposed_times(weighted, np.float32) + strength * direction)
        size, previous = slope @ (slope / diagonal), size
        direction = slope / diagonal + size / previous * direction
    return residual
