"""The outcomes behind an estimate. These give it away, so they are withheld with it."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from omop_dml.report.plots.canvas import (
    COMPARATOR,
    FONT,
    GREY,
    HALF,
    INK,
    TARGET,
    Plot,
    message,
    plain,
)
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.summary import count_words, method_label
from omop_dml.results.tables import Results
from omop_dml.stats.effect import Z_95
from omop_dml.stats.follow_up.incidence import round_step

MAX_TICKS = 6
_WITHHELD = "Withheld, since a diagnostic failed."


def plot_incidence(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
    min_count: int = 0,
) -> Plot:
    """Each arm's cumulative incidence, weighted to everyone, and the numbers at risk."""
    task = ComparisonResults.named(results.on_show(unblind), target, outcome, comparator, analysis)
    if (rows := task["incidence"]).empty:
        return message("There are no curves: they need events, and arms that can be weighted.")
    if rows.risk.isna().all():
        return message(_WITHHELD)
    figure, days = Plot((HALF, 3.6)), rows.day.unique()
    axes, drawn = figure.panel(0.95, 1.1, 0.35, 0.45), []
    ticks = days[days % round_step(days[-1] + 1, MAX_TICKS) == 0]
    below: Any = {"transform": axes.get_xaxis_transform(), "size": FONT - 1, "va": "center"}
    for y, arm, colour in (-0.36, "target", TARGET), (-0.45, "comparator", COMPARATOR):
        own = rows[rows.arm == arm]
        axes.fill_between(own.day, own.ci_lower, own.ci_upper, color=colour, alpha=0.15, lw=0)
        drawn += axes.plot(own.day, own.risk, color=colour)
        for row in own[own.day.isin(ticks)].itertuples():
            axes.text(
                row.day, y, count_words(row.at_risk, min_count), ha="center", color=colour, **below
            )
    figure.text(0.02, 0.075, "At risk", size=FONT - 1, va="center", color=INK)
    names = [plain(name, 18) for name in (task.target, task.comparator)]
    axes.legend(drawn, names, loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    axes.set(xlim=(0, max(days[-1], 1)), xticks=ticks, xlabel="Days from the start of treatment")
    axes.set(ylim=(0, 1.05 * rows.ci_upper.max() or 0.01), ylabel="Cumulative incidence")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    return figure


def plot_residuals(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """What the covariates leave of the outcome against that of the treatment, in bins."""
    task = ComparisonResults.named(results.on_show(unblind), target, outcome, comparator, analysis)
    rows = task["residuals"]
    if method is not None:
        rows = rows[rows.method == task.estimate(method).method]
    if rows.empty:
        return message("This needs an estimate by offset_dml, hazard_dml or partially_linear.")
    first = next(rows.itertuples())
    rows = rows[(rows.method == first.method) & (rows.learner == first.learner)]
    if rows.outcome_residual.isna().all():
        return message(_WITHHELD)
    figure, x, y = Plot((HALF, 3.6)), rows.treatment_residual, rows.outcome_residual
    axes = figure.panel(0.85, 0.55, 0.2, 0.45)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.errorbar(x, y, Z_95 * rows.se, fmt="o", color=COMPARATOR, markersize=4, linewidth=0.8)
    ends = np.array([x.min(), x.max()])
    axes.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=TARGET)
    axes.set(xlabel="Treatment residual", ylabel="Outcome residual")
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    title = f"{len(rows)} bins of about {rows.persons.min():,} persons, by {method_label(first)}"
    axes.set_title(title, loc="left", size=FONT)
    return figure
