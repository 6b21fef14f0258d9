"""Charts and forests, drawn by matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from omop_dml.report.blocks import (
    COMPARATOR,
    GREY,
    INK,
    PALE,
    Absent,
    Axis,
    Chart,
    Forest,
    Line,
    Shape,
)
from omop_dml.report.plots.canvas import FONT, HALF, WIDE, Plot, message, plain

ROW_HEIGHT, AXIS_HEIGHT, CHART_HEIGHT = 0.27, 0.6, 3.6  # inches
LABEL_AT, ESTIMATE_AT, CALIBRATED_AT = 0.25, 7.0, 8.6  # inches from the left
GRID = 150  # thousands of points lie on top of one another, and would only make the file large
_STYLES: dict[Shape, dict[str, Any]] = {
    Shape.LINE: {"linewidth": 1.2},
    Shape.DASHES: {"linewidth": 0.9, "linestyle": "--"},
    Shape.POINTS: {"marker": "o", "ms": 4, "alpha": 0.65, "mew": 0, "ls": "", "clip_on": False},
    Shape.DIAMONDS: {"marker": "D", "ms": 7, "mfc": "none", "ls": ""},
}


def draw(block: Chart | Forest | Absent) -> Plot:
    if isinstance(block, Absent):
        return message(block.reason)
    return _chart(block) if isinstance(block, Chart) else _forest(block)


def _with_x(axes: Axes, axis: Axis) -> None:
    axes.set_xticks(list(axis.ticks), list(axis.ticks.values()))
    axes.set(xlim=(axis.low, axis.high), xlabel=plain(axis.label, 60))


def _chart(chart: Chart) -> Plot:
    figure, x, y = Plot((HALF, CHART_HEIGHT)), chart.x, chart.y
    axes, keys = figure.panel(0.95, 1.1 if chart.at_risk else 0.55, 0.35, 0.45), dict[Any, str]()
    for series in chart.series:
        points = np.array([series.x, series.y])
        if series.shape is Shape.AREA:
            axes.fill(*points, color=series.colour, alpha=0.15, lw=0)
            continue
        if series.shape is Shape.POINTS:
            points = points.clip([[x.low], [y.low]], [[x.high], [y.high]])
            cells = (points / [[x.high - x.low], [y.high - y.low]] * GRID).round()
            points = points[:, np.unique(cells, axis=1, return_index=True)[1]]
        [line] = axes.plot(*points, color=series.colour, **_STYLES[series.shape])
        keys |= {line: plain(series.label, 22)} if series.label else {}
    _with_x(axes, x)
    axes.set_yticks(list(y.ticks), list(y.ticks.values()))
    axes.set(ylim=(y.low, y.high), ylabel=y.label)
    if keys:
        axes.legend(keys, keys.values(), loc=(0, 1.02), ncols=2, frameon=False, fontsize=FONT)
    below: Any = {"transform": axes.get_xaxis_transform(), "size": FONT - 1, "va": "center"}
    for height, (colour, counts) in zip((-0.36, -0.45), chart.at_risk, strict=False):
        for day, text in counts.items():
            axes.text(day, height, text, ha="center", color=colour, **below)
    if chart.at_risk:
        figure.text(0.02, 0.075, "At risk", size=FONT - 1, va="center", color=INK)
    return figure


def _forest(forest: Forest) -> Plot:
    heights = [ROW_HEIGHT * len(lines) + AXIS_HEIGHT for _, lines in forest.panels]
    figure = Plot((WIDE, sum(heights) + 0.3))
    for k, (axis, lines) in enumerate(forest.panels):
        margins = sum(heights[k + 1 :]) + AXIS_HEIGHT, 3.2, sum(heights[:k]) + 0.3
        draw_panel(figure.panel(3.4, *margins), axis, lines)
    return figure


def draw_panel(axes: Axes, axis: Axis, lines: Sequence[Line]) -> None:
    box = axes.get_position()

    def write(inches: float, y: float, text: str, **style: Any) -> None:
        x = (inches / WIDE - box.x0) / box.width
        axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", size=FONT, **style)

    for y, line in enumerate(lines):
        if not line.text:
            backing = {"fc": "white", "lw": 0, "pad": 2}
            write(0.1, y, plain(line.label, 120), weight="bold", color=INK, bbox=backing)
            continue
        if line.is_answer:
            axes.axhspan(y - 0.5, y + 0.5, color=PALE, lw=0)
        write(LABEL_AT, y, plain(line.label, 48), color=INK)
        write(
            ESTIMATE_AT,
            y,
            plain(line.text, 46),
            color=line.intervals[0].colour if line.intervals else GREY,
        )
        write(CALIBRATED_AT, y, line.calibrated, color=COMPARATOR)
        for k, (low, estimate, high, colour, is_hollow) in enumerate(line.intervals):
            height = y + 0.3 * k - 0.15 * (len(line.intervals) - 1)
            axes.plot(np.clip([low, high], axis.low, axis.high), [height] * 2, color=colour, lw=1.2)
            face = "white" if is_hollow else colour
            axes.plot(
                estimate, height, "D" if line.is_pooled else "s", ms=4, color=colour, mfc=face
            )
            for end, marker, runs_off in (
                (axis.low, "<", low < axis.low),
                (axis.high, ">", high > axis.high),
            ):
                if runs_off:
                    axes.plot(end, height, marker, ms=4, color=colour, clip_on=False)
    write(ESTIMATE_AT, -1, "Estimate (95% CI)", color=GREY)
    write(CALIBRATED_AT, -1, "Calibrated" * any(line.calibrated for line in lines), color=GREY)
    axes.axvline(0, color=GREY, linewidth=0.8)
    _with_x(axes, axis)
    axes.set(ylim=(len(lines) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
