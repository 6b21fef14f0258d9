"""How long each new user stays on the drug."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.population import NewUsers, scan_sets
from omop_dml.queries.records import are_placeholders
from omop_dml.queries.study import NO_END, exposure_records


def treated_until(
    cdm: Cdm, users: NewUsers, exposures: Mapping[str, Resolved | pd.DataFrame], gap_days: int
) -> tuple[np.ndarray, list[str]]:
    """The last covered day before the first longer gap, and notes on the records that lack an end.

    An exposure is a concept set, or the rows of a cohort.
    """
    sets = [found if isinstance(found, Resolved) else None for found in exposures.values()]
    parts: list[Any] = [np.empty((5, 0), np.int64)]
    for row, exposure, start, end, supply in scan_sets(cdm, users.rows, sets, exposure_records):
        is_unknown = are_placeholders(users.rows.index_date[row] + end.astype("timedelta64[D]"))
        parts.append([row, exposure, start, np.where(is_unknown, NO_END, end), supply])
    for k, found in enumerate(exposures.values()):
        if not isinstance(found, Resolved):
            parts.append(_cohort_records(users, k, found))
    records = np.hstack(parts)
    row, exposure, start, end, supply = records[:, users.exposure[records[0]] == records[1]]

    notes, faulty = [], end < start
    for k, name in enumerate(exposures):
        own = exposure == k
        if (lacking := own & faulty).any():
            missing, supplied = (np.sum(lacking & rule) for rule in (end == NO_END, supply > 0))
            notes.append(
                f"exposures.{name}: of its new users' {own.sum():,} records, {missing:,} have no "
                f"end and {lacking.sum() - missing:,} end before they start. Of those, "
                f"{supplied:,} were taken to last for their days_supply, and "
                f"{lacking.sum() - supplied:,} for one day."
            )
    end = np.where(faulty, start + np.maximum(supply, 1) - 1, end)

    spans = pd.DataFrame({"row": row, "start": start, "end": end}).sort_values(["row", "start"])
    reach = spans.groupby("row").end.cummax()
    uncovered = spans.groupby("row").start.shift(-1) - reach - 1
    stops = reach[~(uncovered <= gap_days)].groupby(spans.row).first()
    return stops.reindex(range(len(users.rows)), fill_value=0).to_numpy(float), notes


def _cohort_records(users: NewUsers, exposure: int, cohort: pd.DataFrame) -> np.ndarray:
    row = pd.Index(users.rows.person_id).get_indexer(cohort.subject_id)
    cohort, row = cohort[row >= 0], row[row >= 0]
    start, end = (
        (cohort[name].to_numpy("datetime64[D]") - users.rows.index_date[row]).astype(np.int64)
        for name in ("cohort_start_date", "cohort_end_date")
    )
    return np.array([row, np.full_like(row, exposure), start, np.maximum(end, NO_END), 0 * row])
