"""Columns of the covariate matrix, with their descriptions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp


class Block(NamedTuple):
    matrix: sp.csc_array
    covariates: pd.DataFrame  # covariate_id, name, concept_id, analysis_id

    def only(self, kept: np.ndarray) -> "Block":
        return self if kept.all() else Block(self.matrix[:, kept], self.covariates[kept])


def block(
    matrix: sp.csc_array,
    keys: np.ndarray,
    names: Sequence[str],
    concepts: np.ndarray | int,
    analysis: int,
) -> Block:
    covariates = {
        "covariate_id": keys * 1000 + analysis,
        "name": pd.array(names, "str"),
        "concept_id": concepts,
        "analysis_id": analysis,
    }
    return Block(matrix, pd.DataFrame(covariates))


def measured(values: np.ndarray, name: str, analysis: int) -> Block:
    """One column of numbers, in which an unknown one is 0."""
    column = sp.csc_array(np.nan_to_num(values)[:, None], dtype=np.float32)
    return block(column, np.array([1]), [name], 0, analysis)


def indicators(
    rows: np.ndarray, values: np.ndarray, n_rows: int
) -> tuple[sp.csc_array, np.ndarray]:
    """A column for each distinct value, in ascending order, and those values."""
    columns, distinct = pd.factorize(values, sort=True)
    entries = np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))
    by_entry = sp.coo_array(entries, shape=(n_rows, len(distinct)))
    # By way of rows each column comes out sorted, and repeats are then found without a sort.
    by_entry.has_canonical_format = True  # only to put off that search
    matrix = by_entry.tocsr().tocsc()
    matrix.has_canonical_format = False
    matrix.sum_duplicates()
    return matrix, distinct
