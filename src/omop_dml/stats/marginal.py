"""Estimators of each arm's risk, had everyone taken that arm's drug. See docs/methods.md."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.effect import Effect, Estimand, NotEstimable, Status
from omop_dml.stats.nuisances import Nuisance, Nuisances, Sample
from omop_dml.stats.overlap import require_overlap
from omop_dml.stats.regression import recalibrate

ESTIMANDS = (Estimand.MARGINAL_LOG_OR, Estimand.RISK_DIFFERENCE, Estimand.LOG_RISK_RATIO)
MAX_PREFERENCE_LOG_ODDS = logit(0.99)


class Risk(NamedTuple):
    value: float
    influence: np.ndarray  # each person's share of the error


def crude(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    return _weighted_contrasts(sample, np.ones((2, 1)))


def iptw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    return _weighted_contrasts(sample, 1 / _chances(sample, nuisances))


def stabilized_iptw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    treated = sample.treatment[sample.at_risk].mean()
    shares = np.array([[1 - treated], [treated]])
    return _weighted_contrasts(sample, shares / _chances(sample, nuisances))


def aipw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    model, t, y = nuisances[Nuisance.OUTCOME], sample.treatment, sample.outcome
    at_risk, arms = sample.at_risk, np.array([[0], [1]])
    weights = sample.weight * (t == arms) / _chances(sample, nuisances)
    # Each arm stands for everyone. A score that has fitted noise would let it stand for fewer.
    weights *= at_risk.sum() / weights.sum(axis=1, keepdims=True)

    def terms(log_odds: np.ndarray) -> np.ndarray:
        """`[arm, row]`, each arm's summing to its risk."""
        return (at_risk * expit(log_odds) + weights * (y - expit(log_odds))) / at_risk.sum()

    own_arm = np.where(t == 1, model.out_of_fold[1], model.out_of_fold[0])
    intercept, slope, theta = recalibrate(y, sample.weight, own_arm, t)
    held_out = terms(intercept + slope * model.out_of_fold + theta * arms)
    risks = (held_out if model.averaged is None else terms(model.averaged)).sum(axis=1)
    # The error is always out of fold, since a model's own residuals are too small.
    influence = held_out - np.outer(held_out.sum(axis=1), at_risk) / at_risk.sum()
    return _contrasts(*map(Risk, risks.tolist(), influence))


def _chances(sample: Sample, nuisances: Nuisances) -> np.ndarray:
    """`[arm, row]`: the chance of each arm, with the lasso's shrinkage undone."""
    model, t, at_risk = nuisances[Nuisance.PROPENSITY], sample.treatment, sample.at_risk

    def recalibrated(log_odds: np.ndarray) -> np.ndarray:
        intercept, slope = recalibrate(t, at_risk, log_odds)
        return intercept + slope * log_odds

    require_overlap(recalibrated(model.out_of_fold), t, at_risk)
    # The bound follows the arms' sizes, so that a rare treatment is not cut short.
    level, reach = logit(t[at_risk].mean()), MAX_PREFERENCE_LOG_ODDS
    log_odds = recalibrated(model.out_of_fold if model.in_sample is None else model.in_sample)
    log_odds = np.clip(log_odds, level - reach, level + reach)
    return expit(np.array([-log_odds, log_odds]))


def _weighted_contrasts(sample: Sample, arm_weights: np.ndarray) -> list[Effect]:
    """Equal to a weighted logistic regression of Y on T, with its sandwich error."""
    risks = []
    for arm in 0, 1:
        weight = sample.weight * arm_weights[arm] * (sample.treatment == arm)
        risk = weight @ sample.outcome / weight.sum()
        risks.append(Risk(float(risk), weight * (sample.outcome - risk) / weight.sum()))
    return _contrasts(*risks)


def _contrasts(comparator: Risk, target: Risk) -> list[Effect]:
    risks = np.array([target.value, comparator.value])
    if not ((risks > 0) & (risks < 1)).all():
        raise NotEstimable(Status.NO_SOLUTION, "too few events: a risk came out beyond 0 or 1")
    scales = [  # each scale's values and derivatives, for the delta method
        (logit(risks), 1 / (risks * (1 - risks))),
        (risks, np.ones(2)),
        (np.log(risks), 1 / risks),
    ]
    effects = []
    for estimand, (values, slopes) in zip(ESTIMANDS, scales, strict=True):
        se = np.linalg.norm(slopes[0] * target.influence - slopes[1] * comparator.influence)
        effect = Effect.wald(estimand, values[0] - values[1], float(se))
        effects.append(replace(effect, target_risk=target.value, comparator_risk=comparator.value))
    return effects
