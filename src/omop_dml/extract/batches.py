"""Sending a cohort back to the database, to read its rows' records."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.cdm.constructs import ClientTable
from omop_dml.queries.study import cohort_table
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.sources import SOURCES


@dataclass(frozen=True)
class CohortRows:
    person_id: np.ndarray
    index_date: np.ndarray

    def __len__(self) -> int:
        return len(self.person_id)

    def table(self, rows: slice = slice(None)) -> ClientTable:
        return cohort_table(np.arange(len(self))[rows], self.person_id[rows], self.index_date[rows])

    def scan(
        self, cdm: Cdm, source: str, query: Callable[[ClientTable], Query]
    ) -> list[np.ndarray]:
        """In batches where an index finds each person's records; without one, in a single pass."""
        stored = cdm.layout.tables.get(SOURCES[source].name)
        everyone = max(len(self), 1)
        size = (stored and stored.is_searchable("person_id") and cdm.batch_rows) or everyone
        batches = [
            cdm.fetch_integers(query(self.table(slice(start, start + size))))
            for start in range(0, everyone, size)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
