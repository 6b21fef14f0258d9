"""Counts and shares as they may leave a hospital. The rules are in docs/privacy.md."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

STORED_PRECISION = 5e-5  # of the shares in a results folder


class Bounds(NamedTuple):
    """All that a bundle says of a count."""

    low: int
    high: int
    nominal: int  # what figures are worked out from: the nearest count that is shown

    @property
    def shown(self) -> int:
        """As in OHDSI's tables, -5 stands for "under 5"."""
        return self.low if self.low == self.high else -(self.high + 1)


class Mask:
    """For groups that may overlap. No two counts of persons that it shows differ by less than the
    threshold, so no difference is a small count. Those that are given first stay exact.
    """

    def __init__(self, min_count: int, persons: Iterable[int]) -> None:
        self.min_count, self._exact = min_count, [0]
        for count in persons:
            place = bisect_left(self._exact, count)
            nearest = self._exact[max(place - 1, 0) : place + 1]
            if all(abs(count - other) >= min_count for other in nearest):
                insort(self._exact, int(count))

    def persons(self, count: int) -> Bounds:
        place, reach = bisect_left(self._exact, count), self.min_count - 1
        below, above = [-(2**62), *self._exact, 2**62][place : place + 2]
        if count == above or min(above - count, count - below) > reach:
            return Bounds(*[int(count)] * 3)
        if above - below <= 2 * reach + 1:  # cut in two, one part could hold a single number
            return Bounds(below + 1, above - 1, above)
        if count - below <= reach:
            return Bounds(below + 1, below + reach, below or self.min_count)
        return Bounds(above - reach, above - 1, above)

    def events(self, count: int, among: Bounds) -> Bounds:
        """The persons without the event are a count too."""
        if among.low - count < self.min_count:
            return Bounds(0, among.high, 0)
        if 0 < count < self.min_count:
            return Bounds(1, self.min_count - 1, 0)
        return Bounds(*[int(count)] * 3)

    def step(self, persons: int) -> float:
        """The share that stands for as many of them as the threshold."""
        return self.min_count / self.persons(persons).nominal

    def is_small(self, means: np.ndarray, persons: int) -> np.ndarray:
        return (means - STORED_PRECISION) * persons <= self.min_count - 1

    def means(self, means: np.ndarray, persons: int) -> np.ndarray:
        """In whole steps. Minus one step stands for any count under the threshold, zero too."""
        step = self.step(persons)
        steps = np.maximum(np.round(means / step), 1)
        return step * np.where(self.is_small(means, persons), -1, steps)

    def values(self, means: np.ndarray, persons: int) -> np.ndarray:
        """Means of an age or a score, in steps that are several times what one person adds."""
        step = self.step(persons)
        rounded = np.exp(np.round(np.log(np.maximum(means, step)) / step) * step)
        return np.where(self.is_small(means, persons), -step, rounded)

    def shares(self, shares: np.ndarray, persons: int) -> np.ndarray:
        """Over a half, it is the others who are counted, and a few of them are shown as none."""
        others = np.maximum(self.means(1 - shares, persons), 0)
        return np.where(shares > 0.5, 1 - others, self.means(shares, persons))

    def levels(self, shares: np.ndarray, persons: int) -> np.ndarray:
        """Shares that add up to 1 at most. A small rest is put with the largest, or it could be
        found by subtraction.
        """
        is_large = ~self.is_small(shares, persons)
        rest = 1 - shares[is_large].sum()
        if is_large.any() and self.is_small(rest - STORED_PRECISION * is_large.sum(), persons):
            shares = shares + rest * (np.arange(len(shares)) == shares.argmax())
        return self.shares(shares, persons)


def persons_by_arm(
    masks: Sequence[Mask], counts: np.ndarray, matched: bool = False
) -> list[Bounds]:
    if matched and counts[0] == counts[1]:
        masks = [of_pairs(masks, counts[0])] * 2
    return [mask.persons(count) for mask, count in zip(masks, counts, strict=True)]


def of_pairs(masks: Sequence[Mask], pairs: int) -> Mask:
    """Matched arms are of one size, so neither may be shown unless both can be."""
    return max(reversed(masks), key=lambda mask: mask.persons(pairs).shown < 0)
