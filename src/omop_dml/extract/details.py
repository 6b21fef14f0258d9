"""What the default covariates add to "ever on record": recency, frequency, totals and values."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from omop_dml.extract.blocks import Block, Origin, block, source_noun
from omop_dml.extract.history import Indicators
from omop_dml.extract.nested import MIN_SHARE_OF_PERSONS, Nested, tells_apart
from omop_dml.extract.ranks import (
    centile_steps,
    centile_words,
    centiles,
    comparable,
    in_steps,
    scales,
)
from omop_dml.extract.timeline import Results, Timeline
from omop_dml.queries.last_value import unpacked
from omop_dml.spec.covariates import LAST_YEAR, Wanted
from omop_dml.spec.sources import SOURCES
from omop_dml.stats.diagnostics.one_sided import telling

TIMES = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100, 150)
FIRST_FREQUENCY, FIRST_TOTAL = 10, 40  # their analysis ids, counted from the timeline's
CENTILE_KEYS = 100  # the key of a value's step is its concept times this, plus the centile
OTHER_UNIT = 3
_NO_CENTILES = {0: "with a value", OTHER_UNIT: "last value in a less usual unit"}
NEARLY_ALL, SMALLEST_ARM = 0.8, 10
WORK_UP_DAY, WORK_UP_SOURCES = -30, ("Measurement", "Observation", "Procedure")

Names = Callable[[int], str]


def names_the_arm(columns: sp.csc_array, arms: Sequence[np.ndarray]) -> np.ndarray:
    """For each column: whether nearly all of an arm have it, and that gives the arm away."""
    arms = [arm for arm in arms if arm.sum() >= SMALLEST_ARM]
    if len(arms) < 2:
        return np.zeros(columns.shape[1], bool)
    shares = np.array([arm / arm.sum() for arm in arms]) @ columns
    low, high = shares.min(axis=0), shares.max(axis=0)
    return (high >= NEARLY_ALL) & (telling(low, high) > 0)


class OfTreatment(NamedTuple):
    """Records that are part of a treatment, and no reason for it: the visit of an infusion on the
    index day, or the test that must come in the month before a drug.
    """

    on_index_day: np.ndarray  # these two say it of each concept
    work_up: np.ndarray
    groups: Indicators  # by which that showed, with the rows that have them

    @classmethod
    def of(
        cls, source: str, timeline: Timeline, groups: Indicators, arms: Sequence[np.ndarray]
    ) -> Self:
        """A diagnosis never is."""
        on_the_day = timeline.on_index_day @ groups.matrix
        is_start = names_the_arm(on_the_day, arms if source != "Condition" else [])
        lately = timeline.since[WORK_UP_DAY] @ groups.matrix
        is_work_up = names_the_arm(lately, arms if source in WORK_UP_SOURCES else [])
        shown = sp.hstack([on_the_day[:, is_start], lately[:, is_work_up]], "csc")
        keys = np.r_[groups.keys[is_start], groups.keys[is_work_up]]
        concepts = (_of_narrowest(groups.matrix, chosen) for chosen in (is_start, is_work_up))
        return cls(next(concepts), next(concepts), Indicators(shown, keys))


def _of_narrowest(members: sp.csc_array, chosen: np.ndarray) -> np.ndarray:
    """A wide group may owe that to a narrow one, whose concepts alone are then meant."""
    narrow = chosen.copy()
    narrow[np.flatnonzero(chosen)[_nested_pairs(members[:, chosen])[1]]] = False
    return np.asarray(members @ narrow)


class Details:
    """Of one source. `groups` has its concepts by the groups that their records reach."""

    def __init__(
        self,
        wanted: Wanted,
        timeline: Timeline,
        groups: Indicators,
        of_treatment: OfTreatment,
        name: Names,
    ) -> None:
        """What is `of_treatment` loses its records of the index day, or a work-up all of them."""
        self._wanted, self._timeline, self._name = wanted, timeline, name
        self._table, self._n_rows = SOURCES[wanted.analysis.source].name, timeline.before.shape[0]
        counted = sp.diags_array(~of_treatment.work_up, dtype=bool) @ groups.matrix
        groups = Indicators(sp.csc_array(counted), groups.keys)
        self._is_counted, is_kept = groups.matrix.sum(axis=1) > 0, ~of_treatment.on_index_day
        self._on_index_day = timeline.on_index_day @ sp.diags_array(is_kept, dtype=bool)

        ever = self._rolled_up(timeline.before, groups.matrix)
        common = np.diff(ever.indptr) >= max(int(MIN_SHARE_OF_PERSONS * self._n_rows), 1)
        self._ever, self._groups = (
            ever[:, common],
            Indicators(groups.matrix[:, common], groups.keys[common]),
        )

    def blocks(self) -> Iterator[Block]:
        return chain(self._recency_and_frequency(), self._totals())

    def _rolled_up(self, before: sp.csc_array, groups: sp.csc_array) -> sp.csc_array:
        return (before + self._on_index_day.astype(before.dtype)) @ groups

    def _recency_and_frequency(self) -> Iterator[Block]:
        timeline, groups, wider = self._timeline, self._groups.matrix, np.diff(self._ever.indptr)
        if self._wanted.analysis.source == "Visit":  # the other sources have this level already
            yield self._level(self._ever, np.full(len(wider), 2 * self._n_rows), 0)[0]
        for k, (day, recent) in enumerate(timeline.since.items(), 1):
            found, wider = self._level(self._rolled_up(recent, groups), wider, k, day)
            if day == LAST_YEAR:
                in_last_year = wider
            yield found
        if self._wanted.analysis.source == "Visit":  # such as being in hospital on the index day
            yield self._level(self._on_index_day @ groups, wider, len(timeline.since) + 1, 0)[0]

        days, wider = self._rolled_up(timeline.days_last_year, groups), in_last_year
        for k, times in enumerate(TIMES, FIRST_FREQUENCY):
            days.data[days.data < times] = 0
            days.eliminate_zeros()
            if not days.nnz:
                break
            found, wider = self._level(days.astype(bool), wider, k, LAST_YEAR, times)
            yield found

    def _level(
        self,
        level: sp.csc_array,
        wider: np.ndarray,
        offset: int,
        start_day: int | None = None,
        times: int = 1,
    ) -> tuple[Block, np.ndarray]:
        """A group that a narrower one all but fills gives way to that one."""
        count, (inner, outer) = np.diff(level.indptr), self._nesting
        is_wanted = np.ones(len(count), bool)
        is_filled = (count[inner] > 0) & ~tells_apart(count[inner], count[outer], self._n_rows)
        is_wanted[outer[is_filled & tells_apart(count, wider, self._n_rows)[inner]]] = False
        (matrix, places), wider = Nested.within(level, wider, is_wanted)

        keys = self._groups.keys[places]
        often = f", {times} times or more" if times > 1 else ""
        since = "any time prior" if start_day is None else f"during day {start_day}"
        prefix = f"{self._table} group {since} through 0 days relative to index{often}: "
        origins = [Origin(prefix, f"{source_noun(self._table)} group{often}", start_day)] * len(
            keys
        )
        labels, number = list(map(self._name, keys.tolist())), self._wanted.analysis.id + offset
        return block(matrix.sorted_indices(), keys, labels, keys, number, origins), wider

    @cached_property
    def _nesting(self) -> tuple[np.ndarray, np.ndarray]:
        """Among the concepts that these rows have."""
        recorded = np.diff((self._timeline.before + self._timeline.on_index_day).indptr) > 0
        return _nested_pairs(self._groups.matrix[recorded])

    def _totals(self) -> Iterator[Block]:
        """Without the index day, on which one drug may bring more records than another."""
        timeline, noun = self._timeline, source_noun(self._table)
        totals = {
            f"{noun} records in the year before index": timeline.days_last_year,
            f"different {noun} concepts in the year before index": timeline.since[LAST_YEAR],
            f"different {noun} concepts before index": timeline.before,
        }
        for k, (words, matrix) in enumerate(totals.items(), FIRST_TOTAL):
            total = matrix @ self._is_counted.astype(np.int64)
            yield from in_steps(total, f"number of {words}", self._wanted.analysis.id + k)


def _nested_pairs(members: sp.csc_array) -> tuple[np.ndarray, np.ndarray]:
    """Each group, and each one that holds all its concepts. Of equal ones the first is inner."""
    counted, sizes = members.astype(np.int32), np.diff(members.indptr)
    shared = (counted.T @ counted).tocoo()
    inner, outer = shared.row, shared.col
    is_within = (shared.data == sizes[inner]) & ((sizes[inner] < sizes[outer]) | (inner < outer))
    return inner[is_within], outer[is_within]


def last_values(
    wanted: Wanted,
    results: Results,
    concepts: np.ndarray,
    is_allowed: np.ndarray,
    n_rows: int,
    name: Names,
) -> Iterator[Block]:
    """Values are ranked within their unit, and a concept's units then share its steps."""
    own = is_allowed[results.concept]
    rows, columns = results.row[own], results.concept[own]
    values = unpacked(results.packed[own])
    groups, in_other_unit = scales(columns, results.unit[own], values.order)
    ranks = centiles(comparable(values, groups), groups)
    shape, table = (n_rows, len(concepts)), SOURCES[wanted.analysis.source].name
    # Those without a value would otherwise pass for those with a middling one.
    has_value = sp.csc_array((np.ones(len(rows), bool), (rows, columns)), shape)
    steps = [(0, Nested.within(has_value, np.full(len(concepts), n_rows))[0])]
    # Ranks hide a difference between the units' users, which this one shows.
    others = np.ones(in_other_unit.sum(), bool), (rows[in_other_unit], columns[in_other_unit])
    steps.append(
        (OTHER_UNIT, Nested.within(sp.csc_array(others, shape), np.diff(has_value.indptr))[0])
    )
    for centile, (matrix, places) in steps + centile_steps(rows, columns, ranks, shape):
        words = _NO_CENTILES.get(centile) or f"last value {centile_words(centile)}"
        origin = Origin(f"{table} {words} through 0 days relative to index: ", f"{table}, {words}")
        found, labels = concepts[places], list(map(name, concepts[places].tolist()))
        keys = found * CENTILE_KEYS + centile
        yield block(matrix, keys, labels, found, wanted.analysis.id, [origin] * len(found))
