"""Simulated claims data with a known effect, shaped like the Offset-DML paper's cohort."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import expit, logit

N_CLUSTERS = 60


@dataclass(frozen=True)
class World:
    X: sp.csr_array  # 0/1 codes, then age
    treatment_log_odds: np.ndarray
    outcome_log_odds: np.ndarray  # when untreated

    def at(self, treated, risk):
        scores = (self.treatment_log_odds, treated), (self.outcome_log_odds, risk)
        return World(self.X, *(_with_mean(*pair) for pair in scores))

    def draw(self, rows, theta, rng):
        treatment = rng.random(len(rows)) < expit(self.treatment_log_odds[rows])
        outcome = rng.random(len(rows)) < expit(self.outcome_log_odds[rows] + theta * treatment)
        return self.X[rows], treatment * 1.0, outcome * 1.0

    def marginal_log_or(self, theta):
        treated, untreated = (expit(self.outcome_log_odds + t).mean() for t in (theta, 0))
        return logit(treated) - logit(untreated)


def make_world(persons, columns, seed, confounding="strong", risk_factors=500, favour_common=0.7):
    """Under "strong" confounding a third of the outcome's causes also choose the treatment, and
    under "reversed" they choose the comparator. Under "weak", treatment has 100 causes of its own.

    A code's chance of being a cause goes with its prevalence to the power `favour_common`.
    """
    rng, n_codes = np.random.default_rng(seed), columns - 1
    quantiles, levels = [0, 0.78, 0.95, 0.995, 1], np.log([0.001, 0.01, 0.05, 0.25, 0.6])
    prevalence = np.exp(np.interp(rng.random(n_codes), quantiles, levels))
    age = rng.standard_normal(persons)
    codes = _codes(age, prevalence, rng)

    def coefficients(count):
        sizes, chance = rng.laplace(0.15, 1, count), prevalence**favour_common
        return np.bincount(rng.choice(n_codes, count, False, chance / chance.sum()), sizes, n_codes)

    on_outcome = coefficients(risk_factors)
    if confounding == "weak":
        on_treatment = coefficients(100)
    else:
        shared = np.flatnonzero(on_outcome)[::3]
        sizes = on_outcome[shared] + rng.normal(0, 0.7, len(shared))
        on_treatment = np.bincount(shared, -sizes if confounding == "reversed" else sizes, n_codes)

    def score(beta, spread):
        values = codes @ beta
        values = values / values.std() + 0.3 * age
        return (values - values.mean()) * spread / values.std()

    X = sp.hstack([codes, sp.csc_array(age[:, None])], format="csr")
    return World(X, score(on_treatment, 1.1), score(on_outcome, 1.2)).at(treated=0.38, risk=0.1)


def _with_mean(score, mean):
    return score + brentq(lambda shift: expit(score + shift).mean() - mean, -20, 20)


def _codes(age, prevalence, rng):
    n = len(age)
    contact = np.exp(0.6 * rng.standard_normal(n) + 0.2 * age)
    ill = [
        rng.random(n) < expit(rng.uniform(-4, -1) + rng.normal(0.3, 0.3) * age)
        for _ in range(N_CLUSTERS)
    ]
    rows = []
    for share in prevalence:
        if rows and rng.random() < 0.15:  # a child code, with nearly its parent's people
            rows.append(rows[-1][rng.random(len(rows[-1])) < rng.choice([0.8, 0.9, 0.97, 1])])
            continue
        rate = contact * np.where(ill[rng.integers(N_CLUSTERS)], np.exp(rng.uniform(0, 3.5)), 1)
        rate *= -np.log1p(-share) / rate.mean()
        rows.append(np.flatnonzero(rng.standard_exponential(n) < rate).astype(np.int32))
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sp.csc_array((np.ones(starts[-1]), np.concatenate(rows), starts), (n, len(rows)))
