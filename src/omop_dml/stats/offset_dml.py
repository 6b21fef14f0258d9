"""Offset-DML: theta in `logit P(Y = 1 | T, X) = theta * T + r(X)`. See docs/methods.md."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from omop_dml.stats.effect import Effect, Estimand, NotEstimable, Status
from omop_dml.stats.nuisances import Nuisance, Nuisances, Sample
from omop_dml.stats.overlap import require_overlap
from omop_dml.stats.regression import recalibrate, ridge_residual

WIDEST_LOG_OR = 12.0


def offset_dml(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    outcome_model = nuisances[Nuisance.OUTCOME]
    raw_r, raw_m = outcome_model.out_of_fold[0], nuisances[Nuisance.NON_CASE_PROPENSITY].out_of_fold

    # Undo the lasso's shrinkage.
    a = recalibrate(y, weight, raw_r, raw_m, t)
    b = recalibrate(t, weight * (1 - y), raw_m, raw_r)
    r, logit_m = a[0] + a[1] * raw_r + a[2] * raw_m, b[0] + b[1] * raw_m + b[2] * raw_r
    require_overlap(logit_m, t, weight * (1 - y))

    # The doubly robust score. `tilted` is m*, the chance of treatment weighted by the risk.
    logit_m_over_risk = logit_m - log_expit(r)

    def residuals(theta: float) -> tuple[np.ndarray, np.ndarray]:
        tilted = expit(logit_m_over_risk + np.log(expit(r + theta)))
        return t - tilted, expit(r + theta * t)

    def doubly_robust_score(theta: float) -> float:
        d, risk = residuals(theta)
        return float((weight * d) @ (y - risk))

    d, risk = residuals(_solve(doubly_robust_score, a[3]))

    # Balance the covariates that the models left out, then solve again. That cancels the error of
    # one outcome model, so where the folds' models cannot be averaged it is done in each fold.
    if outcome_model.averaged is None:
        offset, group = r, outcome_model.fold
    else:
        offset, group = outcome_model.averaged[0], np.zeros(len(y), int)
    # Censoring weights stay out: they are lower for events, and z must not depend on the outcome.
    z, variance = np.empty(len(y)), sample.at_risk * risk * (1 - risk)
    for rows in group == np.unique(group)[:, None]:
        z[rows] = (weight * ridge_residual(sample.comparison.design, variance * rows, d))[rows]
    offset = offset + _intercept(y, weight, offset, t)
    theta = _solve(lambda theta: z @ (y - expit(offset + theta * t)), a[3])

    se = _standard_error(sample, z, expit(offset + theta * t))
    return [Effect.wald(Estimand.CONDITIONAL_LOG_OR, theta, se)]


def _standard_error(sample: Sample, z: np.ndarray, risk: np.ndarray) -> float:
    """The score's sandwich, but no less than the model expects, since few events can mislead it."""
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    variance, untreated = risk * (1 - risk), weight * (1 - t)
    z = z - untreated * (z @ variance) / (untreated @ variance)  # the intercept was estimated too
    observed = (z * (y - risk)) ** 2

    # Censoring weights differ by arm, and are lower for events, which end follow-up sooner.
    cell = (2 * t + y).astype(int)
    typical = (np.bincount(cell, weight**2) / np.bincount(cell, weight)).reshape(2, 2)[cell // 2]
    inflation = risk * typical[:, 0] + (1 - risk) * typical[:, 1]
    expected = z**2 / np.where(weight, weight, 1) * variance * inflation
    return float(np.sqrt(max(observed.sum(), expected.sum())) / abs((z * t) @ variance))


def _intercept(y: np.ndarray, weight: np.ndarray, offset: np.ndarray, t: np.ndarray) -> float:
    """Beside T, the intercept of a logistic regression is set by the comparator arm alone."""
    untreated = t == 0
    y, weight, offset = y[untreated], weight[untreated], offset[untreated]
    return _solve(lambda intercept: weight @ (y - expit(offset + intercept)), 0.0)


def _solve(score: Callable[[float], float], guess: float) -> float:
    """The root of a falling score, looking near the guess first."""
    for reach in 0.25, 2.0, WIDEST_LOG_OR:
        try:
            return float(brentq(score, guess - reach, guess + reach, xtol=1e-8))
        except ValueError:  # no change of sign
            continue
    raise NotEstimable(Status.NO_SOLUTION, "too few events for the score to have a root")
