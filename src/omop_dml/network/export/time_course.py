"""Risks by several horizons and hazard ratios by period, as they may leave a site."""

import math
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COLUMNS, arm_columns, by_arm
from omop_dml.network.export.masking import Mask
from omop_dml.results.blinding import has_failed_curves
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.rows import HAZARD_RATIO
from omop_dml.results.tables import table

LEAST_STEPS_IN_PERIOD = 4  # each arm needs so many times the threshold in events
ERROR_STEP = 1.2  # an error is a power of this


def release_time_course(task: ComparisonResults, mask: Mask) -> pd.DataFrame:
    """That of the task's first adjusted method, but for each span with a masked count of events."""
    rows, first = task["time_course"], task.estimate()
    own = rows[(rows.method == first.method) & (rows.learner == first.learner)]
    if own.empty and not has_failed_curves(task.estimates, task["incidence"]):
        own = rows[rows.method == ""]
    entries = by_arm(first, "entries")
    sent = [
        row._asdict() | figures
        for row in own.itertuples()
        if (figures := _figures(row, entries, mask))
    ]
    return table("time_course", pd.DataFrame(sent), COLUMNS)


def _figures(row: Any, entries: np.ndarray, mask: Mask) -> dict[str, Any]:
    events = by_arm(row, "outcomes")
    shown = np.array([one.shown for one in map(mask.events, events, entries, events)])
    if not (shown.min() > 0 and row.se > 0):
        return {}
    if row.measure == HAZARD_RATIO:
        return _of_period(row) if shown.min() >= LEAST_STEPS_IN_PERIOD * mask.min_count else {}
    of_events = shown / events
    of_sizes = entries / [mask.persons(count).nominal for count in entries]
    values = by_arm(row, "value") * of_events * of_sizes
    errors = np.hypot(by_arm(row, "se") * of_events**0.5 * of_sizes, values * mask.error / shown)
    values, errors = np.transpose(list(map(_to_two_figures_of_error, values, errors)))
    difference = {"estimate": round(values[1] - values[0], 9), "se": round(np.hypot(*errors), 9)}
    return arm_columns("value", values) | arm_columns("se", errors) | difference


def _of_period(row: Any) -> dict[str, float]:
    """Even rounded counts of the periods would narrow their total, so it is too coarse for any."""
    se = round(ERROR_STEP ** round(math.log(row.se, ERROR_STEP)), 4)
    return {"estimate": round(round(2 * row.estimate / se) * se / 2, 5) + 0.0, "se": se}


def _to_two_figures_of_error(value: float, se: float) -> tuple[float, float]:
    digits = 1 - math.floor(math.log10(se or 1))
    return round(value, digits) + 0.0, round(se, digits)
