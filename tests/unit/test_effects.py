"""What the estimators add to an estimate: repeats, subgroups, limits and bounds."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from support import claims

import omop_dml as od
from omop_dml.stats.effect import Estimate
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.method_set import _median

X, T, Y = claims(3000, 120, 0)


def test_repeats_give_the_median_with_the_spread_added():
    def estimates(*pairs):
        return [Estimate(od.Effect.wald(Estimand.MEAN_DIFFERENCE, *pair)) for pair in pairs]

    failed = Estimate(od.Effect("mean_difference", status="no_solution"))
    effect = _median(*estimates((1, 3), (5, 1), (8, 4)), failed).effect
    assert (effect.estimate, effect.se) == (5, 5)
    assert _median(*estimates((1, 3)), failed, failed).effect.status == "no_solution"
    repeated = od.OffsetDML(n_repeats=3).fit(X, T, Y).effect_
    assert repeated == od.OffsetDML(n_repeats=3, n_jobs=2).fit(X, T, Y).effect_
    assert repeated != od.OffsetDML().fit(X, T, Y).effect_


def test_trimming_and_truncation():
    X, t, y = claims(3000, 30, 0)
    X = X[:, ::2]  # without its near copies
    learner = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    e = learner.fit(X, t).predict_proba(X)[:, 1]
    kept = (e >= 0.2) & (e <= 0.8)
    weight = np.where(t, t[kept].mean() / e, (1 - t[kept].mean()) / (1 - e)) * kept
    fit = od.IPTW(treatment_learner=learner, trim=0.2, max_weight=1.5).fit(X, t, y)
    np.testing.assert_allclose(fit.weights_, np.minimum(weight, 1.5), rtol=1e-4)
    effect = fit.effect_
    assert effect.target_risk == pytest.approx(np.average(y, weights=t * fit.weights_))
    assert effect.population == "everyone, trimmed, truncated"
    assert (effect.target_trimmed, effect.comparator_trimmed) == (t @ ~kept, (1 - t) @ ~kept)
    assert effect.target_truncated == t @ (weight > 1.5) > 0


@pytest.mark.parametrize("ratio", [3.9, 1 / 3.9])
def test_the_e_value_of_vanderweele_and_ding(ratio):
    t, risks = np.repeat([0, 1], 10_000), (0.1, 0.1 * 3.9)
    y = np.concatenate([np.arange(10_000) < 10_000 * risk for risk in risks])
    effects = od.IPTW().fit(np.zeros((len(t), 0)), t if ratio > 1 else 1 - t, y).effects_
    limit = math.exp(math.log(3.9) - 1.959964 * effects["log_risk_ratio"].se)
    for effect in effects.values():
        assert effect.e_value == pytest.approx(7.26, abs=0.005)
        assert effect.e_value_ci == pytest.approx(limit + math.sqrt(limit * (limit - 1)))


def test_bounds_reach_the_estimate_that_sees_the_confounder():
    rng, n = np.random.default_rng(0), 40_000
    X, hidden = rng.normal(size=(n, 3)), rng.random(n) < 0.5
    t = rng.random(n) < 0.3 + 0.4 * hidden
    y = X[:, 0] + 2 * hidden + t + rng.normal(size=n)
    effect = od.PartiallyLinear().fit(X, t, y).effect_
    assert effect.estimate == pytest.approx(1.8, abs=0.05)
    assert effect.bounds(0.84 / 1.84, 0.16)[0] == pytest.approx(1, abs=0.05)
    assert effect.bounds(*[effect.robustness_value] * 2)[0] == pytest.approx(0, abs=1e-9)


def test_several_treatments_against_one_reference():
    rng = np.random.default_rng(0)
    arm = rng.choice(["a", "b", "c", "usual"], len(Y))
    table = od.compare_treatments(od.OffsetDML(), X, arm, Y, "usual")
    assert table.target.tolist() == ["a", "b", "c"]
    pair = np.isin(arm, ["b", "usual"])
    assert (
        table.estimate[1] == od.OffsetDML().fit(X[pair], arm[pair] == "b", Y[pair]).effect_.estimate
    )
    reach = np.full(3, (table.simultaneous_ci_upper[0] - table.estimate[0]) / table.se[0])
    dunnett = multivariate_normal(cov=0.5 + 0.5 * np.eye(3), seed=0)
    assert dunnett.cdf(reach, lower_limit=-reach) == pytest.approx(0.95, abs=0.004)
    with pytest.raises(od.DataError, match="must hold 'none'"):
        od.compare_treatments(od.OffsetDML(), X, arm, Y, "none")


def test_a_subgroup_without_events_fails_alone():
    group = np.where((Y == 0) & (np.arange(len(Y)) < 200), "spared", "others")
    fit = od.OffsetDML().fit(X, T, Y, subgroups=group)
    assert fit.subgroups_.set_index("subgroup").status.to_dict() == {
        "others": "ok",
        "spared": "no_events",
    }
    assert fit.effect_ == od.OffsetDML().fit(X, T, Y).effect_


def test_an_instrument_that_moves_nobody_gives_no_number():
    instrument = np.random.default_rng(0).random(len(Y)) < 0.5
    for taken in T, 0 * T:
        assert od.ComplierEffect().fit(X, taken, Y, instrument).effect_.status == "weak_instrument"


def test_hd_dml_that_does_not_converge_gives_no_number():
    effects = [od.HDDML().fit(*claims(1000, 600, seed)).effect_ for seed in range(30)]
    assert {effect.status for effect in effects} == {"ok", "not_converged"}
    assert all(math.isnan(effect.estimate) != effect.ok for effect in effects)
    assert max(abs(effect.estimate) for effect in effects if effect.ok) < 3


@pytest.mark.parametrize("learner", ["random_forest", "gradient_boosting"])
def test_a_named_learner_with_one_event_in_an_arm(learner):
    X, t, y = claims(200, 30, 1)
    y[np.flatnonzero(t * y)[1:]] = 0
    effect = od.Interactive(outcome_learner=learner).fit(X, t, y).effect_
    assert effect.target_risk < effect.comparator_risk


def test_a_flexible_learner_is_never_used_in_sample():
    model = od.PaperOffsetDML(cross_fit=False, outcome_learner=RandomForestClassifier(5))
    assert model.fit(X, T, Y).effect_.status == "not_applicable"


@pytest.mark.parametrize(
    "estimator", [od.PartiallyLinear, od.AIPW, od.TMLE, od.Interactive, od.IPTW]
)
def test_a_change_of_unit_changes_only_the_unit(estimator):
    y = X[:, :5].sum(axis=1) + T + np.random.default_rng(0).normal(size=len(T))
    fold = np.arange(len(T)) % 5
    first, second = (estimator().fit(X, T, v, folds=fold).effect_ for v in (y, 1e4 * y + 1e6))
    assert first.estimand == "mean_difference"
    assert second.estimate / 1e4 == pytest.approx(first.estimate, abs=first.se / 20)
    assert second.se / 1e4 == pytest.approx(first.se, rel=0.01)


@pytest.mark.parametrize("estimator", [od.PartiallyLinear, od.AIPW, od.Interactive])
def test_a_large_effect_is_not_shrunk(estimator):
    y = X[:, :5].sum(axis=1) + np.random.default_rng(0).normal(size=len(T))
    fold = np.arange(len(T)) % 5
    none, large = (estimator().fit(X, T, y + c * T, folds=fold).effect_ for c in (0, 10))
    assert large.estimate - 10 == pytest.approx(none.estimate, abs=none.se / 4)


def test_missing_value_weights():
    X, t, _ = claims(20_000, 30, 0)
    chance = expit(1 - 2 * t * X[:, [0]].toarray().ravel())
    measured = np.random.default_rng(1).random(len(t)) < chance
    weight = od.missing_value_weights(X, t, measured)
    assert np.abs(weight * chance - measured).mean() < 0.03


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (od.IPTW(trim=0.5), {}, "trim must be"),
        (od.IPTW(max_weight=0.99), {}, "max_weight must be above 1"),
        (od.AIPW(population="overlap"), {}, "population must be one of everyone, treated"),
        (od.PartiallyLinear(score="IV"), {}, "score must be one of"),
        (od.OffsetDML(), {"modifiers": {"a": T}}, "modifiers need a difference"),
        (od.AIPW(), {"modifiers": {"intercept": T}}, "is added for you"),
        (od.AIPW(), {"modifiers": pd.DataFrame({"a": T * np.nan})}, "missing"),
        (od.AIPW(), {"subgroups": np.arange(len(T))}, "the limit is 100"),
        (od.AIPW(), {"folds": T}, "The folds must be from 3"),
        (od.AIPW(n_repeats=2), {"folds": np.arange(len(T)) % 3}, "Repeats draw their own"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(od.DataError, match=message):
        model.fit(X, T, Y, **options)


def rare_treatment(seed, n, level):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, rng.random(n) < expit(level + 0.5 * X[:, 0]), rng


@pytest.mark.parametrize("estimator", [od.PartiallyLinear, od.AIPW, od.IPTW, od.Interactive])
def test_a_modifier_needs_events_in_both_arms_at_both_levels(estimator):
    for group, status in ((T == 0), "empty_arm"), ((T == 0) | (Y == 0), "no_events"):
        group = group & (np.arange(len(T)) < 200)
        table = estimator().fit(X, T, Y, modifiers={"g": group}).linear_effect_
        assert set(table.status) == {status}


def test_the_floor_widens_a_slope_and_does_not_move_it():
    X, t, rng = rare_treatment(0, 3000, -2)
    y, group = rng.random(3000) < 0.05, X[:, 1] > 1
    y[np.flatnonzero(t & group & y)[1:]] = False
    fit = od.IPTW().fit(X, t, y, subgroups=group, modifiers={"g": group})
    w = fit.weights_ * np.array([~t, t])
    w /= w.sum(axis=1, keepdims=True)
    scores = [-1, 1] @ (w * (y - (w @ y)[:, None])) * len(y)
    slope = fit.linear_effect_.iloc[1]
    assert slope.estimate == pytest.approx(scores[group].mean() - scores[~group].mean())
    assert slope.se > 0.9 * np.sqrt(0.05 * 0.95 / (t & group).sum())


def test_a_tiny_subgroup_gives_no_number():
    rows = [np.flatnonzero((t == T) & (y == Y))[0] for t in (0, 1) for y in (0, 1)]
    table = od.PartiallyLinear().fit(X, T, Y, subgroups=np.isin(np.arange(len(T)), rows)).subgroups_
    assert table.status.tolist() == ["ok", "too_few_values"]


def test_a_rare_treatment_is_not_clipped_away():
    X, t, rng = rare_treatment(0, 8000, -5.2)
    model = od.Interactive(treatment_learner=LogisticRegression(), outcome_learner=Ridge())
    assert model.fit(X, t, X[:, 0] + rng.normal(size=len(t))).effect_.se > 0.8 / np.sqrt(t.sum())


@pytest.mark.parametrize("estimator", [od.IPTW, od.Interactive, od.PartiallyLinear])
def test_few_events_give_any_learner_a_floor(estimator):
    X, t, rng = rare_treatment(0, 1500, -2.5)
    y = (rng.random(len(t)) < 0.03) & ~t
    y[np.flatnonzero(t)[np.argmax(X[t, 0])]] = True  # the one whose weight is least
    learners = dict.fromkeys(["treatment_learner", "outcome_learner"], LogisticRegression())
    effect = estimator(**learners).fit(X, t, y).effects_["risk_difference"]
    risk = 1 / t.sum() if math.isnan(effect.target_risk) else effect.target_risk
    assert effect.se > 0.9 * np.sqrt(risk / t.sum())


def test_a_small_trim_sees_the_extreme_scores():
    rng = np.random.default_rng(0)
    x = rng.standard_t(4, size=(8000, 1))
    t, y = rng.random(8000) < expit(x[:, 0]), rng.random(8000) < 0.2
    effect = od.IPTW(trim=0.005, treatment_learner="lasso").fit(x, t, y).effect_
    trimmed = effect.target_trimmed + effect.comparator_trimmed
    assert trimmed == pytest.approx(np.sum(np.abs(x) > 5.29), rel=0.25)


def test_the_scale_of_the_weights_does_not_starve_a_learner():
    forest = od.HDDML(treatment_learner="random_forest").fit(*claims(3000, 30, 0, level=-3.5))
    assert forest.effect_.treatment_fit > 0.015
    search = GridSearchCV(LogisticRegression(max_iter=500), {"C": [0.1]}, cv=2)
    assert od.HDDML(treatment_learner=search).fit(X[:, :20], T, Y).effect_.ok
