"""Cumulative incidence under weights, with death as a competing event."""

import numpy as np

from omop_dml.stats.censoring import MAX_RELATIVE_WEIGHT, MIN_CHANCE_OF_STAYING, Times
from omop_dml.stats.dropout import Leaving
from omop_dml.stats.effect import Z_95

MAX_POINTS = 80
MIN_AT_RISK = 10


def incidence_curves(times: Times, died: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """`day`, and for each `[arm, day]` the `risk`, its `ci_lower` and `ci_upper`, and `at_risk`."""
    end = int(min(_last_useful_day(*arm) for arm in times.by_arm))
    step = next(s * 10**k for k in range(9) for s in (1, 2, 5) if end <= s * 10**k * MAX_POINTS)
    grid, curves = np.r_[0:end:step, end], []
    for rows, model in zip(times.arms, times.dropout, strict=True):
        rate = np.exp(model.slope * model.log_rate[rows]) if model else np.ones(rows.sum())
        day, ends = times.day[rows].astype(int), (times.event[rows], died[rows])
        leaving = Leaving(day, times.left[rows], rate)
        risk, spread = _aalen_johansen(day, *ends, weights[rows], leaving, rate, grid)
        reach = np.exp(Z_95 * spread / np.maximum(risk, 1e-12))
        at_risk = len(day) - np.searchsorted(np.sort(day), grid)
        curves.append([risk, risk / reach, np.minimum(risk * reach, 1), at_risk])
    names = "risk", "ci_lower", "ci_upper", "at_risk"
    return {"day": grid} | dict(zip(names, np.swapaxes(curves, 0, 1), strict=True))


def _last_useful_day(day: np.ndarray, left: np.ndarray) -> float:
    leaving, ordered = Leaving(day, left, np.ones(len(day))), np.sort(day)
    enough = ordered[-min(MIN_AT_RISK, len(day) // 2 + 1)]
    return min(enough, leaving.days[leaving.hazard[:-1] < -np.log(MIN_CHANCE_OF_STAYING)].max())


def _aalen_johansen(
    day: np.ndarray,
    event: np.ndarray,
    died: np.ndarray,
    weights: np.ndarray,
    leaving: Leaving,
    rate: np.ndarray,
    grid: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The risk and its error on the grid. Censoring weights are renewed at each of its points."""
    parts = []
    for first, last in zip(np.r_[0, grid[:-1] + 1], grid, strict=True):
        rows = day >= first
        hazard = leaving.before(first) * rate[rows]
        relative = np.minimum(hazard - np.median(hazard), np.log(MAX_RELATIVE_WEIGHT))
        weight, place = weights[rows] * np.exp(relative), np.minimum(day[rows], last + 1) - first
        sums = np.array(
            [
                np.bincount(place, weight * x, last - first + 2)
                for x in (1, event[rows], died[rows], weight * event[rows])
            ]
        )
        at_risk = np.cumsum(sums[0, ::-1])[::-1]
        parts.append((sums[1:] / at_risk.clip(1e-100) ** np.array([[1], [1], [2]]))[:, :-1])
    events, deaths, variance = np.hstack(parts)
    free = np.r_[1, np.cumprod(1 - events - deaths)[:-1]]
    risk = np.cumsum(free * events)
    # An event moves the risk by those still free of both, less the events that it pre-empts.
    terms = (np.cumsum(variance * (free + risk) ** k) for k in range(3))
    total, first_moment, second_moment = terms
    spread = np.sqrt(np.maximum(second_moment - 2 * risk * first_moment + risk**2 * total, 0))
    return risk[grid], spread[grid]
