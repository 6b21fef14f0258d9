"""report.html."""

from collections.abc import Callable
from typing import Any

from omop_dml.report import prose, side_by_side
from omop_dml.report.html import MAX_ILLUSTRATED, render
from omop_dml.report.methods_paragraph import methods_paragraph
from omop_dml.report.plots import effects, outcomes, population
from omop_dml.report.plots.canvas import own_style
from omop_dml.report.table_one import arms_with_few, table_one
from omop_dml.results import summary
from omop_dml.results.blinding import MIN_COUNT
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.diagnostics import checks_made
from omop_dml.results.rows import COMPARISON
from omop_dml.results.tables import Results
from omop_dml.results.verdicts import DIAGNOSTICS

DIAGNOSTIC_TITLES = {  # each one's title and format
    "balance": ("Largest SMD", "{:.2f}"),
    "equipoise": ("Equipoise", "{:.0%}"),
    "mdrr": ("Detectable ratio", "{:.2f}"),
    "ease": ("Systematic error", "{:.2f}"),
    "effective_sample_size": ("Effective size", "{:,.0f}"),
    "model_fit": ("Model fit", "{:.1%}"),
    "shared_balance": ("Shared SMD", "{:.2f}"),
    "generalizability": ("Generalizability", "{:.2f}"),
    "i_squared": ("I\N{SUPERSCRIPT TWO}", "{:.0%}"),
    "tau": ("SD between sites", "{:.2f}"),
}


@own_style()
def render_report(results: Results, *, unblind: bool = False, exact_counts: bool = False) -> str:
    """The page. It withholds the estimates that failed a diagnostic, unless `unblind` is true, and
    masks counts from 1 to 4, unless `exact_counts` is.
    """
    results = results.on_show(unblind)
    study, tasks = results.study, ComparisonResults.every(results)
    by_outcome: dict[tuple[str, str], list[tuple[int, ComparisonResults]]] = {}
    for number, task in enumerate(tasks, 1):
        by_outcome.setdefault((task.outcome, task.key.analysis), []).append((number, task))

    def of_task(function: Callable[..., Any], task: ComparisonResults, **options: Any) -> Any:
        names = {"comparator": task.comparator, "analysis": task.key.analysis}
        return function(task.results, task.target, task.outcome, **names, **options)

    limits = checks_made(study)
    return render(
        "report.html",
        results=results,
        study=study,
        unblind=unblind,
        tasks=tasks,
        min_count=0 if exact_counts else MIN_COUNT,
        by_outcome=by_outcome,
        illustrated=MAX_ILLUSTRATED,
        diagnostics={name: (*DIAGNOSTIC_TITLES[name], *limit) for name, limit in limits.items()},
        value_columns=DIAGNOSTICS,
        nulls=summary.main_estimands(results.calibration, COMPARISON),
        comparisons=results.calibration[COMPARISON].drop_duplicates()[:MAX_ILLUSTRATED],
        of_task=of_task,
        effects=effects,
        outcomes=outcomes,
        population=population,
        side_by_side=(side_by_side.TITLE, side_by_side.side_by_side(results, unblind)),
        answer=prose.answer,
        methods=[methods_paragraph(results, analysis=name) for name in study.analysis_names],
        concepts=results.concepts.drop(columns="analysis").drop_duplicates(),
        table_one=table_one,
        arms_with_few=arms_with_few,
    )
