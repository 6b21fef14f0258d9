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
    mean = residuals.information @ rows / residuals.information.sum()
    excess = rows.copy()  # of a centred column's square, over the square of its mean
    excess.data *= rows.data - 2 * mean[rows.indices]
    sums = np.zeros((len(mean), len(mean), 2))
    _sum_pairs(rows.indptr, rows.indices, rows.data, excess.data, r, variance, sums)

    def with_constant(
        k: int, weight: np.ndarray, sparse: sp.csr_array, constant: np.ndarray
    ) -> np.ndarray:
        mixed = np.outer(weight @ sparse, constant)
        return sums[..., k] + mixed + mixed.T + weight.sum() * np.outer(constant, constant)

    z = _z(with_constant(0, r, rows, -mean), with_constant(1, variance, excess, mean**2), variance)
    return z * (sums[..., 1] != 0)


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
    excess: np.ndarray,
    residual: np.ndarray,
    variance: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(residual)):
        end = np.uintp(starts[i + 1] if variance[i] else starts[i])
        for a in range(np.uintp(starts[i]), end):
            sums, x, y = out[places[a]], residual[i] * values[a], variance[i] * excess[a]
            for b in range(a + U1, end):
                j = np.uintp(places[b])
                sums[j, 0] += x * values[b]
                sums[j, 1] += y * excess[b]
