"""Columns of the covariate matrix, with their descriptions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.spec.covariates import ANALYSIS_IDS


class Block(NamedTuple):
    matrix: sp.csc_array
    covariates: pd.DataFrame  # a row for each column, as `block` makes it

    def as_detail(self) -> "Block":
        return Block(self.matrix, self.covariates.assign(is_detail=True))

    def only(self, kept: np.ndarray) -> "Block":
        return self if kept.all() else Block(self.matrix[:, kept], self.covariates[kept])


class Origin(NamedTuple):
    """Where and when the records behind some covariates were made."""

    prefix: str = ""  # of their names, as FeatureExtraction writes it
    source: str = ""  # the same in a word or two, such as "condition group"
    start_day: int | None = None


def block(
    matrix: sp.csc_array,
    keys: np.ndarray,
    labels: Sequence[str],
    concepts: np.ndarray | int,
    analysis: int,
    origins: Sequence[Origin] = (),
    is_share: bool = True,
) -> Block:
    """A column's mean is a share of the persons if `is_share`, and otherwise a value."""
    origins = origins or [Origin()] * len(labels)
    names = [origin.prefix + label for origin, label in zip(origins, labels, strict=True)]
    covariates = {
        "covariate_id": keys * ANALYSIS_IDS + analysis,
        "name": pd.array(names, "str"),
        "concept_id": concepts,
        "analysis_id": analysis,
        "label": pd.array(labels, "str"),
        "source": pd.array([origin.source for origin in origins], "str"),
        "start_day": np.array([origin.start_day for origin in origins], float),
        "is_share": is_share,
        "is_detail": False,
    }
    return Block(matrix, pd.DataFrame(covariates))


def source_noun(table: str) -> str:
    return table.removesuffix("_occurrence").removesuffix("_exposure").replace("_", " ")


def measured(values: np.ndarray, label: str, analysis: int) -> Block:
    """One column of numbers, in which an unknown one is 0."""
    return block(_column(values), np.array([1]), [label], 0, analysis, is_share=False)


def of_outcome(values: np.ndarray, label: str) -> Block:
    """One column that only one outcome's models have. It has no id, and is known by its name."""
    return block(_column(values), np.array([0]), [label], 0, 0, is_share=values.dtype == bool)


def _column(values: np.ndarray) -> sp.csc_array:
    return sp.csc_array(np.nan_to_num(values)[:, None], dtype=np.float32)


def side_by_side(blocks: Sequence[Block], n_rows: int) -> Block:
    blocks = [one for one in blocks if len(one.covariates)] or [
        block(sp.csc_array((n_rows, 0)), np.empty(0, np.int64), [], 0, 0)
    ]
    matrix = sp.hstack([one.matrix for one in blocks], "csc", np.float32)
    return Block(matrix, pd.concat([one.covariates for one in blocks], ignore_index=True))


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
