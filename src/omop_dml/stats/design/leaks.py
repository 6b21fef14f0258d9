"""Finding the outcome among the covariates, where it would explain every effect away."""

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from omop_dml.errors import DataError

MAX_CHANCE = 1e-6  # that an innocent column is taken for it
ROWS_SCREENED = 32  # at each end of its values
TOLERANCE = 1e-9


def require_absent(matrix: sp.csr_array, values: np.ndarray, name: str, known: np.ndarray) -> None:
    """Refuses a column that equals the values, on any scale, in the rows where they are known."""
    rows = np.flatnonzero(known)
    if _could_match_by_chance(values[rows], matrix.shape[1]):
        return
    in_order = rows[np.argsort(values[rows], kind="stable")]
    ends = np.union1d(in_order[:ROWS_SCREENED], in_order[-ROWS_SCREENED:])
    suspects = _copies(matrix[ends], values[ends])
    if len(suspects) and len(found := _copies(matrix[:, suspects][rows], values[rows])):
        raise DataError(
            f"Column {suspects[found[0]]} of X, counting from 0, is the {name}. Take it out: X may "
            "hold only what was known by the start of treatment."
        )


def _could_match_by_chance(values: np.ndarray, n_columns: int) -> bool:
    """With one or two events, some rare covariate is often theirs alone."""
    counts = np.unique(values, return_counts=True)[1]
    log_orders = gammaln(len(values) + 1) - gammaln(counts + 1).sum()
    return bool(log_orders < np.log(max(n_columns, 1) / MAX_CHANCE))


def _copies(matrix: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """The columns whose correlation with the values is 1 or -1."""
    centred, squares = values - values.mean(), matrix.power(2).sum(axis=0)
    spread = squares - matrix.sum(axis=0) ** 2 / len(values)
    explained = (matrix.T @ centred) ** 2 / (centred @ centred)
    return np.flatnonzero((spread > TOLERANCE * squares) & (explained >= (1 - TOLERANCE) * spread))
