"""What a study gives back."""

from dataclasses import dataclass

import pandas as pd

from omop_dml.spec.study import Study


def _of(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


# Each table's columns in order, with their types.
COLUMNS = {
    "estimates": _of(str, "target comparator outcome method estimand")
    | _of(float, "estimate se ci_lower ci_upper p")
    | _of(int, "target_subjects comparator_subjects target_outcomes comparator_outcomes")
    | _of(str, "status detail")
    | _of(float, "target_risk comparator_risk")
    | _of(int, "target_censored comparator_censored target_days comparator_days covariates")
    | _of(bool, "negative_control"),
    "attrition": _of(str, "target comparator outcome")
    | _of(int, "step")
    | _of(str, "description")
    | _of(int, "target_subjects comparator_subjects"),
    "concepts": _of(str, "concept_set given")
    | _of(int, "concept_id")
    | _of(str, "concept_name domain_id")
    | _of(bool, "excluded"),
}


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

    def __repr__(self) -> str:
        shown = self.estimates[[*self.estimates.columns[:9], "status"]]
        return f"Results of {self.study.name!r}\n{shown!r}"
