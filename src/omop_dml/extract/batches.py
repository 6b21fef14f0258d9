"""Sending a cohort back to the database, to read its rows' records."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.constructs import ClientTable
from omop_dml.queries.study import cohort_table
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.sources import SOURCES

BATCH_ROWS = 2000


@dataclass(frozen=True)
class CohortRows:
    person_id: np.ndarray
    index_date: np.ndarray

    def __len__(self) -> int:
        return len(self.person_id)

    def __getitem__(self, rows: np.ndarray) -> "CohortRows":
        return CohortRows(self.person_id[rows], self.index_date[rows])

    def distinct(self) -> tuple["CohortRows", np.ndarray]:
        """Of sorted rows: each person and date once, and every row's position among those."""
        is_new = np.ones(len(self), bool)
        is_new[1:] = (self.person_id[1:] != self.person_id[:-1]) | (
            self.index_date[1:] != self.index_date[:-1]
        )
        return self[is_new], np.cumsum(is_new) - 1

    def days_to(self, cohort: pd.DataFrame) -> pd.DataFrame:
        """For each row and each span of its person in `cohort`: row, start and end, in days."""
        own = pd.DataFrame({"subject_id": self.person_id, "row": np.arange(len(self))})
        spans = own.merge(cohort, on="subject_id")
        row = spans.row.to_numpy()
        days = {
            edge: (spans[f"cohort_{edge}_date"].to_numpy("datetime64[D]") - self.index_date[row])
            / np.timedelta64(1, "D")
            for edge in ("start", "end")
        }
        return pd.DataFrame({"row": row} | days)

    @cached_property
    def table(self) -> ClientTable:
        return self._of(slice(None))

    @cached_property
    def batches(self) -> list[ClientTable]:
        starts = range(0, max(len(self), 1), BATCH_ROWS)
        return [self._of(slice(start, start + BATCH_ROWS)) for start in starts]

    def _of(self, rows: slice) -> ClientTable:
        return cohort_table(np.arange(len(self))[rows], self.person_id[rows], self.index_date[rows])

    def scan(
        self, cdm: Cdm, source: str, query: Callable[[ClientTable], Query], batched: bool = True
    ) -> list[np.ndarray]:
        """In batches where an index finds each person's records; without one, in a single pass."""
        if not (batched and cdm.layout.finds_by_person(SOURCES[source].name)):
            return cdm.fetch_integers(query(self.table))
        found = [cdm.fetch_integers(query(batch)) for batch in self.batches]
        return [np.concatenate(parts) for parts in zip(*found, strict=True)]
