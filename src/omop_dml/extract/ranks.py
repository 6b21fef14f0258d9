"""Numbers as nested steps at their centiles, so that a unit's scale and an outlier do no harm."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.extract.blocks import Block, block
from omop_dml.extract.nested import Nested
from omop_dml.queries.last_value import ABOVE, AT_LEAST, BELOW, EXACTLY, LastValues

# From the middle outwards. They lie closer in the tails, where risk changes fastest.
LOW_CENTILES = (50, 40, 30, 20, 15, 10, 5, 2, 1)
HIGH_CENTILES = tuple(100 - centile for centile in LOW_CENTILES[1:])


def centiles(values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Each value's, within its group. Equal values share their middle one."""
    by_group = pd.Series(values).groupby(np.zeros(len(values), int) if groups is None else groups)
    return (100 * (by_group.rank() - 0.5) / by_group.transform("count")).to_numpy()


def comparable(values: LastValues, groups: np.ndarray) -> np.ndarray:
    """A result such as "> 60" stands at the median of its group's exact results beyond that bound,
    or just beyond the bound if there are none.
    """
    order, operator = values.order, values.operator
    is_exact, is_floor = operator == EXACTLY, operator >= AT_LEAST
    span = order.max(initial=0) + 2
    keys = groups * span + order
    exact = np.r_[np.sort(keys[is_exact]), 0]
    bound = keys + (operator == ABOVE) - (operator == BELOW)
    low = np.searchsorted(exact[:-1], np.where(is_floor, bound, groups * span))
    high = np.searchsorted(exact[:-1], np.where(is_floor, (groups + 1) * span - 1, bound), "right")
    return np.where(is_exact, keys, np.where(high > low, exact[(low + high) // 2], bound))


def centile_steps(
    rows: np.ndarray, columns: np.ndarray, ranks: np.ndarray, shape: tuple[int, int]
) -> list[tuple[int, Nested]]:
    """For each centile, the rows that lie further out, in the columns where that tells enough."""
    found, everyone = [], np.bincount(columns, minlength=shape[1])
    for side, chosen in (-1, LOW_CENTILES), (1, HIGH_CENTILES):
        wider = everyone
        for centile in chosen:
            beyond = side * (ranks - centile) > 0
            entries = np.ones(beyond.sum(), bool), (rows[beyond], columns[beyond])
            step, wider = Nested.within(sp.csc_array(entries, shape), wider)
            found.append((centile, step))
    return sorted(found, key=lambda one: one[0])


def in_steps(values: np.ndarray, label: str, analysis: int) -> Iterator[Block]:
    """One number for each row, or NaN."""
    rows = np.flatnonzero(~np.isnan(values))
    steps = centile_steps(rows, 0 * rows, centiles(values[rows]), (len(values), 1))
    if steps := [(centile, step.matrix) for centile, step in steps if len(step.places)]:
        keys, columns = zip(*steps, strict=True)
        labels = [f"{label}: {centile_words(centile)}" for centile in keys]
        yield block(sp.hstack(columns, "csc"), np.array(keys), labels, 0, analysis)


def centile_words(centile: int) -> str:
    suffix = {1: "st", 2: "nd"}.get(centile, "th")
    return f"{'under' if centile in LOW_CENTILES else 'over'} the {centile}{suffix} centile"
