"""Covariates of the person and of the index date."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from omop_dml.array_archive import Array
from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.blocks import Block, block, indicators, measured
from omop_dml.extract.nested import Nested
from omop_dml.extract.ranks import in_steps
from omop_dml.extract.vocabulary import describe
from omop_dml.queries.history import days_observed, demographics
from omop_dml.spec.concepts import SEXES
from omop_dml.spec.covariates import Wanted

AGE_BAND, EPOCH_YEAR = 5, 1970
WEEKS = np.array([7, 15, 23])  # days into a month
# Small vocabularies leave them out.
_GENDERS = {concept: sex.upper() for sex, concept in SEXES.items()}


@dataclass(frozen=True)
class Demographics:
    index_month: Array  # counted from January 1970
    age: Array  # NaN where unknown
    concepts: dict[str, Array]  # of gender and, if they were asked for, of race and ethnicity
    names: dict[int, str]  # of those concepts, as are the next
    classes: dict[int, str]
    day_of_month: Array | None = None  # of the index, from 0
    days_of_history: Array | None = None  # since observation first began; NaN where unknown
    days_observed: Array | None = None  # before the index, in its own period; 0 outside of any

    @classmethod
    def read(cls, cdm: Cdm, cohort: CohortRows, wanted: Sequence[Wanted]) -> Self:
        persons = cdm.fetch(demographics(cdm.layout, cohort.table, wanted))
        persons = persons.set_index("row_id").reindex(range(len(cohort)))
        month = cohort.index_date.astype("datetime64[M]").astype(np.int64)
        born = persons.pop("year_of_birth").to_numpy(float, na_value=np.nan)
        day = (cohort.index_date - cohort.index_date.astype("datetime64[M]")).astype(np.int8)
        history = None
        if "days_of_history" in persons:
            history = persons.pop("days_of_history").to_numpy(float, na_value=np.nan)
        concepts = {
            str(name).removesuffix("_concept_id"): ids.to_numpy(np.int64, na_value=0)
            for name, ids in persons.items()
        }
        known = describe(cdm, np.unique(list(concepts.values())))
        names = {concept: one.concept_name for concept, one in known.items()}
        classes = {concept: one.concept_class_id for concept, one in known.items()}
        observed = None
        if any(one.name == "DemographicsPriorObservationTime" for one in wanted):
            rows, days = cdm.fetch_integers(days_observed(cdm.layout, cohort.table))
            observed = np.zeros(len(cohort), np.int64)
            observed[rows] = days
        return cls(month, _year(month) - born, concepts, names, classes, day, history, observed)

    def of_rows(self, rows: np.ndarray) -> Self:
        concepts = {kind: ids[rows] for kind, ids in self.concepts.items()}
        arrays: dict[str, Any] = {
            k: x[rows] for k, x in vars(self).items() if isinstance(x, np.ndarray)
        }
        return replace(self, concepts=concepts, **arrays)

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        match wanted.name.removeprefix("Demographics"):
            case "History":
                assert self.days_of_history is not None
                yield from in_steps(self.days_of_history, "length of history", wanted.analysis.id)
            case "IndexDate":
                yield from self._calendar(wanted.analysis.id)
            case _:
                yield self._block(wanted)

    def _calendar(self, number: int) -> Iterator[Block]:
        """From each month to the end of its year, and from each week to the end of its month. So
        two columns mark a sudden change.
        """
        assert self.day_of_month is not None
        months = self.index_month.astype("datetime64[M]")
        levels = (
            (
                months.astype("datetime64[Y]"),
                self.index_month % 12,
                np.arange(1, 12).astype("m8[M]"),
            ),
            (months, self.day_of_month, WEEKS.astype("m8[D]")),
        )
        for period, elapsed, offsets in levels:
            within, periods = indicators(
                np.arange(len(period)), period.astype(np.int64), len(period)
            )
            periods, wider = periods.astype(period.dtype), np.diff(within.indptr)
            for offset in offsets:
                level = sp.diags_array(elapsed >= offset.astype(int), dtype=bool) @ within
                (matrix, places), wider = Nested.within(sp.csc_array(level), wider)
                first = (periods[places] + offset).astype("datetime64[D]").astype(str)
                last = (periods[places] + 1).astype("datetime64[D]") - 1
                labels = [f"index date: {a} to {b}" for a, b in zip(first, last, strict=True)]
                keys = np.array([day.replace("-", "") for day in first], np.int64)
                yield block(matrix, keys, labels, 0, number)

    def _block(self, wanted: Wanted) -> Block:
        number, everyone = wanted.analysis.id, np.arange(len(self.age))
        match kind := wanted.name.removeprefix("Demographics"):
            case "Age":
                return measured(self.age, "age in years", number)
            case "PriorObservationTime":
                assert self.days_observed is not None
                label = "observation time (days) prior to index"
                return measured(self.days_observed, label, number)
            case "AgeGroup":
                born = np.flatnonzero(np.isfinite(self.age))
                bands = self.age[born].astype(np.int64) // AGE_BAND
                matrix, keys = indicators(born, bands, len(everyone))
                labels = [f"age group: {low:3} - {low + AGE_BAND - 1:3}" for low in keys * AGE_BAND]
            case "IndexYear":
                matrix, keys = indicators(everyone, _year(self.index_month), len(everyone))
                labels = [f"index year: {year}" for year in keys]
            case "IndexMonth":
                matrix, keys = indicators(everyone, self.index_month % 12 + 1, len(everyone))
                labels = [f"index month: {month}" for month in keys]
            case "IndexYearMonth":
                months = _year(self.index_month) * 100 + self.index_month % 12 + 1
                matrix, keys = indicators(everyone, months, len(everyone))
                labels = [f"index year and month: {month}" for month in keys]
            case _:
                return self._of_concepts(
                    kind, number, takes_any=wanted.is_detail or kind == "Gender"
                )
        return block(matrix, keys, labels, 0, number)

    def _of_concepts(self, kind: str, number: int, takes_any: bool) -> Block:
        """FeatureExtraction takes only a race or an ethnicity of that concept class."""
        ids, names = self.concepts[kind.lower()], _GENDERS | self.names
        fits = [concept for concept, own_class in self.classes.items() if own_class == kind]
        rows = np.flatnonzero(ids if takes_any else np.isin(ids, fits))
        matrix, keys = indicators(rows, ids[rows], len(ids))
        labels = [names.get(key, f"Unknown concept {key}") for key in keys.tolist()]
        return block(matrix, keys, [f"{kind.lower()} = {label}" for label in labels], keys, number)


def _year(month: np.ndarray) -> np.ndarray:
    return month // 12 + EPOCH_YEAR
