"""One whole OffsetDML.fit against the ten cv.glmnet calls that it replaces, on one thread.

Needs R with glmnet (Debian: r-cran-glmnet).
"""

import argparse
import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from worlds import make_world

import omop_dml as od
from omop_dml.stats.lasso.losses import Loss
from omop_dml.stats.nuisances import Fitter
from omop_dml.stats.sample import Comparison

TEST_PERSONS = 60_000
PEERS = {  # the ratio between lambdas, and the power of sd in the penalty
    "glmnet's grid and penalty": (1e-4 ** (1 / 99), 1.0),
    "glmnet's grid, our penalty": (1e-4 ** (1 / 99), 0.5),
    "our coarser grid, glmnet's penalty": (0.8, 1.0),
}


def our_models(X, t, y):
    """The folds, and the ten nuisance models as rows of: intercept, covariates, treatment."""
    fitter = Fitter(Comparison(X, t))
    fold = fitter.folds(2 * y + t)
    m = fitter.lassos(t, 1 - y, fold, Loss.LOGISTIC)[:5]
    r = fitter.lassos(y, np.ones(len(y)), fold, Loss.LOGISTIC, with_arm=True)[:5]
    rows = [np.r_[f.intercept, f.coefficients, 0][: X.shape[1] + 2] for f in m + r]
    return fold, np.array(rows)


def deviances(models, X, t, y):
    """Of the treatment models and of the outcome models, on persons that no fit has seen."""
    log_odds = models[:, 0] + X @ models[:, 1:-1].T + np.outer(t, models[:, -1])
    m, r = log_odds[y == 0, :5], log_odds[:, 5:]
    pairs = (m, t[y == 0]), (r, y)
    return np.array([2 * np.mean(np.logaddexp(0, f) - z[:, None] * f) for f, z in pairs])


def compare(persons, columns, seed):
    world, rng = make_world(persons + TEST_PERSONS, columns, seed), np.random.default_rng(seed)
    X, t, y = world.draw(np.arange(persons), 0.2, rng)
    unseen = world.draw(persons + np.arange(TEST_PERSONS), 0.2, rng)
    fold, ours = our_models(X, t, y)
    with tempfile.TemporaryDirectory() as folder:
        scipy.io.mmwrite(Path(folder, "x.mtx"), X)
        rows = pd.DataFrame({"treatment": t, "outcome": y, "fold": fold})
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        for peer, settings in PEERS.items():
            script = Path(__file__).with_suffix(".R")
            one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            subprocess.run(
                ["Rscript", script, folder, *map(str, settings)], check=True, env=one_thread
            )
            theirs = np.loadtxt(Path(folder, "models.txt"))
            seconds = np.median(
                timeit.repeat(lambda: od.OffsetDML().fit(X, t, y), number=1, repeat=9)
            )
            change = 100 * (deviances(ours, *unseen) / deviances(theirs[:, 1:], *unseen) - 1)
            yield {
                "peer": peer,
                "seed": seed,
                "glmnet s": theirs[:, 0].sum(),
                "ours s": seconds,
                "times faster": theirs[:, 0].sum() / seconds,
                "treatment deviance %": change[0],
                "outcome deviance %": change[1],
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=5_278)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    options = parser.parse_args()
    found = [
        row for seed in options.seeds for row in compare(options.persons, options.columns, seed)
    ]
    table = pd.DataFrame(found)
    print(table.round(3).to_string(index=False), end="\n\n")
    print(table.drop(columns="seed").groupby("peer", sort=False).mean().round(3).to_string())
