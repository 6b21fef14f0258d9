"""How far rounding the counts moves a pooled estimate, in networks of three ordinary sites."""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from joblib import cpu_count
from network import OUTCOMES, run_site

import omop_dml as od
from omop_dml.results.rows import ESTIMATE
from omop_dml.results.summary import of_interest


def moves(sites):
    """In standard errors of the fixed-effect estimate from exact counts."""
    rounded, exact = (
        od.pool(od.make_bundle(one, str(k), exact_counts=is_exact) for k, one in enumerate(sites))
        for is_exact in (False, True)
    )
    both = of_interest(rounded.estimates).merge(exact.estimates, on=[*ESTIMATE, "model"])
    both = both[both.model == "fixed"]
    found = both.assign(move=abs(both.estimate_x - both.estimate_y) / both.se_y)
    return found.groupby(["method", "target"]).agg(
        events=("target_outcomes_y", "median"), mean=("move", "mean"), largest=("move", "max")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=10_000)
    logging.disable(logging.WARNING)
    site = partial(run_site, parser.parse_args().persons, kept=1, ratios=np.ones(len(OUTCOMES)))
    with ProcessPoolExecutor(cpu_count()) as pool:
        print(moves(list(pool.map(site, range(7000, 7003)))).round(3).to_string())
