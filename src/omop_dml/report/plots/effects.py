"""The estimates. One that failed a diagnostic is left out unless `unblind` is true."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from omop_dml.report import controls, forests, wording
from omop_dml.report.blocks import COMPARATOR, TARGET, Forest
from omop_dml.report.evidence import Reportable, Source
from omop_dml.report.plots.canvas import FONT, WIDE, Plot, message
from omop_dml.report.plots.drawing import AXIS_HEIGHT, draw, draw_panel
from omop_dml.results.comparison import chosen
from omop_dml.results.tables import Results


def plot_forest(
    results: Reportable,
    outcome: str | None = None,
    method: str | None = None,
    *,
    across: str = "methods",
    target: str | None = None,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """Each comparison's estimates, `across` its methods, outcomes, analyses or subgroups. The
    results may be pooled ones.
    """
    source = Source.of(results, unblind)
    first = source.task(target, outcome, comparator, analysis).key
    chosen("way of listing", across, list(forests.ACROSS))
    wanted = {
        "target": target,
        "comparator": comparator,
        "outcome": outcome if across == "outcomes" else first.outcome,
        "analysis": analysis if across == "analyses" else first.analysis,
    }
    return draw(forests.ACROSS[across](source.tasks_with(**wanted), method))


def plot_learners(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """How well each learner predicts out of fold, beside the estimate that it leads to."""
    task = Source.of(results, unblind).task(target, outcome, comparator, analysis)
    first = task.estimate(method)
    if not first.learner:
        return message("That method has no model.", WIDE)
    rows = [row for row in task.answers if row.method == first.method]
    figure, place = Plot((WIDE, 0.45 * len(rows) + 1.0)), np.arange(len(rows))
    axes = figure.panel(1.4, AXIS_HEIGHT, 6.6, 0.4)
    for shift, model, colour in (-0.17, "treatment", TARGET), (0.17, "outcome", COMPARATOR):
        fits = [getattr(row, f"{model}_fit") for row in rows]
        axes.barh(place + shift, fits, 0.32, color=colour, label=model)
    axes.set_yticks(place, [row.learner.replace("_", " ") for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Deviance explained, out of fold")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=3)
    axes.legend(loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    found = forests.forest("", (forests.Entry("", "", row) for row in rows), unblind)
    assert isinstance(found, Forest)
    draw_panel(axes := figure.panel(4.0, AXIS_HEIGHT, 3.2, 0.4), *found.panels[0])
    axes.set_title(wording.METHODS[first.method], size=FONT)
    return figure


def plot_calibration(
    results: Reportable,
    target: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """The negative controls, and the outcomes among them. A point in the shaded area has a
    calibrated p under 0.05, and one below the dashed lines an uncalibrated one.
    """
    source = Source.of(results, unblind)
    key = source.task(target, None, comparator, analysis).key
    found = controls.controls_by_comparison(source).get(key[:-1])
    return draw(found.chart(method) if found else controls.NONE)
