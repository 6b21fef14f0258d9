"""Every entry of the exposures' cohorts, and which of them a population's own steps leave."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.population import IN_NESTING, NewUsers, Step
from omop_dml.extract.subsets import read_facts
from omop_dml.queries.records import are_placeholders
from omop_dml.spec import population
from omop_dml.spec.analysis import ExposureGroup

DAYS_PER_YEAR = 365.25
OBSERVED = "Observed on the index day"


def read_entries(cdm: Cdm, cohorts: Sequence[pd.DataFrame], traits: Sequence[str]) -> pd.DataFrame:
    """The columns of `first_exposures`, and the day on which each row of a cohort ends."""
    rows = pd.concat(one.assign(exposure=number) for number, one in enumerate(cohorts))
    rows = rows.sort_values(["subject_id", "cohort_start_date", "exposure"], ignore_index=True)
    start, end = (
        rows[f"cohort_{edge}_date"].to_numpy("datetime64[D]") for edge in ("start", "end")
    )
    starts = CohortRows(rows.subject_id.to_numpy(np.int64), start)
    distinct, place = starts.distinct()
    facts = read_facts(cdm, distinct, [*traits, "month_of_birth", "day_of_birth"]).iloc[place]
    return facts.reset_index(drop=True).assign(
        person_id=starts.person_id,
        exposure=rows.exposure,
        index_date=rows.cohort_start_date,
        cohort_end=np.nan_to_num((end - start) / np.timedelta64(1, "D"), nan=0),
    )


def follow_steps(
    entries: pd.DataFrame,
    group: ExposureGroup,
    rules: population.Population,
    requirements: Mapping[str, np.ndarray],
) -> NewUsers:
    """As `find_new_users`. A person may be left with several entries, and counts once."""
    every = entries[entries.exposure.isin(group.exposures)]
    left, ends, attrition = every, every.cohort_end, []
    waiting = {text: pd.Series(met) for text, met in requirements.items()}

    def count(description: str) -> None:
        persons = left.groupby("exposure", observed=False).person_id.nunique()
        attrition.append(Step(description, {name: int(persons[name]) for name in group.exposures}))

    for step in rules.steps:
        compared = every if step.among == "all" else left
        verdicts = [*_among_entries(compared, step), *_of_each(left, step)]
        if step.nesting and IN_NESTING in waiting:
            verdicts.append(waiting.pop(IN_NESTING))
        elif step.nesting and not verdicts:
            continue
        if step.in_both_arms == "keep_first_until_other":
            other = _days_to_other(compared).reindex(every.index)
            ends = ends.mask(other < ends, other - 1)
        for passes in verdicts:
            left = left[passes[left.index].to_numpy(bool, na_value=False)]
        if step.name:
            count(step.name)
    # Without observation there is no follow-up.
    waiting[OBSERVED] = every.days_before.notna() & ~are_placeholders(every.index_date.to_numpy())
    for text, passes in waiting.items():
        before, left = len(left), left[passes[left.index]]
        if text != OBSERVED or len(left) < before or not attrition:
            count(text)
    switch_day = _days_to_other(every)[left.index].to_numpy(float, na_value=np.inf)
    kept = left.index.to_numpy()
    return NewUsers(group.number, rules, kept, switch_day, attrition, ends[kept].to_numpy(float))


def _days_to_other(entries: pd.DataFrame) -> pd.Series:
    """From each entry to the person's next one in another exposure's cohort."""
    days = pd.Series(np.nan, entries.index)
    for name in entries.exposure.unique():
        is_own = entries.exposure == name
        following = entries.index_date.mask(is_own).groupby(entries.person_id).bfill()
        days[is_own] = (following - entries.index_date).dt.days[is_own]
    return days


def _among_entries(entries: pd.DataFrame, step: population.Step) -> Iterator[pd.Series]:
    is_tied = entries.duplicated(["person_id", "index_date"], keep=False)
    match step.in_both_arms:
        case "remove_all":
            yield entries.groupby("person_id").exposure.transform("nunique") == 1
        case "keep_first_untied":
            yield ~is_tied & ((~is_tied).groupby(entries.person_id).cumsum() == 1)
        case "keep_first" | "keep_first_until_other":
            yield ~is_tied & ~entries.duplicated("person_id")
    if step.first_entry:
        yield ~entries.duplicated(["person_id", "exposure"])
    if step.common_period:
        by_arm = entries.groupby("exposure", observed=True).index_date
        yield entries.index_date.between(by_arm.min().max(), by_arm.max().min())


def _of_each(entries: pd.DataFrame, step: population.Step) -> Iterator[pd.Series]:
    if step.prior_observation_days is not None:
        yield entries.days_before >= step.prior_observation_days
    if step.min_age is not None:
        yield _exact_age(entries) >= step.min_age
    if step.max_age is not None:
        yield _exact_age(entries) < step.max_age + 1
    if step.gender:
        yield entries.gender_concept_id.isin(step.gender)
    if step.first_index_date:
        yield entries.index_date >= np.datetime64(step.first_index_date)
    if step.last_index_date:
        yield entries.index_date <= np.datetime64(step.last_index_date)


def _exact_age(entries: pd.DataFrame) -> pd.Series:
    """An unknown month or day is the first."""
    year = entries.year_of_birth.to_numpy(float, na_value=np.nan)
    month, day = (
        entries[f"{part}_of_birth"].to_numpy(np.int64, na_value=1).clip(1, last) - 1
        for part, last in (("month", 12), ("day", 31))
    )
    years = np.nan_to_num(year, nan=1970).astype(np.int64) - 1970
    born = (years.astype("M8[Y]") + month.astype("m8[M]")).astype("M8[D]") + day
    days = (entries.index_date.to_numpy("datetime64[D]") - born).astype(float)
    return pd.Series(np.where(np.isnan(year), np.nan, days / DAYS_PER_YEAR), entries.index)
