"""Columns that lie within others, as last month's records lie within last year's.

One earns a place only if it tells enough persons apart from the one that holds it.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

MIN_SHARE_OF_PERSONS = 0.002
MIN_SHARE_OF_COLUMN = 0.05  # of those who have it or, if they are fewer, of those who do not


def tells_apart(count: np.ndarray, wider: np.ndarray, n_rows: int) -> np.ndarray:
    """Whether a column with `count` persons adds enough to one that holds them and `wider`."""
    least, smaller_side = (
        max(int(MIN_SHARE_OF_PERSONS * n_rows), 1),
        np.minimum(count, n_rows - count),
    )
    return (count >= least) & (
        wider - count >= np.maximum(least, MIN_SHARE_OF_COLUMN * smaller_side)
    )


class Nested(NamedTuple):
    """The columns of one level that earn a place."""

    matrix: sp.csc_array
    places: np.ndarray  # among all the level's columns

    @classmethod
    def within(
        cls, level: sp.csc_array, wider: np.ndarray, wanted: np.ndarray | bool = True
    ) -> tuple[Self, np.ndarray]:
        """`wider` counts the persons in the last column that was kept. It is returned anew."""
        count = np.diff(level.indptr)
        is_new = tells_apart(count, wider, level.shape[0])
        places = np.flatnonzero(is_new & wanted)
        return cls(level[:, places], places), np.where(is_new, count, wider)
