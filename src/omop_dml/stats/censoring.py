"""Weights that let the persons whose outcome is known stand in for those who left."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omop_dml.errors import DataError
from omop_dml.stats import arrays
from omop_dml.stats.dropout import Dropout, Leaving, fit_dropout
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.matrices import as_sparse, canonical_order
from omop_dml.stats.methods import View
from omop_dml.stats.regression import FLAT, newton
from omop_dml.stats.sample import ARMS, Comparison, Sample, require_both_arms
from omop_dml.stats.threads import threads

MIN_CHANCE_OF_STAYING = 0.05
MAX_RELATIVE_WEIGHT = 20
MIN_LATE_STARTERS = 20
_NO_MODELS: list[Dropout | None] = [None, None]


@dataclass(frozen=True)
class Times:
    """One outcome's follow-up in one comparison."""

    comparison: Comparison
    day: np.ndarray  # the last: that of the event, of death, of the horizon or of leaving
    event: np.ndarray
    left: np.ndarray  # alive and without the event, before the horizon if there is one
    at_risk: np.ndarray
    seed: int = 0

    @cached_property
    def dropout(self) -> list[Dropout | None]:
        further = self.day, self.left, self.at_risk, self.seed
        return [fit_dropout(self.comparison, arm, *further) for arm in (0, 1)]

    @property
    def arms(self) -> np.ndarray:
        return (self.comparison.treatment == ARMS) & self.at_risk

    @property
    def by_arm(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.day[rows], self.left[rows]) for rows in self.arms]

    def sample(self, view: View) -> Sample:
        require_both_arms(self.comparison.treatment[self.at_risk])
        plain = Sample(self.comparison, 1.0 * self.event, 1.0 * self.at_risk, self.at_risk)
        if view is View.HAZARD:
            return replace(plain, day=self.day)
        if view is View.CONDITIONAL_HAZARD:
            scores = tuple(model.score for model in self.dropout if model)
            return replace(plain, day=self.day, dropout_scores=scores)
        if not self.left.any():
            return plain
        self.require_horizon()
        models = self.dropout if view is View.RISK else _NO_MODELS
        rows = self.arms & self._could_stay(models)

        def weigh_within(strata: np.ndarray, weight: np.ndarray) -> np.ndarray:
            for arm, model in zip(rows, models, strict=True):
                for cell in arm & (strata == np.unique(strata[arm])[:, None]):
                    # Where too few stay, a stratum can say no more than its arm does.
                    if not weight[cell].any() or _reaches(self.day[cell], self.left[cell]):
                        weight[cell] = _weights(self.day, self.left, cell, model)
            return weight

        weight = weigh_within(np.zeros(len(self.day)), np.zeros(len(self.day)))
        return replace(
            plain,
            weight=weight,
            at_risk=rows[0] | rows[1],
            weigh_within=lambda strata: weigh_within(strata, weight.copy()),
        )

    def require_horizon(self) -> None:
        _require_horizon(self.by_arm)

    def without_late_starters(self, start: np.ndarray) -> "Times":
        """Those who start near the end of the data can have an event, but cannot be known to have
        none. No weight makes up for that.
        """
        rows = np.flatnonzero(self.at_risk & (self.left | (self.day == self.day.max())))
        dates, rank, counts = np.unique(start[rows], return_inverse=True, return_counts=True)
        later, staying = (np.cumsum(x[::-1]) for x in (counts, np.bincount(rank, ~self.left[rows])))
        late = (staying < staying[-1:] / len(rows) * later / 20) & (later >= MIN_LATE_STARTERS)
        if not late.any():
            return self
        return replace(self, at_risk=self.at_risk & (start < dates[::-1][late].min()))

    def _could_stay(self, models: list[Dropout | None]) -> np.ndarray:
        """On either drug, so that those who are left out make the arms no less alike."""
        possible = np.ones(len(self.day), bool)
        for rows, model in zip(self.arms, models, strict=True):
            if model:
                rate, times = np.exp(model.log_rate), (self.day[rows], self.left[rows])
                own = Leaving(*times, rate[rows]).hazard[-1] * rate
                possible &= own < _usual(*times).hazard[-1] + np.log(MAX_RELATIVE_WEIGHT)
        return possible


def censoring_weights(
    day: ArrayLike,
    censored: ArrayLike,
    treatment: ArrayLike,
    X: Any = None,
    *,
    random_state: int = 0,
) -> np.ndarray:
    """One over the chance of staying observed until `day`, within the arm and, if given, by `X`.

    `day` is each person's last day of follow-up: that of the event, of death, of the horizon or,
    where `censored`, of leaving. The censored get weight zero.
    """
    day, censored, treatment = np.asarray(day), np.asarray(censored, bool), np.asarray(treatment)
    if not (day.shape == censored.shape == treatment.shape and np.isfinite(day).all()):
        raise DataError("day, censored and treatment each need a value for every person.")
    if (treatment != treatment).any():
        raise DataError("treatment has missing values. Drop those rows.")
    if X is None:
        weight, arms = np.zeros(len(day)), treatment == np.unique(treatment)[:, None]
        _require_horizon([(day[rows], censored[rows]) for rows in arms])
        for rows in arms:
            weight[rows] = _weights(day, censored, rows, None)
        return weight
    matrix = as_sparse(X)
    t = arrays.binary(treatment, "treatment", matrix.shape[0])
    order, everyone = canonical_order(matrix, t, day, censored), np.ones(len(t), bool)
    comparison = Comparison(matrix[order], t[order])
    times = Times(comparison, day[order], ~everyone, censored[order], everyone, random_state)
    with threads(None):
        return np.bincount(order, times.sample(View.RISK).weight)


def workable_horizon(arms: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The last day to which half of every arm is followed. Each is given as `day, left`."""
    curves = (_usual(*arm) for arm in arms)
    return min(curve.days[np.argmax(np.r_[curve.hazard[1:-1], 9] > np.log(2))] for curve in curves)


def _usual(day: np.ndarray, left: np.ndarray) -> Leaving:
    return Leaving(day, left, np.ones(len(day)))


def _reaches(day: np.ndarray, left: np.ndarray) -> bool:
    return bool(np.exp(-_usual(day, left).hazard[-1]) >= MIN_CHANCE_OF_STAYING)


def _require_horizon(arms: list[tuple[np.ndarray, np.ndarray]]) -> None:
    if not all(_reaches(*arm) for arm in arms):
        staying = np.exp(-max(_usual(*arm).hazard[-1] for arm in arms))
        raise NotEstimable(
            Status.HORIZON_NOT_REACHED,
            f"only {staying:.1%} of an arm are followed to the horizon. Set follow_up.horizon_days "
            f"to {workable_horizon(arms):.0f}, which half of each arm reach, or use hazard_dml",
        )


def _weights(
    day: np.ndarray, left: np.ndarray, rows: np.ndarray, model: Dropout | None
) -> np.ndarray:
    day, left = day[rows], left[rows]
    if model is None:
        return ~left * np.exp(_usual(day, left).before(day))
    rate, largest = np.exp(model.log_rate[rows]), np.log(MAX_RELATIVE_WEIGHT)
    leaving, largest = Leaving(day, left, rate), largest + _usual(day, left).hazard[-1]
    hazard = leaving.before(day)
    log_weight, share = np.minimum(hazard * rate, largest), hazard / (hazard.max() or 1)
    terms = np.array([np.ones(len(day)), model.score_if_stayed[rows]])

    def equations(tilt: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tilted = log_weight + share * (tilt @ terms)
        weight = ~left * np.exp(np.minimum(tilted, largest))
        return terms @ (1 - weight), terms * (weight * share) @ terms.T, weight

    # The lasso's weights are too even. Tilt them until those who stay match everyone's score.
    with suppress(NotEstimable):  # the cap can put that out of reach
        return newton(equations, np.diag([FLAT, 1]))[2]
    return equations(np.zeros(2))[2]
