"""Blocks as HTML. Figures are inline, with places in per cent, so their text keeps its size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from markupsafe import Markup, escape

from omop_dml.report.blocks import (
    Absent,
    Axis,
    Block,
    Cell,
    Chart,
    Forest,
    Interval,
    Line,
    Row,
    Search,
    Series,
    Shape,
    Table,
    Text,
    Tone,
    as_cell,
)

GRID, COARSE_GRID = 70, 25  # points within one cell of so many across are drawn as one
UNITS = 500  # across a path's box
SMALL_TABLE = 4  # columns; one with more may not fit a telephone


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """All text is escaped. An attribute's `_` is a hyphen, or is dropped at its end."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{given}>{''.join(map(escape, children))}</{name}>")


def as_html(blocks: Iterable[Block], grid: int = GRID) -> Markup:
    """Charts that follow each other stand side by side."""
    parts = []
    for is_chart, own in groupby(blocks, lambda block: isinstance(block, Chart | Absent)):
        drawn = [_block(block, grid) for block in own]
        parts += [tag("div", *drawn, class_="pair")] if is_chart else drawn
    return Markup("\n").join(parts)


def _block(block: Block, grid: int) -> Markup:
    match block:
        case Text(text, Tone.HEADING):
            return tag("h3", text)
        case Text(text, tone):
            return tag("p", text, class_="" if tone is Tone.PLAIN else tone)
        case Table():
            return _figure(block.title, block.caption, table(block))
        case Chart():
            return _figure(block.title, block.caption, _chart(block, grid))
        case Forest():
            return _figure(block.title, block.caption, *(_panel(*one) for one in block.panels))
        case Absent(title, reason):
            return _figure(title, reason)
        case Search(source, caption):
            box = Markup(
                '<input type="search" placeholder="Part of a name" aria-label="Covariate">'
            )
            content = _figure("Any covariate", caption, box, tag("div", class_="scroll"))
            return tag("div", content, class_="search", data_source=f"covariates-{source}")
    raise TypeError(block)


def _figure(title: str, caption: str, *content: Markup) -> Markup:
    return tag("figure", tag("figcaption", tag("b", f"{title}."), " ", caption), *content)


def table(found: Table) -> Markup:
    headings = tag("tr", *(_cell("th", heading) for heading in found.headings))
    rows = (_row(row, len(found.headings)) for row in found.rows)
    drawn = tag(
        "table", tag("thead", headings), tag("tbody", *rows), class_=f"text{found.text_columns}"
    )
    return tag("div", drawn, class_="scroll" + " wide" * (len(found.headings) > SMALL_TABLE))


def _row(row: Row, width: int) -> Markup:
    if len(row.cells) == 1:
        return tag("tr", tag("th", row.cells[0], colspan=width))
    cells = "".join(
        f"<td>{escape(x)}</td>" if isinstance(x, str) else _cell("td", x) for x in row.cells
    )
    return tag("tr", Markup(cells), class_="chosen" * row.is_answer)


def _cell(name: str, given: str | Cell) -> Markup:
    cell = as_cell(given)
    parts = [tag("a", cell.text, href=f"#{cell.link}") if cell.link else cell.text]
    if cell.verdict:
        parts += [" ", tag("span", cell.verdict, class_=f"badge {cell.verdict[:3].lower()}")]
    parts += [tag("small", note) for note in cell.notes]
    if not cell.bar:
        return tag(name, *parts)
    return tag(
        name, *parts, class_="bar" + " other" * (cell.bar < 0), style=f"--w:{abs(cell.bar):.0%}"
    )


def _share(axis: Axis, values: np.ndarray | float) -> np.ndarray:
    return np.asarray((values - axis.low) / (axis.high - axis.low))


def _place(axis: Axis, value: float) -> str:
    return f"{min(max((value - axis.low) / (axis.high - axis.low), 0), 1):.1%}"


def _ticks(axis: Axis, labels: dict[float, str], colour: str = "") -> Markup:
    spans = (tag("span", text, style=f"left:{_place(axis, x)}") for x, text in labels.items())
    return tag("div", *spans, class_="ticks", style=colour and f"color:{colour}")


def _chart(chart: Chart, grid: int) -> Markup:
    x, y = chart.x, chart.y
    keys = (
        tag("span", tag("i", class_=one.shape, style=f"color:{one.colour}"), one.label)
        for one in chart.series
        if one.label
    )
    is_point = [one.shape in (Shape.POINTS, Shape.DIAMONDS) for one in chart.series]
    paths = (_path(one, x, y) for one, skip in zip(chart.series, is_point, strict=True) if not skip)
    box = tag("svg", *paths, viewBox=f"0 0 {UNITS} {UNITS}", preserveAspectRatio="none")
    points = (
        _points(one, x, y, grid) for one, is_so in zip(chart.series, is_point, strict=True) if is_so
    )
    levels = (
        tag("span", text, style=f"bottom:{_place(y, value)}") for value, text in y.ticks.items()
    )
    area = tag(
        "div", tag("svg", box, *points, role="img", aria_label=chart.title), *levels, class_="area"
    )
    below = [_ticks(x, x.ticks), tag("p", x.label)]
    if chart.at_risk:
        below += [
            tag("p", "At risk", class_="left"),
            *(_ticks(x, own, colour) for colour, own in chart.at_risk),
        ]
    return tag(
        "div",
        tag("p", *keys, class_="key"),
        tag("p", y.label, class_="left"),
        area,
        *below,
        class_="chart",
    )


def _path(series: Series, x: Axis, y: Axis) -> Markup:
    across, up = (UNITS * _share(x, series.x)).round(), (UNITS * (1 - _share(y, series.y))).round()
    steps, start = [], "M"
    for a, b in zip(across.tolist(), up.tolist(), strict=True):
        if math.isnan(a + b):
            start = "M"
        else:
            steps.append(f"{start}{a:.0f} {b:.0f}")
            start = " "
    return tag("path", d="".join(steps), class_=series.shape, color=series.colour)


def _points(series: Series, x: Axis, y: Axis, grid: int) -> Markup:
    places = np.array([_share(x, series.x), 1 - _share(y, series.y)]).clip(0, 1)
    drawn, counts = np.arange(len(series.x)), np.ones(len(series.x), int)
    if not series.label and len(drawn) > grid:  # thousands lie on top of one another
        _, drawn, counts = np.unique(
            np.array([grid + 1, 1]) @ (places * grid).round(), True, return_counts=True
        )
    marks = []
    for k, count in zip(drawn.tolist(), counts.tolist(), strict=True):
        name = tag("title", series.names[k] + f", and {count - 1:,} more" * (count > 1))
        across, down = (f"{place:.1%}" for place in places[:, k])
        if series.shape is Shape.DIAMONDS:
            marks.append(tag("svg", tag("path", name, d="M0-7 7 0 0 7-7 0z"), x=across, y=down))
        else:
            marks.append(tag("circle", name, cx=across, cy=down, r=3))
    return tag("g", *marks, class_=series.shape, color=series.colour)


def _panel(axis: Axis, lines: Sequence[Line]) -> Markup:
    scale = tag(
        "div",
        tag("div", _ticks(axis, axis.ticks), tag("p", axis.label), class_="scale"),
        class_="line",
    )
    return tag("div", *(_line(axis, line) for line in lines), scale, class_="forest")


def _line(axis: Axis, line: Line) -> Markup:
    if not line.text:
        return tag("div", tag("b", line.label))
    null = _place(axis, 0)
    marks = [tag("line", x1=null, x2=null, y2="100%", class_="null")]
    for k, interval in enumerate(line.intervals):
        height = f"{(k + 1) / (len(line.intervals) + 1):.0%}"
        marks.append(tag("g", *_interval(axis, interval, height, line), color=interval.colour))
    text = tag(
        "span", line.text, *[tag("small", f"calibrated {line.calibrated}")] * bool(line.calibrated)
    )
    return tag(
        "div",
        tag("span", line.label),
        tag("svg", *marks),
        text,
        class_="line" + " chosen" * line.is_answer,
    )


def _interval(axis: Axis, interval: Interval, height: str, line: Line) -> Iterator[Markup]:
    low, middle, high = (_place(axis, x) for x in interval[:3])
    yield tag("title", f"{line.label}: {line.text}")
    yield tag("line", x1=low, x2=high, y1=height, y2=height)
    mark = "M0-5 6 0 0 5-6 0z" if line.is_pooled else "M-3-3h6v6h-6z"
    shapes = [(middle, mark, interval.is_hollow)] * (axis.low <= interval.estimate <= axis.high)
    shapes += [(low, "M0 0 6-3v6z", False)] * (interval.low < axis.low)
    shapes += [(high, "M0 0-6-3v6z", False)] * (interval.high > axis.high)
    for place, outline, is_hollow in shapes:
        yield tag("svg", tag("path", d=outline, class_="hollow" * is_hollow), x=place, y=height)
