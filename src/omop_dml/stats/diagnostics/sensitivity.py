"""How strong an unmeasured confounder would have to be to explain an effect away."""

import math
from collections.abc import Callable

import numpy as np

from omop_dml.stats.effect import Z_95, Effect, Estimate
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.sample import Sample

RARE = 0.15  # under this risk, an odds ratio is taken for a risk ratio
LOG_RISK_RATIO_PER_SD = 0.91


def confounding_scale(sample: Sample, leverage: np.ndarray, residual: np.ndarray) -> float:
    """S of Chernozhukov et al. (2022), as if every outcome were known."""
    known = sample.weight > 0
    representer = sample.weight.sum() * (leverage[known] ** 2 / sample.weight[known]).sum()
    return math.sqrt(representer * sample.mean(residual**2))


def with_sensitivity(sample: Sample, estimates: list[Estimate]) -> list[Estimate]:
    """For the estimands that one method gave for one population."""
    e_values = _e_values(sample, {e.effect.estimand: e.effect for e in estimates})
    return [e.changed(**e_values, **_robustness_values(e.effect)) for e in estimates]


def _e_values(sample: Sample, effects: dict[str, Effect]) -> dict[str, float]:
    """Through the risk ratio, or VanderWeele and Ding's (2017) approximation to it."""
    mean = sample.mean(sample.outcome)
    per_unit = LOG_RISK_RATIO_PER_SD / math.sqrt(sample.mean((sample.outcome - mean) ** 2) or 1)
    to_log_risk_ratio: dict[str, Callable[[float], float]] = {
        Estimand.LOG_RISK_RATIO: float,
        Estimand.CONDITIONAL_LOG_OR: float if mean < RARE else lambda gap: gap / 2,
        Estimand.LOG_HAZARD_RATIO: float if mean < RARE else _of_common_hazards,
        Estimand.MEAN_DIFFERENCE: lambda gap: gap * per_unit,
    }
    for estimand, converted in to_log_risk_ratio.items():
        if estimand in effects:
            ratios = (math.exp(min(converted(gap), 300)) for gap in _gaps(effects[estimand]))
            point, limit = (ratio + math.sqrt(ratio * (ratio - 1)) for ratio in ratios)
            return {"e_value": point, "e_value_ci": limit}
    return {}


def _of_common_hazards(log_ratio: float) -> float:
    root = math.exp(log_ratio / 2)
    return math.log((1 - 0.5**root) / (1 - 0.5 ** (1 / root)))


def _robustness_values(effect: Effect) -> dict[str, float]:
    """The share q at which `Effect.bounds(q, q)` just reaches zero."""
    strengths = (gap / effect.confounding_scale for gap in _gaps(effect))
    point, limit = ((math.sqrt(f**4 + 4 * f**2) - f**2) / 2 for f in strengths)
    return {"robustness_value": point, "robustness_value_ci": limit}


def _gaps(effect: Effect) -> tuple[float, float]:
    """From zero to the estimate, and to its interval."""
    return abs(effect.estimate), max(abs(effect.estimate) - Z_95 * effect.se, 0)
