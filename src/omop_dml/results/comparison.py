"""The part of a study's results that is about one outcome of one comparison in one analysis."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.errors import DataError
from omop_dml.results.blinding import headline
from omop_dml.results.rows import TASK, TaskKey, tasks_of_interest
from omop_dml.results.summary import of_interest
from omop_dml.results.tables import Results
from omop_dml.spec.base import suggestion
from omop_dml.spec.study import Study


class ComparisonResults:
    def __init__(self, results: Results, key: TaskKey) -> None:
        self.results, self.key, study = results, key, results.study
        _, self.target, self.comparator, self.outcome = key
        self.value = study.outcomes[key.outcome].value
        self.settings = study.analysis(key.analysis)
        self.follow_up = self.settings.follow_up_of(study.outcomes[key.outcome])

    @classmethod
    def named(cls, results: Results, *names: str | None) -> "ComparisonResults":
        """By the arguments of `chosen_task`."""
        return cls(results, chosen_task(results.study, *names))

    @classmethod
    def every(cls, results: Results) -> list["ComparisonResults"]:
        return [cls(own, key) for key, own in results.by_task().items()]

    def __getitem__(self, table: str) -> pd.DataFrame:
        return rows_of(getattr(self.results, table), self.key)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return of_interest(self["estimates"])

    def estimate(self, method: str | None = None) -> Any:
        rows = self.estimates
        if method is not None:
            rows = rows[rows.method == chosen("method", method, list(rows.method.unique()))]
        return headline(rows)

    def balance(self, method: str | None = None) -> pd.DataFrame:
        """Under the method's weights. If it has none, the columns `_after` are empty."""
        rows, row = self["balance"], self.estimate(method)
        own = rows[(rows.method == row.method) & (rows.learner == row.learner)]
        if len(own) or rows.empty:
            return own
        first = rows[(rows.method == rows.method.iloc[0]) & (rows.learner == rows.learner.iloc[0])]
        return first.assign(
            target_mean_after=np.nan, comparator_mean_after=np.nan, smd_after=np.nan
        )

    def described(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows about covariates, with the further columns of `covariate_ref`."""
        return rows.merge(self.results.covariate_ref, "left", ["analysis", "covariate_id", "name"])

    @cached_property
    def at_risk(self) -> Any:
        """The row of the attrition that counts the persons at risk."""
        steps = self["attrition"].query("method == ''")
        return steps.iloc[-2 if self.value else -1]  # a measured outcome has a further one


def rows_of(rows: pd.DataFrame, key: TaskKey, columns: Sequence[str] = TASK) -> pd.DataFrame:
    """Those that agree with the key in these columns."""
    for name in columns:
        rows = rows[rows[name] == getattr(key, name)]
    return rows


def chosen_task(
    study: Study,
    target: str | None,
    outcome: str | None,
    comparator: str | None,
    analysis: str | None,
) -> TaskKey:
    """A name that is not given is the study's first that goes with the others."""
    pairs = study.pairs
    if target is not None:
        chosen("target", target, study.targets)
        pairs = [pair for pair in pairs if pair.target == target]
    comparators = list(dict.fromkeys(pair.comparator for pair in pairs))
    chosen("comparator" + (f" of {target}" if target else ""), comparator, comparators)
    chosen("analysis", analysis, study.analysis_names)
    chosen("outcome", outcome, list(study.outcomes))
    given = TaskKey(analysis or "", target or "", comparator or "", outcome or "")
    for key in tasks_of_interest(study):
        if all(wanted in ("", name) for wanted, name in zip(given, key, strict=True)):
            return key
    raise DataError("The study skips that result. Name another analysis, pair or outcome.")


def chosen(kind: str, given: str | None, names: Sequence[str]) -> str:
    if given is not None and given not in names:
        raise DataError(f"The study has no {kind} {given!r}. {suggestion(str(given), names)}")
    return names[0] if given is None else given
