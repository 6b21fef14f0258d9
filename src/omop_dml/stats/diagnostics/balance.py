"""How alike the arms are in each covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr

from omop_dml.errors import DataError
from omop_dml.stats.design import arrays
from omop_dml.stats.design.columns import U1, U2, kernel, valued_columns
from omop_dml.stats.design.matrices import as_sparse, fingerprints
from omop_dml.stats.sample import ARMS

MAX_SMD = 0.1


@dataclass(frozen=True)
class Balance:
    means: np.ndarray  # [arm, column], as is the next
    sds: np.ndarray
    smd: np.ndarray
    smd_variance: np.ndarray
    effective_sizes: np.ndarray  # [arm]

    @property
    def errors(self) -> np.ndarray:
        """A small arm that happens to lack a covariate shows no variance, so they have a floor."""
        return np.sqrt(np.maximum(self.smd_variance, (1 / self.effective_sizes).sum()))

    def p(self, limit: float) -> np.ndarray:
        """The chance of so large a difference if the true one were at the limit."""
        return chance_at_limit(self.smd, self.errors, limit)


def chance_at_limit(smd: Any, error: Any, limit: float) -> np.ndarray:
    return ndtr((limit - abs(smd)) / error) + ndtr((-limit - abs(smd)) / error)


def score_smd(score: np.ndarray, treatment: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """One column's SMD, and its standard error."""
    found = Scales(sp.csc_array(score[:, None] - score.mean())).balance(treatment, weights)
    return float(found.smd[0]), float(found.errors[0])


def chance_of_leftover(smd: float, error: float, before: float) -> float:
    """Of so large an SMD if there were no difference, where it lies on the side of `before`.

    Weights that were fitted to these very persons overshoot on a score that was not. That is no
    sign of confounding, and its chance is given as 1.
    """
    return float(chance_at_limit(smd, error, 0)) if smd * before > 0 else 1.0


class Scales:
    """A matrix that is ready to be weighed in many ways."""

    def __init__(self, matrix: sp.csc_array) -> None:
        self.matrix = matrix
        # A code and its group are often the same column, and are then worked out once.
        _, self._distinct, self._kind = np.unique(fingerprints(matrix), True, True)
        self._valued = np.unique(self._kind[valued_columns(matrix)])
        values = matrix[:, self._distinct[self._valued]].astype(float)
        self._values, self._squares = values.T, values.power(2).T

    def balance(self, treatment: np.ndarray, weights: np.ndarray) -> Balance:
        """A weight may be negative, as some of DML's are. Spreads then go by its size."""
        signed = weights * (treatment == ARMS)
        signed /= signed.sum(axis=1, keepdims=True)
        size = abs(signed) / (total := abs(signed).sum(axis=1, keepdims=True))
        sums, matrix = np.empty((6, len(self._distinct))), self.matrix
        _weighted_counts(matrix.indptr, matrix.indices, self._distinct, signed.T.copy(), sums)
        sums[2:4] /= total
        squares, table = sums.copy(), np.vstack([signed, size, signed**2]).T
        sums[:, self._valued] = (self._values @ table).T
        squares[:, self._valued] = (self._squares @ table).T
        means, centres, stressed = sums.reshape(3, 2, -1)
        _, mean_squares, stressed_squares = squares.reshape(3, 2, -1)

        inverse_sizes = (signed**2).sum(axis=1, keepdims=True)
        variances = np.maximum(mean_squares - centres**2, 0)
        equal = np.ptp(weights[weights != 0]) == 0
        if not equal:
            variances /= np.maximum(1 - (size**2).sum(axis=1, keepdims=True), 1e-9)
        # The floor is that of rounding. It keeps a covariate that splits the arms finite.
        pooled = np.maximum(variances.mean(axis=0), 1e-12 * mean_squares.sum(axis=0) + 1e-300)
        smd = (means[1] - means[0]) / np.sqrt(pooled)
        if equal:
            variance = inverse_sizes.sum() + smd**2 / (2 * max(np.sum(weights != 0) - 2, 1))
        else:
            of_means = stressed_squares - 2 * means * stressed + means**2 * inverse_sizes
            variance = of_means.sum(axis=0) / pooled
        found = means, np.sqrt(variances), smd, variance
        means, sds, smd, variance = (x.take(self._kind, -1) for x in found)
        return Balance(means, sds, smd, variance, 1 / inverse_sizes.ravel())


@kernel
def _weighted_counts(
    starts: np.ndarray, rows: np.ndarray, chosen: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Over each chosen column's rows: both arms' sums of the weights, their sizes and squares."""
    flat = weights.ravel()
    for place, j in enumerate(chosen):
        a = b = c = d = e = f = 0.0
        for k in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
            i = U2 * np.uintp(rows[k])
            x, y = flat[i], flat[i + U1]
            a, b, c, d, e, f = a + x, b + y, c + abs(x), d + abs(y), e + x * x, f + y * y
        out[:, place] = a, b, c, d, e, f


def covariate_balance(
    X: Any, treatment: Any, weights: Any = None, *, limit: float = MAX_SMD
) -> Any:
    """A DataFrame with a row for each column of X. `p` tests its difference against `limit`."""
    import pandas as pd

    matrix = as_sparse(X).tocsc()
    n = matrix.shape[0]
    t = arrays.binary(treatment, "treatment", n)
    weights = np.ones(n) if weights is None else arrays.numbers(weights, "weights", n)
    if not ((t == ARMS) @ weights > 0).all():
        raise DataError("Each arm needs persons, with weights that add up to more than zero.")
    found = Scales(matrix).balance(t, weights)
    columns = {"target_mean": found.means[1], "comparator_mean": found.means[0]}
    columns |= {"target_sd": found.sds[1], "comparator_sd": found.sds[0], "smd": found.smd}
    columns |= {"smd_variance": found.smd_variance, "p": found.p(limit)}
    return pd.DataFrame(columns, getattr(X, "columns", None))


def generalizability(before: Balance, after: Balance, shares: np.ndarray) -> np.ndarray:
    """Each covariate's SMD between the persons whom an estimate stands for and those it rests on.

    `shares` are the arms' parts of each, as `[before or after, arm]`.
    """
    means, variances = [], []
    for found, share in zip(
        (before, after), shares / shares.sum(axis=1, keepdims=True), strict=True
    ):
        means.append(share @ found.means)
        variances.append(share @ (found.sds**2 + (found.means - means[-1]) ** 2))
    spread = np.sqrt(np.mean(variances, axis=0))
    return np.asarray((means[0] - means[1]) / np.where(spread > 1e-9, spread, np.inf))
