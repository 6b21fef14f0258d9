"""Weights that let the persons whose outcome is known stand in for those who left."""

import numpy as np
from numpy.typing import ArrayLike

from omop_dml.errors import DataError
from omop_dml.stats.effect import NotEstimable, Status

MIN_CHANCE_OF_STAYING = 0.05


def censoring_weights(day: ArrayLike, censored: ArrayLike, treatment: ArrayLike) -> np.ndarray:
    """One over the Kaplan-Meier chance, within the arm, of staying observed until `day`.

    `day` is each person's last day of follow-up: that of the event, of death, of the horizon or,
    where `censored`, of leaving. The censored get weight zero.
    """
    day, censored, treatment = np.asarray(day), np.asarray(censored, bool), np.asarray(treatment)
    if not (day.shape == censored.shape == treatment.shape and np.isfinite(day).all()):
        raise DataError("day, censored and treatment each need a value for every person.")
    if (treatment != treatment).any():
        raise DataError("treatment has missing values. Drop those rows.")
    weight = np.zeros(len(day))
    for arm in np.unique(treatment):
        rows = np.flatnonzero(treatment == arm)
        left = censored[rows]
        days, rank, ending = np.unique(day[rows], return_inverse=True, return_counts=True)
        leaving = np.bincount(rank, left)
        # Someone who leaves on a day was still seen on it, so that day's events come first.
        going_on = len(rows) - np.cumsum(ending)
        staying = np.cumprod(1 - leaving / np.maximum(leaving + going_on, 1))
        if staying[-1] < MIN_CHANCE_OF_STAYING:
            half = days[np.argmax(staying < 0.5)]
            raise NotEstimable(
                Status.HORIZON_NOT_REACHED,
                f"only {staying[-1]:.1%} of an arm stay observed to the horizon, and half have "
                f"left by day {half:g}; shorten follow_up.horizon_days",
            )
        weight[rows] = ~left / np.r_[1, staying[:-1]][rank]
    return weight
