"""Estimates as people read them: ratios exponentiated, and those that failed withheld."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from omop_dml.stats.estimands import DIFFERENCES

PASS, FAIL, NOT_EVALUATED = "PASS", "FAIL", "NOT EVALUATED"
# Each diagnostic, and the column of its value.
DIAGNOSTICS = {"balance": "max_smd"} | {
    name: name for name in ("equipoise", "mdrr", "ease", "effective_sample_size", "model_fit")
}
WITHHELD = "withheld"
_SHOWN = {  # of each method's estimands, the first that it has
    "conditional_log_or": "conditional OR",
    "marginal_log_or": "marginal OR",
    "log_hazard_ratio": "hazard ratio",
    "risk_difference": "risk difference",
    "mean_difference": "mean difference",
}


def main_estimands(rows: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    rank = rows.estimand.map({name: k for k, name in enumerate(_SHOWN)}).astype(float)
    best = rank.groupby([rows[name] for name in (*within, "method")]).transform("min")
    return rows[rank == best]


def of_interest(estimates: pd.DataFrame) -> pd.DataFrame:
    """A row for each method, without the negative controls."""
    return main_estimands(estimates[~estimates.negative_control], ["target", "outcome"])


def headline(rows: pd.DataFrame) -> Any:
    """Of one outcome in one comparison: the first adjusted method that has an estimate, whether or
    not that passed.
    """
    return min(rows.itertuples(), key=lambda row: (not row.learner, row.status != "ok"))


def is_blind(rows: pd.DataFrame, unblind: bool) -> bool:
    """Whether to withhold one outcome's events by arm in one comparison, and its curves."""
    given = rows[rows.status == "ok"]
    return bool(len(given)) and not is_shown(headline(given), unblind)


def is_shown(row: Any, unblind: bool) -> bool:
    return bool(row.status == "ok" and (row.unblind or unblind))


def summarise(estimates: pd.DataFrame, unblind: bool) -> pd.DataFrame:
    rows = [
        [
            *(row.target, row.comparator, row.outcome, method_label(row)),
            *(estimand_label(row, row.unit), interval(row, unblind)),
            p_value(row.p) if is_shown(row, unblind) else "",
            *(calibrated_interval(row, unblind), verdict(row)),
        ]
        for row in of_interest(estimates).itertuples()
    ]
    names = ["target", "comparator", "outcome", "method", "estimand", "estimate (95% CI)", "p"]
    frame = pd.DataFrame(rows, columns=[*names, "calibrated", "diagnostics"])
    return frame if (frame.calibrated != "").any() else frame.drop(columns="calibrated")


def counts(rows: pd.DataFrame, unblind: bool) -> tuple[str, str]:
    """Of one outcome in one comparison. Events by arm would give a withheld estimate away."""
    row = next(rows.iloc[[(rows.target_subjects + rows.comparator_subjects).argmax()]].itertuples())
    persons = f"{row.target_subjects:,} and {row.comparator_subjects:,} persons,"
    kind = "values" if row.estimand == "mean_difference" else "events"
    if kind == "events" and is_blind(rows, unblind):
        return persons, f"{row.target_outcomes + row.comparator_outcomes:,} events in all."
    return persons, f"{row.target_outcomes:,} and {row.comparator_outcomes:,} {kind}."


def remarks(rows: pd.DataFrame, diagnostics: pd.DataFrame) -> list[str]:
    """Of one outcome in one comparison: each method's details, and what it left unbalanced."""
    unbalanced = diagnostics[(diagnostics.diagnostic == "balance") & (diagnostics.status == FAIL)]
    methods = defaultdict(list)
    for row in *rows.itertuples(), *unbalanced.merge(rows[["method"]]).itertuples():
        if row.detail:
            methods[row.detail].append(method_label(row))
    return [f"{', '.join(dict.fromkeys(names))}: {detail}" for detail, names in methods.items()]


def heterogeneity(rows: pd.DataFrame, overall: pd.DataFrame, unblind: bool) -> list[list[str]]:
    """Of one outcome in one comparison. A row is withheld with its method's overall estimate."""
    rows = main_estimands(rows, ["subgroup", "term"]).merge(
        overall[["method", "learner", "unblind"]]
    )
    return [
        [
            row.subgroup or f"linear: {row.term}",
            *(method_label(row), estimand_label(row, row.unit), interval(row, unblind)),
        ]
        for row in rows.itertuples()
    ]


def method_label(row: Any) -> str:
    return str(row.method if row.learner in ("", "lasso") else f"{row.method}, {row.learner}")


def estimand_label(row: Any, unit: str = "") -> str:
    label = _SHOWN[row.estimand] + (f" in {unit}" if unit else "")
    return label + f", {row.population}".removeprefix(", everyone")


def failed(row: Any) -> list[str]:
    return _with_verdict(row, FAIL)


def _with_verdict(row: Any, wanted: str) -> list[str]:
    columns = (name for name in row._fields if name.endswith("_diagnostic"))
    return [name.removesuffix("_diagnostic") for name in columns if getattr(row, name) == wanted]


def verdict(row: Any) -> str:
    if names := failed(row):
        return f"{FAIL}: {', '.join(names)}"
    return PASS if row.status == "ok" and _with_verdict(row, PASS) else NOT_EVALUATED


def interval(row: Any, unblind: bool) -> str:
    if not is_shown(row, unblind):
        return WITHHELD if row.status == "ok" else str(row.status)
    return with_interval(row.estimand, row.estimate, row.ci_lower, row.ci_upper)


def calibrated_interval(row: Any, unblind: bool) -> str:
    values = row.calibrated_estimate, row.calibrated_ci_lower, row.calibrated_ci_upper
    known = is_shown(row, unblind) and not math.isnan(values[0])
    return with_interval(row.estimand, *values) if known else ""


def with_interval(estimand: str, *values: float) -> str:
    return "{} ({} to {})".format(*(number(estimand, value) for value in values))


def number(estimand: str, value: float) -> str:
    if estimand not in DIFFERENCES:
        ratio = math.exp(min(value, 99))
        return f"{ratio:.2f}" if 0.1 <= ratio < 1000 else f"{ratio:.2g}"
    if estimand == "risk_difference":
        return f"{value:+.2%}"
    return f"{value:+.3g}" if abs(value) < 100 else f"{value:+,.0f}"


def p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
