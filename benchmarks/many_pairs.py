"""A study of 6 pairs, 3 analyses and 60 outcomes through run, export and pool, on two hospitals."""

import argparse
import json
import tempfile
from itertools import combinations
from pathlib import Path

import duckdb
from timings import command

from omop_dml.synth.vocabulary import DRUGS, GI_BLEED, NULL_OUTCOMES

N_OUTCOMES = 60
PAIRS = [{"target": b, "comparator": a} for a, b in combinations(DRUGS, 2)]
ANALYSES = {
    "one year": {},
    "half a year": {"follow_up": {"horizon_days": 180}},
    "on treatment": {
        "follow_up": {"risk_window": "on_treatment", "horizon_days": None},
        "methods": ["hazard_dml", "cox_iptw"],
    },
}


def outcomes_of(db):
    """The planted one, and fairly common conditions."""
    query = """SELECT condition_concept_id FROM condition_occurrence
        WHERE condition_concept_id NOT IN (SELECT unnest(?))
        GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT ? OFFSET 100"""
    n_others = N_OUTCOMES - 1 - len(NULL_OUTCOMES)
    with duckdb.connect(db, read_only=True) as connection:
        found = connection.execute(query, [[GI_BLEED, *NULL_OUTCOMES], n_others]).fetchall()
    return [GI_BLEED, *(concept for (concept,) in found)]


def make_study(db, with_controls):
    controls = NULL_OUTCOMES if with_controls else ()
    outcomes = [c for c in (*outcomes_of(db), *NULL_OUTCOMES) if c not in controls]
    return {
        "name": "Many pairs",
        "exposures": {name: {"concepts": [ids[0]]} for name, ids in DRUGS.items()},
        "outcomes": {str(concept): {"concepts": [concept]} for concept in outcomes},
        "negative_controls": controls,
    }


def report(name, seconds, megabytes, path):
    files = path.iterdir() if path.is_dir() else [path]
    size = sum(file.stat().st_size for file in files) / 2**20
    print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB of memory, {size:.0f} MB", flush=True)


def one_at_a_time(folder, db, study, source):
    """As 0.4.0 must do it: a study for each pair and analysis."""
    seconds = 0
    for pair in PAIRS:
        exposures = {name: study["exposures"][name] for name in pair.values()}
        for changes in ANALYSES.values():
            own = study | {"exposures": exposures, "reference": pair["comparator"]} | changes
            (path := folder / "one.json").write_text(json.dumps(own))
            out = "--out", folder / "one"
            seconds += command("run", path, "--db", db, *out, PYTHONPATH=source)[0]
    print(f"18 studies: {seconds:.1f} s")


def measure(folder, options):
    sites = [folder / f"site{seed}" for seed in options.seeds]
    for site, seed in zip(sites, options.seeds, strict=True):
        command("synth", "--persons", options.persons, "--seed", seed, "--db", f"{site}.duckdb")
    study = make_study(f"{sites[0]}.duckdb", not options.no_controls)
    path = folder / "study.json"
    path.write_text(json.dumps(study | {"comparisons": PAIRS, "analyses": ANALYSES}))
    for site in sites:
        report("run", *command("run", path, "--db", f"{site}.duckdb", "--out", site), site)
        bundle = site.with_suffix(".zip")
        report("export", *command("export", site, "--site", site.name, "--out", bundle), bundle)
    bundles, pooled = [site.with_suffix(".zip") for site in sites], folder / "pooled"
    report("pool", *command("pool", *bundles, "--out", pooled), pooled)
    if options.against:
        one_at_a_time(folder, f"{sites[0]}.duckdb", study, options.against)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[141, 142])
    parser.add_argument("--no-controls", action="store_true", help="all 60 are of interest")
    parser.add_argument("--against", metavar="SRC", help="the src folder of release 0.4.0")
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (folder := options.out or Path(name)).mkdir(exist_ok=not options.out)
        measure(folder, options)
