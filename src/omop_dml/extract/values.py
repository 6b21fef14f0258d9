"""A measured outcome: each new user's value at baseline and in follow-up, in one unit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, DataError
from omop_dml.extract.concepts import Resolved, describe
from omop_dml.extract.population import Followed, NewUsers
from omop_dml.queries.values import followed_table, last_values
from omop_dml.spec.outcomes import Value
from omop_dml.spec.study import FollowUp

MAX_SHARE_IN_STRAY_UNITS = 0.05
MAX_SPREADS_FROM_MEDIAN = 25  # in interquartile ranges; 999 and the like lie further out


@dataclass(frozen=True)
class Values:
    """NaN where there is none."""

    baseline: np.ndarray
    outcome: np.ndarray
    unit: str
    notes: tuple[str, ...]


def read_values(
    cdm: Cdm, users: NewUsers, place: str, found: Resolved, wanted: Value, follow_up: FollowUp
) -> Values:
    first_day, last_day = follow_up.window(wanted)
    cohort = followed_table(users.rows.person_id, users.rows.index_date, users.last_day(last_day))
    records = cdm.fetch(last_values(cdm.layout, cohort, found.members, wanted, first_day))
    records = records.sort_values(list(records))  # so that sums do not depend on the engine

    known = describe(cdm, {wanted.unit, *wanted.other_units, *records.unit.unique()} - {0})
    for unit in known.keys() & {wanted.unit, *wanted.other_units}:
        if known[unit].domain_id != "Unit":
            raise ConceptError(
                f"{place}: {unit} ({known[unit].concept_name}) is in the {known[unit].domain_id} "
                "domain, and is not a unit. Use a UCUM concept's id, such as 8876 for mm[Hg]."
            )
    names = {0: "no unit"} | {unit: concept.concept_code for unit, concept in known.items()}
    notes = _check_units(records, place, wanted, names)
    converted = records.unit.isin([wanted.unit, *(u for u, f in wanted.other_units.items() if f)])
    if outside := records.row_id[converted & records.value.isna()].nunique():
        notes.append(f"{place}: {outside:,} persons had a value out of range, which was not used.")
    usable = records.dropna(subset="value")
    _refuse_placeholders(usable.value, place, wanted)

    def last(period: pd.DataFrame) -> np.ndarray:
        latest = period[period.day == period.groupby("row_id").day.transform("max")]
        return latest.groupby("row_id").value.mean().reindex(range(len(users.rows))).to_numpy()

    label = names.get(wanted.unit, f"unit {wanted.unit}") if wanted.unit else ""
    return Values(last(usable[usable.day <= 0]), last(usable[usable.day > 0]), label, tuple(notes))


def follow_values(users: NewUsers, rows: np.ndarray, values: Values, window: FollowUp) -> Followed:
    last_day = users.last_day(window.horizon_days)[rows]
    at_risk = last_day >= window.start_day
    measured = at_risk & np.isfinite(values.outcome[rows])
    everyone = np.ones(len(rows), bool)
    return Followed(everyone, at_risk, measured, at_risk & ~measured, last_day, ~everyone, last_day)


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
