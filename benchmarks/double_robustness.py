"""Large samples in which one nuisance model, or both, cannot fit the truth."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.dummy import DummyClassifier

import omop_dml as od

THETA = 1.1
# The plain lasso sees only the main effects, so a product in the truth makes it wrong.
CASES = {
    "neither wrong": (0, 0, {}),
    "outcome model misses a product": (0, 1, {}),
    "treatment model misses a product": (1, 0, {}),
    "outcome model is a constant": (0, 0, {"outcome_learner": DummyClassifier()}),
    "treatment model is a constant": (0, 0, {"treatment_learner": DummyClassifier()}),
    "both miss the product": (1, 1, {}),
}


def draw(persons, bent_treatment, bent_outcome, rng):
    """T and Y have an odds ratio of exp(THETA), with m among non-cases and r as they are set."""
    X = np.column_stack([rng.random((persons, 4)) < 0.4, rng.uniform(-1.5, 1.5, (persons, 2))])
    product = X[:, 4] * (2 * X[:, 0] - 1) + X[:, 5] ** 2 - 0.75
    logit_m = X @ [0.8, -0.5, 0.5, 0, 0.6, 0.3] - 0.8 + 0.7 * bent_treatment * product
    r = X @ [0.7, -0.4, 0, 0.6, 0.5, 0.4] - 2.5 + 0.7 * bent_outcome * product
    t = rng.random(persons) < expit(logit_m + np.logaddexp(0, r + THETA) - np.logaddexp(0, r))
    return X, t, rng.random(persons) < expit(r + THETA * t)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=1_000_000)
    options, rows = parser.parse_args(), []
    for case, (*bent, learners) in CASES.items():
        data = draw(options.persons, *bent, np.random.default_rng(41))
        plain = {"treatment_learner": "lasso", "outcome_learner": "lasso"} | learners
        estimators = od.OffsetDML(**plain), od.OffsetDML(**learners), od.PaperOffsetDML(**learners)
        effects = [estimator.fit(*data).effect_ for estimator in estimators]
        rows.append((case, effects[0].se, *(effect.estimate - THETA for effect in effects)))
    columns = ["case", "se", "error with the plain lasso", "by default", "offset_dml_paper"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))
