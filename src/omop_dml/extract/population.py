"""Who is a new user. The rules are listed in docs/study-file.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from omop_dml.array_archive import Array
from omop_dml.queries.records import are_placeholders
from omop_dml.spec.analysis import ExposureGroup
from omop_dml.spec.concepts import SEXES
from omop_dml.spec.population import Population

HAS_EXPOSURE = "Has a record of the exposure"
HAS_INDICATION = "Indication on or before the index day"
IN_NESTING = "In the nesting cohort on the index day"
IN_COMMON_PERIOD = "Index in the period common to both arms"


class Step(NamedTuple):
    description: str
    persons: dict[str, int]  # who are left after it, by exposure


@dataclass(frozen=True)
class NewUsers:
    """Those of one group of exposures who pass one population's rules, in order of person."""

    group: int
    rules: Population
    starts: Array  # positions among the study's starts
    switch_day: Array  # of another exposure's first record after the index; infinite if none
    attrition: list[Step]
    cohort_end: Array | None = None  # of each one's own row, if every entry was read


def selecting(rules: Population) -> Population:
    """Without the rules that apply later, to one pair or one outcome."""
    later = {"common_period", "prior_outcome"}
    return Population(**{key: value for key, value in rules if key not in later})


def find_new_users(
    starts: pd.DataFrame,
    group: ExposureGroup,
    rules: Population,
    requirements: Mapping[str, np.ndarray],
) -> NewUsers:
    """`starts` has each person's first record of each exposure, or else every entry of its cohort,
    in order of person and date.

    `requirements` are further rules by their description, with a verdict on each of those rows.
    """
    own = starts[starts.exposure.isin(group.exposures)]
    own = own.drop_duplicates(["person_id", "exposure"])
    verdicts = {HAS_EXPOSURE: own.index_date.notna()} | _one_arm(own, rules, group)
    prior = rules.prior_observation_days
    verdicts[f"Observed on the index day and for {prior} days before"] = (
        own.days_before >= prior
    ) & ~are_placeholders(own.index_date.to_numpy())
    verdicts |= {text: pd.Series(met[own.index], own.index) for text, met in requirements.items()}
    verdicts |= _limits(own, rules)

    left, attrition = np.ones(len(own), bool), []
    for description, passes in verdicts.items():
        left &= passes.to_numpy(bool, na_value=False)
        counts = own.exposure[left].value_counts()
        attrition.append(Step(description, {name: int(counts[name]) for name in group.exposures}))
    next_start = own.groupby("person_id").index_date.shift(-1)
    switch_day = (next_start - own.index_date).dt.days.to_numpy(float, na_value=np.inf)
    ends = own.cohort_end.to_numpy(float)[left] if "cohort_end" in own else None
    kept = own.index.to_numpy()[left]
    return NewUsers(group.number, rules, kept, switch_day[left], attrition, ends)


def _one_arm(starts: pd.DataFrame, rules: Population, group: ExposureGroup) -> dict[str, pd.Series]:
    """The rules for a person who has several of the exposures."""
    if rules.in_both_arms == "keep_all":
        return {}
    by_person = starts.groupby("person_id").index_date
    if rules.in_both_arms == "remove_all":
        other = "the other exposure" if group.listed else "another study exposure"
        return {f"No record of {other} at any time": by_person.transform("size") == 1}
    earlier, same_day = "any study exposure", "No other study exposure on the index day"
    if group.listed:
        earlier, same_day = "the other exposure", "No record of the other exposure on the index day"
    is_first = starts.index_date == by_person.transform("min")
    return {
        f"No earlier record of {earlier}": is_first,
        same_day: is_first.groupby(starts.person_id).transform("sum") == 1,
    }


def _limits(starts: pd.DataFrame, rules: Population) -> dict[str, pd.Series]:
    verdicts, age = {}, age_at_index(starts)
    if rules.min_age is not None:
        verdicts[f"Aged {rules.min_age} or more"] = age >= rules.min_age
    if rules.max_age is not None:
        verdicts[f"Aged {rules.max_age} or less"] = age <= rules.max_age
    if rules.sex:
        verdicts[f"Sex is {rules.sex}"] = starts.gender_concept_id == SEXES[rules.sex]
    if first := rules.first_index_date:
        verdicts[f"Index on or after {first}"] = starts.index_date >= np.datetime64(first)
    if last := rules.last_index_date:
        verdicts[f"Index on or before {last}"] = starts.index_date <= np.datetime64(last)
    return verdicts


def age_at_index(starts: pd.DataFrame) -> pd.Series:
    return starts.index_date.dt.year - starts.year_of_birth


def in_common_period(index_date: np.ndarray, treatment: np.ndarray) -> np.ndarray:
    arms = index_date[treatment], index_date[~treatment]
    if not all(map(len, arms)):  # with one arm empty, let attrition show that the other is not
        return np.ones(len(index_date), bool)
    return (index_date >= max(map(np.min, arms))) & (index_date <= min(map(np.max, arms)))
