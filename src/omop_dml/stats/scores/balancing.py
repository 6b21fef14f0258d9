"""The last step of Offset-DML and of the partially linear model: balance what the lasso left."""

import numpy as np

from omop_dml.stats.leftover import Leftover
from omop_dml.stats.regression import ridge_residual
from omop_dml.stats.sample import Sample


def balanced(
    sample: Sample,
    d: np.ndarray,
    weight: np.ndarray,
    leftover: Leftover,
    group: np.ndarray,
    spared: np.ndarray | None = None,
) -> np.ndarray:
    """The treatment residual d, made nearly unrelated to every covariate within each group.

    A covariate that may still sway treatment is balanced harder: its ridge strength runs from 12
    down to 0.2, and is 4 where the data say nothing either way.
    """
    strength = 1 / (1 / 12 + 5 * leftover.chance)
    z = np.zeros(len(d))
    for rows in group == np.unique(group[weight > 0])[:, None]:
        left = ridge_residual(
            sample.comparison.design, weight * rows, d, strength, leftover.score, spared
        )
        z[rows] = left[rows]
    return z
