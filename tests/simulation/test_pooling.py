"""Ten sites with rare outcomes, through run, export and pool."""

import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od

OUTCOMES, RATIO = np.arange(1000, 1101), 1.5
# Controls are run and pooled as outcomes are, but sooner.
STUDY = s.study(
    methods=["iptw"],
    outcomes={"first": {"concepts": int(OUTCOMES[0])}},
    negative_controls=OUTCOMES[1:].tolist(),
    diagnostics={"max_ease": 9},
)


def site(persons, rng):
    """Smokers are likelier to take alpha, and have four times the risk. Its users leave early."""
    people = s.People()
    for person in range(persons):
        smoker = rng.random() < 0.4
        treated = rng.random() < 0.14 + 0.2 * smoker
        events = OUTCOMES[rng.random(len(OUTCOMES)) < 0.005 * 4**smoker * RATIO**treated]
        records = [(concept, int(rng.integers(1, 366))) for concept in events]
        records += [(s.ALPHA if treated else s.BETA, 0)] + [(s.SMOKER, -9)] * smoker
        people.add(person, *records, observed=[(-400, int(rng.exponential(3000 - 2300 * treated)))])
    added = pd.DataFrame(
        {"concept_id": OUTCOMES, "domain_id": "Condition", "standard_concept": "S"}
    )
    return people.tables | {"concept": pd.concat([s.VOCABULARY["concept"], added])}


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    return [s.results_of(site(int(n), rng), STUDY) for n in np.geomspace(300, 2500, 10)]


def pooled_ratios(sites, **options):
    pooled = od.pool(od.make_bundle(one, str(k), **options) for k, one in enumerate(sites))
    used = pooled.sites.query("estimand == 'log_risk_ratio' and left_out == ''")
    assert (used.target_outcomes <= 0).mean() > (0.4 if "exact_counts" in options else 0.5)
    return pooled.estimates.query("estimand == 'log_risk_ratio'").groupby("model")


@pytest.mark.slow
def test_pooled_intervals_cover(sites):
    for option in None, "exact_counts", "exact_curves":
        for model, rows in pooled_ratios(sites, **{option: True} if option else {}):
            truth = np.log(RATIO)
            assert ((rows.ci_lower < truth) & (truth < rows.ci_upper)).mean() >= 0.93
            # A count of 1 to 7 says little against a low ratio, so the default's are skewed.
            if option:
                assert abs(rows.estimate.mean() - truth) < 0.08
            elif model != "bayesian":
                assert abs(rows.estimate.median() - truth) < 0.08
