"""Results as people read them: ratios exponentiated, and names printed as they are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from omop_dml.results import summary
from omop_dml.results.summary import estimand_label, main_estimands, method_label
from omop_dml.results.tables import Results

if TYPE_CHECKING:  # it brings in the database layers
    from omop_dml.check.study import Check

MAX_DESCENDANTS_SHOWN = 8


def _table(title: str, left: list[str], right: list[str]) -> Table:
    columns = [Column(Text(name), overflow="fold") for name in left]
    columns += [Column(Text(name), justify="right", overflow="fold") for name in right]
    heading = Text(title, style="bold")
    return Table(*columns, title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)


def _add(table: Table, *cells: Any) -> None:
    table.add_row(*(Text(cell if isinstance(cell, str) else f"{cell:,}") for cell in cells))


def estimate_tables(results: Results, unblind: bool) -> Iterator[RenderableType]:
    """A table for each outcome and comparison. A column `truth`, if there is one, is shown too."""
    shown, checks = summary.of_interest(results.estimates), results.diagnostics
    calibrated = ["calibrated"] * bool(shown.calibrated_estimate.notna().any())
    right = ["estimate (95% CI)", *calibrated, "truth" if "truth" in shown else "p", "diagnostics"]
    for (target, outcome), rows in shown.groupby(["target", "outcome"], sort=False):
        yield Text.assemble(
            (f"{outcome}: {target} against {results.study.reference}. ", "bold"),
            " ".join(summary.counts(rows, unblind)),
        )
        table = _table("", ["method", "estimand"], right)
        for row in rows.itertuples():
            cells = [summary.interval(row, unblind)]
            cells += [summary.calibrated_interval(row, unblind) for _ in calibrated]
            if "truth" in shown:
                cells.append(summary.number(row.estimand, row.truth))
            else:
                cells.append(summary.p_value(row.p) * summary.is_shown(row, unblind))
            _add(
                table,
                method_label(row),
                estimand_label(row, row.unit),
                *cells,
                summary.verdict(row),
            )
        yield table
        own = checks[(checks.target == target) & (checks.outcome == outcome)]
        if remarks := summary.remarks(rows, own):
            yield Text("".join(f" {remark}.\n" for remark in remarks))


def summary_tables(summarised: pd.DataFrame) -> Iterator[RenderableType]:
    """A table for each outcome and comparison."""
    about = ["outcome", "target", "comparator"]
    for key, rows in summarised.groupby(about, sort=False):
        rows = rows.drop(columns=about)
        table = _table("{}: {} against {}".format(*key), list(rows)[:4], list(rows)[4:])
        for cells in rows.itertuples(index=False):
            _add(table, *cells)
        yield table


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

    for (target, comparator), rows in check.attrition.groupby(["target", "comparator"], sort=False):
        table = _table("Attrition", ["step"], [target, comparator])
        by_outcome = rows.step > rows.step.max() - 2
        for row in pd.concat(
            [rows[~by_outcome].drop_duplicates("step"), rows[by_outcome]]
        ).itertuples():
            prefix = f"{row.outcome}: " if by_outcome[row.Index] else ""
            _add(table, prefix + row.description, row.target_subjects, row.comparator_subjects)
        yield table
