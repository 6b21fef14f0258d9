"""Counts and shares as they may leave a hospital. The rule and its reasons: docs/privacy.md."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from omop_dml.network.bundle import Bundle, by_arm
from omop_dml.spec.study import Study
from omop_dml.stats.estimands import Estimand

STORED_PRECISION = 5e-5  # of the shares in a results folder
CUTS = 4093  # so many are drawn, and then repeat
WHOLE_AND_THREE_PARTS = 4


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


def masks_zeros(study: Study) -> bool:
    """Whether it may count a group and three parts of that. The roundings of the others can then
    leave room for only a few in the last part, so that it must not be known to have any.
    """
    designs = {
        (group.number, analysis.population_of(group.listed), window)
        for analysis in study.every_analysis.values()
        for group in study.groups
        for window in study.windows(analysis)
    }
    return len(designs) >= WHOLE_AND_THREE_PARTS


def _leeway(min_count: int) -> int:
    return max(min_count // 5, 1)


class Mask:
    """Rounds to a multiple of the threshold, and masks what is under one and a half times that.

    With plain rounding, two equal counts would differ by under the threshold, and two unequal ones
    by at least 1. Together those confine a part of a group. So the cut between each two multiples
    is moved a little, by the `secret`. Without one, the counts that are shown are exact.
    """

    def __init__(self, min_count: int, secret: Iterable[int] | None, zeros: bool = False) -> None:
        self.min_count, self.is_exact = min_count, secret is None
        self.lowest = 0 if zeros and not self.is_exact else 1  # of the masked counts
        self.limit, self.reach = min_count, 0  # the smallest count shown, and the largest error
        if secret is None:
            return
        self.limit, self.reach = 2 * min_count - min_count // 2, rounding_reach(min_count)
        draws = hashlib.shake_256(str(sorted(map(int, secret))).encode()).digest(CUTS)
        leeway = _leeway(min_count)
        moves = np.frombuffer(draws, np.uint8).astype(int) % (2 * leeway + 1) - leeway
        self._cuts = min_count - min_count // 2 + moves

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> Self:
        """Its limits, without its secret."""
        return cls(bundle.min_count, None if bundle.exact_counts else (), masks_zeros(bundle.study))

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
        if count < self.lowest:
            return Bounds(0, 0, 0)
        if count < self.limit:
            return Bounds(self.lowest, self.limit - 1, -self.limit)
        shown = int(self._rounded(np.array(int(count))))
        return Bounds(max(shown - self.reach, self.limit), shown + self.reach, shown)

    def events(self, count: int, entries: int, cases: int) -> Bounds:
        """The entries without the event are a count too, and so are the persons with it."""
        own, among = self.persons(count), self.persons(entries)
        is_bounded = own.shown > 0 or (self.is_exact and count)
        if (is_bounded and among.shown - own.shown < self.limit) or cases < self.limit <= count:
            return Bounds(0, among.high, -among.high - 1)
        return own

    def events_of(self, row: Any) -> list[Bounds]:
        """Of an estimate's arms. A measured outcome counts those who have a value."""
        counts = [by_arm(row, name) for name in ("outcomes", "entries", "cases")]
        is_value = row.estimand == Estimand.MEAN_DIFFERENCE
        return list(map(self.persons, counts[0]) if is_value else map(self.events, *counts))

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
