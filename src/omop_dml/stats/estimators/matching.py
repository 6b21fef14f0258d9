"""Matching and stratifying on the propensity score."""

import heapq

import numpy as np


def match(score: np.ndarray, treatment: np.ndarray, caliper: float, seed: int = 0) -> np.ndarray:
    """Who gets a partner from the other arm, if the closest pair is always taken first.

    That pair are neighbours among those left, so only neighbours need to be queued.
    """
    shuffled = np.random.default_rng(seed).permutation(len(score))  # ties fall by chance
    order = shuffled[np.argsort(score[shuffled], kind="stable")]
    x, arm, n = score[order].tolist(), treatment[order].tolist(), len(order)
    before, after, matched = list(range(-1, n - 1)), list(range(1, n + 1)), [False] * n
    chance, queue = shuffled.tolist(), list[tuple[float, int, int, int]]()

    def offer(low: int, high: int) -> None:
        if low >= 0 and high < n and arm[low] != arm[high] and x[high] - x[low] <= caliper:
            heapq.heappush(queue, (x[high] - x[low], chance[low], low, high))

    for k in range(n):
        offer(k, k + 1)
    while queue:
        _, _, low, high = heapq.heappop(queue)
        if matched[low] or matched[high]:
            continue
        matched[low] = matched[high] = True
        low, high = before[low], after[high]
        if low >= 0:
            after[low] = high
        if high < n:
            before[high] = low
        offer(low, high)
    return np.array(matched)[np.argsort(order)]


def stratify(score: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Cut at the quantiles of those rows. Equal scores all go where their middle one would."""
    ordered = np.sort(score[among])
    first, after_last = (np.searchsorted(ordered, score, side) for side in ("left", "right"))
    return np.minimum((first + after_last) * count // (2 * len(ordered)), count - 1)
