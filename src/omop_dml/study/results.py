"""What a study gives back."""

from dataclasses import dataclass

import pandas as pd

from omop_dml.spec.study import Study

ESTIMATE_COLUMNS = """
    target comparator outcome method estimand estimate se ci_lower ci_upper p
    target_subjects comparator_subjects target_outcomes comparator_outcomes status detail
    target_risk comparator_risk target_censored comparator_censored target_days comparator_days
    covariates negative_control
""".split()  # noqa: SIM905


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
        shown = self.estimates[[*ESTIMATE_COLUMNS[:9], "status"]]
        return f"Results of {self.study.name!r}\n{shown!r}"
