"""The verdict on each estimate. See docs/diagnostics.md."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.calibration import calibrate, with_calibration
from omop_dml.results.interaction import with_interactions
from omop_dml.results.protocol import beside_ours, judged_by_protocol
from omop_dml.results.rows import ESTIMATE, DiagnosticRow, EstimateKey, EstimateRow, columns_of
from omop_dml.results.tables import EASE, frame_of, table
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, INCONCLUSIVE, NOT_EVALUATED, OPTIONAL, PASS
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.study import Study
from omop_dml.stats.diagnostics.calibration import MIN_CONTROLS
from omop_dml.stats.diagnostics.power import STANDARD_ERRORS_TO_DETECT, minimum_detectable_ratio
from omop_dml.stats.estimands import DIFFERENCES, Estimand

ALPHA = 0.05  # a few imprecise controls, or sites, can reach a threshold by chance
# Each SMD that balance goes by, with its p and its share of balance_alpha. The covariates are
# tested against the threshold, and so hardly use theirs. The scores are tested against zero.
_BALANCE = {
    "risk_score_smd": ("risk_score_p", 0.4),
    "propensity_smd": ("propensity_p", 0.2),
    "max_smd": ("balance_p", 1.0),
}


def diagnose(found: Sequence[EstimateRow], study: Study) -> dict[str, pd.DataFrame]:
    """The tables `estimates`, `heterogeneity`, `diagnostics` and `calibration`."""
    rows, limits = frame_of(found, columns_of(EstimateRow)), study.diagnostics
    sizes = rows.target_entries, rows.comparator_entries
    events = rows.target_outcomes + rows.comparator_outcomes
    rows["mdrr"] = list(map(detectable_ratio, rows.estimand, *sizes, events))
    rows["model_fit"] = rows[["treatment_fit", "outcome_fit"]].min(axis=1)
    is_overall = (rows.subgroup == "") & (rows.term == "")
    by_protocol = partial(judged_by_protocol, study=study, thresholds=thresholds(limits))
    overall = by_protocol(judged(rows[is_overall].reset_index(drop=True), limits))
    overall, nulls = calibrate(overall, limits)
    overall = by_protocol(ours := judged(overall, limits))
    parts = _judged_parts(rows[~is_overall].reset_index(drop=True), overall, nulls, limits)
    parts = by_protocol(parts)
    parts["unblind"] &= parts[ESTIMATE].merge(overall, "left").unblind
    made = checks_made(study)
    verdicts = [
        one
        for own, row in zip(ours.itertuples(), overall.itertuples(), strict=True)
        for name, (threshold, _) in made.items()
        for one in beside_ours(_diagnostic(own, name, threshold, limits), row, study)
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
    rows = with_calibration(rows, nulls).assign(**own_overall[EASE])
    rows.loc[rows.term != "", [*DIAGNOSTICS.values(), "ease_p", "ease_upper"]] = math.nan
    return judged(rows, limits)


def _diagnostic(row: Any, name: str, threshold: float, limits: Diagnostics) -> DiagnosticRow:
    return DiagnosticRow(
        **EstimateKey.of(row)._asdict(),
        diagnostic=name,
        status=getattr(row, f"{name}_diagnostic"),
        value=getattr(row, DIAGNOSTICS[name]),
        threshold=threshold,
        detail=_detail(name, row, limits),
    )


def checks_made(study: Study) -> dict[str, tuple[float, bool]]:
    """Those of the `thresholds` that this study has."""
    is_asked = {
        "shared_balance": study.protocol is not None,
        "generalizability": study.diagnostics.max_generalizability_smd is not None,
    }
    return {k: one for k, one in thresholds(study.diagnostics).items() if is_asked.get(k, True)}


def thresholds(limits: Diagnostics) -> dict[str, tuple[float, bool]]:
    """Each diagnostic's, and whether a value must stay under it."""
    return {
        "balance": (limits.max_smd, True),
        "equipoise": (limits.min_equipoise, False),
        "mdrr": (limits.max_mdrr, True),
        "ease": (limits.max_ease, True),
        "effective_sample_size": (limits.min_effective_sample_size, False),
        "model_fit": (limits.min_model_fit, False),
        "shared_balance": (limits.max_smd, True),
        "generalizability": (limits.max_generalizability_smd or math.inf, True),
    }


def balance_verdict(limits: Diagnostics, row: Any) -> str:
    """A difference fails if it is beyond the threshold and chance cannot account for it."""
    if any(_fails(limits, row, name) for name in _BALANCE):
        return FAIL
    if math.isnan(row.max_smd):
        return NOT_EVALUATED
    return INCONCLUSIVE if any(_is_beyond(limits, row, name) for name in _BALANCE) else PASS


def _is_beyond(limits: Diagnostics, row: Any, name: str) -> bool:
    return bool(abs(getattr(row, name)) >= limits.max_smd)


def _fails(limits: Diagnostics, row: Any, name: str) -> bool:
    column, share = _BALANCE[name]
    p, alpha = getattr(row, column), limits.balance_alpha
    is_clear = p <= alpha * share if alpha else (name == "max_smd" or p < 1)
    return _is_beyond(limits, row, name) and bool(is_clear)


def power_verdict(limits: Diagnostics, mdrr: float, estimand: str, se: float) -> str:
    """The counts may promise a power that the weights then take away."""
    if math.isnan(mdrr):
        return NOT_EVALUATED
    if mdrr >= limits.max_mdrr:
        return FAIL
    is_too_wide = STANDARD_ERRORS_TO_DETECT * se >= math.log(limits.max_mdrr)
    return INCONCLUSIVE if is_too_wide and estimand not in DIFFERENCES else PASS


def judged(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    verdicts: dict[str, Any] = {}
    for name, (threshold, is_ceiling) in thresholds(limits).items():
        values = rows[DIAGNOSTICS[name]]
        passes = np.where((values < threshold) == is_ceiling, PASS, FAIL)
        verdicts[name] = np.where(values.isna(), NOT_EVALUATED, passes)
    smds = rows[[*_BALANCE, *(p for p, _ in _BALANCE.values())]]
    verdicts["balance"] = [balance_verdict(limits, row) for row in smds.itertuples()]
    verdicts["mdrr"] = list(map(partial(power_verdict, limits), rows.mdrr, rows.estimand, rows.se))
    is_unclear = {
        "equipoise": (verdicts["equipoise"] == PASS)
        & (rows.equipoise_lower < limits.min_equipoise),
        "ease": np.where(
            rows.ease < limits.max_ease, rows.ease_upper >= limits.max_ease, rows.ease_p > ALPHA
        ),
    }
    for name, unclear in is_unclear.items():
        verdicts[name] = np.where(unclear, INCONCLUSIVE, verdicts[name])
    return rows.assign(
        **{f"{name}_diagnostic": found for name, found in verdicts.items()},
        unblind=(np.array(list(verdicts.values()), str) != FAIL).all(axis=0),
    )


def detectable_ratio(estimand: str, *counts: Any) -> float:
    if estimand == Estimand.MEAN_DIFFERENCE:
        return math.nan
    return minimum_detectable_ratio(*counts, odds=estimand != Estimand.LOG_HAZARD_RATIO)


def _detail(name: str, row: Any, limits: Diagnostics) -> str:
    verdict = getattr(row, f"{name}_diagnostic")
    if name == "balance" and verdict in (FAIL, INCONCLUSIVE):
        return _imbalance(row, limits)
    if verdict == INCONCLUSIVE:
        return _undecided(name, row, limits)
    if verdict != NOT_EVALUATED:
        return ""
    if name == "ease":
        return f"this method has under {MIN_CONTROLS} usable negative controls"
    if row.status != "ok":
        return "there is no estimate"
    if name == "mdrr":
        smallest = f"{STANDARD_ERRORS_TO_DETECT * row.se:.3g} {row.unit}".strip()
        return f"a value has no ratio; a difference of {smallest} would be found with 80% power"
    if name in OPTIONAL:
        return "this analysis has no such check"
    return "the method has no model" if name == "model_fit" else "no covariate varies"


def _imbalance(row: Any, limits: Diagnostics) -> str:
    scores = {"risk_score": "the predicted risk", "propensity": "the propensity score"}
    texts = {
        f"{score}_smd": f"{words} has an SMD of {getattr(row, f'{score}_smd'):+.2f} "
        f"(p = {getattr(row, f'{score}_p'):.2g})"
        for score, words in scores.items()
    } | {"max_smd": f"{row.least_balanced} (family-wise p = {row.balance_p:.2g})"}
    if failures := [text for name, text in texts.items() if _fails(limits, row, name)]:
        return "; ".join(failures)
    beyond = (text for name, text in texts.items() if _is_beyond(limits, row, name))
    return f"beyond the threshold, but perhaps by chance: {'; '.join(beyond)}"


def _undecided(name: str, row: Any, limits: Diagnostics) -> str:
    if name == "equipoise":
        return f"with so few persons it could be as low as {row.equipoise_lower:.0%}"
    if name == "mdrr":
        return "the counts would suffice, but this method's own error is too large"
    if row.ease < limits.max_ease:
        return f"the controls are too imprecise to rule out {row.ease_upper:.2f}"
    return f"the controls are too imprecise to tell this from none; p = {row.ease_p:.2g}"
