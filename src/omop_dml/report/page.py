"""report.html."""

from functools import partial
from typing import Any

from omop_dml.report import prose
from omop_dml.report.html import render
from omop_dml.report.plots import effects, outcomes, population
from omop_dml.report.table_one import table_one
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.diagnostics import thresholds
from omop_dml.results.tables import Results

DIAGNOSTIC_TITLES = {  # each one's title and format
    "balance": ("Largest SMD", "{:.2f}"),
    "equipoise": ("Equipoise", "{:.0%}"),
    "mdrr": ("Detectable ratio", "{:.2f}"),
    "ease": ("Systematic error", "{:.2f}"),
    "effective_sample_size": ("Effective size", "{:,.0f}"),
    "model_fit": ("Model fit", "{:.1%}"),
    "i_squared": ("I\N{SUPERSCRIPT TWO}", "{:.0%}"),
    "tau": ("SD between sites", "{:.2f}"),
}


def render_report(results: Results, *, unblind: bool = False) -> str:
    """The page. It withholds the estimates that failed a diagnostic, unless `unblind` is true."""
    study = results.study
    plots: dict[str, Any] = {
        name: partial(getattr(module, f"plot_{name}"), results, **options)
        for module, names, options in [
            (population, ["attrition", "preference", "balance", "predictors"], {}),
            (effects, ["forest", "learners", "calibration"], {"unblind": unblind}),
            (outcomes, ["incidence", "residuals"], {"unblind": unblind}),
        ]
        for name in names
    }
    limits = thresholds(study.diagnostics)
    return render(
        "report.html",
        results=results,
        study=study,
        unblind=unblind,
        focuses=[ComparisonResults(results, t, o) for o in study.outcomes for t in study.targets],
        diagnostics={name: (*DIAGNOSTIC_TITLES[name], *limit) for name, limit in limits.items()},
        plot=plots,
        prose=prose,
        table_one=table_one,
    )
