"""What a treatment model has probably missed: covariates too rare or weak for it to pick up."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.design.columns import Design
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.sample import Comparison, Sample
from omop_dml.stats.solvers.regression import FLAT, regress

# The prior: this share of the covariates has an effect left, of this variance in log odds.
PRIOR_CHANCE, PRIOR_VARIANCE = 0.03, 0.3
# How far the data may move that prior's scale from 1: a standard deviation, and the bounds.
SCALE_SD, SCALES = 0.7, (0.0, 1.5)


@dataclass(frozen=True)
class ResidualConfounding:
    """From each covariate's posterior effect on treatment, taken one at a time."""

    chance: np.ndarray  # that it has one left
    # Each row's expected log odds of treatment, centred: the model's, plus these effects.
    score: np.ndarray
    scale: float  # see `missed_scale`


def find_residual_confounding(sample: Sample, log_odds: np.ndarray) -> ResidualConfounding:
    """The outcome must stay out of this, or the score would carry it into the estimate."""
    design, at_risk = sample.comparison.design, sample.at_risk
    # A measured value has little noise beside what its model misses, so it is balanced in full.
    scale = sample.comparison.missed_scale if sample.binary else 1.0
    chance, missed = _missed(design, sample.treatment, at_risk, log_odds)
    score = log_odds + scale * missed
    return ResidualConfounding(chance, score - score[at_risk].mean(), scale)


def with_missed(comparison: Comparison, rows: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """The log odds of treatment, with the effects that the model is expected to have missed."""
    t = comparison.treatment
    missed = _missed(comparison.design, t, rows, log_odds)[1]
    # Taken one at a time, the effects of covariates that go together overshoot. So they get at
    # most half the slope that fits them best.
    best = regress(t, rows, (missed,), FLAT, log_odds).coefficients[-1]
    log_odds = log_odds + np.clip(best / 2, 0, 1) * missed
    return log_odds + regress(t, rows, (), (), log_odds).coefficients[0]


def missed_scale(comparison: Comparison, by_fold: np.ndarray, fold: np.ndarray) -> float:
    """How much of what the prior expects a treatment model has really missed.

    It is the slope with which the missed effects predict the treatment of persons who had no part
    in them. Near 0, to balance what the lasso left out would only add noise.
    """
    t, held_out, missed = comparison.treatment, *np.zeros((2, len(fold)))
    with suppress(NotEstimable):
        for k, log_odds in enumerate(by_fold):
            is_out, found = fold == k, _missed(comparison.design, t, fold != k, log_odds)[1]
            held_out[is_out], missed[is_out] = log_odds[is_out], found[is_out] - found.mean()
        fit = regress(t, np.ones(len(t)), (held_out, missed), (1, SCALE_SD**-2), held_out + missed)
        return float(np.clip(1 + fit.coefficients[-1], *SCALES))
    return 1.0


def _missed(
    design: Design, treatment: np.ndarray, rows: np.ndarray, log_odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    fitted = regress(treatment, rows, (), (), log_odds).mean
    chance, effects, _ = posterior(
        design, rows * (treatment - fitted), rows * fitted * (1 - fitted)
    )
    return chance, design.times(effects)


def posterior(design: Design, residual: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each covariate's chance of an effect, its expected effect, and that per unit of evidence."""
    evidence = design.transposed_times(residual)
    variance = 1 / (design.information(weight) + 1 / PRIOR_VARIANCE)
    log_bayes_factor = (evidence**2 * variance + np.log(variance / PRIOR_VARIANCE)) / 2
    chance = expit(logit(PRIOR_CHANCE) + log_bayes_factor)
    return chance, chance * evidence * variance, chance * variance
