"""The estimators as scikit-learn-style classes, for data that are already arrays."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from omop_dml.errors import DataError
from omop_dml.stats.api.base import EffectEstimator, require_count
from omop_dml.stats.design import arrays
from omop_dml.stats.estimands import Among
from omop_dml.stats.methods import COMPLIER_EFFECT, METHODS, Method
from omop_dml.stats.score_use import Matching, ScoreUse, Stratification
from omop_dml.stats.settings import CALIPER, MATCHES, MEAN_WEIGHT, STRATA, TRIM_BELOW, Limits


class OffsetDML(EffectEstimator):
    """The conditional log odds ratio, by double machine learning. See `EffectEstimator`."""

    method = "offset_dml"


@dataclass(eq=False, repr=False, kw_only=True)
class PaperOffsetDML(EffectEstimator):
    """Offset-DML as Du et al. (2025) have it, for comparison. See `EffectEstimator`."""

    method = "offset_dml_paper"
    cross_fit: bool = True

    def _method(self) -> Method:
        return METHODS[self.method].given(cross_fit=self.cross_fit)


class HDDML(EffectEstimator):
    """The conditional log odds ratio of Liu, Zhang and Zhou (2021). See `EffectEstimator`."""

    method = "hd_dml"


@dataclass(eq=False, repr=False, kw_only=True)
class IPTW(EffectEstimator):
    """Marginal effects by weighting, for "everyone", the "treated" or the "overlap" population.

    `trim` leaves out persons whose propensity score is nearer than that to 0 or 1. `max_weight`
    truncates the stabilised weights, which are in `weights_`. See `EffectEstimator`.
    """

    method = "iptw"
    population: str = "everyone"
    trim: float = 0.0
    max_weight: float | None = None

    def _method(self) -> Method:
        method = METHODS[self.method].for_population(_population(self.population, Among.OVERLAP))
        return method.given(limits=_limits(self.trim, self.max_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class AIPW(EffectEstimator):
    """Doubly robust marginal effects, for "everyone" or the "treated". See `EffectEstimator`."""

    method = "aipw"
    population: str = "everyone"

    def _method(self) -> Method:
        return METHODS[self.method].for_population(_population(self.population))


class TMLE(EffectEstimator):
    """Marginal effects by targeted maximum likelihood. See `EffectEstimator`."""

    method = "tmle"


@dataclass(eq=False, repr=False, kw_only=True)
class Interactive(AIPW):
    """The interactive regression model, with an outcome model for each arm. `effect_` is the
    difference in risks or means. See `EffectEstimator`.
    """

    method = "interactive"
    cross_fit: bool = True

    def _method(self) -> Method:
        return super()._method().given(cross_fit=self.cross_fit)


@dataclass(eq=False, repr=False, kw_only=True)
class PartiallyLinear(EffectEstimator):
    """The difference in means or risks, by the "partialling_out" or the "iv_type" score.

    See `EffectEstimator`.
    """

    method = "partially_linear"
    score: str = "partialling_out"

    def _method(self) -> Method:
        _require_choice("score", self.score, ["partialling_out", "iv_type"])
        return METHODS[self.method].given(iv_type=self.score == "iv_type")


class ComplierEffect(EffectEstimator):
    """The difference among those whose treatment follows a 0/1 instrument.

    `treatment_learner` models both the instrument and the treatment. See `EffectEstimator`.
    """

    method = "complier_effect"

    def fit(  # type: ignore[override]
        self,
        X: Any,
        treatment: Any,
        outcome: Any,
        instrument: Any,
        censoring_weight: Any = None,
        *,
        subgroups: Any = None,
        modifiers: Any = None,
        folds: Any = None,
    ) -> Self:
        further = censoring_weight, subgroups, modifiers, folds
        return self._fit(X, instrument, outcome, *further, taken=treatment)

    def _method(self) -> Method:
        return COMPLIER_EFFECT


class HazardEstimator(EffectEstimator):
    def fit(  # type: ignore[override]
        self,
        X: Any,
        treatment: Any,
        time: Any,
        event: Any,
        *,
        subgroups: Any = None,
        folds: Any = None,
    ) -> Self:
        """`time` is the length of follow-up, and `event` whether the outcome ended it."""
        flags = arrays.binary(event, "event", np.shape(X)[0], "Pass time first, and then event.")
        return self._fit(X, treatment, flags, None, subgroups, None, folds, time=time)


class HazardDML(HazardEstimator):
    """The conditional log hazard ratio, by double machine learning. See `EffectEstimator`."""

    method = "hazard_dml"


@dataclass(eq=False, repr=False, kw_only=True)
class Cox(HazardEstimator):
    """A Cox model on the arm, with the `adjustment` "iptw", "matched", "stratified" or "crude".

    `trim` and `max_weight` are as in `IPTW`. The `caliper` is in standard deviations of the
    propensity score's log odds. With a `max_ratio` over 1, the model is conditional on the matched
    sets. The `interval` is "wald" or "profile". See `EffectEstimator`.
    """

    method = "cox"
    adjustment: str = "iptw"
    trim: float = 0.0
    max_weight: float | None = None
    caliper: float = CALIPER
    strata: int = STRATA.default
    max_ratio: int = MATCHES.default
    interval: str = "wald"

    def _method(self) -> Method:
        _require_choice("adjustment", self.adjustment, ["iptw", "matched", "stratified", "crude"])
        _require_choice("interval", self.interval, ["wald", "profile"])
        require_count("strata", self.strata, STRATA)
        require_count("max_ratio", self.max_ratio, MATCHES)
        if not (isinstance(self.caliper, Real) and 0 < self.caliper < math.inf):
            raise DataError(f"caliper must be above 0; got {self.caliper!r}.")
        use = ScoreUse(
            matching=Matching(
                self.caliper, max_ratio=self.max_ratio, conditional=self.max_ratio > 1
            ),
            stratification=Stratification(self.strata),
            limits=_limits(self.trim, self.max_weight),
            profile=self.interval == "profile",
        )
        return METHODS[f"cox_{self.adjustment}"].configured(use)


def _limits(trim: float, max_weight: float | None) -> Limits:
    cap = math.inf if max_weight is None else max_weight
    if not (isinstance(trim, Real) and 0 <= trim < TRIM_BELOW):
        raise DataError(f"trim must be at least 0 and under {TRIM_BELOW}; got {trim!r}.")
    if not (isinstance(cap, Real) and cap > MEAN_WEIGHT):
        raise DataError(f"max_weight must be above 1, the mean weight; got {cap!r}.")
    return Limits(trim, cap)


def _population(given: str, *further: Among) -> Among:
    _require_choice("population", given, [Among.EVERYONE, Among.TREATED, *further])
    return Among(given)


def _require_choice(name: str, given: Any, choices: list[str]) -> None:
    if given not in choices:
        raise DataError(f"{name} must be one of {', '.join(choices)}; got {given!r}.")
