"""The estimators that Du et al. (2025) compare: their Offset-DML, and Liu et al.'s HD-DML."""

import numpy as np
from scipy.special import expit

from omop_dml.stats.diagnostics.overlap import require_overlap
from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import GLMNET_POWER
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.nuisance.terms import Terms
from omop_dml.stats.sample import Sample
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.regression import FLAT, WIDEST_LOG_RATIO, regress

CALIBRATION_TOLERANCE = 1e-6  # a looser fit could stop on its way to infinity


def offset_dml_paper(sample: Sample, models: Models, cross_fit: bool = True) -> list[Estimate]:
    t, y = sample.treatment, sample.outcome
    outcome, treatment = models[Nuisance.PAPER_OUTCOME], models[Nuisance.PAPER_NON_CASE_PROPENSITY]
    require_overlap(treatment.out_of_fold, t, sample.weight * (1 - y))
    r, logit_m = outcome.predictions(cross_fit)[0], treatment.predictions(cross_fit)
    fit = regress(y, sample.weight, [t - expit(logit_m)], FLAT, r)
    if abs(fit.coefficients[-1]) > WIDEST_LOG_RATIO:
        raise NotEstimable(Status.NO_SOLUTION, "the treatment residual separates the outcomes")
    implied = fit.pull * (2 * t - 1)
    return [_estimate(fit.coefficients[-1], fit.leverage * (y - fit.mean), implied)]


def hd_dml(sample: Sample, models: Models) -> list[Estimate]:
    """Lassos are used in sample, as in the original. Other learners are cross-fitted."""
    t, y, weight, fitter = sample.treatment, sample.outcome, sample.weight, models.fitter
    first = models[Nuisance.PAPER_OUTCOME]
    r = first.closest[0]
    psi = weight * expit(-r)
    treatment = fitter.fit_treatment(weight * (1 - y) * expit(r), models.fold, GLMNET_POWER)
    require_overlap(treatment.out_of_fold, t, weight * (1 - y))
    m = expit(treatment.closest)
    found = _solve(sample, psi * (t - m), r)
    if first.is_lasso:
        tilted = y * np.exp(-found.effect.estimate * t)
        response = Response(tilted, psi * m * (1 - m), models.fold, Loss.POISSON, 1 - y)
        fit = fitter.lassos(
            response, Terms(sample.comparison), power=GLMNET_POWER, tolerance=CALIBRATION_TOLERANCE
        )[-1]
        if not fit.converged:
            raise NotEstimable(Status.NOT_CONVERGED, "the calibrating lasso's loss is unbounded")
        found = _solve(sample, psi * (t - m), fit.predictor)
    return [found.changed(treatment_fit=treatment.explained)]


def _solve(sample: Sample, d: np.ndarray, r: np.ndarray) -> Estimate:
    """The root of `sum(d * (Y exp(-theta T) - (1 - Y) exp(r)))`."""
    t, y = sample.treatment, sample.outcome
    treated_cases, others = d * y * t, d * (y * (1 - t) - (1 - y) * np.exp(r))
    total, balance = treated_cases.sum(), -others.sum()
    widest = np.exp(WIDEST_LOG_RATIO)
    if not (0 < total < balance * widest and balance < total * widest):
        raise NotEstimable(Status.NOT_CONVERGED, "the estimating equation has no root")
    influence, implied = treated_cases / total + others / balance, abs(d) * (1 - y) * np.exp(r)
    return _estimate(float(np.log(total / balance)), influence, implied)


def _estimate(theta: float, influence: np.ndarray, implied: np.ndarray) -> Estimate:
    se = float(np.linalg.norm(influence))
    return Estimate(Effect.wald(Estimand.CONDITIONAL_LOG_OR, theta, se), influence, implied=implied)
