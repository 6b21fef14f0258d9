"""Which of a site's estimates leave it, and the curve that goes with each."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network import bundle
from omop_dml.network.bundle import CurvePoint, ReleasedRow, arm_columns, by_arm
from omop_dml.network.export.figures import with_estimate, with_power
from omop_dml.network.export.masking import Mask
from omop_dml.results.calibration import calibrate
from omop_dml.results.rows import METHOD, EstimateKey, TaskKey
from omop_dml.results.tables import OF_EVENTS, Results, table
from omop_dml.results.verdicts import FAIL, NOT_EVALUATED, PASS, VALIDITY
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import DIFFERENCES
from omop_dml.stats.estimators.sparse_counts import FEW
from omop_dml.stats.synthesis.likelihood_profile import (
    Curve,
    curve_of_bounds,
    curve_of_counts,
    curve_of_estimate,
)

SMD_DECIMALS = 2
EXPECTED_STEP = 0.05  # of its logarithm; more digits could be traced
CURVE_FIGURES = 9  # significant ones, so that a curve is the same on every machine
LEAST_SHARE_KEPT = 0.05  # of an arm's size, for an effective size that would round to none
LEAST_PRECISION_KEPT = 0.01  # the same for a curve


def release_estimates(
    results: Results, mask: Mask, exact_curves: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A bundle's tables `estimates` and `curves`."""
    sparse = {_method_key(row): row for row in results.few_events.itertuples()}
    exposed = {TaskKey.of(row): row for row in results.attrition.query("step == 1").itertuples()}
    rows, points = [], []
    for source in results.estimates.itertuples():
        release = _Release(source, sparse.get(_method_key(source)), mask, results.study)
        row, curve = release.row_and_curve(exact_curves)
        if not mask.lowest and min(by_arm(row, "subjects")) < 0:
            row = _with_no_sign_of_anybody(row, exposed[TaskKey.of(row)], mask)
        rows.append(row)
        key = EstimateKey.of(row)._asdict()
        for effect, value, slope in zip(*curve or ((), (), ()), strict=True):
            value, slope = (float(f"{x:.{CURVE_FIGURES}g}") for x in (value, slope))
            points.append(CurvePoint(**key, effect=effect, log_likelihood=value, gradient=slope))

    # The site's own null would give away the estimate of a control that stays behind.
    estimates = table("estimates", rows, bundle.COLUMNS)
    sizes = {name: estimates[name].abs().astype(float) for name in bundle.COUNTS}
    calibrated, _ = calibrate(
        estimates.assign(**sizes, ease_p=math.nan, ease_upper=math.nan), results.study.diagnostics
    )
    estimates = calibrated.assign(**estimates[bundle.COUNTS]).round({"ease": 4})
    return table("estimates", estimates, bundle.COLUMNS), table("curves", points, bundle.COLUMNS)


def _with_no_sign_of_anybody(row: ReleasedRow, exposed: Any, mask: Mask) -> ReleasedRow:
    """An arm is masked and may be empty. The other's size would tell, through a common period."""
    sizes = [
        shown if shown < 0 else -mask.persons(count).high - 1
        for shown, count in zip(by_arm(row, "subjects"), by_arm(exposed, "subjects"), strict=True)
    ]
    row = replace(ReleasedRow.without_figures(row), status=bundle.MASKED)
    return replace(row, **arm_columns("subjects", sizes))


def _rounded_up(value: float) -> float:
    """To two significant figures."""
    unit = 10.0 ** (math.floor(math.log10(max(value, 1))) - 1)
    return math.ceil(value / unit) * unit


def _method_key(row: Any) -> tuple[str, ...]:
    return tuple(getattr(row, name) for name in METHOD)


class _Release:
    """Of one estimate. Whatever is worked out from a count goes by what is shown of it."""

    def __init__(self, source: Any, sparse: Any, mask: Mask, study: Study) -> None:
        """`sparse` is its row of the table `few_events`, if it has one."""
        self.source, self.mask, self.limits = source, mask, study.diagnostics
        self.is_of_protocol = study.protocol_of(source.analysis) is not None
        has_enough = by_arm(source, "outcomes").min() >= mask.limit
        self.has_estimate = has_enough and source.status == Status.OK
        self.sparse = None if self.has_estimate else sparse
        self.entries, self.outcomes, persons, cases = (
            by_arm(source, name) for name in ("entries", "outcomes", "subjects", "cases")
        )
        self.events = mask.events_of(source)
        if self.sparse:  # whose weights can leave others out, and which counts entries alone
            entries, outcomes = by_arm(sparse, "subjects"), by_arm(sparse, "outcomes")
            persons = np.where(persons == self.entries, entries, persons)
            cases = np.where(cases == self.outcomes, outcomes, cases)
            self.entries, self.outcomes = entries, outcomes
            self.events = list(map(mask.events, outcomes, entries, cases))
        self.persons = list(map(mask.persons, persons))
        self.sizes = np.array([mask.persons(count).nominal for count in self.entries])

    def row_and_curve(self, exact_curves: bool) -> tuple[ReleasedRow, Curve | None]:
        verdicts, fewest = self._verdicts(), min(bounds.low for bounds in self.persons)
        shown = arm_columns("subjects", (bounds.shown for bounds in self.persons))
        row = replace(
            ReleasedRow.without_figures(self.source), **verdicts, **shown, **self._most_days()
        )
        if fewest >= self.mask.limit:
            row = replace(row, equipoise=self._equipoise(), **arm_columns("entries", self.sizes))
        if row.status not in OF_EVENTS:
            return row, None
        if fewest < max(self.limits.min_effective_sample_size, self.mask.limit):
            # A verdict on the effective size would narrow the bounds.
            unjudged: dict[str, Any] = dict.fromkeys(VALIDITY, NOT_EVALUATED)
            return replace(row, status=bundle.MASKED, **unjudged), None
        if FAIL in verdicts.values():
            return replace(row, status=bundle.FAILED), None

        row = replace(row, **arm_columns("outcomes", (bounds.shown for bounds in self.events)))
        is_masked = any(bounds.shown < 0 for bounds in self.events)
        if self.has_estimate and not is_masked:
            row = self._with_estimate(row)
            counts = by_arm(row, "outcomes"), self.sizes
            return row, curve_of_estimate(row.estimand, row.estimate, row.se, *counts)
        if is_masked or row.status == Status.OK:
            row = replace(row, status=bundle.MASKED)
        if not self.sparse or row.estimand in DIFFERENCES:
            return row, None
        if exact_curves and self.outcomes.any():
            return replace(row, curve=bundle.OF_COUNTS), self._curve_of_counts()
        curve = self._curve_of_bounds()
        return replace(row, curve=bundle.OF_BOUNDS if curve else ""), curve

    def _verdicts(self) -> dict[str, Any]:
        """With few events the curve is not the method's, and is judged by its own weights."""
        verdicts = {name: getattr(self.source, name) for name in (*VALIDITY, "ease_diagnostic")}
        if self.sparse and not self.is_of_protocol:
            least = self.limits.min_effective_sample_size
            is_enough = by_arm(self.sparse, "effective_subjects").min() >= least - 1e-6
            verdicts["effective_sample_size_diagnostic"] = PASS if is_enough else FAIL
            verdicts["model_fit_diagnostic"] = NOT_EVALUATED
            if self.outcomes.min() < FEW and self.sparse.balance_diagnostic != NOT_EVALUATED:
                verdicts["balance_diagnostic"] = self.sparse.balance_diagnostic
        return verdicts

    def _most_days(self) -> dict[str, Any]:
        """A bound that no event has a part in, for a row whose own days stay behind."""
        possible = by_arm(self.source, "possible_days")
        if pd.isna(possible).any() or min(bounds.low for bounds in self.persons) < self.mask.limit:
            return {}
        usual = np.array([_rounded_up(days) for days in possible / self.entries])
        return arm_columns("days", -(usual * (self.sizes + self.mask.reach)).astype(int) - 1)

    def _equipoise(self) -> float:
        """It counts both arms' persons. Few are shown as none."""
        [share] = self.mask.shares(np.array([self.source.equipoise]), self.entries.sum())
        return float(round(np.maximum(share, 0), 2))

    def _with_estimate(self, row: ReleasedRow) -> ReleasedRow:
        source = self.source
        row = with_estimate(row, source, self.mask)
        row = with_power(row, self.limits)

        share_kept = round(source.effective_sample_size / self.entries.min(), 1)
        effective_size = round(max(share_kept, LEAST_SHARE_KEPT) * self.sizes.min(), 0)
        usual_days = [float(f"{days:.2g}") for days in by_arm(source, "days") / self.entries]
        days = arm_columns("days", np.round(usual_days * self.sizes))
        smds = {
            name: round(getattr(source, name), SMD_DECIMALS) + 0.0 for name in bundle.SCORE_SMDS
        }
        if self.mask.is_exact:
            days = arm_columns("days", by_arm(source, "days"))
        row = replace(row, own_checks_failed=source.own_checks_failed)
        return replace(row, effective_sample_size=effective_size, **smds, **days)

    def _effective_sizes(self) -> np.ndarray:
        return by_arm(self.sparse, "effective_subjects") * (self.sizes / self.entries)

    def _curve_of_counts(self) -> Curve:
        events = by_arm(self.sparse, "effective_outcomes")
        return curve_of_counts(self.source.estimand, events, self._effective_sizes())

    def _curve_of_bounds(self) -> Curve | None:
        events, large = self.events, int(self.outcomes.argmax())
        small, scale = 1 - large, self.sizes / self.entries
        if not events[large].low >= self.mask.limit > events[small].high:
            return None
        shown = events[large].shown
        expected = by_arm(self.sparse, "expected")[small] * scale[small] / scale[large]
        expected *= shown / self.outcomes[large]
        if not expected > 0:  # the small arm had left before any event
            return None
        curve = curve_of_bounds(
            self.source.estimand,
            large=large,
            events=shown,
            risk=shown / self.sizes[large],
            expected=math.exp(round(math.log(expected) / EXPECTED_STEP) * EXPECTED_STEP),
            limit=self.mask.limit,
            others=range(events[small].low, events[small].high + 1),
        )
        # Weighting loses precision, and the other sites' curves show that loss.
        kept = round((1 / self.sizes).sum() / (1 / self._effective_sizes()).sum(), 2)
        kept = kept or LEAST_PRECISION_KEPT
        return Curve(curve.points, kept * curve.values, kept * curve.slopes)
