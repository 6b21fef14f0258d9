"""Counts and shares as they may leave a hospital. The rule and its reasons: docs/privacy.md."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

STORED_PRECISION = 5e-5  # of the shares in a results folder
CUTS = 4093  # so many are drawn, and then repeat


class Bounds(NamedTuple):
    """All that a bundle says of a count."""

    low: int
    high: int
    shown: int  # as in OHDSI's tables, -8 stands for "under 8"

    @property
    def nominal(self) -> int:
        """What figures are worked out from."""
        return self.shown if self.shown >= 0 else (self.low + self.high + 1) // 2


def rounding_reach(min_count: int) -> int:
    """The most by which a rounded count is off."""
    return min_count // 2 + _leeway(min_count)


def _leeway(min_count: int) -> int:
    return max(min_count // 5, 1)


class Mask:
    """Rounds to a multiple of the threshold, and masks what is under one and a half times that.

    With plain rounding, two equal counts would differ by under the threshold, and two unequal ones
    by at least 1. Together those confine a part of a group. So the cut between each two multiples
    is moved a little, by the `secret`. Without one, the counts that are shown are exact.
    """

    def __init__(self, min_count: int, secret: Iterable[int] | None) -> None:
        self.min_count, self.is_exact = min_count, secret is None
        self.limit, self.reach = min_count, 0  # the smallest count shown, and the largest error
        if secret is None:
            return
        self.limit, self.reach = 2 * min_count - min_count // 2, rounding_reach(min_count)
        draws = hashlib.shake_256(str(sorted(map(int, secret))).encode()).digest(CUTS)
        leeway = _leeway(min_count)
        moves = np.frombuffer(draws, np.uint8).astype(int) % (2 * leeway + 1) - leeway
        self._cuts = min_count - min_count // 2 + moves

    @property
    def error(self) -> float:
        """The standard deviation of a count's."""
        leeway = _leeway(self.min_count)
        variance = (self.min_count**2 - 1) / 12 + leeway * (leeway + 1) / 3
        return 0.0 if self.is_exact else variance**0.5

    def _rounded(self, counts: np.ndarray) -> np.ndarray:
        if self.is_exact:
            return counts
        steps, rest = np.divmod(counts, self.min_count)
        return np.maximum(steps + (rest >= self._cuts[steps % CUTS]), 2) * self.min_count

    def persons(self, count: int) -> Bounds:
        if count < self.limit:
            return Bounds(1, self.limit - 1, -self.limit) if count else Bounds(0, 0, 0)
        shown = int(self._rounded(np.array(int(count))))
        return Bounds(max(shown - self.reach, self.limit), shown + self.reach, shown)

    def events(self, count: int, among: Bounds) -> Bounds:
        """The persons without the event are a count too."""
        own = self.persons(count)
        if among.shown - own.shown < self.limit and (own.shown > 0 or (self.is_exact and count)):
            return Bounds(0, among.high, -among.high - 1)
        return own

    def step(self, persons: int) -> float:
        """The share that stands for as many of them as the threshold."""
        return self.min_count / self.persons(persons).nominal

    def means(self, means: np.ndarray, persons: int) -> np.ndarray:
        """As counts that are shown, over the persons that are. A negative one is masked, and may
        be zero.
        """
        counts = np.floor(np.nan_to_num(means) * persons + 0.5).astype(np.int64).clip(0)
        shown = np.where(counts < self.limit, -self.limit, self._rounded(counts))
        return np.where(np.isnan(means), np.nan, shown / self.persons(persons).nominal)

    def values(self, means: np.ndarray, persons: int) -> np.ndarray:
        """Means of an age or a score, in steps that are several times what one person adds."""
        step, shares = self.step(persons), self.means(means, persons)
        rounded = np.exp(np.round(np.log(np.maximum(means, step)) / step) * step)
        return np.where(shares < 0, shares, rounded)

    def shares(self, shares: np.ndarray, persons: int) -> np.ndarray:
        """Over a half, it is the others who are counted, and a few of them are shown as none."""
        others = np.maximum(self.means(1 - shares, persons), 0)
        return np.where(shares > 0.5, 1 - others, self.means(shares, persons))
