"""A study's answers, in sentences."""

import math
from typing import Any

from omop_dml.results import summary
from omop_dml.results.blinding import is_shown
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.verdicts import INCONCLUSIVE, failed, undecided
from omop_dml.spec.follow_up import FollowUp
from omop_dml.stats.estimands import Estimand

_FAILURES = {
    "balance": "the arms still differ in their covariates after adjustment",
    "equipoise": "too few persons could have been given either drug",
    "mdrr": "there are too few events to find even a large effect",
    "ease": "the negative controls show too much systematic error",
    "effective_sample_size": "the weights rest on too few persons",
    "model_fit": "a model predicts worse than no model at all",
    "shared_balance": "the arms still differ in their covariates, whatever the outcome",
    "generalizability": "the persons analysed are unlike those whom the estimate should stand for",
    "i_squared": "the sites disagree by more than chance",
    "tau": "the effect differs too much between the sites",
}
_DOUBTS = {
    "balance": "the arms are alike in every covariate",
    "equipoise": "enough persons could have been given either drug",
    "mdrr": "even a large effect would have been found",
    "ease": "the systematic error is small",
    "i_squared": "the sites agree",
}


def answer(task: ComparisonResults, unblind: bool) -> str:
    """By the analysis's first adjusted method."""
    return answer_of(task.estimate(), task.follow_up, unblind, _risks(task, unblind))


def answer_of(row: Any, window: FollowUp, unblind: bool, risks: str = "") -> str:
    if row.status != "ok":
        return f"There is no estimate: {row.detail}."
    reasons = listing([_FAILURES[name] for name in failed(row)])
    if not is_shown(row, unblind):
        return f"The estimate is withheld, because {reasons}."
    sentences = [f"This estimate failed its diagnostics: {reasons}."] if reasons else []
    sentences += [_effect(window, row), _conclusion(row), risks]
    if doubts := listing([_DOUBTS[name] for name in undecided(row)]):
        sentences.append(
            f"The diagnostics are {INCONCLUSIVE}: these data cannot show that {doubts}."
        )
    if own := getattr(row, "own_checks_failed", ""):
        sentences.append(f"It fails our own check of {own}, so do not rely on it.")
    if row.detail:
        sentences.append(f"Note that {row.detail}.")
    return " ".join(filter(None, sentences))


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
    return f"On {row.target}, {claim} on {row.comparator} {interval}, {how} ({row.method})."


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


def _risks(task: ComparisonResults, unblind: bool) -> str:
    for row in task.estimates.itertuples():
        if is_shown(row, unblind) and row.learner and not math.isnan(row.target_risk):
            among = "" if row.population == "everyone" else f", population: {row.population}"
            return (
                f"The adjusted risks are {row.target_risk:.{_digits(row)}%} and "
                f"{row.comparator_risk:.{_digits(row)}%} ({summary.method_label(row)}{among})."
            )
    return ""


def _digits(row: Any) -> int:
    return max(1, -1 - math.floor(math.log10(min(row.target_risk, row.comparator_risk))))


def listing(items: list[str], mark: str = ",") -> str:
    last = " and " if mark == "," else f"{mark} and "
    return last.join(filter(None, [f"{mark} ".join(items[:-1]), *items[-1:]]))
