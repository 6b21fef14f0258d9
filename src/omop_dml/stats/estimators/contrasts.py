"""From each arm's mean outcome to the marginal estimands."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from omop_dml.stats.diagnostics.sensitivity import confounding_scale
from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.sandwich import floored_error, shortfall
from omop_dml.stats.sample import Sample


def on_scale(estimand: str, means: np.ndarray) -> np.ndarray:
    """Risks or means, on the scale where their difference is the estimand.

    For a hazard ratio that takes the hazards to be proportional, and everyone to be followed alike.
    """
    match estimand:
        case Estimand.RISK_DIFFERENCE | Estimand.MEAN_DIFFERENCE:
            return means
        case Estimand.LOG_RISK_RATIO:
            return np.log(means)
        case Estimand.LOG_HAZARD_RATIO:
            return np.log(-np.log1p(-means))
    return logit(means)


def contrast(estimand: str, means: np.ndarray) -> float:
    """The effect that these risks or means, `[arm]`, amount to."""
    comparator, target = on_scale(estimand, means)
    return float(target - comparator)


class Means(NamedTuple):
    """What the outcome would average in a population, had everyone there taken one drug."""

    values: np.ndarray  # [arm]
    influence: np.ndarray  # [arm, row]
    share: np.ndarray  # [row]
    leverage: np.ndarray  # [arm, row]: the weight of each outcome, or of its residual
    residual: np.ndarray | None = None  # of the outcome model, if there is one
    shortfall: np.ndarray | None = None  # [arm, row]

    def floored(self, sample: Sample, risks: np.ndarray) -> "Means":
        """With each arm's variance no less than its `risks` imply."""
        arms = zip(self.leverage, risks, strict=True)
        return self._replace(shortfall=np.array([shortfall(sample, *arm) for arm in arms]))


def contrasts(sample: Sample, means: Means) -> list[Estimate]:
    values, kind = means.values, "risk" if sample.binary else "mean"
    # Each scale's derivatives, for the delta method.
    scales = {Estimand.MEAN_DIFFERENCE: np.ones(2)}
    if sample.binary:
        if not ((values > 0) & (values < 1)).all():
            raise NotEstimable(Status.NO_SOLUTION, "too few events: a risk came out beyond 0 or 1")
        scales = {
            Estimand.MARGINAL_LOG_OR: 1 / (values * (1 - values)),
            Estimand.RISK_DIFFERENCE: np.ones(2),
            Estimand.LOG_RISK_RATIO: 1 / values,
        }
    estimates, implied = [], means.leverage.sum(axis=0)
    for estimand, slopes in scales.items():
        signed = slopes * [-1, 1]
        influence = signed @ means.influence
        more = {f"comparator_{kind}": float(values[0]), f"target_{kind}": float(values[1])}
        if means.residual is not None:
            leverage = signed @ means.leverage
            more["confounding_scale"] = confounding_scale(sample, leverage, means.residual)
        short = 0.0 if means.shortfall is None else signed**2 @ means.shortfall
        se = floored_error(sample, influence, short)
        effect = Effect.wald(estimand, contrast(estimand, values), se, **more)
        estimates.append(Estimate(effect, influence, means.share, shortfall=short, implied=implied))
    return estimates
