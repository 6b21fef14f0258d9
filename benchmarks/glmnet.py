"""One whole OffsetDML.fit against the ten cv.glmnet calls that it replaces, on one thread.

Needs R with glmnet (Debian: r-cran-glmnet).
"""

import argparse
import os
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from worlds import make_world

import omop_dml as od
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.nuisance.terms import Terms
from omop_dml.stats.sample import Comparison

TEST_PERSONS = 60_000
GLMNET_STEP = 1e-4 ** (1 / 99)
PEERS = {  # the ratio between lambdas, and the power of sd in the penalty
    "default": (GLMNET_STEP, 1.0),
    "our-penalty": (GLMNET_STEP, 0.5),
    "our-grid": (0.8, 1.0),
}


def draw(persons, columns, seed):
    """X, treatment and outcome, to fit and to test on."""
    world, rng = make_world(persons + TEST_PERSONS, columns, seed), np.random.default_rng(seed)
    parts = np.arange(persons), persons + np.arange(TEST_PERSONS)
    return [world.draw(rows, 0.2, rng) for rows in parts]


def store(folder, X, t, y, fold, power):
    """The data, and a guess at how far down each path its minimum is. That saves untimed runs."""
    scipy.io.mmwrite(Path(folder, "x.mtx"), X)
    rows = pd.DataFrame({"treatment": t, "outcome": y, "fold": fold})
    rows.to_csv(Path(folder, "rows.csv"), index=False)
    fits = [od.LogisticLassoCV(penalty_power=power, tol=1e-3).fit(X, z) for z in (t, y)]
    np.savetxt(Path(folder, "depths.txt"), [1.1 * fit.alpha_ / fit.alphas_[0] for fit in fits])


def run_peer(program, script, folder, *settings):
    """Its models, as rows of: seconds, intercept, covariates, treatment."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([program, script, folder, *map(str, settings)], check=True, env=one_thread)
    return np.loadtxt(Path(folder, "models.txt"), ndmin=2)


def median_seconds(work):
    once = timeit.timeit(work, number=1)
    return np.median(timeit.repeat(work, number=1, repeat=9 if once < 2 else 3))


def deviance(log_odds, y):
    return 2 * np.mean(np.logaddexp(0, log_odds) - y * log_odds)


def our_models(X, t, y, folds):
    """The folds, and the first ones' models as rows of: intercept, covariates, treatment."""
    fitter = Fitter(Comparison(X, t))
    fold = fitter.folds(2 * y + t)
    m = fitter.lassos(Response.of(t, 1 - y, fold, True), Terms(fitter.comparison))[:folds]
    r = fitter.lassos(Response.of(y, np.ones(len(y)), fold, True), Terms(fitter.comparison, True))[
        :folds
    ]
    rows = [np.r_[f.intercept, f.coefficients, 0][: X.shape[1] + 2] for f in m + r]
    return fold, np.array(rows)


def deviances(models, X, t, y):
    """Of the treatment models and of the outcome models, on persons that no fit has seen."""
    log_odds = models[:, 0] + X @ models[:, 1:-1].T + np.outer(t, models[:, -1])
    m, r = np.split(log_odds.T, 2)
    return np.array([deviance(m[:, y == 0], t[y == 0]), deviance(r, y)])


def compare(seed, options):
    (X, t, y), unseen = draw(options.persons, options.columns, seed)
    fold, ours = our_models(X, t, y, options.folds)
    for peer in options.peers:
        with tempfile.TemporaryDirectory() as folder:
            store(folder, X, t, y, fold, PEERS[peer][1])
            script = Path(__file__).with_suffix(".R")
            theirs = run_peer("Rscript", script, folder, *PEERS[peer], options.folds)
        plain = od.OffsetDML(treatment_learner="lasso", outcome_learner="lasso")
        own, by_default = (
            median_seconds(partial(one.fit, X, t, y)) for one in (plain, od.OffsetDML())
        )
        other = 10 * theirs[:, 0].mean()
        change = 100 * (deviances(ours, *unseen) / deviances(theirs[:, 1:], *unseen) - 1)
        yield {
            "peer": peer,
            "seed": seed,
            "glmnet s": other,
            "ours s": own,
            "times faster": other / own,
            "by default s": by_default,
            "by default, times faster": other / by_default,
            "treatment deviance %": change[0],
            "outcome deviance %": change[1],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=5_278)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--folds", type=int, default=5, help="time so many of the 5, and scale up")
    options = parser.parse_args()
    table = pd.DataFrame(row for seed in options.seeds for row in compare(seed, options))
    print(table.round(3).to_string(index=False), end="\n\n")
    print(table.drop(columns="seed").groupby("peer", sort=False).mean().round(3).to_string())
