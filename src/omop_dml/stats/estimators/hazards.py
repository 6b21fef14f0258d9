"""The hazard ratio in `hazard = h0(t) exp(theta * T + r(X))`, by double machine learning."""

import numpy as np
from scipy.special import expit

from omop_dml.stats.diagnostics.overlap import require_overlap
from omop_dml.stats.effect import Effect, Estimate
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.arm_models import require_finite
from omop_dml.stats.estimators.balancing import balanced, offset_and_groups
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import find_residual_confounding
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.cox import CoxFit, RiskSets, cox
from omop_dml.stats.solvers.regression import FLAT, LOG_OR_PRECISION, recalibrate

THETA_UPDATES = 2  # theta hardly moves, so its own part in the residual settles at once


def hazard_dml(sample: Sample, models: Models) -> list[Estimate]:
    """The steps of `offset_dml`, with expected events in place of the risk."""
    assert sample.day is not None
    t, sets = sample.treatment, RiskSets(sample.day, sample.outcome, sample.weight)
    outcome_model = models[Nuisance.HAZARD]
    treatment_model = models[Nuisance.PERSON_TIME_PROPENSITY]
    raw_r, raw_m = outcome_model.out_of_fold[0], treatment_model.out_of_fold

    # Undo the lasso's shrinkage.
    time_at_risk = sample.weight * models.exposure
    recalibrated = cox(sets, (raw_r, raw_m, t), 1, raw_r)
    theta = recalibrated.coefficients[-1]
    r = recalibrated.log_rate - theta * t
    b = recalibrate(t, time_at_risk / sample.mean(time_at_risk), raw_m, raw_r)
    logit_m = b[0] + b[1] * raw_m + b[2] * raw_r
    require_overlap(logit_m, t, time_at_risk)

    # Solve the orthogonal score.
    for _ in range(THETA_UPDATES):
        d = t - expit(logit_m + theta)
        orthogonal = cox(sets, (t,), LOG_OR_PRECISION, r, instrument=d)
        theta = orthogonal.coefficients[-1]

    # Balance the covariates that the models left out, then solve again.
    risk = _risk_in_usual_follow_up(sample, orthogonal)
    offset, group = offset_and_groups(outcome_model, r)
    missed = find_residual_confounding(sample, treatment_model.closest)
    spared = d * (1 - orthogonal.expected / (risk + FLAT))
    z = balanced(sample, d, risk, missed, group, spared=spared)
    scores = (*sample.dropout_scores, missed.score)
    precision = [*(1 for _ in scores), LOG_OR_PRECISION]
    fit = cox(sets, (*scores, t), precision, offset, instrument=z)

    variance = max(fit.influence @ fit.influence, fit.fitted_variance)
    variance += LOG_OR_PRECISION * fit.inverse**2  # the prior counts as one more observation
    theta = fit.coefficients[-1]
    require_finite(theta, variance)
    effect = Effect.wald(Estimand.LOG_HAZARD_RATIO, theta, np.sqrt(variance))
    difference = fit.expected * np.exp(-theta * t) * np.expm1(theta)
    residuals = np.array([z, sample.outcome - fit.expected + difference * z])
    return [Estimate(effect, fit.influence, implied=fit.pull * (2 * t - 1), residuals=residuals)]


def _risk_in_usual_follow_up(sample: Sample, fit: CoxFit) -> np.ndarray:
    """Each row's chance of an event, were it followed as long as its arm's non-cases are.

    A row's own expected events end with its event, and as a ridge's weights would carry that into
    the residual.
    """
    rate, arm = np.exp(fit.log_rate), sample.treatment.astype(int)
    non_cases = sample.weight * (1 - sample.outcome) + FLAT
    usual_hazard = np.bincount(arm, non_cases * fit.expected / rate) / np.bincount(arm, non_cases)
    return -np.expm1(-rate * usual_hazard[arm])
