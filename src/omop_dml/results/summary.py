"""Estimates as people read them: ratios exponentiated, and those that failed withheld."""

import math
import re
from collections import defaultdict
from typing import Any

import pandas as pd

from omop_dml.results.blinding import ALL_EVENTS, WITHHELD, is_shown
from omop_dml.results.rows import TASK
from omop_dml.results.verdicts import (
    FAIL,
    INCONCLUSIVE,
    NOT_EVALUATED,
    PASS,
    failed,
    undecided,
    with_verdict,
)
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import DIFFERENCES, POPULATIONS, Among
from omop_dml.stats.settings import EXPANDED_LASSO, LASSO

_COUNT = re.compile(
    r"(?<![\w.,])(?<!day )\d(?= (new users|persons?|who|of|in \d|have|end|were|for)\b)"
)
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
    return main_estimands(estimates[~estimates.negative_control], TASK)


def summarise(estimates: pd.DataFrame, unblind: bool, with_analysis: bool) -> pd.DataFrame:
    shown = of_interest(estimates)
    rows = [
        [
            *(row.target, row.comparator, row.outcome, method_label(row)),
            *(estimand_label(row, row.unit), interval(row, unblind)),
            p_value(row.p) if is_shown(row, unblind) else "",
            *(calibrated_interval(row, unblind), verdict(row)),
        ]
        for row in shown.itertuples()
    ]
    names = ["target", "comparator", "outcome", "method", "estimand", "estimate (95% CI)", "p"]
    frame = pd.DataFrame(rows, columns=[*names, "calibrated", "diagnostics"])
    if with_analysis:
        frame.insert(0, "analysis", shown.analysis.to_numpy())
    return frame if (frame.calibrated != "").any() else frame.drop(columns="calibrated")


def counts(rows: pd.DataFrame, min_count: int = 0) -> tuple[str, str]:
    """Of one task, as it is on show."""
    row = next(rows.iloc[[(rows.target_subjects + rows.comparator_subjects).argmax()]].itertuples())

    def both(*counts: int) -> str:
        return " and ".join(count_words(count, min_count) for count in counts)

    persons = f"{both(row.target_subjects, row.comparator_subjects)} persons,"
    kind = "values" if row.estimand == "mean_difference" else "events"
    if pd.isna(row.target_outcomes):
        return persons, f"{both(getattr(row, ALL_EVENTS))} events in all."
    return persons, f"{both(row.target_outcomes, row.comparator_outcomes)} {kind}."


def count_words(count: int, min_count: int = 0) -> str:
    """A negative one is a bundle's."""
    if count < 0 or 0 < count < min_count:
        return f"under {max(-count, min_count):,}"
    return f"{count:,}"


def without_small_counts(text: str, min_count: int) -> str:
    """A note, or the reason for a status."""
    return _COUNT.sub(lambda found: count_words(int(found[0]), min_count), text)


def remarks(rows: pd.DataFrame, diagnostics: pd.DataFrame) -> list[str]:
    """Of one task: each method's details, and what it left unbalanced."""
    is_balance = diagnostics.diagnostic.str.endswith("balance")
    unbalanced = diagnostics[is_balance & (diagnostics.status == FAIL)]
    methods = defaultdict(list)
    for row in *rows.itertuples(), *unbalanced.merge(rows[["method"]]).itertuples():
        if row.detail:
            methods[row.detail].append(method_label(row))
    return [f"{', '.join(dict.fromkeys(names))}: {detail}" for detail, names in methods.items()]


def title(key: Any, study: Study) -> str:
    """Of a task."""
    return f"{key.outcome}: {pair_label(key, study)}"


def pair_label(key: Any, study: Study) -> str:
    analysis = f" ({key.analysis})" if study.names_analyses else ""
    return f"{key.target} against {key.comparator}{analysis}"


def method_label(row: Any) -> str:
    return str(
        row.method if row.learner in ("", EXPANDED_LASSO, LASSO) else f"{row.method}, {row.learner}"
    )


def estimand_label(row: Any, unit: str = "") -> str:
    label = _SHOWN[row.estimand] + (f" in {unit}" if unit else "")
    population = POPULATIONS[row.population]
    among = [] if population.among is Among.EVERYONE else [population.among]
    return ", ".join([label, *among, *population.changes, *["unadjusted"] * (not row.learner)])


def verdict(row: Any) -> str:
    """Where a specification's checks decide, ours that fail are named after them."""
    own = getattr(row, "own_checks_failed", "")
    return _verdict(row) + (f"; fails our own check of {own}" if own else "")


def _verdict(row: Any) -> str:
    if names := failed(row):
        return f"{FAIL}: {', '.join(names)}"
    if row.status == Status.OK and not row.unblind:  # a part of an estimate, or another model of it
        return f"{FAIL}: the overall estimate"
    if row.status == Status.OK and (names := undecided(row)):
        return f"{INCONCLUSIVE}: {', '.join(names)}"
    return PASS if row.status == Status.OK and with_verdict(row, PASS) else NOT_EVALUATED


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
