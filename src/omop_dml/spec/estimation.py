"""How effects are estimated: what a study and a plasmode simulation have in common."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from omop_dml.spec.base import DISTINCT, Id, Number, OneOrMore, suggestion
from omop_dml.spec.settings import Settings
from omop_dml.stats import score_use
from omop_dml.stats.estimands import Among
from omop_dml.stats.methods import METHOD_NAMES, METHODS, Method
from omop_dml.stats.settings import (
    CALIPER,
    EXPANDED_LASSO,
    FOLDS,
    LEARNER_NAMES,
    MATCHES,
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


CovariateIds = Annotated[OneOrMore[Id], DISTINCT]
Share = Annotated[float, Field(ge=0, le=1)]


class CrossFitting(Settings):
    folds: int = _within(FOLDS)
    repeats: int = _within(REPEATS)


class Weighting(Settings):
    trim: float = Field(default=0.0, ge=0, lt=TRIM_BELOW)
    max_weight: float | None = Field(default=None, gt=MEAN_WEIGHT, allow_inf_nan=False)
    population: Literal["everyone", "treated", "overlap"] = "everyone"  # of a model on the arm


class Trimming(Settings):
    """The keys apply in this order."""

    common_support: bool = False
    score: float = Field(default=0.0, ge=0, lt=TRIM_BELOW)
    share: float = Field(default=0.0, ge=0, lt=1)
    tails: score_use.Tails = "asymmetric"
    preference: tuple[Share, Share] | None = None
    max_weight: Number | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.preference and self.preference[0] >= self.preference[1]:
            raise ValueError("preference leaves nobody. Give its lower bound first.")
        return self


class Matching(Settings):
    caliper: Number | None = Field(default=CALIPER, gt=0)
    caliper_scale: score_use.CaliperScale = "standardized_logit"
    max_ratio: int = _within(MATCHES)
    reverse: bool = False
    within: CovariateIds = ()
    conditional: bool | None = None  # None is so where the sets can differ in size

    @property
    def is_conditional(self) -> bool:
        return self.max_ratio > 1 if self.conditional is None else self.conditional

    def resolved(self) -> Self:
        """Left open where that is the same, so that an analysis may change the ratio alone."""
        is_usual = self.is_conditional == (self.max_ratio > 1)
        return self.model_copy(update={"conditional": None if is_usual else self.is_conditional})


class Stratification(Settings):
    strata: int = _within(STRATA)
    base: score_use.StrataBase = "all"
    within: CovariateIds = ()


class OutcomeModel(Settings):
    """Of the Cox and logistic models on the arm."""

    interval: Literal["wald", "profile"] = "wald"
    interactions: CovariateIds = ()


class Estimation(Settings):
    methods: Annotated[OneOrMore[MethodName], DISTINCT] = Field(
        ("offset_dml", "aipw", "iptw"), min_length=1
    )
    learners: Annotated[OneOrMore[LearnerName], DISTINCT] = Field((EXPANDED_LASSO,), min_length=1)
    cross_fitting: CrossFitting = CrossFitting()
    weighting: Weighting = Weighting()
    matching: Matching = Matching()
    stratification: Stratification = Stratification()
    trimming: Trimming = Trimming()
    outcome_model: OutcomeModel = OutcomeModel()
    seed: int = Field(0, ge=0, lt=2**63)

    @property
    def limits(self) -> Limits:
        return Limits(self.weighting.trim, self.weighting.max_weight or math.inf)

    @property
    def named_covariates(self) -> tuple[int, ...]:
        named = self.matching.within, self.stratification.within, self.outcome_model.interactions
        return tuple(dict.fromkeys(chain(*named)))

    @model_validator(mode="after")
    def _has_no_logistic_interaction(self) -> Self:
        if self.outcome_model.interactions and any(m.startswith("logistic") for m in self.methods):
            raise ValueError("only the Cox models take interactions. Use subgroups.")
        return self

    def learners_of(self, method: Method) -> list[str]:
        """One with no model is run once."""
        chosen = self.learners if method.needs else self.learners[:1]
        return list(dict.fromkeys(map(method.learner_for, chosen)))

    def configured_methods(self, *, for_values: bool = False) -> dict[str, Method]:
        """By name, with these settings as their options."""
        names = [(for_values and METHODS[name].for_values) or name for name in self.methods]
        matching = score_use.Matching(**dict(self.matching))
        use = score_use.ScoreUse(
            trimming=score_use.Trimming(**dict(self.trimming)),
            matching=matching._replace(conditional=self.matching.is_conditional),
            stratification=score_use.Stratification(**dict(self.stratification)),
            weighted_to=Among(self.weighting.population),
            limits=self.limits,
            profile=self.outcome_model.interval == "profile",
            interactions=self.outcome_model.interactions,
        )
        return {name: METHODS[name].configured(use) for name in names}
