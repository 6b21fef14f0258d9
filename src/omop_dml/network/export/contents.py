"""The page that tells a privacy officer what a bundle holds."""

import re
from collections.abc import Mapping

import pandas as pd

from omop_dml.network.bundle import COUNTS, FAILED, MASKED, OF_BOUNDS, OF_COUNTS, Bundle
from omop_dml.report.html import render

TABLES = {
    "estimates": "One row for each analysis, pair of drugs, outcome and statistical method.",
    "curves": "How well each possible size of effect fits this site's data, for pooling.",
    "attrition": "How many persons were left after each of the study's rules.",
    "balance": "The share of persons on each drug who have each characteristic.",
    "covariates": "The names of those characteristics, from the site's vocabulary.",
    "preference": "The share of persons on each drug, by how likely they were to be given it.",
    "incidence": "The share of persons who had had the outcome, on a few round days.",
    "concepts": "The study's codes, with their names in the site's vocabulary.",
    "heterogeneity": "The same as estimates, within each of the study's subgroups.",
    "cohort_ids": "The numbers by which the cm_ files know the study's drugs and outcomes.",
}
# The first pattern that matches a column's whole name says what it holds.
_MEANINGS = {
    "analysis|subgroup|target|comparator|outcome|arm|role|concept_set|given|excluded": (
        "From the study's file"
    ),
    "method|learner|estimand|population|unit|negative_control": "What was estimated, and how",
    "(calibrated_)?(estimate|se|ci_lower|ci_upper|p)": "The effect and its uncertainty",
    ".*_subjects": "Counts of persons, masked",
    ".*_outcomes": "Counts of persons with the outcome, masked",
    ".*_days": "Days of follow-up in all, from their average to two figures",
    "status|curve|unblind|.*_diagnostic": "Whether the estimate is given, and if not, why",
    "equipoise|mdrr|ease|effective_sample_size": "Checks, rounded or from the figures shown",
    "risk_score_smd.*|propensity_smd": "The drugs' difference in a score, to two decimals",
    "effect|log_likelihood|gradient": "A point of a curve",
    "step|description": "The rule",
    ".*_mean_.*|.*_share|risk|at_risk": "Shares, averages and counts, masked and rounded",
    "smd_.*": "The difference between the drugs, from those rounded figures",
    "score|day": "A fixed band of scores, or a round number of days from the start of treatment",
    "name|concept_name|.*_id": "The name or number of a code or cohort, and never of a person",
}


def render_contents(
    bundle: Bundle, tables: Mapping[str, pd.DataFrame], digests: Mapping[str, str]
) -> str:
    estimates = bundle.estimates
    counts = pd.concat(
        [estimates[COUNTS].stack(), bundle.attrition.filter(like="_subjects").stack()]
    ).dropna()
    return render(
        "contents.html",
        bundle=bundle,
        study=bundle.study,
        tables=tables,
        digests=digests,
        purposes=TABLES,
        columns={name: _described(tables[name]) for name in TABLES},
        masked_counts=(counts < 0).sum(),
        shown_counts=counts[counts > 0],
        statuses={name: (estimates.status == name).sum() for name in ("ok", MASKED, FAILED)},
        curves={name: (estimates.curve == name).sum() for name in (OF_BOUNDS, OF_COUNTS)},
    )


def _described(frame: pd.DataFrame) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column in frame:
        meaning = next(text for names, text in _MEANINGS.items() if re.fullmatch(names, column))
        found.setdefault(meaning, []).append(column)
    return found
