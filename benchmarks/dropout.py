"""Bias and coverage of hazard ratios and odds ratios, when the sicker patients drop out."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.optimize import brentq
from worlds import make_world

import omop_dml as od

POPULATION, COLUMNS, YEAR = 60_000, 5278, 365


class Scenario(NamedTuple):
    confounding: str
    seed: int
    risk_factors: int
    persons: int
    risk: float
    theta: float
    leaving: tuple  # the share of typical patients who leave in the year: comparator, target
    per_sd: tuple  # the hazard ratio of leaving, for one standard deviation of the risk score


SCENARIOS = [
    Scenario("strong", 61, 500, 5_000, 0.05, 0.2, (0.15, 0.45), (1, 1)),
    Scenario("strong", 61, 500, 10_000, 0.1, 0.7, (0.3, 0.3), (1.5, 1.5)),
    Scenario("strong", 61, 500, 400, 0.1, 0.2, (0.2, 0.35), (1.2, 1.6)),
    Scenario("strong", 62, 500, 8_000, 0.1, 0, (0.2, 0.35), (1.2, 1.6)),
    Scenario("weak", 63, 500, 6_000, 0.4, -0.5, (0.2, 0.35), (1.2, 1.6)),
    Scenario("strong", 64, 20, 5_000, 0.15, 0.4, (0.15, 0.45), (1, 2.2)),
    Scenario("reversed", 65, 50, 8_000, 0.1, -0.3, (0.45, 0.15), (2.2, 0.7)),
    Scenario("strong", 62, 500, 8_000, 0.1, 0, (0.15, 0.45), (1.35, 2.2)),
]


@lru_cache(1)
def world_of(confounding, seed, risk_factors):
    return make_world(POPULATION, COLUMNS, seed, confounding, risk_factors)


def replicate(s, world, rng):
    """One draw gives a logistic outcome and one with proportional hazards, under one dropout."""
    rows, n = rng.choice(POPULATION, s.persons, replace=False), s.persons
    X, t, y = world.draw(rows, s.theta, rng)
    score, arm = world.outcome_log_odds[rows], t.astype(int)
    sickness = np.clip((score - score.mean()) / score.std(), -6, 6)
    rate = -np.log1p(-np.array(s.leaving)[arm]) * np.array(s.per_sd, float)[arm] ** sickness
    last_day = np.minimum(np.ceil(YEAR * rng.exponential(1 / rate)), YEAR)

    def followed(event_day):
        event = event_day <= last_day
        return np.minimum(event_day, last_day), event, ~event & (last_day < YEAR)

    day, event, censored = followed(np.where(y, rng.integers(1, YEAR + 1, n), np.inf))
    for name, covariates in ("offset_dml", X), ("offset_dml, weights by arm alone", None):
        weight = od.censoring_weights(day, censored, t, covariates)
        yield name, od.OffsetDML().fit(X, t, event, weight).effect_

    level = brentq(lambda k: np.mean(-np.expm1(-np.exp(score + k))) - s.risk, -20, 20)
    waits = rng.exponential(np.exp(-score - level - s.theta * t))
    day, event, _ = followed(np.ceil(YEAR * waits**1.4))  # the hazard falls over the year
    yield "hazard_dml", od.HazardDML().fit(X, t, day, event).effect_


def run(s, repetitions):
    world = world_of(*s[:3]).at(0.38, s.risk)
    found = pd.DataFrame(
        (method, effect.estimate - s.theta, effect.se)
        for k in range(repetitions)
        for method, effect in replicate(s, world, np.random.default_rng([s.seed, s.persons, k]))
    ).set_axis(["method", "error", "se"], axis=1)
    table = (
        found.assign(covered=found.error.abs() < 1.96 * found.se)
        .groupby("method", sort=False)
        .agg(
            estimates=("error", "count"),
            bias=("error", "mean"),
            sd=("error", "std"),
            se=("se", "mean"),
            coverage=("covered", "mean"),
        )
    )
    return f"{s}\n{table.round(3).to_string()}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=200)
    options = parser.parse_args()
    with ProcessPoolExecutor(cpu_count()) as pool:
        for text in pool.map(partial(run, repetitions=options.repetitions), SCENARIOS):
            print(text, flush=True)
