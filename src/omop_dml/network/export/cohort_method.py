"""A bundle as CohortMethod's result tables. They hold ratios, and nothing that it does not."""

import json

import numpy as np
import pandas as pd
from scipy.special import ndtr

from omop_dml.network.bundle import FAILED, Bundle
from omop_dml.network.export.cohort_method_populations import population_tables
from omop_dml.network.export.ohdsi_ids import PAIR, analysis_ids, cohort_ids, pair_ids
from omop_dml.results import summary
from omop_dml.results.interaction import with_interactions
from omop_dml.results.rows import COMPARISON, ESTIMATE, METHOD, TASK
from omop_dml.results.verdicts import INCONCLUSIVE, NOT_EVALUATED, PASS
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.strategus.analyses import SEX_COVARIATES
from omop_dml.stats.effect import Z_95
from omop_dml.stats.estimands import DIFFERENCES, POPULATIONS
from omop_dml.stats.sample import ARM_NAMES

_SITE = "database_id"
LONGEST_FOLLOW_UP, LARGEST_INTEGER = 40_000, 2**31 - 1  # the first is in days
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
_OWNER = f"{PAIR} outcome_id analysis_id"
COLUMNS = {
    "analysis": "analysis_id description definition",
    "attrition": f"""sequence_number description subjects exposure_id {PAIR} analysis_id outcome_id
        {_SITE}""",
    "covariate": f"covariate_id covariate_name covariate_analysis_id analysis_id {_SITE}",
    "covariate_analysis": "covariate_analysis_id covariate_analysis_name analysis_id",
    "covariate_balance": f"{_SITE} {PAIR} outcome_id {_BALANCE}",
    "diagnostics_summary": f"""analysis_id outcome_id max_sdm sdm_family_wise_min_p
        balance_diagnostic shared_max_sdm shared_sdm_family_wise_min_p shared_balance_diagnostic
        equipoise equipoise_diagnostic generalizability_max_sdm generalizability_diagnostic mdrr
        mdrr_diagnostic ease ease_diagnostic unblind_for_evidence_synthesis unblind {PAIR} {_SITE}
        attrition_fraction attrition_diagnostic""",
    "follow_up_dist": f"""{_OWNER} {_DAYS.format("target")} {_DAYS.format("comparator")}
        target_min_date target_max_date comparator_min_date comparator_max_date {_SITE}""",
    "interaction_result": f"""analysis_id {PAIR} outcome_id interaction_covariate_id {_RESULT}
        {_COUNTS} {_CALIBRATED} {_LAST}""",
    "kaplan_meier_dist": f"""time_day {_SURVIVAL.format("target")} {_SURVIVAL.format("comparator")}
        {_OWNER} {_SITE}""",
    "likelihood_profile": f"log_rr log_likelihood gradient {_OWNER} {_SITE}",
    "preference_score_dist": f"""analysis_id {PAIR} {_SITE} preference_score target_density
        comparator_density""",
    "propensity_model": f"{PAIR} analysis_id {_SITE} covariate_id coefficient",
    "result": f"""analysis_id {PAIR} outcome_id {_RESULT} one_sided_p {_COUNTS} llr {_CALIBRATED}
        calibrated_one_sided_p {_LAST}""",
    "shared_covariate_balance": f"{_SITE} {PAIR} {_BALANCE}",
    "target_comparator": f"target_id comparator_id nesting_cohort_id {PAIR}",
    "target_comparator_outcome": f"outcome_id outcome_of_interest true_effect_size {PAIR}",
}
_ESTIMATORS = {"everyone": "ate", "treated": "att", "overlap": "ato", "matched": "att"}
_CONTEXT = ("target_id", "comparator_id", "target_subjects", "comparator_subjects")
_DEFINITION = ("method", "learner", "estimand", "analysis")


def cohort_method_tables(bundle: Bundle) -> dict[str, pd.DataFrame]:
    """By file name. What we do not have, or may not send, is left missing."""
    rows = _numbered(bundle)
    analyses = rows[["analysis", "analysis_id"]].drop_duplicates()
    found = (
        _definitions(bundle, rows)
        | _estimates(bundle, rows)
        | population_tables(bundle, rows[[*METHOD, *_OWNER.split(), *_CONTEXT]])
    )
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
    outcomes = cohort_ids(study).query("role == 'outcome'").set_index("name").cohort_id
    rows = rows.merge(pair_ids(study)).merge(analysis_ids(study))
    return rows.assign(outcome_id=rows.outcome.map(outcomes))


def _definitions(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    analyses = rows.drop_duplicates("analysis_id")
    about = {"software": "omop-dml", "studyFingerprint": bundle.study.fingerprint}
    described = []
    for row in analyses.itertuples():
        label = f"{row.analysis}, " if bundle.study.names_analyses else ""
        label += f"{summary.method_label(row)}: {row.estimand}"
        if (protocol := bundle.study.protocol_of(row.analysis)) and protocol.id == row.analysis_id:
            label = protocol.description or label
        definition = about | {key: getattr(row, key) for key in _DEFINITION}
        described.append((row.analysis_id, label, json.dumps(definition)))
    outcomes = rows.drop_duplicates([PAIR, "outcome_id"])
    return {
        "analysis": pd.DataFrame(described, columns=COLUMNS["analysis"].split()),
        "target_comparator": rows.drop_duplicates(PAIR),
        "target_comparator_outcome": outcomes.assign(
            outcome_of_interest=1 - outcomes.negative_control,
            true_effect_size=np.where(outcomes.negative_control, 1, np.nan),
        ),
    }


def _with_ratios(rows: pd.DataFrame, prefix: str = "") -> pd.DataFrame:
    estimate, se = rows[f"{prefix}estimate"], rows[f"{prefix}se"]
    figures = {"log_rr": estimate, "se_log_rr": se, "rr": np.exp(estimate)}
    figures |= {"one_sided_p": ndtr(-estimate / se)}
    for theirs, ours in ("lb", "lower"), ("ub", "upper"):
        figures[f"ci_95_{theirs}"] = np.exp(rows[f"{prefix}ci_{ours}"])
    return rows.assign(**{prefix + name: values for name, values in figures.items()})


def _estimates(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    estimators = [_ESTIMATORS[POPULATIONS[label].among] for label in rows.population]
    result = _with_ratios(_with_ratios(rows.assign(target_estimator=estimators)), "calibrated_")
    for arm in ARM_NAMES:  # these columns are required, and a bound is all that may be said
        persons = result[f"{arm}_entries"].fillna(result[f"{arm}_subjects"])
        for name, bound in (
            ("outcomes", abs(persons) + 1),
            ("days", abs(persons) * LONGEST_FOLLOW_UP),
        ):
            bound = -bound.clip(upper=LARGEST_INTEGER) * (persons != 0)
            result[f"{arm}_{name}"] = result[f"{arm}_{name}"].fillna(bound)
    profiles = bundle.curves.merge(rows[[*ESTIMATE, *_OWNER.split()]])
    at_no_effect = profiles.loc[
        profiles.effect.abs().groupby([profiles[k] for k in ESTIMATE]).idxmin()
    ]
    at_no_effect = at_no_effect[ESTIMATE].assign(llr=abs(at_no_effect.log_likelihood))
    result = result.merge(at_no_effect, "left")
    return {
        "result": result.assign(llr=result.llr.where(result.estimate.notna())),
        "interaction_result": _interactions(bundle, result),
        "diagnostics_summary": _verdicts(bundle, rows),
        "likelihood_profile": profiles.rename(columns={"effect": "log_rr"}),
    }


def _interactions(bundle: Bundle, result: pd.DataFrame) -> pd.DataFrame:
    """CohortMethod knows a subgroup by a covariate, and only sex is both."""
    study = bundle.study
    ids = {
        name: covariate
        for name, rules in study.subgroups.items()
        for covariate, sex in SEX_COVARIATES.items()
        if rules.model_dump(exclude_defaults=True) == {"sex": sex}
    }
    rows = with_interactions(bundle.heterogeneity, study.other_sides).dropna(
        subset="interaction_se"
    )
    rows = rows.assign(interaction_covariate_id=rows.subgroup.map(ids).astype("Int64"))
    rows = rows.dropna(subset="interaction_covariate_id")
    estimate, se = rows.interaction_estimate, rows.interaction_se
    rows = rows[[*ESTIMATE, "interaction_covariate_id"]].assign(
        estimate=estimate,
        se=se,
        ci_lower=estimate - Z_95 * se,
        ci_upper=estimate + Z_95 * se,
        p=rows.interaction_p,
    )
    owners = result.filter(regex="_(id|subjects|days|outcomes|estimator)$").join(result[ESTIMATE])
    return _with_ratios(rows.drop_duplicates([*ESTIMATE, "interaction_covariate_id"])).merge(owners)


def _verdicts(bundle: Bundle, rows: pd.DataFrame) -> pd.DataFrame:
    """The largest SMDs are those of the balance that leaves."""
    smds = bundle.balance.assign(max_sdm=bundle.balance.smd_after.abs())
    of_pair = [*COMPARISON, "method", "learner"]
    largest = smds.groupby(of_pair, as_index=False).max_sdm.max()
    rows = rows.merge(largest, "left")
    # CohortMethod has no word for it, and its power goes by the counts alone.
    verdicts = rows.filter(like="_diagnostic").replace({"mdrr_diagnostic": {INCONCLUSIVE: PASS}})
    return rows.assign(
        unblind=1 * rows.unblind,
        unblind_for_evidence_synthesis=1 * ((rows.status != FAILED) & (rows.curve != "")),
        shared_max_sdm=rows.max_sdm,
        attrition_diagnostic=NOT_EVALUATED,
        **verdicts.replace(INCONCLUSIVE, NOT_EVALUATED),
    )
