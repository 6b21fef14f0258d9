"""Numbers as nested steps at their centiles, so that a unit's scale and an outlier do no harm."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.extract.blocks import Block, block
from omop_dml.extract.nested import Nested
from omop_dml.queries.last_value import ABOVE, AT_LEAST, BELOW, EXACTLY, LastValues, steps_of

# From the middle outwards. They lie closer in the tails, where risk changes fastest.
LOW_CENTILES = (50, 40, 30, 20, 15, 10, 5, 2, 1)
HIGH_CENTILES = tuple(100 - centile for centile in LOW_CENTILES[1:])
SAME_SCALE = 4  # two units of one measurement mostly differ by a larger factor


def centiles(values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Each value's, within its group. Equal values share their middle one."""
    by_group = pd.Series(values).groupby(np.zeros(len(values), int) if groups is None else groups)
    return (100 * (by_group.rank() - 0.5) / by_group.transform("count")).to_numpy()


def scales(concept: np.ndarray, unit: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
    """A number for each concept and unit, and whether the unit is not its concept's commonest.

    Values without a unit go with that one, if they are of about its size.
    """
    results = pd.DataFrame({"concept": concept, "unit": unit, "order": order})
    by_unit = results.groupby(["concept", "unit"])
    kinds = by_unit.order.agg(["size", "median"]).reset_index()
    with_unit = kinds[kinds.unit != 0].sort_values("size", ascending=False, kind="stable")
    usual = with_unit.drop_duplicates("concept").reset_index().set_index("concept")
    usual = usual.reindex(kinds.concept).reset_index()
    joins = (kinds.unit == 0) & (abs(kinds["median"] - usual["median"]) < steps_of(SAME_SCALE))
    numbers = np.where(joins, usual["index"], kinds.index).astype(np.int64)
    is_other = (usual.unit.notna() & (kinds.unit != usual.unit)).to_numpy()
    own = by_unit.ngroup().to_numpy()
    return numbers[own], is_other[own]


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
