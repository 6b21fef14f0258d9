"""A study's cohorts: their rows, and the concepts that are the thing itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.cohort import Cohort, build_cohort, look_up, rows_of
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.subsets import rows_of_subsets
from omop_dml.queries import vocabulary
from omop_dml.spec.cohort import CohortDefinition, CohortTable
from omop_dml.spec.concepts import DEATH_CONCEPTS
from omop_dml.spec.phenotypes import Phenotype

_NO_CONCEPTS = Resolved((), (), (), (), ())


@dataclass(frozen=True)
class Built:
    rows: pd.DataFrame
    own: Resolved
    cohort: Cohort | None  # None for a stored one


def build_phenotypes(
    cdm: Cdm, wanted: Mapping[Place, Phenotype], as_written: bool = False
) -> dict[Place, Built]:
    """Those that are cohorts. One that stands in several places of a section is built once.

    `as_written` is for a specification of OHDSI's, whose cohorts end where Circe's do.
    """
    wanted = {place: one for place, one in wanted.items() if one.is_cohort}

    def key(place: Place, whole: CohortDefinition | CohortTable) -> tuple[object, str]:
        return as_written or place.section, whole.model_dump_json()

    first: dict[object, tuple[Place, CohortDefinition | CohortTable]] = {}
    for place, one in wanted.items():
        for k, whole in enumerate(one.whole_cohorts()):
            own = replace(place, label=f"{place}, subsets") if k else place
            first.setdefault(key(place, whole), (own, whole))
    defined = {k: one for k, (_, one) in first.items() if isinstance(one, CohortDefinition)}
    places = [first[k][0] for k in defined]
    cohorts = dict(zip(defined, look_up(cdm, [*defined.values()], places, as_written), strict=True))
    for cohort in () if as_written else cohorts.values():
        _require_deaths_found(cohort)
    rows = dict(zip(cohorts, rows_of([*cohorts.values()]), strict=True))
    rows |= {k: build_cohort(cdm, table) for k, (_, table) in first.items() if k not in defined}

    def built(place: Place, one: Phenotype) -> Built:
        kept = rows_of_subsets(cdm, one, lambda whole: rows[key(place, whole)])
        if not one.cohort:
            return Built(kept, _NO_CONCEPTS, None)
        cohort = cohorts[key(place, one.cohort)]
        return Built(kept, _own_concepts(cdm, one, cohort), cohort)

    return {place: built(place, one) for place, one in wanted.items()}


def _require_deaths_found(cohort: Cohort) -> None:
    entries = [cohort.sets[key] for part in cohort.definition.entry if (key := part.concept_key)]
    if not cohort.enters_on_death and any(DEATH_CONCEPTS & {*one.ids} for one in entries):
        problem = (
            "it enters on a concept for death, but deaths are in the table DEATH, where it does "
            "not look. Add the entry event {domain: Death}."
        )
        raise ConceptError.of([Problem(cohort.place, problem)])


def _own_concepts(cdm: Cdm, wanted: Phenotype, cohort: Cohort) -> Resolved:
    records = wanted.own_records(cohort.domains)
    sets = [cohort.sets[key] for part in records if (key := part.concept_key)]
    sources = [cohort.sets[part.source_set] for part in records if part.source_set]
    ids = {c for found in sets + sources for c in found.ids}
    roots = [c for found in sets for c in found.roots]
    if sources:  # covariates go by the standard concepts
        mapped = vocabulary.standard_equivalents(cdm.layout, [c for s in sources for c in s.ids])
        roots += sorted(cdm.fetch(mapped).concept_id.tolist())
        ids.update(roots)
    return Resolved(
        tuple(dict.fromkeys(domain for part in records for domain in cohort.domains(part))),
        tuple(sorted(ids)),
        tuple(dict.fromkeys(roots)),
        tuple(dict.fromkeys(entry for found in sets + sources for entry in found.listed)),
        tuple(cohort.notes),
    )
