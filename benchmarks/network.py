"""Bias and coverage of pooled estimates, through run, export and pool, in networks of ten sites.

The synthetic hospital's null outcomes are thinned, and by more in one arm. That makes them rare,
with a known ratio, and leaves them confounded.
"""

import argparse
import logging
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from intervals import EXAMPLE
from joblib import cpu_count

import omop_dml as od
from omop_dml.results.summary import of_interest
from omop_dml.synth.vocabulary import NULL_OUTCOMES

OUTCOMES = {str(concept): {"concepts": [concept]} for concept in NULL_OUTCOMES[:24]}
STUDY = EXAMPLE.model_copy(
    update={
        "outcomes": OUTCOMES,
        "negative_controls": [],
        "methods": ["offset_dml", "aipw", "cox_iptw"],
    }
)
# The sites' sizes, the share of the reference's events that is kept, and the outcomes' ratios.
SETTINGS = {
    "rare": (np.geomspace(400, 4000, 10), 0.12, np.resize([0.5, 1, 2], len(OUTCOMES))),
    "tiny": (np.geomspace(150, 800, 10), 1, np.ones(len(OUTCOMES))),
}
EXPORTS = {
    "default": {},
    "exact counts": {"exact_counts": True},
    "exact curves": {"exact_curves": True},
}


def run_site(persons, seed, kept, ratios):
    hospital = od.make_hospital(int(persons), seed)
    records = hospital.tables["condition_occurrence"]
    ratio = records.condition_concept_id.map(dict(zip(map(int, OUTCOMES), ratios, strict=True)))
    on_target = hospital._patients.drug[records.person_id - 1] > 0
    chance = (kept * ratio**on_target).where(ratio.notna(), 1)
    records = records[np.random.default_rng(seed).random(len(records)) < chance]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cdm.duckdb")
        od.write_cdm(path, hospital.tables | {"condition_occurrence": records})
        with od.connect(path) as cdm:
            results = od.run_study(cdm, STUDY, n_jobs=1)
    return replace(results, balance=results.balance[:0])  # pooled balance is not judged here


def pool_sites(sites, ratios):
    truth, found = dict(zip(OUTCOMES, np.log(ratios), strict=True)), []
    bundles = {
        name: [od.make_bundle(one, f"site {k}", **options) for k, one in enumerate(sites)]
        for name, options in EXPORTS.items()
    }
    bundles["estimates alone"] = [
        replace(one, estimates=one.estimates.assign(curve=lambda e: e.curve.where(e.se > 0, "")))
        for one in bundles["default"]
    ]
    own = of_interest(pd.concat(one.estimates for one in sites).reset_index(drop=True))
    shares = pd.DataFrame(
        {
            "no_events": own[["target_outcomes", "comparator_outcomes"]].min(axis=1) == 0,
            "masked": own[["target_outcomes", "comparator_outcomes"]].min(axis=1).between(1, 7),
        }
    ).mean()
    for name, chosen in bundles.items():
        rows = of_interest(od.pool(chosen).estimates)
        found.append(rows.assign(sent=name, truth=rows.outcome.map(truth), **shares))
    return pd.concat(found)


def replicate(setting, number):
    logging.disable(logging.WARNING)
    sizes, kept, ratios = SETTINGS[setting]
    sites = [run_site(n, 5000 + 10 * number + k, kept, ratios) for k, n in enumerate(sizes)]
    return pool_sites(sites, ratios)


def summary(rows):
    print(rows[["no_events", "masked"]].mean().round(2).to_string())
    rows = rows.assign(
        error=rows.estimate - rows.truth,
        covered=rows.truth.between(rows.ci_lower, rows.ci_upper).where(rows.status == "ok"),
    )
    table = rows.groupby(["sent", "method", "model"], sort=False).agg(
        estimates=("estimate", "count"),
        of=("estimate", "size"),
        sites=("sites", "mean"),
        median_error=("error", "median"),
        se=("se", "median"),
        coverage=("covered", "mean"),
    )
    fixed = rows[rows.model == "fixed"]
    by_target = fixed.pivot_table("error", ["sent", "method"], "target", "median", sort=False)
    return "\n".join(one.astype(float).round(3).to_string() for one in (table, by_target))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=6)
    numbers = range(parser.parse_args().networks)
    with ProcessPoolExecutor(cpu_count()) as pool:
        for setting in SETTINGS:
            print(setting)
            print(summary(pd.concat(pool.map(partial(replicate, setting), numbers))), flush=True)
