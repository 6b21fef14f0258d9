"""What earlier releases stored, as this one has it."""

import math
import re
from dataclasses import MISSING, fields
from typing import Any

import pandas as pd

from omop_dml.documents import NO_FILES
from omop_dml.results.interaction import with_interactions
from omop_dml.results.rows import ESTIMATE, IDS, SDS, Columns, EstimateRow
from omop_dml.results.tables import COLUMNS, table
from omop_dml.results.verdicts import NOT_EVALUATED, OPTIONAL
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import MAIN
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.study import Study
from omop_dml.stats.estimands import POPULATIONS
from omop_dml.stats.sample import ARM_NAMES

Content = dict[str, Any]
# Up to 0.4.0 a stored study relied on its release's defaults, and its fingerprint left them out.
_DEFAULTS_OF_0_4: Content = {
    "methods": ["offset_dml", "aipw", "iptw"],
    "learners": ["lasso"],
    "cross_fitting": {"folds": 5, "repeats": 1},
    "weighting": {"trim": 0.0, "max_weight": None},
    "matching": {"caliper": 0.2},
    "stratification": {"strata": 10},
    "seed": 0,
    "population": {"prior_observation_days": 365, "common_period": True}
    | {"in_both_arms": "keep_first", "prior_outcome": {"exclude": True, "lookback_days": None}}
    | dict.fromkeys(["min_age", "max_age", "first_index_date", "last_index_date"]),
    "follow_up": {"start_day": 1, "horizon_days": 365, "risk_window": "intention_to_treat"}
    | dict.fromkeys(["gap_days", "grace_days", "censor_at_switch"]),
    "covariates": {
        "preset": "ever",
        "domains": ["Condition", "Drug", "Procedure", "Measurement", "Observation", "Device"],
        "exclude": [],
    },
    "diagnostics": {
        **{"max_smd": 0.1, "balance_alpha": 0.05, "min_equipoise": 0.2, "max_mdrr": 10.0},
        **{"max_ease": 0.25, "min_effective_sample_size": 10.0, "min_model_fit": -0.1},
        **{"max_i_squared": 0.4, "max_tau": 0.6931},
    },
}
_GAP_DAYS_OF_0_4 = 30
_SINCE_0_6: Content = {
    **dict.fromkeys(["risk_score_smd", "risk_score_smd_before", "risk_score_p"]),
    **dict.fromkeys(["propensity_smd", "propensity_p", "equipoise_lower", "ease_upper"]),
    **dict.fromkeys([*IDS, "target_possible_days", "comparator_possible_days"]),
    **dict.fromkeys(OPTIONAL.values()),
    **{f"{name}_diagnostic": NOT_EVALUATED for name in OPTIONAL},
    **dict.fromkeys(["target_mean_of_persons", "comparator_mean_of_persons", *SDS]),
    "own_checks_failed": "",
}
# Before 0.6.0 a person had one entry in an arm.
_SAME_AS = {
    f"{arm}_{later}": f"{arm}_{earlier}"
    for later, earlier in (("entries", "subjects"), ("cases", "outcomes"))
    for arm in ARM_NAMES
}
_OF_A_STEP = {"method": "", "learner": ""}
_VALUED_ANALYSES = (2, 901, 902, 903, 904)  # age, and the four risk scores
_LONG_NAME = re.compile(
    r"(?P<source>.*?) (?:during )?(?:any time prior|day (?P<start_day>-?\d+)) through .*? index: "
    r"(?P<label>.*)",
    re.DOTALL,
)


def study_of_0_4(stored: Content) -> Study:
    """With all that it left to a default as that release had it."""
    content = _DEFAULTS_OF_0_4 | stored
    for key, defaults in _DEFAULTS_OF_0_4.items():
        if isinstance(defaults, dict):
            content[key] = defaults | content[key]
    window = content["follow_up"]
    if window["risk_window"] == "on_treatment" and window["gap_days"] is None:
        window["gap_days"] = _GAP_DAYS_OF_0_4
    return Study.model_validate(content, context=NO_FILES)


def with_earlier_defaults(study: Study) -> Study:
    """What a study file meant before 0.6.0, where it names no preset and no learner."""
    covariates = {key: getattr(study.covariates, key) for key in study.covariates.model_fields_set}
    earlier: Content = {"covariates": {"preset": "ever"} | covariates}
    if "learners" not in study.model_fields_set:
        earlier["learners"] = _DEFAULTS_OF_0_4["learners"]
    if study.follow_up.on_treatment and study.follow_up.extend_cohorts is None:
        earlier["follow_up"] = study.follow_up.changed({"extend_cohorts": True})
    return study.model_copy(update=earlier)


def fingerprint_of_0_4(stored: Content) -> str:
    """The one that that release gave it, by which an edit shows."""
    study = Study.model_validate(stored, context=NO_FILES)
    content = study.model_dump(mode="json", exclude_defaults=True, exclude=set(_DEFAULTS_OF_0_4))
    for key, default in _DEFAULTS_OF_0_4.items():
        if not isinstance(default, dict):
            content |= {} if stored[key] == default else {key: stored[key]}
            continue
        changed = {k: value for k, value in stored[key].items() if value != default.get(k)}
        if key == "covariates" and (settings := study.covariates.feature_extraction):
            changed["feature_extraction"] = settings.model_dump(mode="json", exclude_defaults=True)
        content |= {key: changed} if changed else {}
    return fingerprint.digest(content)


def tables_of_format(version: int, stored: dict[str, pd.DataFrame], study: Study) -> Content:
    """Of a results folder from before there were analyses."""
    tables = {name: rows.assign(analysis=MAIN) for name, rows in stored.items()}
    if version == 1:
        tables["estimates"] = _estimates_of_format_1(tables["estimates"])
        return tables
    tables["heterogeneity"] = _heterogeneity(tables["heterogeneity"], tables["estimates"], study)
    tables["covariate_ref"] = covariate_ref(pd.concat([tables["balance"], tables["predictors"]]))
    return tables


def with_later_columns(rows: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """Those that came with 0.6.0 are empty, unless they follow from others."""
    later = _SINCE_0_6 | (_OF_A_STEP if "step" in columns else {})
    later |= {name: rows[same] for name, same in _SAME_AS.items() if same in rows}
    added = {name: value for name, value in later.items() if name in columns and name not in rows}
    rows = rows.assign(**added).astype({name: columns[name] for name in added})
    return rows[[name for name in columns if name in rows]] if added else rows


def with_plain_populations(rows: pd.DataFrame) -> pd.DataFrame:
    """Pooling used to list a population's changes in the order in which the sites had them."""
    if "population" not in rows:
        return rows
    by_words = {frozenset(label.split(", ")): label for label in POPULATIONS}
    return rows.assign(population=[by_words[frozenset(x.split(", "))] for x in rows.population])


def _with_defaults(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    defaults = {field.name: field.default for field in fields(EstimateRow)}
    added = {
        column: _nothing(kind) if defaults[column] is MISSING else defaults[column]
        for column, kind in COLUMNS[name].items()
        if column not in rows
    }
    return rows.assign(**added)


def _nothing(kind: type) -> Any:
    return math.nan if kind is float else kind()


def _estimates_of_format_1(stored: pd.DataFrame) -> pd.DataFrame:
    """It had only the lasso, effects for everyone, and no diagnostics."""
    learner = stored.method.map(lambda method: "" if method == "crude" else "lasso")
    rows = stored.assign(learner=learner, population="everyone")
    return table("estimates", _with_defaults(rows, "estimates"))


def _heterogeneity(stored: pd.DataFrame, estimates: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Its rows had no diagnostics, and were withheld with their overall estimate."""
    rows = _with_defaults(stored, "heterogeneity")
    rows["unblind"] = rows[ESTIMATE].merge(estimates, "left").unblind
    return table("heterogeneity", with_interactions(rows, study.other_sides))


def covariate_ref(named: pd.DataFrame) -> pd.DataFrame:
    """Only its long name said what a covariate was."""
    rows = named[["analysis", "covariate_id", "name"]].drop_duplicates(ignore_index=True)
    parts = rows.name.str.extract(_LONG_NAME)
    source = parts.source.str.replace(r"_occurrence|_exposure| \(\w+\)", "", regex=True)
    is_value = covariate_analysis_id(rows.covariate_id).isin(_VALUED_ANALYSES)
    is_value |= (rows.covariate_id == 0) & rows.name.str.endswith(" at baseline")
    rows = rows.assign(
        label=parts.label.where(parts.label.notna(), rows.name),
        source=source.str.replace("_", " ").fillna(""),
        start_day=parts.start_day.astype(float),
        is_share=~is_value,
    )
    return table("covariate_ref", rows)
