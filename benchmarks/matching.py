"""Matching with a variable ratio beside MatchIt, and the conditional Cox model beside survival.

Needs R with both (Debian: r-cran-matchit and r-cran-survival). R fits the model on our sets.
MatchIt's time grows faster than the persons, so R gets the smaller of two sizes.
"""

import argparse
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from omop_dml.stats.estimators.matching import match
from omop_dml.stats.solvers.cox import RiskSets, cox
from omop_dml.stats.solvers.regression import FLAT


def compare(persons, share, ratio, with_r):
    rng = np.random.default_rng(persons)
    score = rng.normal(np.log(share / (1 - share)), 1, persons)
    t = 1.0 * (rng.random(persons) < expit(score))
    time, last = rng.exponential(3000 * np.exp(-0.3 * t - 0.3 * (score - score.mean()))), 365
    day, event = np.ceil(np.minimum(time, last)), 1.0 * (time <= last)

    def matched():
        return match(score, t, 0.2 * score.std(ddof=1), 0, ratio)

    sets = matched()
    strata = np.unique(sets, return_inverse=True)[1]

    def fitted():
        return cox(RiskSets(day, event, 1.0 * (sets >= 0), strata), (t,), FLAT)

    fit = fitted()
    ours = [timeit.timeit(matched, number=1), (sets >= 0).sum(), timeit.timeit(fitted, number=1)]
    ours += [fit.coefficients[0], fit.inverse**0.5]
    columns = ["matching, s", "matched", "Cox, s", "log hazard ratio", "SE"]
    found = pd.DataFrame([ours], [f"omop-dml, {persons:,}"], columns)
    if with_r:
        with tempfile.TemporaryDirectory() as folder:
            rows = {"score": score, "treatment": t, "day": day, "event": event, "set": sets}
            pd.DataFrame(rows).to_csv(Path(folder, "rows.csv"), index=False)
            line = ["Rscript", Path(__file__).with_suffix(".R"), folder, str(ratio)]
            theirs = subprocess.check_output(line, text=True).split()
        found.loc[f"R, {persons:,}"] = list(map(float, theirs))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs=2, default=[10_000, 200_000])
    parser.add_argument("--share", type=float, default=0.01, help="of the persons who are treated")
    parser.add_argument("--ratio", type=int, default=100)
    given = parser.parse_args()
    parts = (compare(n, given.share, given.ratio, n == min(given.persons)) for n in given.persons)
    print(pd.concat(parts).to_string(float_format="{:.8g}".format))
