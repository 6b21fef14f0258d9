"""Cox regression on a few columns, with Breslow's handling of ties."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from omop_dml.stats.design.columns import kernel
from omop_dml.stats.solvers.regression import newton

MAX_LOG_RATE = 50


class RiskSets:
    """Who is still followed on each day that has an event.

    A table has a stretch for each stratum: a cell for the time before any event there, and then one
    for each such day. So many small strata take little room.
    """

    def __init__(
        self, day: np.ndarray, event: np.ndarray, weight: np.ndarray, strata: np.ndarray | int = 0
    ) -> None:
        self.event, self.weight = event, weight
        is_case = event * weight > 0
        self.days = np.unique(day[is_case])
        width = len(self.days) + 1
        place = strata * width + np.searchsorted(self.days, day, "right")
        cells = np.union1d(place[is_case], np.arange(int(np.max(strata)) + 1) * width)
        self._cell, self._opens = np.searchsorted(cells, place, "right") - 1, cells % width == 0
        self.events = self.ending(event)

    def ending(self, values: np.ndarray | float) -> np.ndarray:
        """Weighted sums over those for whom it is the last such day."""
        return np.bincount(self._cell, self.weight * values, len(self._opens))

    def at_risk(self, values: np.ndarray | float) -> np.ndarray:
        closes = np.roll(self._opens, -1)
        return _running_sums(self.ending(values)[::-1].copy(), closes[::-1].copy())[::-1]

    def on_last_day(self, table: np.ndarray) -> np.ndarray:
        return table[self._cell]

    def until_last_day(self, table: np.ndarray) -> np.ndarray:
        return self.on_last_day(_running_sums(table.copy(), self._opens))

    def expected(self, rate: np.ndarray | float = 1.0) -> np.ndarray:
        """Each row's expected events, given its relative rate."""
        return rate * self.until_last_day(self.events / (self.at_risk(rate) + 1e-300))

    def log_likelihood(self, log_rate: np.ndarray) -> float:
        totals = self.at_risk(np.exp(log_rate)) + 1e-300
        return float(self.weight * self.event @ log_rate - self.events @ np.log(totals))


@kernel
def _running_sums(values: np.ndarray, restarts: np.ndarray) -> np.ndarray:
    for k in range(1, len(values)):
        if not restarts[k]:
            values[k] += values[k - 1]
    return values


@dataclass(frozen=True)
class CoxFit:
    """All but the first three fields are about the last coefficient."""

    coefficients: np.ndarray
    log_rate: np.ndarray
    expected: np.ndarray
    inverse: float  # of the information; without weights or an instrument, the variance
    influence: np.ndarray
    pull: np.ndarray  # how far it would move if a row's log rate were higher by 1
    fitted_variance: float  # what the sum of squared influences would average under the model


def cox(
    sets: RiskSets,
    columns: Sequence[np.ndarray],
    precision: ArrayLike,
    offset: np.ndarray | float = 0.0,
    instrument: np.ndarray | None = None,
) -> CoxFit:
    """The arguments are those of `regression.regress`."""
    terms = np.array(columns, float)
    scores = terms if instrument is None else np.array([*columns[:-1], instrument])

    def rates(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(np.clip(offset + coefficients @ terms, -MAX_LOG_RATE, MAX_LOG_RATE))
        return rate, sets.at_risk(rate) + 1e-300

    def equations(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, None]:
        rate, total = rates(coefficients)
        expected = rate * sets.until_last_day(sets.events / total)
        left, right = (
            np.array([sets.at_risk(rate * x) / total for x in table]) for table in (scores, terms)
        )
        weighted = scores * sets.weight
        derivative = weighted * expected @ terms.T - left * sets.events @ right.T
        return weighted @ (sets.event - expected), derivative, None

    prior = np.diag(np.broadcast_to(precision, len(terms)))
    coefficients, inverse, _ = newton(equations, prior)
    (rate, total), own = rates(coefficients), inverse[-1] @ scores
    usual, hazard = sets.at_risk(rate * own) / total, sets.events / total
    expected, first, second = (rate * sets.until_last_day(hazard * usual**k) for k in range(3))
    pull = sets.weight * (own * expected - first)
    return CoxFit(
        coefficients,
        np.log(rate),
        expected,
        float(inverse[-1, -1]),
        sets.weight * sets.event * (own - sets.on_last_day(usual)) - pull,
        pull,
        float(sets.weight**2 @ (own**2 * expected - 2 * own * first + second)),
    )
