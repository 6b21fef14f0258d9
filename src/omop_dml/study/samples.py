"""One outcome in one comparison, as each kind of method takes it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from omop_dml.extract.study_population import Arms, Followed
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.follow_up.censoring import Times
from omop_dml.stats.follow_up.missing_values import weigh_measured
from omop_dml.stats.methods import Method, View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import Sample

# Taken at their bound, a share of such results shrinks a difference by about that share.
MAX_SHARE_OF_BOUNDS, MIN_BOUNDS = 0.02, 3


def _require_exact(arms: Arms, is_bound: np.ndarray, has_value: np.ndarray) -> None:
    bounds, results = arms.count(is_bound), arms.count(is_bound | has_value)
    if ((bounds > MAX_SHARE_OF_BOUNDS * results) & (bounds >= MIN_BOUNDS)).any():
        raise NotEstimable(
            Status.VALUES_ONLY_BOUNDED,
            f"{bounds.sum():,} of {results.sum():,} results are only a bound, such as '> 60', so "
            "the mean is not known. Count an event instead: a cohort that enters on a value "
            "beyond a limit",
        )


MAX_FOLLOW_UP_GAP, Z_CLEAR = 0.1, 3  # as a share of the shorter, and in standard errors


class Samples:
    def __init__(
        self,
        arms: Arms,
        followed: Followed,
        index_date: np.ndarray,
        fitter: Fitter,
        traits: Mapping[int, np.ndarray],
    ) -> None:
        self._traits = traits
        self.followed, self._window, self._start = followed, followed.window, index_date
        self._samples: dict[View, Sample] = {}
        self.times: Times | None = None  # a measured value has none
        comparison, event, at_risk = fitter.comparison, followed.event, followed.at_risk
        if values := followed.values:
            _require_exact(arms, values.is_bound[arms.rows] & at_risk, event)
            weight = weigh_measured(fitter, 1.0 * event, at_risk)
            measured = np.where(event, values.outcome[arms.rows], 0)
            self._samples = dict.fromkeys(
                View, Sample(comparison, measured, weight, at_risk, False)
            )
            return
        left = followed.censored
        if self._window.horizon_days is None:
            left = at_risk & ~event & ~followed.died
        self.times = Times(fitter, followed.day, event, left, at_risk)

    def of(self, view: View) -> Sample:
        if view not in self._samples:
            self._samples[view] = replace(self._times(view).sample(view), traits=self._traits)
        return self._samples[view]

    def left_out(self, view: View) -> np.ndarray | bool:
        """Those at risk whom no censoring weight could have stood in for."""
        return view in self._samples and self.followed.at_risk & ~self._samples[view].at_risk

    def misleads(self, method: Method) -> bool:
        """Whether it is an adjusted Cox model, and ignores what the dropout here goes with."""
        is_cox = method.view is View.HAZARD and bool(method.needs)
        return is_cox and self.times is not None and any(self.times.dropout)

    def unequal_follow_up(self, method: Method, members: np.ndarray) -> str:
        """Words on it, if this is a logistic model and one arm has clearly longer for an event."""
        if not method.use or method.needs_times:
            return ""
        followed, treatment = self.followed, self.of(method.view).treatment
        days = followed.last_possible_day - followed.window.start_day + 1
        arms = [days[members & followed.at_risk & (treatment == k)] for k in (1, 0)]
        first, second = (own.mean() for own in arms)
        error = math.sqrt(sum(own.var() / len(own) for own in arms))
        if abs(first - second) <= max(MAX_FOLLOW_UP_GAP * min(first, second), Z_CLEAR * error):
            return ""
        return (
            f"the arms are followed for {first:,.0f} and {second:,.0f} days on average, and a "
            "logistic model takes that for an effect. Use a Cox model, or iptw"
        )

    def for_curves(self, view: View = View.RISK) -> tuple[np.ndarray, Sample]:
        """The last days and the sample, to the horizon or else to one that works."""
        times = self.times
        assert times is not None
        if self._window.horizon_days is not None:
            with suppress(NotEstimable):
                return times.day, self.of(view)
        times = times.until(times.workable_horizon())
        return times.day, times.without_late_starters(self._start).sample(view)

    def _times(self, view: View) -> Times:
        times = self.times
        assert times is not None
        if view in (View.HAZARD, View.CONDITIONAL_HAZARD):
            return times
        if self._window.horizon_days is not None:
            times.require_horizon()
            return times.without_late_starters(self._start) if view is View.RISK else times
        if self._window.ends_with_treatment:
            raise times.not_reached(
                "with no horizon, a drug that is taken for longer looks riskier"
            )
        return replace(times, left=np.zeros_like(times.left))
