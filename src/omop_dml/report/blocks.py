"""What a report is made of. A page, a Word file and matplotlib each draw these in their own way."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

TARGET, COMPARATOR, INK, GREY, PALE = "#c8501e", "#1f6fb2", "#1d2733", "#66707c", "#eef1f4"
NO_VALUE = "\N{EN DASH}"


class Tone(StrEnum):
    PLAIN = auto()
    QUIET = auto()
    HEADING = auto()
    ANSWER = auto()
    WARNING = auto()


class Text(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


class Cell(NamedTuple):
    text: str
    notes: Sequence[str] = ()  # in smaller type, under it
    verdict: str = ""
    bar: float = 0.0  # its length, as a share of the cell; a negative one has the other colour
    link: str = ""  # to the part with this anchor


class Row(NamedTuple):
    cells: Sequence[str | Cell]  # one alone is the heading of a section
    is_answer: bool = False


class Table(NamedTuple):
    title: str
    headings: Sequence[str | Cell]
    rows: Sequence[Row]
    caption: str = ""
    text_columns: int = 1  # the others hold numbers


class Axis(NamedTuple):
    """That of a ratio runs over its logarithm."""

    label: str
    low: float
    high: float
    ticks: dict[float, str]


class Shape(StrEnum):
    LINE = auto()  # NaN breaks it
    DASHES = auto()
    AREA = auto()
    POINTS = auto()
    DIAMONDS = auto()  # hollow, so that they hide nothing


class Series(NamedTuple):
    shape: Shape
    x: np.ndarray
    y: np.ndarray
    colour: str
    label: str = ""  # in the legend
    names: Sequence[str] = ()  # of its points


class Chart(NamedTuple):
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    at_risk: Sequence[tuple[str, dict[float, str]]] = ()  # each arm's colour and numbers


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float
    colour: str
    is_hollow: bool = False


class Line(NamedTuple):
    label: str
    text: str = ""  # a heading has none
    intervals: Sequence[Interval] = ()
    calibrated: str = ""
    is_answer: bool = False
    is_pooled: bool = False


class Forest(NamedTuple):
    title: str
    caption: str
    panels: Sequence[tuple[Axis, Sequence[Line]]]


class Absent(NamedTuple):
    """In place of a table or a figure."""

    title: str
    reason: str


class Search(NamedTuple):
    """A box in which to look covariates up. Only a page has it."""

    source: int  # which of the page's lists of covariates
    caption: str


Block = Text | Table | Chart | Forest | Absent | Search


def as_cell(cell: str | Cell) -> Cell:
    return Cell(cell) if isinstance(cell, str) else cell


def figure(value: float, form: str) -> str:
    if value != value:
        return NO_VALUE
    return "over 1,000" if form == "{:.2f}" and value > 1000 else form.format(value)
