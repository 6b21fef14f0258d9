"""Observation that ends at a person's last record, and a rule for it that does not look ahead.

There an event lengthens its own follow-up. So a person counts as observed for so many days after
each contact, until the first time that these pass without another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from omop_dml.array_archive import Array
from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.last_records import recognise
from omop_dml.extract.placeholders import MIN_SHARE_BEFORE_THE_END, are_open
from omop_dml.queries.profile import last_recorded_day
from omop_dml.queries.study import contact_days
from omop_dml.spec.concepts import DOMAINS
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.sources import SOURCES

SAMPLE = 1000  # of each exposure's living users
# The data end on the last day that has so many persons' last records within so many days.
LAST_PERSONS, LAST_DAYS = 5, 90


@dataclass(frozen=True)
class Contacts:
    ends_at_last_record: bool = False
    until: dict[int, Array] = field(default_factory=dict)  # by the days allowed without one
    exempt: tuple[str, ...] = ()  # exposures whose users' periods plainly end otherwise

    def apply_to(self, window: FollowUp) -> bool:
        return window.observation_end == "contact" or (
            window.observation_end == "auto" and self.ends_at_last_record
        )


def read_contacts(
    cdm: Cdm,
    rows: CohortRows,
    exposure: pd.Series,
    observed_until: np.ndarray,
    death_day: np.ndarray,
    windows: Sequence[FollowUp],
) -> Contacts:
    is_closed = np.isinf(death_day) & ~are_open(rows.index_date, observed_until)
    horizons = [w.horizon_days or np.inf for w in windows if w.observation_end == "auto"]
    found = Contacts(cdm.is_dry_run)
    if (observed_until[is_closed] < max(horizons, default=-1)).any():
        arms = (np.flatnonzero(is_closed & (exposure == name)) for name in exposure.unique())
        sample = np.sort(np.hstack([own[:: len(own) // SAMPLE + 1] for own in arms]))
        ends = rows.index_date[sample], observed_until[sample], exposure.to_numpy()[sample]
        is_found, exempt = recognise(_read(cdm, rows[sample], 1), *ends)
        found = Contacts(is_found, exempt=exempt)
    allowed = {window.days_without_contact for window in windows if found.apply_to(window)}
    if not allowed:
        return found
    days = _read(cdm, rows, min(allowed))
    data_end = _days_of_data(cdm, rows, days)
    silence, until = days.groupby("row").day.shift(-1) - days.day, {}
    for limit in sorted(allowed):
        last = days[~(silence <= limit)].groupby("row").day.first().to_numpy(float)
        until[limit] = np.minimum(last + limit, data_end)
    return replace(found, until=until)


def _read(cdm: Cdm, rows: CohortRows, width: int) -> pd.DataFrame:
    """In order, from the index day on. No silence of `width` days or more is hidden."""

    def scan(source: str) -> list[np.ndarray]:
        return rows.scan(cdm, source, partial(contact_days, cdm.layout, source=source, width=width))

    sources = [source for source in (*DOMAINS, "Visit") if cdm.has_rows(SOURCES[source].name)]
    index_days = np.outer([1, 0, 0], np.arange(len(rows)))
    row, first, last = np.hstack([index_days, *cdm.each(scan, sources)])
    days = pd.DataFrame({"row": np.r_[row, row], "day": np.r_[first, last]})
    return days.drop_duplicates().sort_values(["row", "day"], ignore_index=True)


def _days_of_data(cdm: Cdm, rows: CohortRows, days: pd.DataFrame) -> np.ndarray:
    """From each index to the end of the data, which a few mistyped dates do not move."""
    [(released,)] = cdm.fetch_rows(
        last_recorded_day(cdm.layout, "cdm_source", "source_release_date")
    )
    if not len(rows):
        return np.empty(0)
    dates = np.sort(rows.index_date + days.groupby("row").day.max().to_numpy().astype("m8[D]"))
    within = dates[LAST_PERSONS - 1 :] - dates[: max(len(dates) - LAST_PERSONS + 1, 0)]
    is_busy = np.flatnonzero(within.astype(int) <= LAST_DAYS)
    end = dates[is_busy[-1] + LAST_PERSONS - 1] if len(is_busy) else dates[-1]
    if released and np.mean(rows.index_date <= np.datetime64(released)) >= MIN_SHARE_BEFORE_THE_END:
        end = min(end, np.datetime64(released))
    return np.asarray((end - rows.index_date).astype(float))
