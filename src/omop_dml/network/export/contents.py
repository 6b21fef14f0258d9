"""The page that tells a privacy officer what a bundle holds."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from datetime import date
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from omop_dml.network.bundle import COUNTS, FAILED, MASKED, OF_BOUNDS, OF_COUNTS, Bundle
from omop_dml.network.export.masking import Mask
from omop_dml.report.html import render
from omop_dml.results.rows import TASK
from omop_dml.results.summary import count_words
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.study import Study
from omop_dml.stats.methods import METHOD_NAMES

TABLES = {
    "estimates": "One row for each analysis, pair of drugs, outcome and statistical method.",
    "curves": "How well each possible size of effect fits this site's data, for pooling.",
    "attrition": "How many persons were left after each of the study's rules.",
    "balance": "The share of persons on each drug who have each characteristic.",
    "covariates": "The names of those characteristics, from the site's vocabulary.",
    "preference": "The share of persons on each drug, by how likely they were to be given it.",
    "incidence": "The share of persons who had had the outcome, on a few round days.",
    "follow_up": "Centiles of the days of follow-up, and of the year of starting, on each drug.",
    "time_course": "Risks by a few round days, and how the drugs differ between those days.",
    "propensity_model": "How strongly some common characteristics go with the choice of drug.",
    "concepts": "The study's codes, with their names in the site's vocabulary.",
    "heterogeneity": "The same as estimates, within each of the study's subgroups.",
    "cohort_ids": "The numbers by which the cm_ files know the study's drugs and outcomes.",
}
# The first pattern that matches a column's whole name says what it holds.
_MEANINGS = {
    "analysis|subgroup|target|comparator|outcome|arm|role|concept_set|given|excluded": (
        "From the study's file"
    ),
    "method|learner|estimand|measure|population|unit|negative_control": "What was estimated",
    "(calibrated_)?(estimate|se|ci_lower|ci_upper|p)": "The effect and its uncertainty",
    ".*_subjects": "Counts of persons",
    ".*_entries": "Counts of starts of treatment, of which some studies allow a person several",
    ".*_outcomes": "Counts of those with the outcome",
    ".*_days": "Days of follow-up in all, from their average to two figures",
    "centile|days|index_year": "A centile with many persons beyond it, to two figures or a year",
    "coefficient": "A coefficient of the model of treatment, to one figure",
    "status|curve|unblind|own_.*|.*_diagnostic": "Whether the estimate is given, or why not",
    "equipoise|mdrr|ease|effective_sample_size": "Checks, rounded or from the figures shown",
    "risk_score_smd.*|propensity_smd": "The drugs' difference in a score, to two decimals",
    "effect|log_likelihood|gradient": "A point of a curve",
    "step|description": "The rule",
    "label|source|start_day|is_share": "What a characteristic is, in short",
    ".*_mean_.*|.*_share|risk|at_risk": "Shares, averages and counts, masked and rounded",
    ".*_sd_.*": "The spread of an age or a score, to two figures",
    ".*_value|.*_se": "A drug's risk or days lost, and its error, from the rounded counts",
    "smd_.*": "The difference between the drugs, from those rounded figures",
    "score|(first_|last_)?day": "A fixed band of scores, or a round day after the start",
    "name|concept_name|.*_id": "The name or number of a code or cohort, and never of a person",
}
_STATUSES = {
    "ok": "Given",
    MASKED: "Kept back because of a masked count",
    FAILED: "Kept back because they failed a check of validity",
    "no_events": "Not made, as a drug's users had no event",
}
# By hundreds of the covariate analysis's id.
_KINDS = (
    "age, sex, race, ethnicity, year and month of starting, and length of history",
    *("diagnoses", "diagnoses", "drugs", "drugs", "procedures", "devices"),
    *("measurements and ranks of their values", "observations"),
    "visits, counts of records or risk scores",
)
_LABEL = re.compile(rb"(?<=<!--label-->).*(?=<!--/label-->)")


def render_contents(
    bundle: Bundle, tables: Mapping[str, pd.DataFrame], digests: Mapping[str, str]
) -> str:
    estimates = bundle.estimates
    counts = pd.concat(
        [estimates[COUNTS].stack(), bundle.attrition.filter(like="_subjects").stack()]
    ).dropna()
    statuses = {words: (estimates.status == name).sum() for name, words in _STATUSES.items()}
    statuses["Not made, for another reason"] = len(estimates) - sum(statuses.values())
    persons: dict[str, int] = {}
    for row in (
        bundle.attrition.query("method == ''").drop_duplicates(TASK, keep="last").itertuples()
    ):
        for drug, count in (
            (row.target, row.target_subjects),
            (row.comparator, row.comparator_subjects),
        ):
            persons[drug] = max(persons.get(drug, 0), count, key=abs)
    kinds = covariate_analysis_id(bundle.covariates.covariate_id).unique() // 100
    return render(
        "contents.html",
        bundle=bundle,
        count_words=count_words,
        study=bundle.study,
        mask=Mask.of_bundle(bundle),
        tables=tables,
        digests=digests,
        purposes=TABLES,
        columns={name: _described(tables[name]) for name in TABLES},
        persons=persons,
        kinds=list(dict.fromkeys(_KINDS[k] for k in sorted(kinds))),
        typed=_typed(bundle.study),
        names=sorted(
            {*bundle.concepts.concept_name, *bundle.covariates.name, *estimates.unit} - {""}
        ),
        masked_counts=(counts < 0).sum(),
        shown_counts=counts[counts >= 0],
        statuses=statuses,
        curves={name: (estimates.curve == name).sum() for name in (OF_BOUNDS, OF_COUNTS)},
    )


def with_label(contents: str, zip_name: str, digest: str) -> str:
    """For the copy beside the zip. The one inside cannot know these, and leaves with neither."""
    today = date.today()
    label = (
        f"<p>This page is about <b>{escape(' '.join(zip_name.split()))}</b>, made on {today.day} "
        f"{today:%B %Y}. Its SHA-256 is <code>{digest}</code>.</p>"
    )
    return contents.replace("<!--label-->", f"<!--label-->{label}", 1)


def digest_without_label(page: Path) -> str:
    return hashlib.sha256(_LABEL.sub(b"", page.read_bytes(), 1)).hexdigest()


def _typed(study: Study) -> list[str]:
    """Every text in it that is no word of ours, such as a name or the name of a table."""
    ours = {*_texts(Study.model_json_schema()), *METHOD_NAMES}
    named = (*study.exposures, *study.outcomes, *study.controls, *study.subgroups, *study.analyses)
    texts = (text for text in _texts(study.written_out()) if text not in ours)
    return [text for text in dict.fromkeys([*named, *texts]) if not text.isdecimal()]


def _texts(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, dict | list):
        for item in content.items() if isinstance(content, dict) else content:
            yield from _texts(list(item) if isinstance(item, tuple) else item)


def _described(frame: pd.DataFrame) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column in frame:
        meaning = next(text for names, text in _MEANINGS.items() if re.fullmatch(names, column))
        found.setdefault(meaning, []).append(column)
    return found
