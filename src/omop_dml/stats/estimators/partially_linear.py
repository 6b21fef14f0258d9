"""The partially linear model: theta in `E(Y | T, X) = theta * T + g(X)`."""

import numpy as np
from scipy.special import expit

from omop_dml.stats.diagnostics.sensitivity import confounding_scale
from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.balancing import ROW_INFORMATION, balanced
from omop_dml.stats.estimators.sandwich import floored_error, shortfall
from omop_dml.stats.estimators.weighting import check_overlap
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import CrossFit
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import find_residual_confounding
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.regression import FLAT, regress


def partially_linear(sample: Sample, models: Models, iv_type: bool = False) -> list[Estimate]:
    """With d = T - m, the score is `d (Y - l - theta d)`, or IV-type `d (Y - g - theta T)`."""
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    treatment_model, outcome_model = models[Nuisance.PROPENSITY], models[Nuisance.OUTCOME_MEAN]
    recalibrated = check_overlap(sample, models)
    m = expit(recalibrated if treatment_model.is_lasso else treatment_model.out_of_fold)
    d = t - m
    z, score = d, None
    if outcome_model.averaged is not None:
        missed = find_residual_confounding(sample, treatment_model.closest)
        z = balanced(sample, d, ROW_INFORMATION, missed, np.zeros(len(t), int))
        score = missed.score
        # A lasso of Y on X alone would fit some of theta * d, and so pull a large theta to zero.
        held_out, averaged = (
            np.average(outcome_model.mean(by_arm), axis=0, weights=[1 - m, m])
            for by_arm in (outcome_model.out_of_fold, outcome_model.averaged)
        )
        outcome_model = CrossFit(outcome_model.fold, False, held_out, None, averaged)

    estimate = _solve(sample, outcome_model, d, z, score)
    if not iv_type:
        return [estimate]
    untreated = y - estimate.effect.estimate * t
    g = models.fit_mean(models.fitter.outcome_learner, untreated, weight, binary=False)
    return [_solve(sample, g, t, z, score)]


def _solve(
    sample: Sample, model: CrossFit, x: np.ndarray, z: np.ndarray, score: np.ndarray | None
) -> Estimate:
    """The slope of the model's residuals on x, with z as the instrument."""
    y, weight, held_out = sample.outcome, sample.weight, model.mean(model.out_of_fold)
    if (weight * z) @ x <= 0:
        raise NotEstimable(Status.NO_SOLUTION, "the covariates leave nothing of the treatment")
    if model.averaged is None or score is None:
        leverage = weight * z / ((weight * z) @ x)
        theta = leverage @ (y - held_out)
        residual = y - held_out - theta * x
    else:
        offset = model.mean(model.averaged)
        fit = regress(y, weight, (score, x), (1, FLAT), offset, logistic=False, instrument=z)
        theta, leverage = fit.coefficients[-1], fit.leverage
        residual = y - held_out - fit.predictor  # a model's own residuals are too small
    if sample.binary and abs(theta) >= 1:
        raise NotEstimable(Status.NO_SOLUTION, "too few persons: the difference came out beyond 1")
    influence, floored = leverage * residual, model.is_lasso or sample.has_few_events
    short = shortfall(sample, leverage, np.clip(y - residual, 0, 1)) if floored else 0.0
    effect = Effect.wald(
        Estimand.RISK_DIFFERENCE if sample.binary else Estimand.MEAN_DIFFERENCE,
        theta,
        floored_error(sample, influence, short),
        confounding_scale=confounding_scale(sample, leverage, residual),
    )
    return Estimate(
        effect,
        influence,
        leverage * x,
        shortfall=short,
        implied=leverage * (2 * sample.treatment - 1),
        residuals=np.array([z, residual + theta * z]),
    )
