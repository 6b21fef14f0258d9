"""From a study's negative controls to its empirical nulls and calibrated estimates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.rows import COMPARISON, CalibrationRow
from omop_dml.results.tables import CALIBRATED, EASE, table
from omop_dml.results.verdicts import FAIL, VALIDITY
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.diagnostics.calibration import (
    MIN_CONTROLS,
    Null,
    bayesian_null,
    fit_null,
    is_usable,
)
from omop_dml.stats.estimands import DIFFERENCES
from omop_dml.stats.methods import method_for_events

NULL = [*COMPARISON, "method", "learner", "estimand"]  # the columns that tell nulls apart
# With fewer, a log ratio and its error lean the same way, which would look like systematic error.
MIN_EXPECTED_EVENTS = 5
USED = "used"
REASONS = ("without_estimate", "too_few_events", "extreme", "failed_diagnostics")


def uses(controls: pd.DataFrame) -> pd.Series:
    """For each control's estimate, "used" or the first reason against that."""
    persons = controls[["target_subjects", "comparator_subjects"]]
    events = controls.target_outcomes + controls.comparator_outcomes
    applies = [  # in the order of REASONS
        controls.status != "ok",
        events * persons.min(axis=1) < MIN_EXPECTED_EVENTS * persons.sum(axis=1),
        ~is_usable(controls.estimate.to_numpy(), controls.se.to_numpy()),
        (controls[VALIDITY] == FAIL).any(axis=1),
    ]
    return pd.Series(np.select(applies, REASONS, USED), controls.index)


def calibrate(rows: pd.DataFrame, limits: Diagnostics) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows with their calibrated columns and `ease`, and the table `calibration`.

    A difference is not calibrated, as its bias grows with the outcome's own risk.
    """
    nulls = table("calibration", _nulls(rows, limits))
    rows = with_calibration(rows, nulls)
    # But it shares the systematic error of its method's first ratio.
    by_method = [
        *(rows[name] for name in COMPARISON),
        rows.method.map(method_for_events),
        rows.learner,
    ]
    first = rows.groupby(by_method)[EASE].transform("first")
    rows.update(first[rows.estimand.isin(DIFFERENCES)])
    return rows, nulls


def _nulls(rows: pd.DataFrame, limits: Diagnostics) -> Iterator[CalibrationRow]:
    ratios = rows[~rows.estimand.isin(DIFFERENCES)]
    ratios = ratios.assign(use=uses(ratios))
    for key, own in ratios.groupby(NULL, sort=False):
        controls = own[own.negative_control]
        if controls.empty:
            continue
        figures: dict[str, Any] = {use: np.sum(controls.use == use) for use in (USED, *REASONS)}
        found = CalibrationRow(
            **dict(zip(NULL, key, strict=True)), controls=len(controls), **figures
        )
        if found.used >= MIN_CONTROLS:
            used = controls[controls.use == USED]
            if limits.systematic_error == "bayesian":
                null, ease = bayesian_null(used.estimate, used.se)
            else:
                ease = (null := fit_null(used.estimate, used.se)).ease
            figures = {name: getattr(null, name) for name in ("mean", "sd", "mean_se", "p")}
            found = replace(found, **figures, ease=ease, ease_upper=max(null.ease_upper, ease))
        yield found


def with_calibration(rows: pd.DataFrame, nulls: pd.DataFrame) -> pd.DataFrame:
    """Each ratio, calibrated on its own null if that was fitted."""
    figures = rows[[*CALIBRATED, *EASE]].to_numpy(float, copy=True)
    estimates, errors = rows.estimate.to_numpy(), rows.se.to_numpy()
    positions = rows.groupby(NULL).indices
    for fitted in nulls.dropna(subset="mean").itertuples():
        null = Null(fitted.mean, fitted.sd, fitted.mean_se, fitted.used, fitted.p).widened()
        for k in positions.get(tuple(getattr(fitted, name) for name in NULL), ()):
            figures[k] = (
                *null.calibrate(estimates[k], errors[k]),
                fitted.ease,
                fitted.p,
                fitted.ease_upper,
            )
    return rows.assign(**dict(zip([*CALIBRATED, *EASE], figures.T, strict=True)))
