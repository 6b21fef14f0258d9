"""Intervals that cover several effects all at once."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtri

from omop_dml.stats.effect import Z_95, Effect, Estimate

DRAWS = 100_000


def simultaneous_intervals(estimates: Sequence[Estimate]) -> list[dict[str, float]]:
    """As columns of a table. The influences must be over the same persons, in the same order.

    Of each estimand, the intervals hold together. An effect without an estimate takes no part.
    """
    errors: dict[str, list[np.ndarray]] = {}
    for estimate in estimates:
        if estimate.influence is not None:
            errors.setdefault(estimate.effect.estimand, []).append(estimate.influence)
    reach = {name: _critical_value(np.array(rows)) for name, rows in errors.items()}
    return [
        {
            "simultaneous_ci_lower": _stretched(e, e.ci_lower, reach.get(e.estimand, 0)),
            "simultaneous_ci_upper": _stretched(e, e.ci_upper, reach.get(e.estimand, 0)),
        }
        for e in (estimate.effect for estimate in estimates)
    ]


def _stretched(effect: Effect, limit: float, critical_value: float) -> float:
    return effect.estimate + (limit - effect.estimate) * critical_value / Z_95


def _critical_value(errors: np.ndarray) -> float:
    """The 95th centile of the largest of the z-scores, given their correlation."""
    if len(errors) == 1:
        return Z_95
    errors = errors / np.linalg.norm(errors, axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(errors @ errors.T)
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    largest = np.abs(root.astype(np.float32) @ _normals(len(errors))).max(axis=0)
    beyond, tail = largest[largest > Z_95], DRAWS // 20  # only these few need sorting
    centile = np.partition(beyond, -tail)[-tail] if len(beyond) >= tail else Z_95
    independent = ndtri((1 + 0.95 ** (1 / len(errors))) / 2)  # no correlation needs more
    return float(min(float(centile), independent))


@cache
def _normals(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, DRAWS), np.float32)
