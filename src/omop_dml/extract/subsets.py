"""The rows of a cohort that its subsets keep."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.queries.study import entry_facts
from omop_dml.spec.cohort import CohortDefinition, CohortTable
from omop_dml.spec.phenotypes import Overlap, Phenotype, Subset

TRAITS = ("gender", "race", "ethnicity")
WholeCohort = Callable[[CohortDefinition | CohortTable], pd.DataFrame]


def read_facts(cdm: Cdm, rows: CohortRows, traits: Sequence[str]) -> pd.DataFrame:
    """In the order of the rows. See `entry_facts`."""
    layout = cdm.layout.tolerating(["month_of_birth", "day_of_birth"])
    found = cdm.fetch(entry_facts(layout, rows.table, traits))
    return found.set_index("row_id").reindex(range(len(rows)))


def rows_of_subsets(cdm: Cdm, wanted: Phenotype, whole: WholeCohort) -> pd.DataFrame:
    """`whole` gives a cohort's rows, in order of person and date."""
    rows = whole(next(wanted.whole_cohorts()))
    for subset in wanted.subsets:
        rows = _one_of_each(rows, subset.pick)
        rows = _one_of_each(rows[_is_observed(cdm, rows, subset)], subset.keep)
        rows = rows[_has_its_dates(rows, subset)]
        rows = rows[_has_its_traits(cdm, rows, subset)]
        if subset.cohorts:
            others = (rows_of_subsets(cdm, other, whole) for other in subset.cohorts)
            met = np.array([_overlaps(rows, other, subset.windows) for other in others])
            rows = rows[
                (met.all(axis=0) if subset.needs == "all" else met.any(axis=0)) != subset.negate
            ]
    return rows.reset_index(drop=True)


def _starts(rows: pd.DataFrame) -> CohortRows:
    dates = rows.cohort_start_date.to_numpy("datetime64[D]")
    return CohortRows(rows.subject_id.to_numpy(np.int64), dates)


def _lengths(rows: pd.DataFrame) -> np.ndarray:
    start, end = (
        rows[f"cohort_{edge}_date"].to_numpy("datetime64[D]") for edge in ("start", "end")
    )
    return np.asarray((end - start) / np.timedelta64(1, "D"))


def _one_of_each(rows: pd.DataFrame, which: str | None) -> pd.DataFrame:
    return rows.drop_duplicates("subject_id", keep=which) if which else rows


def _within(values: np.ndarray, low: object, high: object) -> np.ndarray:
    """An unknown value passes only where there is no bound."""
    kept = np.ones(len(values), bool)
    for bound, compare in (low, np.greater_equal), (high, np.less_equal):
        if bound is not None:
            kept &= compare(values, np.array(bound, values.dtype))
    return kept


def _is_observed(cdm: Cdm, rows: pd.DataFrame, subset: Subset) -> np.ndarray:
    needed = [subset.prior_observation_days, subset.post_observation_days]
    if not any(needed):
        return np.ones(len(rows), bool)
    days = read_facts(cdm, _starts(rows), [])[["days_before", "days_after"]]
    return np.asarray((days.to_numpy(float, na_value=np.nan) >= needed).all(axis=1))


def _has_its_dates(rows: pd.DataFrame, subset: Subset) -> np.ndarray:
    is_in_time = _within(_starts(rows).index_date, subset.first_index_date, subset.last_index_date)
    return is_in_time & _within(_lengths(rows), subset.min_days or None, subset.max_days)


def _has_its_traits(cdm: Cdm, rows: pd.DataFrame, subset: Subset) -> np.ndarray:
    listed = {f"{name}_concept_id": ids for name in TRAITS if (ids := getattr(subset, name))}
    if not listed and subset.min_age is subset.max_age is None:
        return np.ones(len(rows), bool)
    facts = read_facts(cdm, _starts(rows), list(listed))
    born = facts.year_of_birth.to_numpy(float, na_value=np.nan)
    kept = _within(rows.cohort_start_date.dt.year.to_numpy() - born, subset.min_age, subset.max_age)
    for column, ids in listed.items():
        kept &= facts[column].isin(ids).to_numpy(bool)
    return kept


def _overlaps(rows: pd.DataFrame, other: pd.DataFrame, windows: Sequence[Overlap]) -> np.ndarray:
    """Whether one row of the other cohort meets every window."""
    spans = _starts(rows).days_to(other)
    row, met = spans.row.to_numpy(), np.ones(len(spans), bool)
    for window in windows:
        day = spans[window.of].to_numpy() - (_lengths(rows)[row] if window.anchor == "end" else 0)
        met &= _within(day, window.start, window.end) != window.negate
    return np.bincount(row[met], minlength=len(rows)) > 0
