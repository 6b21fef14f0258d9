"""Quick checks of bias and coverage on arrays. benchmarks/confounding.py measures them closely."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from support import LASSO, claims

import omop_dml as od


def z_scores(effects, truth):
    assert all(effect.ok for effect in effects)
    return np.array([(effect.estimate - truth) / effect.se for effect in effects])


@pytest.mark.parametrize("wrong", ["treatment_learner", "outcome_learner"])
@pytest.mark.slow
def test_either_model_may_be_wrong(wrong):
    rng, n = np.random.default_rng(0), 300_000
    x = rng.uniform(-2, 2, n)
    r, bent = x**2 - 3, {wrong: DummyClassifier()}  # no linear step can make up for it

    class Right(DummyClassifier):
        def predict_proba(self, X):
            chance = expit(X[:, 0] ** 2 - 3 + 1.1 * X[:, 1] if X.shape[1] > 1 else X[:, 0] ** 2 - 2)
            return np.column_stack([1 - chance, chance])

    t = rng.random(n) < expit(x**2 - 2 + np.logaddexp(0, r + 1.1) - np.logaddexp(0, r))
    y = rng.random(n) < expit(r + 1.1 * t)
    learners = {"treatment_learner": Right(), "outcome_learner": Right()} | bent
    assert od.OffsetDML(**learners).fit(x[:, None], t, y).effect_.estimate == pytest.approx(
        1.1, abs=0.03
    )
    assert od.OffsetDML(**LASSO).fit(x[:, None], t, y).effect_.estimate > 2


@pytest.mark.slow
def test_a_small_hospital():
    effects = []
    for seed in range(200):
        X, t, y = claims(400, 500, seed, theta=0.5, level=-3.6)
        if (y * t).any() and (y * (1 - t)).any():
            effects.append(od.OffsetDML().fit(X, t, y).effect_)
    assert len(effects) > 190
    assert 0.92 <= np.mean(np.abs(z_scores(effects, 0.5)) < 1.96) <= 0.99


@pytest.mark.slow
def test_the_default_has_under_half_the_papers_bias():
    """The Monte Carlo error of each mean is 0.01."""
    data = (claims(2500, 1000, seed, theta=0) for seed in range(200))
    both = od.OffsetDML(), od.PaperOffsetDML()
    ours, papers = np.mean([[one.fit(*a).effect_.estimate for one in both] for a in data], axis=0)
    assert abs(ours) < min(0.07, papers / 2)


@pytest.mark.parametrize(
    "estimator",
    [od.PartiallyLinear(), od.PartiallyLinear(score="iv_type"), od.Interactive(), od.TMLE()],
    ids=repr,
)
@pytest.mark.slow
def test_a_continuous_outcome(estimator):
    effects = []
    for seed in range(60):
        X, t, _ = claims(1500, 400, seed)
        noise = np.random.default_rng([1, seed]).normal(size=len(t))
        y = X[:, :20] @ np.tile([0.5, 0.4, -0.3, 0.5], 5) + X[:, -1].toarray() / 30 + 2 * t + noise
        effects.append(estimator.fit(X, t, y).effect_)
    z = z_scores(effects, 2)
    assert abs(z.mean()) < 0.5
    assert z.std() == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_the_complier_effect():
    """Those who would take it anyway are sicker, and gain more. Compliers gain 1."""
    effects = []
    for seed in range(60):
        X, offered, _ = claims(2000, 100, seed)
        rng = np.random.default_rng([1, seed])
        kind = rng.choice(["always", "complier", "never"], len(offered), p=[0.2, 0.5, 0.3])
        taken = (kind == "always") | ((kind == "complier") & (offered == 1))
        y = X[:, :8].sum(axis=1) / 2 + 3 * (kind == "always") + taken + rng.normal(size=len(kind))
        effects.append(od.ComplierEffect().fit(X, taken, y, offered).effect_)
    z = z_scores(effects, 1)
    assert abs(z.mean()) < 0.5
    assert z.std() == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_the_errors_of_two_subgroups_add():
    """They share their nuisance models, which the test of interaction takes no account of."""
    z = []
    for seed in range(200):
        X, t, y = claims(4000, 200, seed, theta=0.5)
        rows = od.OffsetDML().fit(X, t, y, subgroups=X[:, [0]].toarray() > 0).subgroups_
        z.append(np.diff(rows.estimate)[0] / np.hypot(*rows.se))
    assert np.std(z) == pytest.approx(1, abs=0.15)
    assert np.mean(np.abs(z) > 1.96) < 0.09
