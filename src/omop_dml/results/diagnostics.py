"""The verdict on each estimate. See docs/diagnostics.md."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.calibration import calibrate, with_calibration
from omop_dml.results.interaction import with_interactions
from omop_dml.results.rows import ESTIMATE, DiagnosticRow, EstimateKey, EstimateRow, columns_of
from omop_dml.results.tables import frame_of, table
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, NOT_EVALUATED, PASS
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.study import Study
from omop_dml.stats.diagnostics.calibration import MIN_CONTROLS
from omop_dml.stats.diagnostics.power import STANDARD_ERRORS_TO_DETECT, minimum_detectable_ratio
from omop_dml.stats.estimands import Estimand

ALPHA = 0.05  # a few imprecise controls, or sites, can reach a threshold by chance


def diagnose(found: Sequence[EstimateRow], study: Study) -> dict[str, pd.DataFrame]:
    """The tables `estimates`, `heterogeneity`, `diagnostics` and `calibration`."""
    rows, limits = frame_of(found, columns_of(EstimateRow)), study.diagnostics
    events = rows.target_outcomes + rows.comparator_outcomes
    sizes = rows.target_subjects, rows.comparator_subjects
    rows["mdrr"] = list(map(detectable_ratio, rows.estimand, *sizes, events))
    rows["model_fit"] = rows[["treatment_fit", "outcome_fit"]].min(axis=1)
    is_overall = (rows.subgroup == "") & (rows.term == "")
    overall, nulls = calibrate(judged(rows[is_overall].reset_index(drop=True), limits))
    overall = judged(overall, limits)
    parts = _judged_parts(rows[~is_overall].reset_index(drop=True), overall, nulls, limits)
    verdicts = [
        DiagnosticRow(
            **EstimateKey.of(row)._asdict(),
            diagnostic=name,
            status=getattr(row, f"{name}_diagnostic"),
            value=getattr(row, DIAGNOSTICS[name]),
            threshold=threshold,
            detail=_detail(name, row, limits),
        )
        for row in overall.itertuples()
        for name, (threshold, _) in thresholds(limits).items()
    ]
    return {
        "estimates": table("estimates", overall),
        "heterogeneity": table("heterogeneity", with_interactions(parts, study.other_sides)),
        "diagnostics": table("diagnostics", verdicts),
        "calibration": nulls,
    }


def _judged_parts(
    rows: pd.DataFrame, overall: pd.DataFrame, nulls: pd.DataFrame, limits: Diagnostics
) -> pd.DataFrame:
    """Subgroups and terms. The negative controls are fitted for everyone, so a subgroup takes the
    overall systematic error. Together they would give the overall estimate away, so they are
    withheld with it.
    """
    own_overall = rows[ESTIMATE].merge(overall, "left")
    rows = with_calibration(rows, nulls).assign(ease=own_overall.ease, ease_p=own_overall.ease_p)
    rows.loc[rows.term != "", list(DIAGNOSTICS.values())] = math.nan
    rows = judged(rows, limits)
    return rows.assign(unblind=rows.unblind & own_overall.unblind)


def thresholds(limits: Diagnostics) -> dict[str, tuple[float, bool]]:
    """Each diagnostic's, and whether a value must stay under it."""
    return {
        "balance": (limits.max_smd, True),
        "equipoise": (limits.min_equipoise, False),
        "mdrr": (limits.max_mdrr, True),
        "ease": (limits.max_ease, True),
        "effective_sample_size": (limits.min_effective_sample_size, False),
        "model_fit": (limits.min_model_fit, False),
    }


def balance_verdict(limits: Diagnostics, max_smd: float, p: float) -> str:
    if math.isnan(max_smd):
        return NOT_EVALUATED
    return PASS if max_smd < limits.max_smd or p > (limits.balance_alpha or 1) else FAIL


def judged(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    verdicts: dict[str, Any] = {}
    for name, (threshold, is_ceiling) in thresholds(limits).items():
        values = rows[DIAGNOSTICS[name]]
        passes = np.where((values < threshold) == is_ceiling, PASS, FAIL)
        verdicts[f"{name}_diagnostic"] = np.where(values.isna(), NOT_EVALUATED, passes)
    pairs = zip(rows.max_smd, rows.balance_p, strict=True)
    verdicts["balance_diagnostic"] = [balance_verdict(limits, *pair) for pair in pairs]
    unclear = (rows.ease >= limits.max_ease) & (rows.ease_p > ALPHA)
    verdicts["ease_diagnostic"] = np.where(unclear, NOT_EVALUATED, verdicts["ease_diagnostic"])
    return rows.assign(
        **verdicts, unblind=(np.array(list(verdicts.values()), str) != FAIL).all(axis=0)
    )


def detectable_ratio(estimand: str, *counts: Any) -> float:
    if estimand == Estimand.MEAN_DIFFERENCE:
        return math.nan
    return minimum_detectable_ratio(*counts, odds=estimand != Estimand.LOG_HAZARD_RATIO)


def _detail(name: str, row: Any, limits: Diagnostics) -> str:
    verdict = getattr(row, f"{name}_diagnostic")
    if name == "balance" and verdict == FAIL:
        return f"{row.least_balanced}; family-wise p = {row.balance_p:.2g}"
    if name == "balance" and row.max_smd >= limits.max_smd:
        return f"beyond the threshold by no more than chance; family-wise p = {row.balance_p:.2g}"
    if verdict != NOT_EVALUATED:
        return ""
    if name == "ease" and row.ease_p > ALPHA:
        return f"the controls are too imprecise to tell this from none; p = {row.ease_p:.2g}"
    if name == "ease":
        return f"this method has under {MIN_CONTROLS} usable negative controls"
    if row.status != "ok":
        return "there is no estimate"
    if name == "mdrr":
        smallest = f"{STANDARD_ERRORS_TO_DETECT * row.se:.3g} {row.unit}".strip()
        return f"a value has no ratio; a difference of {smallest} would be found with 80% power"
    return "the method has no model" if name == "model_fit" else "no covariate varies"
