"""Pooled results in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from omop_dml.network.pooling.results import PooledResults, summarise
from omop_dml.report import terminal
from omop_dml.report.evidence import Evidence, Source
from omop_dml.results import summary


def pooled_tables(results: PooledResults, unblind: bool) -> Iterator[RenderableType]:
    """A table for each task, or one for all if they are many."""
    source = Source.of(results, unblind)
    estimates, tasks = source.tables["estimates"], source.tasks
    if len(tasks) > terminal.MAX_TASKS_IN_FULL:
        rows = estimates.loc[[task.estimate().Index for task in tasks]]
        shown = summarise(rows, unblind, results.study.names_analyses)
        yield terminal.summary_table(terminal.HEADLINES, shown, list(shown).index("estimand") + 1)
        return
    for task in tasks:
        rows = estimates.loc[[row.Index for row in task["estimates"]]]
        shown = summarise(rows, unblind, with_analysis=False)
        yield terminal.summary_table(
            task.title, shown.drop(columns=["target", "comparator", "outcome"])
        )
        yield Text("".join(f" {line}\n" for line in _left_out(task)))


def _left_out(task: Evidence) -> Iterator[str]:
    methods: dict[tuple[str, str], list[str]] = {}
    for row in (row for row in task["sites"] if row.left_out):
        methods.setdefault((row.site, row.left_out), []).append(summary.method_label(row))
    for (site, reason), names in methods.items():
        yield f"{site} was left out of {', '.join(names)}: {reason}."
