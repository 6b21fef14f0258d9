"""Scales with round ticks."""

import math
from collections.abc import Iterable

import numpy as np

from omop_dml.report.blocks import Axis

MAX_STEPS = 5
_RATIO_TICKS = (
    (0.8, 0.9, 1, 1.1, 1.25),
    (0.5, 0.67, 1, 1.5, 2),
    (0.25, 0.5, 1, 2, 4),
    (0.1, 0.3, 1, 3, 10),
    (0.01, 0.1, 1, 10, 100),
)


def linear_axis(label: str, values: Iterable[float], is_share: bool = False) -> Axis:
    """From zero or below, to a round number that covers the values."""
    known = [0.0, *(value for value in values if math.isfinite(value))]
    low, high = min(known), max(known) if any(known) else 0.01
    unit = 10.0 ** math.floor(math.log10((high - low) / MAX_STEPS))
    step = next(k * unit for k in (1, 2, 5, 10) if k * unit * MAX_STEPS >= (high - low) * 0.999)
    ticks = np.arange(math.floor(low / step), math.ceil(high / step - 1e-9) + 1) * step
    labels = {tick: f"{100 * tick:g}%" if is_share else f"{tick:,g}" for tick in ticks.tolist()}
    return Axis(label, min(labels), max(labels), labels)


def ratio_axis(label: str, log_ratios: Iterable[float]) -> Axis:
    """It covers these, up to a hundredfold."""
    reach = max([0.0, *map(abs, log_ratios)])
    ticks = next((own for own in _RATIO_TICKS if reach <= math.log(own[-1])), _RATIO_TICKS[-1])
    return Axis(
        label, math.log(ticks[0]), math.log(ticks[-1]), {math.log(x): f"{x:g}" for x in ticks}
    )
