"""Score tests of the products that a model lacks, all at once and without making them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from omop_dml.stats.design.columns import U1, Design, kernel


class Residuals(NamedTuple):
    """A model's, by row, and weighted."""

    values: np.ndarray
    information: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """Half as the model has it and half as seen, so that a few events make no large z."""
        dispersion = (self.values @ self.values) / self.information.sum()
        return (dispersion * self.information + self.values**2) / 2


def pair_scores(factors: sp.csc_array, residuals: Residuals) -> np.ndarray:
    """Above the diagonal, the size of z for the product of two centred columns.

    It is 0 for two that share no row, whose product adds nothing to them.
    """
    rows, r, variance = factors.tocsr(), residuals.values, residuals.variance
    mean = residuals.information @ factors / residuals.information.sum()
    sums = np.zeros((len(mean), len(mean), 2))
    _sum_pairs(rows.indptr, rows.indices, rows.data, mean, r, variance, sums)

    def centred(pairs: np.ndarray, total: float, constant: np.ndarray) -> np.ndarray:
        mixed = np.outer(pairs.diagonal(), constant)
        return pairs + mixed + mixed.T + total * np.outer(constant, constant)

    evidence = centred(sums[..., 0], r.sum(), -mean)
    z = _z(evidence, centred(sums[..., 1], variance.sum(), mean**2), variance)
    return np.triu(z * (sums[..., 1] != 0), 1)


def modifier_scores(design: Design, arm: np.ndarray, residuals: Residuals) -> np.ndarray:
    """The size of z for each centred column's product with the centred arm."""
    centred = arm - np.average(arm, weights=residuals.information)
    evidence, variance = centred * residuals.values, centred**2 * residuals.variance
    if not variance.any():
        return np.zeros(design.n_columns)
    around_mean = evidence - variance * evidence.sum() / variance.sum()
    return _z(design.transposed_times(around_mean), design.information(variance), variance)


def _z(evidence: np.ndarray, variance: np.ndarray, of_rows: np.ndarray) -> np.ndarray:
    """One further row's variance keeps rounding from making a z out of nothing."""
    return abs(evidence) / np.sqrt(np.maximum(variance, 0) + of_rows.mean())


@kernel
def _sum_pairs(
    starts: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    mean: np.ndarray,
    residual: np.ndarray,
    variance: np.ndarray,
    out: np.ndarray,
) -> None:
    """Weighted sums over rows: of each pair's product, and on the diagonal of each column alone.

    The first are of the values. The second are of their excess, by which a centred value's square
    exceeds that of the mean, and which is as sparse as they are.
    """
    excess = np.empty(len(mean))
    for i in range(len(residual)):
        end = starts[i + 1] if variance[i] else starts[i]
        own_places, own = places[starts[i] : end], values[starts[i] : end]
        for b in range(len(own)):
            j = np.uintp(own_places[b])
            excess[b] = own[b] * (own[b] - 2 * mean[j])
        for a in range(np.uintp(len(own))):
            sums, x, y = out[np.uintp(own_places[a])], residual[i] * own[a], variance[i] * excess[a]
            sums[own_places[a], 0] += x
            sums[own_places[a], 1] += y
            for b in range(a + U1, np.uintp(len(own))):
                j = np.uintp(own_places[b])
                sums[j, 0] += x * own[b]
                sums[j, 1] += y * excess[b]
