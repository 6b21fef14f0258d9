"""Balancing what a lasso left out: the last step of the estimators that have an outcome model."""

import numpy as np

from omop_dml.stats.nuisance.cross_fitting import CrossFit
from omop_dml.stats.nuisance.residual_confounding import ResidualConfounding
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.ridge import ridge_residual

# The ridge strengths were set for yes/no outcomes. A value counts as one of 28% risk would.
ROW_INFORMATION = 0.2
# The prior variance of a covariate's part in d, which is one over its ridge strength.
LEAST_VARIANCE, VARIANCE_IF_CONFOUNDER = 1 / 12, 5
# Those variances go with the scale of what the treatment model has missed, within these bounds.
BALANCING_SHARES = 0.01, 1.0


def counted(sample: Sample) -> np.ndarray:
    """Weights for missing values may enter a ridge. Those for censoring are lower for events, and
    would make its result depend on the outcome.
    """
    return sample.at_risk if sample.binary else sample.weight


def offset_and_groups(model: CrossFit, recalibrated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Balancing cancels the error of one outcome model. So where the folds' models cannot be
    averaged, it is done in each fold.
    """
    if model.averaged is None:
        return recalibrated, model.fold
    return model.averaged[0], np.zeros(len(recalibrated), int)


def balanced(
    sample: Sample,
    d: np.ndarray,
    variance: np.ndarray | float,
    missed: ResidualConfounding,
    group: np.ndarray,
    **options: np.ndarray,
) -> np.ndarray:
    """d, made nearly unrelated to every covariate within each group. See `ridge_residual`.

    A covariate that may still sway treatment is balanced harder: its ridge strength runs from 12
    down to 0.2, and is 4 where the data say nothing either way.
    """
    design, weight = sample.comparison.design, variance * counted(sample)
    variances = LEAST_VARIANCE + VARIANCE_IF_CONFOUNDER * missed.chance
    strength = 1 / (variances * np.clip(missed.scale, *BALANCING_SHARES))
    z = np.zeros(len(d))
    is_by_arm = group is sample.treatment
    for label in np.unique(group[weight > 0]):
        rows = group == label
        part = (sample.comparison.arms[int(label)].design, rows) if is_by_arm else None
        found = ridge_residual(
            design, weight * rows, d, strength, missed.score, part=part, **options
        )
        z[rows] = found if is_by_arm else found[rows]
    return z
