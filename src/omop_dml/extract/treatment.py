"""How long each new user stays on the drug."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.record_days import Source, scan_sets
from omop_dml.queries.records import are_placeholders
from omop_dml.queries.study import NO_END, exposure_records

_COLUMNS = ["row", "exposure", "start", "end", "supply"]


class Treatments:
    """The records of each row's own exposure, in days from its index."""

    def __init__(
        self, cdm: Cdm, rows: CohortRows, exposure: np.ndarray, sources: Mapping[str, Source]
    ) -> None:
        """`exposure` has each row's position among the `sources`."""
        self._n_rows = len(rows)
        parts = [np.empty((len(_COLUMNS), 0), np.int64), *_records(cdm, rows, [*sources.values()])]
        records = pd.DataFrame(np.hstack(parts).T, columns=_COLUMNS)
        records = records[exposure[records.row] == records.exposure]
        self.notes = list(_notes_on_missing_ends(records, list(sources)))
        by_supply = records.start + np.maximum(records.supply, 1) - 1
        records["end"] = records.end.where(records.end >= records.start, by_supply)
        self._spans = records.sort_values(["row", "start"])

    def last_day(self, gap_days: int) -> np.ndarray:
        """The last covered day before the first longer gap."""
        by_row = self._spans.groupby("row")
        reach = by_row.end.cummax()
        uncovered = by_row.start.shift(-1) - reach - 1
        stops = reach[~(uncovered <= gap_days)].groupby(self._spans.row).first()
        return stops.reindex(range(self._n_rows), fill_value=0).to_numpy(float)


def _records(cdm: Cdm, rows: CohortRows, sources: list[Source]) -> Iterator[np.ndarray]:
    for row, exposure, start, end, supply in scan_sets(cdm, rows, sources, exposure_records):
        is_unknown = are_placeholders(rows.index_date[row] + end.astype("timedelta64[D]"))
        yield np.array([row, exposure, start, np.where(is_unknown, NO_END, end), supply])
    for number, source in enumerate(sources):
        if not isinstance(source, Resolved):  # a cohort's rows take the place of records
            spans = rows.days_to(source).fillna(NO_END).assign(exposure=number, supply=0)
            yield spans[_COLUMNS].to_numpy(np.int64).T


def _notes_on_missing_ends(records: pd.DataFrame, names: list[str]) -> Iterator[str]:
    for number, own in records.groupby("exposure"):
        if len(lacking := own[own.end < own.start]):
            missing, supplied = (lacking.end == NO_END).sum(), (lacking.supply > 0).sum()
            yield (
                f"exposures.{names[number]}: of its new users' {len(own):,} records, {missing:,} "
                f"have no end and {len(lacking) - missing:,} end before they start. Of those, "
                f"{supplied:,} were taken to last for their days_supply, and "
                f"{len(lacking) - supplied:,} for one day."
            )
