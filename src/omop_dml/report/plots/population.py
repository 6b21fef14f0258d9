"""Who was compared, and how alike they are. None of this gives an estimate away."""

from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from omop_dml.report import charts, tables
from omop_dml.report.blocks import COMPARATOR, GREY, INK, TARGET
from omop_dml.report.evidence import Evidence, Source
from omop_dml.report.plots.canvas import FONT, HALF, WIDE, Plot, message, plain
from omop_dml.report.plots.drawing import draw
from omop_dml.results.tables import Results
from omop_dml.stats.methods import METHODS

STEP_HEIGHT = 0.5  # inches


def plot_attrition(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    min_count: int = 0,
) -> Plot:
    """The persons left in each arm after each rule, and after the method's own."""
    task = Source.of(results, min_count=min_count).task(target, outcome, comparator, analysis)
    return draw_attrition(task, task.estimate(method))


def draw_attrition(task: Evidence, row: Any) -> Plot:
    steps = tables.steps_of(task, row)
    figure = Plot((WIDE, STEP_HEIGHT * (len(steps) + 0.7)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDE), ylim=(len(steps) - 0.5, -1.2))
    axes.set_axis_off()
    for k, description in enumerate(step.description for step in steps):
        axes.text(0.1, k, plain(description, 65), va="center", size=FONT, color=INK)
    arms = (
        (5.6, task.key.target, "target", TARGET),
        (8.2, task.key.comparator, "comparator", COMPARATOR),
    )
    for x, name, arm, colour in arms:
        counts = np.array([getattr(step, f"{arm}_subjects") for step in steps])
        axes.text(x, -0.7, plain(name, 28), ha="center", size=FONT, weight="bold", color=colour)
        axes.plot([x, x], [0, len(counts) - 1], color=colour, linewidth=0.8, zorder=0)
        for k, (count, lost) in enumerate(zip(counts, -np.diff(counts, prepend=0), strict=True)):
            axes.add_artist(Rectangle((x - 0.55, k - 0.3), 1.1, 0.6, fc="white", ec=colour))
            axes.text(
                x, k, task.source.count(count), ha="center", va="center", size=FONT, color=INK
            )
            if lost > 0:
                axes.plot([x, x + 0.7], [k - 0.5] * 2, color=GREY, linewidth=0.8)
                axes.text(
                    x + 0.75,
                    k - 0.5,
                    f"{task.source.count(lost)} out",
                    va="center",
                    size=FONT,
                    color=GREY,
                )
    return figure


def plot_preference(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> Plot:
    """Each arm's preference scores. Those in the shaded band are in equipoise. Where the method
    matches, trims or aims at a part of the persons, dashed lines show whom it compares.
    """
    task = Source.of(results).task(target, outcome, comparator, analysis)
    return draw(charts.preference(task, task.estimate(method)))


def plot_balance(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> Plot:
    """Each covariate's standardised difference, before and under the method's weights."""
    task = Source.of(results).task(target, outcome, comparator, analysis)
    row = task.estimate(method)
    return draw(charts.balance(task, row, task.covariates(row)))


def plot_predictors(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> Plot:
    """The covariates with the most weight in the lassos of the treatment and of the outcome. With
    a `method`, only in those that it has.
    """
    task = Source.of(results).task(target, outcome, comparator, analysis)
    titles = {
        "treatment": f"Of starting {plain(task.key.target, 28)}",
        "outcome": f"Of {plain(task.key.outcome, 36)}",
    }
    if method is not None:
        needs = METHODS[task.estimate(method).method].needs
        used = {"treatment" if nuisance.of_treatment else "outcome" for nuisance in needs}
        titles = {model: title for model, title in titles.items() if model in used}
    by_model = {model: [x for x in task["predictors"] if x.model == model] for model in titles}
    if not (most := max(map(len, by_model.values()), default=0)):
        return message("No covariate entered a lasso.", WIDE)
    figure = Plot((WIDE, 1.0 + 0.3 * most))
    for k, (model, own) in enumerate(item for item in by_model.items() if item[1]):
        importance = np.array([row.importance for row in own])
        axes = figure.panel(HALF * k + 3.2, 0.55, HALF * (1 - k) + 0.25, 0.45)
        colours = np.where(importance > 0, TARGET, COMPARATOR)
        axes.barh(range(len(own)), importance, 0.6, color=colours)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(ylim=(most - 0.5, -0.5), yticks=[], xlabel="Coefficient per SD")
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
        place: Any = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for y, row in enumerate(own):
            axes.text(
                -0.04,
                y,
                plain(task.source.covariate_name(row), 48, 2),
                size=8,
                linespacing=1,
                **place,
            )
        axes.text(1, -1.2, titles[model], size=FONT, weight="bold", **place)
    return figure
