"""Gradient boosting by LightGBM, whose histograms read a sparse matrix as it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from omop_dml.errors import DataError
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.solvers.lasso.losses import Loss

MAX_TREES, PATIENCE = 500, 15
OBJECTIVES = {Loss.LOGISTIC: "binary", Loss.SQUARED: "l2", Loss.POISSON: "poisson"}
SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 12,
    "min_data_in_leaf": 20,
    "lambda_l2": 5,  # keeps a leaf with one event moderate
    "max_delta_step": 2,
    "max_bin": 63,
    "feature_fraction": 0.5,
    # These three make a result depend on the data and the seed alone.
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
SMALLEST_MEAN = 1e-4  # of events, where a fold leaves none to fit


@dataclass(frozen=True, eq=False)
class Booster:
    covariates: sp.csr_array | np.ndarray
    seed: int
    classifies = fits_rates = True

    def cross_fit(
        self, response: Response, treatment: np.ndarray | None
    ) -> tuple[list[np.ndarray], None]:
        """Every row's prediction, on the scale of the loss's link, from a model without each fold.

        All the folds' models have the number of trees that does best out of fold.
        """
        y, weight = response.rates()
        rows, fold = np.flatnonzero(weight), response.fold
        centre, scale = 0.0, 1.0
        if response.loss is Loss.SQUARED:  # the settings are for a response of size 1
            centre, scale = y[rows].mean(), y[rows].std() or 1.0
        y = (y - centre) / scale
        splits = [
            (np.flatnonzero(fold[rows] != k), np.flatnonzero(fold[rows] == k))
            for k in range(fold.max() + 1)
        ]
        arms = [None] if treatment is None else [np.full(len(y), arm) for arm in (0.0, 1.0)]
        observed = self._with_column(treatment)[rows]
        can_split = all(
            len(tested) and len(used) and np.ptp(y[rows][used]) for used, tested in splits
        )
        if can_split and observed.shape[1]:
            models = self._boosted(observed, y[rows], weight[rows], splits, response.loss)
            found = np.array(
                [
                    models.predict(self._with_column(arm), raw_score=True, num_threads=1)
                    for arm in arms
                ]
            )
        else:
            found = np.full((len(arms), len(splits), len(y)), _level(y, weight, response.loss))
        by_fold = centre + scale * found.swapaxes(0, 1)
        return list(by_fold[:, 0] if treatment is None else by_fold), None

    def _with_column(self, values: np.ndarray | None) -> sp.csr_matrix:
        parts = [self.covariates] if values is None else [self.covariates, values[:, None]]
        return sp.csr_matrix(sp.hstack(list(map(sp.csr_array, parts)), "csr", np.float32))

    def _boosted(
        self, covariates: sp.csr_matrix, y: np.ndarray, weight: np.ndarray, splits: Any, loss: Loss
    ) -> Any:
        try:
            import lightgbm  # slow to import
        except OSError as error:
            raise DataError(
                f"LightGBM could not be loaded ({error}). Install the OpenMP library, which is "
                "libgomp on Linux and libomp on macOS."
            ) from None
        settings = SETTINGS | {"objective": OBJECTIVES[loss], "seed": self.seed % 2**31}
        data = lightgbm.Dataset(covariates, y, weight=weight / weight.mean(), params=settings)
        stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
        found = lightgbm.cv(
            settings, data, MAX_TREES, splits, callbacks=[stopping], return_cvbooster=True
        )
        return found["cvbooster"]


def _level(y: np.ndarray, weight: np.ndarray, loss: Loss) -> float:
    mean = float(np.average(y, weights=weight))
    if loss is Loss.SQUARED:
        return mean
    mean = max(mean, SMALLEST_MEAN)
    return float(np.log(mean / max(1 - mean, SMALLEST_MEAN) if loss is Loss.LOGISTIC else mean))
