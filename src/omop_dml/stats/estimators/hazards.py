"""Hazard ratios: Cox models on the arm alone, and `hazard = h0(t) exp(theta * T + r(X))` by DML."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from omop_dml.stats.diagnostics.overlap import require_overlap
from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.balancing import balanced, offset_and_groups
from omop_dml.stats.estimators.matching import match, stratify
from omop_dml.stats.estimators.weighting import check_overlap, weigh
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import find_residual_confounding
from omop_dml.stats.sample import Sample
from omop_dml.stats.settings import CALIPER, STRATA, Limits
from omop_dml.stats.solvers.cox import CoxFit, RiskSets, cox
from omop_dml.stats.solvers.regression import FLAT, LOG_OR_PRECISION, WIDEST_LOG_RATIO, recalibrate

THETA_UPDATES = 2  # theta hardly moves, so its own part in the residual settles at once


def cox_crude(sample: Sample, models: Models) -> list[Estimate]:
    fit = _on_arm(sample)
    return [_estimate(fit, fit.inverse, sample.weight)]


def cox_iptw(sample: Sample, models: Models, limits: Limits | None = None) -> list[Estimate]:
    weighted = weigh(sample, models, limits=limits, closely=True)
    fit = _on_arm(replace(weighted.kept, weight=weighted.weights))
    variance = fit.influence @ fit.influence
    if models[Nuisance.PROPENSITY].is_lasso or weighted.kept.has_few_events:
        variance = max(variance, fit.fitted_variance)
    return [weighted.noted_in(_estimate(fit, variance, weighted.weights))]


def cox_matched(sample: Sample, models: Models, caliper: float = CALIPER) -> list[Estimate]:
    rows = matched(sample, models, caliper)
    [estimate] = cox_crude(sample.among(rows), models)
    return [replace(estimate, rows=rows)]


def matched(sample: Sample, models: Models, caliper: float) -> np.ndarray:
    score, rows = _score(sample, models), sample.at_risk.copy()
    width, seed = caliper * score[rows].std(ddof=1), models.fitter.seed + models.fitter.repeat
    rows[rows] = match(score[rows], sample.treatment[rows], width, seed)
    if not rows.any():
        raise NotEstimable(Status.NO_OVERLAP, "nobody has a match within the caliper")
    return rows


def cox_stratified(sample: Sample, models: Models, strata: int = STRATA.default) -> list[Estimate]:
    stratum = stratify(_score(sample, models), sample.at_risk, strata)
    fit, cell = _on_arm(sample, stratum), 2 * stratum + sample.treatment.astype(int)
    sizes = np.bincount(cell, sample.weight, 2 * strata).reshape(-1, 2)
    compared = sizes.sum(axis=1, keepdims=True) * sizes.all(axis=1, keepdims=True)
    implied = (compared / np.maximum(sizes, 1)).ravel()[cell] * sample.weight
    return [_estimate(fit, fit.inverse, implied)]


def hazard_dml(sample: Sample, models: Models) -> list[Estimate]:
    """The steps of `offset_dml`, with expected events in place of the risk."""
    t, sets = sample.treatment, _risk_sets(sample)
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
    estimate = _estimate(fit, variance, implied=fit.pull * (2 * t - 1))
    theta = fit.coefficients[-1]
    difference = fit.expected * np.exp(-theta * t) * np.expm1(theta)
    residuals = np.array([z, sample.outcome - fit.expected + difference * z])
    return [replace(estimate, residuals=residuals)]


def _risk_in_usual_follow_up(sample: Sample, fit: CoxFit) -> np.ndarray:
    """Each row's chance of an event, were it followed as long as its arm's non-cases are.

    A row's own expected events end with its event, and as a ridge's weights would carry that into
    the residual.
    """
    rate, arm = np.exp(fit.log_rate), sample.treatment.astype(int)
    non_cases = sample.weight * (1 - sample.outcome) + FLAT
    usual_hazard = np.bincount(arm, non_cases * fit.expected / rate) / np.bincount(arm, non_cases)
    return -np.expm1(-rate * usual_hazard[arm])


def _score(sample: Sample, models: Models) -> np.ndarray:
    check_overlap(sample, models)
    model, design = models[Nuisance.PROPENSITY], sample.comparison.design
    if model.coefficients is None:
        return model.closest
    # The solver's own rounding depends on the arm, and would split equal scores by it.
    return design.times(model.coefficients * design.scale)


def _risk_sets(sample: Sample, strata: np.ndarray | int = 0) -> RiskSets:
    assert sample.day is not None
    return RiskSets(sample.day, sample.outcome, sample.weight, strata)


def _on_arm(sample: Sample, strata: np.ndarray | int = 0) -> CoxFit:
    sample.require_outcomes()
    return cox(_risk_sets(sample, strata), (sample.treatment,), FLAT)


def _estimate(fit: CoxFit, variance: float, implied: np.ndarray) -> Estimate:
    theta = fit.coefficients[-1]
    if abs(theta) > WIDEST_LOG_RATIO or variance > WIDEST_LOG_RATIO**2:
        detail = "one arm has no event at a time when the other is at risk beside it"
        raise NotEstimable(Status.NO_SOLUTION, detail)
    effect = Effect.wald(Estimand.LOG_HAZARD_RATIO, theta, np.sqrt(variance))
    return Estimate(effect, fit.influence, implied=implied)
