"""What a study has read from a database. It holds no connection, and no person's id."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from omop_dml.array_archive import Array
from omop_dml.errors import DefinitionError
from omop_dml.extract.concepts import Listed
from omop_dml.extract.contacts import Contacts
from omop_dml.extract.history import History
from omop_dml.extract.placeholders import EndOfData
from omop_dml.extract.population import NewUsers
from omop_dml.extract.record_days import RecordDays
from omop_dml.extract.values import ValueRecords
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import Analysis, ExposureGroup, PairCovariates
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.study import Study, stored_study

StoredStudy = Annotated[
    Study,
    PlainValidator(stored_study),
    PlainSerializer(Study.written_out),
]
# Those of the study's keys, besides its analyses, that decide what is read.
_OF_THE_STUDY = (
    "indication",
    "exposures",
    "reference",
    "comparisons",
    "outcomes",
    "negative_controls",
    "controls",
    "subgroups",
)


@dataclass(frozen=True)
class Starts:
    """Each person's first record of each exposure, if it makes a new user in some population.

    They are in order of person. Days count from the start's own index date.
    """

    exposures: list[str]
    exposure: Array  # position among those
    index_date: Array
    age: Array  # NaN where unknown
    observed_until: Array  # as stored, which may be a placeholder
    death_day: Array  # infinite for the living
    person: Array | None = None  # a number for each, where one may have several entries in an arm
    observed_since: Array | None = None


@dataclass(frozen=True)
class ListedConcepts:
    """What the study's file names in one place."""

    place: str
    entries: tuple[Listed, ...]
    excluded: tuple[int, ...] | None = None  # the ids, if they are an analysis's covariates.exclude


@dataclass(frozen=True)
class StudyCohorts:
    """Who is in the study, and what happens to them. Arrays and rows go by the starts."""

    study: StoredStudy
    concepts: list[ListedConcepts]
    starts: Starts
    new_users: list[NewUsers]
    end_of_data: EndOfData
    treated_until: dict[int, Array]  # by the gap that is allowed
    outcome_days: dict[str, RecordDays]
    values: dict[str, ValueRecords]
    subgroups: dict[str, Array]  # see `subgroups.memberships`
    contacts: Contacts = field(default_factory=Contacts)


@dataclass(frozen=True)
class Exclusions:
    """The concepts that are kept out of the covariates, each list with its descendants."""

    exposures: dict[str, Array]
    ingredients: dict[str, Array]  # of each exposure
    outcomes: dict[str, Array]
    listed: list[tuple[tuple[int, ...], Array]]  # by the ids under some covariates.exclude

    def of(self, analysis: Analysis, group: ExposureGroup) -> set[int]:
        parts = [self.exposures[name] for name in group.exposures]
        if any(one.analysis.source == "DrugEra" for one in analysis.covariates.wanted()):
            # An era holds the ingredient, even where an exposure lists only its products.
            parts += [self.ingredients[name] for name in group.exposures]
        return set(np.concatenate([*parts, self.listed_for(analysis, group)]).tolist())

    def listed_for(self, analysis: Analysis, group: ExposureGroup) -> np.ndarray:
        of_pair = group.listed.covariates if group.listed else PairCovariates()
        lists = [{*analysis.covariates.exclude}, {*of_pair.exclude} if of_pair.descendants else {}]
        parts = (concepts for ids, concepts in self.listed if {*ids} in lists)
        return np.concatenate([np.array(of_pair.exclude, np.int64), *parts])


@dataclass(frozen=True, repr=False)
class StudyData:
    """All that fitting a study needs. `extract_study` makes it, and `fit_study` takes it.

    It has a row for each new user, so it must stay inside the hospital.
    """

    cohorts: StudyCohorts
    history: History
    history_row: Array  # of each start
    exclusions: Exclusions
    notes: tuple[str, ...]
    vocabulary_version: str | None

    @property
    def study(self) -> Study:
        return self.cohorts.study

    def for_study(self, study: Study) -> Self:
        """The same data, for a study that needs no others. Its methods may differ, for example."""
        own, wanted = map(fingerprint.resolved, (self.study, study))
        differences = fingerprint.differences(
            _part(wanted, _OF_THE_STUDY), _part(own, _OF_THE_STUDY)
        )
        read_for = {name: _what_is_read(one) for name, one in own["analyses"].items()}
        for name, analysis in wanted["analyses"].items():
            if not differences and (needs := _what_is_read(analysis)) not in read_for.values():
                nearest = read_for.get(name) or next(iter(read_for.values()))
                differences = fingerprint.differences(needs, nearest)
        if differences:
            raise DefinitionError(
                f"These data were read for another study: this one differs in {differences}. "
                "Read them from the database again."
            )
        return replace(self, cohorts=replace(self.cohorts, study=study))

    def __repr__(self) -> str:
        return f"Data of {self.study.name!r}, with {len(self.history_row):,} starts of an exposure"


def _what_is_read(analysis: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in analysis.items() if key not in Estimation.model_fields}


def _part(content: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: content[key] for key in keys}
