"""The estimates. One that failed a diagnostic is left out unless `unblind` is true."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from omop_dml.report.plots.canvas import (
    COMPARATOR,
    FONT,
    GREY,
    HALF,
    INK,
    TARGET,
    WIDE,
    Plot,
    message,
    plain,
    ratio_axis,
)
from omop_dml.results import blinding, summary
from omop_dml.results.calibration import NULL, USED, uses
from omop_dml.results.comparison import ComparisonResults, chosen_task, rows_of
from omop_dml.results.rows import COMPARISON
from omop_dml.results.tables import Results
from omop_dml.results.verdicts import failed, undecided
from omop_dml.stats.effect import Z_95
from omop_dml.stats.estimands import DIFFERENCES

ROW_HEIGHT, AXIS_HEIGHT = 0.27, 0.6  # inches
Line = tuple[str, Any]  # a label and its estimate, or a heading and None


def plot_forest(
    results: Results,
    outcome: str | None = None,
    *,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """One outcome's estimates in one analysis, for every comparison and method."""
    results = results.on_show(unblind)
    key, scales = chosen_task(results.study, None, outcome, None, analysis), []
    rows = summary.of_interest(rows_of(results.estimates, key, ["analysis", "outcome"]))
    for _, scale in rows.groupby(rows.estimand.isin(DIFFERENCES)):
        lines: list[Line] = []
        for (target, comparator), own in scale.groupby(["target", "comparator"], sort=False):
            lines.append((f"{plain(target, 50)} against {plain(comparator, 50)}", None))
            lines += [(_label(row), row) for row in own.itertuples()]
        scales.append(lines)
    return forest(scales, unblind)


def forest(scales: list[list[Line]], unblind: bool) -> Plot:
    """A panel for each list of lines."""
    heights = [ROW_HEIGHT * len(lines) + AXIS_HEIGHT for lines in scales]
    figure = Plot((WIDE, sum(heights) + 0.3))
    for k, lines in enumerate(scales):
        margins = sum(heights[k + 1 :]) + AXIS_HEIGHT, 3.1, sum(heights[:k]) + 0.3
        _forest(figure.panel(3.4, *margins), lines, unblind)
    return figure


def plot_learners(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """How well each learner predicts out of fold, beside the estimate that it leads to."""
    task = ComparisonResults.named(results.on_show(unblind), target, outcome, comparator, analysis)
    first = task.estimate()
    rows = task.estimates[task.estimates.method == first.method]
    if not first.learner:
        return message("No method of the study has a model.", WIDE)
    figure, place = Plot((WIDE, 0.45 * len(rows) + 1.0)), np.arange(len(rows))
    axes = figure.panel(1.4, AXIS_HEIGHT, 6.6, 0.4)
    for shift, model, colour in (-0.17, "treatment", TARGET), (0.17, "outcome", COMPARATOR):
        axes.barh(place + shift, rows[f"{model}_fit"], 0.32, color=colour, label=model)
    axes.set_yticks(place, rows.learner)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Deviance explained, out of fold")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=3)
    axes.legend(loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    axes = figure.panel(4.0, AXIS_HEIGHT, 3.1, 0.4)
    _forest(axes, [("", row) for row in rows.itertuples()], unblind)
    axes.set_title(first.method, size=FONT)
    return figure


def plot_calibration(
    results: Results,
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
    results = results.on_show(unblind)
    key = chosen_task(results.study, target, None, comparator, analysis)
    rows = summary.main_estimands(rows_of(results.estimates, key, COMPARISON), ["outcome"])
    rows = rows[~rows.estimand.isin(DIFFERENCES) & (rows.method == (method or rows.method))]
    if rows.empty or not rows.negative_control.any():
        return message("There are no negative controls with a ratio by that method.")
    first = blinding.headline(rows)
    rows = rows[(rows.method == first.method) & (rows.learner == first.learner)]
    controls = rows[rows.negative_control]
    controls = controls[uses(controls) == USED]
    outcomes = [row for row in rows.itertuples() if blinding.is_shown(row, unblind)]
    marked = np.reshape([(r.estimate, r.se) for r in outcomes if not r.negative_control], (-1, 2))
    points = np.vstack([controls[["estimate", "se"]], marked, [0.15, 0.05]])

    figure = Plot((HALF, 3.6))
    axes, se = figure.panel(0.75, 0.55, 0.2, 0.45), np.linspace(0, 1.3 * points[:, 1].max(), 30)
    reach = min(1.3 * abs(points[:, 0]).max(), 9)
    ratio_axis(axes, np.exp(-reach), np.exp(reach))
    nulls = pd.DataFrame([{name: getattr(first, name) for name in NULL}]).merge(results.calibration)
    for side in -1, 1:
        axes.plot(np.exp(side * Z_95 * se), se, color=GREY, linewidth=0.8, linestyle="--")
        for null in nulls.dropna().itertuples():
            edge = null.mean + side * Z_95 * np.sqrt(se**2 + null.sd**2 + null.mean_se**2)
            axes.fill_betweenx(se, np.exp(edge), 1000.0**side, color=TARGET, alpha=0.13, lw=0)
    label = f"{len(controls)} negative controls"
    axes.plot(np.exp(controls.estimate), controls.se, "o", color=COMPARATOR, ms=4, label=label)
    if len(marked):
        axes.plot(np.exp(marked[:, 0]), marked[:, 1], "D", color=TARGET, ms=6, label="outcomes")
    axes.set(ylim=(0, se[-1]), xlabel=f"{_scale(first)}, by {summary.method_label(first)}")
    axes.set_ylabel("Standard error")
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    axes.legend(loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    return figure


def _label(row: Any) -> str:
    return plain(f"{summary.method_label(row)}: {summary.estimand_label(row)}", 50)


def _scale(row: Any) -> str:
    if row.estimand in DIFFERENCES:
        unit = f", {row.unit}" if row.unit else ""
        return plain(row.estimand.replace("_", " ").capitalize() + unit, 50)
    return "Hazard ratio" if row.estimand == "log_hazard_ratio" else "Odds ratio"


def _forest(axes: Axes, lines: list[Line], unblind: bool) -> None:
    rows = [row for _, row in lines if row]
    is_ratio, ends = rows[0].estimand not in DIFFERENCES, [0.0]
    scaled = np.exp if is_ratio else np.asarray
    width = axes.get_position().width * WIDE

    def write(inches: float, y: float, text: str, **style: Any) -> None:
        """From the page's left edge."""
        x = (inches - axes.get_position().x0 * WIDE) / width
        axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", size=FONT, **style)

    for y, (label, row) in enumerate(lines):
        if row is None:
            write(0.1, y, label, weight="bold", color=INK, bbox={"fc": "white", "lw": 0, "pad": 2})
            continue
        write(0.25, y, label, color=INK)
        shown, failures = blinding.is_shown(row, unblind), ", ".join(failed(row))
        text = summary.interval(row, unblind)
        if text == blinding.WITHHELD and failures:
            text = plain(f"{text}: {failures}", 42)
        write(7.0, y, text, color=INK if shown and not failures else TARGET if shown else GREY)
        if not shown:
            continue
        write(8.6, y, summary.calibrated_interval(row, unblind), color=COMPARATOR)
        marks = [("", 0.0, TARGET if failures else INK, "D" if hasattr(row, "model") else "s")]
        if np.isfinite(row.calibrated_estimate):
            marks = [("", -0.13, *marks[0][2:]), ("calibrated_", 0.17, COMPARATOR, "o")]
        for prefix, shift, colour, marker in marks:
            x = [getattr(row, prefix + name) for name in ("ci_lower", "estimate", "ci_upper")]
            style: Any = {"color": colour, "marker": marker, "ms": 4, "markevery": [1], "lw": 1.2}
            style["markerfacecolor"] = "white" if undecided(row) else colour
            axes.plot(scaled(np.clip(x, -99, 99) if is_ratio else x), [y + shift] * 3, **style)
            ends += x
    if any(summary.calibrated_interval(row, unblind) for row in rows):
        write(7.0, -1, "Estimate (95% CI)", color=GREY)
        write(8.6, -1, "Calibrated", color=GREY)
    if any(undecided(row) and blinding.is_shown(row, unblind) for row in rows):
        axes.set_title("Hollow: a diagnostic is inconclusive", size=FONT, color=GREY, loc="left")
    if is_ratio:
        ratio_axis(axes, *np.exp(np.clip([min(ends), max(ends)], -9, 9)))
    else:
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.locator_params(axis="x", nbins=5)
    if rows[0].estimand == "risk_difference":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    scales = dict.fromkeys(map(_scale, rows))
    axes.set(ylim=(len(lines) - 0.5, -0.5), yticks=[])
    axes.set_xlabel("Odds or hazard ratio" if len(scales) > 1 else next(iter(scales)))
    axes.spines["left"].set_visible(False)
