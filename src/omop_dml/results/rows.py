"""A row of each results table. The tables take their columns from these, in this order.

docs/results.md says what each column means.
"""

import math
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, NamedTuple, Self

from omop_dml.results.verdicts import NOT_EVALUATED
from omop_dml.spec.analysis import Comparison
from omop_dml.spec.study import Study

Columns = dict[str, Any]  # their types, by name
NONE = math.nan


class TaskKey(NamedTuple):
    """One outcome of one comparison in one analysis: the unit of a study's work and results."""

    analysis: str
    target: str
    comparator: str
    outcome: str

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(row.analysis, row.target, row.comparator, row.outcome)


def task_key(analysis: str, pair: Comparison, outcome: str) -> TaskKey:
    return TaskKey(analysis, pair.target, pair.comparator, outcome)


def every_task(study: Study) -> list[TaskKey]:
    """In the order of the estimates."""
    found = product(study.analysis_names, study.pairs, study.all_outcomes)
    return [task_key(*names) for names in found if study.runs(*names)]


def tasks_of_interest(study: Study) -> list[TaskKey]:
    """All but the negative controls', in the order in which people are shown them."""
    found = product(study.outcomes, study.analysis_names, study.pairs)
    return [
        task_key(analysis, pair, outcome)
        for outcome, analysis, pair in found
        if study.runs(analysis, pair, outcome)
    ]


class EstimateKey(NamedTuple):
    analysis: str
    target: str
    comparator: str
    outcome: str
    method: str
    learner: str
    estimand: str

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(*(getattr(row, name) for name in cls._fields))


# The columns that tell apart each of these.
COMPARISON = ["analysis", "target", "comparator"]
TASK = list(TaskKey._fields)
METHOD = [*TASK, "method", "learner"]
ESTIMATE = list(EstimateKey._fields)
RISK, DAYS_LOST, HAZARD_RATIO = "risk", "days_lost", "log_hazard_ratio"  # of a time course
NO_END = 99_999  # the last day of a period that has none
SDS = [f"{arm}_sd_{when}" for when in ("before", "after") for arm in ("target", "comparator")]
IDS = ("target_id", "comparator_id", "outcome_id")


def columns_of(kind: Any, *, without: tuple[str, ...] = ()) -> Columns:
    """`analysis` comes last, so that every other column keeps its place from release to release."""
    found = {
        field.name: "Int64" if field.type == int | None else field.type
        for field in fields(kind)
        if field.name not in without
    }
    return dict(sorted(found.items(), key=lambda column: column[0] == "analysis"))


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    analysis: str
    target: str
    comparator: str


@dataclass(frozen=True, kw_only=True)
class TaskRow(ComparisonRow):
    outcome: str


@dataclass(frozen=True, kw_only=True)
class EffectRow(TaskRow):
    """How the estimates of a site, of a bundle and of a network all begin."""

    method: str
    estimand: str
    estimate: float = NONE
    se: float = NONE
    ci_lower: float = NONE
    ci_upper: float = NONE
    p: float = NONE


@dataclass(frozen=True, kw_only=True)
class EstimateRow(EffectRow):
    target_subjects: int
    comparator_subjects: int
    target_outcomes: int
    comparator_outcomes: int
    status: str
    detail: str
    target_risk: float
    comparator_risk: float
    target_censored: int
    comparator_censored: int
    target_days: int
    comparator_days: int
    covariates: int
    negative_control: bool
    learner: str
    population: str
    unit: str
    target_mean: float
    comparator_mean: float
    simultaneous_ci_lower: float = NONE
    simultaneous_ci_upper: float = NONE
    target_trimmed: int
    comparator_trimmed: int
    target_truncated: int
    comparator_truncated: int
    treatment_fit: float
    outcome_fit: float
    e_value: float
    e_value_ci: float
    robustness_value: float
    robustness_value_ci: float
    confounding_scale: float
    calibrated_estimate: float = NONE
    calibrated_se: float = NONE
    calibrated_ci_lower: float = NONE
    calibrated_ci_upper: float = NONE
    calibrated_p: float = NONE
    max_smd: float = NONE
    equipoise: float = NONE
    mdrr: float = NONE
    ease: float = NONE
    effective_sample_size: float = NONE
    model_fit: float = NONE
    balance_p: float = NONE
    ease_p: float = NONE
    balance_diagnostic: str = NOT_EVALUATED
    equipoise_diagnostic: str = NOT_EVALUATED
    mdrr_diagnostic: str = NOT_EVALUATED
    ease_diagnostic: str = NOT_EVALUATED
    effective_sample_size_diagnostic: str = NOT_EVALUATED
    model_fit_diagnostic: str = NOT_EVALUATED
    unblind: bool = True
    risk_score_smd: float = NONE
    risk_score_smd_before: float = NONE
    risk_score_p: float = NONE
    propensity_smd: float = NONE
    propensity_p: float = NONE
    equipoise_lower: float = NONE
    ease_upper: float = NONE
    target_id: int | None = None
    comparator_id: int | None = None
    outcome_id: int | None = None
    target_possible_days: int | None = None
    comparator_possible_days: int | None = None
    shared_max_smd: float = NONE
    generalizability_smd: float = NONE
    shared_balance_diagnostic: str = NOT_EVALUATED
    generalizability_diagnostic: str = NOT_EVALUATED
    own_checks_failed: str = ""
    target_entries: int
    comparator_entries: int
    target_cases: int
    comparator_cases: int
    # These serve a specification's own checks, and no table has them.
    protocol_max_smd: float = NONE
    protocol_balance_p: float = NONE
    shared_balance_p: float = NONE
    # Only the table `heterogeneity` has the rest.
    subgroup: str = ""
    term: str = ""
    least_balanced: str = ""
    interaction_estimate: float = NONE
    interaction_se: float = NONE
    interaction_p: float = NONE

    @property
    def is_overall(self) -> bool:
        return not (self.subgroup or self.term)


@dataclass(frozen=True, kw_only=True)
class AttritionRow(TaskRow):
    step: int
    description: str
    target_subjects: int
    comparator_subjects: int
    method: str = ""  # with the learner, of a step that is that method's alone
    learner: str = ""
    target_id: int | None = None
    comparator_id: int | None = None
    outcome_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class FollowUpRow(TaskRow):
    method: str
    learner: str
    arm: str
    centile: int
    days: int
    index_year: int


@dataclass(frozen=True, kw_only=True)
class ConceptRow:
    analysis: str
    concept_set: str
    given: str
    concept_id: int
    concept_name: str
    domain_id: str
    excluded: bool


@dataclass(frozen=True, kw_only=True)
class DiagnosticRow(TaskRow):
    method: str
    learner: str
    estimand: str
    diagnostic: str
    status: str
    value: float
    threshold: float
    detail: str


@dataclass(frozen=True, kw_only=True)
class CalibrationRow(ComparisonRow):
    method: str
    learner: str
    estimand: str
    controls: int
    used: int
    without_estimate: int
    too_few_events: int
    extreme: int
    failed_diagnostics: int
    mean: float = NONE
    sd: float = NONE
    mean_se: float = NONE
    ease: float = NONE
    p: float = NONE
    ease_upper: float = NONE


@dataclass(frozen=True, kw_only=True)
class BalanceRow(TaskRow):
    method: str
    learner: str
    covariate_id: int
    name: str
    target_mean_before: float
    comparator_mean_before: float
    smd_before: float
    target_mean_after: float
    comparator_mean_after: float
    smd_after: float
    target_mean_of_persons: float = NONE
    comparator_mean_of_persons: float = NONE
    target_sd_before: float = NONE
    comparator_sd_before: float = NONE
    target_sd_after: float = NONE
    comparator_sd_after: float = NONE


@dataclass(frozen=True, kw_only=True)
class CovariateRow:
    analysis: str
    covariate_id: int
    name: str
    label: str
    source: str
    start_day: float
    is_share: bool


@dataclass(frozen=True, kw_only=True)
class PreferenceRow(TaskRow):
    score: float
    target_share: float
    comparator_share: float


@dataclass(frozen=True, kw_only=True)
class PredictorRow(TaskRow):
    model: str
    covariate_id: int
    name: str
    coefficient: float
    importance: float


@dataclass(frozen=True, kw_only=True)
class IncidenceRow(TaskRow):
    arm: str
    day: int
    at_risk: int
    risk: float
    ci_lower: float
    ci_upper: float
    balance_diagnostic: str


@dataclass(frozen=True, kw_only=True)
class TimeCourseRow(TaskRow):
    method: str  # empty with the learner, if the weights are those of the table `incidence`
    learner: str
    measure: str
    first_day: int
    last_day: int
    estimate: float
    se: float
    target_value: float = NONE
    target_se: float = NONE
    comparator_value: float = NONE
    comparator_se: float = NONE
    proportional_hazards_p: float = NONE
    target_outcomes: int
    comparator_outcomes: int


@dataclass(frozen=True, kw_only=True)
class ResidualRow(TaskRow):
    method: str
    learner: str
    persons: int
    treatment_residual: float
    outcome_residual: float
    se: float


@dataclass(frozen=True, kw_only=True)
class SparseCountRow(TaskRow):
    method: str
    learner: str
    target_subjects: int
    comparator_subjects: int
    target_outcomes: int
    comparator_outcomes: int
    target_effective_subjects: float
    comparator_effective_subjects: float
    target_effective_outcomes: float
    comparator_effective_outcomes: float
    target_expected: float
    comparator_expected: float
    balance_diagnostic: str
