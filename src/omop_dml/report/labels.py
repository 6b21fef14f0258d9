"""What tables and figures call things, and which of a method's estimands they show."""

from typing import Any

import pandas as pd

_SHOWN = {  # of each method's estimands, the first that it has
    "conditional_log_or": "conditional",
    "marginal_log_or": "marginal",
    "risk_difference": "risk difference",
    "mean_difference": "mean difference",
}


def main_estimands(rows: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    rank = rows.estimand.map({name: k for k, name in enumerate(_SHOWN)}).astype(float)
    best = rank.groupby([rows[name] for name in (*within, "method")]).transform("min")
    return rows[rank == best]


def method_label(row: Any) -> str:
    return str(row.method if row.learner in ("", "lasso") else f"{row.method}, {row.learner}")


def estimand_label(row: Any, unit: str = "") -> str:
    label = _SHOWN[row.estimand] + (f" in {unit}" if unit else "")
    return label + f", {row.population}".removeprefix(", everyone")
