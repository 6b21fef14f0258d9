"""Results as a report reads them: blinded, and grouped once, so that time grows with their size."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from omop_dml.report.covariates import Covariates, short_names
from omop_dml.results import summary
from omop_dml.results.blinding import WITHHELD, first_adjusted, is_shown
from omop_dml.results.comparison import chosen, chosen_task
from omop_dml.results.rows import COMPARISON, TASK, TaskKey, tasks_of_interest
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.sample import ARM_NAMES

ARMS = ARM_NAMES[::-1]  # as people list them, with the target first
_QUOTED = re.compile(r"(?<=').+?(?=' )")
_SHOWN_WITH = {"estimates": [], "sites": [], "heterogeneity": ["subgroup", "term"]}


class Reportable(Protocol):
    """A site's results, or pooled ones."""

    @property
    def study(self) -> Study: ...

    def on_show(self, unblind: bool = False) -> "Reportable": ...


class Source:
    def __init__(
        self, study: Study, tables: Mapping[str, Any], unblind: bool, min_count: int = 0
    ) -> None:
        """`tables` are blinded already. Counts under `min_count` are masked."""
        self.study, self.tables, self.unblind, self.min_count = study, tables, unblind, min_count
        self.is_pooled = "sites" in tables
        self._rows: dict[str, dict[tuple[str, ...], list[Any]]] = {}

    @classmethod
    def of(cls, results: Reportable, unblind: bool = False, min_count: int = 0) -> "Source":
        return cls(results.study, vars(results.on_show(unblind)), unblind, min_count)

    @cached_property
    def tasks(self) -> list["Evidence"]:
        return [Evidence(self, key) for key in tasks_of_interest(self.study)]

    def task(self, *names: str | None) -> "Evidence":
        """By the arguments of `chosen_task`."""
        return Evidence(self, chosen_task(self.study, *names))

    def tasks_with(self, **names: str | None) -> list["Evidence"]:
        """By the fields of their keys. One that is None may be any."""
        given = [(field, name) for field, name in names.items() if name is not None]
        return [task for task in self.tasks if all(getattr(task.key, k) == x for k, x in given)]

    def rows(self, table: str, key: TaskKey) -> list[Any]:
        """Of the estimates, those of each method's main estimand."""
        if table not in self._rows:
            self._rows[table] = defaultdict(list)
            frame = self.tables.get(table, pd.DataFrame())
            if table in _SHOWN_WITH and len(frame):
                frame = summary.main_estimands(frame, [*TASK, *frame.filter(_SHOWN_WITH[table])])
            for row in frame.itertuples():
                self._rows[table][TaskKey.of(row)].append(row)
        return self._rows[table].get(key, [])

    def count(self, count: Any) -> str:
        return "" if pd.isna(count) else summary.count_words(int(count), self.min_count)

    def covariate_name(self, row: Any) -> str:
        return str(self._covariate_names.get(row.name, row.name))

    def with_short_names(self, text: str) -> str:
        """Of the covariates that it quotes."""
        return _QUOTED.sub(lambda found: self._covariate_names.get(found[0], found[0]), text)

    @cached_property
    def _covariate_names(self) -> dict[str, str]:
        known = self.tables["characteristics" if self.is_pooled else "covariate_ref"]
        return dict(zip(known.name, short_names(known), strict=True))

    def outcome_name(self, outcome: str) -> str:
        return self._control_names.get(outcome, outcome)

    @cached_property
    def _control_names(self) -> dict[str, str]:
        """Those that the study lists by their concepts."""
        concepts, study = self.tables["concepts"], self.study
        known = dict(zip(concepts.concept_id, concepts.concept_name, strict=True))
        known |= study.negative_control_names
        listed = zip(study.control_outcomes, study.negative_controls, strict=False)
        return {name: known.get(concept) or f"Concept {concept}" for name, concept in listed}

    @cached_property
    def hidden_arms(self) -> set[tuple[str, str]]:
        """By outcome and drug, the events that would give a withheld answer away."""
        withheld = (task.key for task in self.tasks if task.is_withheld)
        return {(key.outcome, drug) for key in withheld for drug in (key.target, key.comparator)}

    @cached_property
    def _balance(self) -> tuple[dict[str, np.ndarray], dict[tuple[str, ...], dict[Any, Any]]]:
        """Its columns, and each task's positions by method and learner."""
        rows = self.tables["characteristics" if self.is_pooled else "balance"]
        names = rows if self.is_pooled else self.tables["covariate_ref"]
        keys = list(rows.columns.intersection(["analysis", "covariate_id", "name"]))
        known = names.drop_duplicates(keys)
        place = rows[keys].merge(known[keys].assign(place=range(len(known))), "left").place
        columns = {name: values.to_numpy() for name, values in rows.select_dtypes("number").items()}
        described = known[["label", "start_day", "is_share"]].assign(name=short_names(known))
        columns |= {name: values.to_numpy()[place] for name, values in described.items()}
        positions: dict[tuple[str, ...], dict[Any, Any]] = defaultdict(dict)
        within = COMPARISON if self.is_pooled else TASK
        for key, own in rows.groupby([*within, "method", "learner"], sort=False).indices.items():
            positions[key[:-2]][key[-2:]] = own
        return columns, positions

    def balance(self, key: TaskKey, row: Any) -> tuple[dict[str, np.ndarray], bool]:
        """Its columns, and whether those `_after` are of that row's method."""
        columns, positions = self._balance
        by_method = positions.get(key[: len(COMPARISON)] if self.is_pooled else key, {})
        is_own = (row.method, row.learner) in by_method
        own: Any = (
            by_method[row.method, row.learner] if is_own else next(iter(by_method.values()), [])
        )
        return {name: values[own] for name, values in columns.items()}, is_own


@dataclass(frozen=True)
class Evidence:
    """All about one outcome of one comparison in one analysis."""

    source: Source
    key: TaskKey

    def __getitem__(self, table: str) -> list[Any]:
        return self.source.rows(table, self.key)

    @property
    def drugs(self) -> tuple[str, str]:
        return self.key.target, self.key.comparator

    @property
    def title(self) -> str:
        return summary.title(self.key, self.source.study)

    @property
    def window(self) -> FollowUp:
        study = self.source.study
        return study.analysis(self.key.analysis).follow_up_of(study.outcomes[self.key.outcome])

    @cached_property
    def answers(self) -> list[Any]:
        """Each method's estimate. Of pooled ones, that is by the last model."""
        return list({(row.method, row.learner): row for row in self["estimates"]}.values())

    def estimate(self, method: str | None = None) -> Any:
        """By default, the first adjusted method's."""
        if method is None:
            return first_adjusted(self.answers)
        chosen("method", method, list(dict.fromkeys(row.method for row in self.answers)))
        return first_adjusted(row for row in self.answers if row.method == method)

    @property
    def is_of_values(self) -> bool:
        return bool(self.answers[0].estimand == Estimand.MEAN_DIFFERENCE)

    @property
    def is_withheld(self) -> bool:
        row, unblind = self.estimate(), self.source.unblind
        return row.status in (Status.OK, WITHHELD) and not (unblind or is_shown(row, unblind))

    @property
    def shows_events(self) -> bool:
        """By arm."""
        hidden = {(self.key.outcome, drug) for drug in self.drugs} & self.source.hidden_arms
        return self.is_of_values or not hidden

    def of_method(self, table: str, row: Any) -> list[Any]:
        return [x for x in self[table] if (x.method, x.learner) == (row.method, row.learner)]

    def shared(self, table: str) -> list[Any]:
        """The rows that are of no one method."""
        return [row for row in self[table] if not row.method]

    def covariates(self, row: Any) -> Covariates:
        columns, is_weighted = self.source.balance(self.key, row)
        after = [getattr(row, f"{arm}_subjects") for arm in ARMS]
        if self.source.is_pooled:
            before, after = (
                [columns[f"{arm}_subjects_{when}"].max(initial=0) for arm in ARMS]
                for when in ("before", "after")
            )
        else:  # a measured outcome has a further step
            steps = self.shared("attrition")
            step = steps[max(len(steps) - 1 - self.is_of_values, 0)]
            before = [getattr(step, f"{arm}_subjects") for arm in ARMS]
        return Covariates.of(columns, is_weighted, before, after, self.source.min_count)
