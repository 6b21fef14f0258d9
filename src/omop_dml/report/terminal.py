"""Results as people read them: ratios exponentiated, and names printed as they are."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from omop_dml.study.check import Check

MAX_DESCENDANTS_SHOWN = 8
_ODDS_RATIOS = {"conditional_log_or": "conditional", "marginal_log_or": "marginal"}


def _table(title: str, left: list[str], right: list[str]) -> Table:
    columns = [Column(Text(name), overflow="fold") for name in left]
    columns += [Column(Text(name), justify="right", overflow="fold") for name in right]
    heading = Text(title, style="bold")
    return Table(*columns, title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)


def _add(table: Table, *cells: Any) -> None:
    table.add_row(*(Text(cell if isinstance(cell, str) else f"{cell:,}") for cell in cells))


def estimate_tables(estimates: pd.DataFrame) -> Iterator[RenderableType]:
    """A table for each comparison. A column `truth`, where there is one, is shown too."""
    shown = estimates[estimates.estimand.isin(_ODDS_RATIOS) & ~estimates.negative_control]
    has_truth = "truth" in estimates
    for (target, comparator), rows in shown.groupby(["target", "comparator"], sort=False):
        right = ["odds ratio (95% CI)", "truth" if has_truth else "p"]
        table = _table(f"{target} against {comparator}", ["outcome", "method", "estimand"], right)
        for outcome, group in rows.groupby("outcome", sort=False):
            first = group.iloc[0]
            labels = [
                outcome,
                f" {first.target_outcomes:,}/{first.target_subjects:,} vs",
                f" {first.comparator_outcomes:,}/{first.comparator_subjects:,}",
            ]
            if len(group) < len(labels):
                labels = ["\n".join(labels)]
            for k, row in enumerate(group.itertuples()):
                last = f"{math.exp(row.truth):.2f}" if has_truth else _p_value(row.p)
                label = labels[k] if k < len(labels) else ""
                _add(table, label, row.method, _ODDS_RATIOS[row.estimand], _odds_ratio(row), last)
            table.add_section()
        yield table
        for row in rows[rows.status != "ok"].drop_duplicates(["status", "detail"]).itertuples():
            yield Text(f" {row.status}: {row.detail}.\n")
    yield Text("Under each outcome: events/persons in the target arm vs the comparator arm.")


def _odds_ratio(row: Any) -> str:
    if row.status != "ok":
        return str(row.status)
    ratio, lower, upper = (math.exp(min(x, 99)) for x in (row.estimate, row.ci_lower, row.ci_upper))
    return f"{_ratio(ratio)} ({_ratio(lower)} to {_ratio(upper)})"


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 1000 else f"{value:.2g}"


def _p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def check_tables(check: Check) -> Iterator[RenderableType]:
    for place, rows in check.concepts.groupby("concept_set", sort=False):
        table = _table(place, ["concept", "name", "role"], ["records", "persons"])
        hidden = rows[rows.role == "descendant"][MAX_DESCENDANTS_SHOWN:]
        for row in rows.drop(hidden.index).itertuples():
            counts = ("", "") if row.role == "excluded" else (row.records, row.persons)
            _add(table, str(row.concept_id), row.concept_name, row.role, *counts)
        if len(hidden):
            _add(table, "", f"{len(hidden):,} more", "descendant", hidden.records.sum(), "")
        yield table

    for (target, comparator), rows in check.attrition.groupby(["target", "comparator"], sort=False):
        table = _table("Attrition", ["step"], [target, comparator])
        by_outcome = rows.step > rows.step.max() - 2
        for row in pd.concat(
            [rows[~by_outcome].drop_duplicates("step"), rows[by_outcome]]
        ).itertuples():
            prefix = f"{row.outcome}: " if by_outcome[row.Index] else ""
            _add(table, prefix + row.description, row.target_subjects, row.comparator_subjects)
        yield table
