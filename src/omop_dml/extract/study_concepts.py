"""A study's concept sets and cohorts, looked up in one database."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, permutations, product

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, DatabaseError, Place, Problem
from omop_dml.extract.concepts import Listed, Request, Resolved, resolve
from omop_dml.extract.covariates import exclusion_request
from omop_dml.extract.phenotypes import build_phenotypes
from omop_dml.extract.record_days import Source
from omop_dml.extract.study_data import Exclusions, ListedConcepts
from omop_dml.extract.vocabulary import descendants, with_descendants
from omop_dml.queries.groups import groups
from omop_dml.spec.concepts import (
    CLINICAL_DOMAINS,
    DEATH_CONCEPTS,
    DOMAINS,
    EXPOSURE_DOMAINS,
    ConceptSet,
)
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.outcomes import VALUE_DOMAINS, Outcome
from omop_dml.spec.phenotypes import TREATMENTS, Exposure, Phenotype
from omop_dml.spec.sources import SOURCES
from omop_dml.spec.study import CONTROL_SECTIONS, Study


class StudyConcepts:
    def __init__(self, cdm: Cdm, study: Study) -> None:
        self.cdm, self.study = cdm, study
        wanted = study.phenotypes
        requests = {place: _request(place, one) for place, one in wanted.items()}
        self.excluded = _exclusion_lists(study)
        requests |= {place: exclusion_request(place, ids) for place, ids in self.excluded.items()}
        listed = resolve(cdm, {place: one for place, one in requests.items() if one})
        self.built = build_phenotypes(cdm, wanted, as_written=bool(study.protocol))
        own = {place: built.own for place, built in self.built.items()}
        # Of a cohort, these are the concepts that are the thing itself.
        self.sets = {place: listed.get(place) or own[place] for place in requests}
        self._count_controls_once()
        self.exposures = {name: self.sets[Place.at("exposures", name)] for name in study.exposures}
        self.outcomes = {name: self.sets[place] for name, place in study.outcome_places.items()}
        if not cdm.is_dry_run:
            self._require_distinct_exposures()
            self._require_exposure_records()
        every = (*listed.values(), *own.values(), *self.sets.values())
        self.notes = list(dict.fromkeys(note for found in every for note in found.notes))
        self.notes += self._notes_on_controls()

    def _count_controls_once(self) -> None:
        """Of those that stand for one concept, the one that is that concept stays, or the first."""
        meanings = {
            place: frozenset([*(entry.concept_id for entry in found.listed), *found.compounds])
            for place, found in self.sets.items()
            if place.section in CONTROL_SECTIONS and found.listed and place not in self.built
        }
        first: dict[object, Place] = {}
        for place in sorted(
            meanings, key=lambda place: meanings[place] != {*self.sets[place].roots}
        ):
            if (kept := first.setdefault(meanings[place], place)) != place:
                note = f"{place}: it is not used, as it stands for the same concept as {kept}."
                self.sets[place] = Resolved((), (), (), (), (note,))

    def source(self, place: Place) -> Source:
        if place in self.built:
            return self.built[place].rows
        if self.includes_death(place):  # which needs no other table
            stored = (d for d in self.sets[place].domains if SOURCES[d].name in self.cdm.layout)
            return replace(self.sets[place], domains=tuple(stored))
        return self.sets[place]

    def includes_death(self, place: Place) -> bool:
        return place not in self.built and not DEATH_CONCEPTS.isdisjoint(self.sets[place].ids)

    def treatment(self, name: str, beside: str) -> Resolved:
        """The records by which a user of the exposure `beside` has switched to this one."""
        found, own = self.exposures[name], self.exposures[beside]
        ids = {*found.ids}
        if any(domain.endswith("Era") for domain in found.domains):  # it may list only ingredients
            ids = with_descendants(self.cdm, ids)
        shared = ids.intersection(own.roots) | {*found.roots}.intersection(own.ids)
        if shared:  # such as metformin, or one drug in two doses
            ids -= with_descendants(self.cdm, shared)
        held = {SOURCES[domain].holds for domain in found.domains} & TREATMENTS
        domains = tuple(d for d in DOMAINS if d in held and SOURCES[d].name in self.cdm.layout)
        return replace(found, domains=domains, ids=tuple(sorted(ids)))

    def listed(self) -> list[ListedConcepts]:
        found = []
        for place, resolved in self.sets.items():
            of_analyses = place in self.excluded and place.section != "comparisons"
            excluded = self.excluded[place] if of_analyses else None
            found.append(ListedConcepts(place.label, self._entries(place, resolved), excluded))
        return found

    def _entries(self, place: Place, found: Resolved) -> tuple[Listed, ...]:
        """A negative control is given with the name that the study has for it."""
        if place.section != "negative_controls":
            return found.listed
        names = {str(c): f"{c} ({name})" for c, name in self.study.negative_control_names.items()}
        return tuple(one._replace(given=names.get(one.given, one.given)) for one in found.listed)

    def exclusions(self) -> Exclusions:
        cdm, names = self.cdm, self.study.compared_exposures
        places = [*(Place.at("exposures", name) for name in names), *self.excluded]
        lists = {place: self.sets[place].roots + self.sets[place].ids for place in places}
        barred = {
            place: np.union1d(below, np.array(lists[place], np.int64))
            for place, below in descendants(cdm, lists).items()
        }
        ingredients = {}
        settings = (analysis.covariates for analysis in self.study.every_analysis.values())
        if any(one.analysis.source == "DrugEra" for own in settings for one in own.wanted()):
            roots = {name: self.exposures[name].roots for name in names}
            query = groups(cdm.layout, Form.CONCEPT, "Drug", chain(*roots.values()))
            drug, ingredient = cdm.fetch_integers(query)
            ingredients = {
                name: np.unique(ingredient[np.isin(drug, ids)]) for name, ids in roots.items()
            }
        return Exclusions(
            exposures={name: barred[Place.at("exposures", name)] for name in names},
            ingredients=ingredients,
            outcomes={
                name: np.array(found.widened.ids, np.int64) for name, found in self.outcomes.items()
            },
            listed=[(ids, barred[place]) for place, ids in self.excluded.items()],
        )

    def _of_concepts(self, names: Sequence[str]) -> dict[str, Resolved]:
        """Those of the exposures that are no cohorts."""
        return {
            name: self.exposures[name] for name in names if not self.study.exposures[name].is_cohort
        }

    def _require_distinct_exposures(self) -> None:
        """Sharing combination products is fine. One wholly inside another would have nobody."""
        for group in self.study.groups:
            sets = self._of_concepts(group.exposures)
            for (name, inner), (other, outer) in permutations(sets.items(), 2):
                if inner.ids and set(inner.ids) <= set(outer.ids):
                    problem = (
                        f"all its concepts are also in exposures.{other}, so nobody could start it "
                        f"alone. Check the ids, or add them to the exclude list of {other}."
                    )
                    raise ConceptError.of([Problem(Place.at("exposures", name), problem)])

    def _require_exposure_records(self) -> None:
        """An empty table of drugs is a load that failed, and no finding about the hospital."""
        for name, found in self._of_concepts(self.study.compared_exposures).items():
            tables = [SOURCES[domain].name for domain in found.domains]
            if tables[0] in self.cdm.layout and not any(map(self.cdm.has_rows, tables)):
                raise DatabaseError(
                    f"The table {tables[0].upper()} is empty, and exposures.{name} is looked for "
                    "there. Load it, then run again."
                )

    def _notes_on_controls(self) -> Iterator[str]:
        for name, control in product(self.study.outcomes, self.study.control_outcomes):
            if not set(self.outcomes[name].ids).isdisjoint(self.outcomes[control].ids):
                yield (
                    f"{control} shares concepts with the outcome {name}. If a drug affects that, "
                    "calibration takes some of the effect away: remove the control."
                )


def _request(place: Place, wanted: Phenotype) -> Request | None:
    """For a concept set, and for the drugs that are listed beside a cohort."""
    if isinstance(wanted, Exposure) and wanted.drugs:
        return Request(place, ConceptSet(concepts=wanted.drugs), bare_ids=True)
    if wanted.is_cohort:
        return None
    if isinstance(wanted, Exposure):
        return Request(place, wanted, EXPOSURE_DOMAINS)
    if isinstance(wanted, Outcome) and wanted.value:
        return Request(place, wanted, VALUE_DOMAINS, also_in=VALUE_DOMAINS)
    if place.section in CONTROL_SECTIONS:  # a list is shared by sites whose vocabularies differ
        return Request(place, wanted, bare_ids=True, optional=True, takes_compounds=True)
    domains = DOMAINS if place.section == "subgroups" else CLINICAL_DOMAINS
    return Request(place, wanted, domains, takes_compounds=True)


def _exclusion_lists(study: Study) -> dict[Place, tuple[int, ...]]:
    """Each list under some covariates.exclude that is used, at the first place that gives it."""
    lists: dict[Place, tuple[int, ...]] = {}
    for name, analysis in study.every_analysis.items():
        ids = analysis.covariates.exclude
        is_inherited = {*ids} == {*study.covariates.exclude}
        place = Place.at(*(() if is_inherited else ("analyses", name)), "covariates", "exclude")
        if ids and {*ids} not in map(set, lists.values()):
            lists[place] = ids
    for group in study.groups:
        if group.listed and (ids := group.listed.covariates.exclude):
            lists[group.place("covariates", "exclude")] = ids
    return lists
