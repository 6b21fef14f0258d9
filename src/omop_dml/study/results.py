"""What a study gives back."""

from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any

import pandas as pd

from omop_dml.spec.study import Study
from omop_dml.study.summary import DIAGNOSTICS, summarise


def _of(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


_ESTIMATES = (
    _of(str, "target comparator outcome method estimand")
    | _of(float, "estimate se ci_lower ci_upper p")
    | _of(int, "target_subjects comparator_subjects target_outcomes comparator_outcomes")
    | _of(str, "status detail")
    | _of(float, "target_risk comparator_risk")
    | _of(int, "target_censored comparator_censored target_days comparator_days covariates")
    | _of(bool, "negative_control")
    | _of(str, "learner population unit")
    | _of(float, "target_mean comparator_mean simultaneous_ci_lower simultaneous_ci_upper")
    | _of(int, "target_trimmed comparator_trimmed target_truncated comparator_truncated")
    | _of(float, "treatment_fit outcome_fit e_value e_value_ci")
    | _of(float, "robustness_value robustness_value_ci confounding_scale")
)
CALIBRATED = [f"calibrated_{name}" for name in ("estimate", "se", "ci_lower", "ci_upper", "p")]
_ABOUT = _of(str, "target comparator outcome")
# Each table's columns in order, with their types.
COLUMNS = {
    "estimates": _ESTIMATES
    | dict.fromkeys([*CALIBRATED, *DIAGNOSTICS.values(), "balance_p", "ease_p"], float)
    | {f"{name}_diagnostic": str for name in DIAGNOSTICS}
    | _of(bool, "unblind"),
    # In a small subgroup, the days at risk would tell the day of someone's event.
    "heterogeneity": _of(str, "subgroup term")
    | {name: kind for name, kind in _ESTIMATES.items() if not name.endswith("_days")},
    "attrition": _ABOUT
    | _of(int, "step")
    | _of(str, "description")
    | _of(int, "target_subjects comparator_subjects"),
    "concepts": _of(str, "concept_set given")
    | _of(int, "concept_id")
    | _of(str, "concept_name domain_id")
    | _of(bool, "excluded"),
    "diagnostics": _ABOUT
    | _of(str, "method learner estimand diagnostic status")
    | _of(float, "value threshold")
    | _of(str, "detail"),
    "calibration": _of(str, "target comparator method learner estimand")
    | _of(int, "controls used without_estimate too_few_events extreme failed_diagnostics")
    | _of(float, "mean sd mean_se ease p"),
    "balance": _ABOUT
    | _of(str, "method learner")
    | _of(int, "covariate_id")
    | _of(str, "name")
    | _of(float, "target_mean_before comparator_mean_before smd_before")
    | _of(float, "target_mean_after comparator_mean_after smd_after"),
    "preference": _ABOUT | _of(float, "score target_share comparator_share"),
    "predictors": _ABOUT
    | _of(str, "model")
    | _of(int, "covariate_id")
    | _of(str, "name")
    | _of(float, "coefficient importance"),
    "incidence": _ABOUT
    | _of(str, "arm")
    | _of(int, "day at_risk")
    | _of(float, "risk ci_lower ci_upper")
    | _of(str, "balance_diagnostic"),
    "residuals": _ABOUT
    | _of(str, "method learner")
    | _of(int, "persons")
    | _of(float, "treatment_residual outcome_residual se"),
}


def table(name: str, rows: list[dict[str, Any]] | pd.DataFrame) -> pd.DataFrame:
    """With the table's columns and types, even if there are no rows."""
    return pd.DataFrame(rows, columns=list(COLUMNS[name])).astype(COLUMNS[name])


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
