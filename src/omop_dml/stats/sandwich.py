"""A floor for sandwich errors, which few events or a few heavy weights can make far too small."""

import numpy as np

from omop_dml.stats.sample import Sample


def shortfall(sample: Sample, leverage: np.ndarray, risk: np.ndarray) -> float:
    """How far the observed variance of `leverage @ (y - risk)` is under what `risk` implies."""
    if not sample.binary:
        return 0.0
    y, weight = sample.outcome, sample.weight
    # Censoring weights differ by arm, and are lower for events, which end follow-up sooner.
    cell = (2 * sample.treatment + y).astype(int)
    typical = (np.bincount(cell, weight**2) / np.bincount(cell, weight)).reshape(2, 2)[cell // 2]
    inflation = risk * typical[:, 0] + (1 - risk) * typical[:, 1]
    expected = risk * (1 - risk) * inflation / np.where(weight, weight, 1)
    return max(float(leverage**2 @ (expected - (y - risk) ** 2)), 0.0)
