"""Who leaves follow-up early: a hazard from the covariates, and the weights that make up for it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.nuisance.cross_fitting import Fitter, Lasso
from omop_dml.stats.nuisance.residual_confounding import posterior
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.solvers.cox import RiskSets, cox
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.regression import FLAT, newton

MIN_LEAVERS = 20  # fewer teach a model nothing, and can do little harm
TAIL = 0.005  # scores are held within these quantiles, as they are exponentiated twice
MAX_RELATIVE_WEIGHT = 20
MAX_STAGES, LEAVERS_PER_STAGE = 5, 100
NOT_AT_RISK = 2  # a stratum of the folds, beside those who stay and those who leave


class Leaving:
    """The cumulative hazard of leaving, at a relative rate of 1. At equal rates, Kaplan-Meier's."""

    def __init__(self, day: np.ndarray, left: np.ndarray, rate: np.ndarray | None = None) -> None:
        rate = np.ones(len(day)) if rate is None else rate
        self.days, rank = np.unique(day, return_inverse=True)
        count, leaving = np.bincount(rank, left), np.bincount(rank, left * rate)
        # Someone who leaves on a day was still seen on it, so that day's events come first.
        going_on = np.r_[np.cumsum(np.bincount(rank, rate)[:0:-1])[::-1], 0]
        steps = np.log1p(leaving / np.maximum(going_on, 1e-9)) * count / np.maximum(leaving, 1e-300)
        self.hazard = np.r_[0, np.cumsum(steps)]

    def before(self, day: np.ndarray | float) -> np.ndarray:
        return self.hazard[np.searchsorted(self.days, day)]


@dataclass(frozen=True)
class Dropout:
    """One arm's model, as log relative rates for everyone in the comparison."""

    log_rate: np.ndarray  # the lasso's
    slope: float  # undoes its shrinkage
    score: np.ndarray  # with what it has probably missed; see `residual_confounding`
    # As if each had stayed to the end, since a weight must not depend on what came after.
    score_if_stayed: np.ndarray


def fit_dropout(
    fitter: Fitter, arm: int, day: np.ndarray, left: np.ndarray, at_risk: np.ndarray
) -> Dropout | None:
    """None where the covariates say nothing, out of fold, of who leaves."""
    design, rows = fitter.comparison.design, fitter.comparison.treatment == arm
    leaves, weight = 1.0 * (left & at_risk)[rows], 1.0 * at_risk[rows]
    if leaves.sum() < MIN_LEAVERS or design.n_columns == 0:
        return None
    # Prescriptions end on the same few days, and so many ties would flatten a Cox model.
    sets = RiskSets(_untied(day[rows], leaves), leaves, weight)
    of_arm = Fitter(fitter.comparison.arms[arm], fitter.seed, memo=fitter.memo)
    arm_design = of_arm.comparison.design
    fold = of_arm.folds(np.where(weight, leaves, NOT_AT_RISK))
    model = of_arm.cross_fit(
        Lasso.PLAIN, Response(leaves, weight, fold, Loss.POISSON, sets.expected())
    )
    assert model.coefficients is not None
    if not (model.explained > 0 and model.coefficients.any()):
        return None

    def clipped_and_centred(values: np.ndarray) -> np.ndarray:
        low, middle, high = np.quantile(values[rows & at_risk], [TAIL, 0.5, 1 - TAIL])
        return np.clip(values, low, high) - middle

    predictor = design.times(model.coefficients * arm_design.scale)
    log_rate = clipped_and_centred(predictor)
    slope = 1 + cox(sets, (log_rate[rows],), 1, log_rate[rows]).coefficients[0]

    rate = np.exp(log_rate[rows])
    expected = weight * sets.expected(rate)
    _, missed_effects, per_evidence = posterior(arm_design, leaves - expected, expected)
    score = predictor + design.times(missed_effects)

    # Take out what each person's own leaving has added to the evidence.
    expected_if_stayed = rate * (expected / rate).max()
    own_evidence = leaves + expected_if_stayed - expected
    if_stayed = score.copy()
    if_stayed[rows] -= own_evidence * arm_design.times(per_evidence)
    return Dropout(log_rate, slope, clipped_and_centred(score), clipped_and_centred(if_stayed))


def _untied(day: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Ranks. Of one day, those who do not leave come first, and then the others by chance."""
    return np.argsort(np.lexsort([left * (1 + np.random.default_rng(0).random(len(day))), day]))


def stayers_weights(
    day: np.ndarray, left: np.ndarray, rows: np.ndarray, model: Dropout | None
) -> np.ndarray:
    """The lasso's weights are too even, and the sick may leave early and the well late. So each
    stage of follow-up is tilted until those who come through it match those who began it.
    """
    day, left = day[rows], left[rows]
    if model is None or not left.any():
        return ~left * np.exp(Leaving(day, left).before(day))
    rate, ones = np.exp(model.log_rate[rows]), np.ones(len(day))
    tilted_by = np.array([ones, model.score_if_stayed[rows]])
    matched_on = np.array([ones, np.where(left, model.score[rows], model.score_if_stayed[rows])])
    leaving = Leaving(day, left, rate)
    stages = int(np.clip(left.sum() // LEAVERS_PER_STAGE, 1, MAX_STAGES))
    ends = np.quantile(day[left], np.arange(1, stages + 1) / stages, method="lower")
    weight, own, begun = np.ones(len(day)), leaving.before(day), 0.0
    for end in np.unique(ends):
        hazard = leaving.hazard[np.searchsorted(leaving.days, end, "right")] - begun
        share, through = np.clip((own - begun) / hazard, 0, 1), ~left | (day > end)
        weight *= _stage(weight, through, share, hazard * rate, tilted_by, matched_on)
        begun += hazard
    return weight


def _stage(
    weight: np.ndarray,
    through: np.ndarray,
    share: np.ndarray,
    hazard: np.ndarray,
    tilted_by: np.ndarray,
    matched_on: np.ndarray,
) -> np.ndarray:
    """The factor on each weight. `share` is the part of the stage for which a person is followed.

    The cap is on a whole stage's factor, or a tilt would make up for it with the events' weights.
    """
    largest = np.log(MAX_RELATIVE_WEIGHT) + np.average(hazard, weights=weight)

    def equations(tilt: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tilted = hazard + tilt @ tilted_by
        factor = through * np.exp(share * np.minimum(tilted, largest))
        slope = weight * factor * share * (tilted < largest)
        return matched_on @ (weight * (1 - factor)), matched_on * slope @ tilted_by.T, factor

    with suppress(NotEstimable):  # the cap can put a match out of reach
        return newton(equations, np.diag([FLAT, 1]))[2]
    return equations(np.zeros(2))[2]
