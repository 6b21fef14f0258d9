"""How effects are estimated: what a study and a plasmode simulation have in common."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from omop_dml.spec.base import DISTINCT, OneOrMore, suggestion
from omop_dml.spec.settings import Settings
from omop_dml.stats.methods import METHOD_NAMES, METHODS, Method
from omop_dml.stats.settings import (
    CALIPER,
    EXPANDED_LASSO,
    FOLDS,
    LEARNER_NAMES,
    MEAN_WEIGHT,
    REPEATS,
    STRATA,
    TRIM_BELOW,
    Count,
    Limits,
)


def _one_of(kind: str, names: tuple[str, ...]) -> Callable[[str], str]:
    def known(name: str) -> str:
        if name not in names:
            raise ValueError(f"this release has no {kind} {name!r}. {suggestion(name, names)}")
        return name

    return known


def _within(count: Count) -> Any:
    return Field(default=count.default, ge=count.least, le=count.most)


MethodName = Annotated[str, AfterValidator(_one_of("method", METHOD_NAMES))]
LearnerName = Annotated[str, AfterValidator(_one_of("learner", LEARNER_NAMES))]


class CrossFitting(Settings):
    folds: int = _within(FOLDS)
    repeats: int = _within(REPEATS)


class Weighting(Settings):
    trim: float = Field(default=0.0, ge=0, lt=TRIM_BELOW)
    max_weight: float | None = Field(default=None, gt=MEAN_WEIGHT, allow_inf_nan=False)


class Matching(Settings):
    caliper: float = Field(default=CALIPER, gt=0, allow_inf_nan=False)


class Stratification(Settings):
    strata: int = _within(STRATA)


class Estimation(Settings):
    methods: Annotated[OneOrMore[MethodName], DISTINCT] = Field(
        ("offset_dml", "aipw", "iptw"), min_length=1
    )
    learners: Annotated[OneOrMore[LearnerName], DISTINCT] = Field((EXPANDED_LASSO,), min_length=1)
    cross_fitting: CrossFitting = CrossFitting()
    weighting: Weighting = Weighting()
    matching: Matching = Matching()
    stratification: Stratification = Stratification()
    seed: int = Field(0, ge=0, lt=2**63)

    @property
    def limits(self) -> Limits:
        return Limits(self.weighting.trim, self.weighting.max_weight or math.inf)

    def learners_of(self, method: Method) -> list[str]:
        """One with no model is run once."""
        chosen = self.learners if method.needs else self.learners[:1]
        return list(dict.fromkeys(map(method.learner_for, chosen)))

    def configured_methods(self, *, for_values: bool = False) -> dict[str, Method]:
        """By name, with these settings as their options."""
        names = [(for_values and METHODS[name].for_values) or name for name in self.methods]
        options = {"caliper": self.matching.caliper, "strata": self.stratification.strata}
        return {name: METHODS[name].configured(limits=self.limits, **options) for name in names}
