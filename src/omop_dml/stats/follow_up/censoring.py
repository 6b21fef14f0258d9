"""Follow-up that ends early: who can be weighted to the horizon, and each method's sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omop_dml.errors import DataError
from omop_dml.stats.design import arrays
from omop_dml.stats.design.columns import Design
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.follow_up.dropout import (
    MAX_RELATIVE_WEIGHT,
    Dropout,
    Leaving,
    fit_dropout,
    stayers_weights,
)
from omop_dml.stats.methods import View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import ARMS, Comparison, Sample, require_both_arms
from omop_dml.stats.solvers.regression import FLAT
from omop_dml.stats.threads import threads

MIN_CHANCE_OF_STAYING = 0.05
MAX_LEFT_OUT = 0.2  # the share whom no weight can stand in for
MIN_LATE_STARTERS = 20
LATE_STARTERS_RATIO = 20  # they reach the horizon this many times less often than is usual
_NO_MODELS: list[Dropout | None] = [None, None]


@dataclass(frozen=True)
class Times:
    """One outcome's follow-up in one comparison."""

    fitter: Fitter  # of the comparison. Its seed serves the models of dropout
    day: np.ndarray  # the last: that of the event, of death, of the horizon or of leaving
    event: np.ndarray
    left: np.ndarray  # alive and without the event, before the horizon if there is one
    at_risk: np.ndarray

    @property
    def comparison(self) -> Comparison:
        return self.fitter.comparison

    @cached_property
    def dropout(self) -> list[Dropout | None]:
        return [fit_dropout(self.fitter, arm, self.day, self.left, self.at_risk) for arm in (0, 1)]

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
        adequate = (
            self._last_day_of_adequate_follow_up(models, MAX_RELATIVE_WEIGHT)
            >= self.day[self.at_risk].max()
        )
        if (lost := np.mean(~adequate[self.at_risk])) > MAX_LEFT_OUT:
            raise self.not_reached(
                f"by their history, {lost:.0%} of the persons would hardly ever be followed to the "
                "horizon"
            )
        rows = self.arms & adequate

        def weigh_within(strata: np.ndarray, weight: np.ndarray) -> np.ndarray:
            for arm, model in zip(rows, models, strict=True):
                for cell in arm & (strata == np.unique(strata[arm])[:, None]):
                    # Where too few stay, a stratum can say no more than its arm does.
                    if not weight[cell].any() or _reaches(self.day[cell], self.left[cell]):
                        weight[cell] = stayers_weights(self.day, self.left, cell, model)
            return weight

        weight = weigh_within(np.zeros(len(self.day)), np.zeros(len(self.day)))
        return replace(
            plain,
            weight=weight,
            at_risk=rows[0] | rows[1],
            weigh_within=lambda strata: weigh_within(strata, weight.copy()),
        )

    def require_horizon(self) -> None:
        if problem := _horizon_problem(self.by_arm):
            raise self.not_reached(problem)

    def not_reached(self, problem: str) -> NotEstimable:
        return _not_reached(problem, self.workable_horizon())

    def workable_horizon(self) -> float:
        """Half of each arm are followed to it, and nearly everyone has a fair chance of that."""
        last_days = self._last_day_of_adequate_follow_up(self.dropout, MAX_RELATIVE_WEIGHT / 4)[
            self.at_risk
        ]
        fair = np.quantile(last_days, MAX_LEFT_OUT / 10, method="lower")
        return min(_half_followed(self.by_arm), fair)

    def until(self, horizon: float) -> "Times":
        event, left = self.event & (self.day <= horizon), self.left & (self.day < horizon)
        return replace(self, day=np.minimum(self.day, horizon), event=event, left=left)

    def without_late_starters(self, start: np.ndarray) -> "Times":
        """Those who start near the end of the data can have an event, but cannot be known to have
        none. No weight makes up for that.
        """
        rows = np.flatnonzero(self.at_risk & (self.left | (self.day == self.day.max())))
        dates, rank, counts = np.unique(start[rows], return_inverse=True, return_counts=True)
        later, staying = (np.cumsum(x[::-1]) for x in (counts, np.bincount(rank, ~self.left[rows])))
        late = (staying < staying[-1:] / len(rows) * later / LATE_STARTERS_RATIO) & (
            later >= MIN_LATE_STARTERS
        )
        if not late.any():
            return self
        return replace(self, at_risk=self.at_risk & (start < dates[::-1][late].min()))

    def _last_day_of_adequate_follow_up(
        self, models: list[Dropout | None], ratio: float
    ) -> np.ndarray:
        """Beyond it, a person's weight would be over `ratio` times the arm's usual one.

        That goes for either drug, so that leaving persons out makes the arms no less alike.
        """
        last = np.full(len(self.day), np.inf)
        for rows, times, model in zip(self.arms, self.by_arm, models, strict=True):
            if model:
                rate = np.exp(model.slope * model.log_rate)
                own, usual = Leaving(*times, rate[rows]), Leaving(*times)
                bearable = (usual.hazard[1:] + np.log(ratio)) / (own.hazard[1:] + FLAT)
                first_beyond = np.searchsorted(-np.minimum.accumulate(bearable), -rate, "right")
                last = np.minimum(last, np.r_[own.days, np.inf][first_beyond])
        return last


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
        by_arm = [(day[rows], censored[rows]) for rows in arms]
        if problem := _horizon_problem(by_arm):
            raise _not_reached(problem, _half_followed(by_arm))
        for rows in arms:
            weight[rows] = stayers_weights(day, censored, rows, None)
        return weight
    matrix = as_sparse(X)
    t = arrays.binary(treatment, "treatment", matrix.shape[0])
    order, everyone = canonical_order(fingerprints(matrix), t, day, censored), np.ones(len(t), bool)
    comparison = Comparison(Design.of(matrix, order), t[order])
    times = Times(
        Fitter(comparison, random_state), day[order], ~everyone, censored[order], everyone
    )
    with threads(None):
        return np.bincount(order, times.sample(View.RISK).weight)


def _half_followed(arms: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The last day to which half of every arm is followed. Each is given as `day, left`."""
    curves = (Leaving(*arm) for arm in arms)
    return min(curve.days[np.argmax(np.r_[curve.hazard[1:-1], 9] > np.log(2))] for curve in curves)


def _reaches(day: np.ndarray, left: np.ndarray) -> bool:
    return bool(np.exp(-Leaving(day, left).hazard[-1]) >= MIN_CHANCE_OF_STAYING)


def _horizon_problem(arms: list[tuple[np.ndarray, np.ndarray]]) -> str:
    if all(_reaches(*arm) for arm in arms):
        return ""
    staying = np.exp(-max(Leaving(*arm).hazard[-1] for arm in arms))
    return f"only {staying:.1%} of an arm are followed to the horizon"


def _not_reached(problem: str, horizon: float) -> NotEstimable:
    remedy = f"Set follow_up.horizon_days to {horizon:.0f}, which enough reach, or use hazard_dml"
    return NotEstimable(Status.HORIZON_NOT_REACHED, f"{problem}. {remedy}")
