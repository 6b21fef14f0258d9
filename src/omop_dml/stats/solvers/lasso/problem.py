"""What the solver is asked: the data, the penalty, and which fits to run on which rows."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from omop_dml.stats.design.columns import Design
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.near_duplicates import NearDuplicates

BARRED = 1e15  # the penalty of a column that is constant in a fit's rows


@dataclass(frozen=True)
class Plan:
    """Rows come in cells (folds, usually). A fit trains on some cells and is scored on others."""

    training: np.ndarray  # [cell, fit]
    validation: np.ndarray  # [model, cell, fit]: the held-out losses that tune each wanted model
    models: np.ndarray  # the fit that is each wanted model

    @classmethod
    def cross_validation(cls, training: np.ndarray, testing: np.ndarray) -> "Plan":
        """One model on every cell, tuned on splits given as `[cell, split]` masks."""
        everything = np.ones((len(training), 1), bool)
        validation = np.hstack([testing, ~everything])[None]
        return cls(np.hstack([training, everything]), validation, np.array([training.shape[1]]))

    @classmethod
    def cross_fitting(cls, folds: int) -> "Plan":
        """A model without each fold, and last a model on all of them.

        Model k is tuned on the other folds. The fit without folds j and k serves twice: scored on
        j it tunes model k, and scored on k it tunes model j. Five folds thus take 16 fits.
        """
        omitted = [*combinations(range(folds), 1), (), *combinations(range(folds), 2)]
        training = np.array([[k not in fit for fit in omitted] for k in range(folds)])
        validation = np.zeros((folds + 1, *training.shape), bool)
        for model, own in enumerate(omitted[: folds + 1]):
            for k in set(range(folds)) - set(own):
                validation[model, k, omitted.index(tuple(sorted([*own, k])))] = True
        return cls(training, validation, np.arange(folds + 1))


@dataclass
class Problem:
    """Minimise `mean loss + alpha * sum(sd ** penalty_power * abs(coefficient))` for each fit.

    The mean and the standard deviations are weighted, and taken over the fit's own rows.
    """

    design: Design
    near_duplicates: NearDuplicates
    y: np.ndarray
    weight: np.ndarray
    cell: np.ndarray
    plan: Plan
    penalty_power: float
    unpenalised: tuple[int, ...] = ()
    loss: Loss = Loss.LOGISTIC
    exposure: np.ndarray | float = 1.0  # of the Poisson-type loss; it may be zero in some rows

    def __post_init__(self) -> None:
        self.weight = self.weight / self.weight[self.weight > 0].mean()
        training = self.plan.training
        self.cell_weights = np.bincount(self.cell, self.weight, len(training))
        self.sizes = np.maximum(self.cell_weights @ training, 1e-12)
        self.centre, self.scale = 0.0, 1.0
        if self.loss is Loss.SQUARED:  # the solver's steps and float32 want a response of size 1
            self.centre = float(np.average(self.y, weights=self.weight))
            self.scale = np.average((self.y - self.centre) ** 2, weights=self.weight) ** 0.5 or 1.0
            self.y = (self.y - self.centre) / self.scale * (self.weight > 0)
        means = (
            np.bincount(self.cell, self.weight * values, len(training)) @ training / self.sizes
            for values in (self.y, self.exposure)
        )
        self.null_intercepts, self.null_losses = self.loss.null_model(*means)

        moments = self.design.moments(self.weight, self.cell, len(training))
        mean, square = (sums @ (training / self.sizes) for sums in moments)
        variance = np.abs((square - np.square(mean, out=mean)).astype(np.float32))
        self.spreads = variance ** np.float32(self.penalty_power / 2)  # [column, fit]
        self.spreads[list(self.unpenalised)] = 0
        square *= 1e-10
        self.penalties = np.where(variance <= square, np.float32(BARRED), self.spreads)
