"""The estimators against dense, plain versions that use statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq
from scipy.special import expit, logit
from statsmodels.duration.survfunc import CumIncidenceRight
from support import claims

import omop_dml as od
from omop_dml.stats.methods import estimate
from omop_dml.stats.nuisances import Comparison, FitSettings, Nuisance, Sample


def logistic(y, columns, weight, offset=None, **options):
    design = np.column_stack([np.ones(len(y)), *columns])
    model = sm.GLM(y, design, sm.families.Binomial(), offset=offset, var_weights=weight)
    return model.fit(**options)


@pytest.fixture(scope="module")
def fitted():
    X, t, y = claims(8000, 150, 0)
    weight = np.random.default_rng(0).uniform(0.3, 1.7, len(y))
    sample = Sample(Comparison(X, t, FitSettings()), y, weight, np.ones(len(y), bool))
    return X.toarray(), sample, {nuisance: sample.fit(nuisance) for nuisance in Nuisance}


def test_offset_dml(fitted):
    X, sample, nuisances = fitted
    t, y, c = sample.treatment, sample.outcome, sample.weight
    r = nuisances[Nuisance.OUTCOME].out_of_fold[0]
    logit_m = nuisances[Nuisance.NON_CASE_PROPENSITY].out_of_fold
    a = logistic(y, [r, logit_m, t], c).params
    b = logistic(t[y == 0], [logit_m[y == 0], r[y == 0]], c[y == 0]).params
    r, m = a[0] + a[1] * r + a[2] * logit_m, expit(b[0] + b[1] * logit_m + b[2] * r)

    def d(theta):
        return t - m * expit(r + theta) / (m * expit(r + theta) + (1 - m) * expit(r))

    theta = brentq(lambda theta: (c * d(theta)) @ (y - expit(r + theta * t)), -3, 3)
    w = expit(r + theta * t) * (1 - expit(r + theta * t))
    A = np.column_stack([np.ones(len(y)), X[:, :-1], X[:, -1] / (2 * X[:, -1].std())])
    ridge = 4 * np.diag(np.arange(A.shape[1]) > 0)
    z = c * (d(theta) - A @ np.linalg.solve(A.T * w @ A + ridge, A.T @ (w * d(theta))))
    offset = nuisances[Nuisance.OUTCOME].averaged[0]
    offset = offset + logistic(y, [t], c, offset).params[0]
    theta = brentq(lambda theta: z @ (y - expit(offset + theta * t)), -3, 3)
    mu = expit(offset + theta * t)
    scores = np.array([c * (1 - t), z])  # of the intercept, and of theta
    bread = np.linalg.inv(scores * mu * (1 - mu) @ np.column_stack([np.ones(len(y)), t]))
    se = np.linalg.norm(bread[1] @ scores * (y - mu))

    [effect] = estimate(sample, ["offset_dml"], nuisances)["offset_dml"]
    assert effect.estimate == pytest.approx(theta, abs=0.01 * se)
    assert se * 0.998 < effect.se < se * 1.02  # with this many events, its floor is the same


@pytest.mark.filterwarnings("ignore:.*link function does not respect")
@pytest.mark.parametrize("method", ["crude", "iptw", "stabilized_iptw"])
def test_weighting_is_a_weighted_regression_with_a_sandwich(fitted, method):
    _, sample, nuisances = fitted
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    if method != "crude":
        e = logistic(t, [nuisances[Nuisance.PROPENSITY].in_sample], None).fittedvalues
        weight = weight / np.where(t == 1, e, 1 - e)
    links = sm.families.links.Logit(), sm.families.links.Identity(), sm.families.links.Log()
    for effect, link in zip(estimate(sample, [method], nuisances)[method], links, strict=True):
        family = sm.families.Binomial(link, check_link=False)
        model = sm.GLM(y, sm.add_constant(t), family, var_weights=weight).fit(cov_type="HC0")
        assert (effect.estimate, effect.se) == pytest.approx((model.params[1], model.bse[1]), 1e-3)
        assert effect.p == pytest.approx(model.pvalues[1], rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_censoring_weights_give_the_aalen_johansen_risk(seed):
    rng, n = np.random.default_rng(seed), 500
    arm = rng.random(n) < 0.4
    event, death, leave = rng.geometric([0.03, 0.02, 0.04], (n, 3)).T  # with many tied days
    day = np.minimum.reduce([event, death, leave, np.full(n, 20)])
    cause = np.select([event == day, death == day], [1, 2], 0)
    weight = od.censoring_weights(day, (cause == 0) & (day < 20), arm)
    for rows in arm, ~arm:
        expected = CumIncidenceRight(day[rows], cause[rows]).cinc[0][-1]
        assert np.average(cause[rows] == 1, weights=weight[rows]) == pytest.approx(expected)
        assert weight[rows].mean() == pytest.approx(1)


def test_aipw(fitted):
    _, sample, nuisances = fitted
    t, y, c = sample.treatment, sample.outcome, sample.weight
    e = logistic(t, [nuisances[Nuisance.PROPENSITY].in_sample], None).fittedvalues
    mu0, mu1 = expit(nuisances[Nuisance.OUTCOME].averaged)
    w1, w0 = c * t / e, c * (1 - t) / (1 - e)
    treated, untreated = mu1 + w1 / w1.mean() * (y - mu1), mu0 + w0 / w0.mean() * (y - mu0)
    ratio, difference, _ = estimate(sample, ["aipw"], nuisances)["aipw"]
    assert ratio.estimate == pytest.approx(logit(treated.mean()) - logit(untreated.mean()), 1e-3)
    assert difference.estimate == pytest.approx(np.mean(treated - untreated), 1e-3)
    assert difference.se == pytest.approx(np.std(treated - untreated) / np.sqrt(len(y)), 0.02)
