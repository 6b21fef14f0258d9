"""A study's cohorts: their rows, and the concepts that are the thing itself."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.cohort import Cohort, build_cohort, look_up, rows_of
from omop_dml.extract.concepts import Resolved
from omop_dml.queries import vocabulary
from omop_dml.spec.concepts import DEATH_CONCEPTS
from omop_dml.spec.phenotypes import Phenotype

_NO_CONCEPTS = Resolved((), (), (), (), ())


@dataclass(frozen=True)
class Built:
    rows: pd.DataFrame
    own: Resolved
    cohort: Cohort | None  # None for a stored one


def build_phenotypes(cdm: Cdm, wanted: Mapping[Place, Phenotype]) -> dict[Place, Built]:
    """Those that are cohorts. One that stands in several places is built once."""
    first_places: dict[str, Place] = {}
    first_of = {
        place: first_places.setdefault(one.model_dump_json(), place)
        for place, one in wanted.items()
        if one.is_cohort
    }
    distinct = {place: wanted[place] for place in first_places.values()}
    defined = {place: one.cohort for place, one in distinct.items() if one.cohort}
    cohorts = dict(zip(defined, look_up(cdm, [*defined.values()], [*defined]), strict=True))
    built = {}
    for place, one in distinct.items():
        if one.cohort_table:
            built[place] = Built(build_cohort(cdm, one.cohort_table), _NO_CONCEPTS, None)
        else:
            built[place] = _built(cdm, one, cohorts[place])
    return {place: built[first] for place, first in first_of.items()}


def _built(cdm: Cdm, wanted: Phenotype, cohort: Cohort) -> Built:
    entries = [cohort.sets[key] for part in cohort.definition.entry if (key := part.concept_key)]
    if not cohort.enters_on_death and any(DEATH_CONCEPTS & {*one.ids} for one in entries):
        problem = (
            "it enters on a concept for death, but deaths are in the table DEATH, where it does "
            "not look. Add the entry event {domain: Death}."
        )
        raise ConceptError.of([Problem(cohort.place, problem)])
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
    [rows] = rows_of([cohort])
    return Built(rows, own, cohort)
