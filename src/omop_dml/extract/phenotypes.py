"""A study's cohorts: their rows, and the concepts that are the thing itself."""

from dataclasses import dataclass

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.cohort import Cohort, build_cohort
from omop_dml.extract.concepts import Resolved
from omop_dml.queries import vocabulary
from omop_dml.spec.phenotypes import Phenotype


@dataclass(frozen=True)
class Built:
    rows: pd.DataFrame
    own: Resolved
    cohort: Cohort | None  # None for a stored one


def build_phenotype(cdm: Cdm, place: str, wanted: Phenotype) -> Built:
    if wanted.cohort is None:
        assert wanted.cohort_table
        return Built(build_cohort(cdm, wanted.cohort_table), Resolved((), (), (), (), ()), None)
    cohort = Cohort(cdm, wanted.cohort, place)
    records = wanted.own_records(cohort.domains)
    sets = [cohort.sets[key] for part in records if (key := part.concept_key)]
    sources = [cohort.sets[part.source_set] for part in records if part.source_set]
    ids = {c for found in sets + sources for c in found.ids}
    roots = [c for found in sets for c in found.roots]
    if sources:  # covariates go by the standard concepts
        mapped = vocabulary.standard_equivalents(cdm.layout, [c for s in sources for c in s.ids])
        roots += sorted(cdm.fetch(mapped).concept_id.tolist())
        ids.update(roots)
    own = Resolved(
        tuple(dict.fromkeys(domain for part in records for domain in cohort.domains(part))),
        tuple(sorted(ids)),
        tuple(dict.fromkeys(roots)),
        tuple(dict.fromkeys(entry for found in sets + sources for entry in found.listed)),
        tuple(cohort.notes),
    )
    return Built(cohort.rows(), own, cohort)
