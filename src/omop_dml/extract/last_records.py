"""Telling whether observation periods end where they do because of a person's last record."""

import numpy as np
import pandas as pd

# One lag from the last record to the end: this share of persons have it, last seen on at least so
# many different days, and it is so many times as common as the lags near it.
MIN_SHARE, MIN_DAYS, MIN_PEAK, NEIGHBOURS = 0.2, 5, 5, 3
LONGEST_SUPPLY = 183  # days by which a prescription's end may draw a period out
# Or a limit to the lag: all but this share of so many persons keep to it, though this share of all
# their days lie longer after a record. If the ends fell at random, the two would be alike.
BEYOND_LIMIT, MIN_PERSONS, MIN_SILENT = 0.05, 50, 0.2
MAX_BEYOND = 0.25  # of another exposure's users, whose periods else end by another rule


def recognise(
    days: pd.DataFrame, index_date: np.ndarray, end: np.ndarray, exposure: np.ndarray
) -> tuple[bool, tuple[str, ...]]:
    """Whether they do, and the exposures that are exceptions. `days` has each row's, in order."""
    days = days[days.day <= end[days.row]]
    following = days.groupby("row").day.shift(-1).to_numpy()
    is_last = np.isnan(following)
    silences = np.where(is_last, end[days.row], following) - days.day.to_numpy()
    last, lag = days.day.to_numpy()[is_last], silences[is_last].astype(np.int64)
    end_date = pd.DatetimeIndex(index_date + end.astype("timedelta64[D]"))
    ends_month = np.asarray(end_date.is_month_end | end_date.is_month_start)

    arms = {str(name): exposure == name for name in sorted(set(exposure))}
    showing = [
        own
        for own in (*arms.values(), np.ones(len(end), bool))
        if _has_one_lag(last[own], lag[own], ends_month[own])
        or _has_a_limit(lag[own], silences[own[days.row]])
    ]
    if not showing:
        return False, ()
    limit = np.quantile(lag[showing[0]], 1 - BEYOND_LIMIT)
    exempt = (
        name
        for name, own in arms.items()
        if own.sum() >= MIN_PERSONS
        and not any(own is shown for shown in showing)
        and np.mean(lag[own] > limit) > MAX_BEYOND
    )
    return True, tuple(exempt)


def _has_one_lag(last: np.ndarray, lag: np.ndarray, ends_month: np.ndarray) -> bool:
    """As when a period ends on the last record's day, or a fixed time after it."""
    is_seen = last > 0
    if ends_month[is_seen].sum() >= is_seen.sum() / 2:  # enrolment, with records dated by the month
        return False
    counts = np.bincount(lag[is_seen])
    for usual in np.flatnonzero(counts >= MIN_SHARE * is_seen.sum()):
        near = np.r_[counts[max(usual - NEIGHBOURS, 0) : usual], counts[usual + 1 :][:NEIGHBOURS]]
        if (
            len(np.unique(last[is_seen & (lag == usual)])) >= MIN_DAYS
            and counts[usual] * len(near) >= MIN_PEAK * near.sum()
            and np.median(lag) <= usual + LONGEST_SUPPLY
        ):
            return True
    return False


def _has_a_limit(lag: np.ndarray, silences: np.ndarray) -> bool:
    """As when a period ends with the last supply, or with the last record's month."""
    if len(lag) < MIN_PERSONS:
        return False
    limit = np.quantile(lag, 1 - BEYOND_LIMIT)
    beyond = (silences - limit).clip(0)
    return bool(limit <= LONGEST_SUPPLY and beyond.sum() > MIN_SILENT * silences.sum())
