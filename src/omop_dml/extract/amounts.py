"""FeatureExtraction's covariates that are amounts: counts, and the last measured values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.array_archive import Array, Sparse
from omop_dml.extract.blocks import Block, Origin, block, measured
from omop_dml.extract.timeline import Found
from omop_dml.queries.amounts import count_column, packed_day, packed_number
from omop_dml.queries.last_value import NO_VALUE
from omop_dml.spec.covariates import ANALYSIS_IDS, Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES

UNIT_KEYS = 1000  # a value's key is its concept times this, plus the last digits of its unit
Name = Callable[[int], str]


@dataclass(frozen=True)
class Amounts:
    """Cohort rows by concept and unit, in one window: counts, or packed numbers."""

    matrix: Sparse
    concepts: Array  # of its columns, in rising order
    units: Array  # in rising order within a concept; 0 for counts

    @classmethod
    def of(cls, found: Found, wanted: Wanted, n_rows: int) -> Self:
        if wanted.analysis.form is Form.NUMBER:
            amount, unit, combined = found["last_number"], found["unit"], "max"
            chosen = amount != NO_VALUE
            if wanted.start_day is not None:
                chosen &= packed_day(amount) >= wanted.start_day
        else:
            assert wanted.start_day is not None
            amount, combined = found[count_column(wanted.start_day)], "sum"
            unit, chosen = np.zeros_like(amount), amount > 0
        if "end_day" in found:
            chosen &= found["end_day"] <= wanted.end_day
        # The scan may have split a concept's records further, for its other analyses.
        keys = [found["concept"][chosen], unit[chosen], found["row_id"][chosen]]
        cells = pd.Series(amount[chosen]).groupby(keys).agg(combined)
        concepts, units, rows = (cells.index.get_level_values(k).to_numpy() for k in range(3))
        opens = _opens(concepts) | _opens(units)
        entries = cells.to_numpy(), (rows.astype(np.int32), np.cumsum(opens, dtype=np.int32) - 1)
        return cls(sp.csc_array(entries, (n_rows, opens.sum())), concepts[opens], units[opens])

    def of_rows(self, rows: np.ndarray) -> "Amounts":
        """Without the columns that none of them has."""
        found = Amounts(self.matrix[rows], self.concepts, self.units)
        return found.only(np.diff(found.matrix.indptr) > 0)

    def only(self, kept: np.ndarray) -> "Amounts":
        return Amounts(self.matrix[:, kept], self.concepts[kept], self.units[kept])


def _opens(values: np.ndarray) -> np.ndarray:
    """Whether each is the first of a run of equal ones."""
    opens = np.ones(len(values), bool)
    opens[1:] = values[1:] != values[:-1]
    return opens


def total_count(wanted: Wanted, by_concept: sp.csc_array) -> Block:
    return measured(by_concept.sum(axis=1), _count_name(wanted), wanted.analysis.id)


def concept_counts(wanted: Wanted, found: Amounts, name: Name) -> Block:
    labels = list(map(name, found.concepts.tolist()))
    origins = [Origin(f"{_count_name(wanted)}: ", "visit count", wanted.start_day)] * len(labels)
    # FeatureExtraction gives these no concept id, though their own ids hold one.
    return block(
        found.matrix, found.concepts, labels, 0, wanted.analysis.id, origins, is_share=False
    )


def _count_name(wanted: Wanted) -> str:
    """FeatureExtraction's names do say `concept_count` for `days`."""
    kind = "distinct concept" if wanted.analysis.form is Form.DISTINCT else "concept"
    window = f"day {wanted.start_day} through {wanted.end_day} concept_count relative to index"
    return f"{SOURCES[wanted.analysis.source].name} {kind} count during {window}"


def last_numbers(wanted: Wanted, found: Amounts, included: Collection[int], name: Name) -> Block:
    """A row's last number for each concept, in the column of the unit that it was in.

    Any `included` covariate ids are applied first, so a later number in another unit hides none.
    """
    if included:
        ids = _keys(found) * ANALYSIS_IDS + wanted.analysis.id
        found = found.only(np.isin(ids, list(included)))
    cells = found.matrix.tocoo()
    order = np.lexsort([cells.col, -packed_day(cells.data), cells.row, found.concepts[cells.col]])
    last = order[_opens(found.concepts[cells.col[order]]) | _opens(cells.row[order])]
    numbers = packed_number(cells.data[last]).astype(np.float32)
    last, numbers = last[numbers != 0], numbers[numbers != 0]

    # Units that end in the same digits share a key, and the lowest of them names it.
    used, places = np.unique(cells.col[last], return_inverse=True)
    keys, first, columns = np.unique(_keys(found)[used], return_index=True, return_inverse=True)
    entries = numbers, (cells.row[last], columns[places].astype(np.int32))
    matrix = sp.csc_array(entries, (cells.shape[0], len(keys)))
    concepts, units = found.concepts[used[first]], found.units[used[first]]
    labels = [
        f"{name(concept)} ({name(unit) if unit else 'Unknown unit'})"
        for concept, unit in zip(concepts.tolist(), units.tolist(), strict=True)
    ]
    since = "any time prior" if wanted.start_day is None else f"day {wanted.start_day}"
    prefix = f"measurement value during {since} through {wanted.end_day} days relative to index: "
    origins = [Origin(prefix, "measurement value", wanted.start_day)] * len(labels)
    return block(matrix, keys, labels, concepts, wanted.analysis.id, origins, is_share=False)


def _keys(found: Amounts) -> np.ndarray:
    return found.concepts * UNIT_KEYS + found.units % UNIT_KEYS
