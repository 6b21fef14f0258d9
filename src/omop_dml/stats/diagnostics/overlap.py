"""Whether the arms are alike enough to be compared at all."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

from omop_dml.stats.design.columns import valued_columns
from omop_dml.stats.diagnostics.one_sided import telling
from omop_dml.stats.effect import Z_ONE_SIDED, NotEstimable, Status
from omop_dml.stats.solvers.regression import regress

MAX_CHANCE = 1e-3  # of any false alarm among all the covariates
MIN_OVERLAP = 0.1
EQUIPOISE = 0.3, 0.7


@dataclass(frozen=True)
class GiveAway:
    column: int
    above: float | None  # for a column that is not 0/1, the counts are of values above this
    target_count: int
    comparator_count: int


def find_give_aways(
    matrix: sp.csc_array, treatment: np.ndarray, is_tolerated: np.ndarray | bool = False
) -> list[GiveAway]:
    """Covariates that all but name the arm, the most telling first.

    One that `is_tolerated` counts only if, all by itself, it leaves the arms without overlap.
    """
    arms = np.column_stack([treatment, 1 - treatment]).astype(np.float32)
    sizes = arms.sum(axis=0, dtype=float)
    counts = (matrix.T @ arms).astype(float)
    cuts: dict[int, float] = {}
    for j in valued_columns(matrix):
        x = matrix[:, [j]].toarray().ravel()
        deciles = np.unique([np.quantile(x[arm == 1], np.arange(11) / 10) for arm in arms.T])
        above = np.array([arms[x > cut].sum(axis=0) for cut in deciles], float)
        best = _telling(above, sizes).argmax()
        counts[j], cuts[j] = above[best], float(deciles[best])
    correlation = _telling(counts, sizes)
    correlation[is_tolerated & (1 - correlation**2 >= MIN_OVERLAP)] = 0
    return [
        GiveAway(int(j), cuts.get(j), *map(int, counts[j]))
        for j in np.argsort(-correlation, kind="stable")[: np.count_nonzero(correlation)]
        if _chance(counts[j], sizes) * len(counts) < MAX_CHANCE
    ]


def _telling(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return telling(*np.sort(counts / sizes, axis=1).T)


def _chance(counts: np.ndarray, sizes: np.ndarray) -> float:
    from scipy.stats import fisher_exact  # slow to import, and seldom reached

    return float(fisher_exact(np.array([counts, sizes - counts], int)).pvalue)


def preference_score(log_odds: np.ndarray, treatment: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The propensity score, had the arms been of equal size."""
    return expit(log_odds - logit(np.average(treatment, weights=weight)))


def equipoise(preference: np.ndarray) -> float:
    return float(np.mean((preference >= EQUIPOISE[0]) & (preference <= EQUIPOISE[1])))


def least_equipoise(log_odds: np.ndarray, treatment: np.ndarray, among: np.ndarray) -> float:
    """A lower limit, from out-of-fold scores. With few persons a lasso shrinks every score to the
    middle, so they are taken as steep as the data allow.
    """
    fit = regress(treatment, 1.0 * among, (log_odds,), 1, log_odds)
    slope = 1 + fit.coefficients[1] + Z_ONE_SIDED * np.sqrt(fit.inverse[1, 1])
    level = regress(treatment, 1.0 * among, (), (), slope * log_odds).predictor
    share = equipoise(preference_score(level + slope * log_odds, treatment, 1.0 * among)[among])
    return max(float(share - Z_ONE_SIDED * np.sqrt(share * (1 - share) / among.sum())), 0)


def require_overlap(log_odds: np.ndarray, treatment: np.ndarray, weight: np.ndarray) -> None:
    """Refuse arms that the covariates together tell apart, though no single one does."""
    preference = preference_score(log_odds, treatment, weight)
    shared = 4 * preference * (1 - preference)
    overlap = np.mean([np.average(shared, weights=weight * (treatment == arm)) for arm in (0, 1)])
    if overlap < MIN_OVERLAP:
        raise NotEstimable(
            Status.NO_OVERLAP,
            f"the covariates together tell the arms apart (overlap {overlap:.3f}, and "
            f"{MIN_OVERLAP} is needed); choose a closer comparator or a narrower population",
        )
