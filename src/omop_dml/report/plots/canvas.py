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
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

TARGET, COMPARATOR, INK, GREY, PALE = "#c8501e", "#1f6fb2", "#1d2733", "#66707c", "#eef1f4"
WIDE, HALF, FONT = 10.0, 5.0, 9  # inches, inches, points
_RATIO_TICKS = (
    (0.8, 0.9, 1, 1.1, 1.25),
    (0.5, 0.67, 0.8, 1, 1.25, 1.5, 2),
    (0.25, 0.5, 1, 2, 4),
    (0.1, 0.3, 1, 3, 10),
    (0.01, 0.1, 1, 10, 100),
)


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
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw them
            self.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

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


def ratio_axis(axes: Axes, low: float, high: float) -> None:
    """A log scale that holds these ratios, up to a hundredfold."""
    ticks = next((t for t in _RATIO_TICKS if t[0] <= low and high <= t[-1]), _RATIO_TICKS[-1])
    axes.set_xscale("log")
    axes.set_xlim(ticks[0], ticks[-1])
    axes.xaxis.set_major_locator(FixedLocator(ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.axvline(1, color=GREY, linewidth=0.8)
