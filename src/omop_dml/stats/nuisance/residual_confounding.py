"""What a treatment model has probably missed: covariates too rare or weak for it to pick up."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.design.columns import Design
from omop_dml.stats.solvers.regression import regress

# The prior: this share of the covariates has an effect left, of this variance in log odds.
PRIOR_CHANCE, PRIOR_VARIANCE = 0.03, 0.3


@dataclass(frozen=True)
class ResidualConfounding:
    """From each covariate's posterior effect on treatment, taken one at a time."""

    chance: np.ndarray  # that it has one left
    # Each row's expected log odds of treatment, centred: the model's, plus these effects.
    score: np.ndarray


def find_residual_confounding(
    design: Design, treatment: np.ndarray, at_risk: np.ndarray, log_odds: np.ndarray
) -> ResidualConfounding:
    """The outcome must stay out of this, or the score would carry it into the estimate."""
    fitted = regress(treatment, at_risk, (), (), log_odds).mean
    chance, effects, _ = posterior(
        design, at_risk * (treatment - fitted), at_risk * fitted * (1 - fitted)
    )
    score = log_odds + design.times(effects)
    return ResidualConfounding(chance, score - score[at_risk].mean())


def posterior(design: Design, residual: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each covariate's chance of an effect, its expected effect, and that per unit of evidence."""
    evidence = design.transposed_times(residual)
    variance = 1 / (design.information(weight) + 1 / PRIOR_VARIANCE)
    log_bayes_factor = (evidence**2 * variance + np.log(variance / PRIOR_VARIANCE)) / 2
    chance = expit(logit(PRIOR_CHANCE) + log_bayes_factor)
    return chance, chance * evidence * variance, chance * variance
