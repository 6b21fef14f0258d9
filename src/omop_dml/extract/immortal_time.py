"""Days at risk that a person had to live through, to be in an exposure's cohort at all."""

import math
from collections.abc import Iterator

import numpy as np

from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.study_data import StudyCohorts
from omop_dml.extract.study_population import populations
from omop_dml.spec.analysis import Analysis
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.look_ahead import look_ahead
from omop_dml.spec.study import Study

MIN_MISSING_EXITS = 15  # expected, where none is seen; chance does that once in three million
MAX_STRAYS = 5
_OVERRIDE = "To reproduce a study that has this fault, set follow_up.allow_immortal_time: true."


def refuse_definitions(study: Study) -> None:
    windows = (w for analysis in study.every_analysis.values() for w in _guarded(study, analysis))
    first_day = min((max(window.start_day, 1) for window in windows), default=None)
    problems = []
    for name in study.compared_exposures if first_day else ():
        cohort = study.exposures[name].cohort
        if first_day and cohort and (ahead := look_ahead(cohort)).days >= first_day:
            remedy, reach = "Let it look no further than day 0", "any day after the index"
            if math.isfinite(ahead.days):
                remedy += f", or set follow_up.start_day to {ahead.days + 1:.0f} for a landmark"
                reach = f"days up to {ahead.days:.0f}"
            text = (
                f"by {ahead.cause}, who enters this cohort depends on {reach}, and those days are "
                f"also at risk. That is immortal time. {remedy}. {_OVERRIDE}"
            )
            problems.append(Problem(Place.at("exposures", name), text))
    if problems:
        raise ConceptError.of(problems)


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
    windows = [analysis.follow_up_of(outcome) for outcome in study.outcomes.values()]
    windows += [analysis.follow_up] if study.negative_controls else []
    return (window for window in dict.fromkeys(windows) if not window.allow_immortal_time)
