"""Results as people read them: ratios exponentiated, and names printed as they are."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from omop_dml.report.labels import estimand_label, main_estimands, method_label
from omop_dml.study.check import Check

MAX_DESCENDANTS_SHOWN = 8


def _table(title: str, left: list[str], right: list[str]) -> Table:
    columns = [Column(Text(name), overflow="fold") for name in left]
    columns += [Column(Text(name), justify="right", overflow="fold") for name in right]
    heading = Text(title, style="bold")
    return Table(*columns, title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)


def _add(table: Table, *cells: Any) -> None:
    table.add_row(*(Text(cell if isinstance(cell, str) else f"{cell:,}") for cell in cells))


def estimate_tables(estimates: pd.DataFrame) -> Iterator[RenderableType]:
    """A table for each comparison. A column `truth`, where there is one, is shown too."""
    shown = main_estimands(estimates[~estimates.negative_control], ["target", "outcome"])
    has_truth, ratios = "truth" in estimates, shown.estimand.str.endswith("log_or")
    heading = "odds ratio" if ratios.all() else "odds ratio or difference"
    for (target, comparator), rows in shown.groupby(["target", "comparator"], sort=False):
        right = [f"{heading} (95% CI)", "truth" if has_truth else "p"]
        table = _table(f"{target} against {comparator}", ["outcome", "method", "estimand"], right)
        for outcome, group in rows.groupby("outcome", sort=False):
            first = group.loc[(group.target_subjects + group.comparator_subjects).idxmax()]
            labels = [
                outcome,
                f" {first.target_outcomes:,}/{first.target_subjects:,} vs",
                f" {first.comparator_outcomes:,}/{first.comparator_subjects:,}",
            ]
            if len(group) < len(labels):
                labels = ["\n".join(labels)]
            for k, row in enumerate(group.itertuples()):
                last = _number(row.estimand, row.truth) if has_truth else _p_value(row.p)
                label = labels[k] if k < len(labels) else ""
                estimand = estimand_label(row, row.unit)
                _add(table, label, method_label(row), estimand, _interval(row), last)
            table.add_section()
        yield table
        for row in rows[rows.detail != ""].drop_duplicates(["status", "detail"]).itertuples():
            about = f"{row.outcome}, {method_label(row)}" if row.status == "ok" else row.status
            yield Text(f" {about}: {row.detail}.\n")
    counted = "events (or values)" if (shown.estimand == "mean_difference").any() else "events"
    yield Text(f"Under each outcome: {counted}/persons in the target arm vs the comparator arm.")


def plasmode_tables(summary: pd.DataFrame) -> Iterator[RenderableType]:
    scenario = ["target", "comparator", "persons", "risk", "effect", "shared"]
    right = ["bias", "MAE", "emp. SE", "RMSE", "coverage", "converged"]
    for key, rows in main_estimands(summary, scenario).groupby(scenario, sort=False):
        title = "{} against {}: {:,} persons, risk {:.1%}, log odds ratio {:g}, shared {:g}"
        table = _table(title.format(*key), ["method", "estimand"], right)
        for row in rows.itertuples():
            errors = row.mean_absolute_error, row.empirical_se, row.rmse
            cells = [
                f"{row.bias:+.3f} ±{row.bias_mcse:.3f}",
                *(f"{error:.3f}" for error in errors),
                f"{row.coverage:.0%} ±{100 * row.coverage_mcse:.0f}",
            ]
            cells = cells if row.converged > 1 else [""] * len(cells)
            _add(table, method_label(row), estimand_label(row), *cells, f"{row.convergence:.0%}")
        yield table
    yield Text("± is one Monte Carlo standard error. Odds ratios are judged on the log scale.")


def _interval(row: Any) -> str:
    if row.status != "ok":
        return str(row.status)
    numbers = (_number(row.estimand, x) for x in (row.estimate, row.ci_lower, row.ci_upper))
    return "{} ({} to {})".format(*numbers)


def _number(estimand: str, value: float) -> str:
    if estimand.endswith("log_or"):
        return _ratio(math.exp(min(value, 99)))
    if estimand == "risk_difference":
        return f"{value:+.2%}"
    return f"{value:+.3g}" if abs(value) < 100 else f"{value:+,.0f}"


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 1000 else f"{value:.2g}"


def _p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def inclusion_table(counts: pd.DataFrame) -> Table:
    first = counts.iloc[0]
    events, passing = first.events_before_rules, first.events_meeting_all_rules
    title = f"Of {events:,} events, {passing:,} meet every rule"
    table = _table(title, ["inclusion rule"], ["meet it", "fail it alone"])
    for row in counts.itertuples():
        _add(table, row.name, row.events_meeting_rule, row.events_failing_only_this_rule)
    return table


def check_tables(check: Check) -> Iterator[RenderableType]:
    for place, text in check.cohorts.items():
        yield Text.assemble((f"{place}: ", "bold"), text, "\n")
        if len(counts := check.inclusion[check.inclusion.cohort == place]):
            yield inclusion_table(counts)
    for place, rows in check.concepts.groupby("concept_set", sort=False):
        title = f"{place}, kept out of the covariates" if rows.kept_out.any() else place
        table = _table(title, ["concept", "name", "role"], ["records", "persons"])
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
