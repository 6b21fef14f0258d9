"""One LogisticLassoCV.fit against cv.glmnet and adelie's cv_grpnet, on one thread.

Each peer's path ends one step past its minimum. adelie needs an older numpy than ours, so give the
Python of an environment that has it.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from glmnet import GLMNET_STEP, deviance, draw, median_seconds, run_peer, store

import omop_dml as od


def compare(persons, columns, seed, adelie):
    (X, t, y), (unseen, _, truth) = draw(persons, columns, seed)
    here, peers = Path(__file__).parent, {}
    with tempfile.TemporaryDirectory() as folder:
        store(folder, X, t, y, 0, 1)
        peers["glmnet"] = run_peer("Rscript", here / "glmnet.R", folder, GLMNET_STEP, 1, 0)
        if adelie:
            peers["adelie"] = run_peer(adelie, here / "adelie_peer.py", folder, GLMNET_STEP)
    model = od.LogisticLassoCV()
    ours = median_seconds(partial(model.fit, X, y))
    for peer, [(seconds, intercept, *slopes)] in peers.items():
        theirs = deviance(intercept + unseen @ np.array(slopes[:columns]), truth)
        change = deviance(model.decision_function(unseen), truth) / theirs - 1
        print(
            f"seed {seed}, {peer} {seconds:.2f} s, ours {ours:.3f} s: "
            f"{seconds / ours:.0f}x, deviance {change:+.2%}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=5_278)
    parser.add_argument("--seeds", type=int, nargs="+", default=[64, 65, 66])
    parser.add_argument("--adelie", metavar="PYTHON")
    options = parser.parse_args()
    for seed in options.seeds:
        compare(options.persons, options.columns, seed, options.adelie)
