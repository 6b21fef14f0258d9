"""What a study gives back."""

from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any

import pandas as pd

from omop_dml.results.summary import DIAGNOSTICS, summarise
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status

Columns = dict[str, dict[str, Any]]
MAX_MIN_COUNT = 100  # no export masks more than this
# These statuses say only how many events there were. The others are faults of the comparison.
OF_EVENTS = (
    *(Status.OK, Status.NO_EVENTS, Status.ONLY_EVENTS),
    *(Status.NO_SOLUTION, Status.NOT_CONVERGED),
)


def typed(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_ESTIMATES = (
    typed(str, "target comparator outcome method estimand")
    | typed(float, "estimate se ci_lower ci_upper p")
    | typed(int, "target_subjects comparator_subjects target_outcomes comparator_outcomes")
    | typed(str, "status detail")
    | typed(float, "target_risk comparator_risk")
    | typed(int, "target_censored comparator_censored target_days comparator_days covariates")
    | typed(bool, "negative_control")
    | typed(str, "learner population unit")
    | typed(float, "target_mean comparator_mean simultaneous_ci_lower simultaneous_ci_upper")
    | typed(int, "target_trimmed comparator_trimmed target_truncated comparator_truncated")
    | typed(float, "treatment_fit outcome_fit e_value e_value_ci")
    | typed(float, "robustness_value robustness_value_ci confounding_scale")
)
CALIBRATED = [f"calibrated_{name}" for name in ("estimate", "se", "ci_lower", "ci_upper", "p")]
ABOUT = typed(str, "target comparator outcome")
# Each table's columns in order, with their types.
COLUMNS = {
    "estimates": _ESTIMATES
    | dict.fromkeys([*CALIBRATED, *DIAGNOSTICS.values(), "balance_p", "ease_p"], float)
    | {f"{name}_diagnostic": str for name in DIAGNOSTICS}
    | typed(bool, "unblind"),
    # In a small subgroup, the days at risk would tell the day of someone's event.
    "heterogeneity": typed(str, "subgroup term")
    | {name: kind for name, kind in _ESTIMATES.items() if not name.endswith("_days")},
    "attrition": ABOUT
    | typed(int, "step")
    | typed(str, "description")
    | typed(int, "target_subjects comparator_subjects"),
    "concepts": typed(str, "concept_set given")
    | typed(int, "concept_id")
    | typed(str, "concept_name domain_id")
    | typed(bool, "excluded"),
    "diagnostics": ABOUT
    | typed(str, "method learner estimand diagnostic status")
    | typed(float, "value threshold")
    | typed(str, "detail"),
    "calibration": typed(str, "target comparator method learner estimand")
    | typed(int, "controls used without_estimate too_few_events extreme failed_diagnostics")
    | typed(float, "mean sd mean_se ease p"),
    "balance": ABOUT
    | typed(str, "method learner")
    | typed(int, "covariate_id")
    | typed(str, "name")
    | typed(float, "target_mean_before comparator_mean_before smd_before")
    | typed(float, "target_mean_after comparator_mean_after smd_after"),
    "preference": ABOUT | typed(float, "score target_share comparator_share"),
    "predictors": ABOUT
    | typed(str, "model")
    | typed(int, "covariate_id")
    | typed(str, "name")
    | typed(float, "coefficient importance"),
    "incidence": ABOUT
    | typed(str, "arm")
    | typed(int, "day at_risk")
    | typed(float, "risk ci_lower ci_upper")
    | typed(str, "balance_diagnostic"),
    "residuals": ABOUT
    | typed(str, "method learner")
    | typed(int, "persons")
    | typed(float, "treatment_residual outcome_residual se"),
    "few_events": ABOUT
    | typed(str, "method learner")
    | typed(int, "target_subjects comparator_subjects target_outcomes comparator_outcomes")
    | typed(float, "target_effective_subjects comparator_effective_subjects")
    | typed(float, "target_effective_outcomes comparator_effective_outcomes")
    | typed(float, "target_expected comparator_expected")
    | typed(str, "balance_diagnostic"),
}


def table(
    name: str, rows: list[dict[str, Any]] | pd.DataFrame, columns: Columns = COLUMNS
) -> pd.DataFrame:
    """With the table's columns and types, even if there are no rows."""
    return pd.DataFrame(rows, columns=list(columns[name])).astype(columns[name])


@dataclass(frozen=True, repr=False)
class Results:
    """Aggregates only. The columns are described in docs/results.md."""

    study: Study
    estimates: pd.DataFrame
    attrition: pd.DataFrame
    concepts: pd.DataFrame
    notes: tuple[str, ...]
    package_version: str
    vocabulary_version: str | None
    heterogeneity: pd.DataFrame = field(default_factory=partial(table, "heterogeneity", []))
    diagnostics: pd.DataFrame = field(default_factory=partial(table, "diagnostics", []))
    calibration: pd.DataFrame = field(default_factory=partial(table, "calibration", []))
    balance: pd.DataFrame = field(default_factory=partial(table, "balance", []))
    preference: pd.DataFrame = field(default_factory=partial(table, "preference", []))
    predictors: pd.DataFrame = field(default_factory=partial(table, "predictors", []))
    incidence: pd.DataFrame = field(default_factory=partial(table, "incidence", []))
    residuals: pd.DataFrame = field(default_factory=partial(table, "residuals", []))
    few_events: pd.DataFrame = field(default_factory=partial(table, "few_events", []))

    def summary(self, *, unblind: bool = False) -> pd.DataFrame:
        """The estimates as people read them. One that failed a diagnostic is withheld."""
        return summarise(self.estimates, unblind)

    def __repr__(self) -> str:
        return f"Results of {self.study.name!r}\n{self.summary().to_string(index=False)}"

    def _repr_html_(self) -> str:
        # Or a notebook would read a name between dollar signs as a formula.
        plain = "tex2jax_ignore mathjax_ignore"
        table = self.summary().to_html(index=False, border=0)
        return f'<div class="{plain}"><h4>{escape(self.study.name)}</h4>{table}</div>'
