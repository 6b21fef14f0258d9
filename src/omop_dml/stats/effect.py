"""What an estimator returns."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from omop_dml.errors import DataError
from omop_dml.stats.estimands import Among, Estimand

Z_95, Z_ONE_SIDED = 1.959963984540054, 1.6448536269514722


class Status(StrEnum):
    OK = "ok"
    EMPTY_ARM = "empty_arm"
    NO_EVENTS = "no_events"
    ONLY_EVENTS = "only_events"
    TOO_FEW_VALUES = "too_few_values"
    VALUES_ONLY_BOUNDED = "values_only_bounded"
    HORIZON_NOT_REACHED = "horizon_not_reached"
    COVARIATE_PREDICTS_TREATMENT = "covariate_predicts_treatment"
    NO_OVERLAP = "no_overlap"
    NO_SOLUTION = "no_solution"
    NOT_CONVERGED = "not_converged"
    WEAK_INSTRUMENT = "weak_instrument"
    NOT_APPLICABLE = "not_applicable"


class NotEstimable(DataError):
    """The data hold no answer. Estimators turn this into an effect with a status."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.detail)

    def effect(self, estimand: Estimand) -> "Effect":
        return Effect(estimand.value, status=self.status.value, detail=self.detail)


def _optional() -> Any:
    """A figure that only some methods give. As NaN it would make equal effects unequal."""
    return field(default=math.nan, compare=False)


@dataclass(frozen=True)
class Effect:
    """An estimate with its 95% interval. The numbers are NaN unless `status` is "ok".

    The fields are described with the columns of estimates.csv, in docs/results.md.
    """

    estimand: str
    estimate: float = math.nan
    se: float = math.nan
    ci_lower: float = math.nan
    ci_upper: float = math.nan
    p: float = math.nan
    target_risk: float = _optional()
    comparator_risk: float = _optional()
    status: str = Status.OK.value
    detail: str = ""
    population: str = Among.EVERYONE.value
    target_mean: float = _optional()
    comparator_mean: float = _optional()
    target_trimmed: int = 0
    comparator_trimmed: int = 0
    target_truncated: int = 0
    comparator_truncated: int = 0
    treatment_fit: float = _optional()
    outcome_fit: float = _optional()
    e_value: float = _optional()
    e_value_ci: float = _optional()
    robustness_value: float = _optional()
    robustness_value_ci: float = _optional()
    confounding_scale: float = _optional()

    @classmethod
    def wald(cls, estimand: Estimand, estimate: float, se: float, **more: Any) -> "Effect":
        if not (math.isfinite(estimate) and 0 < se < math.inf):
            raise NotEstimable(Status.NO_SOLUTION, "the data are too thin to give a standard error")
        return cls(estimand.value, **more).at(float(estimate), float(se))

    @property
    def ok(self) -> bool:
        return self.status == Status.OK

    def at(self, estimate: float, se: float) -> "Effect":
        p = math.erfc(abs(estimate) / se / math.sqrt(2))
        lower, upper = estimate - Z_95 * se, estimate + Z_95 * se
        return replace(self, estimate=estimate, se=se, ci_lower=lower, ci_upper=upper, p=p)

    def bounds(self, outcome_share: float, treatment_share: float) -> tuple[float, float]:
        """How far the estimate could move if unmeasured confounders explained these shares of
        what the covariates leave unexplained of the outcome and of the treatment.
        """
        if not (0 <= outcome_share <= 1 and 0 <= treatment_share < 1):
            raise DataError(
                f"The shares must lie between 0 and 1; got {outcome_share} and {treatment_share}."
            )
        strength = math.sqrt(outcome_share * treatment_share / (1 - treatment_share))
        bias = strength * self.confounding_scale
        return self.estimate - bias, self.estimate + bias


@dataclass(frozen=True)
class Estimate:
    """An effect with each person's part in it. Only the effect goes into results."""

    effect: Effect
    influence: np.ndarray | None = None  # of the error
    share: np.ndarray | None = None  # of the population that the effect is for; sums to 1
    rows: np.ndarray | None = None  # who was analysed, if not everyone at risk
    weights: np.ndarray | None = None  # the treatment weights, where the method has any
    shortfall: np.ndarray | float = 0.0  # of the influence's square; see `sandwich`
    implied: np.ndarray | None = None  # the weights under which the arms are in effect compared
    residuals: np.ndarray | None = None  # of the treatment, and of the outcome, given X
    risk_factors: np.ndarray | None = None  # the outcome lasso's coefficients
    subgroup: str = ""
    term: str = ""  # of the effect as a linear function

    @property
    def is_overall(self) -> bool:
        return not (self.subgroup or self.term)

    def changed(self, **fields: Any) -> "Estimate":
        return replace(self, effect=replace(self.effect, **fields))
