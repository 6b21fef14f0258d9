"""Bias and interval coverage, each method against the truth of its own estimand."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from worlds import make_world

import omop_dml as od
from omop_dml.demo import beside_truth

THETA, POPULATION = 0.2, 150_000


def on_hospital(persons, seed):
    """The whole path: a new hospital, its database, and the example study."""
    hospital, study = (
        od.make_hospital(persons, seed),
        od.load_study(files("omop_dml.synth") / "study.yaml"),
    )
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(Path(folder, "cdm.duckdb"), hospital.tables)
        with od.connect(Path(folder, "cdm.duckdb")) as cdm:
            rows = beside_truth(od.run_study(cdm, study, n_jobs=1), hospital)
    return rows.assign(outcome=np.where(rows.outcome == "gi_bleed", "planted", "null"))


def on_world(persons, seed):
    """Arrays with stronger confounding than the hospital's, and no dropout."""
    world, rng = cached_world(POPULATION, 5_278, 7), np.random.default_rng(seed)
    data = world.draw(rng.choice(POPULATION, persons, replace=False), THETA, rng)
    fits = [estimator().fit(*data) for estimator in (od.OffsetDML, od.AIPW, od.IPTW)]
    rows = pd.DataFrame(asdict(fit.effect_) | {"method": fit.method} for fit in fits)
    marginal = world.marginal_log_or(THETA)
    return rows.assign(truth=[THETA, marginal, marginal], outcome="planted", target="treated")


cached_world = cache(make_world)


def summary(rows):
    rows = rows[rows.estimand.str.endswith("log_or")]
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
    parser.add_argument("--data", choices=["hospital", "world"], default="hospital")
    parser.add_argument("--persons", type=int, nargs="+", default=[5_000, 20_000])
    parser.add_argument("--repetitions", type=int, default=200)
    options = parser.parse_args()
    replicate = on_hospital if options.data == "hospital" else on_world
    with ProcessPoolExecutor() as pool:
        for persons in options.persons:
            runs = pool.map(partial(replicate, persons), range(1000, 1000 + options.repetitions))
            print(
                f"{persons:,} persons\n{summary(pd.concat(runs, ignore_index=True))}\n", flush=True
            )
