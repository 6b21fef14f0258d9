"""Covariates of the person and of the index date."""

from collections.abc import Sequence

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.blocks import Block, block, indicators, measured
from omop_dml.extract.concepts import describe
from omop_dml.queries.history import demographics
from omop_dml.spec.concepts import SEXES
from omop_dml.spec.covariates import Wanted

# Small vocabularies leave them out.
_GENDERS = {concept: sex.upper() for sex, concept in SEXES.items()}


class Demographics:
    def __init__(self, cdm: Cdm, cohort: CohortRows, wanted: Sequence[Wanted]) -> None:
        persons = cdm.fetch(demographics(cdm.layout, cohort.table, wanted))
        persons = persons.set_index("row_id").reindex(range(len(cohort)))
        self._months = cohort.index_date.astype("datetime64[M]").astype(np.int64)
        self._year = self._months // 12 + 1970
        self.age = self._year - persons.pop("year_of_birth").to_numpy(float, na_value=np.nan)
        self._concepts = {
            str(name).removesuffix("_concept_id"): ids.to_numpy(np.int64, na_value=0)
            for name, ids in persons.items()
        }
        self.gender = self._concepts["gender"]
        self._known = describe(cdm, np.unique(list(self._concepts.values())))

    def block(self, wanted: Wanted) -> Block:
        number, everyone = wanted.analysis.id, np.arange(len(self.age))
        match kind := wanted.name.removeprefix("Demographics"):
            case "Age":
                return measured(self.age, "age in years", number)
            case "AgeGroup":
                born = np.flatnonzero(np.isfinite(self.age))
                matrix, keys = indicators(born, self.age[born].astype(np.int64) // 5, len(everyone))
                names = [f"age group: {5 * band:3} - {5 * band + 4:3}" for band in keys]
            case "IndexYear" | "IndexMonth":
                values = self._year if kind == "IndexYear" else self._months % 12 + 1
                matrix, keys = indicators(everyone, values, len(everyone))
                names = [f"index {kind.removeprefix('Index').lower()}: {key}" for key in keys]
            case _:
                return self._of_concepts(kind, number)
        return block(matrix, keys, names, 0, number)

    def _of_concepts(self, kind: str, number: int) -> Block:
        ids, names = (
            self._concepts[kind.lower()],
            {c: k.concept_name for c, k in self._known.items()},
        )
        fits = [c for c, known in self._known.items() if known.concept_class_id == kind]
        rows = np.flatnonzero(ids if kind == "Gender" else np.isin(ids, fits))
        matrix, keys = indicators(rows, ids[rows], len(ids))
        labels = [(_GENDERS | names).get(key, f"Unknown concept {key}") for key in keys.tolist()]
        return block(matrix, keys, [f"{kind.lower()} = {label}" for label in labels], keys, number)
