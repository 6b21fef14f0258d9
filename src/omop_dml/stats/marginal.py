"""Estimators of each arm's risk, had everyone taken that arm's drug. See docs/methods.md."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.effect import Effect, Estimand, NotEstimable, Status
from omop_dml.stats.nuisances import Nuisance, Nuisances, Sample
from omop_dml.stats.overlap import require_overlap
from omop_dml.stats.regression import balancing_correction, recalibrate

ESTIMANDS = (Estimand.MARGINAL_LOG_OR, Estimand.RISK_DIFFERENCE, Estimand.LOG_RISK_RATIO)
MAX_PREFERENCE_LOG_ODDS = logit(0.99)


class Risk(NamedTuple):
    value: float
    influence: np.ndarray  # each person's share of the error


def crude(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    return _weighted_contrasts(sample, np.ones((2, 1)))


def iptw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    return _weighted_contrasts(sample, 1 / _fitted_chances(sample, nuisances))


def stabilized_iptw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    treated = sample.treatment[sample.at_risk].mean()
    shares = np.array([[1 - treated], [treated]])
    return _weighted_contrasts(sample, shares / _fitted_chances(sample, nuisances))


def aipw(sample: Sample, nuisances: Nuisances) -> list[Effect]:
    t, y, weight, at_risk = sample.treatment, sample.outcome, sample.weight, sample.at_risk
    outcome_model, raw_e = nuisances[Nuisance.OUTCOME], nuisances[Nuisance.PROPENSITY].out_of_fold
    raw_r = outcome_model.out_of_fold

    a = recalibrate(y, weight, np.where(t == 1, raw_r[1], raw_r[0]), raw_e, t)
    b = recalibrate(t, at_risk, raw_e, raw_r[0])
    logit_e = b[0] + b[1] * raw_e + b[2] * raw_r[0]
    require_overlap(logit_e, t, at_risk)

    risks = []
    for arm, chance in enumerate(_chances(sample, logit_e)):
        in_arm = weight * (t == arm)
        recalibrated = expit(a[0] + a[1] * raw_r[arm] + a[2] * raw_e + a[3] * arm)
        # Adjust the arm's weights until it resembles everyone, most where the risk is uncertain.
        variance = recalibrated * (1 - recalibrated)
        imbalance = variance * (at_risk - in_arm / chance)
        correction = balancing_correction(sample.comparison.design, variance * in_arm, imbalance)
        predicted = expit(outcome_model.averaged[arm])
        terms = at_risk * predicted + in_arm * (1 / chance + correction) * (y - predicted)
        risk = terms.sum() / at_risk.sum()
        risks.append(Risk(risk, (terms - risk * at_risk) / at_risk.sum()))
    return _contrasts(*risks)


def _fitted_chances(sample: Sample, nuisances: Nuisances) -> np.ndarray:
    model, t = nuisances[Nuisance.PROPENSITY], sample.treatment
    intercept, slope = recalibrate(t, sample.at_risk, model.out_of_fold)
    require_overlap(intercept + slope * model.out_of_fold, t, sample.at_risk)
    intercept, slope = recalibrate(t, sample.at_risk, model.in_sample)
    return _chances(sample, intercept + slope * model.in_sample)


def _chances(sample: Sample, log_odds: np.ndarray) -> np.ndarray:
    """`[arm, row]`. The bound follows the arms' sizes, so a rare treatment is not cut short."""
    level = logit(sample.treatment[sample.at_risk].mean())
    bounded = np.clip(log_odds, level - MAX_PREFERENCE_LOG_ODDS, level + MAX_PREFERENCE_LOG_ODDS)
    return expit(np.array([-bounded, bounded]))


def _weighted_contrasts(sample: Sample, arm_weights: np.ndarray) -> list[Effect]:
    """Equal to a weighted logistic regression of Y on T, with its sandwich error."""
    risks = []
    for arm in 0, 1:
        weight = sample.weight * arm_weights[arm] * (sample.treatment == arm)
        risk = weight @ sample.outcome / weight.sum()
        risks.append(Risk(risk, weight * (sample.outcome - risk) / weight.sum()))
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
        effects.append(Effect.wald(estimand, values[0] - values[1], float(se), *risks))
    return effects
