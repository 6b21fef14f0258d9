import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import ROOT, claims

import omop_dml as od
from omop_dml.stats.design.columns import Design
from omop_dml.stats.solvers.lasso import path
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.near_duplicates import find_near_duplicates
from omop_dml.stats.solvers.lasso.path import fit_lasso
from omop_dml.stats.solvers.lasso.problem import Plan, Problem

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def standard_deviations(X, weight):
    return np.sqrt(np.average((X - np.average(X, 0, weight)) ** 2, 0, weight))


def assert_optimal(X, y, weight, coefficients, intercept, penalty, tolerance=1e-2, mean=expit):
    """The KKT conditions in float64, on every column, each as a share of its own penalty."""
    residual = weight * (y - mean(X @ coefficients + intercept)) / weight.sum()
    gradient = (X - np.average(X, 0, weight)).T @ residual
    at_zero = np.maximum(np.abs(gradient) - penalty, 0)
    violation = np.where(
        coefficients == 0, at_zero, np.abs(gradient - penalty * np.sign(coefficients))
    )
    assert abs(residual.sum()) < 1e-5
    assert (violation <= tolerance * penalty + 1e-6 * standard_deviations(X, weight) + 1e-12).all()


def assert_model_optimal(X, y, weight=None, container=np.asarray):
    """Under glmnet's objective, whose penalty is worked out here from the data."""
    model = od.LogisticLassoCV().fit(container(X), y, weight)
    weight = np.ones(len(y)) if weight is None else weight
    penalty = model.alpha_ * standard_deviations(X, weight)
    assert_optimal(X, y, weight, model.coef_[0], model.intercept_[0], penalty)
    return model


@parametrize_with_checks([od.LogisticLassoCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(12))
def test_optimal_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    X, _, y = claims(int(rng.integers(60, 3000)), int(rng.integers(20, 400)), seed)
    X = X.toarray()
    X[:, 3] *= rng.integers(1, 9, len(y))  # a sparse count
    X[:, 4] = rng.integers(2000, 2020, len(y))  # far from zero
    weight = rng.exponential(size=len(y)) * (rng.random(len(y)) < 0.8) if seed % 2 else None
    assert_model_optimal(X, y, weight, sp.csc_array)


def test_constant_duplicate_and_empty_columns():
    X, _, y = claims(1500, 40, 0)
    X, ones = X.toarray(), np.ones(len(y))
    X = np.column_stack([0 * ones, ones, 0.1 * ones, X[:, 0], 1 - X[:, 0], X[:, -1], X, 0 * ones])
    model = assert_model_optimal(X, y, container=sp.csr_array)
    assert not model.coef_[0, [0, 1, 2, -1]].any()
    assert np.count_nonzero(model.coef_) > 5


def test_nothing_to_learn_from():
    y = np.arange(100) < 30
    model = assert_model_optimal(np.zeros((100, 3)), y)
    np.testing.assert_allclose(model.predict_proba(np.ones((1, 3))), [[0.7, 0.3]], rtol=1e-6)


@pytest.mark.parametrize("column", [0, -1], ids=["indicator", "continuous"])
def test_separable(column):
    X = claims(800, 30, 1)[0].toarray()
    y = X[:, column] > X[:, column].mean()
    assert assert_model_optimal(X, y).score(X, y) > 0.99


def test_an_indicator_that_nearly_everyone_has():
    rows = np.arange(1200)
    assert_model_optimal((rows >= 3)[:, None] * 1.0, (rows >= 3) & (rows % 2 == 0))


def test_a_polynomial():
    rng = np.random.default_rng(0)
    age = rng.uniform(30, 80, 20_000)
    y = rng.random(len(age)) < expit(((age - 55) / 15) ** 2 - 2)
    assert_model_optimal(age[:, None] ** [1, 2, 3], y)


def test_outliers():
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((2000, 10))
    assert_model_optimal(X, rng.random(2000) < expit(X[:, 0]))


def test_collinear_measurements():
    assert_model_optimal(*load_breast_cancer(return_X_y=True))


def test_looks_past_a_flat_start():
    """Neither column predicts anything alone, but their difference does."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y = rng.random(2000) < expit(15 * (X[:, 0] - X[:, 1]))
    np.testing.assert_allclose(assert_model_optimal(X, y).coef_[0, :2], [15, -15], rtol=0.15)


def test_a_single_event():
    assert_model_optimal(claims(200, 30, 2)[0].toarray(), np.arange(200) == 7)


@pytest.mark.parametrize("power", [0, 0.5])
def test_penalty_power(power):
    X, _, y = claims(2000, 100, 3)
    X, ones = X.toarray()[:, :-1], np.ones(len(y))
    model = od.LogisticLassoCV(penalty_power=power).fit(X, y)
    scale = standard_deviations(X, ones) ** power
    np.testing.assert_allclose(model.penalty_scale_, scale, rtol=1e-5)
    assert_optimal(X, y, ones, model.coef_[0], model.intercept_[0], model.alpha_ * scale)


def test_the_validation_curve_is_that_of_separate_fits():
    X, _, y = claims(1200, 40, 4)
    X, splits = X.toarray(), list(KFold(3).split(y))
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    model = od.LogisticLassoCV(cv=splits).fit(X, y, weight)
    for k in 1, model.deviances_.argmin():
        risk = np.empty(len(y))
        for train, test in splits:
            w = weight[train]
            Z = (X - np.average(X[train], 0, w)) / standard_deviations(X[train], w)
            C = 1 / (model.alphas_[k] * w.sum())
            peer = LogisticRegression(C=C, l1_ratio=1, solver="saga", tol=1e-7, max_iter=5000)
            risk[test] = peer.fit(Z[train], y[train], w).predict_proba(Z[test])[:, 1]
        expected = 2 * log_loss(y, risk, sample_weight=weight)
        assert model.deviances_[k] == pytest.approx(expected, rel=1e-3)


def test_each_cross_fitted_model_is_optimal_on_its_own_rows():
    X, t, y = claims(3000, 200, 5)
    X = np.column_stack([X.toarray()[:, :-1], t])
    design, fold = Design.of(sp.csc_array(X)), np.arange(len(y)) % 5
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    plan = Plan.cross_fitting(5)
    problem = Problem(design, find_near_duplicates(design), y, weight, fold, plan, 0.5, (200,))
    for k, fit in enumerate(fit_lasso(problem, 1e-10)):
        own = weight * (fold != k)
        penalty = fit.alpha * standard_deviations(X, own) ** 0.5 * (np.arange(201) < 200)
        assert_optimal(X, y, own, fit.coefficients, fit.intercept, penalty)
        np.testing.assert_allclose(fit.predictor, X @ fit.coefficients + fit.intercept, atol=1e-4)


def fit_with_loss(X, y, weight, loss, exposure=1.0):
    design, fold = Design.of(sp.csc_array(X)), np.arange(len(y)) % 5
    pairs, plan = find_near_duplicates(design), Plan.cross_fitting(5)
    problem = Problem(design, pairs, y, weight, fold, plan, 1.0, (), loss, exposure)
    return fit_lasso(problem, 1e-10)[-1]


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1e5), (2, 1e-4)])
def test_the_squared_loss_is_scikit_learns_lasso(seed, unit):
    X, rng = claims(2000, 150, seed)[0].toarray()[:, :-1], np.random.default_rng(seed)
    y = unit * (50 + X[:, :20] @ rng.normal(size=20) + rng.normal(size=len(X)))
    weight = rng.uniform(0.5, 2, len(y))
    fit, scaled = fit_with_loss(X, y, weight, Loss.SQUARED), X / standard_deviations(X, weight)
    theirs = Lasso(fit.alpha, tol=1e-10, max_iter=100_000).fit(scaled, y, weight)
    assert 10 < np.count_nonzero(fit.coefficients) < 100
    np.testing.assert_allclose(fit.predictor, theirs.predict(scaled), atol=2e-3 * unit)


@pytest.mark.parametrize("seed", range(3))
def test_the_poisson_loss_is_optimal(seed):
    X, rng = claims(3000, 150, seed)[0].toarray()[:, :-1], np.random.default_rng(seed)
    exposure, weight = rng.uniform(0.2, 3, (2, len(X)))
    y = 1.0 * rng.poisson(exposure * np.exp(X[:, :20] @ rng.normal(0, 0.4, 20) - 1))
    fit = fit_with_loss(X, y, weight, Loss.POISSON, exposure)
    assert fit.converged
    assert np.count_nonzero(fit.coefficients) > 10
    penalty = fit.alpha * standard_deviations(X, weight)
    optimum = fit.coefficients, fit.intercept, penalty
    assert_optimal(X, y, weight, *optimum, mean=lambda predictor: exposure * np.exp(predictor))


@pytest.mark.parametrize("folds", [3, 5, 10])
def test_no_model_is_tuned_on_its_held_out_fold(folds):
    plan = Plan.cross_fitting(folds)
    for k in range(folds):
        cells, fits = np.nonzero(plan.validation[k])
        assert sorted(cells) == [j for j in range(folds) if j != k]
        assert not plan.training[k, [*fits, plan.models[k]]].any()
        assert not plan.training[cells, fits].any()


def test_near_duplicates_are_found_with_their_differences():
    X = claims(3000, 70, 6)[0]
    pairs, (starts, rows, _, signs) = find_near_duplicates(Design.of(X))
    assert {(1, 0), (8, 7), (15, 14)} <= set(map(tuple, pairs.tolist()))
    differences = sp.csc_array((signs, rows, starts), (3000, len(pairs)))
    assert (differences != X[:, pairs[:, 0]] - X[:, pairs[:, 1]]).nnz == 0


def test_same_fit_whatever_the_threads_row_order_and_container():
    X, _, y = claims(1500, 100, 7)
    order = np.random.default_rng(0).permutation(len(y))
    expected = od.LogisticLassoCV(cv=20).fit(X, y).coef_
    assert (od.LogisticLassoCV(cv=20, n_jobs=2).fit(X, y).coef_ == expected).all()
    assert (od.LogisticLassoCV(cv=20).fit(X.toarray()[order], y[order]).coef_ == expected).all()


def test_a_processor_without_wide_vectors(tmp_path):
    script = (
        "import omop_dml, support; "
        "print(omop_dml.OffsetDML().fit(*support.claims(2000, 99, 0)).effect_.estimate)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    plain = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=ROOT / "tests"
    )
    expected = od.OffsetDML().fit(*claims(2000, 99, 0)).effect_.estimate
    assert float(plain) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("columns", [30, 1500])
def test_the_path_passes_its_minimum(columns):
    X, _, y = claims(6000, columns, 8)
    model = od.LogisticLassoCV().fit(X, y)
    assert 0 < model.deviances_.argmin() < len(model.alphas_) - 1
    assert model.alphas_[-1] < model.alpha_ < model.alphas_[0]


def many_weak_codes(seed):
    rng = np.random.default_rng(seed)
    X = 1.0 * (rng.random((4000, 1500)) < 0.03 * rng.gamma(3, 1 / 3, (4000, 1)))
    score = X[:, :300] @ rng.normal(0, 0.6, 300)
    return X, 1.0 * (rng.random(4000) < expit(score - score.mean()))


@pytest.mark.parametrize("seed", range(3))
def test_a_path_that_is_cut_short_picks_the_penalty_of_a_full_one(seed, monkeypatch):
    X, y = many_weak_codes(seed)
    quick = assert_model_optimal(X, y, container=sp.csr_array)
    assert np.count_nonzero(quick.coef_) > 300
    monkeypatch.setattr(path, "MANY_COLUMNS", 10_000)
    monkeypatch.setattr(path, "MAX_PATH_TOLERANCE", 1e-6)
    full = od.LogisticLassoCV().fit(X, y)
    assert quick.alpha_ == pytest.approx(full.alpha_, rel=0.05)
    assert quick.deviances_.min() == pytest.approx(full.deviances_.min(), rel=2e-3)


def test_a_nuisance_model_predicts_as_a_tight_fit_does():
    X, y = many_weak_codes(3)
    design, fold = Design.of(sp.csr_array(X)), np.arange(len(y)) % 5
    pairs, plan = find_near_duplicates(design), Plan.cross_fitting(5)
    problem = Problem(design, pairs, y, np.ones(len(y)), fold, plan, 0.5)
    for rough, tight in zip(fit_lasso(problem, None), fit_lasso(problem, 1e-10), strict=True):
        assert np.std(rough.predictor - tight.predictor) < 0.03 * np.std(tight.predictor)
