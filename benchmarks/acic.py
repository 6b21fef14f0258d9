"""The effect on the treated in the data sets of the 2016 Atlantic Causal Inference Conference."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
from joblib import cpu_count

import omop_dml as od


def run(X, learner, data):
    """Errors are in standard deviations of the outcome."""
    estimator = od.AIPW(population="treated", treatment_learner=learner, outcome_learner=learner)
    start = time.perf_counter()
    effect = estimator.fit(X, data.treated, data.outcome).effect_
    truth = data.effect[data.treated].mean()
    return {
        "half": "tuned on" if data.setting.iloc[0] % 2 else "unseen",
        "seconds": time.perf_counter() - start,
        "error": (effect.estimate - truth) / data.outcome.std(),
        "covered": effect.ci_lower <= truth <= effect.ci_upper,
        "width": (effect.ci_upper - effect.ci_lower) / data.outcome.std(),
    }


def summary(rows):
    table = pd.concat([rows, rows.assign(half="all")]).groupby("half")
    return table.agg(
        estimates=("error", "count"),
        bias=("error", "mean"),
        rmse=("error", lambda error: (error**2).mean() ** 0.5),
        coverage=("covered", "mean"),
        width=("width", "mean"),
        seconds=("seconds", "median"),
    ).round(4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with covariates.parquet and responses.parquet")
    parser.add_argument("--learners", nargs="+", default=["expanded_lasso"])
    options = parser.parse_args()
    covariates, responses = (
        duckdb.read_parquet(str(options.folder / f"{name}.parquet")).df()
        for name in ("covariates", "responses")
    )
    X, sets = pd.get_dummies(covariates), [data for _, data in responses.groupby("setting")]
    with ProcessPoolExecutor(cpu_count()) as pool:
        for learner in options.learners:
            rows = pd.DataFrame(pool.map(partial(run, X, learner), sets))
            print(f"{learner}\n{summary(rows)}\n", flush=True)
