"""The solvers' copy of a covariate matrix: by column, and without values where they are all 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import njit

inlined: Any = njit(inline="always")
ONE = np.float32(1)
U1, U2, U3 = map(np.uintp, (1, 2, 3))  # an unsigned index is spared the test for a negative one


def kernel(function: Any) -> Any:
    """Compiled on first use. numba keeps it beside the source, or else in the user's cache."""
    compiled = partial(njit, function, nogil=True, error_model="numpy")
    try:
        return compiled(cache=True)
    except RuntimeError:  # neither can be written to
        return compiled()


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
        a = b = c = d = vector.dtype.type(0)  # four sums, so that none waits for another's addition
        for step in range(len(rows) // 4):
            k = np.uintp(4 * step)
            a += entry(values, k) * vector[rows[k]]
            b += entry(values, k + U1) * vector[rows[k + U1]]
            c += entry(values, k + U2) * vector[rows[k + U2]]
            d += entry(values, k + U3) * vector[rows[k + U3]]
        for rest in range(len(rows) // 4 * 4, len(rows)):
            a += entry(values, rest) * vector[rows[rest]]
        out[j] = a + b + c + d


@kernel
def _count_entries(
    starts: np.ndarray, places: np.ndarray, data: np.ndarray, kept: np.ndarray, out: np.ndarray
) -> None:
    """Of a CSR matrix's kept rows: each column's entries, and those of them that are not 1."""
    for i in range(len(kept)):
        for k in range(np.uintp(starts[i]), np.uintp(starts[i + 1] if kept[i] else 0)):
            out[0, np.uintp(places[k])] += 1
            if data[k] != 1:
                out[1, np.uintp(places[k])] += 1


@kernel
def _deal_entries(
    starts: np.ndarray, places: np.ndarray, data: np.ndarray, order: np.ndarray, out: Columns
) -> None:
    column_starts, rows, value_starts, values = out
    ends = column_starts[:-1].astype(np.uintp)
    is_valued = value_starts[1:] > value_starts[:-1]
    for new, old in enumerate(order):
        for k in range(np.uintp(starts[old]), np.uintp(starts[old + 1])):
            j = np.uintp(places[k])
            end = ends[j]
            rows[end], ends[j] = new, end + U1
            if is_valued[j]:
                values[value_starts[j] + np.intp(end) - column_starts[j]] = data[k]


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.r_[0, np.cumsum(counts, dtype=np.int64)]


def _by_column(matrix: sp.sparray, order: np.ndarray) -> Columns:
    """Of those rows. SciPy would copy every value twice, though nearly all are 1."""
    matrix = matrix.tocsr()
    entries, kept = (matrix.indptr, matrix.indices, matrix.data), np.zeros(matrix.shape[0], bool)
    counts, kept[order] = np.zeros((2, matrix.shape[1]), np.int64), True
    _count_entries(*entries, kept, counts)
    starts, value_starts = _starts(counts[0]), _starts(counts[0] * (counts[1] > 0))
    found = Columns(
        starts, np.empty(starts[-1], np.uint32), value_starts, np.empty(value_starts[-1])
    )
    _deal_entries(*entries, order, found)
    return found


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
    def of(cls, matrix: sp.sparray, order: np.ndarray | None = None) -> "Design":
        """Of the rows in `order`, or of all. It holds no explicit zeros and no repeated entries."""
        order = np.arange(matrix.shape[0]) if order is None else order
        raw, n_rows, n_columns = _by_column(matrix, order), len(order), matrix.shape[1]
        counts, value_counts = np.diff(raw.starts), np.diff(raw.value_starts)
        centre, scale = np.zeros(n_columns), np.ones(n_columns)
        rows, values, copied = [], [np.empty(0, np.float32)], 0
        for j in np.flatnonzero(value_counts | (2 * counts > n_rows)):
            start, stop = raw.starts[j : j + 2]
            own_rows, x = raw.rows[start:stop], raw.values[slice(*raw.value_starts[j : j + 2])]
            if len(x) == 0:  # the rows without it are fewer, and lose less to rounding
                centre[j], scale[j] = 1, -1
                own_rows = np.flatnonzero(np.bincount(own_rows, minlength=n_rows) == 0)
            elif 2 * len(x) > n_rows:  # centring fills in the column, so only where it is half full
                own_rows, x = np.arange(n_rows), np.bincount(own_rows, x, n_rows)
                centre[j], scale[j] = (x.mean(), 2 * x.std()) if np.ptp(x) else (x[0], 1)
            else:
                scale[j] = np.sqrt(np.mean(x**2))
            rows += [raw.rows[copied:start], own_rows]
            values.append(((x - centre[j]) / scale[j]).astype(np.float32))
            counts[j], value_counts[j], copied = len(own_rows), len(x), stop
        every_row = np.concatenate([*rows, raw.rows[copied:]], dtype=np.uint32, casting="unsafe")
        columns = Columns(_starts(counts), every_row, _starts(value_counts), np.concatenate(values))
        return cls(n_rows, columns, centre, scale)

    @property
    def n_columns(self) -> int:
        return len(self.scale)

    @property
    def is_valued(self) -> np.ndarray:
        """For each column, whether it holds more than 0 and 1."""
        return np.diff(self.columns.value_starts) > 0

    @classmethod
    def of_indicators(cls, marked: Sequence[np.ndarray], n_rows: int) -> "Design":
        """A column for each list of rows, as it is."""
        rows = np.concatenate([np.empty(0, np.uint32), *marked], dtype=np.uint32, casting="unsafe")
        starts = _starts(np.array([len(own) for own in marked]))
        columns = Columns(starts, rows, np.zeros_like(starts), np.empty(0, np.float32))
        return cls(n_rows, columns, np.zeros(len(marked)), np.ones(len(marked)))

    def with_indicator(self, indicator: np.ndarray) -> "Design":
        """This design with one more column, last."""
        return self.beside(self.of_indicators([np.flatnonzero(indicator)], self.n_rows))

    def beside(self, *others: "Design") -> "Design":
        parts = [self, *others]
        starts, rows, value_starts, values = zip(*(part.columns for part in parts), strict=True)

        def continued(each: Sequence[np.ndarray]) -> np.ndarray:
            return _starts(np.concatenate([np.diff(own) for own in each]))

        columns = Columns(
            continued(starts), np.concatenate(rows), continued(value_starts), np.concatenate(values)
        )
        centre, scale = np.hstack([(part.centre, part.scale) for part in parts])
        return Design(self.n_rows, columns, centre, scale)

    def first(self, count: int) -> "Design":
        """So many columns, in this design's own memory."""
        starts, rows, value_starts, values = self.columns
        starts, value_starts = starts[: count + 1], value_starts[: count + 1]
        columns = Columns(starts, rows[: starts[-1]], value_starts, values[: value_starts[-1]])
        return Design(self.n_rows, columns, self.centre[:count], self.scale[:count])

    def column(self, j: int) -> np.ndarray:
        return self.times(np.arange(self.n_columns) == j)

    def selected(self, chosen: np.ndarray) -> sp.csc_array:
        """Those columns, as they are held here."""
        rows, values = [np.empty(0, np.uint32)], [np.empty(0)]
        for j in chosen:
            own_rows, own_values = column.py_func(self.columns, j)
            rows.append(own_rows)
            values.append(own_values if len(own_values) else np.ones(len(own_rows)))
        starts = _starts(np.diff(self.columns.starts)[chosen])
        index = sp.get_index_dtype(maxval=max(starts[-1], self.n_rows))
        entries = np.concatenate(values), np.concatenate(rows).astype(index), starts.astype(index)
        return sp.csc_array(entries, (self.n_rows, len(chosen)))

    def of_rows(self, kept: np.ndarray) -> "Design":
        starts, rows, value_starts, values = self.columns
        stays, has_values = kept[rows], np.diff(value_starts) > 0
        new_starts = np.searchsorted(np.flatnonzero(stays), starts)
        columns = Columns(
            new_starts,
            (np.cumsum(kept) - 1).astype(np.uint32)[rows[stays]],
            _starts(np.diff(new_starts) * has_values),
            values[stays[np.repeat(has_values, np.diff(starts))]],
        )
        return replace(self, n_rows=int(kept.sum()), columns=columns)

    def times(self, coefficients: np.ndarray, dtype: type = float) -> np.ndarray:
        out: np.ndarray = np.zeros(self.n_rows, dtype)
        _times(self.columns, np.ascontiguousarray(coefficients, dtype), out)
        return out.astype(float, copy=False)

    def transposed_times(self, vector: np.ndarray, dtype: type = float) -> np.ndarray:
        out = np.empty(self.n_columns)
        _transposed_times(self.columns, np.ascontiguousarray(vector, dtype), out)
        return out

    def information(self, weight: np.ndarray) -> np.ndarray:
        """Each column's weighted sum of squares around its mean."""
        sums = self.transposed_times(weight)
        squares, (starts, rows, value_starts, values) = sums.copy(), self.columns
        if len(valued := np.flatnonzero(np.diff(value_starts))):
            own = np.concatenate([rows[starts[j] : starts[j + 1]] for j in valued])
            squares[valued] = np.add.reduceat(weight[own] * values * values, value_starts[valued])
        return np.maximum(squares - sums**2 / weight.sum(), 0)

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
