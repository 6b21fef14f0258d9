"""What the figures share. Margins are fixed, as a layout engine would draw each figure twice."""

import io
import textwrap
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from omop_dml.report.blocks import GREY

WIDE, HALF, FONT = 10.0, 5.0, 9  # inches, inches, points


@contextmanager
def own_style() -> Iterator[None]:
    """For what is saved, on which a matplotlibrc or a notebook's settings must have no say."""
    with matplotlib.style.context("default"):
        yield


class Plot(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "omop-dml"}
        with matplotlib.rc_context(settings), self.without_font_warnings():
            self.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

    @staticmethod
    @contextmanager
    def without_font_warnings() -> Iterator[None]:
        """In an SVG, the viewer's fonts draw the letters that ours lack."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            yield

    def panel(self, left: float, bottom: float, right: float, top: float) -> Axes:
        """Axes inside these margins, in inches."""
        width, height = self.get_size_inches()
        inside = width - left - right, height - bottom - top
        axes = self.add_axes((left / width, bottom / height, inside[0] / width, inside[1] / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(labelsize=FONT, color=GREY)
        axes.xaxis.label.set_fontsize(FONT)
        axes.yaxis.label.set_fontsize(FONT)
        return axes


def message(text: str, width: float = HALF) -> Plot:
    figure = Plot((width, 1))
    figure.text(0.5, 0.5, plain(text, int(14 * width), 4), ha="center", va="center", size=FONT)
    return figure


def plain(text: str, width: int, lines: int = 1) -> str:
    """Text that matplotlib will not take for a formula, and that fits."""
    printable = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in printable)
    width = max(width * len(printable) // (len(printable) + wide or 1), 2)
    wrapped = textwrap.wrap(printable, width)
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = [" ".join(wrapped[lines - 1 :])[: width - 1] + "…"]
    return "\n".join(wrapped).replace("$", r"\$")
