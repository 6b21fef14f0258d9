"""Whether having something, or lacking it, all but names the arm."""

import numpy as np

MIN_CORRELATION = 0.5
MIN_PREVALENCE_RATIO = 8


def telling(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """From two arms' shares: the correlation with treatment if they were of one size, or 0 where it
    is harmless. A strong confounder is, while both arms have people with it and people without it.
    """
    mean = (low + high) / 2
    correlation = (high - low) / 2 / np.sqrt(np.maximum(mean * (1 - mean), 1e-12))
    one_sided = (high >= MIN_PREVALENCE_RATIO * low) | (
        1 - low >= MIN_PREVALENCE_RATIO * (1 - high)
    )
    return np.where(one_sided & (correlation >= MIN_CORRELATION - 1e-9), correlation, 0)
