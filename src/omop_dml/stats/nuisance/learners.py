"""From a learner's name, or a scikit-learn estimator, to what a `Fitter` takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from omop_dml.errors import DataError
from omop_dml.stats.nuisance.boosting import Booster
from omop_dml.stats.nuisance.cross_fitting import Lasso, Stack
from omop_dml.stats.settings import EXPANDED_LASSO, GRADIENT_BOOSTING, LASSO, LEARNER_NAMES, STACK

LASSOS = {LASSO: Lasso.PLAIN, EXPANDED_LASSO: Lasso.EXPANDED}


def make_learner(given: Any, by_row: Callable[[], sp.csr_array | np.ndarray], seed: int) -> Any:
    """`by_row` gives the covariates, which a lasso has no need of."""
    if isinstance(given, str):
        if given not in LEARNER_NAMES:
            raise DataError(
                f"No learner is named {given!r}. Use one of {', '.join(LEARNER_NAMES)}."
            )
        if given in LASSOS:
            return LASSOS[given]
        if given in (GRADIENT_BOOSTING, STACK):
            booster = Booster(by_row(), seed)
            return Stack(booster) if given == STACK else booster

    from omop_dml.stats.nuisance.scikit import ScikitLearner  # slow to import

    covariates = by_row()
    if sp.issparse(covariates):  # trees take only 32-bit indices
        indices, starts = sp.safely_cast_index_arrays(covariates, np.int32)
        covariates = sp.csr_array((covariates.data, indices, starts), covariates.shape)
    return ScikitLearner(given, covariates, seed)


def takes_derived_columns(learner: Any) -> bool:
    return learner is Lasso.EXPANDED or isinstance(learner, Stack)
