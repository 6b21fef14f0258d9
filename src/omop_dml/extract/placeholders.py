"""Observation periods that end on a day such as 9999-12-31, since they had not yet ended."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.queries.profile import last_recorded_day
from omop_dml.queries.records import are_placeholders

MIN_SHARE_BEFORE_THE_END = 0.5  # of the index dates, or the release date is not that of these data


@dataclass(frozen=True)
class EndOfData:
    """The last day of each kind, if there is one and it was needed."""

    released: date | None = None
    observed: date | None = None
    recorded: date | None = None

    @property
    def stated(self) -> np.datetime64 | None:
        return _latest(self.released, self.observed) if self.released else None

    def real_ends(
        self, index_date: np.ndarray, observed_until: np.ndarray, has_horizon: bool
    ) -> tuple[np.ndarray, str]:
        """The days from each index to the end of observation, and a note on what was assumed.

        Without this, those who started just before the data end would count as free of any event.
        """
        is_open = are_open(index_date, observed_until)
        if not is_open.any():
            return observed_until, ""
        note = f"{is_open.sum():,} new users' observation ends on a placeholder date"
        last = self.stated
        if last is None or np.mean(index_date <= last) < MIN_SHARE_BEFORE_THE_END:
            if has_horizon:
                return observed_until, (
                    f"{note}, so they are taken to be observed to the horizon. For those who "
                    "started late that is untrue: make CDM_SOURCE.source_release_date the data's "
                    "last day."
                )
            last = _latest(self.released, self.observed, self.recorded, index_date.max())
        until = np.where(is_open, (last - index_date).astype(float), observed_until)
        return until, f"{note}. It was taken to end when the data do."


def are_open(index_date: np.ndarray, observed_until: np.ndarray) -> np.ndarray:
    return are_placeholders(index_date + observed_until.astype("timedelta64[D]"))


def read_end_of_data(
    cdm: Cdm, index_date: np.ndarray, observed_until: np.ndarray, has_horizon: bool
) -> EndOfData:
    if not (are_open(index_date, observed_until).any() or cdm.is_dry_run):
        return EndOfData()

    def last_day(*columns: tuple[str, str]) -> date | None:
        days = [cdm.fetch_rows(last_recorded_day(cdm.layout, *column))[0][0] for column in columns]
        return max(filter(None, days), default=None)

    end = EndOfData(
        released=last_day(("cdm_source", "source_release_date")),
        observed=last_day(("observation_period", "observation_period_end_date")),
    )
    if has_horizon or (end.stated is not None and (index_date <= end.stated).all()):
        return end
    events = [(table.name, table.start) for table in EVENT_TABLES.values()]
    recorded = last_day(*(column for column in events if column[0] in cdm.layout))
    return EndOfData(end.released, end.observed, recorded)


def _latest(*days: date | np.datetime64 | None) -> np.datetime64:
    return np.array([day for day in days if day is not None], "datetime64[D]").max()
