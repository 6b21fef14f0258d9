"""Results as people read them: ratios exponentiated, and names printed as they are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from omop_dml.report import side_by_side
from omop_dml.results import summary
from omop_dml.results.blinding import headline, is_shown
from omop_dml.results.comparison import rows_of
from omop_dml.results.rows import COMPARISON, TASK, TaskKey
from omop_dml.results.summary import estimand_label, main_estimands, method_label
from omop_dml.results.tables import Results
from omop_dml.spec.analysis import MAIN

if TYPE_CHECKING:  # it brings in the database layers
    from omop_dml.check.study import Check

MAX_DESCENDANTS_SHOWN = 8
MAX_TASKS_IN_FULL = 30
HEADLINES = "The first adjusted estimate of each result. The report has every method's"


def _table(title: str, left: list[str], right: list[str]) -> Table:
    columns = [Column(Text(name), overflow="fold") for name in left]
    columns += [Column(Text(name), justify="right", overflow="fold") for name in right]
    heading = Text(title, style="bold")
    return Table(*columns, title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)


def _add(table: Table, *cells: Any) -> None:
    table.add_row(*(Text(cell if isinstance(cell, str) else f"{cell:,}") for cell in cells))


def estimate_tables(results: Results, unblind: bool) -> Iterator[RenderableType]:
    results = results.on_show(unblind)
    yield from _of_each_task(results, unblind)
    if len(both := side_by_side.side_by_side(results, unblind)):
        yield summary_table(side_by_side.TITLE, both, 3)


def _of_each_task(results: Results, unblind: bool) -> Iterator[RenderableType]:
    """A table for each task, or one for all if they are many. A column `truth` is shown too."""
    shown, study = summary.of_interest(results.estimates), results.study
    is_calibrated, has_truth = bool(shown.calibrated_estimate.notna().any()), "truth" in shown
    right = ["estimate (95% CI)", *(["calibrated"] if is_calibrated else [])]
    right += ["truth" if has_truth else "p", "diagnostics"]

    def cells(row: Any) -> list[str]:
        found = [method_label(row), estimand_label(row, row.unit), summary.interval(row, unblind)]
        if is_calibrated:
            found.append(summary.calibrated_interval(row, unblind))
        if has_truth:
            found.append(summary.number(row.estimand, row.truth))
        else:
            found.append(summary.p_value(row.p) if is_shown(row, unblind) else "")
        return [*found, summary.verdict(row)]

    tasks = shown.groupby(TASK, sort=False)
    if len(tasks) > MAX_TASKS_IN_FULL:
        table = _table(HEADLINES, ["outcome", "comparison", "method", "estimand"], right)
        for _, rows in tasks:
            row = headline(rows)
            _add(table, row.outcome, summary.pair_label(row, study), *cells(row))
        yield table
        return
    for names, rows in tasks:
        key = TaskKey(*names)
        counts = " ".join(summary.counts(rows))
        yield Text.assemble((f"{summary.title(key, study)}. ", "bold"), counts)
        table = _table("", ["method", "estimand"], right)
        for row in rows.itertuples():
            _add(table, *cells(row))
        yield table
        if remarks := summary.remarks(rows, rows_of(results.diagnostics, key)):
            yield Text("".join(f" {remark}.\n" for remark in remarks))


def summary_table(title: str, summarised: pd.DataFrame, n_left: int = 4) -> Table:
    table = _table(title, list(summarised)[:n_left], list(summarised)[n_left:])
    for cells in summarised.itertuples(index=False):
        _add(table, *cells)
    return table


def plasmode_tables(measures: pd.DataFrame) -> Iterator[RenderableType]:
    scenario = ["target", "comparator", "persons", "risk", "effect", "shared"]
    right = ["bias", "MAE", "emp. SE", "RMSE", "coverage", "converged"]
    for key, rows in main_estimands(measures, scenario).groupby(scenario, sort=False):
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


def inclusion_table(counts: pd.DataFrame) -> Table:
    first = counts.iloc[0]
    events, passing = first.events_before_rules, first.events_meeting_all_rules
    title = f"Of {events:,} events, {passing:,} meet every rule"
    table = _table(title, ["inclusion rule"], ["meet it", "fail it alone"])
    for row in counts.itertuples():
        _add(table, row.name, row.events_meeting_rule, row.events_failing_only_this_rule)
    return table


def concept_table(found: pd.DataFrame) -> Table:
    table = _table(
        "", ["concept", "name", "domain", "code", "kind"], ["records", "with descendants"]
    )
    for row in found.itertuples():
        kind = {"S": "standard", "C": "class"}.get(row.standard_concept, "non-standard")
        _add(
            table,
            *(str(row.concept_id), row.concept_name, row.domain_id),
            f"{row.vocabulary_id}:{row.concept_code}",
            f"maps to {row.maps_to}" if row.maps_to else kind,
            *(row.records, row.with_descendants),
        )
    return table


def check_tables(check: "Check") -> Iterator[RenderableType]:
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
        if len(near := check.nearby[check.nearby.concept_set == place]):
            table = _table(
                f"Near {place}, and not counted", ["concept", "name", "relation"], ["records"]
            )
            for row in near.itertuples():
                _add(table, str(row.concept_id), row.concept_name, row.relation, row.records)
            yield table

    names_analyses = set(check.attrition.analysis) != {MAIN}
    for (analysis, *arms), rows in check.attrition.groupby(COMPARISON, sort=False):
        table = _table(f"Attrition ({analysis})" if names_analyses else "Attrition", ["step"], arms)
        is_shared = rows.description.isin(check.shared_steps)
        for row in rows[is_shared].drop_duplicates("step").itertuples():
            _add(table, row.description, row.target_subjects, row.comparator_subjects)
        for row in rows[~is_shared].itertuples():
            step = f"{row.outcome}: {row.description}"
            _add(table, step, row.target_subjects, row.comparator_subjects)
        yield table
