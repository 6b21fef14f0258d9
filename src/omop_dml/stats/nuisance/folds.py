"""Seeded division of rows into folds."""

import numpy as np


def stratified_folds(strata: np.ndarray, n_folds: int, seed: int | list[int]) -> np.ndarray:
    """Shuffle each stratum and deal it out like cards, so every fold gets its share of it."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    fold = np.empty(len(strata), np.int64)
    dealt = shuffled[np.argsort(strata[shuffled].astype(np.int8), kind="stable")]
    fold[dealt] = np.arange(len(strata)) % n_folds
    return fold
