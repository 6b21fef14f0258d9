"""Observation periods that end on a day such as 9999-12-31, since they had not yet ended."""

from dataclasses import replace

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.extract.population import NewUsers
from omop_dml.queries.profile import last_recorded_day
from omop_dml.queries.records import are_placeholders

MIN_SHARE_BEFORE_THE_END = 0.5  # of the index dates, or the release date is not that of these data


def with_real_ends(cdm: Cdm, users: NewUsers, horizon: int | None) -> tuple[NewUsers, list[str]]:
    """Or those who started just before the data end would count as free of any event."""
    index = users.rows.index_date
    is_open = are_placeholders(index + users.observed_until.astype("timedelta64[D]"))
    if not is_open.any():
        return users, []

    def latest(*places: tuple[str, str]) -> np.ndarray:
        found = (cdm.fetch(last_recorded_day(cdm.layout, *place)).day for place in places)
        days = np.concatenate([day.to_numpy("datetime64[D]") for day in found])
        return days[~np.isnat(days)]

    note = f"{is_open.sum():,} new users' observation ends on a placeholder date"
    released = latest(("cdm_source", "source_release_date"))
    days = np.r_[released, latest(("observation_period", "observation_period_end_date"))]
    if not (len(released) and np.mean(index <= days.max()) >= MIN_SHARE_BEFORE_THE_END):
        if horizon is not None:
            return users, [
                f"{note}, so they are taken to be observed to the horizon. For those who started "
                "late that is untrue: make CDM_SOURCE.source_release_date the data's last day."
            ]
        events = [(table.name, table.start) for table in EVENT_TABLES.values()]
        days = np.r_[days, index, latest(*(place for place in events if place[0] in cdm.layout))]
    last = days.max()
    until = np.where(is_open, (last - index).astype(float), users.observed_until)
    note += ". It was taken to end when the data do."
    return replace(users, observed_until=until), [note]
