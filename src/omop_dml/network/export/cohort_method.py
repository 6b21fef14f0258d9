"""A bundle as CohortMethod's result tables. They hold ratios, and nothing that it does not."""

import json
import zlib

import numpy as np
import pandas as pd
from scipy.special import ndtr

from omop_dml.network.bundle import FAILED, Bundle
from omop_dml.results import summary
from omop_dml.results.rows import ESTIMATE, METHOD, TASK
from omop_dml.results.verdicts import INCONCLUSIVE, NOT_EVALUATED
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.stats.estimands import DIFFERENCES, POPULATIONS
from omop_dml.stats.methods import METHODS
from omop_dml.stats.sample import ARM_NAMES

_PAIR, _SITE = "target_comparator_id", "database_id"
_RESULT = "rr ci_95_lb ci_95_ub p"
_COUNTS = """target_subjects comparator_subjects target_days comparator_days target_outcomes
    comparator_outcomes log_rr se_log_rr"""
_CALIBRATED = "calibrated_rr calibrated_ci_95_lb calibrated_ci_95_ub calibrated_p"
_LAST = f"calibrated_log_rr calibrated_se_log_rr target_estimator {_SITE}"
_MEANS = "target_mean_{0} comparator_mean_{0} std_diff_{0} std_diff_var_{0} balanced_{0}"
_BALANCE = f"""analysis_id covariate_id {_MEANS.format("before")} {_MEANS.format("after")}
    mean_before mean_after target_std_diff comparator_std_diff target_comparator_std_diff"""
_DAYS = "{0}_min_days {0}_p_10_days {0}_p_25_days {0}_median_days {0}_p_75_days {0}_p_90_days"
_DAYS += " {0}_max_days"
_SURVIVAL = "{0}_survival {0}_survival_lb {0}_survival_ub {0}_at_risk"
_OWNER = f"{_PAIR} outcome_id analysis_id"
COLUMNS = {
    "analysis": "analysis_id description definition",
    "attrition": f"""sequence_number description subjects exposure_id {_PAIR} analysis_id outcome_id
        {_SITE}""",
    "covariate": f"covariate_id covariate_name covariate_analysis_id analysis_id {_SITE}",
    "covariate_analysis": "covariate_analysis_id covariate_analysis_name analysis_id",
    "covariate_balance": f"{_SITE} {_PAIR} outcome_id {_BALANCE}",
    "diagnostics_summary": f"""analysis_id outcome_id max_sdm sdm_family_wise_min_p
        balance_diagnostic shared_max_sdm shared_sdm_family_wise_min_p shared_balance_diagnostic
        equipoise equipoise_diagnostic generalizability_max_sdm generalizability_diagnostic mdrr
        mdrr_diagnostic ease ease_diagnostic unblind_for_evidence_synthesis unblind {_PAIR} {_SITE}
        attrition_fraction attrition_diagnostic""",
    "follow_up_dist": f"""{_OWNER} {_DAYS.format("target")} {_DAYS.format("comparator")}
        target_min_date target_max_date comparator_min_date comparator_max_date {_SITE}""",
    "interaction_result": f"""analysis_id {_PAIR} outcome_id interaction_covariate_id {_RESULT}
        {_COUNTS} {_CALIBRATED} {_LAST}""",
    "kaplan_meier_dist": f"""time_day {_SURVIVAL.format("target")} {_SURVIVAL.format("comparator")}
        {_OWNER} {_SITE}""",
    "likelihood_profile": f"log_rr log_likelihood gradient {_OWNER} {_SITE}",
    "preference_score_dist": f"""analysis_id {_PAIR} {_SITE} preference_score target_density
        comparator_density""",
    "propensity_model": f"{_PAIR} analysis_id {_SITE} covariate_id coefficient",
    "result": f"""analysis_id {_PAIR} outcome_id {_RESULT} one_sided_p {_COUNTS} llr {_CALIBRATED}
        calibrated_one_sided_p {_LAST}""",
    "shared_covariate_balance": f"{_SITE} {_PAIR} {_BALANCE}",
    "target_comparator": f"target_id comparator_id nesting_cohort_id {_PAIR}",
    "target_comparator_outcome": f"outcome_id outcome_of_interest true_effect_size {_PAIR}",
}
_ESTIMATORS = {"everyone": "ate", "treated": "att", "overlap": "ato", "matched": "att"}
_DEFINITION = ("method", "learner", "estimand", "analysis")
_WEIGHTED_TO_EVERYONE = ("cox_iptw", "iptw", "stabilized_iptw")  # as the incidence curves are


def cohort_ids(bundle: Bundle) -> pd.DataFrame:
    """Those tables know cohorts only by number. A negative control's is its concept id."""
    study = bundle.study
    named = [("exposure", name) for name in sorted(study.exposures)]
    named += [("outcome", name) for name in sorted(study.outcomes)]
    named += [("indication", "indication")] if study.indication else []
    named += [("nesting", str(pair)) for pair in study.comparisons if pair.nesting]
    taken = set(study.negative_controls)
    free = (k for k in range(1, len(named) + len(taken) + 1) if k not in taken)
    rows = [(number, *one) for one, number in zip(named, free, strict=False)]
    rows += [(s.concepts[0], "outcome", name) for name, s in study.control_outcomes.items()]
    return pd.DataFrame(rows, columns=["cohort_id", "role", "name"])


def cohort_method_tables(bundle: Bundle) -> dict[str, pd.DataFrame]:
    """By file name. What we do not have, or may not send, is left missing."""
    rows = _numbered(bundle)
    analyses = rows[["analysis", "analysis_id"]].drop_duplicates()
    found = _definitions(bundle, rows) | _estimates(bundle, rows) | _populations(bundle, rows)
    found["covariate"] = bundle.covariates.assign(
        covariate_name=bundle.covariates.name,
        covariate_analysis_id=covariate_analysis_id(bundle.covariates.covariate_id),
    ).merge(analyses)
    used = set(found["covariate"].covariate_analysis_id)
    kinds = [
        (name, number, one.name or one.analysis.source + one.analysis.form.name.title())
        for name, analysis in bundle.study.every_analysis.items()
        for one in analysis.covariates.wanted()
        for number in one.ids
        if number == one.analysis.id or number in used
    ]
    columns = ["analysis", "covariate_analysis_id", "covariate_analysis_name"]
    found["covariate_analysis"] = pd.DataFrame(kinds, columns=columns).merge(analyses)
    return {
        f"cm_{name}": found.get(name, pd.DataFrame())
        .assign(**{_SITE: bundle.site})
        .reindex(columns=columns.split())
        for name, columns in COLUMNS.items()
    }


def _numbered(bundle: Bundle) -> pd.DataFrame:
    """One ratio for each method, with the ids."""
    study, rows = bundle.study, bundle.estimates
    rows = summary.main_estimands(rows[~rows.estimand.isin(DIFFERENCES)], TASK)
    ids = {(row.role, row.name): row.cohort_id for row in cohort_ids(bundle).itertuples()}
    # By name, as the order of a file's analyses is no part of its fingerprint.
    numbered = (
        (name, method, METHODS[method].learner_for(learner) if METHODS[method].needs or k else "")
        for name, analysis in sorted(study.every_analysis.items())
        for method in analysis.methods
        for k, learner in enumerate(analysis.learners)
    )
    analysis_ids = {key: number for number, key in enumerate(numbered, 1)}
    fingerprint, pairs = study.fingerprint, []
    for pair in study.pairs:
        nesting = ("nesting", str(pair)) if pair.nesting else ("indication", "indication")
        # Unlike the cohorts' own numbers, the pair's also differs between studies.
        pair_id = zlib.crc32(json.dumps([fingerprint, pair.target, pair.comparator]).encode()) >> 1
        exposure_ids = (ids["exposure", name] for name in (pair.target, pair.comparator))
        pairs.append((pair.target, pair.comparator, *exposure_ids, ids.get(nesting), pair_id))
    columns = ["target", "comparator", "target_id", "comparator_id", "nesting_cohort_id", _PAIR]
    rows = rows.merge(pd.DataFrame(pairs, columns=columns).astype({"nesting_cohort_id": "Int64"}))
    return rows.assign(
        analysis_id=[analysis_ids[r.analysis, r.method, r.learner] for r in rows.itertuples()],
        outcome_id=[ids["outcome", name] for name in rows.outcome],
    )


def _definitions(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    analyses = rows.drop_duplicates("analysis_id")
    about = {"software": "omop-dml", "studyFingerprint": bundle.study.fingerprint}
    described = [
        (
            row.analysis_id,
            (f"{row.analysis}, " if bundle.study.names_analyses else "")
            + f"{summary.method_label(row)}: {row.estimand}",
            json.dumps(about | {key: getattr(row, key) for key in _DEFINITION}),
        )
        for row in analyses.itertuples()
    ]
    outcomes = rows.drop_duplicates([_PAIR, "outcome_id"])
    return {
        "analysis": pd.DataFrame(described, columns=COLUMNS["analysis"].split()),
        "target_comparator": rows.drop_duplicates(_PAIR),
        "target_comparator_outcome": outcomes.assign(
            outcome_of_interest=1 - outcomes.negative_control,
            true_effect_size=np.where(outcomes.negative_control, 1, np.nan),
        ),
    }


def _estimates(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    result = rows.assign(
        target_estimator=[_ESTIMATORS[POPULATIONS[label].among] for label in rows.population]
    )
    for prefix in "", "calibrated_":
        estimate, se = rows[f"{prefix}estimate"], rows[f"{prefix}se"]
        figures = {"log_rr": estimate, "se_log_rr": se, "rr": np.exp(estimate)}
        figures |= {"one_sided_p": ndtr(-estimate / se)}
        for theirs, ours in ("lb", "lower"), ("ub", "upper"):
            figures[f"ci_95_{theirs}"] = np.exp(rows[f"{prefix}ci_{ours}"])
        result = result.assign(**{prefix + name: values for name, values in figures.items()})
    unknown = ("shared_balance_diagnostic", "generalizability_diagnostic", "attrition_diagnostic")
    verdicts = rows.assign(
        unblind=1 * rows.unblind,
        unblind_for_evidence_synthesis=1 * ((rows.status != FAILED) & (rows.curve != "")),
        **dict.fromkeys(unknown, NOT_EVALUATED),
        # CohortMethod has no word for it.
        **rows.filter(like="_diagnostic").replace(INCONCLUSIVE, NOT_EVALUATED),
    )
    profiles = bundle.curves.merge(rows[[*ESTIMATE, *_OWNER.split()]])
    return {
        "result": result,
        "diagnostics_summary": verdicts,
        "likelihood_profile": profiles.rename(columns={"effect": "log_rr"}),
    }


def _populations(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    owners = rows[[*METHOD, *_OWNER.split(), "target_id", "comparator_id"]]
    steps = bundle.attrition.merge(owners).rename(columns={"step": "sequence_number"})
    attrition = pd.concat(
        steps.assign(subjects=steps[f"{arm}_subjects"], exposure_id=steps[f"{arm}_id"])
        for arm in reversed(ARM_NAMES)
    )
    balance = bundle.balance.merge(owners)
    for when in "before", "after":
        smd = balance[f"smd_{when}"]
        within = (smd.abs() < bundle.study.diagnostics.max_smd).astype("Int64").mask(smd.isna())
        balance = balance.assign(**{f"std_diff_{when}": smd, f"balanced_{when}": within})

    scores = bundle.preference.merge(owners[owners.learner != ""])
    bins = bundle.preference.score.nunique()
    densities = {f"{arm}_density": bins * scores[f"{arm}_share"].clip(0) for arm in ARM_NAMES}
    curves = bundle.incidence.assign(survival=1 - bundle.incidence.risk.mask(lambda risk: risk < 0))
    arms = [
        curves[curves.arm == arm]
        .set_index([*TASK, "day"])[["survival", "at_risk"]]
        .add_prefix(f"{arm}_")
        for arm in ARM_NAMES
    ]
    survival = pd.concat(arms, axis=1).reset_index().rename(columns={"day": "time_day"})
    return {
        "attrition": attrition,
        "covariate_balance": balance,
        "shared_covariate_balance": balance,
        "preference_score_dist": scores.assign(preference_score=scores.score, **densities),
        "kaplan_meier_dist": survival.merge(owners[owners.method.isin(_WEIGHTED_TO_EVERYONE)]),
    }
