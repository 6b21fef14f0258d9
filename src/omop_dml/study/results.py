"""What a study gives back."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from omop_dml.spec.study import Study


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
# Each table's columns in order, with their types.
COLUMNS = {
    "estimates": _ESTIMATES,
    # In a small subgroup, the days at risk would tell the day of someone's event.
    "heterogeneity": _of(str, "subgroup term")
    | {name: kind for name, kind in _ESTIMATES.items() if not name.endswith("_days")},
    "attrition": _of(str, "target comparator outcome")
    | _of(int, "step")
    | _of(str, "description")
    | _of(int, "target_subjects comparator_subjects"),
    "concepts": _of(str, "concept_set given")
    | _of(int, "concept_id")
    | _of(str, "concept_name domain_id")
    | _of(bool, "excluded"),
}


def table(name: str, rows: list[dict[str, Any]]) -> pd.DataFrame:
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
    heterogeneity: pd.DataFrame = field(default_factory=lambda: table("heterogeneity", []))

    def __repr__(self) -> str:
        shown = self.estimates[[*self.estimates.columns[:9], "status"]]
        return f"Results of {self.study.name!r}\n{shown!r}"
