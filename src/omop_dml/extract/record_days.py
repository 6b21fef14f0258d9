"""When a cohort's persons have records of an outcome, an indication or a history."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from typing import Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from omop_dml.array_archive import Array
from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Part, Resolved
from omop_dml.queries import study as queries
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.concepts import DOMAINS

Key = TypeVar("Key")
Source: TypeAlias = Resolved | pd.DataFrame  # a concept set, or the rows of a cohort
DAY_AFTER_INDEX = 1


@dataclass(frozen=True)
class RecordDays:
    """Days from each row's index. They serve only the cuts that they were read with."""

    n_rows: int
    row: Array
    day: Array

    @classmethod
    def of(cls, n_rows: int, row: np.ndarray, day: np.ndarray) -> Self:
        """In one order and without repeats, whatever the engine gave."""
        pairs = pd.DataFrame({"row": row, "day": day}, dtype=np.int32).drop_duplicates()
        pairs = pairs.sort_values(["row", "day"])
        return cls(n_rows, pairs.row.to_numpy(), pairs.day.to_numpy())

    def joined(self, row: np.ndarray, day: np.ndarray) -> Self:
        return self.of(self.n_rows, np.r_[self.row, row], np.r_[self.day, day])

    def firsts(self) -> Self:
        """Only each row's very first day."""
        is_first = np.diff(self.row, prepend=-1) != 0
        return replace(self, row=self.row[is_first], day=self.day[is_first])

    def counted_from(self, day: np.ndarray) -> Self:
        """From another day of each row."""
        return replace(self, day=self.day - day[self.row])

    def first_from(self, cut: int) -> np.ndarray:
        """Each row's first day on or after `cut`; infinite if it has none."""
        first, later = np.full(self.n_rows, np.inf), self.day >= cut
        np.minimum.at(first, self.row[later], self.day[later].astype(float))
        return first

    def last_before(self, cut: int) -> np.ndarray:
        """Each row's last day before `cut`; minus infinity if it has none."""
        last, earlier = np.full(self.n_rows, -np.inf), self.day < cut
        np.maximum.at(last, self.row[earlier], self.day[earlier].astype(float))
        return last

    def any_before(self, cut: int) -> np.ndarray:
        """This holds for any cut, as each row's very first day is always read."""
        return np.isfinite(self.last_before(cut))


def read_record_days(
    cdm: Cdm,
    rows: CohortRows,
    sources: Mapping[Key, Source],
    cuts: Collection[int] | None,
    batched: bool = True,
) -> dict[Key, RecordDays]:
    """Of a concept set, its records. Of a cohort, its starts."""
    query = partial(queries.record_days, cuts=None if cuts is None else sorted(cuts))
    scanned = scan_sets(cdm, rows, list(sources.values()), query, batched)
    row, number, first, last = np.hstack([np.empty((4, 0), np.int64), *scanned])
    of_set = pd.Series(number).groupby(number).indices
    found = {}
    for k, (key, source) in enumerate(sources.items()):
        if isinstance(source, Resolved):
            own = of_set.get(k, [])
            days = np.r_[row[own], row[own]], np.r_[first[own], last[own]]
        else:
            spans = rows.days_to(source)
            days = spans.row.to_numpy(), spans.start.to_numpy()
        found[key] = RecordDays.of(len(rows), *days)
    for key, together in _compound_days(cdm, rows, sources):
        found[key] = found[key].joined(together.row.to_numpy(), together.day.to_numpy())
    return found


def _compound_days(
    cdm: Cdm, rows: CohortRows, sources: Mapping[Key, Source]
) -> Iterator[tuple[Key, pd.DataFrame]]:
    """For each compound, the rows and days that have all its parts."""
    sets = {key: found for key, found in sources.items() if isinstance(found, Resolved)}
    parts = [part for found in sets.values() for compound in found.compounds for part in compound]
    if cdm.is_dry_run:
        parts = [Part(found.domains, found.ids) for found in sets.values()]
    scanned = scan_sets(cdm, rows, parts, queries.part_days)
    columns = np.hstack([np.empty((4, 0), np.int64), *scanned]).T
    records = pd.DataFrame(columns, columns=["row", "part", "day", "value"])
    of_part, numbers = records.groupby("part").indices, count()

    def days(part: Part) -> pd.DataFrame:
        own = records.iloc[of_part.get(next(numbers), [])]
        own = own[own.value.isin(part.values)] if part.values else own
        return own[["row", "day"]].drop_duplicates()

    for key, found in sets.items():
        yield from ((key, reduce(pd.merge, map(days, compound))) for compound in found.compounds)


def scan_sets(
    cdm: Cdm,
    rows: CohortRows,
    sources: Sequence[Source | Part],
    query: Callable[..., Query],
    batched: bool = True,
) -> Iterator[list[np.ndarray]]:
    """One scan of each domain serves all the concept sets, which are numbered by position."""
    for domain in DOMAINS:
        wanted = {
            number: found.ids
            for number, found in enumerate(sources)
            if isinstance(found, Resolved | Part) and found.ids and domain in found.domains
        }
        if wanted:
            of_cohort = partial(query, cdm.layout, domain=domain, sets=queries.sets_table(wanted))
            yield rows.scan(cdm, domain, of_cohort, batched)
