"""What a cohort has on record: one scan per table, then windows and roll-ups on the client."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.backends.base import Cdm
from omop_dml.extract import risk_scores
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.blocks import Block, block, indicators, measured
from omop_dml.extract.demographics import Demographics
from omop_dml.queries import history as queries
from omop_dml.queries import vocabulary
from omop_dml.queries.groups import groups
from omop_dml.spec.covariates import CovariateSettings, Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES

_RANGES = {1: "below", 2: "within", 3: "above"}
_GOLDEN = np.uint64(2654435769)  # of FeatureExtraction's hash for a pair of concepts


class _Table:
    """One scan's result: for each analysis, cohort rows by keys, and the concept of each key."""

    def __init__(self, cdm: Cdm, cohort: CohortRows, scan: queries.Scan) -> None:
        query = partial(queries.history, cdm.layout, scan=scan)
        names = query(cohort.table).selected_columns.keys()
        found = dict(zip(names, cohort.scan(cdm, scan.source, query), strict=True))
        if (scan.wanted[0].analysis.source, scan.source) == ("DrugEra", "Drug"):
            found = _as_ingredients(cdm, found)
        self.has_records = len(found["row_id"]) > 0
        self.recorded: dict[Wanted, tuple[sp.csc_array, np.ndarray]] = {}
        self.pairs: dict[int, tuple[int, int]] = {}
        shared: dict[object, tuple[sp.csc_array, np.ndarray]] = {}
        for wanted in scan.wanted:
            kind = (
                wanted.analysis.form
                if wanted.analysis.form in (Form.RANGE, Form.VALUE_CONCEPT)
                else None
            )
            same = kind, wanted.start_day, queries.last_day_column(wanted)
            if same not in shared:
                shared[same] = indicators(*self._entries(found, wanted), len(cohort))
            self.recorded[wanted] = shared[same]

        self.concepts = np.sort(pd.unique(found["concept"]))
        self.roll_ups: dict[Form, tuple[sp.csr_array, np.ndarray]] = {}
        for form in scan.forms & {Form.GROUP, Form.ANCESTOR}:
            domain = str(SOURCES[scan.source].holds)
            members, parents = cdm.fetch_integers(groups(cdm.layout, form, domain, self.concepts))
            places = np.searchsorted(self.concepts, members)
            matrix, ids = indicators(places, parents, len(self.concepts))
            self.roll_ups[form] = matrix.tocsr(), ids

    def _entries(
        self, found: dict[str, np.ndarray], wanted: Wanted
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, keys, kept = found["row_id"], found["concept"], []
        if wanted.start_day is not None:
            kept.append(found[queries.last_day_column(wanted)] >= wanted.start_day)
        if wanted.analysis.form is Form.RANGE:
            keys = keys * 10 + found["range_group"]
            kept.append(found["range_group"] > 0)
        elif wanted.analysis.form is Form.VALUE_CONCEPT:
            pair = keys, found["value_concept"]
            first, second = (ids.astype(np.uint64) * _GOLDEN % 2**32 for ids in pair)
            keys = (first >> 12 << 22 | second >> 10).astype(np.int64)
            kept.append(pair[1] != 0)
            unique = (
                pd.DataFrame(dict(enumerate([keys, *pair]))).drop_duplicates().sort_values([1, 2])
            )
            self.pairs = {
                key: (concept, value) for key, concept, value in unique.to_numpy().tolist()
            }
        chosen = np.logical_and.reduce(kept) if kept else slice(None)
        return rows[chosen], keys[chosen]

    def named_ids(self) -> list[int]:
        found = [self.concepts, *(ids for _, ids in self.roll_ups.values())]
        return [*np.concatenate(found).tolist(), *(value for _, value in self.pairs.values())]


def _as_ingredients(cdm: Cdm, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    pairs = cdm.fetch_integers(
        groups(cdm.layout, Form.CONCEPT, "Drug", pd.unique(found["concept"]))
    )
    ingredients = pd.DataFrame(dict(zip(["concept", "ingredient"], pairs, strict=True)))
    merged = pd.DataFrame(found).merge(ingredients.astype({"ingredient": "Int64"}), "left")
    # A drug without an ingredient stands for itself, or nothing would adjust for it.
    merged["ingredient"] = merged.ingredient.fillna(merged.concept).astype("int64")
    return {name: merged["ingredient" if name == "concept" else name].to_numpy() for name in found}


class History:
    """All that the covariates need from the database, before anything is left out."""

    def __init__(self, cdm: Cdm, cohort: CohortRows, settings: CovariateSettings) -> None:
        self._settings, self._wanted, self._n_rows = settings, settings.wanted(), len(cohort)
        self.notes: list[str] = []
        scans = {
            scan.source: scan._replace(source=source)
            for scan in queries.scans(self._wanted, settings.end_day)
            if (source := self._stand_in(cdm, scan.source)) is not None
        }
        tables = cdm.each(partial(_Table, cdm, cohort), list(scans.values()))
        self._tables = dict(zip(scans, tables, strict=True))
        self._note_silent_sources()
        self._demographics = Demographics(cdm, cohort, self._wanted)
        of_scores = (one.name for one in self._wanted if one.analysis.form is Form.SCORE)
        self._points = {name: risk_scores.find_points(cdm, name) for name in of_scores}
        ids = [c for table in self._tables.values() for c in table.named_ids()]
        named = cdm.fetch(vocabulary.concepts(cdm.layout, ids))
        named = named[["concept_id", "concept_name"]].dropna().sort_values("concept_name")
        self._names = dict(named.to_numpy(object).tolist())
        self._included: list[int] | None = None
        self._excluded: list[int] = []
        if chosen := settings.feature_extraction:
            if listed := chosen.included_covariate_concept_ids:
                self._included = self._listed(cdm, listed, chosen.add_descendants_to_include)
            listed = chosen.excluded_covariate_concept_ids
            self._excluded = self._listed(cdm, listed, chosen.add_descendants_to_exclude)

    def _stand_in(self, cdm: Cdm, source: str) -> str | None:
        """Many sites never fill the era tables, and would then adjust for next to nothing."""
        table, occurrences = SOURCES[source].name, str(SOURCES[source].holds)
        if source != occurrences and not cdm.has_rows(table):
            source, table = occurrences, SOURCES[occurrences].name
            if cdm.has_rows(table):
                self.notes.append(
                    f"{source.upper()}_ERA is empty or missing, so each record of {table.upper()} "
                    "was taken for an era. FeatureExtraction would give no covariates there."
                )
        return source if table in cdm.layout else None

    def _listed(self, cdm: Cdm, ids: Collection[int], with_descendants: bool) -> list[int]:
        """As in FeatureExtraction, descendants take the place of the list itself."""
        if not (ids and with_descendants):
            return list(ids)
        found = cdm.fetch_integers(vocabulary.descendants(cdm.layout, ids))[0].tolist()
        if lost := sorted({*ids} - {*found}):
            self.notes.append(
                f"The covariate settings list {', '.join(map(str, lost))} with descendants, but "
                "CONCEPT_ANCESTOR has no row for them. As in FeatureExtraction, they count as not "
                "listed. To keep one out, put it under covariates.exclude."
            )
        return found

    def _note_silent_sources(self) -> None:
        wanted = {one.analysis.source for one in self._wanted}
        silent = wanted - {name for name, table in self._tables.items() if table.has_records}
        if names := [name for name in SOURCES if name in silent and self._n_rows]:
            self.notes.append(
                f"No covariates came from {', '.join(names)}: the table is missing, or has no "
                "record for the cohort by its index day."
            )

    def covariates(self, without: Iterable[int]) -> Block:
        """An excluded concept is no covariate and no group, and its records reach no group.

        `without` is kept out of the scores too, unlike FeatureExtraction's own lists.
        """
        barred = np.fromiter(without, np.int64)
        with ThreadPoolExecutor(2) as pool:  # SciPy lets go of the interpreter while it works
            blocks = list(filter(None, pool.map(partial(self._of, barred=barred), self._wanted)))
        nothing = block(sp.csc_array((self._n_rows, 0)), barred[:0], [], 0, 0)
        matrix = sp.hstack([one.matrix for one in blocks or [nothing]], "csc", np.float32)
        described = pd.concat([one.covariates for one in blocks or [nothing]], ignore_index=True)
        kept = np.ones(len(described), bool)
        if chosen := self._settings.feature_extraction:
            kept = np.diff(matrix.indptr) > 0
            if ids := chosen.included_covariate_ids:
                kept &= described.covariate_id.isin(ids).to_numpy()
        matrix, described = Block(matrix, described).only(kept)
        return Block(matrix, described.reset_index(drop=True))

    def _of(self, wanted: Wanted, barred: np.ndarray) -> Block | None:
        if wanted.analysis.form is Form.DEMOGRAPHIC:
            found = self._demographics.block(wanted)
            concepts = found.covariates.concept_id.to_numpy()
            return found.only((concepts == 0) | self._allowed(concepts, barred[:0]))
        table = self._tables.get(wanted.analysis.source)
        return self._block(table, wanted, barred) if table else None

    def _allowed(self, concepts: np.ndarray, barred: np.ndarray) -> np.ndarray:
        allowed = ~np.isin(concepts, barred) & ~np.isin(concepts, self._excluded)
        return allowed if self._included is None else allowed & np.isin(concepts, self._included)

    def _block(self, table: _Table, wanted: Wanted, barred: np.ndarray) -> Block:
        (matrix, keys), form = table.recorded[wanted], wanted.analysis.form
        if form is Form.SCORE:
            kept, people = ~np.isin(keys, barred), self._demographics
            recorded, points = (matrix[:, kept], keys[kept]), self._points[wanted.name]
            total = risk_scores.score(wanted.name, points, *recorded, people.age, people.gender)
            return measured(total, risk_scores.SCORE_NAMES[wanted.name], wanted.analysis.id)

        concepts = values = keys // 10 if form is Form.RANGE else keys
        if form is Form.VALUE_CONCEPT:
            concepts, values = np.reshape(
                [table.pairs[key] for key in keys.tolist()], (-1, 2)
            ).T.astype(np.int64)
        kept = self._allowed(concepts, barred) & ~np.isin(values, barred)
        matrix, keys, concepts = matrix[:, kept], keys[kept], concepts[kept]
        if form in table.roll_ups:
            roll_up, ids = table.roll_ups[form]
            kept = self._allowed(ids, barred)
            # Boolean, so that it cannot overflow.
            grouped = matrix @ roll_up[np.searchsorted(table.concepts, keys)].tocsc()[:, kept]
            filled = np.diff(grouped.indptr) > 0
            matrix = grouped[:, filled].tocsr().tocsc()  # the quickest way to sort its rows
            keys = concepts = ids[kept][filled]
        names = self._labels(table, wanted, keys.tolist(), concepts.tolist())
        return block(matrix, keys, names, concepts, wanted.analysis.id)

    def _labels(
        self, table: _Table, wanted: Wanted, keys: list[int], concepts: list[int]
    ) -> list[str]:
        def name(concept: int) -> str:
            return str(self._names.get(concept, f"Unknown concept {concept}"))

        form, source = wanted.analysis.form, SOURCES[wanted.analysis.source].name
        since = "any time prior" if wanted.start_day is None else f"day {wanted.start_day}"
        during = "during " * (wanted.start_day is not None or form is Form.RANGE)
        window = f"{during}{since} through {self._settings.end_day} days relative to index"
        pairs = zip(keys, map(name, concepts), strict=True)
        if form is Form.RANGE:
            return [f"{source} {_RANGES[key % 10]} normal range {window}: {n}" for key, n in pairs]
        if form is Form.VALUE_CONCEPT:
            return [f"{source} {window}: {n} = {name(table.pairs[key][1])}" for key, n in pairs]
        kind = {Form.ANCESTOR: " group", Form.GROUP: f" group ({wanted.name})"}.get(form, "")
        return [f"{source}{kind} {window}: {n}" for _, n in pairs]
