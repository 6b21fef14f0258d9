"""What a site sends back."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from omop_dml.errors import DataError
from omop_dml.results import rows
from omop_dml.results.rows import NONE, EffectRow, TaskRow, columns_of
from omop_dml.results.tables import CALIBRATED, MAX_MIN_COUNT
from omop_dml.results.verdicts import NOT_EVALUATED
from omop_dml.spec.study import Study
from omop_dml.stats.sample import ARM_NAMES

MIN_COUNT, MAX_SITE_NAME = 5, 100
MASKED, FAILED = "masked", "failed_diagnostics"  # statuses that only a bundle has
OF_ESTIMATE, OF_BOUNDS, OF_COUNTS = "estimate", "bounds", "counts"  # what a curve was made from
COUNTS = ["target_subjects", "comparator_subjects", "target_outcomes", "comparator_outcomes"]
SCORE_SMDS = ("risk_score_smd", "risk_score_smd_before", "propensity_smd")


@dataclass(frozen=True, kw_only=True)
class ReleasedRow(EffectRow):
    """What leaves a site of one estimate. A negative count means "fewer than"."""

    target_subjects: int | None = None
    comparator_subjects: int | None = None
    target_outcomes: int | None = None
    comparator_outcomes: int | None = None
    status: str
    curve: str = ""
    learner: str
    population: str
    unit: str
    negative_control: bool
    target_days: int | None = None
    comparator_days: int | None = None
    calibrated_estimate: float = NONE
    calibrated_se: float = NONE
    calibrated_ci_lower: float = NONE
    calibrated_ci_upper: float = NONE
    calibrated_p: float = NONE
    equipoise: float = NONE
    mdrr: float = NONE
    ease: float = NONE
    effective_sample_size: float = NONE
    balance_diagnostic: str = NOT_EVALUATED
    equipoise_diagnostic: str = NOT_EVALUATED
    mdrr_diagnostic: str = NOT_EVALUATED
    ease_diagnostic: str = NOT_EVALUATED
    effective_sample_size_diagnostic: str = NOT_EVALUATED
    model_fit_diagnostic: str = NOT_EVALUATED
    unblind: bool = False
    risk_score_smd: float = NONE
    risk_score_smd_before: float = NONE
    propensity_smd: float = NONE
    shared_balance_diagnostic: str = NOT_EVALUATED
    generalizability_diagnostic: str = NOT_EVALUATED
    own_checks_failed: str = ""
    target_entries: int | None = None
    comparator_entries: int | None = None
    subgroup: str = ""  # only in the table `heterogeneity`

    @classmethod
    def without_figures(cls, source: Any) -> Self:
        """All that says which of a site's estimates it is."""
        named = (*rows.ESTIMATE, "population", "unit", "negative_control", "status")
        return cls(**{name: getattr(source, name) for name in named})


@dataclass(frozen=True, kw_only=True)
class CurvePoint(TaskRow):
    method: str
    learner: str
    estimand: str
    effect: float
    log_likelihood: float
    gradient: float


_NOT_OF_SUBGROUPS = (
    "target_days",
    "comparator_days",
    "equipoise",
    "ease",
    "effective_sample_size",
    *SCORE_SMDS,
)
COLUMNS = {
    "estimates": columns_of(ReleasedRow, without=("subgroup",)),
    "curves": columns_of(CurvePoint),
    "attrition": columns_of(rows.AttritionRow, without=rows.IDS),
    "balance": columns_of(
        rows.BalanceRow, without=("name", "target_mean_of_persons", "comparator_mean_of_persons")
    ),
    "covariates": columns_of(rows.CovariateRow),
    "preference": columns_of(rows.PreferenceRow),
    "incidence": columns_of(
        rows.IncidenceRow, without=("ci_lower", "ci_upper", "balance_diagnostic")
    ),
    "follow_up": columns_of(rows.FollowUpRow),
    "propensity_model": columns_of(rows.PredictorRow, without=("model", "name", "importance")),
    "time_course": columns_of(rows.TimeCourseRow, without=("proportional_hazards_p", *COUNTS)),
    "concepts": columns_of(rows.ConceptRow),
    "heterogeneity": {"subgroup": str}
    | columns_of(ReleasedRow, without=(*_NOT_OF_SUBGROUPS, *CALIBRATED)),
}


def by_arm(row: Any, name: str) -> np.ndarray:
    """A row's two columns of that name, as `[arm]`."""
    return np.array([getattr(row, f"{arm}_{name}") for arm in ARM_NAMES])


def arm_columns(name: str, values: Iterable[Any]) -> dict[str, Any]:
    return {f"{arm}_{name}": value for arm, value in zip(ARM_NAMES, values, strict=True)}


def check_settings(site: str, min_count: int) -> None:
    if not (0 < len(site) <= MAX_SITE_NAME and site.isprintable()):
        raise DataError(f"The site needs a name of 1 to {MAX_SITE_NAME} printable characters.")
    if not (isinstance(min_count, Integral) and MIN_COUNT <= min_count <= MAX_MIN_COUNT):
        raise DataError(
            f"The smallest count to show must be from {MIN_COUNT} to {MAX_MIN_COUNT}; got "
            f"{min_count!r}. It can be raised, but not lowered."
        )


@dataclass(frozen=True, repr=False)
class Bundle:
    """Masked aggregates. The tables are described in docs/privacy.md."""

    site: str
    study: Study
    min_count: int
    exact_curves: bool
    package_version: str
    vocabulary_version: str | None
    estimates: pd.DataFrame
    curves: pd.DataFrame
    attrition: pd.DataFrame
    balance: pd.DataFrame
    covariates: pd.DataFrame
    preference: pd.DataFrame
    incidence: pd.DataFrame
    concepts: pd.DataFrame
    heterogeneity: pd.DataFrame
    follow_up: pd.DataFrame
    propensity_model: pd.DataFrame
    time_course: pd.DataFrame
    exact_counts: bool = False

    def __repr__(self) -> str:
        return f"Bundle of {self.study.name!r} from {self.site!r}"
