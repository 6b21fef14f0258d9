"""The course of an outcome over time, in arms that are weighted alike."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.rows import DAYS_LOST, HAZARD_RATIO, NO_END, RISK
from omop_dml.spec.estimation import Estimation
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.estimands import Among
from omop_dml.stats.estimators.weighting import weigh
from omop_dml.stats.follow_up import time_course
from omop_dml.stats.follow_up.incidence import curve_days, incidence
from omop_dml.stats.methods import Method, View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARM_NAMES, ARMS, Sample, require_both_arms
from omop_dml.stats.score_use import Kind
from omop_dml.stats.settings import Limits
from omop_dml.stats.solvers.cox import RiskSets
from omop_dml.study.adjusted_populations import Adjustments
from omop_dml.study.samples import Samples

DECIMALS = 8


@dataclass(frozen=True)
class Curves:
    day: np.ndarray
    sample: Sample  # its weights make up for dropout
    balancing: np.ndarray  # the treatment weights
    samples: Samples
    of_hazards: np.ndarray  # the same weights, also for those who could not reach the horizon

    @classmethod
    def weighted(
        cls, samples: Samples, lasso: Fitter, among: Among = Among.EVERYONE, *limits: Limits
    ) -> "Curves":
        day, sample = samples.for_curves()
        found, of_hazards = (
            weigh(one, Models(lasso, one), among, *limits)
            for one in (sample, samples.of(View.HAZARD))
        )
        return cls(day, found.kept, found.weights, samples, of_hazards.weights)

    @classmethod
    def given(cls, samples: Samples, weights: np.ndarray, view: View = View.RISK) -> "Curves":
        day, sample = samples.for_curves(view)
        sample = sample.among(weights > 0)
        require_both_arms(sample.treatment[sample.weight > 0])
        return cls(day, sample, weights * sample.at_risk, samples, weights)

    @property
    def weights(self) -> np.ndarray:
        return self.sample.weight * self.balancing

    @property
    def _last_day(self) -> int:
        return int(self.day[self.sample.at_risk].max())

    def _arms(self) -> Iterator[tuple[str, np.ndarray]]:
        for k, arm in enumerate(ARM_NAMES):
            yield arm, self.sample.at_risk & (self.sample.treatment == k)

    def incidence(self, coarse: bool) -> pd.DataFrame:
        day, event, weights = self.day, self.sample.outcome, self.weights
        days, parts = curve_days(day[event * weights > 0], self._last_day, coarse), []
        for arm, rows in self._arms():
            curve = incidence(day[rows], event[rows], weights[rows], days)
            at_risk = rows.sum() - np.searchsorted(np.sort(day[rows]), days)
            parts.append(pd.DataFrame(curve | {"arm": arm, "day": days, "at_risk": at_risk}))
        return pd.concat(parts).round(DECIMALS)

    def time_course(self) -> pd.DataFrame:
        day, event, window = self.day, self.sample.outcome, self.samples.followed.window
        ends = time_course.horizons(window.start_day, self._last_day)
        rows = [self._means(RISK, end, event * (day <= end)) for end in ends]
        # Only a landmark is the same at every site, unless the horizon is reached.
        for end in ends[-1 if ends[-1] == window.horizon_days else -2 :]:
            rows.append(self._means(DAYS_LOST, end, event * np.maximum(end - day, 0)))
        return pd.DataFrame([*rows, *self._periods()]).round(DECIMALS)

    def _periods(self) -> Iterator[dict[str, Any]]:
        """They cover all the follow-up, as a hazard ratio does, and not only that of the curves."""
        followed, t, weights = self.samples.followed, self.sample.treatment, self.of_hazards
        day, event, window = followed.day, 1.0 * followed.event * (weights > 0), followed.window
        last_day = NO_END if window.horizon_days is None else window.horizon_days
        ends = time_course.horizons(window.start_day, int(day[weights > 0].max()))
        ends[-1] = last_day
        p = time_course.proportional_hazards_p(RiskSets(day, event, weights), t, ends)
        for first, last in zip([window.start_day, *np.add(ends[:-1], 1)], ends, strict=True):
            own = event * (day >= first) * (day <= last)
            estimate, se = time_course.log_hazard_ratio(RiskSets(day, own, weights), t)
            figures = {"estimate": estimate, "se": se, "proportional_hazards_p": p}
            yield self._span(HAZARD_RATIO, first, last, own) | figures

    def _span(self, measure: str, first: int, last: int, events: np.ndarray) -> dict[str, Any]:
        counts = (self.sample.treatment == ARMS) @ events
        by_arm = {f"{arm}_outcomes": count for arm, count in zip(ARM_NAMES, counts, strict=True)}
        return {"measure": measure, "first_day": first, "last_day": last} | by_arm

    def _means(self, measure: str, last: int, values: np.ndarray) -> dict[str, Any]:
        events, weights = (
            self.sample.outcome * self.sample.at_risk * (self.day <= last),
            self.weights,
        )
        row = self._span(measure, self.samples.followed.window.start_day, last, events)
        for arm, rows in self._arms():
            found = time_course.weighted_mean(values[rows], weights[rows])
            row[f"{arm}_value"], row[f"{arm}_se"] = found
        difference = row["target_value"] - row["comparator_value"]
        se = math.hypot(row["target_se"], row["comparator_se"])
        return row | {"estimate": difference, "se": se}


def curves_by_method(
    settings: Estimation, adjusted: Adjustments, samples: Samples, lasso: Fitter
) -> dict[tuple[str, str], Curves]:
    """Of the methods that do not compare everyone, under plain weights for the treatment."""
    found = {}
    for name, method in settings.configured_methods().items():
        for learner in [] if _is_of_everyone(method) else settings.learners_of(method):
            key = name, learner if method.needs else ""
            with suppress(NotEstimable):
                if not method.needs:
                    everyone = 1.0 * samples.followed.at_risk
                    found[key] = Curves.given(samples, everyone, View.CRUDE_RISK)
                elif method.use:
                    weights = adjusted[key].balancing(lasso.comparison.treatment)
                    found[key] = Curves.given(samples, weights)
                else:
                    found[key] = Curves.weighted(samples, lasso, method.among, _limits(method))
    return found


def _limits(method: Method) -> Limits:
    return method.use.limits if method.use else dict(method.options).get("limits", Limits())


def _is_of_everyone(method: Method) -> bool:
    if (use := method.use) and (use.kind is not Kind.IPTW or use.trims):
        return False
    return bool(method.needs) and method.among is Among.EVERYONE and _limits(method) == Limits()
