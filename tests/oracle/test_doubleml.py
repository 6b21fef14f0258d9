"""Against the DoubleML package, with the same learners on the same folds."""

import doubleml as dml
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor
from support import LASSO

import omop_dml as od

N = 3000
LOGISTIC = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
# Not linear, or the two scores of the partially linear model would be all but equal.
TREE = DecisionTreeRegressor(max_depth=4, min_samples_leaf=30, random_state=0)
LEARNERS = {"treatment_learner": LOGISTIC, "outcome_learner": TREE}

rng = np.random.default_rng(0)
X, FOLD = rng.normal(size=(N, 5)), np.arange(N) % 5
Z = 1.0 * (rng.random(N) < expit(0.5 * X[:, 1]))
T = 1.0 * (rng.random(N) < expit(0.6 * X[:, 0] + 2 * Z - 1))
Y = X[:, 0] + np.abs(X[:, 1]) + T * (1 + 0.5 * X[:, 2]) + rng.normal(size=N)


def theirs(model, *learners, instrument=None, **options):
    made = model(dml.DoubleMLData.from_arrays(X, Y, T, instrument), *learners, **options)
    splits = [(np.flatnonzero(k != FOLD), np.flatnonzero(k == FOLD)) for k in range(5)]
    return made.set_sample_splitting(splits).fit()


def assert_same(effect, other, rel=1e-6):
    assert (effect.estimate, effect.se) == pytest.approx((other.coef[0], other.se[0]), rel)


def test_partialling_out():
    ours = od.PartiallyLinear(**LEARNERS).fit(X, T, Y, folds=FOLD)
    assert_same(ours.effect_, theirs(dml.DoubleMLPLR, TREE, LOGISTIC))


def test_the_chapters_score():
    ours = od.PartiallyLinear(score="iv_type", **LEARNERS).fit(X, T, Y, folds=FOLD)
    assert_same(ours.effect_, theirs(dml.DoubleMLPLR, TREE, LOGISTIC, TREE, score="IV-type"))


@pytest.mark.parametrize(("population", "score"), [("everyone", "ATE"), ("treated", "ATTE")])
def test_the_interactive_model(population, score):
    ours = od.Interactive(population=population, **LEARNERS).fit(X, T, Y, folds=FOLD)
    assert_same(ours.effect_, theirs(dml.DoubleMLIRM, TREE, LOGISTIC, score=score))


def test_the_complier_effect():
    ours = od.ComplierEffect(**LEARNERS).fit(X, T, Y, Z, folds=FOLD)
    assert_same(ours.effect_, theirs(dml.DoubleMLIIVM, TREE, LOGISTIC, LOGISTIC, instrument=Z))


def test_subgroups_and_the_linear_effect():
    groups, terms = (
        np.where(X[:, 2] > 0, "high", "low"),
        pd.DataFrame({"x2": X[:, 2], "x3": X[:, 3]}),
    )
    ours = od.Interactive(**LEARNERS).fit(X, T, Y, subgroups=groups, modifiers=terms, folds=FOLD)
    other = theirs(dml.DoubleMLIRM, TREE, LOGISTIC)
    for table, projection in [
        (ours.subgroups_, other.gate(pd.get_dummies(groups))),
        (ours.linear_effect_, other.cate(terms.assign(one=1.0)[["one", "x2", "x3"]])),
    ]:
        summary = projection.summary[["coef", "std err"]]
        np.testing.assert_allclose(table[["estimate", "se"]], summary, rtol=1e-6)


def test_the_robustness_value():
    ours = od.PartiallyLinear(**LEARNERS).fit(X, T, Y, folds=FOLD).effect_
    other = theirs(dml.DoubleMLPLR, TREE, LOGISTIC).sensitivity_analysis(cf_y=0.04, cf_d=0.1)
    found = other.sensitivity_params
    assert ours.bounds(0.04, 0.1) == pytest.approx([b[0] for b in found["theta"].values()], 1e-6)
    assert ours.robustness_value == pytest.approx(found["rv"][0], abs=1e-4)
    assert ours.robustness_value_ci == pytest.approx(found["rva"][0], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_logistic_partially_linear_model(seed):
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.random(N) < expit(X[:, 0] - 0.5 * X[:, 1] + 0.6 * T - 1.5))
    np.random.seed(seed)  # noqa: NPY002 (its folds come from the global generator)
    data = dml.DoubleMLData.from_arrays(X, y, T)
    other = dml.DoubleMLLPLR(data, LOGISTIC, LinearRegression(), LOGISTIC).fit()
    for estimator in od.OffsetDML, od.HDDML:
        effect = estimator(**LASSO).fit(X, T, y).effect_  # additive, as theirs is
        assert effect.estimate == pytest.approx(other.coef[0], abs=other.se[0] / 3)
        assert effect.se == pytest.approx(other.se[0], rel=0.1)
