"""Checking a covariate matrix, and telling its rows or columns apart by content."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from omop_dml.errors import DataError
from omop_dml.stats.design.columns import kernel


def as_sparse(covariates: Any) -> sp.csr_array:
    """A sparse matrix, array or DataFrame as finite CSR rows without stored zeros or repeats."""
    try:
        if hasattr(covariates, "columns"):
            covariates = _from_frame(covariates)
        elif not sp.issparse(covariates):
            covariates = np.asarray(covariates, float)
        matrix = sp.csr_array(covariates, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X must hold only numbers ({error}). Encode categories as 0/1 columns, "
            "for instance with pandas.get_dummies."
        ) from None
    if matrix.ndim != 2:
        raise DataError("X must have a row per person and a column per covariate. Reshape it.")
    not_finite, zeros = _count_faults(matrix.data)
    if not_finite:
        raise DataError("X holds missing or infinite values. Impute them, or drop those rows.")
    if zeros or not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


@kernel
def _count_faults(data: np.ndarray) -> tuple[int, int]:
    not_finite = zeros = 0
    for k in range(len(data)):
        not_finite += not abs(data[k]) < np.inf
        zeros += data[k] == 0
    return not_finite, zeros


def _from_frame(frame: Any) -> sp.sparray:
    """Column by column, so that sparse columns are never dense all at once."""
    rows, values = [np.empty(0, int)], [np.empty(0)]
    for _, series in frame.items():
        x = series.to_numpy(float, na_value=np.nan)
        rows.append(np.flatnonzero(x))
        values.append(x[rows[-1]])
    starts = np.cumsum([len(part) for part in rows])
    return sp.csc_array((np.concatenate(values), np.concatenate(rows), starts), frame.shape)


@kernel
def _hash_lines(starts: np.ndarray, places: np.ndarray, bits: np.ndarray, out: np.ndarray) -> None:
    for line in range(len(out)):
        total = np.uint64(0)
        line_places = places[starts[line] : starts[line + 1]]
        line_bits = bits[starts[line] : starts[line + 1]]
        for k in range(len(line_places)):  # the mixing steps of SplitMix64
            x = np.uint64(line_bits[k]) + np.uint64(line_places[k]) * np.uint64(0x9E3779B97F4A7C15)
            x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += x ^ (x >> np.uint64(31))
        out[line] = total


def fingerprints(matrix: sp.csr_array | sp.csc_array) -> np.ndarray:
    """A 64-bit hash of each row of a CSR matrix, or each column of a CSC one."""
    out = np.empty(len(matrix.indptr) - 1, np.uint64)
    _hash_lines(matrix.indptr, matrix.indices, matrix.data.view(f"u{matrix.data.itemsize}"), out)
    return out


def row_keys(prints: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Equal for rows that agree on their fingerprints and on every further column."""
    further = fingerprints(sp.csr_array(np.column_stack(columns), dtype=float))
    return prints + further * np.uint64(0x2545F4914F6CDD1D)


def canonical_order(
    prints: np.ndarray, *columns: np.ndarray, ties: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """A shuffle that gives the same sequence of rows whatever order they came in.

    `ties` only sort the rows that are equal in all else, so giving them moves no other row.
    """
    keys = row_keys(prints, *columns)
    order = np.lexsort([*ties, keys]) if ties else np.argsort(keys)
    return order[np.random.default_rng(0).permutation(len(order))]
