"""A plasmode simulation's measures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from omop_dml.report.plots.canvas import Plot, message
from omop_dml.results.summary import main_estimands, method_label
from omop_dml.simulation.summary import SCENARIO, PlasmodeResults
from omop_dml.stats.effect import Z_95
from omop_dml.stats.estimands import DIFFERENCES

_MEASURES = {  # each one's title, and its ideal value
    "bias": ("Bias", 0.0),
    "mean_absolute_error": ("Mean absolute error", 0.0),
    "empirical_se": ("Empirical SE", 0.0),
    "rmse": ("RMSE", 0.0),
    "coverage": ("Coverage", 0.95),
    "convergence": ("Convergence", 1.0),
}
_VARIED = {"persons": "{:,} persons", "risk": "risk {:.1%}", "effect": "log OR {:g}"}
_VARIED["shared"] = "shared {:g}"
_MARKERS = "osD^vP*X"
MAX_HEIGHT = 150  # inches


def plot_plasmode(results: PlasmodeResults) -> Plot:
    """Each measure with its 95% Monte Carlo interval: a row of panels for each comparison."""
    rows = main_estimands(results.summary, SCENARIO)
    rows = rows.assign(
        label=[method_label(row) for row in rows.itertuples()],
        scale=np.where(rows.estimand.isin(DIFFERENCES), "risk difference", "log odds ratio"),
    )
    blocks = list(rows.groupby(["target", "comparator", "scale"], sort=False))
    if not blocks:
        return message("No comparison could be simulated.")
    styles: dict[str, dict[str, Any]] = {
        label: {"color": colormaps["tab10"](k % 10), "marker": _MARKERS[k % len(_MARKERS)]}
        for k, label in enumerate(rows.label.unique())
    }
    heights = [1.0 + len(block) * (0.25 if _is_single(block) else 0.1) for _, block in blocks]
    figure = Plot((15, min(sum(heights) + 0.6, MAX_HEIGHT)), layout="constrained")
    strips = figure.subfigures(len(blocks), squeeze=False, height_ratios=heights).ravel()
    for strip, ((target, comparator, scale), block) in zip(strips, blocks, strict=True):
        title = f"{target} against {comparator}: {scale}"
        fixed = [form.format(block[k].iloc[0]) for k, form in _VARIED.items() if _same(block[k])]
        strip.suptitle(", ".join([title, *fixed]), x=0.005, ha="left", parse_math=False)
        _draw_block(strip.subplots(1, len(_MEASURES), sharey=True), block, styles)
    if not all(_is_single(block) for _, block in blocks):
        keys = [Line2D([], [], linestyle="", **style) for style in styles.values()]
        figure.legend(keys, list(styles), loc="outside lower center", ncols=6, frameon=False)
    return figure


def _same(values: pd.Series) -> bool:
    return bool(values.nunique() == 1)


def _is_single(block: pd.DataFrame) -> bool:
    return all(_same(block[name]) for name in _VARIED)


def _draw_block(panels: list[Axes], block: pd.DataFrame, styles: dict[str, dict]) -> None:
    method, methods = pd.factorize(block.label)
    if _is_single(block):
        place, ticks = method * 1.0, list(methods)
    else:
        varied = [block[k].map(form.format) for k, form in _VARIED.items() if not _same(block[k])]
        scenario, names = pd.factorize(pd.concat(varied, axis=1).agg(", ".join, axis=1))
        place, ticks = scenario + 0.8 * ((method + 0.5) / len(methods) - 0.5), list(names)
    for panel, (measure, (title, ideal)) in zip(panels, _MEASURES.items(), strict=True):
        for k in range(1, len(ticks), 2):
            panel.axhspan(k - 0.5, k + 0.5, color="0.95", linewidth=0)
        panel.axvline(ideal, color="0.4", linewidth=0.8, linestyle="--")
        for k, label in enumerate(methods):
            own = block[method == k]
            reach = Z_95 * own[f"{measure}_mcse"]
            panel.errorbar(
                own[measure], place[method == k], xerr=reach, ls="", ms=4, lw=1, **styles[label]
            )
        panel.set_title(title, fontsize=10)
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.spines[["top", "right"]].set_visible(False)
        if ideal:
            panel.set_xlim(min(panel.get_xlim()[0], 0.79), 1.02)
            panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set_yticks(range(len(ticks)), ticks)
    panels[0].set_ylim(len(ticks) - 0.5, -0.5)
