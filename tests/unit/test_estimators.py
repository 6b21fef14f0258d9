import gc
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from support import claims

import omop_dml as od
from omop_dml.stats.design.columns import Design

every_estimator = pytest.mark.parametrize("estimator", [od.OffsetDML, od.IPTW, od.AIPW, od.TMLE])
with_the_rest = pytest.mark.parametrize(
    "estimator",
    [
        od.OffsetDML,
        od.IPTW,
        od.AIPW,
        od.TMLE,
        od.PaperOffsetDML,
        od.HDDML,
        od.Interactive,
        od.PartiallyLinear,
    ],
)
X, T, Y = claims(3000, 120, 0)


@every_estimator
def test_an_effect_is_consistent_with_itself(estimator):
    effect = estimator().fit(X, T, Y).effect_
    assert effect.status == "ok"
    assert (
        effect.estimand == ("conditional" if estimator is od.OffsetDML else "marginal") + "_log_or"
    )
    assert effect.ci_upper - effect.estimate == pytest.approx(1.959964 * effect.se)
    assert effect.estimate - effect.ci_lower == pytest.approx(1.959964 * effect.se)
    assert (effect.p < 0.05) == (effect.ci_lower > 0)


@with_the_rest
def test_same_result_whatever_the_order_threads_and_container(estimator):
    expected = estimator().fit(X, T, Y).effect_.estimate
    order = np.random.default_rng(1).permutation(len(Y))
    frame = pd.DataFrame(X.toarray()).astype(dict.fromkeys(range(60), bool))
    frame = frame.astype(dict.fromkeys(range(60, 120), pd.SparseDtype(float, 0)))
    for fitted in (
        estimator().fit(X[order], T[order], Y[order]),
        estimator(n_jobs=2).fit(sp.coo_matrix(X), T, Y),
        estimator().fit(X.toarray(), list(T), Y[:, None]),
        clone(estimator()).fit(frame, pd.Series(T == 1), pd.Series(Y, dtype="Int64")),
    ):
        assert fitted.effect_.estimate == expected
    assert estimator(random_state=1).fit(X, T, Y).effect_.estimate != expected


@with_the_rest
@pytest.mark.parametrize(
    ("treatment", "outcome", "status"),
    [
        (0 * T, Y, "empty_arm"),
        (T, Y * T, "no_events"),
        (T, Y * (1 - T), "no_events"),
        (T, np.maximum(Y, T), "only_events"),
        (X[:, [0]].toarray().ravel(), Y, "no_overlap"),
    ],
)
def test_no_made_up_number(estimator, treatment, outcome, status):
    for effect in estimator().fit(X, treatment, outcome).effects_.values():
        assert (effect.status, bool(effect.detail)) == (status, True)
        assert all(map(math.isnan, [effect.estimate, effect.se, effect.ci_lower, effect.p]))


@every_estimator
@pytest.mark.parametrize("columns", [0, 3])
def test_without_covariates_it_is_the_two_by_two_table(estimator, columns):
    (a, b), (c, d) = pd.crosstab(T, Y).to_numpy()
    effect = estimator().fit(np.zeros((len(Y), columns)), T, Y).effect_
    assert effect.estimate == pytest.approx(np.log(a * d / (b * c)), abs=2e-3)
    assert effect.se == pytest.approx(np.sqrt(1 / a + 1 / b + 1 / c + 1 / d), rel=1e-2)


@every_estimator
@pytest.mark.parametrize("arm", [0, 1])
def test_one_event_in_an_arm_gives_a_wide_interval(estimator, arm):
    X, t, y = claims(500, 60, 1)
    y[np.flatnonzero((t == arm) & (y == 1))[1:]] = 0
    effect = estimator().fit(X, t, y).effect_
    assert (effect.status == "no_solution" and estimator is not od.OffsetDML) or (
        effect.se > 0.5 and (effect.estimate > 0) != arm
    )


def test_a_lasso_that_fits_noise_does_not_narrow_aipw():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X, t, y = rng.random((50, 300)) < 0.3, np.arange(50) < 25, np.arange(50) % 5 < 2
        effect = od.AIPW().fit(X, t, y).effect_
        assert effect.se > 0.7 * np.sqrt(2 / 10 + 2 / 15), seed  # that of the two-by-two table


@with_the_rest
def test_the_outcomes_of_the_censored_play_no_part(estimator):
    weight = (np.arange(len(Y)) % 4 > 0) * 1.0
    first, second = (
        estimator().fit(X, T, np.where(weight > 0, Y, fill), weight).effect_ for fill in (np.nan, 1)
    )
    assert first.estimate == second.estimate


@pytest.mark.parametrize("estimator", [od.OffsetDML, od.AIPW, od.IPTW])
@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(MaxAbsScaler(), LogisticRegression(C=0.3)),
        RandomForestClassifier(30, min_samples_leaf=10),
        HistGradientBoostingClassifier(max_iter=30, max_depth=3),
        od.LogisticLassoCV(),
    ],
    ids=["pipeline", "forest", "boosting", "lasso"],
)
def test_other_learners(estimator, learner):
    weight = np.random.default_rng(0).uniform(0.8, 1.2, len(Y))
    model = estimator(treatment_learner=learner, outcome_learner=learner)
    effect = model.fit(X.toarray(), T, Y, weight).effect_
    assert effect.estimate == pytest.approx(estimator().fit(X, T, Y).effect_.estimate, abs=0.15)


def test_an_unseeded_learner_takes_the_seed():
    model = od.IPTW(treatment_learner=RandomForestClassifier(5))
    assert model.fit(X, T, Y).effect_ == model.fit(X, T, Y).effect_


@pytest.mark.parametrize("counts", [False, True])
def test_sparse_stays_sparse_and_unchanged(counts):
    rng, shape = np.random.default_rng(0), (20_000, 5_000)
    wide = sp.random_array(shape, density=0.001, format="csr", rng=rng)
    wide.data = rng.integers(0, 4 if counts else 2, wide.nnz).astype(float)
    before, (t, y) = wide.data.copy(), rng.random((2, shape[0])) < 0.3
    od.OffsetDML().fit(X, T, Y)  # compiling is not counted
    tracemalloc.start()
    assert od.OffsetDML().fit(wide, t, y).effect_.status == "ok"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < math.prod(shape) / 2  # half a byte for each cell
    assert (wide.data == before).all()


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, (X, T + 1, Y), "treatment must be 0 or 1; found 2"),
        ({}, (X, T, Y[1:]), "outcome needs a value for each of X's 3000 rows"),
        ({}, (X, T, Y * np.nan), "outcome has missing"),
        ({}, (X, ["a"] * len(T), Y), "treatment must hold numbers"),
        ({}, (X * np.nan, T, Y), "X holds missing"),
        ({}, (pd.DataFrame({"sex": ["F"] * len(T)}), T, Y), "get_dummies"),
        ({}, (T, T, Y), "a row per person"),
        ({}, (X, T, Y, -T), "zero or more"),
        ({"n_folds": 2}, (X, T, Y), "n_folds must be from 3"),
        ({"n_jobs": 0}, (X, T, Y), "n_jobs"),
        ({"outcome_learner": RidgeClassifier()}, (X, T, Y), "predict_proba"),
        ({"outcome_learner": "forest"}, (X, T, Y), "No learner is named 'forest'"),
        ({"outcome_learner": LogisticRegression}, (X, T, Y), "must be a scikit-learn estimator"),
        ({"n_repeats": 0}, (X, T, Y), "n_repeats must be from 1"),
        ({}, (X, T, 3 * Y), "for a mean use PartiallyLinear"),
        ({"outcome_learner": KNeighborsClassifier()}, (X, T, Y, T + 1), "takes no sample_weight"),
    ],
)
def test_bad_input(settings, data, message):
    with pytest.raises(od.DataError, match=message):
        od.OffsetDML(**settings).fit(*data)


@every_estimator
def test_a_fit_leaves_no_copy_of_the_covariates_for_the_garbage_collector(estimator):
    def copies():
        return sum(type(one) is Design for one in gc.get_objects())

    data = claims(600, 50, 0)
    estimator().fit(*data)  # compiling keeps hold of the frames that it was called from
    gc.collect()
    gc.disable()
    try:
        before = copies()
        estimator().fit(*data)
        assert copies() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("estimator", [od.OffsetDML, od.AIPW, od.PartiallyLinear, od.IPTW])
@pytest.mark.parametrize("recoded", [lambda y: y, lambda y: 1 - y, lambda y: 3 + 0.1 * y])
def test_the_outcome_among_the_covariates_is_refused(estimator, recoded):
    X, treatment, outcome = claims(600, 40, seed=3)
    leaking = sp.hstack([X[:, :7], recoded(outcome)[:, None], X[:, 7:]])
    with pytest.raises(od.DataError, match="Column 7 of X, counting from 0, is the outcome"):
        estimator().fit(leaking, treatment, outcome)


def test_only_a_true_copy_is_taken_for_the_outcome():
    X, treatment, outcome = claims(600, 40, seed=3)
    rng = np.random.default_rng(0)
    level, days = rng.normal(size=600), rng.integers(1, 300, 600)
    with pytest.raises(od.DataError, match="is the outcome"):
        od.AIPW().fit(sp.hstack([X, level[:, None]]), treatment, level)
    with pytest.raises(od.DataError, match="is the time"):
        od.HazardDML().fit(sp.hstack([X, days[:, None]]), treatment, days, outcome)
    no_events = od.Cox().fit(sp.hstack([X, days[:, None]]), treatment, days, 0 * outcome)
    assert no_events.effect_.status == "no_events"
    baseline = level + rng.normal(0, 0.05, 600)
    assert od.AIPW().fit(sp.hstack([X, baseline[:, None]]), treatment, level).effect_.ok
    two_events = np.isin(np.arange(600), [treatment.argmax(), treatment.argmin()])
    assert od.IPTW().fit(sp.hstack([X, two_events[:, None]]), treatment, two_events).effect_.ok
