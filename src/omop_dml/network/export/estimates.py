"""Which of a site's estimates leave it, and the curve that goes with each."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network import bundle
from omop_dml.network.export.masking import Bounds, Mask, persons_by_arm
from omop_dml.results.calibration import VALIDITY, calibrate
from omop_dml.results.diagnostics import detectable_ratio
from omop_dml.results.summary import FAIL, NOT_EVALUATED, PASS
from omop_dml.results.tables import OF_EVENTS, Results, table
from omop_dml.stats.effect import Effect, Status
from omop_dml.stats.estimands import DIFFERENCES, Among, Estimand
from omop_dml.stats.estimators.contrasts import contrast
from omop_dml.stats.estimators.sparse_counts import FEW
from omop_dml.stats.sample import ARM_NAMES
from omop_dml.stats.synthesis.likelihood_profile import (
    Curve,
    curve_of_bounds,
    curve_of_counts,
    curve_of_estimate,
)


def by_arm(row: Any, name: str) -> np.ndarray:
    return np.array([getattr(row, f"{arm}_{name}") for arm in ARM_NAMES])


def _columns(name: str, values: Any) -> dict[str, Any]:
    return {f"{arm}_{name}": value for arm, value in zip(ARM_NAMES, values, strict=True)}


def release_estimates(
    results: Results, masks: Mapping[str, Mask], exact_curves: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A bundle's tables `estimates` and `curves`."""
    few = {_key(row, bundle.METHOD): row for row in results.few_events.itertuples()}
    rows, points = [], []
    for row in results.estimates.itertuples():
        own = [masks[row.comparator], masks[row.target]]
        release = _Release(results, own, row, few.get(_key(row, bundle.METHOD)), exact_curves)
        rows.append(release.row)
        if release.curve:
            points += [(*_key(row, bundle.KEY), *at) for at in zip(*release.curve, strict=True)]
    estimates = pd.DataFrame(rows).reindex(columns=[*bundle.COLUMNS["estimates"], "ease_p"])

    # The site's own null would give away the estimate of a control that stays behind.
    sizes = {name: estimates[name].abs() for name in bundle.COUNTS}
    calibrated, _ = calibrate(estimates.assign(**sizes))
    estimates = calibrated.assign(**estimates[list(sizes)]).round({"ease": 4})
    curves = pd.DataFrame(points, columns=list(bundle.COLUMNS["curves"]))
    for name in "log_likelihood", "gradient":
        curves[name] = [float(f"{value:.9g}") for value in curves[name]]
    return table("estimates", estimates, bundle.COLUMNS), table("curves", curves, bundle.COLUMNS)


def _key(row: Any, names: list[str]) -> tuple[str, ...]:
    return tuple(getattr(row, name) for name in names)


class _Release:
    """Of one estimate. Whatever is worked out from a masked count goes by its bounds alone."""

    def __init__(
        self, results: Results, masks: list[Mask], row: Any, few: Any, exact: bool
    ) -> None:
        mask = masks[0]  # for the rules that go by the threshold alone
        self.mask, self.source, self.limits = mask, row, results.study.diagnostics
        self.is_value = row.estimand == Estimand.MEAN_DIFFERENCE
        counted = by_arm(row, "outcomes").min() >= mask.min_count and row.status == Status.OK
        self.few = few if few and not counted else None
        self.subjects, self.outcomes = (
            by_arm(self.few or row, n) for n in ("subjects", "outcomes")
        )
        self.persons = persons_by_arm(masks, self.subjects, row.population == Among.MATCHED)
        self.sizes = np.array([bounds.nominal for bounds in self.persons])
        self.curve: Curve | None = None

        kept = (*bundle.KEY, "population", "unit", "negative_control", "status")
        self.row = {name: getattr(row, name) for name in kept} | self._verdicts()
        self.row |= _columns("subjects", [bounds.shown for bounds in self.persons])
        self.row |= {"curve": "", "mdrr_diagnostic": NOT_EVALUATED, "unblind": False}
        if min(bounds.low for bounds in self.persons) >= mask.min_count:
            share = round(row.equipoise * self.sizes.sum() / mask.min_count, 0)
            self.row["equipoise"] = round(min(share * mask.min_count / self.sizes.sum(), 1), 4)
        if row.status not in OF_EVENTS:
            return
        if FAIL in (self.row[name] for name in VALIDITY) or row.ease_diagnostic == FAIL:
            self.row["status"] = bundle.FAILED
            return
        least = max(self.limits.min_effective_sample_size, mask.min_count)
        if min(bounds.low for bounds in self.persons) < least:  # a pass would narrow the bounds
            self.row |= {"status": bundle.MASKED} | dict.fromkeys(VALIDITY, NOT_EVALUATED)
            return
        events = list(map(mask.events, self.outcomes, self.persons))
        if self.is_value:
            events = persons_by_arm(masks, self.outcomes)
        self.row |= _columns("outcomes", [bounds.shown for bounds in events])
        is_masked = any(bounds.shown < 0 for bounds in events)
        if counted and (self.is_value or not is_masked):
            return self._add_estimate()
        if is_masked or row.status == Status.OK:
            self.row["status"] = bundle.MASKED
        if self.few and row.estimand not in DIFFERENCES:
            self._add_curve_of_few(events, exact)

    def _verdicts(self) -> dict[str, str]:
        """With few events the curve is not the method's, and is judged by its own weights."""
        verdicts = {name: getattr(self.source, name) for name in (*VALIDITY, "ease_diagnostic")}
        least = self.limits.min_effective_sample_size
        if self.few:
            is_enough = by_arm(self.few, "effective_subjects").min() >= least - 1e-6
            verdicts["effective_sample_size_diagnostic"] = PASS if is_enough else FAIL
            verdicts["model_fit_diagnostic"] = NOT_EVALUATED
            if self.outcomes.min() < FEW:
                verdicts["balance_diagnostic"] = self.few.balance_diagnostic
        return verdicts

    def _add_estimate(self) -> None:
        row, estimand = self.source, self.source.estimand
        estimate, se = row.estimate, row.se
        is_bounded = not self.is_value and any(bounds.shown < 0 for bounds in self.persons)
        if is_bounded:
            estimate, se = self._at_nominal_sizes()
        # More digits would tell how many left early, and so how many there were.
        left = by_arm(row, "censored")
        is_telling = is_bounded or ((left > 0) & (left < self.mask.min_count)).any()
        digits = (1 if is_telling else 3) - math.floor(math.log10(se))
        effect = Effect(estimand).at(round(estimate, digits) + 0.0, round(se, digits))
        self.row |= {name: getattr(effect, name) for name in list(bundle.FIRST_COLUMNS)[5:]}

        mdrr = detectable_ratio(estimand, *self.sizes[::-1], self.outcomes.sum())
        verdict = NOT_EVALUATED if self.is_value else PASS if mdrr < self.limits.max_mdrr else FAIL
        self.row |= {"mdrr": round(mdrr, 4), "mdrr_diagnostic": verdict, "unblind": verdict != FAIL}
        kept = round(row.effective_sample_size / self.subjects.min(), 1)
        self.row["effective_sample_size"] = round(max(kept, 0.05) * self.sizes.min(), 0)
        usual_days = [float(f"{days:.2g}") for days in by_arm(row, "days") / self.subjects]
        self.row |= _columns("days", np.round(usual_days * self.sizes))
        self.row["curve"] = bundle.OF_ESTIMATE
        self.curve = curve_of_estimate(
            estimand, effect.estimate, effect.se, self.outcomes, self.sizes
        )

    def _at_nominal_sizes(self) -> tuple[float, float]:
        """The estimate would give away how many persons there are. Its error grows by as much as
        the move could have been.
        """
        row, estimand, events = self.source, self.source.estimand, self.outcomes
        risks = by_arm(row, "risk")
        risks = np.where(np.isnan(risks), events / self.subjects, risks)
        moved = np.minimum(risks * self.subjects / self.sizes, 0.999)
        estimate = row.estimate + contrast(estimand, moved) - contrast(estimand, risks)
        se = row.se * _error(estimand, events, self.sizes) / _error(estimand, events, self.subjects)
        ends = product(*((bounds.low, bounds.high) for bounds in self.persons))
        usual = contrast(estimand, events / self.sizes)
        reach = max(abs(contrast(estimand, events / sizes) - usual) for sizes in ends)
        return estimate, math.hypot(se, reach / math.sqrt(3))

    def _add_curve_of_few(self, events: list[Bounds], exact: bool) -> None:
        estimand, limit = self.source.estimand, self.mask.min_count
        scale, effective = self.sizes / self.subjects, by_arm(self.few, "effective_subjects")
        large = int(self.outcomes.argmax())
        if exact and self.outcomes.any():
            counts = by_arm(self.few, "effective_outcomes")
            self.curve = curve_of_counts(estimand, counts, effective * scale)
            self.row["curve"] = bundle.OF_COUNTS
        elif events[large].low >= limit > events[1 - large].high:
            count, small = int(self.outcomes[large]), 1 - large
            expected = by_arm(self.few, "expected")[small] * scale[small] / scale[large]
            if not expected > 0:  # the small arm had left before any event
                return
            expected = math.exp(round(math.log(expected), 2))  # more digits could be traced
            risk, none = count / self.sizes[large], events[small].high == 0
            curve = curve_of_bounds(estimand, large, count, risk, expected, limit, none)
            # Weighting loses precision, and the other sites' curves show that loss.
            kept = round((1 / self.sizes).sum() / (1 / (effective * scale)).sum(), 2) or 0.01
            self.curve = Curve(curve.points, kept * curve.values, kept * curve.slopes)
            self.row["curve"] = bundle.OF_BOUNDS


def _error(estimand: str, events: np.ndarray, persons: np.ndarray) -> float:
    """Of an unadjusted comparison."""
    spared = 1 - events / persons
    variances = {
        Estimand.RISK_DIFFERENCE.value: events * spared / persons**2,
        Estimand.LOG_RISK_RATIO.value: spared / events,
        Estimand.LOG_HAZARD_RATIO.value: 1 / events,
    }
    return math.sqrt(variances.get(estimand, 1 / (events * spared)).sum())
