"""Log-likelihood curves of an effect: the form in which a site's evidence is pooled."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_simpson
from scipy.special import expit, gammaln, log_expit, logit, softmax

from omop_dml.stats.estimands import DIFFERENCES, Estimand

REACH, POINTS, STEPS_PER_POINT = math.log(100), 33, 4
NORMAL_REACH = 1000  # in standard errors
_ODDS_RATIOS = (Estimand.CONDITIONAL_LOG_OR, Estimand.MARGINAL_LOG_OR)


class Curve(NamedTuple):
    """It is cubic between the points, and straight beyond them."""

    points: np.ndarray
    values: np.ndarray
    slopes: np.ndarray

    @classmethod
    def normal(cls, estimate: float, se: float) -> "Curve":
        z = NORMAL_REACH * np.array([-1.0, 0, 1])
        return cls(estimate + z * se, -(z**2) / 2, -z / se)


def curve_of_estimate(
    estimand: str, estimate: float, se: float, events: np.ndarray, persons: np.ndarray
) -> Curve:
    """It peaks at the estimate, bends as the error says, and leans as the arms' counts make it.

    For a ratio of rates, that is the exact conditional likelihood. Counts are `[arm]`.
    """
    if estimand in DIFFERENCES:
        return Curve.normal(estimate, se)
    risk = events / persons
    variance, lean = (1 - risk * (estimand != Estimand.LOG_HAZARD_RATIO)) / events, np.ones(2)
    if estimand in _ODDS_RATIOS:
        variance, lean = 1 / (events * (1 - risk)), 1 - 2 * risk
    share = (1 - np.diff(variance**2 * lean)[0] / variance.sum() ** 2) / 2
    size = 1 / (se**2 * share * (1 - share))
    points = np.linspace(-1, 1, POINTS) * max(REACH, abs(estimate) + 2)
    log_odds = points - estimate + logit(share)
    values = size * (share * log_expit(log_odds) + (1 - share) * log_expit(-log_odds))
    return Curve(points, values - values.max(), size * (share - expit(log_odds)))


def curve_of_counts(estimand: str, events: np.ndarray, sizes: np.ndarray) -> Curve:
    """The likelihood of how the events split between the arms. Both are effective counts."""
    large = int(events[1] > events[0])
    own, other = events[large], events[1 - large]

    def surplus(share: np.ndarray) -> np.ndarray:
        return other - (own + other) * share

    return _of_split(estimand, large, own / sizes[large], sizes[1 - large] / sizes[large], surplus)


def curve_of_bounds(
    estimand: str, large: int, events: int, risk: float, expected: float, limit: int, others: range
) -> Curve:
    """From the `large` arm's events alone. With no effect the other would have `expected`, and all
    that is known of it is that its count is among `others`, all under `limit`.

    Each count within those bounds is weighed by its chance. A site where both arms are under the
    limit sends no curve, so the split is judged among those that would have been sent.
    """
    counts = np.array(others)
    totals = events + counts

    def surplus(share: np.ndarray) -> np.ndarray:
        prior = gammaln(totals) - gammaln(counts + 1)
        chances = softmax(prior[:, None] + np.outer(counts, np.log(share)), axis=0)
        usual = np.array([_usual_count(total, share, limit) for total in totals.tolist()])
        return (chances * (counts[:, None] - usual)).sum(axis=0)

    return _of_split(estimand, large, risk, expected / events, surplus)


def _usual_count(total: int, share: np.ndarray, limit: int) -> np.ndarray:
    """An arm's mean count, given the total and that one arm or the other reaches the limit."""
    if total >= 2 * limit - 1:
        return total * share
    k = np.arange(total + 1)
    k = k[np.maximum(k, total - k) >= limit]
    ways = -gammaln(k + 1) - gammaln(total - k + 1)
    return k @ softmax(ways[:, None] + np.outer(k, logit(share)), axis=0)


def _of_split(
    estimand: str,
    large: int,
    risk: float,
    exposure: float,
    surplus: Callable[[np.ndarray], np.ndarray],
) -> Curve:
    """`surplus` is the small arm's events beyond those that a share of the total gives it."""
    points, sign = np.linspace(-REACH, REACH, (POINTS - 1) * STEPS_PER_POINT + 1), 1 - 2 * large
    ratio, risk = np.exp(sign * points), min(risk, 0.9)
    # The ratio of risks that each effect implies, and the slope of its logarithm.
    of_risks, slope = ratio, np.ones(len(points))
    if estimand in _ODDS_RATIOS:
        slope = (1 - risk) / (1 - risk + risk * ratio)
        of_risks = ratio * slope / (1 - risk)
    elif estimand == Estimand.LOG_HAZARD_RATIO:
        hazard = -math.log1p(-risk) * ratio
        of_risks, slope = -np.expm1(-hazard) / risk, hazard / np.expm1(hazard)
    share = expit(np.log(exposure * of_risks))
    slopes = sign * slope * surplus(share) / (1 - risk)
    values = cumulative_simpson(slopes, x=points, initial=0)
    return Curve(*(x[::STEPS_PER_POINT] for x in (points, values - values.max(), slopes)))
