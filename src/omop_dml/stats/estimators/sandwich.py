"""A floor for sandwich errors, which few events or a few heavy weights can make far too small."""

import numpy as np

from omop_dml.stats.sample import Sample


def shortfall(sample: Sample, leverage: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """How far each row's part in the variance of `leverage @ (y - risk)` is under what `risk`
    implies. Only sums over many rows mean anything.
    """
    if not sample.binary:
        return np.zeros_like(leverage)
    y, weight = sample.outcome, sample.weight
    # Censoring weights differ by arm, and are lower for events, which end follow-up sooner.
    cell = (2 * sample.treatment + y).astype(int)
    typical = (np.bincount(cell, weight**2) / np.bincount(cell, weight)).reshape(2, 2)[cell // 2]
    inflation = risk * typical[:, 0] + (1 - risk) * typical[:, 1]
    expected = risk * (1 - risk) * inflation / np.where(weight, weight, 1)
    return leverage**2 * (expected - (y - risk) ** 2)


def floored_error(sample: Sample, influence: np.ndarray, shortfall: np.ndarray | float) -> float:
    """The sandwich error, with each arm's shortfall made up."""
    by_arm = np.bincount(sample.treatment.astype(int), shortfall * np.ones(len(influence)))
    return float(np.sqrt(influence @ influence + np.maximum(by_arm, 0).sum()))
