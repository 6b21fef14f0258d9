"""Bias and coverage in simulated worlds, each method against the truth of its own estimand."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count
from worlds import make_world

import omop_dml as od

POPULATION, COLUMNS = 149_082, 5_278
ESTIMATORS = od.OffsetDML, od.PaperOffsetDML, od.AIPW, od.IPTW


class Scenario(NamedTuple):
    confounding: str
    seed: int
    risk_factors: int
    favour_common: float
    persons: int
    treated: float
    risk: float
    theta: float


_SIZES = [(5_000, 0.16, 0.05, 0.2), (10_000, 0.38, 0.1, 0), (10_000, 0.38, 0.1, 0.7)]
_SIZES.append((20_000, 0.38, 0.2, -0.1))
SCENARIOS = {
    # The default was designed on these worlds, and on others with seeds under 40.
    "tuned": [
        *(Scenario(kind, 1, 500, 0.7, *size) for kind in ("strong", "weak") for size in _SIZES),
        Scenario("strong", 1, 500, 0.2, 6_000, 0.38, 0.1, -0.4),
    ],
    "unseen": [
        Scenario("strong", 41, 500, 0.7, 8_000, 0.25, 0.08, 0.5),
        Scenario("strong", 42, 500, 0.2, 6_000, 0.38, 0.1, -0.4),
        Scenario("strong", 43, 500, 0.0, 10_000, 0.3, 0.1, 0),
        Scenario("strong", 44, 1500, 0.1, 8_000, 0.5, 0.15, 0.3),
        Scenario("strong", 45, 60, 0.7, 5_000, 0.3, 0.1, -0.3),
        Scenario("reversed", 46, 500, 0.4, 6_000, 0.4, 0.1, 0.4),
        Scenario("weak", 47, 500, 0.3, 10_000, 0.38, 0.2, 1),
    ],
    # About ten events in the arm that has fewer.
    "small": [
        Scenario("strong", 41, 500, 0.7, 400, 0.38, 0.06, 0.2),
        Scenario("strong", 42, 500, 0.2, 400, 0.5, 0.08, 0),
        Scenario("weak", 47, 500, 0.3, 400, 0.25, 0.07, 0.4),
    ],
}


@lru_cache(1)
def world_of(s):
    world = make_world(POPULATION, COLUMNS, s.seed, s.confounding, s.risk_factors, s.favour_common)
    return world.at(s.treated, s.risk)


def run(s, repetitions):
    world, rows = world_of(s), []
    truth = {"conditional_log_or": s.theta, "marginal_log_or": world.marginal_log_or(s.theta)}
    for k in range(repetitions):
        rng = np.random.default_rng([s.seed, s.persons, k])
        X, t, y = world.draw(rng.choice(POPULATION, s.persons, replace=False), s.theta, rng)
        events = min(y @ t, y @ (1 - t))
        for estimator in ESTIMATORS if events else ():
            effect = estimator().fit(X, t, y).effect_
            error = effect.estimate - truth[effect.estimand]
            rows.append((estimator.method, error, error**2, abs(error) < 1.96 * effect.se, events))
    found = pd.DataFrame(rows, columns=["method", "error", "squared", "covered", "events"])
    table = found.groupby("method", sort=False).agg(
        events=("events", "median"),
        failed=("error", lambda error: error.isna().sum()),
        bias=("error", "mean"),
        bias_mcse=("error", "sem"),
        rmse=("squared", lambda squared: squared.mean() ** 0.5),
        coverage=("covered", "mean"),
    )
    return f"{s}\n{table.round(3).to_string()}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--repetitions", type=int, default=200)
    options = parser.parse_args()
    scenarios = [s for name in options.worlds for s in SCENARIOS[name]]
    with ProcessPoolExecutor(cpu_count()) as pool:
        for text in pool.map(partial(run, repetitions=options.repetitions), scenarios):
            print(text, flush=True)
