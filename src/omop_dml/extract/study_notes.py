"""What a reader of the results should know about the database and the populations."""

from collections.abc import Iterator
from itertools import pairwise

from omop_dml.backends.base import Cdm
from omop_dml.extract.population import HAS_INDICATION, IN_NESTING
from omop_dml.extract.study_data import StudyCohorts
from omop_dml.extract.study_population import StudyPopulation, populations
from omop_dml.spec.study import Study

_SEE_CHECK = "`check` shows the concepts near it that have records."


def notes_on_database(cdm: Cdm) -> Iterator[str]:
    if not cdm.has_rows("concept_ancestor"):
        yield (
            "CONCEPT_ANCESTOR is empty or missing, so concept sets have no descendants and "
            "covariates are not rolled up. Load it from Athena."
        )
    if not cdm.has_rows("death"):
        yield "DEATH is empty or missing, so nobody is taken to have died."
    if zoned := cdm.layout.dates_with_zones:
        yield (
            f"{', '.join(zoned)}: times with a zone were given their day in {cdm.time_zone}. "
            "If they were recorded in another zone, store them as dates."
        )


def notes_on_own_windows(study: Study) -> Iterator[str]:
    """An analysis may be named for a follow-up that one of its outcomes does not have."""
    own = study.follow_up.resolved()
    for analysis_name, analysis in study.every_analysis.items():
        varied = analysis.follow_up.resolved()
        for name, outcome in study.outcomes.items():
            used = analysis.follow_up_of(outcome).resolved()
            if keys := [
                key
                for key in outcome.follow_up
                if getattr(own, key) != getattr(varied, key) != getattr(used, key)
            ]:
                yield (
                    f"outcomes.{name} keeps its own {' and '.join(keys)} in the analysis "
                    f"{analysis_name!r}, which sets another."
                )


def notes_on_populations(cohorts: StudyCohorts) -> Iterator[str]:
    """It also works out the measured values, which may stop the run."""
    for _, population in populations(cohorts):
        yield from _on_empty_sets(population)
        for window in cohorts.study.windows(population.analysis):
            if note := population.observed_until(window)[1]:
                yield population.group.says(note)
        for name in cohorts.values:
            yield from population.values(name).notes


def _on_empty_sets(population: StudyPopulation) -> Iterator[str]:
    steps = population.users.attrition
    for name, count in steps[0].persons.items():
        if not count:
            yield f"exposures.{name}: nobody has a record of it. {_SEE_CHECK}"
    for before, after in pairwise(steps):
        if any(before.persons.values()) and not any(after.persons.values()):
            if after.description == HAS_INDICATION:
                yield population.group.says(
                    f"indication: no new user has it by the index day. {_SEE_CHECK}"
                )
            elif after.description == IN_NESTING:
                yield f"{population.group.place('nesting')}: no new user is in it on the index day."
