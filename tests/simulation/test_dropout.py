"""The sicker patients leave the target arm. benchmarks/dropout.py does this at full size."""

import numpy as np
import pytest
import support as s
from scipy.special import expit

import omop_dml as od

THETA = 0.4


def draw(n, p, seed, hazards):
    X, t, _ = s.claims(n, p, seed)
    rng = np.random.default_rng([seed, 1])
    sick = X[:, [0, 2, 3]].sum(axis=1)
    score = sick - 2.5 + THETA * t
    if hazards:
        event_day = np.ceil(365 * rng.exponential(np.exp(-score)))
    else:
        event_day = np.where(rng.random(n) < expit(score), rng.integers(1, 366, n), np.inf)
    last = np.minimum(np.ceil(365 * rng.exponential(5 * np.exp(-0.9 * sick * t))), 365)
    event = event_day <= last
    return X, t, np.minimum(event_day, last), event, ~event & (last < 365), score - THETA * t


def test_in_a_large_sample_only_weights_by_the_covariates_are_right():
    X, t, day, event, censored, untreated = draw(150_000, 25, 0, hazards=False)
    weight, by_arm = (od.censoring_weights(day, censored, t, x) for x in (X, None))
    assert od.OffsetDML().fit(X, t, event, weight).effect_.estimate == pytest.approx(
        THETA, abs=0.04
    )
    risk = expit(untreated + THETA).mean()
    assert od.IPTW().fit(X, t, event, weight).effect_.target_risk == pytest.approx(risk, abs=0.006)
    assert od.IPTW().fit(X, t, event, by_arm).effect_.target_risk < risk - 0.015


@pytest.mark.parametrize("hazards", [False, True])
@pytest.mark.slow
def test_coverage(hazards):
    effects = []
    for seed in range(100):
        X, t, day, event, censored, _ = draw(1500, 100, seed, hazards)
        if hazards:
            effects.append(od.HazardDML().fit(X, t, day, event).effect_)
        else:
            weight = od.censoring_weights(day, censored, t, X)
            effects.append(od.OffsetDML().fit(X, t, event, weight).effect_)
    assert np.mean([e.ci_lower < THETA < e.ci_upper for e in effects]) >= 0.92
    assert np.mean([e.estimate for e in effects]) == pytest.approx(THETA, abs=0.07)


def one_code(share, leaving_day):
    """No effect. The sick have three times the risk, and leave the target as `leaving_day` says."""
    rng, n = np.random.default_rng(0), 100_000
    X = rng.random((n, 4)) < share
    t, event_day = rng.random(n) < 0.4 + 0.2 * X[:, 0], rng.geometric((1 + 2 * X[:, 0]) / 5000)
    last = np.where(X[:, 0] & t, leaving_day(rng, n), rng.geometric(0.001, n)).clip(max=365)
    event = event_day <= last
    return X, t, np.minimum(event_day, last), event, ~event & (last < 365)


@pytest.mark.parametrize(
    ("share", "leaving_day"),
    [
        (0.3, lambda rng, n: np.where(rng.random(n) < 0.6, rng.integers(1, 30, n), 365)),
        (0.3, lambda rng, n: rng.geometric(3 / 365, n)),
        (0.1, lambda rng, n: rng.geometric(4.5 / 365, n)),
    ],
    ids=["in the first month", "nearly all", "all but a handful"],
)
def test_however_the_sick_leave(share, leaving_day):
    X, t, day, event, censored = one_code(share, leaving_day)
    effect = od.OffsetDML().fit(X, t, event, od.censoring_weights(day, censored, t, X)).effect_
    assert abs(effect.estimate) < 2.5 * effect.se < 0.13


def test_too_many_who_never_stay_fail_with_a_horizon_that_works():
    X, t, day, _, censored = one_code(0.3, lambda rng, n: rng.geometric(5 / 365, n))
    with pytest.raises(od.DataError, match="30% of the persons would hardly ever") as raised:
        od.censoring_weights(day, censored, t, X)
    horizon = int(str(raised.value).split("horizon_days to ")[1].split(",")[0])
    censored &= day < horizon
    assert od.censoring_weights(day.clip(max=horizon), censored, t, X)[~censored].all()


def test_dropout_that_nothing_predicts_keeps_the_kaplan_meier_weights():
    X, t, _ = s.claims(3000, 100, 0)
    day = np.minimum(np.random.default_rng(0).geometric(0.001, 3000), 365)
    with_covariates, without = (od.censoring_weights(day, day < 365, t, x) for x in (X, None))
    np.testing.assert_allclose(with_covariates, without)
