"""One analysis's view of one group of exposures: its arms, their follow-up and their attrition."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from omop_dml.extract.late_deaths import with_late_deaths
from omop_dml.extract.population import IN_COMMON_PERIOD, in_common_period, selecting
from omop_dml.extract.study_data import StudyCohorts
from omop_dml.extract.values import Values
from omop_dml.spec.analysis import Analysis, Comparison, ExposureGroup
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.outcomes import Outcome, complement
from omop_dml.spec.population import PriorOutcome
from omop_dml.spec.study import AGE

REFERENCE_AGE, YEARS_PER_UNIT = 50, 10  # fixed, so that an effect modifier is alike at every site
MAX_SHARE_LEFT = 0.02  # of an arm, which also bounds the bias that their ends can cause
HAS_VALUE = "Has a value; the rest are weighted for"
NO_PRIOR_OUTCOME = "No prior outcome"
CENSORED_AT_NEXT_ENTRY = "Censoring at start of new time-at-risk"


class AttritionStep(NamedTuple):
    description: str
    target_subjects: int
    comparator_subjects: int


@dataclass(frozen=True)
class Arms:
    """The new users of one target and of its comparator."""

    pair: Comparison
    rows: np.ndarray  # positions among the group's new users
    treatment: np.ndarray
    attrition: list[AttritionStep]
    person: np.ndarray | None = None  # a number for each, where one may have several rows

    def persons(self, rows: np.ndarray) -> np.ndarray:
        """How many have one of these rows, on the target and on the comparator."""
        if self.person is None:
            return self.count(rows)
        arms = (rows & self.treatment, rows & ~self.treatment)
        return np.array([np.count_nonzero(np.bincount(self.person[own])) for own in arms])

    def shares_of_person(self, rows: np.ndarray) -> np.ndarray | None:
        """Weights for these rows by which a person counts once in an arm, if any would not."""
        if self.person is None or (self.persons(rows) == self.count(rows)).all():
            return None
        own = 2 * self.person + self.treatment
        return rows / np.maximum(np.bincount(own, rows), 1)[own]

    def count(self, values: np.ndarray) -> np.ndarray:
        """Sums for the target and for the comparator."""
        return np.bincount(self.treatment, values, 2)[::-1].astype(np.int64)


@dataclass(frozen=True)
class Followed:
    """One outcome's follow-up, for each person of a comparison."""

    window: FollowUp
    at_risk: np.ndarray
    event: np.ndarray  # for a measured outcome: has a value
    censored: np.ndarray  # left alive, event-free and before the horizon; or has no value
    day: np.ndarray  # the last day of follow-up, however it ended
    died: np.ndarray  # on that day, without the event
    last_possible_day: np.ndarray  # had there been no event
    rules: dict[str, np.ndarray]  # the outcome's own steps of the attrition, with who is left
    values: Values | None = None  # of a measured outcome, for all the group's new users


class StudyPopulation:
    def __init__(self, cohorts: StudyCohorts, analysis: Analysis, group: ExposureGroup) -> None:
        self.cohorts, self.analysis, self.group = cohorts, analysis, group
        self.rules = analysis.population_of(group.listed)
        wanted = group.number, selecting(self.rules)
        self.users = next(own for own in cohorts.new_users if (own.group, own.rules) == wanted)
        self.starts = self.users.starts
        self.index_date = cohorts.starts.index_date[self.starts]
        self._death_day = cohorts.starts.death_day[self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    def is_on(self, exposure: str) -> np.ndarray:
        starts = self.cohorts.starts
        return starts.exposure[self.starts] == starts.exposures.index(exposure)

    def arms(self, pair: Comparison) -> Arms:
        on_target = self.is_on(pair.target)
        rows = np.flatnonzero(on_target | self.is_on(pair.comparator))
        attrition = [
            AttritionStep(description, persons[pair.target], persons[pair.comparator])
            for description, persons in self.users.attrition
        ]
        if self.rules.common_period and not self.rules.steps:
            rows = rows[in_common_period(self.index_date[rows], on_target[rows])]
            n_target = int(on_target[rows].sum())
            attrition.append(AttritionStep(IN_COMMON_PERIOD, n_target, len(rows) - n_target))
        person = self.cohorts.starts.person
        own = None if person is None else person[self.starts[rows]]
        return Arms(pair, rows, on_target[rows], attrition, own)

    def comparisons(self) -> list[Arms]:
        return [self.arms(pair) for pair in self.group.comparisons]

    def observed_until(
        self, window: FollowUp, outcome_is_death: bool = False
    ) -> tuple[np.ndarray, list[str]]:
        """With notes on where that is not the end of the observation period."""
        stored, has_horizon = self.cohorts.starts.observed_until, window.horizon_days is not None
        until, note = self.cohorts.end_of_data.real_ends(
            self.index_date, stored[self.starts], has_horizon
        )
        until, on_deaths = with_late_deaths(
            until, self._death_day, self.index_date, window, outcome_is_death
        )
        contacts, silence = self.cohorts.contacts, window.days_without_contact
        if not contacts.apply_to(window):
            return until, [note] * bool(note) + on_deaths
        rule = (
            f"Follow-up ends once {silence} days have passed without any record, or with the data, "
            "and not with the observation period."
        )
        keeps_end = np.zeros(len(self), bool)
        if window.observation_end == "auto":
            rule += (
                " Here that ends at a person's last record, so that an event would lengthen its "
                "own follow-up."
            )
            for name in (name for name in self.group.exposures if name in contacts.exempt):
                keeps_end |= self.is_on(name)
                rule += f" For users of {name} it does not, and they keep their recorded ends."
        return np.where(keeps_end, until, contacts.until[silence][self.starts]), [rule]

    def _treated_until(self, window: FollowUp) -> np.ndarray:
        """With the grace."""
        until = np.zeros(len(self))
        for name in self.group.exposures:
            gap, grace = window.gap_and_grace(self.cohorts.study.exposures[name].is_cohort)
            own = self.cohorts.treated_until[gap][self.starts] + grace
            until = np.where(self.is_on(name), own, until)
        return until

    def last_day(
        self, window: FollowUp, horizon: int | None, outcome_is_death: bool = False
    ) -> np.ndarray:
        """The last day on which an event would count."""
        ends, anchor = [self.observed_until(window, outcome_is_death)[0]], self._anchor(window)
        if window.censor_at_death:
            ends.append(self._death_day)
        if window.risk_window == "in_cohort":
            ends.append(self._cohort_end(window) + (window.grace_days or 0))
        if window.ends_at_switch:
            ends.append(self.users.switch_day - 1)
        if window.on_treatment:
            ends.append(self._treated_until(window))
        if window.end_date:
            ends.append((np.datetime64(window.end_date) - self.index_date).astype(float))
        ends += [
            day + since
            for day, since in ((horizon, anchor), (window.last_day, 0 * anchor))
            if day is not None
        ]
        return np.asarray(np.minimum.reduce(ends))

    def _cohort_end(self, window: FollowUp) -> np.ndarray:
        assert self.users.cohort_end is not None
        if not window.end_date:
            return self.users.cohort_end
        end_of_study = (np.datetime64(window.end_date) - self.index_date).astype(float)
        return np.asarray(np.minimum(self.users.cohort_end, end_of_study))

    def _anchor(self, window: FollowUp) -> np.ndarray:
        """The day from which the window's own days count."""
        return self._cohort_end(window) if window.anchor == "cohort_end" else np.zeros(len(self))

    def window_of(self, name: str) -> FollowUp:
        """Where observation ends at the last record, that matters only to an outcome whose events
        go on after some have left. For another, the recorded ends are kept.
        """
        window = self.analysis.follow_up_of(self._outcome(name))
        days, contacts = self.cohorts.outcome_days.get(name), self.cohorts.contacts
        if not (days and window.observation_end == "auto" and contacts.ends_at_last_record):
            return window
        first = days.first_from(window.start_day)[self.starts]
        last_event = first[first < (window.horizon_days or np.inf) + 1].max(initial=0)
        ends = self.cohorts.starts.observed_until[self.starts]
        has_left = (ends < last_event) & (ends < np.minimum(first, self._death_day))
        arms = (has_left[self.is_on(exposure)] for exposure in self.group.exposures)
        if any(own.sum() > MAX_SHARE_LEFT * len(own) for own in arms):
            return window
        return window.changed({"observation_end": "recorded"})

    def followed(self, arms: Arms, name: str | None) -> Followed:
        """Without an outcome's `name`, nobody has an event or has had one."""
        outcome = self._outcome(name)
        window = self.window_of(name) if name else self.analysis.follow_up
        anchor = self._anchor(window)
        last_day = self.last_day(window, window.horizon_days, outcome.is_death)[arms.rows]
        first, rules = np.full(len(arms.rows), np.inf), dict[str, np.ndarray]()
        if name and not outcome.value:
            first, rules = self._first_events(arms, name, window, anchor)
        at_risk = np.logical_and.reduce([np.ones(len(first), bool), *rules.values()])
        anchor = anchor[arms.rows]
        if window.censor_at_next_entry:
            start, index_date = anchor + window.start_day, self.index_date[arms.rows]
            until = _day_before_next(arms.person, index_date, start, at_risk)
            # As in CohortMethod, those without a day leave at this step only if anyone is censored.
            if (at_risk & (until < last_day)).any():
                last_day = np.minimum(last_day, until)
                at_risk = at_risk & (last_day >= start)
            rules[CENSORED_AT_NEXT_ENTRY] = at_risk
        last_day = np.maximum(last_day - anchor, window.start_day - 1)
        if window.min_days_at_risk:
            at_risk = at_risk & (last_day - window.start_day + 1 >= window.min_days_at_risk)
            rules[self._at_risk_rule(window)] = at_risk
        if name and outcome.value:
            values = self.values(name)
            measured = at_risk & np.isfinite(values.outcome[arms.rows])
            rules[HAS_VALUE] = measured
            unmeasured, nobody = at_risk & ~measured, np.zeros(len(at_risk), bool)
            return Followed(
                window, at_risk, measured, unmeasured, last_day, nobody, last_day, rules, values
            )
        event = at_risk & (first <= last_day)
        died = at_risk & ~event & (last_day + anchor == self._death_day[arms.rows])
        censored = at_risk & ~event & ~died & (last_day < (window.horizon_days or 0))
        day = np.minimum(first, last_day)
        return Followed(window, at_risk, event, censored, day, died, last_day, rules)

    def _first_events(
        self, arms: Arms, name: str, window: FollowUp, anchor: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Their days from the anchor, and the rule on an earlier one, with who passes it."""
        days, starts = self.cohorts.outcome_days[name], self.starts[arms.rows]
        if window.anchor != "index":
            days = days.counted_from(np.bincount(self.starts, anchor, days.n_rows))
        first = days.first_from(window.start_day)[starts]
        prior = self.analysis.prior_outcome_of(self.group.listed, self._outcome(name))
        if not prior.exclude:
            return first, {}
        last_prior = days.last_before(window.start_day)[starts]
        is_free, from_index = ~np.isfinite(last_prior), last_prior + anchor[arms.rows]
        if prior.lookback_days is not None:
            is_free |= from_index < -prior.lookback_days
        if prior.within_observation:
            assert self.cohorts.starts.observed_since is not None
            is_free |= from_index < self.cohorts.starts.observed_since[starts]
        rule = (
            NO_PRIOR_OUTCOME if self.cohorts.study.protocol else _prior_outcome_rule(prior, window)
        )
        return np.where(is_free, first, last_prior), {rule: is_free}

    def _at_risk_rule(self, window: FollowUp) -> str:
        if protocol := self.cohorts.study.protocol:  # version 5 counts one day fewer
            return f"Have at least {window.min_days_at_risk - (protocol.version == 5)} days at risk"
        if not self.cohorts.contacts.apply_to(window):
            return window.at_risk_rule
        silence = window.days_without_contact
        return f"{window.at_risk_rule} (observed until {silence} days without a record)"

    def had_before_index(self, name: str) -> np.ndarray:
        return self.cohorts.outcome_days[name].any_before(0)[self.starts]

    def values(self, name: str) -> Values:
        outcome = self._outcome(name)
        assert outcome.value
        window = self.analysis.follow_up_of(outcome)
        first_day, last_day = outcome.value.window(window)
        place = self.group.says(f"outcomes.{name}")
        return self.cohorts.values[name].of(
            self.starts, first_day, self.last_day(window, last_day), place, outcome.value
        )

    def _outcome(self, name: str | None) -> Outcome:
        """A control that is only a concept has no settings of its own."""
        study = self.cohorts.study
        return study.outcomes.get(name or "") or study.controls.get(name or "", _CONTROL)

    def subgroups(self, arms: Arms) -> dict[str, np.ndarray]:
        """Each of the study's, and those known to be outside it."""
        found: dict[str, np.ndarray] = {}
        for name in self.cohorts.study.subgroups:
            membership = self.cohorts.subgroups[name][self.starts[arms.rows]]
            found |= {name: membership == 1, complement(name): membership == 0}
        return found

    def modifiers(self, arms: Arms) -> dict[str, np.ndarray]:
        decades = (self.cohorts.starts.age - REFERENCE_AGE) / YEARS_PER_UNIT
        known, starts = self.cohorts.subgroups | {AGE: decades}, self.starts[arms.rows]
        return {name: known[name][starts] for name in self.cohorts.study.effect_modifiers}


_CONTROL = Outcome.model_construct()


def attrition(arms: Arms, followed: Followed) -> list[AttritionStep]:
    own = (
        AttritionStep(text, *map(int, arms.persons(left))) for text, left in followed.rules.items()
    )
    return [*arms.attrition, *own]


def populations(cohorts: StudyCohorts) -> list[tuple[str, StudyPopulation]]:
    """Every one of the study's, with its analysis's name."""
    return [
        (name, StudyPopulation(cohorts, analysis, group))
        for name, analysis in cohorts.study.every_analysis.items()
        for group in cohorts.study.groups
    ]


def _day_before_next(
    person: np.ndarray | None, index_date: np.ndarray, start: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Among these rows, the last day before the same person's next time at risk."""
    assert person is not None
    index_day = index_date.astype(float)
    starts = pd.Series((index_day + start)[rows], np.flatnonzero(rows)).sort_values(kind="stable")
    following = starts.groupby(person[starts.index]).shift(-1).reindex(range(len(rows)))
    return np.asarray(following.fillna(np.inf).to_numpy() - 1 - index_day)


def _prior_outcome_rule(prior: PriorOutcome, window: FollowUp) -> str:
    since = "" if prior.lookback_days is None else f" from day {-prior.lookback_days} and"
    return f"No record of the outcome{since} before day {window.start_day}"
