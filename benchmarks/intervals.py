"""Bias and coverage along the whole path: a new hospital, its database, and a study on it."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path

import pandas as pd
from joblib import cpu_count

import omop_dml as od
from omop_dml.demo import beside_truth

EXAMPLE = od.load_study(files("omop_dml.synth") / "study.yaml")
NULLS = {f"null_outcome_{k}": {"concepts": [2000900000 + k]} for k in (1, 2)}
SYSTOLIC = {"systolic": {"concepts": [3004249], "value": {"unit": 8876}}}
STUDY = EXAMPLE.model_copy(
    update={"outcomes": EXAMPLE.outcomes | NULLS | SYSTOLIC, "negative_controls": []}
)


def run_on(hospital, study):
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(Path(folder, "cdm.duckdb"), hospital.tables)
        with od.connect(Path(folder, "cdm.duckdb")) as cdm:
            rows = beside_truth(od.run_study(cdm, study, n_jobs=1), hospital)
    return rows.assign(outcome=rows.outcome.str.replace(r"_outcome_\d", "", regex=True))


def replicate(persons, seed):
    return run_on(od.make_hospital(persons, seed), STUDY)


def summary(rows):
    rows = rows[rows.estimand.str.endswith(("log_or", "mean_difference"))]
    rows = rows.assign(
        error=rows.estimate - rows.truth, covered=rows.truth.between(rows.ci_lower, rows.ci_upper)
    )
    bias = rows.groupby(["method", "outcome", "target"]).error.mean().abs()
    table = rows.groupby(["method", "outcome"]).agg(
        intervals=("covered", "size"), estimates=("estimate", "count"), coverage=("covered", "mean")
    )
    return table.assign(largest_bias=bias.groupby(["method", "outcome"]).max()).round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs="+", default=[5_000, 20_000])
    parser.add_argument("--repetitions", type=int, default=100)
    options = parser.parse_args()
    with ProcessPoolExecutor(cpu_count()) as pool:
        for persons in options.persons:
            runs = pool.map(partial(replicate, persons), range(1000, 1000 + options.repetitions))
            print(
                f"{persons:,} persons\n{summary(pd.concat(runs, ignore_index=True))}\n", flush=True
            )
