"""Offset-DML: theta in `logit P(Y = 1 | T, X) = theta * T + r(X)`."""

import numpy as np
from scipy.special import expit

from omop_dml.stats.diagnostics.overlap import require_overlap
from omop_dml.stats.diagnostics.sensitivity import confounding_scale
from omop_dml.stats.effect import Effect, Estimate
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.balancing import balanced, offset_and_groups
from omop_dml.stats.estimators.sandwich import shortfall
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import CrossFit
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import find_residual_confounding
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.regression import (
    LOG_OR_PRECISION,
    Regression,
    recalibrate,
    regress,
    root,
)

DILUTION_PER_OVERFIT, MAX_DILUTION = 2, 0.25
DILUTION_UNDONE = 0.75  # in simulations, undoing all of it overshot a large theta by 2%


def offset_dml(sample: Sample, models: Models) -> list[Estimate]:
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    outcome_model, treatment_model = models[Nuisance.OUTCOME], models[Nuisance.NON_CASE_PROPENSITY]
    raw_r, raw_m = outcome_model.out_of_fold[0], treatment_model.out_of_fold

    # Undo the lasso's shrinkage.
    a = recalibrate(y, weight, raw_r, raw_m, t)
    b = recalibrate(t, weight * (1 - y), raw_m, raw_r)
    r, logit_m = a[0] + a[1] * raw_r + a[2] * raw_m, b[0] + b[1] * raw_m + b[2] * raw_r
    require_overlap(logit_m, t, weight * (1 - y))
    d, risk = _doubly_robust_residual(sample, r, logit_m, a[3])

    # Balance the covariates that the models left out, then solve again.
    offset, group = offset_and_groups(outcome_model, r)
    missed = find_residual_confounding(sample, treatment_model.closest)
    # Only among non-cases is a right m sure to balance d. That is what `spared` asks of common
    # covariates, which keeps the double robustness; for rare ones it would leak the outcome.
    spared = d * (1 - weight * (1 - y) / (1 - risk + 1e-12))
    z = balanced(sample, d, risk * (1 - risk), missed, group, spared=spared)
    fit = regress(y, weight, (missed.score, t), (1, LOG_OR_PRECISION), offset, instrument=z)

    factor = _dilution(sample, outcome_model, fit)
    leverage, residual = factor * fit.leverage, y - fit.mean
    # The prior counts as one more observation.
    variance = LOG_OR_PRECISION * (factor * fit.inverse[-1, -1]) ** 2
    variance += leverage**2 @ residual**2 + max(shortfall(sample, leverage, fit.mean).sum(), 0)
    effect = Effect.wald(
        Estimand.CONDITIONAL_LOG_OR,
        factor * fit.coefficients[-1],
        np.sqrt(variance),
        confounding_scale=confounding_scale(sample, leverage, residual),
    )
    implied = factor * fit.pull * (2 * t - 1)
    untreated = offset + fit.predictor - fit.coefficients[-1] * t
    difference = expit(untreated + fit.coefficients[-1]) - expit(untreated)
    residuals = np.array([z, residual + difference * z])
    return [Estimate(effect, leverage * residual, implied=implied, residuals=residuals)]


def _doubly_robust_residual(
    sample: Sample, r: np.ndarray, logit_m: np.ndarray, guess: float
) -> tuple[np.ndarray, np.ndarray]:
    """T - m*, and the risk, at the root of the doubly robust score."""
    t, y = sample.treatment, sample.outcome
    odds_against, m_odds_against = (np.exp(-np.clip(x, -100, 100)) for x in (r, logit_m))
    tilt = m_odds_against / (1 + odds_against)

    def residuals(theta: float) -> tuple[np.ndarray, np.ndarray]:
        """m* has the odds of m, times the risk ratio."""
        treated_against = odds_against * np.exp(-np.clip(theta, -100, 100))
        risk = 1 / (1 + np.where(t, treated_against, odds_against))
        return t - 1 / (1 + tilt * (1 + treated_against)), risk

    def score(theta: float) -> float:
        d, risk = residuals(theta)
        return float((sample.weight * d) @ (y - risk) - LOG_OR_PRECISION * theta)

    reach = 0.25
    while score(guess - reach) < 0 or score(guess + reach) > 0:
        reach *= 4
    return residuals(root(score, guess - reach, guess + reach, xtol=1e-4))


def _dilution(sample: Sample, model: CrossFit, fit: Regression) -> float:
    """By what factor the risk factors that the lasso missed have pulled theta toward zero.

    It is the variance that the fitted risks imply, over the variance that is truly left to chance.
    Residuals in sample understate that and those out of fold overstate it; their product does not.
    """
    if model.averaged is None:
        return 1.0
    held_out, n_folds = model.out_of_fold[0], model.fold.max() + 1
    trained_on = (n_folds * model.averaged[0] - held_out) / (n_folds - 1)
    inside, outside = (sample.outcome - expit(r + fit.predictor) for r in (trained_on, held_out))
    factor = sample.mean(fit.mean * (1 - fit.mean)) / sample.mean(inside * outside)
    # A lasso that no longer overfits has all the data that it needs. What is left is misfit.
    overfit = 1 - sample.mean(inside**2) / sample.mean(outside**2)
    reach = np.clip(DILUTION_PER_OVERFIT * overfit, 0, MAX_DILUTION)
    return 1 + DILUTION_UNDONE * float(np.clip(factor - 1, -reach, reach))
