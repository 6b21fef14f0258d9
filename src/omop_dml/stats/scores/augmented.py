"""Weighting together with an outcome model: AIPW, TMLE, the interactive model and its IV form."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.effect import Among, Effect, Estimand, Estimate, NotEstimable, Status
from omop_dml.stats.leftover import find_leftover
from omop_dml.stats.nuisances import CrossFit, Models, Nuisance
from omop_dml.stats.regression import recalibrate, regress
from omop_dml.stats.sample import ARMS, Sample, in_own_arm
from omop_dml.stats.scores.contrasts import Means, contrasts
from omop_dml.stats.scores.weighting import check_overlap, propensities

TEXTBOOK_CLIP = 0.01
TMLE_MARGIN = 5e-4  # keeps a prediction inside the outcome's range
MIN_FIRST_STAGE_F = 10


class Weighting(NamedTuple):
    leverage: np.ndarray  # [arm, row]: each arm's sums to about 1
    share: np.ndarray


class Predictions(NamedTuple):
    """Means `[arm, row]`. Errors come from the first, as a model's own residuals are too small."""

    held_out: np.ndarray
    best: np.ndarray


def aipw(sample: Sample, models: Models, among: Among = Among.EVERYONE) -> list[Estimate]:
    weighting = _normalised(_weighting(sample, propensities(sample, models), among))
    predictions = _calibrated(sample, models, models[Nuisance.OUTCOME], sample.outcome)
    means = _augmented(sample, sample.outcome, weighting, predictions)
    return contrasts(sample, means.floored(sample, weighting.leverage, predictions.held_out))


def tmle(sample: Sample, models: Models) -> list[Estimate]:
    """Each arm's predictions are shifted in log odds until its weighted residuals sum to zero."""
    weighting = _normalised(_weighting(sample, propensities(sample, models), Among.EVERYONE))
    predictions = _calibrated(sample, models, models[Nuisance.OUTCOME], sample.outcome)
    known = sample.outcome[sample.weight > 0]
    low, span = known.min(), np.ptp(known)
    margin = 1e-12 if sample.binary else TMLE_MARGIN
    start = logit(np.clip((predictions.best - low) / span, margin, 1 - margin))
    y, size = (sample.outcome - low) / span, sample.at_risk.sum()
    targeted = [regress(y, size * weighting.leverage[a], (), (), start[a]).mean for a in (0, 1)]
    means = _augmented(sample, sample.outcome, weighting, predictions)
    means = means.floored(sample, weighting.leverage, predictions.held_out)
    return contrasts(sample, means._replace(values=low + span * (targeted @ weighting.share)))


def interactive(
    sample: Sample, models: Models, among: Among = Among.EVERYONE, cross_fit: bool = True
) -> list[Estimate]:
    [means] = _by_arm(sample, models, among, cross_fit, {Nuisance.OUTCOME_BY_ARM: sample.outcome})
    estimates = contrasts(sample, means)
    return sorted(estimates, key=lambda e: e.effect.estimand != Estimand.RISK_DIFFERENCE)


def complier_effect(sample: Sample, models: Models) -> list[Estimate]:
    """The instrument's effect on the outcome, over its effect on taking the treatment."""
    assert sample.uptake is not None
    responses = {Nuisance.OUTCOME_BY_ARM: sample.outcome, Nuisance.UPTAKE_BY_ARM: sample.uptake}
    (on_outcome, outcome_error), (on_uptake, uptake_error) = (
        (means.values[1] - means.values[0], means.influence[1] - means.influence[0])
        for means in _by_arm(sample, models, Among.EVERYONE, True, responses)
    )
    moved = np.ptp(sample.uptake[sample.weight > 0]) > 0
    strength = on_uptake**2 / max(uptake_error @ uptake_error, 1e-300) * moved
    first_stage = f"the instrument moves uptake by {on_uptake:+.1%} (F = {min(strength, 1e9):.1f})"
    if strength < MIN_FIRST_STAGE_F:
        detail = f"{first_stage}, and an F of {MIN_FIRST_STAGE_F} is needed"
        raise NotEstimable(Status.WEAK_INSTRUMENT, detail)
    theta = on_outcome / on_uptake
    influence = (outcome_error - theta * uptake_error) / on_uptake
    estimand = Estimand.RISK_DIFFERENCE if sample.binary else Estimand.MEAN_DIFFERENCE
    effect = Effect.wald(estimand, theta, float(np.linalg.norm(influence)), detail=first_stage)
    share = sample.at_risk / sample.at_risk.sum() + uptake_error / on_uptake
    return [Estimate(effect, influence, share)]


def _by_arm(
    sample: Sample,
    models: Models,
    among: Among,
    cross_fit: bool,
    responses: dict[Nuisance, np.ndarray],
) -> list[Means]:
    """The textbook estimator takes a learner's predictions as they are. A lasso's are too flat."""
    treatment_model = models[Nuisance.PROPENSITY]
    if treatment_model.is_lasso:
        weighting = _normalised(_weighting(sample, propensities(sample, models), among))
    else:
        check_overlap(sample, models)
        chance = expit(treatment_model.predictions(cross_fit))
        chance = np.clip(chance, TEXTBOOK_CLIP, 1 - TEXTBOOK_CLIP)
        weighting = _weighting(sample, np.array([1 - chance, chance]), among)
    found = []
    for nuisance, y in responses.items():
        model = models[nuisance]
        if model.is_lasso:
            predictions = _calibrated(sample, models, model, y)
        else:
            predictions = Predictions(*[model.mean(model.predictions(cross_fit))] * 2)
        means = _augmented(sample, y, weighting, predictions)
        if model.is_lasso and sample.uptake is None:
            means = means.floored(sample, weighting.leverage, predictions.held_out)
        found.append(means)
    return found


def _weighting(sample: Sample, chances: np.ndarray, among: Among) -> Weighting:
    t = sample.treatment
    members, tilt = sample.at_risk * 1.0, 1.0
    if among is Among.TREATED:
        members, tilt = members * t, chances[1]
    leverage = sample.weight * (t == ARMS) * tilt / chances
    return Weighting(leverage / members.sum(), members / members.sum())


def _normalised(weighting: Weighting) -> Weighting:
    """Each arm stands for everyone. A score that has fitted noise would let it stand for fewer."""
    leverage, share = weighting
    return Weighting(leverage / leverage.sum(axis=1, keepdims=True), share)


def _calibrated(sample: Sample, models: Models, model: CrossFit, y: np.ndarray) -> Predictions:
    """Refitted on the arm and on the expected treatment score, where a lasso's error does harm."""
    t, weight, logistic = sample.treatment, sample.weight, model.logistic
    log_odds = models[Nuisance.PROPENSITY].closest
    score = find_leftover(sample.comparison.design, t, sample.at_risk, log_odds).score
    a = recalibrate(y, weight, in_own_arm(model.out_of_fold, t), score, t, logistic=logistic)
    held_out = model.mean(a[0] + a[1] * model.out_of_fold + a[2] * score + a[3] * ARMS)
    if model.averaged is None:
        return Predictions(held_out, held_out)
    b = regress(y, weight, (score, t), 1, in_own_arm(model.averaged, t), logistic).coefficients
    return Predictions(held_out, model.mean(model.averaged + b[0] + b[1] * score + b[2] * ARMS))


def _augmented(
    sample: Sample, y: np.ndarray, weighting: Weighting, predictions: Predictions
) -> Means:
    leverage, share = weighting
    held_out, best = (share * means + leverage * (y - means) for means in predictions)
    influence = held_out - np.outer(held_out.sum(axis=1), share)
    residual = y - in_own_arm(predictions.held_out, sample.treatment)
    return Means(best.sum(axis=1), influence, share, leverage, residual)
