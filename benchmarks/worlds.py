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

    def draw(self, rows, theta, rng):
        treatment = rng.random(len(rows)) < expit(self.treatment_log_odds[rows])
        outcome = rng.random(len(rows)) < expit(self.outcome_log_odds[rows] + theta * treatment)
        return self.X[rows], treatment * 1.0, outcome * 1.0

    def marginal_log_or(self, theta):
        treated, untreated = (expit(self.outcome_log_odds + t).mean() for t in (theta, 0))
        return logit(treated) - logit(untreated)


def make_world(persons, columns, seed, treated=0.38, risk=0.1):
    """Strong confounding: a third of the outcome's 500 causes also choose the treatment."""
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(persons)
    quantiles, levels = [0, 0.78, 0.95, 0.995, 1], np.log([0.001, 0.01, 0.05, 0.25, 0.6])
    prevalence = np.exp(np.interp(rng.random(columns - 1), quantiles, levels))
    codes = _codes(age, prevalence, rng)

    chance = prevalence**0.7 / (prevalence**0.7).sum()
    causes = rng.choice(columns - 1, 500, replace=False, p=chance)
    on_outcome = rng.laplace(0.15, 1, 500)
    on_treatment = (on_outcome + rng.normal(0, 0.7, 500)) * (np.arange(500) % 3 == 0)

    def log_odds(coefficients, spread, mean):
        score = codes[:, causes] @ coefficients
        score = score / score.std() + 0.3 * age
        score *= spread / score.std()
        return score + brentq(lambda shift: expit(score + shift).mean() - mean, -20, 20)

    X = sp.hstack([codes, sp.csc_array(age[:, None])], format="csr")
    return World(X, log_odds(on_treatment, 1.1, treated), log_odds(on_outcome, 1.2, risk))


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
