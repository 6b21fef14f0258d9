"""Cox models, matching and curves, against statsmodels and plain loops."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight

import omop_dml as od
from omop_dml.stats.estimators.matching import match
from omop_dml.stats.follow_up.incidence import curve_days, incidence
from omop_dml.stats.solvers.cox import RiskSets, cox

UNPENALISED = LogisticRegression(C=np.inf, tol=1e-12, max_iter=1000)


def followed(n, seed, days=40):
    """With many ties."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=n), rng.random((n, 2)) < 0.4])
    t = 1.0 * (rng.random(n) < expit(X @ [0.6, 0.8, -0.5] - 0.5))
    event_time = rng.exponential(np.exp(-X @ [0.5, 0.7, 0] - 0.4 * t))
    last = np.minimum(rng.exponential(1.5 - 0.7 * t), 1)
    return X, t, np.ceil(days * np.minimum(event_time, last)), 1.0 * (event_time <= last)


def assert_same(effect, fit):
    assert (effect.estimate, effect.se) == pytest.approx((fit.params[-1], fit.bse[-1]), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_cox_models(seed):
    X, t, day, event = followed(600, seed)
    score = UNPENALISED.fit(X, t).decision_function(X)

    def ours(adjustment, **options):
        estimator = od.Cox(adjustment=adjustment, treatment_learner=UNPENALISED, **options)
        return estimator.fit(X, t, day, event).effect_

    assert_same(ours("crude"), PHReg(day, t, event).fit())
    strata = np.argsort(np.argsort(score)) // 120
    assert_same(ours("stratified", strata=5), PHReg(day, t, event, strata=strata).fit())
    rows = closest_first(score, t, 0.1 * score.std(ddof=1))
    assert_same(ours("matched", caliper=0.1), PHReg(day[rows], t[rows], event[rows]).fit())


def test_weights_and_the_robust_variance():
    """A weight of three is three copies of one person. That variance is the jackknife's, nearly."""
    X, t, day, event = followed(300, 5)
    weight = np.random.default_rng(0).integers(1, 5, len(t))
    copies = np.repeat(np.arange(len(t)), weight)
    columns = X[:, 0], t
    fit = cox(RiskSets(day, event, 1.0 * weight), columns, 0)
    theirs = PHReg(day[copies], np.column_stack(columns)[copies], event[copies]).fit()
    assert fit.coefficients == pytest.approx(theirs.params, rel=1e-6)
    for row in range(20):
        nudged = weight * (1 + 1e-3 * (np.arange(len(t)) == row))
        moved = cox(RiskSets(day, event, nudged), columns, 0).coefficients[-1]
        assert (moved - fit.coefficients[-1]) / 1e-3 == pytest.approx(fit.influence[row], abs=1e-4)


def test_cox_iptw_is_a_weighted_cox_model():
    X, t, day, event = followed(800, 6)
    fitted = od.Cox(treatment_learner=UNPENALISED).fit(X, t, day, event)
    e = UNPENALISED.fit(X, t).predict_proba(X)[:, 1]
    weight = np.where(t, t.mean() / e, (1 - t.mean()) / (1 - e))
    fit = cox(RiskSets(day, event, weight), (t,), 0)
    expected = fit.coefficients[0], np.linalg.norm(fit.influence)
    assert (fitted.effect_.estimate, fitted.effect_.se) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("learner", [None, UNPENALISED])
def test_hazard_dml_is_near_a_cox_model_that_knows_the_confounders(learner):
    X, t, day, event = followed(8000, 7, days=365)
    fitted = od.HazardDML(treatment_learner=learner, outcome_learner=learner).fit(X, t, day, event)
    known = PHReg(day, np.column_stack([X, t]), event).fit()
    assert fitted.effect_.estimate == pytest.approx(known.params[-1], abs=0.5 * known.bse[-1])
    assert fitted.effect_.se == pytest.approx(known.bse[-1], rel=0.1)
    assert od.covariate_balance(X, t, fitted.implied_weights_).smd.abs().max() < 0.05


def test_a_ratio_that_runs_off_is_no_number():
    day, t = np.arange(1, 41), np.repeat([1, 0], 20)
    effect = od.Cox(adjustment="crude").fit(np.ones((40, 1)), t, day, np.ones(40)).effect_
    assert (effect.status, np.isnan(effect.estimate)) == ("no_solution", True)


@pytest.mark.parametrize("estimator", [od.HazardDML(), od.Cox(adjustment="matched")])
def test_the_order_of_the_rows_changes_nothing(estimator):
    X, *rest = followed(500, 8)
    data = X[:, 1:], *rest  # four distinct scores, so that matching is all ties
    effects = [estimator.fit(*(x[::step] for x in data)).effect_ for step in (1, -1)]
    assert effects[0] == effects[1]


@pytest.mark.parametrize("strata", [5, 10])
def test_a_score_with_two_values_makes_two_strata(strata):
    X, t, day, event = followed(2000, 9)
    effect = od.Cox(adjustment="stratified", strata=strata).fit(X[:, [1]], t, day, event).effect_
    assert_same(effect, PHReg(day, t, event, strata=X[:, 1]).fit())


def closest_first(score, t, caliper):
    distance = np.where(np.outer(t, 1 - t), np.abs(score[:, None] - score), np.inf)
    matched = np.zeros(len(t), bool)
    while distance.min() <= caliper:
        pair = list(np.unravel_index(distance.argmin(), distance.shape))
        matched[pair], distance[pair], distance[:, pair] = True, np.inf, np.inf
    return matched


@pytest.mark.parametrize("seed", range(20))
def test_matching(seed):
    rng = np.random.default_rng(seed)
    t = 1.0 * (rng.random(60) < rng.uniform(0.1, 0.9))
    score, caliper = rng.normal(t), rng.choice([0.01, 0.2, 9])
    assert (match(score, t, caliper) >= 0).tolist() == closest_first(score, t, caliper).tolist()


def test_curves_are_aalen_johansens():
    rng, n = np.random.default_rng(0), 3000
    day = np.minimum(rng.geometric(0.003, n), 300)
    cause = rng.choice(3, n) * (day < 300)
    weight = od.censoring_weights(day, (cause == 0) & (day < 300), np.ones(n))
    days = curve_days(day[cause == 1], 300)[1:]
    ours, theirs = incidence(day, cause == 1, weight, days), CumIncidenceRight(day, cause)
    place = np.searchsorted(theirs.times, days, "right") - 1
    np.testing.assert_allclose(ours["risk"], theirs.cinc[0][place])
    se = np.log(ours["ci_upper"] / ours["risk"]) * ours["risk"] / 1.96
    np.testing.assert_allclose(se, theirs.cinc_se[0][place], rtol=0.06)


def in_rounds(score, t, caliper, max_ratio, group):
    distance = np.where(
        np.outer(t, 1 - t) * (group[:, None] == group), abs(score[:, None] - score), np.inf
    )
    sets = np.full(len(t), -1)
    for _ in range(max_ratio):
        waiting = np.where(sets < 0, distance, np.inf)
        while waiting.min() <= caliper:
            treated, other = np.unravel_index(waiting.argmin(), waiting.shape)
            sets[[treated, other]], waiting[treated], waiting[:, other] = treated, np.inf, np.inf
    return sets


@pytest.mark.parametrize("seed", range(10))
def test_matching_with_a_variable_ratio_within_groups(seed):
    rng = np.random.default_rng(seed)
    t, group = 1.0 * (rng.random(80) < rng.uniform(0.1, 0.5)), rng.integers(0, 1 + seed % 3, 80)
    given = rng.normal(t), t, rng.choice([0.05, 0.3, 9])
    ratio = int(rng.choice([2, 4, 100]))
    assert match(*given, 0, ratio, group).tolist() == in_rounds(*given, ratio, group).tolist()


def test_the_model_is_conditional_on_sets_of_several_sizes():
    X, t, day, event = followed(700, 3)
    score = UNPENALISED.fit(X, t).decision_function(X)
    sets = in_rounds(score, t, 0.2 * score.std(ddof=1), 5, 0 * t)
    rows = sets >= 0
    reference = PHReg(day[rows], t[rows], event[rows], strata=sets[rows])
    options = {"adjustment": "matched", "max_ratio": 5, "treatment_learner": UNPENALISED}
    assert_same(od.Cox(**options).fit(X, t, day, event).effect_, reference.fit())
    effect = od.Cox(**options, interval="profile").fit(X, t, day, event).effect_
    top, *ends = (
        reference.loglike(np.array([x]))
        for x in (effect.estimate, effect.ci_lower, effect.ci_upper)
    )
    assert 2 * (top - np.array(ends)) == pytest.approx(3.8415, abs=1e-3)
