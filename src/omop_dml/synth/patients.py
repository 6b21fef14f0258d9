"""Patients, their codes, and the models that choose their drug and their outcomes."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

from omop_dml.stats.solvers.regression import root
from omop_dml.synth.histories import Histories, make_histories, standardised
from omop_dml.synth.vocabulary import N_CLUSTERS, NULL_OUTCOMES, Vocabulary

SHARES = np.array([0.41, 0.25, 0.08, 0.26])  # in the order of DRUGS, as is the next
LOG_ODDS_RATIOS = np.array([0.0, -0.1, 0.2, 0.1])  # on GI bleed; every other outcome has none
GI_BLEED_RISK = 0.10
N_RISK_FACTORS = 500


@dataclass(frozen=True)
class Patients:
    age: np.ndarray
    female: np.ndarray
    record_person: np.ndarray  # one entry for each background record before the index
    record_code: np.ndarray  # a row of Vocabulary.codes
    drug: np.ndarray
    frailty: np.ndarray
    # [outcome, person]: the log odds of an event within a year on methotrexate; GI bleed first.
    log_odds: np.ndarray
    histories: Histories


def make_patients(
    vocabulary: Vocabulary, n: int, rng: np.random.Generator, hidden_confounding: float
) -> Patients:
    """The models' coefficients are the same for every seed; only the people differ."""
    world = np.random.default_rng(1)
    age = np.clip(rng.normal(51, 14, n), 10, 90).astype(int)
    female = rng.random(n) < 0.52
    older = (age - 51) / 14
    person, code = _records(vocabulary, older, world, rng)
    has_code = sp.csr_array((np.ones(len(code), bool), (person, code)), (n, len(vocabulary.codes)))
    has_code = has_code.astype(float)
    histories = make_histories(np.diff(has_code.indptr), rng)

    prevalence = vocabulary.codes.prevalence.to_numpy()
    chance = prevalence**0.7 / (prevalence**0.7).sum()

    def coefficients(n_causes: int) -> np.ndarray:
        beta = np.zeros(len(chance))
        beta[world.choice(len(chance), n_causes, False, chance)] = world.laplace(0.15, 1, n_causes)
        return beta

    def score(beta: np.ndarray) -> np.ndarray:
        return standardised(has_code @ beta)

    # Doctors see a third of the bleed's risk factors, and choose the drug partly by them.
    on_bleed = coefficients(N_RISK_FACTORS)
    frailty = score(on_bleed * (world.random(len(chance)) < 1 / 3)) + 0.4 * older
    frailty += histories.score
    preference = np.column_stack(
        [
            pull * frailty + 0.4 * score(coefficients(60)) + by_sex * female
            for pull, by_sex in [(0.0, 0.0), (0.3, -0.2), (0.4, 0.0), (-0.3, 0.4)]
        ]
    )
    # No record shows it. It turns doctors from methotrexate, and raises every risk.
    hidden = hidden_confounding * rng.spawn(1)[0].standard_normal(n)
    loadings = np.r_[1, np.random.default_rng(2).uniform(0.6, 1.4, len(NULL_OUTCOMES))]
    preference[:, 1:] += hidden[:, None]
    for _ in range(20):
        preference += np.log(SHARES / softmax(preference, axis=1).mean(axis=0))
    drug = (preference + rng.gumbel(size=preference.shape)).argmax(axis=1)

    bleed_score = score(on_bleed) + 0.3 * older - 0.2 * female + histories.score
    log_odds = [_with_risk(bleed_score + hidden, GI_BLEED_RISK)]
    for loading in loadings[1:]:
        risk_score = world.uniform(0.1, 0.6) * frailty + 0.7 * score(coefficients(100))
        log_odds.append(_with_risk(risk_score + loading * hidden, world.uniform(0.03, 0.10)))
    return Patients(age, female, person, code, drug, frailty, np.array(log_odds), histories)


def _records(
    vocabulary: Vocabulary, older: np.ndarray, world: np.random.Generator, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Codes go together because some people see doctors more, and illnesses come in clusters."""
    n = len(older)
    contact = np.exp(0.6 * rng.standard_normal(n) + 0.2 * older)
    persons, codes = [], []
    for cluster in range(N_CLUSTERS):
        members = np.flatnonzero(vocabulary.codes.cluster == cluster)
        rates = -np.log1p(-vocabulary.codes.prevalence.to_numpy()[members])
        ill = rng.random(n) < expit(world.uniform(-4, -1) + world.normal(0.3, 0.3) * older)
        intensity = contact * np.where(ill, np.exp(world.uniform(1, 3)), 1)
        counts = rng.poisson(intensity / intensity.mean() * rates.sum())
        persons.append(np.repeat(np.arange(n, dtype=np.int32), counts))
        codes.append(rng.choice(members, counts.sum(), p=rates / rates.sum()).astype(np.int32))
    return np.concatenate(persons), np.concatenate(codes)


def _with_risk(score: np.ndarray, risk: float) -> np.ndarray:
    return score + root(lambda shift: expit(score + shift).mean() - risk, -30, 30, xtol=1e-4)
