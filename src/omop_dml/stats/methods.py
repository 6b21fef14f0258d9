"""The estimators by name, with the nuisance models that each one needs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from omop_dml.stats import marginal
from omop_dml.stats.effect import Effect, Estimand, NotEstimable, Status
from omop_dml.stats.nuisances import Nuisance, Nuisances, Sample
from omop_dml.stats.offset_dml import offset_dml
from omop_dml.stats.threads import Map

ARM_NAMES = ("comparator", "target")


class Method(NamedTuple):
    score: Callable[[Sample, Nuisances], list[Effect]]
    estimands: tuple[Estimand, ...]
    needs: tuple[Nuisance, ...] = ()

    def failed(self, reason: NotEstimable) -> list[Effect]:
        return [reason.effect(estimand) for estimand in self.estimands]


METHODS = {
    "offset_dml": Method(
        offset_dml,
        (Estimand.CONDITIONAL_LOG_OR,),
        (Nuisance.NON_CASE_PROPENSITY, Nuisance.OUTCOME),
    ),
    "aipw": Method(marginal.aipw, marginal.ESTIMANDS, (Nuisance.PROPENSITY, Nuisance.OUTCOME)),
    "iptw": Method(marginal.iptw, marginal.ESTIMANDS, (Nuisance.PROPENSITY,)),
    "stabilized_iptw": Method(marginal.stabilized_iptw, marginal.ESTIMANDS, (Nuisance.PROPENSITY,)),
    "crude": Method(marginal.crude, marginal.ESTIMANDS),
}


def require_both_arms(treatment: np.ndarray) -> None:
    for arm, name in enumerate(ARM_NAMES):
        if not (treatment == arm).any():
            raise NotEstimable(Status.EMPTY_ARM, f"nobody is in the {name} arm")


def require_events(treatment: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> None:
    for arm, name in enumerate(ARM_NAMES):
        known = outcome[(treatment == arm) & (weight > 0)]
        if not known.any():
            raise NotEstimable(Status.NO_EVENTS, f"nobody in the {name} arm has the outcome")
        if known.all():
            raise NotEstimable(Status.ONLY_EVENTS, f"everybody in the {name} arm has the outcome")


def estimate(
    sample: Sample, methods: Sequence[str], fitted: Nuisances | None = None, apply: Map = map
) -> dict[str, list[Effect]]:
    """Run the methods, fitting once each nuisance model that is not already `fitted`."""
    nuisances = dict(fitted or {})
    needed = {nuisance for name in methods for nuisance in METHODS[name].needs}
    missing = [nuisance for nuisance in Nuisance if nuisance in needed - nuisances.keys()]
    nuisances.update(zip(missing, apply(sample.fit, missing), strict=True))
    effects = {}
    for name in methods:
        try:
            effects[name] = METHODS[name].score(sample, nuisances)
        except NotEstimable as reason:
            effects[name] = METHODS[name].failed(reason)
    return effects
