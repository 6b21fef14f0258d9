"""From a study's negative controls to its empirical nulls and calibrated estimates."""

import numpy as np
import pandas as pd

from omop_dml.results.summary import DIAGNOSTICS, FAIL
from omop_dml.results.tables import CALIBRATED, table
from omop_dml.stats.diagnostics.calibration import MIN_CONTROLS, fit_null, is_usable
from omop_dml.stats.estimands import DIFFERENCES
from omop_dml.stats.methods import method_for_events

ANALYSIS = ["target", "comparator", "method", "learner", "estimand"]
# With fewer, a log ratio and its error lean the same way, which would look like systematic error.
MIN_EXPECTED_EVENTS = 5
USED = "used"
REASONS = ("without_estimate", "too_few_events", "extreme", "failed_diagnostics")
VALIDITY = [f"{name}_diagnostic" for name in DIAGNOSTICS if name not in ("mdrr", "ease")]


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


def calibrate(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows with their calibrated columns and `ease`, and the table `calibration`.

    A difference is not calibrated, as its bias grows with the outcome's own risk.
    """
    rows, nulls = rows.copy(), []
    for key, own in rows[~rows.estimand.isin(DIFFERENCES)].groupby(ANALYSIS, sort=False):
        controls = own[own.negative_control]
        if controls.empty:
            continue
        use = uses(controls)
        counts = {name: np.sum(use == name) for name in (USED, *REASONS)}
        nulls.append(dict(zip(ANALYSIS, key, strict=True)) | {"controls": len(use)} | counts)
        if counts[USED] < MIN_CONTROLS:
            continue
        null = fit_null(controls.estimate[use == USED], controls.se[use == USED])
        nulls[-1] |= {name: getattr(null, name) for name in ("mean", "sd", "mean_se", "ease", "p")}
        found = list(map(null.widened().calibrate, own.estimate, own.se))
        rows.loc[own.index, CALIBRATED] = np.array(found)
        rows.loc[own.index, ["ease", "ease_p"]] = null.ease, null.p

    # But it shares the systematic error of its method's first ratio.
    method = rows.method.map(method_for_events)
    first = rows.groupby([rows.target, method, rows.learner])[["ease", "ease_p"]].transform("first")
    rows.update(first[rows.estimand.isin(DIFFERENCES)])
    return rows, table("calibration", nulls)
