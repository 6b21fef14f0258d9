"""Seconds for each feature, through the command line and through Python, at two sizes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import pandas as pd

import omop_dml as od

# The demo's study has one outcome and ten negative controls.
STUDY = str(files("omop_dml.synth") / "study.yaml")
METHOTREXATE_USERS = od.CohortDefinition(entry={"concepts": [1305058], "first": True})
ON_TREATMENT = {
    "follow_up": {"risk_window": "on_treatment", "horizon_days": None},
    "methods": ["hazard_dml", "cox_iptw", "cox_matched", "cox_stratified"],
    "negative_controls": [],
}
FOUR_WINDOWS = od.CovariateSettings(
    feature_extraction={
        stem + term: True
        for stem in (
            "ConditionOccurrence",
            "DrugExposure",
            "ProcedureOccurrence",
            "DeviceExposure",
            "Measurement",
            "Observation",
        )
        for term in ("AnyTimePrior", "LongTerm", "MediumTerm", "ShortTerm")
    }
)


def command(*arguments, **environment):
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "omop_dml", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(
        subprocess.Popen(line, env=os.environ | environment, **quiet).pid, 0
    )
    if status:
        raise SystemExit(f"omop-dml {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def through_commands(folder, persons, seed, db, schema):
    target = "--db", db, "--cdm-schema", schema
    yield "omop-dml synth", *command("synth", "--persons", persons, "--seed", seed, *target)
    yield "omop-dml check", *command("check", STUDY, *target)
    out = "--out", folder / "cohort.csv", "--overwrite"
    yield "omop-dml cohort", *command("cohort", STUDY, *target, *out)
    for jobs in 1, 2:
        out = "--out", folder / "results", "--jobs", jobs
        yield f"omop-dml run --jobs {jobs}", *command("run", STUDY, *target, *out)
    yield "omop-dml report", *command("report", folder / "results")
    out = "--out", folder / f"plasmode-{time.time_ns()}", "--persons", 5_000, "--repetitions", 20
    yield "omop-dml plasmode", *command("plasmode", STUDY, *target, *out)


def through_python(db, schema):
    def timed(function, *arguments, label=""):
        start = time.perf_counter()
        result = function(*arguments)
        times.append((function.__name__ + label, time.perf_counter() - start, None))
        return result

    times, study = [], od.load_study(STUDY)
    with od.connect(db, schema) as cdm:
        timed(od.check_study, cdm, study)
        cohort = timed(od.build_cohort, cdm, METHOTREXATE_USERS)
        timed(od.build_covariates, cdm, cohort)
        timed(od.build_covariates, cdm, cohort, FOUR_WINDOWS, label=", four windows")
        timed(od.render_report, timed(od.run_study, cdm, study))
        timed(od.run_study, cdm, study.model_copy(update=ON_TREATMENT), label=", hazards")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--seed", type=int, default=21)
    parser.add_argument(
        "--postgres", metavar="URL", help="also time this; it gains a schema a size"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cold = command("demo", "--out", folder / "demo", NUMBA_CACHE_DIR=str(folder / "cache"))
        command("demo", "--out", folder / "demo")
        print(f"demo, compilation included: {cold[0]:.1f} s")
        print(f"demo: {command('demo', '--out', folder / 'demo')[0]:.1f} s")
        print(f"--help: {command('--help')[0]:.2f} s, sql: {command('sql', STUDY)[0]:.2f} s")

        databases = {}
        for persons in options.persons:
            databases["duckdb", persons] = folder / f"{persons}.duckdb", "main"
            if options.postgres:
                databases["postgres", persons] = options.postgres, f"timings_{persons}"
        # Commands go first: a child's peak memory starts from that of this process.
        rows = [
            (*key, *row)
            for key, db in databases.items()
            for row in through_commands(folder, key[1], options.seed, *db)
        ]
        through_python(folder / "demo/hospital.duckdb", "main")  # loads the libraries
        rows += [(*key, *row) for key, db in databases.items() for row in through_python(*db)]
    table = pd.DataFrame(rows, columns=["engine", "persons", "feature", "seconds", "peak MB"])
    wide = table.pivot_table(["seconds", "peak MB"], "feature", ["engine", "persons"], sort=False)
    print(wide.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
