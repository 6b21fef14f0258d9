"""What a study gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from html import escape
from itertools import islice
from typing import Any

import pandas as pd

from omop_dml.results import rows
from omop_dml.results.blinding import blinded_tables
from omop_dml.results.rows import TASK, Columns, TaskKey, columns_of, tasks_of_interest
from omop_dml.results.summary import summarise
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status

MAX_MIN_COUNT = 100  # no export masks more than this
# A comparison's first outcomes have a full table of balance, and the others an abridged one.
OUTCOMES_WITH_FULL_BALANCE, FULL_AMONG_MANY, MANY_OUTCOMES = 5, 2, 50
# These statuses say only how many events there were. The others are faults of the comparison.
OF_EVENTS = (
    *(Status.OK, Status.NO_EVENTS, Status.ONLY_EVENTS),
    *(Status.NO_SOLUTION, Status.NOT_CONVERGED),
)
CALIBRATED = [f"calibrated_{name}" for name in ("estimate", "se", "ci_lower", "ci_upper", "p")]
EASE = ["ease", "ease_p", "ease_upper"]
INTERACTION = [f"interaction_{name}" for name in ("estimate", "se", "p")]
_DAYS = ("target_days", "comparator_days", "target_possible_days", "comparator_possible_days")
_PASSING = ("protocol_max_smd", "protocol_balance_p", "shared_balance_p")
_METHOD = {"method": str, "learner": str}

COLUMNS = {
    "estimates": columns_of(
        rows.EstimateRow, without=("subgroup", "term", "least_balanced", *INTERACTION, *_PASSING)
    ),
    # In a small subgroup, the days at risk would tell the day of someone's event.
    "heterogeneity": {"subgroup": str, "term": str}
    | columns_of(rows.EstimateRow, without=(*_DAYS, *_PASSING)),
    "attrition": columns_of(rows.AttritionRow),
    "concepts": columns_of(rows.ConceptRow),
    "diagnostics": columns_of(rows.DiagnosticRow),
    "calibration": columns_of(rows.CalibrationRow),
    "balance": columns_of(rows.BalanceRow),
    "preference": columns_of(rows.PreferenceRow),
    "predictors": columns_of(rows.PredictorRow),
    "incidence": columns_of(rows.IncidenceRow),
    "residuals": columns_of(rows.ResidualRow),
    "few_events": columns_of(rows.SparseCountRow),
    "covariate_ref": columns_of(rows.CovariateRow),
    "follow_up": columns_of(rows.FollowUpRow),
    "time_course": columns_of(rows.TimeCourseRow),
    "method_incidence": _METHOD | columns_of(rows.IncidenceRow, without=("balance_diagnostic",)),
    "method_preference": _METHOD | columns_of(rows.PreferenceRow),
}
_BY_TASK = [name for name, columns in COLUMNS.items() if "outcome" in columns]


def frame_of(found: Iterable[Any] | pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """From typed rows or a DataFrame. It has these columns and types, even with no rows."""
    given = found if isinstance(found, pd.DataFrame) else list(map(vars, found))
    frame = pd.DataFrame(given, columns=list(columns))
    # To cast all of a wide table takes longer than most studies' fits.
    kinds = zip(columns.items(), frame.dtypes, strict=True)
    return frame.assign(
        **{name: frame[name].astype(kind) for (name, kind), has in kinds if has != _dtype(kind)}
    )


@cache
def _dtype(kind: Any) -> Any:
    return pd.Series([], dtype=kind).dtype


def table(
    name: str, found: Iterable[Any] | pd.DataFrame, columns: Mapping[str, Columns] = COLUMNS
) -> pd.DataFrame:
    return frame_of(found, columns[name])


def joined(
    name: str, parts: Iterable[pd.DataFrame], columns: Mapping[str, Columns] = COLUMNS
) -> pd.DataFrame:
    parts = list(parts)
    return table(name, pd.concat(parts, ignore_index=True) if parts else [], columns)


def has_full_balance(study: Study, key: TaskKey) -> bool:
    pair = next(one for one in study.pairs if (one.target, one.comparator) == key[1:3])
    own = (name for name in study.outcomes if study.runs(key.analysis, pair, name))
    count = FULL_AMONG_MANY if len(study.outcomes) > MANY_OUTCOMES else OUTCOMES_WITH_FULL_BALANCE
    return key.outcome in islice(own, count)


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
    covariate_ref: pd.DataFrame = field(default_factory=partial(table, "covariate_ref", []))
    follow_up: pd.DataFrame = field(default_factory=partial(table, "follow_up", []))
    time_course: pd.DataFrame = field(default_factory=partial(table, "time_course", []))
    method_incidence: pd.DataFrame = field(default_factory=partial(table, "method_incidence", []))
    method_preference: pd.DataFrame = field(default_factory=partial(table, "method_preference", []))

    def summary(self, *, unblind: bool = False) -> pd.DataFrame:
        """The estimates as people read them. One that failed a diagnostic is withheld."""
        return summarise(self.on_show(unblind).estimates, unblind, self.study.names_analyses)

    def on_show(self, unblind: bool = False) -> "Results":
        """All that a view may have: no estimate that is withheld, and nothing that tells it."""
        return self if unblind else replace(self, **blinded_tables(vars(self)))

    def by_task(self) -> dict[TaskKey, "Results"]:
        """For each of `tasks_of_interest`, the results with no other task's rows."""
        positions = {name: getattr(self, name).groupby(TASK).indices for name in _BY_TASK}

        def own_rows(key: TaskKey) -> dict[str, Any]:
            return {n: getattr(self, n).iloc[found.get(key, [])] for n, found in positions.items()}

        return {key: replace(self, **own_rows(key)) for key in tasks_of_interest(self.study)}

    def __repr__(self) -> str:
        return f"Results of {self.study.name!r}\n{self.summary().to_string(index=False)}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(index=False, border=0)
        return in_notebook(f"<h4>{escape(self.study.name)}</h4>{table}")


def in_notebook(html: str) -> str:
    """Or it would read a name between dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
