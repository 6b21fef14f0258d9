"""The estimators against dense, plain versions that use statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq, fsolve
from scipy.special import expit, logit
from scipy.stats import norm
from statsmodels.duration.survfunc import CumIncidenceRight
from support import claims

import omop_dml as od
from omop_dml.stats.methods import METHODS, Nuisance
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import Comparison, Sample


def logistic(y, columns, weight, offset=None, **options):
    design = np.column_stack([np.ones(len(y)), *columns])
    model = sm.GLM(y, design, sm.families.Binomial(), offset=offset, var_weights=weight)
    return model.fit(**options)


@pytest.fixture(scope="module")
def fitted():
    X, t, y = claims(8000, 150, 0)
    weight = np.random.default_rng(0).uniform(0.3, 1.7, len(y))
    sample = Sample(Comparison(X, t), y, weight, np.ones(len(y), bool))
    X = X.toarray()
    X[:, -1] /= 2 * X[:, -1].std()
    return X, sample, Models(Fitter(sample.comparison), sample)


def effects(method, sample, models):
    return [estimate.effect for estimate in METHODS[method].score(sample, models)]


def sum_of_squares(X, weight):
    return weight @ (X - np.average(X, 0, weight)) ** 2


def leftover(X, t, log_odds):
    """Each covariate's chance of a further effect on treatment, and the expected log odds."""
    e = logistic(t, [], None, log_odds).fittedvalues
    information = sum_of_squares(X, e * (1 - e))
    slope, variance = (t - e) @ X / information, 1 / information
    slab, spike = (norm.pdf(slope, scale=np.sqrt(variance + added)) for added in (0.3, 0))
    chance = 0.03 * slab / (0.03 * slab + 0.97 * spike)
    score = log_odds + X @ (chance * slope * 0.3 / (0.3 + variance))
    return chance, score - score.mean()


def test_offset_dml(fitted):
    X, sample, models = fitted
    t, y, c = sample.treatment, sample.outcome, sample.weight
    outcome, treatment = models[Nuisance.OUTCOME], models[Nuisance.NON_CASE_PROPENSITY]
    r, logit_m = outcome.out_of_fold[0], treatment.out_of_fold
    a = logistic(y, [r, logit_m, t], c).params
    b = logistic(t[y == 0], [logit_m[y == 0], r[y == 0]], c[y == 0]).params
    r, m = a[0] + a[1] * r + a[2] * logit_m, expit(b[0] + b[1] * logit_m + b[2] * r)

    def residual(theta):
        return t - m * expit(r + theta) / (m * expit(r + theta) + (1 - m) * expit(r))

    theta = brentq(lambda theta: (c * residual(theta)) @ (y - expit(r + theta * t)), -3, 3)
    d, mu = residual(theta), expit(r + theta * t)

    chance, G = leftover(X, t, treatment.in_sample)
    w, free, A = (
        mu * (1 - mu),
        np.column_stack([np.ones(len(y)), G]),
        np.column_stack([X, G, 0 * G + 1]),
    )
    spared = d * (1 - c * (1 - y) / (1 - mu))
    spared -= free @ np.linalg.solve(free.T * w @ free + np.diag([0, 1]), free.T @ (w * spared))
    common = 1 / (1 + (200 / sum_of_squares(X, w)) ** 2)
    ridge = np.diag(np.r_[1 / (1 / 12 + 5 * chance), 1, 0])
    wanted = A.T @ (w * d) - np.r_[common * (X.T @ (w * spared)), 0, 0]
    z = d - A @ np.linalg.solve(A.T * w @ A + ridge, wanted)

    terms, scores = np.column_stack([free, t]), c * np.array([*free.T, z])
    offset = outcome.averaged[0]
    beta = fsolve(lambda beta: scores @ (y - expit(offset + terms @ beta)), np.zeros(3))
    mu = expit(offset + terms @ beta)
    se = np.linalg.norm(np.linalg.inv(scores * mu * (1 - mu) @ terms)[2] @ scores * (y - mu))

    outside = outcome.out_of_fold[0]
    errors = [y - expit(r + terms @ beta) for r in ((5 * offset - outside) / 4, outside)]
    factor = (c @ (mu * (1 - mu))) / (c @ (errors[0] * errors[1]))
    reach = 2 * (1 - (c @ errors[0] ** 2) / (c @ errors[1] ** 2))
    factor = 0.25 + 0.75 * np.clip(factor, 1 - reach, 1 + reach)

    [effect] = effects("offset_dml", sample, models)
    assert effect.estimate == pytest.approx(
        factor * beta[2], abs=0.02 * se
    )  # the ridge stops early
    assert 0.995 < effect.se / (factor * se) < 1.02  # with this many events, its floor is the same


@pytest.mark.parametrize("cross_fit", [True, False])
def test_the_papers_offset_dml(fitted, cross_fit):
    _, sample, models = fitted
    r, logit_m = (
        getattr(models[nuisance], "out_of_fold" if cross_fit else "in_sample")
        for nuisance in (Nuisance.PAPER_OUTCOME, Nuisance.PAPER_NON_CASE_PROPENSITY)
    )
    d = sample.treatment - expit(logit_m)
    model = logistic(sample.outcome, [d], sample.weight, r[0], cov_type="HC0")
    [effect] = effects("offset_dml_paper" + "_no_crossfit" * (not cross_fit), sample, models)
    assert (effect.estimate, effect.se) == pytest.approx((model.params[1], model.bse[1]), 1e-4)


@pytest.mark.filterwarnings("ignore:.*link function does not respect")
@pytest.mark.parametrize("method", ["crude", "iptw", "stabilized_iptw"])
def test_weighting_is_a_weighted_regression_with_a_sandwich(fitted, method):
    _, sample, models = fitted
    t, y, weight = sample.treatment, sample.outcome, sample.weight
    if method != "crude":
        e = logistic(t, [models[Nuisance.PROPENSITY].in_sample], None).fittedvalues
        weight = weight / np.where(t == 1, e, 1 - e)
    links = sm.families.links.Logit(), sm.families.links.Identity(), sm.families.links.Log()
    for effect, link in zip(effects(method, sample, models), links, strict=True):
        family = sm.families.Binomial(link, check_link=False)
        model = sm.GLM(y, sm.add_constant(t), family, var_weights=weight).fit(cov_type="HC0")
        assert effect.estimate == pytest.approx(model.params[1], 1e-3)
        assert 0.999 < effect.se / model.bse[1] < (1.001 if method == "crude" else np.inf)
        assert effect.p == pytest.approx(2 * norm.sf(abs(effect.estimate) / effect.se))


def test_with_the_lasso_an_arms_variance_is_at_least_binomial(fitted):
    _, sample, models = fitted
    t, y, variance = sample.treatment, sample.outcome, 0
    e = logistic(t, [models[Nuisance.PROPENSITY].in_sample], None).fittedvalues
    for w in t / e, (1 - t) / (1 - e):
        risk, squares = np.average(y, weights=w), (w / w.sum()) ** 2
        variance += max(squares @ (y - risk) ** 2, squares.sum() * risk * (1 - risk))
    _, difference, _ = effects("iptw", replace(sample, weight=np.ones(len(y))), models)
    assert difference.se == pytest.approx(np.sqrt(variance), 1e-3)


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


def test_aipw_and_tmle(fitted):
    X, sample, models = fitted
    t, y, c = sample.treatment, sample.outcome, sample.weight
    log_odds, averaged = models[Nuisance.PROPENSITY].in_sample, models[Nuisance.OUTCOME].averaged
    e, (chance, G) = logistic(t, [log_odds], None).fittedvalues, leftover(X, t, log_odds)
    held_out = models[Nuisance.OUTCOME].out_of_fold
    a = logistic(y, [np.where(t, held_out[1], held_out[0]), G, t], c).params
    held_out = expit(a[0] + a[1] * held_out + a[2] * G + [[0], [a[3]]])
    v, A = np.mean(held_out * (1 - held_out), axis=0), np.column_stack([X, G, 0 * G + 1])
    ridge, weights = np.diag(np.r_[1 / (1 / 12 + 5 * chance), 1, 0]), []
    for w in (1 - t) / (1 - e), t / e:
        w, arm = w / np.mean(c * w), w > 0
        excess = np.linalg.solve(A.T * (v * arm) @ A + ridge, A.T @ (v * (w - 1)))
        weights.append(c * arm * (w - A @ excess))
    b = logistic(y, [G, t], c, np.where(t, averaged[1], averaged[0])).params
    arms = [averaged[0] + b[0] + b[1] * G, averaged[1] + b[0] + b[1] * G + b[2]]
    pairs = list(zip(arms, weights, strict=True))
    untreated, treated = (expit(r) + w / w.mean() * (y - expit(r)) for r, w in pairs)
    ratio, difference, _ = effects("aipw", sample, models)
    expected = logit(treated.mean()) - logit(untreated.mean())
    assert ratio.estimate == pytest.approx(expected, abs=0.03 * ratio.se)  # the ridge stops early
    assert difference.estimate == pytest.approx(
        np.mean(treated - untreated), abs=0.03 * difference.se
    )
    assert difference.se == pytest.approx(np.std(treated - untreated) / np.sqrt(len(y)), 0.02)

    def targeted_risk(r, w):
        return expit(r + brentq(lambda shift: w @ (y - expit(r + shift)), -1, 1)).mean()

    risks = [targeted_risk(*pair) for pair in pairs]
    targeted = effects("tmle", sample, models)[0]
    assert [targeted.comparator_risk, targeted.target_risk] == pytest.approx(
        risks, abs=0.03 * difference.se
    )
