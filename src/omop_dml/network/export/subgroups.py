"""Which of a site's estimates in subgroups leave it.

A subgroup and its complement add up to a total that may be exact. So all their counts are rounded,
and the masked ones reach beyond the threshold: subtraction then never confines one to 1 to 4.
"""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COLUMNS, FAILED, MASKED, ReleasedRow, arm_columns, by_arm
from omop_dml.network.export.figures import COARSE, moved_estimate, with_estimate, with_power
from omop_dml.results.rows import EstimateKey
from omop_dml.results.tables import OF_EVENTS, Results, table
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, VALIDITY
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.contrasts import contrast

log = logging.getLogger(__name__)
LEAST_STEPS_SHOWN = 2  # of the threshold


def release_subgroups(results: Results, overall: pd.DataFrame, min_count: int) -> pd.DataFrame:
    """A bundle's table `heterogeneity`. `overall` is its table `estimates`."""
    released = {EstimateKey.of(row): row for row in overall.itertuples()}
    sources = results.heterogeneity[results.heterogeneity.subgroup != ""]
    if len(sources) and sources[list(DIAGNOSTICS.values())].isna().all(axis=None):
        log.warning(
            "The subgroups stay behind, as the release that made these results did not diagnose "
            "them. To send them, run the study again."
        )
        sources = sources[:0]
    rows = (
        _release(source, released[EstimateKey.of(source)], min_count, results.study.diagnostics)
        for source in sources.itertuples()
    )
    return table("heterogeneity", rows, COLUMNS)


def rounded(counts: np.ndarray, min_count: int) -> np.ndarray:
    """To the nearest multiple of the threshold. With 5, those under 8 are -8, "fewer than 8"."""
    least_shown = LEAST_STEPS_SHOWN * min_count - min_count // 2
    nearest = (counts + min_count // 2) // min_count * min_count
    return np.where(counts < least_shown, -least_shown, nearest)


def _release(source: Any, overall: Any, min_count: int, limits: Diagnostics) -> ReleasedRow:
    """A row with a masked count says nothing else, as even its status would narrow that count."""
    row = replace(ReleasedRow.without_figures(source), subgroup=source.subgroup)
    masked = replace(row, status=MASKED, population=overall.population)
    if overall.status == FAILED or overall.status not in (*OF_EVENTS, MASKED):
        verdicts = {name: getattr(overall, name) for name in (*VALIDITY, "ease_diagnostic")}
        return replace(masked, status=overall.status, **verdicts)

    persons, events = (rounded(by_arm(source, n), min_count) for n in ("subjects", "outcomes"))
    counts, is_value = arm_columns("subjects", persons), row.estimand == Estimand.MEAN_DIFFERENCE
    few_are_spared = ((events > 0) & (persons - events < LEAST_STEPS_SHOWN * min_count)).any()
    if (persons < 0).any() or (few_are_spared and not is_value):
        return replace(masked, **counts)
    if (events < 0).any():
        return replace(masked, **counts, **arm_columns("outcomes", events))

    verdicts = {name: getattr(source, name) for name in (*VALIDITY, "ease_diagnostic")}
    row = replace(row, **counts, **verdicts)
    if FAIL in verdicts.values():
        return replace(row, status=FAILED)
    if row.status != Status.OK:
        return row
    estimate, se = source.estimate, source.se
    if not is_value:
        estimate, se = moved_estimate(source, events, persons)
        se = math.hypot(se, _rounding_error(row.estimand, events, persons, min_count))
    row = with_estimate(replace(row, **arm_columns("outcomes", events)), estimate, se, COARSE)
    row = with_power(row, persons, events, limits)
    return replace(row, unblind=row.unblind and overall.unblind)


def _rounding_error(estimand: str, events: np.ndarray, persons: np.ndarray, step: int) -> float:
    """The standard deviation that rounding each of the four counts adds to the estimate."""
    shown, nudges = contrast(estimand, events / persons), np.eye(2)
    moves = [contrast(estimand, (events + nudge) / persons) - shown for nudge in nudges]
    moves += [contrast(estimand, events / (persons + nudge)) - shown for nudge in nudges]
    return math.hypot(*moves) * math.sqrt((step**2 - 1) / 12)
