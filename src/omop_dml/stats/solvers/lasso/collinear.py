"""A joint Newton step for a few collinear columns, on which coordinate descent zigzags."""

import numpy as np

from omop_dml.stats.design.columns import Design


def joint_step(
    design: Design,
    chosen: np.ndarray,
    coefficients: np.ndarray,
    penalties: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
) -> np.ndarray:
    """The change of `[column, fit]`, intercept last, that is best if no sign is to flip.

    `penalties` is `[column, fit]`; `weights` and `residuals` are `[row, fit]`.
    """
    units = np.arange(design.n_columns) == chosen[:, None]
    block = np.array([*map(design.times, units), np.ones(design.n_rows)])
    places = np.r_[chosen, -1]
    steps = np.zeros_like(coefficients)
    for fit in range(coefficients.shape[1]):
        current, cost = coefficients[places, fit], np.r_[penalties[chosen, fit], 0]
        free = (current != 0) | (cost == 0)
        columns, current, cost = block[free], current[free], cost[free]
        curvature = (columns * weights[:, fit]) @ columns.T
        curvature += np.diag(1e-10 * curvature.diagonal() + 1e-12)  # for exact duplicates
        step = np.linalg.solve(curvature, columns @ residuals[:, fit] - cost * np.sign(current))
        flips = (current * (current + step) < 0) & (cost > 0)
        steps[places[free], fit] = step * np.min(-current[flips] / step[flips], initial=1)
    return steps
