"""How two weighted arms differ over time: by several horizons, and in the periods between them."""

import math
from contextlib import suppress

import numpy as np
from scipy.special import chdtrc

from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.solvers.cox import RiskSets, cox
from omop_dml.stats.solvers.regression import FLAT

LANDMARKS = (30, 90, 180, 365, 730, 1825, 3650)  # fixed, so that sites can be pooled
MAX_LANDMARKS, LATEST_LANDMARK = 3, 0.8  # as a share of the follow-up


def horizons(first_day: int, last_day: int) -> list[int]:
    earlier = [day for day in LANDMARKS if first_day < day <= LATEST_LANDMARK * last_day]
    return [*earlier[-MAX_LANDMARKS:], last_day]


def weighted_mean(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """With its standard error, which takes the weights as known."""
    share = weight / weight.sum()
    mean = float(share @ values)
    return mean, math.sqrt(share**2 @ (values - mean) ** 2)


def log_hazard_ratio(sets: RiskSets, treatment: np.ndarray) -> tuple[float, float]:
    """With its robust standard error. Both are NaN unless each arm has an event."""
    if np.ptp(treatment[sets.event * sets.weight > 0].tolist() or [0]):
        with suppress(NotEstimable):
            fit = cox(sets, (treatment,), FLAT)
            variance = max(fit.influence @ fit.influence, fit.fitted_variance)
            return float(fit.coefficients[0]), math.sqrt(variance)
    return math.nan, math.nan


def proportional_hazards_p(sets: RiskSets, treatment: np.ndarray, ends: list[int]) -> float:
    """The score test that one hazard ratio holds in all the periods with these last days.

    Unlike a comparison of their estimates, it can use a period in which an arm has no event.
    """
    if math.isnan(overall := log_hazard_ratio(sets, treatment)[0]):
        return math.nan
    rate = np.exp(overall * treatment)
    total = sets.at_risk(rate)[1:]
    events, treated = sets.events[1:], sets.at_risk(rate * treatment)[1:] / total
    squares = [sets.at_risk(sets.weight * rate * (treatment == k))[1:] for k in (0, 1)]
    by_day = (
        sets.ending(sets.event * treatment)[1:] - treated * events,
        events / total * (squares[0] * treated**2 + squares[1] * (1 - treated) ** 2),
        events * treated * (1 - treated),
    )
    period = np.searchsorted(ends, sets.days)
    scores, variances, information = (np.bincount(period, values) for values in by_day)
    used = information > 1e-9
    return equality_p(scores[used] / information[used], variances[used] ** 0.5 / information[used])


def equality_p(estimates: np.ndarray, errors: np.ndarray) -> float:
    """Of the test that independent estimates are of one value."""
    if len(estimates) < 2:
        return math.nan
    mean = np.average(estimates, weights=errors**-2)
    return float(chdtrc(len(estimates) - 1, (((estimates - mean) / errors) ** 2).sum()))
