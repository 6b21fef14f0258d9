"""The covariate matrix: one scan per domain, then the roll-up as a sparse product."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.errors import DataError
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Request, resolve, with_descendants
from omop_dml.extract.population import SEXES
from omop_dml.queries import study, vocabulary
from omop_dml.spec.concepts import ConceptSet, Domain
from omop_dml.spec.covariates import CovariateSettings

GENDER, AGE, AGE_GROUP, INDEX_YEAR = 1, 2, 3, 6
# Analysis ids of the plain and the rolled-up covariates. FeatureExtraction rolls up only
# conditions and drugs, so those that end in 99 are ours.
ANALYSES: dict[Domain, tuple[int, int]] = {
    "Condition": (101, 209),
    "Drug": (301, 409),
    "Procedure": (501, 599),
    "Device": (601, 699),
    "Measurement": (701, 799),
    "Observation": (801, 899),
}
_WINDOW = "any time prior through 0 days relative to index"
_GENDERS = {
    concept: sex.upper() for sex, concept in SEXES.items()
}  # small vocabularies leave them out


@dataclass(frozen=True)
class Covariates:
    """`matrix` has a row for each cohort row, and a column for each row of `covariates`."""

    matrix: sp.csr_array
    covariates: pd.DataFrame  # covariate_id, name, concept_id, analysis_id

    def tidy(self) -> "Covariates":
        """Without the rare, constant and duplicate columns, as a study fits them."""
        from omop_dml.stats.tidy import informative_columns  # brings in numba

        keep = informative_columns(self.matrix.tocsc())
        return Covariates(self.matrix[:, keep], self.covariates.iloc[keep].reset_index(drop=True))


class Block(NamedTuple):
    matrix: sp.csc_array
    covariates: pd.DataFrame


class _DomainHistory(NamedTuple):
    recorded: sp.csc_array  # cohort rows by concepts
    concepts: np.ndarray
    roll_up: sp.csc_array  # concepts by groups
    groups: np.ndarray


class History:
    """What each cohort row has on record by its index day, before exclusions and roll-up."""

    def __init__(self, cdm: Cdm, cohort: CohortRows, domains: Collection[Domain]) -> None:
        self._domains = {
            domain: _read_domain(cdm, cohort, domain)
            for domain in ANALYSES
            if domain in domains and EVENT_TABLES[domain].name in cdm.layout
        }
        persons = cdm.fetch(study.demographics(cdm.layout, cohort.table()))
        persons = persons.set_index("row_id").reindex(range(len(cohort)))
        ids = [ids for found in self._domains.values() for ids in (found.concepts, found.groups)]
        ids.append(persons.gender_concept_id.dropna().to_numpy(np.int64))
        named = cdm.fetch(vocabulary.concepts(cdm.layout, np.concatenate(ids)))
        named = named[["concept_id", "concept_name"]].dropna().sort_values("concept_name")
        self._names = _GENDERS | dict(named.to_numpy(object).tolist())
        self._demographics = self._read_demographics(persons, cohort.index_date)

    def has_records(self, domain: Domain) -> bool:
        return domain in self._domains and self._domains[domain].recorded.nnz > 0

    def covariates(self, without: Iterable[int]) -> Block:
        """An excluded concept is no covariate and no group, and its records reach no group."""
        excluded = np.fromiter(without, np.int64)
        blocks = list(self._demographics)
        for domain, (recorded, concepts, roll_up, groups) in self._domains.items():
            kept, kept_groups = ~np.isin(concepts, excluded), ~np.isin(groups, excluded)
            recorded = recorded[:, kept]
            grouped = recorded @ roll_up[:, kept_groups][kept]  # boolean, so it cannot overflow
            filled = np.diff(grouped.indptr) > 0
            table, (plain, rolled_up) = EVENT_TABLES[domain].name, ANALYSES[domain]
            blocks += [
                self._of_concepts(recorded, concepts[kept], plain, f"{table} {_WINDOW}: "),
                self._of_concepts(
                    grouped[:, filled].tocsr().tocsc(),  # the quickest way to sort its rows
                    groups[kept_groups][filled],
                    rolled_up,
                    f"{table} group {_WINDOW}: ",
                ),
            ]
        matrix = sp.hstack([block.matrix for block in blocks], format="csc", dtype=np.float32)
        return Block(matrix, pd.concat([block.covariates for block in blocks], ignore_index=True))

    def _of_concepts(
        self, matrix: sp.csc_array, concepts: np.ndarray, analysis: int, prefix: str
    ) -> Block:
        names = [prefix + self._names.get(c, f"Unknown concept {c}") for c in concepts.tolist()]
        return _block(matrix, concepts, names, concepts, analysis)

    def _read_demographics(self, persons: pd.DataFrame, index_date: np.ndarray) -> list[Block]:
        n_rows = len(persons)
        year = index_date.astype("datetime64[Y]").astype(np.int64) + 1970
        gender = persons.gender_concept_id.fillna(0).to_numpy(np.int64)
        born = np.flatnonzero(persons.year_of_birth.notna())
        age = year[born] - persons.year_of_birth.dropna().to_numpy(np.int64)
        ages = sp.csc_array(np.bincount(born, age, n_rows)[:, None], dtype=np.float32)
        by_gender, genders = _indicators(np.flatnonzero(gender), gender[gender != 0], n_rows)
        by_band, bands = _indicators(born, age // 5, n_rows)
        by_year, years = _indicators(np.arange(n_rows), year, n_rows)
        band_names = [f"age group: {5 * band:3} - {5 * band + 4:3}" for band in bands]
        return [
            self._of_concepts(by_gender, genders, GENDER, "gender = "),
            _block(ages, np.array([1]), ["age in years"], 0, AGE),
            _block(by_band, bands, band_names, 0, AGE_GROUP),
            _block(by_year, years, [f"index year: {year}" for year in years], 0, INDEX_YEAR),
        ]


def _block(
    matrix: sp.csc_array,
    keys: np.ndarray,
    names: list[str],
    concepts: np.ndarray | int,
    analysis: int,
) -> Block:
    covariates = {
        "covariate_id": keys * 1000 + analysis,
        "name": pd.array(names, "str"),
        "concept_id": concepts,
        "analysis_id": analysis,
    }
    return Block(matrix, pd.DataFrame(covariates))


def _indicators(
    rows: np.ndarray, values: np.ndarray, n_rows: int
) -> tuple[sp.csc_array, np.ndarray]:
    """A column for each distinct value, in ascending order, and those values."""
    columns, distinct = pd.factorize(values, sort=True)
    entries = np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))
    # By way of rows, so that each column's entries come out sorted.
    return sp.csr_array(entries, shape=(n_rows, len(distinct))).tocsc(), distinct


def _read_domain(cdm: Cdm, cohort: CohortRows, domain: Domain) -> _DomainHistory:
    rows, found = cohort.scan(cdm, domain, partial(study.history, cdm.layout, domain=domain))
    recorded, concepts = _indicators(rows, found, len(cohort))
    members, parents = cdm.fetch_integers(vocabulary.groups(cdm.layout, domain, concepts.tolist()))
    roll_up, groups = _indicators(np.searchsorted(concepts, members), parents, len(concepts))
    return _DomainHistory(recorded, concepts, roll_up, groups)


def exclusion_request(settings: CovariateSettings) -> dict[str, Request]:
    if not settings.exclude:
        return {}
    excluded = ConceptSet(concepts=settings.exclude)
    return {"covariates.exclude": Request(excluded, bare_ids=True, lenient=True)}


def build_covariates(
    cdm: Cdm, cohort: pd.DataFrame, settings: CovariateSettings | None = None
) -> Covariates:
    """Covariates over (-Inf, 0] for each row's subject_id and cohort_start_date.

    Unlike a study, this cannot know the exposures: list them in `settings.exclude`.
    """
    settings = settings or CovariateSettings()
    rows = _cohort_rows(cohort)
    roots = [c for found in resolve(cdm, exclusion_request(settings)).values() for c in found.roots]
    matrix, covariates = History(cdm, rows, settings.domains).covariates(
        with_descendants(cdm, roots)
    )
    return Covariates(matrix.tocsr(), covariates)


def _cohort_rows(cohort: pd.DataFrame) -> CohortRows:
    columns = {str(name).lower(): values for name, values in cohort.items()}
    for name in "subject_id", "cohort_start_date":
        if name not in columns or columns[name].isna().any():
            raise DataError(f"The cohort needs a column {name}, with a value in every row.")
    ids, dates = columns["subject_id"], columns["cohort_start_date"]
    try:
        if ids.dtype.kind == "f" and not ((ids % 1 == 0) & (ids.abs() < 2**53)).all():
            raise ValueError("floats have lost digits of the ids")
        days = pd.to_datetime(dates.astype(str), format="ISO8601").dt.tz_localize(None)
        return CohortRows(ids.to_numpy(np.int64), days.to_numpy("datetime64[D]"))
    except (TypeError, ValueError):
        raise DataError(
            "The cohort's subject_id must be integers, and its cohort_start_date dates or text "
            "like 2020-12-31. Convert them."
        ) from None
