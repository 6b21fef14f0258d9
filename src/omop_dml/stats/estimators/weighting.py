"""Weighting by the propensity score, and the crude comparison."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.diagnostics.overlap import require_overlap
from omop_dml.stats.effect import Estimate
from omop_dml.stats.estimands import Among, EstimandPopulation
from omop_dml.stats.estimators.contrasts import Means, contrasts
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.cross_fitting import Lasso
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.nuisance.residual_confounding import with_missed
from omop_dml.stats.sample import ARM_NAMES, ARMS, Sample, in_own_arm, require_both_arms
from omop_dml.stats.settings import Limits
from omop_dml.stats.solvers.regression import recalibrate

MAX_PREFERENCE_LOG_ODDS = logit(0.99)


def crude(sample: Sample, models: Models) -> list[Estimate]:
    ones = np.ones(len(sample.weight))
    return contrasts(sample, _weighted_means(sample, ones, ones, textbook=True))


class Weighted(NamedTuple):
    kept: Sample  # without the trimmed
    weights: np.ndarray
    tilt: np.ndarray  # each row's share of the population, up to a factor
    report: dict[str, object]
    chances: np.ndarray  # [arm, row]

    def noted_in(self, estimate: Estimate) -> Estimate:
        changed = estimate.changed(**self.report)
        return replace(changed, rows=self.kept.at_risk, weights=self.weights)


def iptw(
    sample: Sample, models: Models, among: Among = Among.EVERYONE, limits: Limits | None = None
) -> list[Estimate]:
    weighted = weigh(sample, models, among, limits)
    kept = weighted.kept
    kept.require_outcomes()
    textbook = not (models[Nuisance.PROPENSITY].is_lasso or kept.has_few_events)
    means = _weighted_means(kept, weighted.weights, weighted.tilt, textbook)
    return list(map(weighted.noted_in, contrasts(kept, means)))


def weigh(
    sample: Sample,
    models: Models,
    among: Among = Among.EVERYONE,
    limits: Limits | None = None,
    *,
    closely: bool = False,
    plain_scale: bool = False,
) -> Weighted:
    """Stabilised weights, trimmed and truncated."""
    t, limits = sample.treatment, limits or Limits()
    chances = propensities(sample, models, closely=closely)
    unbounded = _recalibrated(sample, models[Nuisance.PROPENSITY].closest) if limits.trim else 0
    trimmed = sample.at_risk & (expit(-np.abs(unbounded)) < limits.trim)
    kept = sample.among(~trimmed)
    require_both_arms(t[kept.at_risk])

    tilt = {Among.EVERYONE: np.ones(len(t)), Among.TREATED: chances[1]}.get(among, chances.prod(0))
    treated = t[kept.at_risk].mean()
    stabilised = np.array([[1 - treated], [treated]]) * tilt / tilt[kept.at_risk].mean() / chances
    weights = in_own_arm(stabilised, t) * kept.at_risk
    if plain_scale:
        weights = plain_weights(chances, t, treated, among) * kept.at_risk
    truncated, weights = weights > limits.max_weight, np.minimum(weights, limits.max_weight)
    report = _report(sample, among, {"trimmed": trimmed, "truncated": truncated})
    return Weighted(kept, weights, t if among is Among.TREATED else tilt, report, chances)


def plain_weights(chances: np.ndarray, t: np.ndarray, treated: float, among: Among) -> np.ndarray:
    """On CohortMethod's scale, on which a profile likelihood depends."""
    if among is Among.OVERLAP:
        return in_own_arm(chances[::-1], t)
    tilt = chances[1] if among is Among.TREATED else 1
    return in_own_arm(np.array([[1 - treated], [treated]]) * tilt / chances, t)


def propensities(sample: Sample, models: Models, *, closely: bool = False) -> np.ndarray:
    """`[arm, row]`: the chance of each arm, with the lasso's shrinkage undone.

    `closely` adds what the default lasso left out. At a small site that bias hides in the error,
    but it does not average out over sites.
    """
    t, at_risk = sample.treatment, sample.at_risk
    check_overlap(sample, models)
    log_odds = _recalibrated(sample, models[Nuisance.PROPENSITY].closest)
    if closely and models.fitter.treatment_learner is Lasso.EXPANDED:
        log_odds = with_missed(models.fitter.comparison, at_risk, log_odds)
    # The bound follows the arms' sizes, so that a rare treatment is not cut short.
    level, reach = logit(t[at_risk].mean()), MAX_PREFERENCE_LOG_ODDS
    log_odds = np.clip(log_odds, level - reach, level + reach)
    return expit(np.array([-log_odds, log_odds]))


def check_overlap(sample: Sample, models: Models) -> np.ndarray:
    """Returns the recalibrated out-of-fold log odds that it judged by."""
    log_odds = _recalibrated(sample, models[Nuisance.PROPENSITY].out_of_fold)
    require_overlap(log_odds, sample.treatment, sample.at_risk)
    return log_odds


def _recalibrated(sample: Sample, log_odds: np.ndarray) -> np.ndarray:
    intercept, slope = recalibrate(sample.treatment, sample.at_risk, log_odds)
    return intercept + slope * log_odds


def _weighted_means(sample: Sample, weights: np.ndarray, tilt: np.ndarray, textbook: bool) -> Means:
    """Equal to a weighted regression of Y on T, with its sandwich error."""
    by_arm = sample.weight * weights * (sample.treatment == ARMS)
    by_arm /= by_arm.sum(axis=1, keepdims=True)
    values, share = by_arm @ sample.outcome, tilt * sample.at_risk
    means = Means(values, by_arm * (sample.outcome - values[:, None]), share / share.sum(), by_arm)
    return means if textbook else means.floored(sample, values)


def _report(sample: Sample, among: Among, changes: dict[str, np.ndarray]) -> dict[str, object]:
    """The fields of an effect that say how its population was changed."""
    counts = {
        f"{arm}_{change}": int(rows[sample.treatment == k].sum())
        for change, rows in changes.items()
        for k, arm in enumerate(ARM_NAMES)
    }
    made = [change for change, rows in changes.items() if rows.any()]
    words = (
        f"{counts[f'target_{change}']:,} in the target arm and "
        f"{counts[f'comparator_{change}']:,} in the comparator arm were {change}"
        for change in made
    )
    population = EstimandPopulation(among, "trimmed" in made, "truncated" in made)
    return {**counts, "population": population.label, "detail": "; ".join(words)}
