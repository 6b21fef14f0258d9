"""Checking the vectors and tables that are passed to an estimator."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from omop_dml.errors import DataError
from omop_dml.stats.estimands import INTERCEPT

MAX_LABELS = 100


def is_sparse(X: Any) -> bool:
    return sp.issparse(X) or any(hasattr(kind, "fill_value") for kind in getattr(X, "dtypes", ()))


def numbers(values: Any, name: str, n_rows: int, needed: np.ndarray | bool = True) -> np.ndarray:
    """A value may be missing only where it is not `needed`, and there it becomes 0."""
    try:
        vector = np.asarray(values, float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold numbers or booleans, none of them missing.") from None
    vector = np.where(needed, _one_per_row(vector, name, n_rows), 0)
    if not np.isfinite(vector).all():
        raise DataError(f"{name} has missing or infinite values. Drop those rows.")
    return vector


def weights(given: Any, n_rows: int) -> np.ndarray:
    if given is None:
        return np.ones(n_rows)
    weight = numbers(given, "censoring_weight", n_rows)
    if weight.min(initial=0) < 0 or not weight.any():
        raise DataError("censoring_weight must be zero or more, and not all zero.")
    return weight / weight.mean()  # those who stayed stand in for everyone, no more


def is_binary(vector: np.ndarray) -> bool:
    return bool(((vector == 0) | (vector == 1)).all())


def binary(values: Any, name: str, n_rows: int, remedy: str = "Recode it.") -> np.ndarray:
    vector = numbers(values, name, n_rows)
    if (other := vector[(vector != 0) & (vector != 1)]).size:
        raise DataError(f"{name} must be 0 or 1; found {other[0]:g}. {remedy}")
    return vector


def labels(values: Any, name: str, n_rows: int) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the distinct labels, and those labels in order."""
    import pandas as pd

    codes, distinct = pd.factorize(_one_per_row(np.asarray(values, object), name, n_rows), True)
    if (codes < 0).any():
        raise DataError(f"{name} has missing labels. Give them one, or drop those rows.")
    if len(distinct) > MAX_LABELS:
        raise DataError(f"{name} has {len(distinct):,} labels, and the limit is {MAX_LABELS}.")
    return codes, list(distinct)


def named_columns(table: Any, name: str, n_rows: int) -> dict[str, np.ndarray]:
    import pandas as pd

    frame = pd.DataFrame(table)
    columns = {str(key): numbers(x, f"{name}[{key!r}]", n_rows) for key, x in frame.items()}
    if not 0 < len(columns) == frame.shape[1] <= MAX_LABELS or {INTERCEPT, ""} & columns.keys():
        raise DataError(
            f"{name} needs 1 to {MAX_LABELS} columns with distinct names, none of them "
            f"{INTERCEPT!r}, which is added for you."
        )
    return columns


def _one_per_row(vector: np.ndarray, name: str, n_rows: int) -> np.ndarray:
    if vector.shape not in ((n_rows,), (n_rows, 1)):
        raise DataError(f"{name} needs a value for each of X's {n_rows} rows; got {vector.shape}.")
    return vector.ravel()
