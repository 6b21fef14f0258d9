"""Seconds and peak memory of each feature, by command and in Python, at two sizes. For Linux."""

import argparse
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from worlds import make_world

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
ESTIMATORS = "OffsetDML PaperOffsetDML HDDML IPTW AIPW TMLE Interactive PartiallyLinear"
METHODS = """crude offset_dml offset_dml_paper hd_dml iptw aipw tmle interactive partially_linear
    hazard_dml cox_iptw"""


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


def call(function, *arguments, **options):
    """Its result, its seconds, and the peak megabytes of this process while it ran."""
    Path("/proc/self/clear_refs").write_text("5")
    start, result = time.perf_counter(), function(*arguments, **options)
    seconds = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return result, seconds, int(peak) / 1024


def make_files(folder, persons, seed):
    """A hospital as CSV files."""
    db = folder / "synthetic.duckdb"
    yield "omop-dml synth", *command("synth", "--persons", persons, "--seed", seed, "--db", db)
    # In another process, so that this one stays small.
    script = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2])"
    line = [sys.executable, "-c", script, db, f"EXPORT DATABASE '{folder / 'csv'}'"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def commands_on(db, schema, folder):
    target, results = ("--db", db, "--cdm-schema", schema), folder / "results"
    yield "omop-dml load", *command("load", folder / "csv", *target)
    yield "omop-dml concepts", *command("concepts", "methotrexate", *target)
    yield "omop-dml check", *command("check", STUDY, *target)
    out = "--out", folder / "cohort.csv", "--overwrite"
    yield "omop-dml cohort", *command("cohort", STUDY, *target, *out)
    yield "omop-dml run", *command("run", STUDY, *target, "--out", results)


def other_commands(db, folder, other_site):
    results, bundle = folder / "results", folder / "site.zip"
    out = "--out", folder / "plasmode", "--persons", 5_000, "--repetitions", 20
    yield "omop-dml plasmode", *command("plasmode", STUDY, "--db", db, *out)
    yield "omop-dml report", *command("report", results)
    yield "omop-dml export", *command("export", results, "--site", "here", "--out", bundle)
    yield "omop-dml pool", *command("pool", bundle, other_site, "--out", folder / "pooled")


def methods_by_command(db, folder):
    """One comparison and no controls. With crude, that is little but the covariates and report."""
    study = od.load_study(STUDY)
    pair = {name: study.exposures[name] for name in (study.reference, study.targets[0])}
    for method in METHODS.split():
        changes = {"exposures": pair, "methods": [method], "negative_controls": []}
        od.pack_study(study.model_copy(update=changes), path := folder / f"{method}.yaml")
        yield f"run, {method}", *command("run", path, "--db", db, "--out", folder / method)


def functions_on(db, schema):
    with od.connect(db, schema) as cdm:
        yield "find_concepts", *call(od.find_concepts, cdm, "methotrexate")[1:]
        yield "check_study", *call(od.check_study, cdm, od.load_study(STUDY))[1:]
        cohort, *cost = call(od.build_cohort, cdm, METHOTREXATE_USERS)
        yield "build_cohort", *cost
        yield "build_covariates", *call(od.build_covariates, cdm, cohort)[1:]
        yield "the same, four windows", *call(od.build_covariates, cdm, cohort, FOUR_WINDOWS)[1:]


def other_functions(db, folder, other_site):
    study = od.load_study(STUDY)
    yield "load_cdm", *call(od.load_cdm, folder / "csv", folder / "again.duckdb")[1:]
    with od.connect(db) as cdm:
        results, *cost = call(od.run_study, cdm, study)
        yield "run_study", *cost
        yield (
            "the same, hazards",
            *call(od.run_study, cdm, study.model_copy(update=ON_TREATMENT))[1:],
        )
    yield "render_report", *call(od.render_report, results)[1:]
    bundle, *cost = call(od.make_bundle, results, "here")
    yield "make_bundle", *cost
    yield "pool", *call(od.pool, [bundle, other_site])[1:]


def estimators(persons, seed):
    """On simulated claims with 5,278 covariates, and one thread."""
    rng = np.random.default_rng(seed)
    X, t, y = make_world(persons, 5_278, seed).draw(np.arange(persons), 0.2, rng)
    days, offered = rng.integers(1, 366, persons), np.where(rng.random(persons) < 0.8, t, 1 - t)
    inputs = dict.fromkeys(ESTIMATORS.split(), (t, y)) | {"ComplierEffect": (t, y, offered)}
    inputs |= {"HazardDML": (t, days, y), "Cox": (t, days, y), "LogisticLassoCV": (y,)}
    for name, arrays in inputs.items():
        yield f"{name}.fit", *call(getattr(od, name)().fit, X, *arrays)[1:]


def measure(folder, options):
    """Commands go first: a child's peak memory starts from that of this process."""
    demo, other_site = folder / "demo", folder / "other.zip"
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    for name, arguments, environment in [
        ("demo, first", ("demo", "--out", demo), cache),
        ("demo, again", ("demo", "--out", demo), cache),
        ("--help", ("--help",), {}),
        ("sql", ("sql", STUDY), {}),
    ]:
        print("{}: {:.2f} s, {:.0f} MB".format(name, *command(*arguments, **environment)))
    command("demo", "--out", demo)  # the other commands use the usual cache
    command("export", demo, "--site", "demo", "--out", other_site)

    commands, functions = [], []
    for persons in options.persons:
        (own := folder / str(persons)).mkdir()
        db = own / "cdm.duckdb"
        commands.append(("DuckDB", persons, make_files(own, persons, options.seed)))
        for engine, *address in (
            ("DuckDB", db, "main"),
            ("Postgres", options.postgres, f"t{persons}"),
        ):
            if address[0]:
                commands.append((engine, persons, commands_on(*address, own)))
                functions.append((engine, persons, functions_on(*address)))
        commands.append(("DuckDB", persons, other_commands(db, own, other_site)))
        commands.append(("DuckDB", persons, methods_by_command(db, own)))
        functions.append(("DuckDB", persons, other_functions(db, own, other_site)))
        functions.append(("DuckDB", persons, estimators(persons, options.seed)))
    yield from ((*key, *row) for *key, rows in commands for row in rows)
    list(estimators(1_000, 0))  # these two load the libraries and the kernels
    list(functions_on(demo / "hospital.duckdb", "main"))
    yield from ((*key, *row) for *key, rows in functions for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=72)
    parser.add_argument("--postgres", metavar="URL", help="it gains a schema for each size")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        rows = []
        for row in measure(Path(name), parser.parse_args()):
            print(*row, file=sys.stderr)
            rows.append(row)
    table = pd.DataFrame(rows, columns=["engine", "persons", "feature", "seconds", "peak MB"])
    wide = table.pivot_table(["seconds", "peak MB"], "feature", ["engine", "persons"], sort=False)
    print(wide.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
