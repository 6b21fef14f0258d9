"""PartiallyLinear and AIPW against DoubleML with scikit-learn's cross-validated lassos.

Each side gets one thread and five folds. The peer gets every help that it can use: a short path
that ends near the best penalty, and a sparse matrix, though DoubleML hands it a dense one.
"""

import argparse
import time
import timeit
import warnings

import doubleml as dml
import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits
from worlds import make_world

import omop_dml as od

THETA = 0.5
SPARSE = FunctionTransformer(sp.csr_array)
CLASSIFIER = make_pipeline(
    SPARSE,
    LogisticRegressionCV(
        Cs=np.geomspace(0.02, 0.3, 6), l1_ratios=[1], solver="liblinear", scoring="neg_log_loss"
    ),
)
REGRESSOR = make_pipeline(SPARSE, LassoCV(alphas=10, eps=0.01, tol=1e-3))
PAIRS = (od.PartiallyLinear, dml.DoubleMLPLR), (od.AIPW, dml.DoubleMLIRM)


def compare(persons, columns, seed):
    world, rng = make_world(persons, columns, seed), np.random.default_rng(seed)
    X, t, _ = world.draw(np.arange(persons), 0, rng)
    y = world.outcome_log_odds + THETA * t + rng.standard_normal(persons)
    data = dml.DoubleMLData.from_arrays(X.toarray(), y, t)
    for ours, theirs in PAIRS:
        start, other = time.perf_counter(), theirs(data, REGRESSOR, CLASSIFIER).fit()
        seconds, model = time.perf_counter() - start, ours(n_jobs=1)
        own = np.median(timeit.repeat(lambda: model.fit(X, t, y), number=1, repeat=7))  # noqa: B023
        print(
            f"{ours.__name__}, seed {seed}: {seconds:.1f} s against {own:.3f} s, "
            f"{seconds / own:.0f}x. Error and SE: DoubleML {other.coef[0] - THETA:+.3f} "
            f"{other.se[0]:.3f}, ours {model.effect_.estimate - THETA:+.3f} {model.effect_.se:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=5_000)
    parser.add_argument("--columns", type=int, default=5_278)
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for seed in options.seeds:
            compare(options.persons, options.columns, seed)
