"""report.html: one file, with no script and nothing to fetch."""

import base64
import math
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from omop_dml.report import prose
from omop_dml.report.focus import Focus
from omop_dml.report.plots import effects, outcomes, population
from omop_dml.report.plots.canvas import Plot
from omop_dml.report.table_one import table_one
from omop_dml.study import summary
from omop_dml.study.diagnostics import thresholds
from omop_dml.study.results import Results

_DIAGNOSTICS = {  # each one's title and format
    "balance": ("Largest SMD", "{:.2f}"),
    "equipoise": ("Equipoise", "{:.0%}"),
    "mdrr": ("Detectable ratio", "{:.2f}"),
    "ease": ("Systematic error", "{:.2f}"),
    "effective_sample_size": ("Effective size", "{:,.0f}"),
    "model_fit": ("Model fit", "{:.1%}"),
}


def render_report(results: Results, *, unblind: bool = False) -> str:
    """The page. It withholds the estimates that failed a diagnostic, unless `unblind` is true."""
    study = results.study
    environment = Environment(
        loader=PackageLoader("omop_dml.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _image, "figure": _figure}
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
    return environment.get_template("report.html").render(
        results=results,
        study=study,
        unblind=unblind,
        focuses=[Focus(results, t, o) for o in study.outcomes for t in study.targets],
        diagnostics={name: (*shown, *limits[name]) for name, shown in _DIAGNOSTICS.items()},
        plot=plots,
        prose=prose,
        summary=summary,
        table_one=table_one,
    )


def _image(figure: Plot) -> str:
    """As an image, in which a browser runs nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(figure._repr_svg_().encode()).decode()


def _figure(value: float, form: str) -> str:
    if math.isnan(value):
        return "\N{EN DASH}"
    return "over 1,000" if form == "{:.2f}" and value > 1000 else form.format(value)
