"""Who was compared, and how alike they are. None of this gives an estimate away."""

from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from omop_dml.report.plots.canvas import (
    COMPARATOR,
    FONT,
    GREY,
    HALF,
    INK,
    PALE,
    TARGET,
    WIDE,
    Plot,
    message,
    plain,
)
from omop_dml.report.table_one import short_name
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.summary import count_words, method_label
from omop_dml.results.tables import Results, has_full_balance
from omop_dml.stats.diagnostics.overlap import EQUIPOISE

STEP_HEIGHT = 0.5  # inches


def plot_attrition(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    min_count: int = 0,
) -> Plot:
    """The persons left in each arm after each rule, and those whom it removed."""
    task = ComparisonResults.named(results, target, outcome, comparator, analysis)
    steps = task["attrition"].drop_duplicates(["step", "description"])  # one of several learners
    figure = Plot((WIDE, STEP_HEIGHT * (len(steps) + 0.7)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDE), ylim=(len(steps) - 0.5, -1.2))
    axes.set_axis_off()
    for k, description in enumerate(steps.description):
        axes.text(0.1, k, plain(description, 65), va="center", size=FONT, color=INK)
    arms = (5.6, task.target, "target", TARGET), (8.2, task.comparator, "comparator", COMPARATOR)
    for x, name, arm, colour in arms:
        counts = steps[f"{arm}_subjects"].to_numpy()
        axes.text(x, -0.7, plain(name, 28), ha="center", size=FONT, weight="bold", color=colour)
        axes.plot([x, x], [0, len(counts) - 1], color=colour, linewidth=0.8, zorder=0)
        for k, (count, lost) in enumerate(zip(counts, -np.diff(counts, prepend=0), strict=True)):
            axes.add_artist(Rectangle((x - 0.55, k - 0.3), 1.1, 0.6, fc="white", ec=colour))
            axes.text(
                x, k, count_words(count, min_count), ha="center", va="center", size=FONT, color=INK
            )
            if lost > 0:
                axes.plot([x, x + 0.7], [k - 0.5] * 2, color=GREY, linewidth=0.8)
                axes.text(
                    x + 0.75,
                    k - 0.5,
                    f"{count_words(lost, min_count)} out",
                    va="center",
                    size=FONT,
                    color=GREY,
                )
    return figure


def plot_preference(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> Plot:
    """Each arm's preference scores. Those in the shaded band are in equipoise."""
    task = ComparisonResults.named(results, target, outcome, comparator, analysis)
    if (rows := task["preference"]).empty:
        return message("No propensity score could be fitted.")
    figure, edges = Plot((HALF, 3.6)), np.linspace(0, 1, len(rows) + 1)
    axes = figure.panel(0.75, 0.55, 0.2, 0.45)
    axes.axvspan(*EQUIPOISE, color=PALE, linewidth=0)
    drawn = [
        axes.stairs(shares, edges, fill=True, facecolor=(colour, 0.35), edgecolor=colour, lw=1.2)
        for shares, colour in ((rows.target_share, TARGET), (rows.comparator_share, COMPARATOR))
    ]
    names = [plain(name, 20) for name in (task.target, task.comparator)]
    axes.legend(drawn, names, loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    axes.set(xlim=(0, 1), xlabel="Preference score", ylabel="Share of the arm")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    return figure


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
    task = ComparisonResults.named(results, target, outcome, comparator, analysis)
    rows, label = task.balance(method).dropna(), method_label(task.estimate(method))
    if rows.empty:
        return message(f"{label} has no weights under which to measure balance.")
    figure, limit = Plot((HALF, 3.6)), results.study.diagnostics.max_smd
    axes = figure.panel(0.75, 0.55, 0.2, 0.45)
    points = rows[["smd_before", "smd_after"]].abs().clip(upper=5).to_numpy()
    reach = 1.08 * max(points.max(), 2 * limit)
    # Thousands lie on top of one another, and would only make the file large.
    points = np.unique(np.round(points / reach * 150), axis=0) * reach / 150
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    axes.axhline(limit, color=GREY, linewidth=0.8, linestyle="--")
    axes.plot(*points.T, "o", color=COMPARATOR, markersize=3, alpha=0.5, mew=0, clip_on=False)
    axes.set(xlim=(0, reach), ylim=(0, reach), xlabel="Standardised difference before")
    axes.set_ylabel("After")
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    kind = "" if has_full_balance(results.study, task.outcome) else " common or unbalanced"
    axes.set_title(f"{len(rows):,}{kind} covariates, under {label}", loc="left", size=FONT)
    return figure


def plot_predictors(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
) -> Plot:
    """The covariates with the most weight in the lassos of the treatment and of the outcome."""
    task = ComparisonResults.named(results, target, outcome, comparator, analysis)
    if (rows := task.described(task["predictors"])).empty:
        return message("No covariate entered a lasso.", WIDE)
    most = rows.model.value_counts().max()
    figure = Plot((WIDE, 1.0 + 0.3 * most))
    titles = {
        "treatment": f"Of starting {plain(task.target, 28)}",
        "outcome": f"Of {plain(task.outcome, 36)}",
    }
    for k, (model, own) in enumerate(rows.groupby("model", sort=False)):
        axes = figure.panel(HALF * k + 3.2, 0.55, HALF * (1 - k) + 0.25, 0.45)
        colours = np.where(own.importance > 0, TARGET, COMPARATOR)
        axes.barh(range(len(own)), own.importance, 0.6, color=colours)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(ylim=(most - 0.5, -0.5), yticks=[], xlabel="Coefficient per SD")
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
        place: Any = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for y, row in enumerate(own.itertuples()):
            axes.text(-0.04, y, plain(short_name(row), 48, 2), size=8, linespacing=1, **place)
        axes.text(1, -1.2, titles[model], size=FONT, weight="bold", **place)
    return figure
