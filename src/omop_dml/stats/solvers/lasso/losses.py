"""What the solver must know of a loss outside its loop, where `kernels` has the loss itself."""

from enum import IntEnum

import numpy as np
from scipy.special import entr, logit

from omop_dml.stats.solvers.lasso import kernels


class Loss(IntEnum):
    LOGISTIC = kernels.LOGISTIC
    SQUARED = kernels.SQUARED  # half the squared error
    POISSON = kernels.POISSON  # exposure * exp(predictor) - y * predictor

    def null_model(self, mean: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercept without covariates, and a size of the loss per row to judge gains by.

        Means are kept off their bounds, since a small training set can hold one class alone.
        """
        if self is Loss.SQUARED:
            return mean, np.full_like(mean, 0.5)  # the response is standardised
        if self is Loss.POISSON:
            count = np.maximum(mean, 1e-9)
            return np.log(count / np.maximum(exposure, 1e-9)), count
        risk = np.clip(mean, 1e-9, 1 - 1e-9)
        return logit(risk), entr(risk) + entr(1 - risk)

    def variance(self, mean: float) -> float:
        return {Loss.LOGISTIC: mean * (1 - mean), Loss.SQUARED: 1.0, Loss.POISSON: mean}[self]
