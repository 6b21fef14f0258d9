"""What an estimator returns."""

import math
from dataclasses import dataclass
from enum import StrEnum

from omop_dml.errors import DataError

Z_95 = 1.959963984540054


class Estimand(StrEnum):
    CONDITIONAL_LOG_OR = "conditional_log_or"
    MARGINAL_LOG_OR = "marginal_log_or"
    RISK_DIFFERENCE = "risk_difference"
    LOG_RISK_RATIO = "log_risk_ratio"


class Status(StrEnum):
    OK = "ok"
    EMPTY_ARM = "empty_arm"
    NO_EVENTS = "no_events"
    ONLY_EVENTS = "only_events"
    HORIZON_NOT_REACHED = "horizon_not_reached"
    COVARIATE_PREDICTS_TREATMENT = "covariate_predicts_treatment"
    NO_OVERLAP = "no_overlap"
    NO_SOLUTION = "no_solution"


class NotEstimable(DataError):
    """The data hold no answer. Estimators turn this into an effect with a status."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail

    def effect(self, estimand: Estimand) -> "Effect":
        return Effect(estimand.value, status=self.status.value, detail=self.detail)


@dataclass(frozen=True)
class Effect:
    """An estimate with its 95% interval. The numbers are NaN unless `status` is "ok"."""

    estimand: str
    estimate: float = math.nan
    se: float = math.nan
    ci_lower: float = math.nan
    ci_upper: float = math.nan
    p: float = math.nan
    target_risk: float = math.nan
    comparator_risk: float = math.nan
    status: str = Status.OK.value
    detail: str = ""

    @classmethod
    def wald(cls, estimand: Estimand, estimate: float, se: float) -> "Effect":
        estimate, se = float(estimate), float(se)
        if not (math.isfinite(estimate) and 0 < se < math.inf):
            detail = "the data are too thin to give a standard error"
            return NotEstimable(Status.NO_SOLUTION, detail).effect(estimand)
        p = math.erfc(abs(estimate) / se / math.sqrt(2))
        lower, upper = estimate - Z_95 * se, estimate + Z_95 * se
        return cls(estimand.value, estimate, se, lower, upper, p)
