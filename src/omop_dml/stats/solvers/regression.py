"""The small regressions that estimators run on top of their nuisance models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

from omop_dml.stats.effect import NotEstimable, Status

FLAT = 1e-9  # the precision of no prior at all
LOG_OR_PRECISION = 1 / 5**2  # nothing beside one event, but it gives every score a root
MAX_NEWTON_STEPS = 200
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
