"""A study's answers, in sentences."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from omop_dml.report import wording
from omop_dml.report.evidence import ARMS, Evidence
from omop_dml.report.wording import CHECKS, listing
from omop_dml.results import summary
from omop_dml.results.blinding import WITHHELD, is_shown
from omop_dml.results.verdicts import INCONCLUSIVE, PASS, failed, undecided, with_verdict
from omop_dml.spec.follow_up import FollowUp
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import POPULATIONS, Estimand


def answer(task: Evidence, method: str | None = None) -> str:
    """By default, by the analysis's first adjusted method."""
    text = " ".join(filter(None, _sentences(task, task.estimate(method))))
    return summary.without_small_counts(text, task.source.min_count)


def _sentences(task: Evidence, row: Any) -> Iterator[str]:
    if row.status not in (Status.OK, WITHHELD):
        yield f"There is no estimate: {row.detail}."
        return
    failures = [CHECKS[name] for name in failed(row)]
    reasons = listing([check.failure for check in failures])
    if not is_shown(row, task.source.unblind):
        yield f"The estimate is withheld: by {wording.method(row)}, {reasons}."
        yield from dict.fromkeys(text for check in failures for text in (check.harm, check.remedy))
        return
    yield f"This estimate failed its diagnostics: {reasons}." if reasons else ""
    yield from (_effect(task.window, row), _conclusion(row), _counts(task, row), _risks(task, row))
    if doubts := listing([CHECKS[name].doubt for name in undecided(row)]):
        yield f"The diagnostics are {INCONCLUSIVE}: these data cannot show that {doubts}."
    elif not failures and (passed := with_verdict(row, PASS)):
        yield f"It passed the diagnostics of {wording.checks(passed)}."
    if own := wording.own_checks_failed(row):
        yield f"It fails our own check of {own}, so do not rely on it."
    yield f"Note that {row.detail}." if row.detail else ""
    if task.source.is_pooled:
        pooled = (
            f"It pools {row.sites} sites, with "
            f"{'a ' * (row.model == 'fixed')}{wording.MODELS[row.model]}."
        )
        yield "It rests on one site alone." if row.sites == 1 else pooled


def _counts(task: Evidence, row: Any) -> str:
    count, parts = task.source.count, []
    for arm, drug in zip(ARMS, task.drugs, strict=True):
        persons, events = (getattr(row, f"{arm}_{name}") for name in ("subjects", "outcomes"))
        kind = "values" if task.is_of_values else "events"
        among = f"{count(events)} {kind} in " if task.shows_events and count(events) else ""
        parts.append(f"{among}{count(persons)} persons on {drug}")
    return f"There were {', and '.join(parts)}."


def _effect(window: FollowUp, row: Any) -> str:
    size, low, high = (
        summary.number(row.estimand, x) for x in (row.estimate, row.ci_lower, row.ci_upper)
    )
    interval, horizon = f"(95% interval {low} to {high})", window.horizon_days
    within = "during follow-up" if horizon is None else f"within {horizon:,} days"
    if window.start_day > 1:
        last = "on" if horizon is None else f"to day {horizon:,}"
        within = f"from day {window.start_day:,} {last}"
    if window.anchor == "cohort_end":
        within += " after the cohort's end"
    if window.risk_window != "intention_to_treat":
        grace = window.grace_days if window.risk_window == "in_cohort" else 0
        within += ", while on treatment" + (f" and for {grace:,} days after," if grace else ",")
    if row.estimand in (Estimand.MEAN_DIFFERENCE, Estimand.RISK_DIFFERENCE):
        what = f"the mean of {row.outcome}"
        if row.estimand == Estimand.RISK_DIFFERENCE:
            what = f"the risk of {row.outcome} {within}"
        claim = f"{what} differed by {f'{size} {row.unit}'.strip()} from that"
    elif row.estimand == Estimand.LOG_HAZARD_RATIO:
        claim = f"the rate of {row.outcome} {within} was {size} times that"
    else:
        claim = f"the odds of {row.outcome} {within} were {size} times those"
    how = "after adjustment for recorded history" if row.learner else "with no adjustment"
    method = ", ".join([wording.method(row), *wording.population(row)])
    return f"On {row.target}, {claim} on {row.comparator} {interval}, {how}, by {method}."


def _conclusion(row: Any) -> str:
    calibrated = summary.calibrated_interval(row, True)
    low, high = row.ci_lower, row.ci_upper
    if calibrated:
        low, high = row.calibrated_ci_lower, row.calibrated_ci_upper
    finding = "leaves open a difference in either direction, or none"
    if low > 0 or high < 0:
        finding = f"points to a {'higher' if low > 0 else 'lower'} level on {row.target}"
    if calibrated:
        return f"Calibrated on the negative controls it is {calibrated}, which {finding}."
    return f"That {finding}. It is not calibrated on negative controls, so may carry unseen bias."


def _events(row: Any) -> list[int]:
    return [count for arm in ARMS if pd.notna(count := getattr(row, f"{arm}_outcomes"))]


def _risks(task: Evidence, answer: Any) -> str:
    """By the first method that has risks, and is of the same persons."""
    among = POPULATIONS[answer.population].among
    for row in task.answers:
        if any(0 < count < task.source.min_count for count in _events(row)):
            continue
        is_alike = row.learner and POPULATIONS[row.population].among is among
        if is_alike and is_shown(row, task.source.unblind) and getattr(row, "target_risk", 0) > 0:
            digits = max(1, -1 - math.floor(math.log10(min(row.target_risk, row.comparator_risk))))
            risks = (
                f"{getattr(row, f'{arm}_risk'):.{digits}%} on {getattr(row, arm)}" for arm in ARMS
            )
            return f"By {wording.method(row)}, the adjusted risks are {' and '.join(risks)}."
    return ""
