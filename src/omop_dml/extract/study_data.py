"""What a study has read from a database. It holds no connection, and no person's id."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from omop_dml.array_archive import Array
from omop_dml.documents import NO_FILES
from omop_dml.errors import DefinitionError
from omop_dml.extract.concepts import Listed
from omop_dml.extract.history import History
from omop_dml.extract.placeholders import EndOfData
from omop_dml.extract.population import NewUsers
from omop_dml.extract.record_days import RecordDays
from omop_dml.extract.values import ValueRecords
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import Analysis, Comparison, ExposureGroup
from omop_dml.spec.study import Study

StoredStudy = Annotated[
    Study,
    PlainValidator(lambda content: Study.model_validate(content, context=NO_FILES)),
    PlainSerializer(Study.written_out),
]
# The settings that decide what is read. All others only say what is done with it.
_OF_THE_STUDY = (
    "indication",
    "exposures",
    "reference",
    "comparisons",
    "outcomes",
    "negative_controls",
    "subgroups",
)
_OF_AN_ANALYSIS = ("population", "follow_up", "covariates")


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
        owners: list[Analysis | Comparison | None] = [analysis, group.listed]
        lists = [{*owner.covariates.exclude} for owner in owners if owner]
        parts += [concepts for ids, concepts in self.listed if {*ids} in lists]
        return set(np.concatenate(parts).tolist())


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
        own, wanted = (fingerprint.resolved(one.written_out()) for one in (self.study, study))
        differences = fingerprint.differences(
            _part(wanted, _OF_THE_STUDY), _part(own, _OF_THE_STUDY)
        )
        read_for = [_part(one, _OF_AN_ANALYSIS) for one in own["analyses"].values()]
        for name, analysis in wanted["analyses"].items():
            if not differences and (needs := _part(analysis, _OF_AN_ANALYSIS)) not in read_for:
                nearest = own["analyses"].get(name, read_for[0])
                differences = fingerprint.differences(needs, _part(nearest, _OF_AN_ANALYSIS))
        if differences:
            raise DefinitionError(
                f"These data were read for another study: this one differs in {differences}. "
                "Read them from the database again."
            )
        return replace(self, cohorts=replace(self.cohorts, study=study))

    def __repr__(self) -> str:
        return f"Data of {self.study.name!r}, with {len(self.history_row):,} starts of an exposure"


def _part(content: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: content[key] for key in keys}
