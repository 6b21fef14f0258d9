"""The part of a study's results that is about one outcome in one comparison."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from omop_dml.errors import DataError
from omop_dml.results.summary import headline, of_interest
from omop_dml.results.tables import Results
from omop_dml.spec.base import suggestion

_LONG_NAME = re.compile(
    r"(.*?) (?:during )?(any time prior|day -?\d+) through .*? index: (.*)", re.S
)


class ComparisonResults:
    """A name that is not given is the study's first."""

    def __init__(self, results: Results, target: str | None, outcome: str | None) -> None:
        self.results, study = results, results.study
        self.target, self.comparator = chosen("target", target, study.targets), study.reference
        self.outcome = chosen("outcome", outcome, list(study.outcomes))
        self.value = study.outcomes[self.outcome].value

    def __getitem__(self, table: str) -> pd.DataFrame:
        rows = getattr(self.results, table)
        return rows[(rows.target == self.target) & (rows.outcome == self.outcome)]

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
        return first.assign(**{name: float("nan") for name in first if name.endswith("_after")})


def chosen(kind: str, given: str | None, names: Sequence[str]) -> str:
    if given is not None and given not in names:
        raise DataError(f"The study has no {kind} {given!r}. {suggestion(str(given), names)}")
    return names[0] if given is None else given


def name_parts(name: str) -> tuple[str, str]:
    """A covariate's concept, and where and when it was recorded."""
    if not (found := _LONG_NAME.fullmatch(name)):
        return name, ""
    source, since, concept = found.groups()
    source = re.sub(r"_occurrence|_exposure| \(\w+\)", "", source).replace("_", " ")
    return concept, source + (f", from {since}" if since.startswith("day") else "")


def short_name(name: str) -> str:
    concept, source = name_parts(name)
    return f"{concept} ({source})" if source else concept
