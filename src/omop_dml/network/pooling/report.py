"""Pooled results as a page, as forest plots and in the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from omop_dml import __version__
from omop_dml.network.pooling.results import (
    BAYESIAN,
    FIXED,
    MODEL_NAMES,
    PooledResults,
    headline,
    summarise,
)
from omop_dml.report import prose, terminal
from omop_dml.report.html import MAX_ILLUSTRATED, render
from omop_dml.report.page import DIAGNOSTIC_TITLES
from omop_dml.report.plots.canvas import Plot, own_style, plain
from omop_dml.report.plots.effects import Line, forest
from omop_dml.results import summary
from omop_dml.results.comparison import chosen_task, rows_of
from omop_dml.results.rows import TASK, TaskKey, tasks_of_interest
from omop_dml.results.verdicts import POOLED_DIAGNOSTICS
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import DIFFERENCES


@dataclass
class _Task:
    """One task's rows of each table, with each method's main estimand."""

    key: TaskKey
    estimates: pd.DataFrame
    sites: pd.DataFrame
    balance: pd.DataFrame
    heterogeneity: pd.DataFrame

    @cached_property
    def headline(self) -> Any:
        return headline(self.estimates)

    def left_out(self) -> Iterator[str]:
        rows = self.sites[self.sites.left_out != ""]
        for (site, reason), own in rows.groupby(["site", "left_out"], sort=False):
            methods = ", ".join(map(summary.method_label, own.itertuples()))
            yield f"{site} was left out of {methods}: {reason}."


def _tasks(results: PooledResults) -> list[_Task]:
    tables = [*map(summary.of_interest, (results.estimates, results.sites))]
    tables += [results.balance, results.heterogeneity]
    indexed = [(rows, rows.groupby(TASK).indices) for rows in tables]
    return [
        _Task(key, *(rows.iloc[positions.get(key, [])] for rows, positions in indexed))
        for key in tasks_of_interest(results.study)
    ]


def plot_sites(
    results: PooledResults,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """A forest plot of one outcome in one comparison: for each method, the sites and their pool."""
    results = results.on_show(unblind)
    key = chosen_task(results.study, target, outcome, comparator, analysis)
    pooled, sites = (
        summary.of_interest(rows_of(x, key)) for x in (results.estimates, results.sites)
    )
    sites = sites.assign(status=list(map(_site_status, sites.itertuples())))
    scales: dict[bool, list[Line]] = {}
    for (method, learner), rows in pooled.groupby(["method", "learner"], sort=False):
        first = next(rows.itertuples())
        own = sites[(sites.method == method) & (sites.learner == learner)]
        lines = scales.setdefault(first.estimand in DIFFERENCES, [])
        lines.append((f"{summary.method_label(first)}: {summary.estimand_label(first)}", None))
        lines += [(plain(row.site, 44), row) for row in own.itertuples()]
        if first.sites:
            lines += [(f"Pooled: {MODEL_NAMES[row.model]}", row) for row in rows.itertuples()]
    return forest(list(scales.values()), unblind)


def _site_status(row: Any) -> str:
    if row.left_out:
        return plain(f"left out: {row.left_out}", 46)
    return Status.OK if row.status == Status.OK else "pooled by its curve; few events"


def pooled_tables(results: PooledResults, unblind: bool) -> Iterator[RenderableType]:
    """A table for each task, or one for all if they are many."""
    results = results.on_show(unblind)
    study, tasks = results.study, _tasks(results)
    if len(tasks) > terminal.MAX_TASKS_IN_FULL:
        rows = results.estimates.loc[[task.headline.Index for task in tasks]]
        shown = summarise(rows, unblind, study.names_analyses)
        yield terminal.summary_table(terminal.HEADLINES, shown, list(shown).index("estimand") + 1)
        return
    for task in tasks:
        shown = summarise(task.estimates, unblind, with_analysis=False)
        shown = shown.drop(columns=["target", "comparator", "outcome"])
        yield terminal.summary_table(summary.title(task.key, study), shown)
        yield Text("".join(f" {line}\n" for line in task.left_out()))


def _answer(task: _Task, study: Study, unblind: bool) -> str:
    row = task.headline
    window = study.analysis(task.key.analysis).follow_up_of(study.outcomes[task.key.outcome])
    text = prose.answer_of(row, window, unblind)
    if row.status != Status.OK:
        return text
    if row.sites == 1:
        return f"{text} It rests on one site alone."
    models = {BAYESIAN: "Bayesian random effects", FIXED: "a fixed effect"}
    model = models.get(row.model, "REML random effects")
    return f"{text} It pools {row.sites} sites, with {model}."


def _subgroups(task: _Task, study: Study, unblind: bool) -> list[tuple[Any, str]]:
    """Each method's last model, as for the answer."""
    if task.heterogeneity.empty:
        return []
    rows = summary.main_estimands(task.heterogeneity, ["subgroup"])
    rows = rows.drop_duplicates(["subgroup", "method", "learner"], keep="last")
    return list(summary.heterogeneity(rows, study.other_sides, unblind))


@own_style()
def render_pooled(results: PooledResults, unblind: bool) -> str:
    results = results.on_show(unblind)
    study, limits = results.study, results.synthesis.diagnostics(results.study.diagnostics)
    ceilings = {"balance": limits.max_smd, "mdrr": limits.max_mdrr, "ease": limits.max_ease}
    ceilings |= {"i_squared": limits.max_i_squared, "tau": limits.max_tau}
    return render(
        "pooled.html",
        results=results,
        study=study,
        version=__version__,
        unblind=unblind,
        tasks=_tasks(results),
        illustrated=MAX_ILLUSTRATED,
        diagnostics={
            name: (*DIAGNOSTIC_TITLES[name], column, ceilings[name])
            for name, column in POOLED_DIAGNOSTICS.items()
        },
        models=MODEL_NAMES,
        answer=_answer,
        subgroups=_subgroups,
        plot_sites=plot_sites,
    )
