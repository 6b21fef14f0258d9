"""Weighting together with an outcome model: AIPW, TMLE, the interactive model and its IV form."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Among, Estimand
from omop_dml.stats.estimators.balancing import ROW_INFORMATION, balanced
from omop_dml.stats.estimators.contrasts import Means, contrasts
from omop_dml.stats.estimators.weighting import check_overlap, propensities
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import CrossFit
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import (
    ResidualConfounding,
    find_residual_confounding,
)
from omop_dml.stats.sample import ARMS, Sample, in_own_arm
from omop_dml.stats.solvers.regression import recalibrate, regress

TEXTBOOK_CLIP = 0.01
TMLE_MARGIN = 5e-4  # keeps a prediction inside the outcome's range
MIN_FIRST_STAGE_F = 10


class Augmentation(NamedTuple):
    """All but `share` are `[arm, row]`."""

    share: np.ndarray  # of the population
    leverage: np.ndarray  # the weight of each residual; an arm's sum to about 1
    best: np.ndarray  # the predicted means
    held_out: np.ndarray  # errors come from these, as a model's own residuals are too small

    def means(self, sample: Sample, y: np.ndarray, floored: bool = True) -> Means:
        share, leverage = self.share, self.leverage
        held_out, best = (share * mu + leverage * (y - mu) for mu in (self.held_out, self.best))
        influence = held_out - np.outer(held_out.sum(axis=1), share)
        residual = y - in_own_arm(self.held_out, sample.treatment)
        means = Means(best.sum(axis=1), influence, share, leverage, residual)
        return means.floored(sample, self.held_out.clip(0, 1)) if floored else means


def aipw(sample: Sample, models: Models, among: Among = Among.EVERYONE) -> list[Estimate]:
    parts = _corrected(sample, models, models[Nuisance.OUTCOME], sample.outcome, among)
    return contrasts(sample, parts.means(sample, sample.outcome))


def tmle(sample: Sample, models: Models) -> list[Estimate]:
    """Each arm's predictions are shifted in log odds until its weighted residuals sum to zero."""
    parts = _corrected(sample, models, models[Nuisance.OUTCOME], sample.outcome, Among.EVERYONE)
    known = sample.outcome[sample.weight > 0]
    low, span = known.min(), np.ptp(known)
    margin = 1e-12 if sample.binary else TMLE_MARGIN
    start = logit(np.clip((parts.best - low) / span, margin, 1 - margin))
    y, size = (sample.outcome - low) / span, sample.at_risk.sum()
    targeted = [regress(y, size * parts.leverage[a], (), (), start[a]).mean for a in (0, 1)]
    means = parts.means(sample, sample.outcome)
    return contrasts(sample, means._replace(values=low + span * (targeted @ parts.share)))


def interactive(
    sample: Sample, models: Models, among: Among = Among.EVERYONE, cross_fit: bool = True
) -> list[Estimate]:
    model = models[Nuisance.OUTCOME_BY_ARM]
    parts = _as_published(sample, models, model, sample.outcome, among, cross_fit)
    floored = model.is_lasso or sample.has_few_events
    estimates = contrasts(sample, parts.means(sample, sample.outcome, floored))
    return sorted(estimates, key=lambda e: e.effect.estimand != Estimand.RISK_DIFFERENCE)


def complier_effect(sample: Sample, models: Models) -> list[Estimate]:
    """The instrument's effect on the outcome, over its effect on taking the treatment."""
    assert sample.uptake is not None

    def effect_on(nuisance: Nuisance, y: np.ndarray) -> tuple[float, np.ndarray]:
        parts = _as_published(sample, models, models[nuisance], y, Among.EVERYONE, cross_fit=True)
        means = parts.means(sample, y, floored=False)
        return means.values[1] - means.values[0], means.influence[1] - means.influence[0]

    on_outcome, outcome_error = effect_on(Nuisance.OUTCOME_BY_ARM, sample.outcome)
    on_uptake, uptake_error = effect_on(Nuisance.UPTAKE_BY_ARM, sample.uptake)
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


def _as_published(
    sample: Sample, models: Models, model: CrossFit, y: np.ndarray, among: Among, cross_fit: bool
) -> Augmentation:
    """The textbook estimator takes a learner's predictions as they are. A lasso's are too flat."""
    treatment_model = models[Nuisance.PROPENSITY]
    if model.is_lasso:
        return _corrected(sample, models, model, y, among)
    if treatment_model.is_lasso:
        chances = propensities(sample, models)
    else:
        check_overlap(sample, models)
        chance = expit(treatment_model.predictions(cross_fit))
        # A fixed bound would hold nearly everyone where a treatment is rare.
        treated = sample.treatment[sample.at_risk].mean()
        low, high = np.minimum(TEXTBOOK_CLIP, [treated / 10, (1 - treated) / 10])
        chance = np.clip(chance, low, 1 - high)
        chances = np.array([1 - chance, chance])
    share, inverse = _weighting(sample, chances, among)
    leverage, means = sample.weight * inverse, model.mean(model.predictions(cross_fit))
    return Augmentation(
        share, _normalised(leverage) if treatment_model.is_lasso else leverage, means, means
    )


def _corrected(
    sample: Sample, models: Models, model: CrossFit, y: np.ndarray, among: Among
) -> Augmentation:
    """With the predictions refitted and, for a lasso's sake, each arm balanced on what it left."""
    t, log_odds = sample.treatment, models[Nuisance.PROPENSITY].closest
    share, inverse = _weighting(sample, propensities(sample, models), among)
    missed = find_residual_confounding(sample, log_odds)
    best, held_out = _refitted(sample, model, y, missed)
    if model.is_lasso:
        inverse /= (inverse @ sample.weight)[:, None]
        variance = (held_out * (1 - held_out)).mean(axis=0) if model.logistic else ROW_INFORMATION
        both = balanced(sample, inverse.sum(axis=0), variance, missed, t, aim=variance * share)
        inverse = both * (t == ARMS)
    return Augmentation(share, _normalised(sample.weight * inverse), best, held_out)


def _weighting(sample: Sample, chances: np.ndarray, among: Among) -> tuple[np.ndarray, np.ndarray]:
    """Each row's share of the population, and `[arm, row]` the share that it stands in for."""
    members, tilt = sample.at_risk * 1.0, 1.0
    if among is Among.TREATED:
        members, tilt = members * sample.treatment, chances[1]
    return members / members.sum(), (sample.treatment == ARMS) * tilt / chances / members.sum()


def _normalised(leverage: np.ndarray) -> np.ndarray:
    """Each arm stands for everyone. A score that has fitted noise would let it stand for fewer."""
    return leverage / leverage.sum(axis=1, keepdims=True)


def _refitted(
    sample: Sample, model: CrossFit, y: np.ndarray, missed: ResidualConfounding
) -> tuple[np.ndarray, np.ndarray]:
    """On the arm and on the expected treatment score, where a model's error does harm."""
    t, weight, logistic, score = sample.treatment, sample.weight, model.logistic, missed.score
    a = recalibrate(y, weight, in_own_arm(model.out_of_fold, t), score, t, logistic=logistic)
    held_out = model.mean(a[0] + a[1] * model.out_of_fold + a[2] * score + a[3] * ARMS)
    if model.averaged is None:
        return held_out, held_out
    b = regress(y, weight, (score, t), 1, in_own_arm(model.averaged, t), logistic).coefficients
    return model.mean(model.averaged + b[0] + b[1] * score + b[2] * ARMS), held_out
