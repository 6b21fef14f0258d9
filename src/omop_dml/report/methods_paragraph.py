"""A study's methods, in sentences."""

import math
from collections.abc import Iterator

import pandas as pd

from omop_dml.report import wording
from omop_dml.report.wording import listing
from omop_dml.results import summary
from omop_dml.results.comparison import chosen
from omop_dml.results.diagnostics import thresholds
from omop_dml.results.rows import COMPARISON
from omop_dml.results.tables import Results
from omop_dml.results.verdicts import DIAGNOSTICS, NOT_EVALUATED
from omop_dml.spec.analysis import Analysis, Comparison
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.population import Population, PriorOutcome
from omop_dml.spec.study import Study
from omop_dml.stats.diagnostics.calibration import MIN_CONTROLS
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import POPULATIONS, Estimand
from omop_dml.stats.methods import View
from omop_dml.stats.score_use import Kind

MAX_OUTCOMES_NAMED = 20


def methods_paragraph(results: Results, *, analysis: str | None = None) -> str:
    """What was done, for a paper's methods section: a paragraph for each analysis, or for one."""
    study, paragraphs = results.study, []
    names = study.analysis_names
    for name in names if analysis is None else [chosen("analysis", analysis, names)]:
        heading = [f"Analysis “{name}”."] if study.names_analyses else []
        own = study.analysis(name)
        sentences = [*heading, *design(study, own), *_estimation(results, name, own)]
        paragraphs.append(" ".join(sentences))
    return "\n\n".join(paragraphs)


def design(study: Study, analysis: Analysis, where: str = "in an OMOP database") -> Iterator[str]:
    compared = f"new users of {listing(study.targets)} with new users of {study.reference}"
    if study.comparisons:
        compared = f"the new users of each pair of drugs ({'; '.join(map(str, study.comparisons))})"
    yield f"We compared {compared}, {where}, for {_outcomes(study)}."
    yield _index(study, analysis.population)
    if needs := _requirements(study, analysis.population):
        yield f"We required {listing(needs)}."
    for pair in study.comparisons:
        yield from _of_pair(study, analysis, pair)
    yield f"Follow-up ran {_follow_up(study, analysis.follow_up)}."
    for name, outcome in study.outcomes.items():
        if (window := analysis.follow_up_of(outcome)).resolved() != analysis.follow_up.resolved():
            yield f"For {name} it ran {_follow_up(study, window)}."
        if outcome.value and (outcome.value.from_day or outcome.value.to_day):
            first, last = outcome.value.window(window)
            until = "" if last is None else f" to day {last:,}"
            yield f"For {name} we took the last value from day {first:,}{until}."
        yield from _of_prior_outcome(study, analysis, name)


def _outcomes(study: Study) -> str:
    names = list(study.outcomes)
    return listing(names) if len(names) <= MAX_OUTCOMES_NAMED else f"{len(names):,} outcomes"


def _of_prior_outcome(study: Study, analysis: Analysis, name: str) -> Iterator[str]:
    """Where the outcome has a rule of its own."""
    pairs = [group.listed for group in study.groups]
    used = [analysis.prior_outcome_of(pair, study.outcomes[name]) for pair in pairs]
    if used == [analysis.population_of(pair).prior_outcome for pair in pairs]:
        return
    by_place = {f"{name} in {pair}": prior for pair, prior in zip(pairs, used, strict=True)}
    for place, prior in ({name: used[0]} if len({*used}) == 1 else by_place).items():
        rule = f"we required {_free_of_outcome(prior)}"
        yield f"For {place}, {rule if prior.exclude else 'persons who had it before were kept'}."


def _index(study: Study, rules: Population) -> str:
    if rules.steps:
        named = "; ".join(step.name for step in rules.steps if step.name and not step.nesting)
        return f"The index was an entry into either cohort that was left by these steps: {named}."
    drugs = "either drug of the pair" if study.comparisons else "any study drug"
    if cohorts := [name for name in study.compared_exposures if study.exposures[name].is_cohort]:
        others = ", and for the other drugs a first record" * (
            len(cohorts) < len(study.compared_exposures)
        )
        rule = {
            "keep_first": "A person was counted on the drug that they started first.",
            "remove_all": "Persons who were ever in more than one arm were removed.",
            "keep_all": "One person could be in both arms.",
        }[rules.in_both_arms]
        return (
            f"For {listing(cohorts)} the index was a person's first entry into its "
            f"cohort{others}. {rule}"
        )
    return {
        "keep_first": f"The index was a person's first record of {drugs}.",
        "remove_all": f"The index was a person's first record of {drugs}, and those who ever had "
        "another of them were removed.",
        "keep_all": "The index was a person's first record of the arm's own drug, so one person "
        "could be in both arms.",
    }[rules.in_both_arms]


def _requirements(study: Study, rules: Population) -> list[str]:
    has_events = any(not outcome.value for outcome in study.outcomes.values())
    is_cohort = study.indication and study.indication.is_cohort
    indication = (
        "an entry into the indication's cohort" if is_cohort else "a record of the indication"
    )
    applies = {
        f"{rules.prior_observation_days:,} days of prior observation": not rules.steps,
        f"{indication} by that day": study.indication is not None,
        f"an age of {rules.min_age} or more": rules.min_age is not None,
        f"an age of {rules.max_age} or less": rules.max_age is not None,
        f"{rules.sex} sex": rules.sex is not None,
        f"an index on or after {rules.first_index_date}": rules.first_index_date is not None,
        f"an index on or before {rules.last_index_date}": rules.last_index_date is not None,
        "an index in the period when both drugs were being started": rules.common_period
        and not rules.steps,
        _free_of_outcome(rules.prior_outcome): has_events and rules.prior_outcome.exclude,
    }
    return [text for text, is_required in applies.items() if is_required]


def _free_of_outcome(prior: PriorOutcome) -> str:
    if prior.lookback_days is None:
        return "no earlier record of the outcome"
    if prior.lookback_days < 0:
        return "no record of the outcome between the index and the first day at risk"
    return f"no record of the outcome from {prior.lookback_days:,} days before the index"


def _of_pair(study: Study, analysis: Analysis, pair: Comparison) -> Iterator[str]:
    rules = analysis.population_of(pair)
    if rules.in_both_arms != analysis.population.in_both_arms:
        yield f"For {pair}: {_index(study, rules)}"
    if (needs := _requirements(study, rules)) != _requirements(study, analysis.population):
        yield f"For {pair} we required instead {listing(needs)}."
    if pair.nesting:
        yield f"For {pair} the index had to lie in a nesting cohort."


def _follow_up(study: Study, window: FollowUp) -> str:
    ends = ["the outcome", *["death"] * window.censor_at_death, "the end of observation"]
    if window.risk_window == "in_cohort":
        grace = f"{window.grace_days:,} days after " if window.grace_days else ""
        ends.append(f"{grace}the end of the cohort")
    if window.last_day is not None:
        ends.append(f"day {window.last_day:,} from the index")
    if window.censor_at_next_entry:
        ends.append("the person's next time at risk")
    if window.horizon_days is not None:
        ends.append(f"day {window.horizon_days:,}")
    if window.end_date:
        ends.append(str(window.end_date))
    if window.on_treatment:
        are_cohorts = {study.exposures[name].is_cohort for name in study.compared_exposures}
        exits = "the end of the exposure's cohort"
        graced = (
            f"{window.grace} days after the end of treatment (allowing gaps of {window.gap} days)"
        )
        if window.extends_cohorts or not any(are_cohorts):
            ends.append(graced)
        else:
            ends.append(exits if all(are_cohorts) else f"{exits}, or for a concept set {graced}")
    if window.ends_at_switch:
        other = "the pair's other drug" if study.comparisons else "another study drug"
        ends.append(f"the day before {other} was started")
    design = "" if window.ends_with_treatment else ", by intention to treat"
    anchor = " after the cohort's end" if window.anchor == "cohort_end" else ""
    return f"from day {window.start_day}{anchor} to the first of {listing(ends)}{design}"


def _estimation(results: Results, name: str, analysis: Analysis) -> Iterator[str]:
    """From the results, as a setting may have had nothing to act on."""
    study, estimates = results.study, results.estimates
    tried = estimates[(estimates.analysis == name) & ~estimates.negative_control]
    rows = tried[tried.status == Status.OK]
    yield from methods_used(tried, analysis)
    if len(fitted := rows[rows.learner != ""]):
        splits = analysis.cross_fitting
        learners = listing([learner.replace("_", " ") for learner in fitted.learner.unique()])
        repeats = f", repeated {splits.repeats} times" if splits.repeats > 1 else ""
        without = (
            "that the specification excludes" if study.protocol_of(name) else "of the study drugs"
        )
        yield (
            f"Up to {fitted.covariates.max():,} covariates, from records up to the index day and "
            f"without those {without}, entered {learners} models in {splits.folds} folds{repeats}."
        )
    yield from _weights(rows, analysis)
    yield from _estimands(rows, analysis)
    parts = results.heterogeneity
    fitted_in = {*parts.subgroup[(parts.analysis == name) & (parts.status == Status.OK)]}
    if subgroups := [x for x in study.subgroups if {x, study.other_sides[x]} <= fitted_in]:
        yield (
            f"Effects were also estimated inside and outside each subgroup "
            f"({'; '.join(subgroups)}), with a Wald test of their difference."
        )
    yield from calibration(results.calibration[results.calibration.analysis == name])
    if len(rows) and len(results.diagnostics):
        yield _diagnostics(study, name, rows)
    yield f"The software was omop-dml {results.package_version}, with seed {analysis.seed}."


def methods_used(rows: pd.DataFrame, analysis: Analysis, kind: str = "") -> Iterator[str]:
    methods = analysis.configured_methods() | analysis.configured_methods(for_values=True)
    has_estimate = (rows.status == Status.OK).groupby(rows.method, sort=False).any()
    if used := [methods[name].words for name in has_estimate.index[has_estimate]]:
        yield f"We estimated effects by {listing(used, ';')}."
    if failed := [wording.METHODS[name] for name in has_estimate.index[~has_estimate]]:
        yield f"These methods gave no {kind}estimate: {listing(failed)}."


def _weights(rows: pd.DataFrame, analysis: Analysis) -> Iterator[str]:
    methods, limits = analysis.configured_methods(), analysis.weighting
    weighted = {
        name
        for name, method in methods.items()
        if method.takes_limits or (method.use and method.use.kind is Kind.IPTW)
    }
    for change, limit, words in (
        ("trimmed", limits.trim, "left out propensity scores within {:g} of 0 or 1"),
        ("truncated", limits.max_weight, "capped the weights at {:g}"),
    ):
        changed = rows[rows[f"target_{change}"] + rows[f"comparator_{change}"] > 0]
        if limit and (
            names := [wording.METHODS[x] for x in changed.method.unique() if x in weighted]
        ):
            yield f"For {listing(names)} we {words.format(limit)}."


def calibration(nulls: pd.DataFrame) -> Iterator[str]:
    """From an analysis's rows of that table."""
    if (nulls := summary.main_estimands(nulls, COMPARISON)).empty:
        return
    fitted, listed = nulls.used[nulls["mean"].notna()], nulls.controls.max()
    if fitted.empty:
        yield (
            f"No ratio was calibrated: that needs {MIN_CONTROLS} usable negative control outcomes, "
            f"and the study had {nulls.used.max()}, of {listed}."
        )
        return
    used = " to ".join(dict.fromkeys(map(str, (fitted.min(), fitted.max()))))
    but = f", but not where under {MIN_CONTROLS} were" * (len(fitted) < len(nulls))
    yield (
        f"Ratios were calibrated on the {used} of {listed} negative control outcomes that were "
        f"usable{but}."
    )


def _estimands(rows: pd.DataFrame, analysis: Analysis) -> Iterator[str]:
    estimands, methods = set(rows.estimand), analysis.configured_methods()
    is_of_risks = rows.method.isin(
        [name for name, x in methods.items() if x.view in (View.RISK, View.CRUDE_RISK)]
    )
    of_risks = rows[is_of_risks & (rows.estimand != Estimand.MEAN_DIFFERENCE)]
    if len(of_risks) and analysis.follow_up.horizon_days is not None:
        any_left = (of_risks.target_censored + of_risks.comparator_censored).any()
        weighted = ", and persons who left before the horizon were weighted for" * bool(any_left)
        yield f"Risks treat death as a competing event{weighted}."
    if any(POPULATIONS[label].adequate_follow_up for label in rows.population.unique()):
        yield "Adjusted risks leave out the persons who could hardly reach the horizon."
    if Estimand.LOG_HAZARD_RATIO in estimands:
        yield "Hazard ratios are cause-specific, with Breslow's handling of ties."
    if Estimand.MEAN_DIFFERENCE in estimands:
        yield "Persons without a measured value were weighted for."


def _diagnostics(study: Study, analysis: str, rows: pd.DataFrame) -> str:
    limits = study.diagnostics
    made = [name for name in DIAGNOSTICS if (rows[f"{name}_diagnostic"] != NOT_EVALUATED).any()]
    if study.protocol_of(analysis):
        checks = [
            f"{wording.CHECKS[name].name} ({limit:g})"
            for name in made
            if math.isfinite(limit := thresholds(limits)[name][0])
        ]
        return f"The diagnostics were the specification's: {listing(checks) or 'none'}."
    scores = ", the predicted risk and the propensity score" * bool(
        rows.risk_score_smd.notna().any()
    )
    asked = {
        "balance": f"standardised differences under {limits.max_smd:g} in each covariate{scores}",
        "equipoise": f"{limits.min_equipoise:.0%} of persons in equipoise",
        "mdrr": f"a minimum detectable ratio under {limits.max_mdrr:g}",
        "ease": f"an expected absolute systematic error under {limits.max_ease:g}",
        "effective_sample_size": (
            f"an effective sample size of {limits.min_effective_sample_size:g} in each arm"
        ),
        "model_fit": (
            f"models that explain at least {limits.min_model_fit:.0%} of the deviance out of fold"
        ),
        "generalizability": (
            f"standardised differences under {limits.max_generalizability_smd} from the persons "
            "whom an estimate stands for"
        ),
    }
    return (
        "The diagnostics asked for "
        f"{listing([asked[name] for name in made if name in asked], ';')}. "
        "Where the data could not decide one, the estimate is given and marked as inconclusive."
    )
