"""Pairs of indicator columns that mark nearly the same rows, as a code and its parent do.

Coordinate descent crawls on such a pair. Moving weight from one to the other mends that, and
touches only the few rows where they differ.
"""

from typing import NamedTuple

import numpy as np

from omop_dml.stats.design.columns import Columns, Design, column, kernel

PROBES = 10
SIGNATURE_ROWS = 4
NEIGHBOURS = 3
MAX_DIFFERENCE = 0.35  # as a share of the longer column


class NearDuplicates(NamedTuple):
    pairs: np.ndarray
    differences: Columns  # column k is pairs[k, 0] minus pairs[k, 1]


def find_near_duplicates(design: Design) -> NearDuplicates:
    """Min-hash: columns that agree on their next few rows after some probe row are candidates."""
    counts = np.diff(design.columns.starts)
    by_count = np.argsort(counts, kind="stable")
    candidates = []
    signatures = np.zeros((PROBES, len(counts)), np.int64)
    _sign(design.columns, design.n_rows, signatures)
    for signature in signatures:
        order = by_count[signature[by_count] > 0]
        # Equal signatures end up side by side, and among them columns of like length.
        order = order[np.sort(signature[order] << 24 | np.arange(len(order))) & 0xFFFFFF]
        for gap in range(1, NEIGHBOURS + 1):
            first, second = order[:-gap], order[gap:]
            candidates.append((first * len(counts) + second)[signature[first] == signature[second]])
    pairs = np.column_stack(np.divmod(np.unique(np.concatenate(candidates)), max(len(counts), 1)))

    starts = np.zeros(len(pairs) + 1, np.int64)
    rows = np.empty(len(design.columns.rows) + 1, np.uint32)
    signs = np.empty(len(rows), np.float32)
    kept = _keep_close_pairs(design.columns, pairs, starts, rows, signs)
    starts, end = starts[: kept + 1], starts[kept]
    differences = Columns(starts, rows[:end].copy(), starts, signs[:end].copy())
    return NearDuplicates(pairs[:kept], differences)


@kernel
def _sign(columns: Columns, n_rows: int, signatures: np.ndarray) -> None:
    """A 39-bit hash for each probe and each indicator column that has enough rows after it."""
    for j in range(signatures.shape[1]):
        rows, values = column(columns, j)
        k = 0
        for probe in range(PROBES):
            while k < len(rows) and rows[k] < probe * n_rows // PROBES:
                k += 1
            if len(values) == 0 and k + SIGNATURE_ROWS <= len(rows):
                for row in rows[k : k + SIGNATURE_ROWS]:
                    signatures[probe, j] = (signatures[probe, j] * 1_000_003 + row + 1) % 2**39


@kernel
def _keep_close_pairs(
    columns: Columns, pairs: np.ndarray, starts: np.ndarray, rows: np.ndarray, signs: np.ndarray
) -> int:
    """Move the close pairs to the front of `pairs`, write their differences, and count them."""
    kept = 0
    for k in range(len(pairs)):
        first, second = column(columns, pairs[k, 0])[0], column(columns, pairs[k, 1])[0]
        allowed = int(MAX_DIFFERENCE * max(len(first), len(second)))
        if abs(len(first) - len(second)) > allowed:
            continue
        end, limit = starts[kept], min(starts[kept] + allowed, len(rows) - 1)
        a = b = 0
        while (a < len(first) or b < len(second)) and end <= limit:
            row_a = first[a] if a < len(first) else 2**32
            row_b = second[b] if b < len(second) else 2**32
            rows[end], signs[end] = min(row_a, row_b), 1 if row_a < row_b else -1
            end += row_a != row_b
            a += row_a <= row_b
            b += row_b <= row_a
        if starts[kept] < end <= limit:
            pairs[kept, 0], pairs[kept, 1], starts[kept + 1] = pairs[k, 0], pairs[k, 1], end
            kept += 1
    return kept
