"""Performance measures with their Monte Carlo errors, as in Morris, White and Crowther (2019)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from omop_dml.spec.plasmode import PlasmodeSettings
from omop_dml.stats.effect import Z_95

SCENARIO = ["target", "comparator", "persons", "risk", "effect", "shared"]
ESTIMATOR = ["method", "learner", "estimand", "population"]


@dataclass(frozen=True, repr=False)
class PlasmodeResults:
    """Aggregates only. The columns are described in docs/plasmode.md."""

    settings: PlasmodeSettings
    summary: pd.DataFrame
    replicates: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        shown = [*SCENARIO, "method", "estimand", "bias", "rmse", "coverage"]
        return f"Plasmode results\n{self.summary[shown]!r}"


def summarise(replicates: pd.DataFrame) -> pd.DataFrame:
    """All but convergence are taken over the repetitions that gave an estimate."""
    error = (replicates.estimate - replicates.truth).astype(float)
    groups = replicates.assign(
        error=error,
        absolute=error.abs(),
        squared=error**2,
        covered=(error.abs() <= Z_95 * replicates.se).astype(float).where(error.notna()),
    ).groupby([*SCENARIO, *ESTIMATOR], sort=False)
    total, n = groups.size(), groups.error.count()
    convergence, coverage = n / total, groups.covered.mean()
    spread, rmse = groups.error.std(), np.sqrt(groups.squared.mean())
    measures = {
        "repetitions": total,
        "converged": n,
        "convergence": convergence,
        "convergence_mcse": np.sqrt(convergence * (1 - convergence) / total),
        "truth": groups.truth.mean(),
        "bias": groups.error.mean(),
        "bias_mcse": groups.error.sem(),
        "mean_absolute_error": groups.absolute.mean(),
        "mean_absolute_error_mcse": groups.absolute.sem(),
        "empirical_se": spread,
        "empirical_se_mcse": spread / np.sqrt(2 * (n - 1).clip(lower=1)),
        "rmse": rmse,
        "rmse_mcse": groups.squared.sem() / (2 * rmse),
        "mean_se": groups.se.mean(),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / n),
    }
    return pd.DataFrame(measures).reset_index()
