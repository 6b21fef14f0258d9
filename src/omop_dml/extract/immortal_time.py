"""Days at risk that a person had to live through, to be in an exposure's cohort at all."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.study_data import StudyCohorts
from omop_dml.extract.study_population import populations
from omop_dml.spec.analysis import Analysis
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.look_ahead import LookAhead, of_phenotype
from omop_dml.spec.study import Study

MIN_MISSING_EXITS = 15  # expected, where none is seen; chance does that once in three million
MAX_STRAYS = 5
_OVERRIDE = "To reproduce a study that has this fault, set follow_up.allow_immortal_time: true."


def refuse_definitions(study: Study) -> None:
    windows = (w for analysis in study.every_analysis.values() for w in _guarded(study, analysis))
    problems = []
    for name, ahead in _looking_ahead(study, windows):
        remedy = "Let it look no further than day 0"
        if math.isfinite(ahead.days):
            remedy += f", or set follow_up.start_day to {ahead.days + 1:.0f} for a landmark"
        text = f"{_fault(ahead)} {remedy}. {_OVERRIDE}"
        problems.append(Problem(Place.at("exposures", name), text))
    if problems:
        raise ConceptError.of(problems)


def notes_on_protocol(study: Study) -> Iterator[str]:
    """A published study is run with its faults, and they are named."""
    analyses = (study.analysis(name) for name in study.analysis_names if study.protocol_of(name))
    for name, ahead in _looking_ahead(study, (w for one in analyses for w in study.windows(one))):
        yield f"exposures.{name}: {_fault(ahead)} Tell the study's coordinator."


def _looking_ahead(study: Study, windows: Iterable[FollowUp]) -> Iterator[tuple[str, LookAhead]]:
    starts = (max(window.start_day, 1) for window in windows if window.anchor == "index")
    first_day = min(starts, default=None)
    for name in study.compared_exposures if first_day else ():
        if first_day and (ahead := of_phenotype(study.exposures[name])).days >= first_day:
            yield name, ahead


def _fault(ahead: LookAhead) -> str:
    reach = (
        f"days up to {ahead.days:.0f}" if math.isfinite(ahead.days) else "any day after the index"
    )
    return (
        f"by {ahead.cause}, who enters this cohort depends on {reach}, and those days are also at "
        "risk. That is immortal time."
    )


def refuse_stored_cohorts(cohorts: StudyCohorts) -> None:
    """A table does not say how it was made, but it shows if nobody in it dies or leaves early."""
    study, starts = cohorts.study, cohorts.starts
    if not any(exposure.cohort_table for exposure in study.exposures.values()):
        return
    for _, population in populations(cohorts):
        exits = np.minimum(starts.observed_until, starts.death_day)[population.starts]
        for name in (n for n in population.group.exposures if study.exposures[n].cohort_table):
            own, others = exits[is_on := population.is_on(name)], exits[~is_on]
            for window in _guarded(study, population.analysis):
                if day := _first_exits(own, others, window):
                    text = (
                        f"hardly anybody in this table dies or leaves before day {day:.0f}, unlike "
                        "on the other drug. Its definition seems to look ahead, which gives "
                        "immortal time. Mend that, or set follow_up.start_day past the last day "
                        f"that it looks at. {_OVERRIDE}"
                    )
                    raise ConceptError.of([Problem(Place.at("exposures", name), text)])


def _first_exits(own: np.ndarray, others: np.ndarray, window: FollowUp) -> float | None:
    """The day on which an arm's exits begin, but for a few stray ones, if that is far too late."""
    own, others = np.sort(own[own >= window.start_day]), others[others >= window.start_day]
    for strays, day in enumerate(own[: MAX_STRAYS + 1] if len(others) else ()):
        expected = (others < day).sum() * min(len(own) / len(others), 1)
        if day < (window.horizon_days or own[-1]) and expected >= MIN_MISSING_EXITS * (1 + strays):
            return float(day)
    return None


def _guarded(study: Study, analysis: Analysis) -> Iterator[FollowUp]:
    windows = [analysis.follow_up_of(outcome) for outcome in study.all_outcomes.values()]
    return (window for window in dict.fromkeys(windows) if not window.allow_immortal_time)
