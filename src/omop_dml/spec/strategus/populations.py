"""CohortMethod's rules on who is studied, and when, as steps and a follow-up of ours."""

from dataclasses import dataclass, replace
from typing import Any, Self

from omop_dml.spec.base import Age, Date, Days, Id, Offset
from omop_dml.spec.strategus.fields import NO_LIMIT, Fields, given

Content = dict[str, Any]
ORIGINAL, COMMON_PERIOD = "Original cohorts", "Restrict to common period"
FIRST_ENTRY = "First exposure only"
_IN_BOTH = {
    "keep all": None,
    "false": None,
    "remove all": "remove_all",
    "true": "remove_all",
    "keep first": "keep_first",
    "keep first, truncate to second": "keep_first_until_other",
}


def steps_of(version: int, loading: Fields, studied: Fields) -> list[Content]:
    """From getDbCohortMethodDataArgs and createStudyPopulationArgs. The steps have CohortMethod's
    names, so that its attrition table can be laid beside ours.
    """
    dates = given(
        first_index_date=loading.take("studyStartDate", Date),
        last_index_date=loading.take("studyEndDate", Date),
    )
    if version == 6:
        return _steps_of_6(loading, dates)
    rules = _Rules.of(loading)
    # The first count is of those who are observed, but persons are then judged on all their rows.
    steps: list[Content] = [{"name": ORIGINAL, "prior_observation_days": 0} | dates]
    if rules.first_entry or rules.in_both_arms or rules.prior_observation_days:
        steps.append({"name": rules.label, "among": "all"} | vars(rules))
    elif rules.common_period:
        steps[0] |= {"among": "all", "common_period": True}
    rules = _Rules.of(studied)
    is_first = rules.in_both_arms in ("keep_first", "keep_first_until_other")
    later: dict[str, Content] = {
        FIRST_ENTRY: {"first_entry": rules.first_entry},
        COMMON_PERIOD: {"common_period": rules.common_period},
        "Restricting duplicate subjects to first cohort": {
            "in_both_arms": is_first and "keep_first_untied"
        },
        "Removed subjects in both cohorts": {"in_both_arms": not is_first and rules.in_both_arms},
        f"At least {rules.prior_observation_days} days of observation prior": {
            "prior_observation_days": rules.prior_observation_days
        },
    }
    return steps + [{"name": name} | rule for name, rule in later.items() if any(rule.values())]


def _steps_of_6(loading: Fields, dates: Content) -> list[Content]:
    rules = _Rules.of(loading, _Rules("keep first, truncate to second", True, True, 365))
    in_both = {
        "keep_first_until_other": "Keep first, truncate when entering second cohort",
        "keep_first": "Keep first when in both cohorts",
    }.get(rules.in_both_arms or "", "Remove subjects in both cohorts")
    washout, steps = rules.prior_observation_days, list[Content]([{"name": ORIGINAL}])

    def add(name: str | None, is_asked: Any, **rule: Any) -> None:
        steps.extend([given(name=name, **rule)] if is_asked else [])

    add(in_both, rules.in_both_arms, in_both_arms=rules.in_both_arms)
    add(FIRST_ENTRY, rules.first_entry, first_entry=True)
    add(
        f"{washout} days of prior observation" if washout else None,
        True,
        prior_observation_days=washout,
    )
    add(COMMON_PERIOD, rules.common_period, among="all", common_period=True)
    ages = given(min_age=loading.take("minAge", Age), max_age=loading.take("maxAge", Age))
    add("Restrict by age", ages, **ages)
    add("Restrict by gender", gender := loading.ids("genderConceptIds"), gender=gender)
    add("Restrict to nesting cohort", True, nesting=True)
    add("Restrict to study period", dates, **dates)
    return steps


@dataclass(frozen=True)
class _Rules:
    in_both_arms: str | None = None
    first_entry: bool = False
    common_period: bool = False
    prior_observation_days: int = 0

    @classmethod
    def of(cls, settings: Fields, usual: "_Rules | None" = None) -> Self:
        usual = usual or cls()
        return cls(
            settings.choice("removeDuplicateSubjects", _IN_BOTH, usual.in_both_arms or "keep all"),
            settings.take("firstExposureOnly", bool, usual.first_entry),
            settings.take("restrictToCommonPeriod", bool, usual.common_period),
            settings.take("washoutPeriod", Days, usual.prior_observation_days),
        )

    @property
    def label(self) -> str:
        words = {
            "first exp. only": self.first_entry,
            "removed subs in both cohorts": self.in_both_arms == "remove_all",
            "first cohort only": self.in_both_arms not in (None, "remove_all"),
            "restrict to common period": self.common_period,
            f"{self.prior_observation_days} days of obs. prior": self.prior_observation_days,
        }
        return " & ".join(text for text, applies in words.items() if applies).capitalize()


@dataclass(frozen=True)
class RiskWindow:
    """The settings that an outcome of interest may have its own of."""

    lookback: int = NO_LIMIT
    start: int = 0
    starts_at_end: bool = False
    end: int = 0
    ends_at_end: bool = True

    def changed(self, settings: Fields) -> Self:
        days = {
            "lookback": "priorOutcomeLookback",
            "start": "riskWindowStart",
            "end": "riskWindowEnd",
        }
        found: Content = {name: settings.take(key, Offset) for name, key in days.items()}
        for name, key in days.items():
            if (found[name] or 0) < 0:
                problem = "omop-dml counts no day before its anchor. Ask for a file with 0 or more."
                raise settings.error(problem, key)
        for name, key in ("starts_at_end", "startAnchor"), ("ends_at_end", "endAnchor"):
            if key in settings:
                found[name] = settings.choice(key, _ANCHORS)
        return replace(self, **given(**found))

    def follow_up(self, max_days: int) -> Content:
        """Every key that can differ between two windows."""
        horizons = [self.start + max_days] if max_days < NO_LIMIT else []
        found: Content = {
            "start_day": self.start,
            "anchor": "cohort_end" if self.starts_at_end else "index",
        }
        found |= {"risk_window": "intention_to_treat", "grace_days": None, "last_day": None}
        if self.ends_at_end and not self.starts_at_end:
            found |= {"risk_window": "in_cohort", "grace_days": self.end}
        elif self.starts_at_end and not self.ends_at_end:
            found["last_day"] = self.end
        elif self.end < NO_LIMIT:
            horizons.append(self.end)
        return found | {"horizon_days": min(horizons, default=None)}

    @property
    def prior_outcome(self) -> Content:
        """CohortMethod's look-back leaves its own first day out."""
        return {"lookback_days": self.lookback - 1 if self.lookback < NO_LIMIT else None}


_ANCHORS = {"cohort start": False, "cohort end": True, "start": False, "end": True}


def follow_up_of(version: int, studied: Fields, end_date: Any) -> Content:
    """What every outcome of the analysis has."""
    fewest = studied.take("minDaysAtRisk", Days, 1)
    return {
        "end_date": end_date,
        # Version 5 compares it with the window's end minus its start.
        "min_days_at_risk": fewest + (version == 5 and fewest > 0),
        "censor_at_next_entry": studied.take("censorAtNewRiskWindow", bool, False),
        "censor_at_switch": False,
        "censor_at_death": False,
        "death_grace_days": 0,
        "observation_end": "recorded",
        "allow_immortal_time": True,
    }


def nesting_of(settings: Fields) -> int | None:
    found: int | None = settings.take("nestingCohortId", Id)
    return found
