"""A study's answers and methods, in sentences."""

import math
from typing import Any

from omop_dml.results import summary
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.tables import Results
from omop_dml.spec.study import FollowUp, Study
from omop_dml.stats.diagnostics.calibration import MIN_CONTROLS
from omop_dml.stats.estimands import Estimand

_FAILURES = {
    "balance": "the arms still differ in their covariates after adjustment",
    "equipoise": "too few persons could have been given either drug",
    "mdrr": "there are too few events to find even a large effect",
    "ease": "the negative controls show too much systematic error",
    "effective_sample_size": "the weights rest on too few persons",
    "model_fit": "a model predicts worse than no model at all",
    "i_squared": "the sites disagree by more than chance",
    "tau": "the effect differs too much between the sites",
}


def answer(focus: ComparisonResults, unblind: bool) -> str:
    """By the study's first adjusted method."""
    return answer_of(focus.estimate(), focus.results.study, unblind, _risks(focus, unblind))


def answer_of(row: Any, study: Study, unblind: bool, risks: str = "") -> str:
    if row.status != "ok":
        return f"There is no estimate: {row.detail}."
    reasons = _listing([_FAILURES[name] for name in summary.failed(row)])
    if not summary.is_shown(row, unblind):
        return f"The estimate is withheld, because {reasons}."
    sentences = [f"This estimate failed its diagnostics: {reasons}."] if reasons else []
    sentences += [_effect(study.follow_up, row), _conclusion(row), risks]
    if row.detail:
        sentences.append(f"Note that {row.detail}.")
    return " ".join(filter(None, sentences))


def _effect(window: FollowUp, row: Any) -> str:
    size, low, high = (
        summary.number(row.estimand, x) for x in (row.estimate, row.ci_lower, row.ci_upper)
    )
    interval, horizon = f"(95% interval {low} to {high})", window.horizon_days
    within = "during follow-up" if horizon is None else f"within {horizon:,} days"
    within += ", while on treatment," * window.on_treatment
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
    low, high = (
        getattr(row, "calibrated_" * bool(calibrated) + end) for end in ("ci_lower", "ci_upper")
    )
    finding = "leaves open a difference in either direction, or none"
    if low > 0 or high < 0:
        finding = f"points to a {'higher' if low > 0 else 'lower'} level on {row.target}"
    if calibrated:
        return f"Calibrated on the negative controls it is {calibrated}, which {finding}."
    return f"That {finding}. It is not calibrated on negative controls, so may carry unseen bias."


def _risks(focus: ComparisonResults, unblind: bool) -> str:
    for row in focus.estimates.itertuples():
        if summary.is_shown(row, unblind) and row.learner and not math.isnan(row.target_risk):
            among = "" if row.population == "everyone" else f", population: {row.population}"
            return (
                f"The adjusted risks are {row.target_risk:.{_digits(row)}%} and "
                f"{row.comparator_risk:.{_digits(row)}%} ({summary.method_label(row)}{among})."
            )
    return ""


def _digits(row: Any) -> int:
    return max(1, -1 - math.floor(math.log10(min(row.target_risk, row.comparator_risk))))


def methods_paragraph(results: Results) -> str:
    """What was done, for a paper's methods section."""
    return " ".join([*_design(results), *_analysis(results)])


def _design(results: Results) -> list[str]:
    study = results.study
    rules, window = study.population, study.follow_up
    needs = [f"{rules.prior_observation_days:,} days of prior observation"]
    optional = {
        "a record of the indication by that day": study.indication,
        f"an age of {rules.min_age} or more": rules.min_age,
        f"an age of {rules.max_age} or less": rules.max_age,
        f"an index on or after {rules.first_index_date}": rules.first_index_date,
        f"an index on or before {rules.last_index_date}": rules.last_index_date,
        "an index in the period when both drugs were being started": rules.common_period or None,
        "no earlier record of the outcome": any(not o.value for o in study.outcomes.values())
        or None,
    }
    needs += [text for text, rule in optional.items() if rule is not None]
    ends = ["the outcome", "death", "the end of observation"]
    if window.horizon_days is not None:
        ends.append(f"day {window.horizon_days:,}")
    if window.on_treatment:
        ends.append(
            f"{window.grace} days after the end of treatment (allowing gaps of {window.gap} days)"
        )
    if window.ends_at_switch:
        ends.append("the day before another study drug was started")
    return [
        f"We compared new users of {_listing(study.targets)} with new users of {study.reference}, "
        f"in an OMOP database, for {_listing(list(study.outcomes))}.",
        f"The index was a person's first record of any study drug. We required {_listing(needs)}.",
        f"Follow-up ran from day {window.start_day} to the first of {_listing(ends)}"
        + ("." if window.ends_with_treatment else ", by intention to treat."),
    ]


def _analysis(results: Results) -> list[str]:
    study, rows = results.study, results.estimates[~results.estimates.negative_control]
    limits, splits, adjusted = study.diagnostics, study.cross_fitting, rows[rows.learner != ""]
    configured = study.configured_methods() | study.configured_methods(for_values=True)
    methods = [
        configured[name].description.format(**dict(configured[name].options))
        for name in rows.method.unique()
    ]
    learners = _listing([name.replace("_", " ") for name in study.learners])
    repeats = f", repeated {splits.repeats} times" * (splits.repeats > 1)
    sentences = {
        f"We estimated effects by {_listing(methods, ';')}.": True,
        f"Up to {rows.covariates.max():,} covariates, from records up to the index day and without "
        f"the study drugs, entered {learners} models in {splits.folds} folds{repeats}.": len(
            adjusted
        ),
        f"Weighting left out propensity scores within {study.weighting.trim:g} of 0 or 1.": (
            study.weighting.trim
        ),
        f"Weights were capped at {study.weighting.max_weight}.": study.weighting.max_weight,
        "Risks treat death as a competing event, and persons who left before the horizon were "
        "weighted for.": study.follow_up.horizon_days is not None
        and rows.estimand.isin([Estimand.RISK_DIFFERENCE, Estimand.CONDITIONAL_LOG_OR]).any(),
        "Adjusted risks leave out the persons who could hardly reach the horizon.": (
            rows.population.str.endswith("followable").any()
        ),
        "Hazard ratios are cause-specific, with Breslow's handling of ties.": (
            rows.estimand == Estimand.LOG_HAZARD_RATIO
        ).any(),
        "Persons without a measured value were weighted for.": (
            rows.estimand == Estimand.MEAN_DIFFERENCE
        ).any(),
        f"Ratios were calibrated on {len(study.negative_controls)} negative control outcomes, "
        f"where at least {MIN_CONTROLS} were usable.": len(results.calibration),
        f"The diagnostics asked for standardised differences under {limits.max_smd:g}"
        + " or within chance of that" * bool(limits.balance_alpha)
        + f", {limits.min_equipoise:.0%} of persons in equipoise, a minimum detectable ratio under "
        f"{limits.max_mdrr:g}, an expected absolute systematic error under {limits.max_ease:g}, an "
        f"effective sample size of {limits.min_effective_sample_size:g} in each arm, and models "
        f"that explain at least {limits.min_model_fit:.0%} of the deviance out of fold.": len(
            results.diagnostics
        ),
        f"The software was omop-dml {results.package_version}, with seed {study.seed}.": True,
    }
    return [text for text, applies in sentences.items() if applies]


def _listing(items: list[str], mark: str = ",") -> str:
    last = " and " if mark == "," else f"{mark} and "
    return last.join(filter(None, [f"{mark} ".join(items[:-1]), *items[-1:]]))
