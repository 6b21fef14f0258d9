"""The solvers' copy of a covariate matrix: by column, and without values where they are all 1."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import njit

kernel: Any = njit(cache=True, nogil=True, error_model="numpy")
inlined: Any = njit(inline="always")
ONE = np.float32(1)


class Columns(NamedTuple):
    """Compressed sparse columns. An indicator column has an empty range of `values`."""

    starts: np.ndarray
    rows: np.ndarray
    value_starts: np.ndarray
    values: np.ndarray


@inlined
def column(columns: Columns, j: int) -> tuple[np.ndarray, np.ndarray]:
    rows = columns.rows[columns.starts[j] : columns.starts[j + 1]]
    return rows, columns.values[columns.value_starts[j] : columns.value_starts[j + 1]]


@inlined
def entry(values: np.ndarray, k: int) -> Any:
    """A column's k-th value. LLVM lifts this test out of the loop that calls it."""
    return values[k] if len(values) else ONE


@kernel
def _times(columns: Columns, coefficients: np.ndarray, out: np.ndarray) -> None:
    for j, coefficient in enumerate(coefficients):
        if coefficient != 0:
            rows, values = column(columns, j)
            for k in range(len(rows)):
                out[rows[k]] += entry(values, k) * coefficient


@kernel
def _transposed_times(columns: Columns, vector: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        rows, values = column(columns, j)
        half = len(rows) // 2
        first = second = 0.0  # two sums, so that neither waits for the other's addition
        for k in range(half):
            first += entry(values, 2 * k) * vector[rows[2 * k]]
            second += entry(values, 2 * k + 1) * vector[rows[2 * k + 1]]
        if len(rows) % 2:
            first += entry(values, 2 * half) * vector[rows[2 * half]]
        out[j] = first + second


@kernel
def _moments(columns: Columns, weight: np.ndarray, group: np.ndarray, out: np.ndarray) -> None:
    for j in range(out.shape[1]):
        rows, values = column(columns, j)
        sums, squares = out[0, j], out[1, j]
        for k in range(len(rows)):
            weighted = weight[rows[k]] * entry(values, k)
            sums[group[rows[k]]] += weighted
            if len(values):
                squares[group[rows[k]]] += weighted * values[k]
        if len(values) == 0:
            for g in range(len(sums)):
                squares[g] = sums[g]


@dataclass(frozen=True)
class Design:
    """Each column as `(x - centre) / scale`: a mostly-zero indicator, or on the scale of one."""

    n_rows: int
    columns: Columns
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, matrix: sp.sparray) -> "Design":
        """`matrix` holds no explicit zeros and no repeated entries."""
        matrix = matrix.tocsc()
        n_rows, n_columns = matrix.shape
        counts, value_counts = np.diff(matrix.indptr), np.zeros(n_columns, int)
        centre, scale = np.zeros(n_columns), np.ones(n_columns)
        rows, values, copied = [], [np.empty(0, np.float32)], 0
        for j in np.union1d(valued_columns(matrix), np.flatnonzero(2 * counts > n_rows)):
            start, stop = matrix.indptr[j : j + 2]
            own_rows, x = matrix.indices[start:stop], matrix.data[start:stop].astype(float)
            if (x == 1).all():  # the rows without it are fewer, and lose less to rounding
                centre[j], scale[j] = 1, -1
                own_rows, x = np.flatnonzero(np.bincount(own_rows, minlength=n_rows) == 0), x[:0]
            elif 2 * len(x) > n_rows:  # centring fills in the column, so only where it is half full
                own_rows, x = np.arange(n_rows), np.bincount(own_rows, x, n_rows)
                centre[j], scale[j] = (x.mean(), 2 * x.std()) if np.ptp(x) else (x[0], 1)
            else:
                scale[j] = np.sqrt(np.mean(x**2))
            rows += [matrix.indices[copied:start], own_rows]
            values.append(((x - centre[j]) / scale[j]).astype(np.float32))
            counts[j], value_counts[j], copied = len(own_rows), len(x), stop
        columns = Columns(
            np.r_[0, np.cumsum(counts, dtype=np.int64)],
            np.concatenate([*rows, matrix.indices[copied:]], dtype=np.uint32, casting="unsafe"),
            np.r_[0, np.cumsum(value_counts, dtype=np.int64)],
            np.concatenate(values),
        )
        return cls(n_rows, columns, centre, scale)

    @property
    def n_columns(self) -> int:
        return len(self.scale)

    def with_indicator(self, indicator: np.ndarray) -> "Design":
        """This design with one more column, last."""
        starts, rows, value_starts, values = self.columns
        rows = np.concatenate([rows, np.flatnonzero(indicator).astype(np.uint32)])
        columns = Columns(
            np.r_[starts, len(rows)], rows, np.r_[value_starts, value_starts[-1]], values
        )
        return replace(
            self, columns=columns, centre=np.r_[self.centre, 0], scale=np.r_[self.scale, 1]
        )

    def of_rows(self, kept: np.ndarray) -> "Design":
        starts, rows, value_starts, values = self.columns
        stays, has_values = kept[rows], np.diff(value_starts) > 0
        new_starts = np.searchsorted(np.flatnonzero(stays), starts)
        columns = Columns(
            new_starts,
            (np.cumsum(kept) - 1).astype(np.uint32)[rows[stays]],
            np.r_[0, np.cumsum(np.diff(new_starts) * has_values)],
            values[stays[np.repeat(has_values, np.diff(starts))]],
        )
        return replace(self, n_rows=int(kept.sum()), columns=columns)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        out = np.zeros(self.n_rows)
        _times(self.columns, np.ascontiguousarray(coefficients, float), out)
        return out

    def transposed_times(self, vector: np.ndarray) -> np.ndarray:
        out = np.empty(self.n_columns)
        _transposed_times(self.columns, vector, out)
        return out

    def moments(
        self, weight: np.ndarray, group: np.ndarray, n_groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums of x and of x squared, each `[column, group]`."""
        out = np.zeros((2, self.n_columns, n_groups))
        _moments(self.columns, weight, group.astype(np.uint32, copy=False), out)
        return out[0], out[1]


def valued_columns(matrix: sp.csc_array) -> np.ndarray:
    """The columns that hold something other than 0 and 1."""
    return np.unique(np.searchsorted(matrix.indptr, np.flatnonzero(matrix.data != 1), "right")) - 1
