"""Matching and stratifying on the propensity score."""

import heapq

import numpy as np

from omop_dml.stats.design.columns import kernel

UNMATCHED = -1


def match(
    score: np.ndarray,
    treatment: np.ndarray,
    caliper: float,
    seed: int = 0,
    max_ratio: int = 1,
    group: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's matched set, which is named by the row of its one treated person.

    In each round, every treated person may get one more comparator from their own `group`. The
    closest pair is always taken first.
    """
    group = np.zeros(len(score), np.int64) if group is None else group
    shuffled = np.random.default_rng(seed).permutation(len(score))  # ties fall by chance
    order = shuffled[np.lexsort([score[shuffled], group[shuffled]])]
    ordered = score[order].astype(float), treatment[order] == 1, group[order].astype(np.int64)
    sets = _match_ordered(*ordered, shuffled, float(caliper), max_ratio)
    return np.where(sets == UNMATCHED, UNMATCHED, order[sets])[np.argsort(order)]


@kernel
def _match_ordered(
    score: np.ndarray,
    is_treated: np.ndarray,
    group: np.ndarray,
    chance: np.ndarray,
    caliper: float,
    max_ratio: int,
) -> np.ndarray:
    """The closest pair are neighbours among those left, so only neighbours need to be queued."""
    sets, rows = np.full(len(score), UNMATCHED), np.arange(len(score))
    for _ in range(max_ratio):
        n = len(rows)
        before, after, taken = np.arange(-1, n - 1), np.arange(1, n + 1), np.zeros(n, np.bool_)
        queue = [(0.0, 0, 0, 0)][:0]
        low, high, offered = 0, 1, 0
        while offered < n or queue:
            if offered < n:
                low, high, offered = offered, offered + 1, offered + 1
            else:
                _, _, low, high = heapq.heappop(queue)
                if taken[low] or taken[high]:
                    continue
                taken[low] = taken[high] = True
                sets[rows[low]] = sets[rows[high]] = rows[low if is_treated[rows[low]] else high]
                low, high = before[low], after[high]
                if low >= 0:
                    after[low] = high
                if high < n:
                    before[high] = low
            if low < 0 or high >= n:
                continue
            one, other = rows[low], rows[high]
            is_pair = is_treated[one] != is_treated[other] and group[one] == group[other]
            if is_pair and score[other] - score[one] <= caliper:
                heapq.heappush(queue, (score[other] - score[one], chance[one], low, high))
        if not taken.any():
            break
        # A treated person who found nobody now will find nobody later.
        rows = rows[taken == is_treated[rows]]
    return sets


def stratify(score: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Cut at the quantiles of those rows. Equal scores all go where their middle one would."""
    ordered = np.sort(score[among])
    first, after_last = (np.searchsorted(ordered, score, side) for side in ("left", "right"))
    return np.minimum((first + after_last) * count // (2 * len(ordered)), count - 1)
