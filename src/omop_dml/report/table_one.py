"""Table 1: who the persons in each arm are, before and after adjustment."""

import math
from typing import Any

import pandas as pd

from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.tables import Results
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.feature_extraction import ANALYSES, Form
from omop_dml.stats.sample import ARM_NAMES

COMMONEST = 6
# Ids of covariate analyses. A covariate of one outcome's own, such as its baseline value, has 0.
_DEMOGRAPHICS, _SCORES_AND_VALUES = (
    range(1, 6),
    (0, *(one.id for one in ANALYSES.values() if one.form is Form.SCORE)),
)
_RECORDS = {"conditions": range(101, 300), "drugs": range(301, 500), "procedures": range(501, 600)}


def table_one(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> pd.DataFrame:
    """Demographics, scores and the commonest records. Means are shares where `is_share`."""
    task = ComparisonResults.named(results, target, outcome, comparator, analysis)
    rows = task.described(task.balance(method))
    kind = covariate_analysis_id(rows.covariate_id)
    ordered = rows.assign(kind=kind).sort_values(["kind", "covariate_id"])
    sections = {
        "Demographics": ordered[ordered.kind.isin(_DEMOGRAPHICS)],
        "Scores and values": ordered[ordered.kind.isin(_SCORES_AND_VALUES)],
    }
    for title, ids in _RECORDS.items():
        own = rows[kind == kind[kind.isin(ids)].min()]  # the longest window, ungrouped
        commonest = (own.target_mean_before + own.comparator_mean_before).nlargest(COMMONEST)
        if len(own):
            sections[f"Commonest {title}{_since(own.start_day.iloc[0])}"] = own.loc[commonest.index]
    table = pd.concat([part.assign(section=title) for title, part in sections.items()])
    figures = [name for name in rows if name.endswith(("_before", "_after"))]
    table = table.assign(name=table.label)
    return table[["section", "name", "is_share", *figures]].reset_index(drop=True)


def arms_with_few(row: Any, task: ComparisonResults, min_count: int) -> list[str]:
    """Those in which a row's share, or the rest, stands for so few persons."""
    few = []
    for arm in ARM_NAMES if row.is_share else ():
        share, persons = getattr(row, f"{arm}_mean_before"), task.at_risk[f"{arm}_subjects"]
        few += [arm] * bool(0.5 <= min(share, 1 - share) * persons < min_count - 0.5)
    return few


def short_name(covariate: Any) -> str:
    """From its row of `covariate_ref`."""
    if not covariate.source:
        return str(covariate.label)
    return f"{covariate.label} ({covariate.source}{_since(covariate.start_day)})"


def _since(start_day: float) -> str:
    return "" if math.isnan(start_day) else f", from day {start_day:.0f}"
