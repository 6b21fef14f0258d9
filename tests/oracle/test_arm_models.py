"""Trimming, weights, strata and logistic models, against statsmodels and plain formulas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.duration.hazard_regression import PHReg

from omop_dml.spec.estimation import Estimation
from omop_dml.stats.diagnostics.calibration import bayesian_null
from omop_dml.stats.estimators.adjustment import adjust
from omop_dml.stats.estimators.method_set import MethodSet
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.learners import make_learner
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import Comparison, Sample

N, WOMAN = 500, 8532001
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=N), RNG.random(N) < 0.5])
T = 1.0 * (RNG.random(N) < expit(X @ [1.2, 0.5] - 0.9))
Y = 1.0 * (RNG.random(N) < expit(X[:, 0] + 0.5 * T - 1))
DAY = RNG.integers(1, 30, N).astype(float)
MODEL = LogisticRegression(C=np.inf, tol=1e-12, max_iter=1000)
CHANCE = MODEL.fit(X, T).predict_proba(X)[:, 1]


def fitted(method, subgroups=None, **settings):
    """The estimates, and the adjustment."""
    matrix = sp.csr_array(X)
    comparison, learner = Comparison(matrix, T), make_learner(MODEL, lambda: matrix, 0)
    sample = Sample(comparison, Y, np.ones(N), np.ones(N, bool), day=DAY, traits={WOMAN: X[:, 1]})
    fitter = Fitter(comparison, treatment_learner=learner, outcome_learner=learner)
    methods = Estimation(methods=[method], **settings).configured_methods()
    found = MethodSet(methods, subgroups or {}).run(sample, [fitter])[method]
    return found, adjust(sample, Models(fitter, sample), methods[method].use)


def assert_same(estimate, fit, rel=1e-4):
    found = estimate.effect.estimate, estimate.effect.se
    assert found == pytest.approx((fit.params[-1], fit.bse[-1]), rel=rel)


def quantiles(share, rows=True):
    return np.quantile(CHANCE[(T == 1) & rows], share), np.quantile(
        CHANCE[(T == 0) & rows], 1 - share
    )


SUPPORT = (CHANCE[T == 1].min() <= CHANCE) & (CHANCE[T == 0].max() >= CHANCE)
PREFERENCE = expit(logit(CHANCE) - logit(T.mean()))


@pytest.mark.parametrize(
    ("trimming", "kept"),
    [
        ({"score": 0.1}, (CHANCE > 0.1) & (CHANCE < 0.9)),
        ({"share": 0.1}, np.where(T, quantiles(0.1)[0] <= CHANCE, quantiles(0.1)[1] >= CHANCE)),
        (
            {"share": 0.1, "tails": "reverse_asymmetric", "common_support": True},
            SUPPORT
            & np.where(
                T, quantiles(0.9, SUPPORT)[0] >= CHANCE, quantiles(0.9, SUPPORT)[1] <= CHANCE
            ),
        ),
        ({"preference": (0.3, 0.7)}, (PREFERENCE >= 0.3) & (PREFERENCE <= 0.7)),
        ({"max_weight": 2}, np.where(T, T.mean() / CHANCE, (1 - T.mean()) / (1 - CHANCE)) <= 2),
    ],
)
def test_trimming(trimming, kept):
    [estimate], _ = fitted("cox_trimmed", trimming=trimming)
    assert estimate.rows.tolist() == kept.tolist()
    assert_same(estimate, PHReg(DAY[kept], T[kept], Y[kept]).fit())
    assert estimate.effect.population == "everyone, trimmed"
    assert estimate.effect.target_trimmed == (T * ~kept).sum()


@pytest.mark.parametrize(
    ("scale", "values"),
    [("standardized_logit", logit(CHANCE)), ("standardized", CHANCE), ("propensity_score", CHANCE)],
)
def test_each_caliper_scale_and_matching_within_a_covariate(scale, values):
    width = 0.02 * (1 if scale == "propensity_score" else values.std(ddof=1))
    _, found = fitted(
        "cox_matched", matching={"caliper": 0.02, "caliper_scale": scale, "within": WOMAN}
    )
    sets = pd.DataFrame({"value": values, "woman": X[:, 1]})[found.rows].groupby(
        found.stratum[found.rows]
    )
    assert set(sets.woman.nunique()) == {1}
    assert 0.8 * width < sets.value.agg(np.ptp).max() <= width
    left = [np.flatnonzero(~found.rows & (arm == T)) for arm in (0, 1)]
    gaps = abs(values[left[0], None] - values[left[1]]) + 9 * (X[left[0], 1, None] != X[left[1], 1])
    assert gaps.min() > width


def test_subgroups_keep_the_matches():
    (overall, women), _ = fitted("cox_matched", {"women": X[:, 1] == 1})
    rows = overall.rows & (X[:, 1] == 1)
    assert women.rows.tolist() == rows.tolist()
    assert_same(women, PHReg(DAY[rows], T[rows], Y[rows]).fit())


def test_strata_by_one_arm_and_an_interaction():
    settings = {
        "stratification": {"strata": 4, "base": "target"},
        "outcome_model": {"interactions": WOMAN},
    }
    [estimate], found = fitted("cox_stratified", **settings)
    assert np.ptp(np.bincount(found.stratum, T)) <= 1
    columns = np.column_stack([X[:, 1], X[:, 1] * T, T])
    assert_same(estimate, PHReg(DAY, columns, Y, strata=found.stratum).fit())


def test_weights_for_the_treated():
    [estimate], _ = fitted("logistic_iptw", weighting={"population": "treated"})
    weights = np.where(T, 1, CHANCE / (1 - CHANCE))
    np.testing.assert_allclose(
        *(w / np.where(T, w @ T, w @ (1 - T)) for w in (estimate.weights, weights)), rtol=1e-3
    )
    reference = sm.GLM(Y, sm.add_constant(T), sm.families.Binomial(), var_weights=weights)
    fit = reference.fit(cov_type="HC0")
    assert estimate.effect.estimate == pytest.approx(fit.params[-1], abs=1e-3)
    assert fit.bse[-1] * 0.999 <= estimate.effect.se < 1.2 * fit.bse[-1]
    assert estimate.effect.population == "treated"


def test_logistic_models():
    [crude], _ = fitted("logistic_crude")
    assert_same(crude, sm.Logit(Y, sm.add_constant(T)).fit(disp=0))
    [profiled], _ = fitted("logistic_crude", outcome_model={"interval": "profile"})
    effect = profiled.effect
    top, *ends = (
        sm.GLM(Y, np.ones(N), sm.families.Binomial(), offset=x * T).fit().llf
        for x in (effect.estimate, effect.ci_lower, effect.ci_upper)
    )
    assert 2 * (top - np.array(ends)) == pytest.approx(3.8415, abs=1e-3)
    for method, settings in (
        ("logistic_matched", {"matching": {"max_ratio": 3}}),
        ("logistic_stratified", {"stratification": {"strata": 20}}),
    ):
        [estimate], found = fitted(method, **settings)
        sets = pd.Series(Y[found.rows]).groupby(found.stratum[found.rows])
        rows = np.flatnonzero(found.rows)[sets.transform("nunique") == 2]
        fit = ConditionalLogit(Y[rows], T[rows, None], groups=found.stratum[rows]).fit(
            method="newton", disp=0
        )
        assert_same(estimate, fit, 1e-3)
        assert estimate.effect.estimand == "conditional_log_or"


def test_the_bayesian_null_is_that_of_a_plain_sampler():
    rng = np.random.default_rng(1)
    se = rng.uniform(0.1, 0.4, 30)
    x = rng.normal(0.15, np.hypot(se, 0.2))
    mean, sd = rng.uniform(-0.5, 0.8, (2, 400_000))[0], np.exp(rng.uniform(-7, 1, 400_000))
    variance = se**2 + sd[:, None] ** 2
    weights = -((x - mean[:, None]) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
    weights = np.exp(weights - 1e-4 * (2 * np.log(sd) + sd**-2))
    drawn = rng.choice(len(sd), 4000, p=weights / weights.sum())
    ease = abs(rng.normal(mean[drawn], sd[drawn], (2000, 4000))).mean(axis=0)
    null, found = bayesian_null(x, se)
    wanted = np.median([mean[drawn], sd[drawn], ease], axis=1)
    assert [null.mean, null.sd, found] == pytest.approx(wanted, abs=0.008)
