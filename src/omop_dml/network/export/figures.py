"""An estimate's figures as they leave a site: moved to the counts that are shown, and rounded."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from omop_dml.network.bundle import OF_ESTIMATE, ReleasedRow, by_arm
from omop_dml.network.export.masking import Mask
from omop_dml.results.diagnostics import detectable_ratio, power_verdict
from omop_dml.results.verdicts import FAIL
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.effect import Effect
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.contrasts import contrast

COARSE, FINE = 2, 4  # significant figures of the error
HIGHEST_RISK = 0.999
GRID_EVENTS = 2  # an adjusted estimate is rounded to what so many events do to it


def with_estimate(row: ReleasedRow, source: Any, mask: Mask) -> ReleasedRow:
    """`row` has the counts that are shown."""
    estimate, se = source.estimate, source.se
    if not (mask.is_exact or row.estimand == Estimand.MEAN_DIFFERENCE):
        estimate, se = _blurred(source, by_arm(row, "outcomes"), by_arm(row, "entries"), mask)
    digits = (FINE if mask.is_exact else COARSE) - 1 - math.floor(math.log10(se))
    effect = Effect(row.estimand).at(round(estimate, digits) + 0.0, round(se, digits))
    if mask.is_exact and not math.isclose(
        source.ci_lower + source.ci_upper, 2 * estimate, abs_tol=1e-9
    ):
        limits = {end: round(getattr(source, end), digits) for end in ("ci_lower", "ci_upper")}
        effect = replace(effect, **limits)  # those of a profile likelihood
    return replace(
        row,
        estimate=effect.estimate,
        se=effect.se,
        ci_lower=effect.ci_lower,
        ci_upper=effect.ci_upper,
        p=effect.p,
        curve=OF_ESTIMATE,
    )


def with_power(row: ReleasedRow, limits: Diagnostics) -> ReleasedRow:
    """From the counts that are shown."""
    entries, events = by_arm(row, "entries"), by_arm(row, "outcomes")
    mdrr = detectable_ratio(row.estimand, *entries[::-1], events.sum())
    verdict = power_verdict(limits, mdrr, row.estimand, row.se)
    return replace(row, mdrr=round(mdrr, 4), mdrr_diagnostic=verdict, unblind=verdict != FAIL)


def _blurred(
    source: Any, events: np.ndarray, persons: np.ndarray, mask: Mask
) -> tuple[float, float]:
    """An estimate with nearly equal weights would give its counts back, and so is moved to those
    that are shown. One is only rounded if its weights add as much noise as their rounding does.
    Either way its error grows by what was done.
    """
    estimand, nudges = source.estimand, np.eye(2)
    shown = contrast(estimand, events / persons)
    per_event = [abs(contrast(estimand, (events + one) / persons) - shown) for one in nudges]
    per_person = [contrast(estimand, events / (persons + one)) - shown for one in nudges]
    rounding = math.hypot(*per_event, *per_person) * mask.error
    share_lost = 1 - source.effective_sample_size / by_arm(source, "entries").min()
    if source.learner and share_lost * source.se**2 >= rounding**2:
        grid = GRID_EVENTS * max(per_event)
        return round(source.estimate / grid) * grid, math.hypot(source.se, grid / math.sqrt(12))
    estimate, se = _moved(source, events, persons)
    return estimate, math.hypot(se, rounding)


def _moved(source: Any, events: np.ndarray, persons: np.ndarray) -> tuple[float, float]:
    """What an estimate and its error would be with these counts, `[arm]`, in place of its own.

    An unadjusted one then follows from these counts alone, and says nothing of the true ones.
    """
    estimand, risks = source.estimand, by_arm(source, "risk")
    own_events, own_persons = by_arm(source, "outcomes"), by_arm(source, "entries")
    risks = np.where(np.isnan(risks), own_events / own_persons, risks)
    moved = np.minimum(risks * own_persons / persons * (events / own_events), HIGHEST_RISK)
    estimate = source.estimate + contrast(estimand, moved) - contrast(estimand, risks)
    errors = (
        _crude_error(estimand, events, persons),
        _crude_error(estimand, own_events, own_persons),
    )
    return estimate, source.se * errors[0] / errors[1]


def _crude_error(estimand: str, events: np.ndarray, persons: np.ndarray) -> float:
    spared = 1 - events / persons
    variances = {
        Estimand.RISK_DIFFERENCE.value: events * spared / persons**2,
        Estimand.LOG_RISK_RATIO.value: spared / events,
        Estimand.LOG_HAZARD_RATIO.value: 1 / events,
    }
    return math.sqrt(variances.get(estimand, 1 / (events * spared)).sum())
