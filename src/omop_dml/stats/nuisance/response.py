"""What a nuisance model is to predict, and how its predictions are judged."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit, kl_div, log_expit

from omop_dml.stats.design.products import Residuals
from omop_dml.stats.solvers.lasso.losses import Loss


class Response(NamedTuple):
    """Predictions are log odds, means or log relative rates, as the loss has them."""

    y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    loss: Loss
    exposure: np.ndarray | float = 1.0  # for a rate: the events that are expected of each row

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray, fold: np.ndarray, binary: bool) -> "Response":
        return cls(y, weight, fold, Loss.LOGISTIC if binary else Loss.SQUARED)

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """The same per unit of exposure, and the weights that then give the same fit."""
        return self.y / np.where(self.exposure, self.exposure, 1), self.weight * self.exposure

    def total_loss(self, predictions: np.ndarray) -> float:
        y = self.y
        match self.loss:
            case Loss.POISSON:
                losses = kl_div(y, self.exposure * np.exp(predictions))
            case Loss.LOGISTIC:
                losses = -log_expit(predictions * (2 * y - 1))
            case Loss.SQUARED:
                losses = (y - predictions) ** 2
        return float(self.weight @ losses)

    def explained(self, predictions: np.ndarray) -> float:
        """As a share of the deviance."""
        mean = np.average(self.y, weights=self.weight)
        if self.loss is Loss.LOGISTIC:
            null = (entr(mean) + entr(1 - mean)) * self.weight.sum()
        else:
            null = self.total_loss(np.full(len(self.y), mean if self.loss is Loss.SQUARED else 0))
        return float(1 - self.total_loss(predictions) / null) if null else np.nan

    def residuals(self, predictions: np.ndarray) -> Residuals:
        match self.loss:
            case Loss.POISSON:
                mean = variance = self.exposure * np.exp(predictions)
            case Loss.LOGISTIC:
                mean = expit(predictions)
                variance = mean * (1 - mean)
            case Loss.SQUARED:
                mean, variance = predictions, np.ones(len(predictions))
        return Residuals(self.weight * (self.y - mean), self.weight * variance)
