"""What a reader of the results should know about the database and the populations."""

from collections.abc import Iterator
from itertools import pairwise

from omop_dml.backends.base import Cdm
from omop_dml.extract.population import HAS_INDICATION, IN_NESTING
from omop_dml.extract.study_data import StudyCohorts
from omop_dml.extract.study_population import StudyPopulation, populations
from omop_dml.spec.settings import Changes, Settings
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
    if filtered := cdm.layout.filtered_tables:
        yield (
            f"{', '.join(filtered)}: row-level security may hide rows from this user, and a study "
            "takes what it cannot see for what did not happen. Ask what the policy hides."
        )
    if zoned := cdm.layout.dates_with_zones:
        yield (
            f"{', '.join(zoned)}: times with a zone were given their day in {cdm.time_zone}. "
            "If they were recorded in another zone, store them as dates."
        )


def notes_on_own_settings(study: Study) -> Iterator[str]:
    """An analysis may be named for a setting that one of its outcomes does not have."""
    usual_window, usual_prior = study.follow_up.resolved(), study.population.prior_outcome
    for analysis_name, analysis in study.every_analysis.items():
        owner, window = f"the analysis {analysis_name!r}", analysis.follow_up.resolved()
        priors = {owner: analysis.population.prior_outcome}
        for pair in (pair for pair in study.comparisons if "prior_outcome" in pair.population):
            priors[str(pair)] = analysis.population_of(pair).prior_outcome
        for name, outcome in study.outcomes.items():
            yield from _on_overruled(name, outcome.follow_up, usual_window, window, owner)
            for where, prior in priors.items():
                yield from _on_overruled(name, outcome.prior_outcome, usual_prior, prior, where)


def _on_overruled(
    outcome: str, changes: Changes, usual: Settings, varied: Settings, owner: str
) -> Iterator[str]:
    for key, value in changes.items():
        if getattr(usual, key) != getattr(varied, key) != value:
            yield f"outcomes.{outcome} keeps its own {key} in {owner}, which sets another."


def notes_on_populations(cohorts: StudyCohorts) -> Iterator[str]:
    """It also works out the measured values, which may stop the run."""
    for _, population in populations(cohorts):
        yield from _on_empty_sets(population)
        outcomes = cohorts.study.all_outcomes.items()
        for kind in dict.fromkeys((population.window_of(k), one.is_death) for k, one in outcomes):
            yield from map(population.group.says, population.observed_until(*kind)[1])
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
