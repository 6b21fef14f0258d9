"""What else is in a product that holds a study drug. That may be a confounder."""

import numpy as np
import scipy.sparse as sp

from omop_dml.extract.history import Indicators, SourceHistory

ALWAYS = 0.95  # of a drug's users: what so many take with it is part of the treatment


def other_ingredients(
    source: SourceHistory, recorded: Indicators, study_drug: np.ndarray, barred: np.ndarray
) -> Indicators:
    """Rows by the ingredients that they have had in one product with a concept of `study_drug`.

    A drug that always comes with something, as levodopa does, is a combination, and gives none.
    """
    assert source.ingredients
    is_product = np.isin(recorded.keys, study_drug)
    products = recorded.matrix[:, is_product]
    contents = source.ingredients.matrix[
        np.searchsorted(source.concepts, recorded.keys[is_product])
    ]
    taken, nearly_all = products @ contents, ALWAYS * _n_rows_with_any(products)
    is_other = ~np.isin(source.ingredients.keys, barred) & (np.diff(taken.indptr) < nearly_all)
    if _n_rows_with_any(taken[:, is_other]) >= nearly_all:
        is_other[:] = False
    return Indicators(taken[:, is_other], source.ingredients.keys[is_other])


def _n_rows_with_any(matrix: sp.csc_array) -> int:
    return len(np.unique(matrix.indices))
