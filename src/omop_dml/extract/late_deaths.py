"""Deaths dated soon after observation ends.

If dying ended the records, those persons are followed until their death. If a registry reports the
deaths of those who merely left, to follow only the dying would look ahead.
"""

import numpy as np

from omop_dml.spec.follow_up import FollowUp

LONG_FOLLOW_UP = 3650  # days, in place of no horizon
# A registry shows by deaths in the stretch after the grace: so many, and so much of the usual rate.
MIN_LATER_DEATHS, MIN_SHARE_OF_RATE = 5, 0.25
# Chance explains so many deaths in the grace, unless they exceed its number by this factor, or half
# of them fall in this first part of it.
MIN_DEATHS, MAX_EXCESS, FIRST_PART = 10, 1.5, 0.25


def with_late_deaths(
    until: np.ndarray,
    death_day: np.ndarray,
    index_date: np.ndarray,
    window: FollowUp,
    outcome_is_death: bool,
) -> tuple[np.ndarray, list[str]]:
    """Each person's last day of observation, and a note on what was done."""
    grace, horizon = window.death_grace_days, window.horizon_days or LONG_FOLLOW_UP
    lag = death_day - until
    is_late = (lag > 0) & (lag <= grace)
    if not is_late.any():
        return until, []
    has_left = (lag > 0) & (until < horizon)
    late, later = (is_late & has_left).sum(), (has_left & ~is_late & (lag <= 2 * grace)).sum()
    observed = np.minimum(np.minimum(until, death_day), horizon).clip(0)
    rate = ((death_day > 0) & (death_day == observed)).sum() / max(observed.sum(), 1)
    expected = rate * grace * has_left.sum()
    has_registry = later >= max(MIN_LATER_DEATHS, MIN_SHARE_OF_RATE * expected)

    note = f"{is_late.sum():,} new users died within {grace} days after their observation ended."
    if has_registry and outcome_is_death:
        days = index_date.astype("datetime64[D]").astype(float)
        known_until = (days + death_day)[np.isfinite(death_day)].max() - days
        extended = np.maximum(until, np.minimum(until + grace, known_until))
        return extended, [f"{note} Later deaths are on record too, so all are followed that long."]
    by_chance = max(expected, later * has_registry)
    is_spread = late >= MIN_DEATHS and np.median(lag[is_late & has_left]) >= FIRST_PART * grace
    if is_spread and late <= MAX_EXCESS * by_chance:
        return until, [f"{note} Chance explains that many, so they count as having left."]
    return np.where(is_late, death_day, until), [f"{note} They were followed until their death."]
