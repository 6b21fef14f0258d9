"""What can be said of an effect where an arm has too few events for any outcome model."""

from typing import NamedTuple

import numpy as np

from omop_dml.stats.estimands import Among, Estimand
from omop_dml.stats.estimators.adjustment import adjust
from omop_dml.stats.estimators.weighting import weigh
from omop_dml.stats.methods import Method
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARMS, Sample
from omop_dml.stats.score_use import Kind, ScoreUse
from omop_dml.stats.settings import Limits

FEW = 8  # events in an arm; an export masks fewer


class RareOutcomeWeights(NamedTuple):
    """The weights that a method comes to when the outcome is rare. They know no outcome."""

    among: Among | None  # None for no adjustment
    limits: Limits = Limits()
    use: ScoreUse | None = None  # if it leaves persons out

    @classmethod
    def of(cls, method: Method) -> "RareOutcomeWeights":
        use = method.use
        if not method.needs:
            return cls(None)
        narrowing = use if use and (use.kind is Kind.MATCHED or use.trims) else None
        if use and use.kind in (Kind.MATCHED, Kind.TRIMMED):
            return cls(None, use=narrowing)
        if use and use.kind is Kind.IPTW:
            return cls(method.among, use.limits, narrowing)
        if method.takes_limits:
            return cls(method.among, dict(method.options)["limits"])
        # A conditional ratio draws on each person by the variance of their treatment.
        is_marginal = Estimand.LOG_RISK_RATIO in method.of_events
        return cls(method.among if is_marginal else Among.OVERLAP, use=narrowing)

    def weights(self, sample: Sample, models: Models) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight, and its odds of being in the other arm, up to a factor."""
        t = sample.treatment
        adjustment = adjust(sample, models, self.use or ScoreUse())
        if self.among is None:
            sizes, arm = np.maximum(adjustment.sizes(t), 1)[adjustment.stratum].T, t.astype(int)
            odds = (sizes[1] / sizes[0]) ** (1 - 2 * arm) if adjustment.stratum.any() else t**0
            return adjustment.balancing(t), odds
        weighted = weigh(
            sample.among(adjustment.rows), models, self.among, self.limits, closely=True
        )
        return weighted.weights, (weighted.chances[1] / weighted.chances[0]) ** (1 - 2 * t)


class SparseCounts(NamedTuple):
    """Each is `[arm]`."""

    subjects: np.ndarray
    outcomes: np.ndarray
    effective_subjects: np.ndarray
    effective_outcomes: np.ndarray
    expected: np.ndarray  # with no effect, going by the other arm's events alone


def count_events(
    sample: Sample, weights: np.ndarray, odds: np.ndarray, last_day: np.ndarray
) -> SparseCounts:
    """`last_day` is that of follow-up had there been no event, so that an arm's own events play no
    part in what is expected of it.
    """
    assert sample.day is not None
    arms, order = (sample.treatment == ARMS) & (weights > 0), np.argsort(last_day)
    cases = np.flatnonzero(sample.outcome * weights)
    first, arm = np.searchsorted(last_day[order], sample.day[cases]), sample.treatment[cases]
    own = arm == ARMS

    def followed(values: np.ndarray | float) -> np.ndarray:
        """`[arm, case]`: the sum over those who are still followed on that day."""
        return np.cumsum((arms * values)[:, order[::-1]], axis=1)[:, ::-1][:, first]

    totals = (arms * weights).sum(axis=1, keepdims=True)
    sizes = totals**2 / (arms * weights**2).sum(axis=1, keepdims=True)
    left = np.maximum(followed(weights) / totals, 1e-12)
    # Mantel and Haenszel's weight for the day, which is 1 while everyone is followed.
    common = (1 / sizes).sum() / (1 / (sizes * left)).sum(axis=0)
    effective = (own * weights[cases] * common * sizes / totals / left).sum(axis=1)
    expected = own[::-1] * odds[cases] * followed(1.0) / np.maximum(followed(odds)[::-1], 1e-12)
    return SparseCounts(arms.sum(1), own.sum(1), sizes.ravel(), effective, expected.sum(axis=1))
