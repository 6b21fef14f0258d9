"""Cumulative incidence under weights."""

import numpy as np

from omop_dml.stats.effect import Z_95

MAX_EVEN_STEPS, MAX_COARSE_STEPS = 80, 20
MAX_EVENT_STEPS, EVENTS_PER_STEP = 20, 10


def round_step(length: int, most_steps: int) -> int:
    """The first of 1, 2, 5, 10, 20 and so on that covers the length in so many steps."""
    return next(s * 10**k for k in range(9) for s in (1, 2, 5) if length <= s * 10**k * most_steps)


def curve_days(event_days: np.ndarray, end: int, coarse: bool = False) -> np.ndarray:
    """Round days, and more where events crowd. No day stands for a lone event."""
    step = round_step(end, MAX_COARSE_STEPS if coarse else MAX_EVEN_STEPS)
    count = min(MAX_EVENT_STEPS // (4 if coarse else 1), len(event_days) // EVENTS_PER_STEP)
    shares = np.arange(1, count + 1) / (count + 1)
    busy = np.quantile(event_days, shares) if count else []
    return np.unique(np.r_[0:end:step, end, busy].astype(int))


def incidence(
    day: np.ndarray, event: np.ndarray, weight: np.ndarray, days: np.ndarray
) -> dict[str, np.ndarray]:
    """The weighted share with an event by each of `days`, with its interval.

    With Kaplan-Meier censoring weights that is Aalen-Johansen's estimate.
    """
    share, place = weight / weight.sum(), np.searchsorted(days, day)
    risk, squares = (np.cumsum(np.bincount(place, event * share**k, len(days))) for k in (1, 2))
    variance = squares * (1 - risk) ** 2 + np.maximum(share @ share - squares, 0) * risk**2
    reach = np.exp(Z_95 * np.sqrt(variance) / np.maximum(risk, 1e-12))
    return {"risk": risk, "ci_lower": risk / reach, "ci_upper": np.minimum(risk * reach, 1)}
