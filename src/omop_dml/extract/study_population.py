"""One analysis's view of one group of exposures: its arms, their follow-up and their attrition."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
        if self.rules.common_period:
            rows = rows[in_common_period(self.index_date[rows], on_target[rows])]
            n_target = int(on_target[rows].sum())
            attrition.append(AttritionStep(IN_COMMON_PERIOD, n_target, len(rows) - n_target))
        return Arms(pair, rows, on_target[rows], attrition)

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
        ends = [self.observed_until(window, outcome_is_death)[0], self._death_day]
        if window.ends_at_switch:
            ends.append(self.users.switch_day - 1)
        if window.on_treatment:
            ends.append(self._treated_until(window))
        if window.end_date:
            ends.append((np.datetime64(window.end_date) - self.index_date).astype(float))
        return np.minimum(np.minimum.reduce(ends), np.inf if horizon is None else horizon)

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

    def followed(self, arms: Arms, name: str) -> Followed:
        outcome = self._outcome(name)
        window = self.window_of(name)
        last_day = self.last_day(window, window.horizon_days, outcome.is_death)[arms.rows]
        at_risk, at_risk_rule = last_day >= window.start_day, window.at_risk_rule
        if self.cohorts.contacts.apply_to(window):
            at_risk_rule += f" (observed until {window.days_without_contact} days without a record)"
        if outcome.value:
            values = self.values(name)
            measured = at_risk & np.isfinite(values.outcome[arms.rows])
            rules = {at_risk_rule: at_risk, HAS_VALUE: measured}
            unmeasured, nobody = at_risk & ~measured, np.zeros(len(at_risk), bool)
            return Followed(
                window, at_risk, measured, unmeasured, last_day, nobody, last_day, rules, values
            )

        days, starts = self.cohorts.outcome_days[name], self.starts[arms.rows]
        first, rules = days.first_from(window.start_day)[starts], {}
        if (prior := self.analysis.prior_outcome_of(self.group.listed, outcome)).exclude:
            last_prior = days.last_before(window.start_day)[starts]
            is_free = ~np.isfinite(last_prior)
            if prior.lookback_days is not None:
                is_free |= last_prior < -prior.lookback_days
            rules[_prior_outcome_rule(prior, window)] = is_free
            at_risk &= is_free
            first = np.where(is_free, first, last_prior)
        rules[at_risk_rule] = at_risk
        event = at_risk & (first <= last_day)
        died = at_risk & ~event & (last_day == self._death_day[arms.rows])
        censored = at_risk & ~event & ~died & (last_day < (window.horizon_days or 0))
        day = np.minimum(first, last_day)
        return Followed(window, at_risk, event, censored, day, died, last_day, rules)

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

    def _outcome(self, name: str) -> Outcome:
        """A negative control has no settings of its own."""
        return self.cohorts.study.outcomes.get(name, _CONTROL)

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
        AttritionStep(text, *map(int, arms.count(left))) for text, left in followed.rules.items()
    )
    return [*arms.attrition, *own]


def populations(cohorts: StudyCohorts) -> list[tuple[str, StudyPopulation]]:
    """Every one of the study's, with its analysis's name."""
    return [
        (name, StudyPopulation(cohorts, analysis, group))
        for name, analysis in cohorts.study.every_analysis.items()
        for group in cohorts.study.groups
    ]


def _prior_outcome_rule(prior: PriorOutcome, window: FollowUp) -> str:
    since = "" if prior.lookback_days is None else f" from day {-prior.lookback_days} and"
    return f"No record of the outcome{since} before day {window.start_day}"
