import numpy as np
import pytest
import scipy.sparse as sp
import support as s
from scipy.special import expit

import omop_dml as od
from omop_dml.stats.design.products import Residuals, pair_scores

NAMES = ["expanded_lasso", "gradient_boosting", "stack"]


def both(learner):
    return {"treatment_learner": learner, "outcome_learner": learner}


def confounded(shape, n=12_000, seed=0):
    rng = np.random.default_rng(seed)
    codes, value = rng.random((n, 60)) < 0.3, rng.standard_normal(n)
    cause = {
        "pairs": ((codes[:, 0:8:2] - 0.3) * (codes[:, 1:8:2] - 0.3)).sum(axis=1),
        "U in a value": np.minimum(abs(value), 2.5),
        "U in the number of codes": abs(codes.sum(axis=1) - 18.0),
        "additive": codes[:, :8].sum(axis=1) + value,
    }[shape]
    score = 0.7 * (cause - cause.mean()) / cause.std()
    t, y = rng.random((2, n)) < expit([score - 0.4, score - 1.5])
    return sp.csr_array(np.column_stack([codes, value])), t, y


@pytest.mark.parametrize("estimator", [od.OffsetDML, od.AIPW])
@pytest.mark.parametrize("shape", ["pairs", "U in a value", "U in the number of codes"])
def test_the_default_learns_what_a_plain_lasso_cannot(shape, estimator):
    data = confounded(shape)
    assert estimator(**s.LASSO).fit(*data).effect_.ci_lower > 0.2
    assert abs(estimator().fit(*data).effect_.estimate) < 0.12


def test_an_additive_truth_costs_next_to_nothing():
    data = confounded("additive")
    plain, default = (od.OffsetDML(**k).fit(*data).effect_ for k in (s.LASSO, {}))
    assert default.se < 1.05 * plain.se
    assert abs(default.estimate - plain.estimate) < 0.3 * plain.se


def test_the_score_of_a_product_is_that_of_the_product_itself():
    rng = np.random.default_rng(0)
    X = (rng.random((500, 6)) < 0.4) * np.r_[[1.0] * 5, 2.5]
    residuals = Residuals(rng.standard_normal(500), rng.uniform(0.1, 0.25, 500))
    centred = X - np.average(X, axis=0, weights=residuals.information)
    found = pair_scores(sp.csc_array(X), residuals)
    for i, j in zip(*np.triu_indices(6, 1), strict=True):
        product = centred[:, i] * centred[:, j]
        variance = product**2 @ residuals.variance + residuals.variance.mean()
        assert found[i, j] == pytest.approx(abs(product @ residuals.values) / variance**0.5)


@pytest.mark.parametrize("learner", NAMES)
def test_few_events_and_useless_columns(learner):
    t, day = np.arange(200) % 2, 1 + np.arange(200)
    for X in np.ones((200, 1)), np.random.default_rng(0).random((200, 12)) < 0.2:
        y = np.isin(np.arange(200), [3, 50, 52])
        for effect in (
            od.OffsetDML(**both(learner)).fit(X, t, y).effect_,
            od.HazardDML(**both(learner)).fit(X, t, day, y).effect_,
        ):
            assert effect.status == "ok" and effect.ci_lower < np.log(0.5) < effect.ci_upper


@pytest.mark.parametrize("learner", NAMES)
def test_the_scale_of_a_value_does_not_matter(learner):
    X, t, y = confounded("U in a value", 1500)
    value = y + t + np.random.default_rng(1).standard_normal(1500)
    small, large = (od.AIPW(**both(learner)).fit(X, t, k * value).effect_ for k in (1, 1024))
    assert large.estimate == pytest.approx(1024 * small.estimate, rel=0.01)
