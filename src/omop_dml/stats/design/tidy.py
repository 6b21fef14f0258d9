"""Which columns are worth fitting."""

import numpy as np
import scipy.sparse as sp

from omop_dml.stats.design.matrices import fingerprints

MIN_PREVALENCE = 0.001  # FeatureExtraction's threshold


def informative_columns(matrix: sp.csc_array) -> np.ndarray:
    """The columns that are neither rare nor constant, and of equal ones the first."""
    n_rows, counts = matrix.shape[0], np.diff(matrix.indptr)
    keep = counts >= max(int(MIN_PREVALENCE * n_rows), 1)
    for j in np.flatnonzero(keep & (counts == n_rows)):
        keep[j] = np.ptp(matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]]) > 0
    _, first_of_kind = np.unique(fingerprints(matrix), return_index=True)
    return np.sort(first_of_kind[keep[first_of_kind]])
