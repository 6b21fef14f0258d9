"""What a cohort has on record, from one scan of each table however many settings it serves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from omop_dml.array_archive import Array, Sparse
from omop_dml.backends.base import Cdm
from omop_dml.extract import risk_scores
from omop_dml.extract.amounts import Amounts
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.blocks import indicators
from omop_dml.extract.demographics import Demographics
from omop_dml.extract.timeline import Found, Results, Timeline
from omop_dml.extract.vocabulary import descendants
from omop_dml.queries import history as queries
from omop_dml.queries import vocabulary
from omop_dml.queries.groups import groups
from omop_dml.spec.base import first_few
from omop_dml.spec.covariates import CovariateSettings, Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES

MAX_NAMED = 10
RANGE_KEYS = 10  # a key of that form is the concept times this, plus the range's number
_GOLDEN = np.uint64(2654435769)  # of FeatureExtraction's hash for a pair of concepts
_KEYED_BY = {
    **{form: form for form in (Form.RANGE, Form.VALUE_CONCEPT, Form.NUMBER, Form.COUNT)},
    Form.CONCEPT_COUNT: Form.COUNT,
}


class Window(NamedTuple):
    """Which records count, and what tells them apart. Covariate analyses often share one."""

    keyed_by: Form  # CONCEPT, RANGE or VALUE_CONCEPT; for amounts, COUNT or NUMBER
    start_day: int | None
    end_day: int
    last_day_column: str

    @classmethod
    def of(cls, wanted: Wanted) -> Self:
        form = wanted.analysis.form
        keyed_by = _KEYED_BY.get(form, Form.CONCEPT)
        return cls(keyed_by, wanted.start_day, wanted.end_day, queries.last_day_column(wanted))


EVER = Window(Form.CONCEPT, None, 0, "last_start")


@dataclass(frozen=True)
class Indicators:
    matrix: Sparse
    keys: Array  # of its columns, in rising order

    def of_rows(self, rows: np.ndarray) -> "Indicators":
        """Without the columns that none of them has."""
        matrix = self.matrix[rows]
        filled = np.diff(matrix.indptr) > 0
        return Indicators(matrix[:, filled], self.keys[filled])


@dataclass(frozen=True)
class SourceHistory:
    recorded: list[tuple[Window, Indicators]]  # cohort rows by keys
    concepts: Array  # all that were found and those ingredients, in rising order
    roll_ups: dict[Form, Indicators]  # those concepts by groups
    pairs: dict[int, tuple[int, int]]  # the concept and the value's concept behind a key
    ingredients: Indicators | None = None  # the concepts by those, for a study drug's products
    timeline: Timeline | None = None
    results: Results | None = None
    amounts: list[tuple[Window, Amounts]] = field(default_factory=list)

    def named_ids(self) -> list[int]:
        found = [self.concepts, *(roll_up.keys for roll_up in self.roll_ups.values())]
        found += [own.units[own.units != 0] for _, own in self.amounts]
        return [*np.concatenate(found).tolist(), *(value for _, value in self.pairs.values())]


@dataclass(frozen=True)
class History:
    """All that the covariates need from the database, before anything is left out."""

    sources: dict[str, SourceHistory]
    demographics: Demographics
    points: dict[str, risk_scores.Points]
    names: dict[int, str]
    descendants: dict[int, Array]  # of the ids that FeatureExtraction's settings list with them

    @property
    def n_rows(self) -> int:
        return len(self.demographics.age)

    @property
    def is_detailed(self) -> bool:
        return self.demographics.days_of_history is not None

    def of_rows(self, rows: np.ndarray, settings: CovariateSettings) -> Self:
        """As if it had been read for these rows and settings alone."""
        if np.array_equal(rows, np.arange(self.n_rows)):
            return self
        needed = {(one.analysis.source, Window.of(one)) for one in settings.wanted()}
        sources, is_detailed = {}, settings.is_detailed
        for name, source in self.sources.items():
            own = [(w, found.of_rows(rows)) for w, found in source.recorded if (name, w) in needed]
            timeline = source.timeline.of_rows(rows) if source.timeline and is_detailed else None
            results = source.results.of_rows(rows) if source.results and is_detailed else None
            amounts = [(w, one.of_rows(rows)) for w, one in source.amounts if (name, w) in needed]
            sources[name] = replace(
                source, recorded=own, timeline=timeline, results=results, amounts=amounts
            )
        return replace(self, sources=sources, demographics=self.demographics.of_rows(rows))


def read_history(
    cdm: Cdm,
    cohort: CohortRows,
    settings: Sequence[CovariateSettings],
    study_drugs: Sequence[int] = (),
) -> tuple[History, list[str]]:
    """And notes on what the database lacks. `study_drugs` are the concepts of all exposures."""
    wanted = list(dict.fromkeys(one for own in settings for one in own.wanted()))
    named = list(dict.fromkeys(filter(None, (one.analysis.source for one in wanted))))
    read_from = {source: _stand_in(cdm, source) for source in named}
    by_table = defaultdict(list)
    for one in wanted:
        if (table := read_from.get(one.analysis.source)) and SOURCES[table].name in cdm.layout:
            by_table[table].append(one)
    scans = [queries.Scan(table, tuple(own)) for table, own in by_table.items()]
    sources: dict[str, SourceHistory] = {}
    for found in cdm.each(partial(_read_table, cdm, cohort, study_drugs), scans):
        sources |= found

    demographics = Demographics.read(cdm, cohort, wanted)
    scores = dict.fromkeys(one.name for one in wanted if one.analysis.form is Form.SCORE)
    points = {name: risk_scores.find_points(cdm, name) for name in scores}
    names = _names(cdm, [concept for source in sources.values() for concept in source.named_ids()])
    below = descendants(cdm, {concept: [concept] for concept in _with_descendants(settings)})
    history = History(sources, demographics, points, names, below)
    return history, list(_notes(cdm, history, read_from))


def _stand_in(cdm: Cdm, source: str) -> str:
    """Many sites never fill the era tables, and would then adjust for next to nothing."""
    occurrences = str(SOURCES[source].holds)
    return source if source == occurrences or cdm.has_rows(SOURCES[source].name) else occurrences


def _read_table(
    cdm: Cdm, cohort: CohortRows, study_drugs: Sequence[int], scan: queries.Scan
) -> dict[str, SourceHistory]:
    query = partial(queries.history, cdm.layout, scan=scan)
    names = query(cohort.table).selected_columns.keys()
    found = dict(zip(names, cohort.scan(cdm, scan.source, query), strict=True))
    sources = {}
    for source in dict.fromkeys(one.analysis.source for one in scan.wanted):
        own = _as_ingredients(cdm, found) if (source, scan.source) == ("DrugEra", "Drug") else found
        wanted = [one for one in scan.wanted if one.analysis.source == source]
        sources[source] = _source_history(cdm, own, wanted, len(cohort), study_drugs)
    return sources


def _source_history(
    cdm: Cdm, found: Found, wanted: list[Wanted], n_rows: int, study_drugs: Sequence[int]
) -> SourceHistory:
    windows = {Window.of(one): one for one in wanted}
    recorded = [
        (window, Indicators(*indicators(*_entries(found, window), n_rows)))
        for window in windows
        if window.keyed_by not in queries.AMOUNTS
    ]
    amounts = [
        (window, Amounts.of(found, one, n_rows))
        for window, one in windows.items()
        if window.keyed_by in queries.AMOUNTS
    ]
    forms, domain = {one.analysis.form for one in wanted}, SOURCES[wanted[0].analysis.source].holds
    concepts, roll_ups = np.sort(pd.unique(found["concept"])), {}
    ingredients = None
    if Form.TIMELINE in forms:
        forms.add(Form.ANCESTOR)
    if domain == "Drug" and Form.ANCESTOR in forms and len(study_drugs):
        held = np.intersect1d(concepts, study_drugs)
        product, ingredient = cdm.fetch_integers(groups(cdm.layout, Form.CONCEPT, "Drug", held))
        concepts = np.union1d(concepts, ingredient)  # so that they are rolled up too
        places = np.searchsorted(concepts, product)
        ingredients = Indicators(*indicators(places, ingredient, len(concepts)))
    for form in sorted(forms & {Form.GROUP, Form.ANCESTOR}):
        members, parents = cdm.fetch_integers(groups(cdm.layout, form, str(domain), concepts))
        places = np.searchsorted(concepts, members)
        roll_ups[form] = Indicators(*indicators(places, parents, len(concepts)))
    pairs = _pairs(found) if Form.VALUE_CONCEPT in forms else {}
    timeline = Timeline.of(found, concepts, n_rows) if Form.TIMELINE in forms else None
    results = Results.of(found, concepts) if Form.LAST_VALUE in forms else None
    return SourceHistory(
        recorded, concepts, roll_ups, pairs, ingredients, timeline, results, amounts
    )


def _entries(found: Found, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The rows and keys of the records in a window."""
    rows, keys, tests = found["row_id"], found["concept"], []
    if window.start_day is not None:
        tests.append(found[window.last_day_column] >= window.start_day)
    elif window.last_day_column == queries.LAST_INPATIENT:
        tests.append(found[window.last_day_column] > queries.NEVER)
    if "end_day" in found:
        tests.append(found["end_day"] <= window.end_day)
    if window.keyed_by is Form.RANGE:
        keys = keys * RANGE_KEYS + found["range_group"]
        tests.append(found["range_group"] > 0)
    elif window.keyed_by is Form.VALUE_CONCEPT:
        keys = _pair_key(keys, found["value_concept"])
        tests.append(found["value_concept"] != 0)
    chosen = np.logical_and.reduce(tests) if tests else slice(None)
    return rows[chosen], keys[chosen]


def _pair_key(concept: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The top 20 bits of one 32-bit hash, and the top 22 of the other."""
    first, second = (ids.astype(np.uint64) * _GOLDEN % 2**32 for ids in (concept, value))
    return (first >> 12 << 22 | second >> 10).astype(np.int64)


def _pairs(found: Found) -> dict[int, tuple[int, int]]:
    has_one = found["value_concept"] != 0
    pairs = pd.DataFrame({name: found[name][has_one] for name in ("concept", "value_concept")})
    concept, value = pairs.drop_duplicates().sort_values(list(pairs)).to_numpy().T
    both = zip(concept.tolist(), value.tolist(), strict=True)
    return dict(zip(_pair_key(concept, value).tolist(), both, strict=True))


def _as_ingredients(cdm: Cdm, found: Found) -> Found:
    pairs = cdm.fetch_integers(
        groups(cdm.layout, Form.CONCEPT, "Drug", pd.unique(found["concept"]))
    )
    ingredients = pd.DataFrame(dict(zip(["concept", "ingredient"], pairs, strict=True)))
    merged = pd.DataFrame(found).merge(ingredients.astype({"ingredient": "Int64"}), "left")
    # A drug without an ingredient stands for itself, or nothing would adjust for it.
    merged["ingredient"] = merged.ingredient.fillna(merged.concept).astype("int64")
    return {name: merged["ingredient" if name == "concept" else name].to_numpy() for name in found}


def _names(cdm: Cdm, ids: list[int]) -> dict[int, str]:
    named = cdm.fetch(vocabulary.concepts(cdm.layout, ids))[["concept_id", "concept_name"]]
    return dict(named.dropna().sort_values(list(named)).to_numpy(object).tolist())


def _with_descendants(settings: Sequence[CovariateSettings]) -> list[int]:
    listed: set[int] = set()
    for chosen in filter(None, (own.feature_extraction for own in settings)):
        if chosen.add_descendants_to_include:
            listed.update(chosen.included_covariate_concept_ids)
        if chosen.add_descendants_to_exclude:
            listed.update(chosen.excluded_covariate_concept_ids)
    return sorted(listed)


def _notes(cdm: Cdm, history: History, read_from: dict[str, str]) -> Iterator[str]:
    for source, stand_in in read_from.items():
        if source != stand_in and cdm.has_rows(table := SOURCES[stand_in].name):
            yield (
                f"{SOURCES[source].name.upper()} is empty or missing, so each record of "
                f"{table.upper()} was taken for an era. FeatureExtraction would give no covariates "
                "there."
            )
    with_records = {name for name, source in history.sources.items() if len(source.concepts)}
    silent = [name for name in SOURCES if name in read_from.keys() - with_records]
    if silent and history.n_rows:
        yield (
            f"No covariates came from {', '.join(silent)}: the table is missing, or has no "
            "record for the cohort by its index day."
        )
    for table, columns in queries.DETAIL_COLUMNS.items() if history.is_detailed else ():
        stored = cdm.layout.tables.get(table)
        if stored and (missing := [name for name in columns if name not in stored.columns]):
            yield f"{table.upper()} lacks {', '.join(missing)}, so no covariate comes from that."
    if "Hfrs" in history.points and not any(ids for _, ids in history.points["Hfrs"]):
        yield (
            "The vocabulary maps none of the frailty score's ICD10 codes to SNOMED, so Hfrs gives "
            "no covariate. Load the vocabulary ICD10; ICD10CM does not stand in for it."
        )
    recorded = history.sources["Condition"].recorded if "Condition" in with_records else []
    in_stays = [one for window, one in recorded if window.last_day_column == queries.LAST_INPATIENT]
    if in_stays and not any(one.matrix.nnz for one in in_stays):
        yield (
            "ConditionOccurrencePrimaryInpatient gives no covariates: no condition in its windows "
            "starts during a visit that CONCEPT_ANCESTOR lists as an inpatient one."
        )
    if lost := [concept for concept, below in history.descendants.items() if concept not in below]:
        yield (
            f"The covariate settings list {first_few(list(map(str, lost)), MAX_NAMED)} with "
            "descendants, but "
            "CONCEPT_ANCESTOR has no row for them. As in FeatureExtraction, they count as not "
            "listed. To keep one out, put it under covariates.exclude."
        )
