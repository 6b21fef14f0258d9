"""When and how often a cohort's rows have each concept on record, and its last value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.array_archive import Array, Sparse
from omop_dml.queries import last_value
from omop_dml.queries.history import NEVER
from omop_dml.spec.covariates import RECENT_DAYS

Found = dict[str, np.ndarray]  # the columns of a scan


@dataclass(frozen=True)
class Timeline:
    """Rows by a source's concepts. The index day stands apart, as it may hold the treatment."""

    on_index_day: Sparse
    before: Sparse  # at any time
    since: dict[int, Sparse]  # from that day to the eve of the index
    days_last_year: Sparse  # that have a record, before the index day

    @classmethod
    def of(cls, found: Found, concepts: np.ndarray, n_rows: int) -> Self:
        rows, columns = found["row_id"].astype(np.int32), _places(found, concepts)
        last, days = found["last_before"], found["days_last_year"]

        def matrix(chosen: np.ndarray, values: np.ndarray | None = None) -> sp.csc_array:
            data = (chosen if values is None else values)[chosen]
            entries = data, (rows[chosen], columns[chosen])
            return sp.csr_array(entries, (n_rows, len(concepts))).tocsc()

        since = {day: matrix(last >= day) for day in RECENT_DAYS}
        counted = matrix(days > 0, days.astype(np.int32))
        return cls(matrix(found["last_start"] == 0), matrix(last > NEVER), since, counted)

    def of_rows(self, rows: np.ndarray) -> "Timeline":
        since = {day: matrix[rows] for day, matrix in self.since.items()}
        return Timeline(
            self.on_index_day[rows], self.before[rows], since, self.days_last_year[rows]
        )


@dataclass(frozen=True)
class Results:
    """Each row's last number for each concept, with the unit that it was in."""

    row: Array
    concept: Array  # its place among the source's
    unit: Array
    packed: Array  # see `last_value`

    @classmethod
    def of(cls, found: Found, concepts: np.ndarray) -> Self:
        known = np.flatnonzero(found["last_value"] != last_value.NO_VALUE)
        columns = found["row_id"], _places(found, concepts), found["unit"], found["last_value"]
        row, concept, unit, packed = (column[known] for column in columns)
        pair = concept * (row.max(initial=0) + 1) + row
        order = np.lexsort([unit, packed, pair])
        last = order[np.diff(pair[order], append=-1) != 0]
        return cls(row[last].astype(np.int32), concept[last], unit[last], packed[last])

    def of_rows(self, rows: np.ndarray) -> "Results":
        """A row may be wanted twice."""
        wanted = pd.DataFrame({"row": rows, "new": np.arange(len(rows), dtype=np.int32)})
        pairs = pd.DataFrame({"row": self.row, "own": np.arange(len(self.row))}).merge(wanted)
        own = pairs.own.to_numpy()
        return Results(pairs.new.to_numpy(), self.concept[own], self.unit[own], self.packed[own])


def _places(found: Found, concepts: np.ndarray) -> np.ndarray:
    return pd.Index(concepts).get_indexer(found["concept"]).astype(np.int32)
