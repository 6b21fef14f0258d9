"""A measured outcome: each new user's value at baseline and in follow-up, in one unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omop_dml.array_archive import Table
from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, DataError, Place, Problem
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.vocabulary import describe
from omop_dml.queries.records import Members
from omop_dml.queries.values import last_values
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.outcomes import Value

NO_LAST_DAY = 2**30
MAX_SHARE_IN_STRAY_UNITS = 0.05
MAX_SPREADS_FROM_MEDIAN = 25  # in interquartile ranges; 999 and the like lie further out


@dataclass(frozen=True)
class Values:
    """NaN where there is none."""

    baseline: np.ndarray
    outcome: np.ndarray
    unit: str
    notes: tuple[str, ...]
    is_bound: np.ndarray  # the last result in follow-up is one such as "> 60"


@dataclass(frozen=True)
class ValueRecords:
    """All that any analysis needs of one measured outcome."""

    records: Table  # row_id, day, unit, is_bound, and value, which is NaN out of range or unit
    unit_names: dict[int, str]

    def of(
        self, rows: np.ndarray, first_day: int, last_day: np.ndarray, place: str, wanted: Value
    ) -> Values:
        """For those rows, each with its own last day."""
        position = pd.Index(rows).get_indexer(self.records.row_id)
        records = self.records.assign(row_id=position)[position >= 0]
        in_window = records.day.between(first_day, last_day[records.row_id])
        records = records[(records.day <= 0) | in_window]
        kinds = [records.row_id, records.day > 0, records.unit, records.value.isna()]
        records = records[records.day == records.groupby(kinds).day.transform("max")]

        converted = [wanted.unit, *(unit for unit, factor in wanted.other_units.items() if factor)]
        marked = records.get("is_bound", 0) == 1  # data of format 1 do not say
        is_bound = marked & records.unit.isin([0, *converted])
        results = records.assign(is_bound=is_bound)[is_bound | records.value.notna()]
        bounded = _last(results[results.day > 0], "is_bound", len(rows)) > 0
        records = records[~is_bound | records.value.notna()]

        notes = _check_units(records, place, wanted, self.unit_names)
        if bounded.any():
            notes.append(f"{place}: {bounded.sum():,} persons' last result is only a bound.")
        if outside := records.row_id[records.unit.isin(converted) & records.value.isna()].nunique():
            notes.append(
                f"{place}: {outside:,} persons had a value out of range, which was not used."
            )
        usable = records.dropna(subset="value")
        _refuse_placeholders(usable.value, place, wanted)

        unit = self.unit_names.get(wanted.unit, f"unit {wanted.unit}") if wanted.unit else ""
        periods = usable[usable.day <= 0], usable[usable.day > 0]
        baseline, outcome = (_last(period, "value", len(rows)) for period in periods)
        return Values(baseline, outcome, unit, (*notes,), bounded)


def _last(records: pd.DataFrame, column: str, n_rows: int) -> np.ndarray:
    """Its mean on each row's last day."""
    latest = records[records.day == records.groupby("row_id").day.transform("max")]
    return latest.groupby("row_id")[column].mean().reindex(range(n_rows)).to_numpy(float)


def read_values(
    cdm: Cdm,
    rows: CohortRows,
    place: Place,
    found: Resolved,
    wanted: Value,
    windows: Sequence[FollowUp],
) -> ValueRecords:
    first_days, last_days = zip(*map(wanted.window, windows), strict=True)
    days = min(first_days), max(NO_LAST_DAY if day is None else day for day in last_days)
    members = Members(found.domains, found.ids)
    records = cdm.fetch(last_values(cdm.layout, rows.table, members, wanted, days))
    records = records.astype(dict.fromkeys(["row_id", "day", "unit", "is_bound"], np.int64))
    # Sorted, so that sums do not depend on the engine.
    records = records.sort_values(list(records), ignore_index=True)

    known = describe(cdm, {wanted.unit, *wanted.other_units, *records.unit.unique()} - {0})
    for unit in known.keys() & {wanted.unit, *wanted.other_units}:
        if known[unit].domain_id != "Unit":
            problem = (
                f"{unit} ({known[unit].concept_name}) is in the {known[unit].domain_id} domain, "
                "and is not a unit. Use a UCUM concept's id, such as 8876 for mm[Hg]."
            )
            raise ConceptError.of([Problem(place, problem)])
    names = {0: "no unit"} | {unit: concept.concept_code for unit, concept in known.items()}
    return ValueRecords(records, names)


def _check_units(
    records: pd.DataFrame, place: str, wanted: Value, names: dict[int, str]
) -> list[str]:
    """A few values in units that the study does not list are left out. Many stop the run."""
    stray = records[~records.unit.isin([wanted.unit, *wanted.other_units])]
    if stray.empty:
        return []
    persons = stray.groupby("unit").row_id.nunique().sort_values(ascending=False, kind="stable")
    listing = ", ".join(
        f"{count:,} in {unit} ({names.get(unit, 'unknown')})" for unit, count in persons[:5].items()
    )
    problem = (
        f"{place}: of {records.row_id.nunique():,} persons with a value, some have one in a unit "
        f"other than {wanted.unit}: {listing}."
    )
    for _, period in records.groupby(records.day > 0):
        affected = period.row_id[period.index.isin(stray.index)].nunique()
        if affected > MAX_SHARE_IN_STRAY_UNITS * period.row_id.nunique():
            raise DataError(
                f"{problem} Correct value.unit, or list each under value.other_units with the "
                "factor that converts it. To leave one out, give it null, as in "
                f"other_units: {{{persons.index[0]}: null}}."
            )
    return [f"{problem} Those values were not used."]


def _refuse_placeholders(values: pd.Series, place: str, wanted: Value) -> None:
    low, median, high = values.quantile([0.25, 0.5, 0.75])
    reach = MAX_SPREADS_FROM_MEDIAN * ((high - low) or abs(median) or 1)
    for bound, far in ("min", values < median - reach), ("max", values > median + reach):
        if getattr(wanted, bound) is None and far.any():
            raise DataError(
                f"{place}: {far.sum():,} of its values lie far from the median of {median:.3g}, "
                f"and may be placeholders. Set value.{bound} to the limit of what is plausible."
            )
