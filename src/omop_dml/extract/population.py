"""Who is in a new-user study, and what happens to them. The steps are in docs/study-file.md."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Resolved
from omop_dml.queries import study as queries
from omop_dml.queries.records import are_placeholders
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.concepts import DOMAINS, SEXES
from omop_dml.spec.outcomes import Subgroup
from omop_dml.spec.study import FollowUp, Population

Step = tuple[str, np.ndarray]  # a description, and how many are left in each arm


@dataclass(frozen=True)
class NewUsers:
    """Those who pass the rules that all comparisons share, in order of person_id."""

    rows: CohortRows
    exposure: np.ndarray  # position among the study's exposures
    observed_until: np.ndarray  # in days from the index, as are the next two
    death_day: np.ndarray  # infinite for the living
    switch_day: np.ndarray  # of the first record of another exposure; infinite if there is none
    age: np.ndarray  # NaN where unknown
    gender: np.ndarray
    attrition: list[Step]
    window_end: np.ndarray | float = np.inf  # the last day that the treatment puts at risk

    def last_day(self, horizon: int | None) -> np.ndarray:
        """The last day on which an event would count."""
        end = np.minimum(np.minimum(self.observed_until, self.death_day), self.window_end)
        return end if horizon is None else np.minimum(end, horizon)


def find_new_users(
    cdm: Cdm,
    exposures: Sequence[queries.Dated],
    indication: queries.Dated | None,
    rules: Population,
) -> NewUsers:
    frame = cdm.fetch(queries.first_exposures(cdm.layout, exposures, indication))
    frame = frame.sort_values(["person_id", "exposure"], ignore_index=True)
    exposure = frame.exposure.to_numpy(int)
    left, attrition = np.ones(len(frame), bool), []
    for description, passes in _rules(frame, rules).items():
        left &= passes.to_numpy(bool, na_value=False)
        attrition.append((description, np.bincount(exposure[left], minlength=len(exposures))))
    next_start = frame.index_date[~left].groupby(frame.person_id).min()
    frame = frame[left]
    switch = next_start.reindex(frame.person_id) - frame.index_date.to_numpy()
    return NewUsers(
        CohortRows(frame.person_id.to_numpy(np.int64), frame.index_date.to_numpy("datetime64[D]")),
        exposure[left],
        frame.days_after.to_numpy(float),
        frame.death_day.to_numpy(float, na_value=np.inf),
        switch.dt.days.to_numpy(float, na_value=np.inf),
        _age(frame).to_numpy(float, na_value=np.nan),
        frame.gender_concept_id.to_numpy(np.int64, na_value=0),
        attrition,
    )


def _age(frame: pd.DataFrame) -> pd.Series:
    return frame.index_date.dt.year - frame.year_of_birth


def _rules(frame: pd.DataFrame, rules: Population) -> dict[str, pd.Series]:
    is_first = frame.index_date == frame.groupby("person_id").index_date.transform("min")
    prior = rules.prior_observation_days
    steps = {
        "Has a record of the exposure": frame.index_date.notna(),
        "No earlier record of any study exposure": is_first,
        "No other study exposure on the index day": (
            is_first.groupby(frame.person_id).transform("sum") == 1
        ),
        f"Observed on the index day and for {prior} days before": (frame.days_before >= prior)
        & ~are_placeholders(frame.index_date.to_numpy()),
    }
    if "indication_day" in frame:
        steps["Indication on or before the index day"] = frame.indication_day <= 0
    age = _age(frame)
    if rules.min_age is not None:
        steps[f"Aged {rules.min_age} or more"] = age >= rules.min_age
    if rules.max_age is not None:
        steps[f"Aged {rules.max_age} or less"] = age <= rules.max_age
    if first := rules.first_index_date:
        steps[f"Index on or after {first}"] = frame.index_date >= np.datetime64(first)
    if last := rules.last_index_date:
        steps[f"Index on or before {last}"] = frame.index_date <= np.datetime64(last)
    return steps


def in_common_period(index_date: np.ndarray, treatment: np.ndarray) -> np.ndarray:
    arms = index_date[treatment], index_date[~treatment]
    if not all(map(len, arms)):  # with one arm empty, let attrition show that the other is not
        return np.ones(len(index_date), bool)
    return (index_date >= max(map(np.min, arms))) & (index_date <= min(map(np.max, arms)))


def scan_sets(
    cdm: Cdm, rows: CohortRows, sets: Sequence[Resolved | None], query: Callable[..., Query]
) -> Iterator[list[np.ndarray]]:
    """One scan of each domain serves all the concept sets."""
    for domain in DOMAINS:
        wanted = [(k, c) for k, s in enumerate(sets) if s and domain in s.domains for c in s.ids]
        if wanted:
            table = queries.sets_table(*np.transpose(wanted))
            yield rows.scan(cdm, domain, partial(query, cdm.layout, domain=domain, sets=table))


def first_record_days(cdm: Cdm, rows: CohortRows, sets: Sequence[Resolved]) -> np.ndarray:
    """`[concept set, row]`: the day of the first record in all history; infinite if none."""
    days = np.full((len(sets), len(rows)), np.inf, np.float32)
    for row, outcome, day in scan_sets(cdm, rows, sets, queries.first_outcomes):
        days[outcome, row] = np.minimum(days[outcome, row], day)
    return days


def first_start_days(rows: CohortRows, cohort: pd.DataFrame) -> np.ndarray:
    """As `first_record_days`, for one cohort."""
    first = cohort.groupby("subject_id").cohort_start_date.min().reindex(rows.person_id)
    days = (first.to_numpy("datetime64[D]") - rows.index_date) / np.timedelta64(1, "D")
    return np.where(np.isnan(days), np.inf, days).astype(np.float32)


def membership(users: NewUsers, rules: Subgroup, first_record_day: np.ndarray | None) -> np.ndarray:
    """1 in the subgroup and 0 outside it; NaN where an unknown age or sex leaves it open."""
    age = pd.array(users.age, "Float64")
    inside = pd.array(np.ones(len(age), bool), "boolean")
    if rules.sex:
        known = np.isin(users.gender, list(SEXES.values()))
        inside &= pd.arrays.BooleanArray(users.gender == SEXES[rules.sex], ~known)
    if rules.min_age is not None:
        inside &= age >= rules.min_age
    if rules.max_age is not None:
        inside &= age <= rules.max_age
    if first_record_day is not None:
        inside &= first_record_day <= 0
    return inside.to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class Followed:
    """One outcome's follow-up, for each person of a comparison."""

    outcome_free: np.ndarray  # no record before follow-up starts
    at_risk: np.ndarray  # and observed and alive on that day
    event: np.ndarray  # for a measured outcome: has a value
    censored: np.ndarray  # left alive, event-free and before the horizon; or has no value
    day: np.ndarray  # the last day of follow-up, however it ended
    died: np.ndarray  # on that day, without the event
    last_possible_day: np.ndarray  # had there been no event


def follow(
    users: NewUsers, rows: np.ndarray, first_outcome_day: np.ndarray, window: FollowUp
) -> Followed:
    first, last_day = first_outcome_day[rows], users.last_day(window.horizon_days)[rows]
    outcome_free = first >= window.start_day
    at_risk = outcome_free & (last_day >= window.start_day)
    event = at_risk & (first <= last_day)
    died = at_risk & ~event & (last_day == users.death_day[rows])
    censored = at_risk & ~event & ~died & (last_day < (window.horizon_days or 0))
    day = np.minimum(first, last_day)
    return Followed(outcome_free, at_risk, event, censored, day, died, last_day)
