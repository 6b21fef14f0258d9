"""Attempts to recover a masked count.

The attacker knows the whole database but for that count, so can export each candidate and compare.
Nothing can be recovered, by any means, if the bundles are the same.
"""

import zipfile
from itertools import product

import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od
from omop_dml.network.export.masking import Mask

METHODS = ["offset_dml", "aipw", "iptw", "crude", "cox_crude", "hazard_dml"]
TARGET, COMPARATOR = 80, 160


def hospital(
    bleeds=12, smokers=30, men=30, unobserved=0, earlier=0, compared=20, rashes=9, leaves=1000
):
    """All but `compared` are of the target arm. The unobserved and the earlier rashes drop out."""
    people = s.People()
    for k in range(TARGET + unobserved):
        records = [(s.ALPHA, 0)] + [(s.BLEED, 10 + 7 * (k % 50))] * (k < bleeds)
        records += [(s.SMOKER, -5)] * (k >= TARGET - smokers) + [(s.COUGH, -5)] * (k % 2)
        records += [(s.RASH, -9)] * (40 <= k < 40 + earlier) + [(s.RASH, 30)] * (
            20 <= k < 20 + rashes
        )
        start = -10 if k >= TARGET else -1000
        people.add(
            k,
            *records,
            observed=[(start, leaves if k == 60 else 1000)],
            gender=8507 if k < men else 8532,
        )
    for k in range(COMPARATOR):
        records = (
            [(s.BETA, 0)] + [(s.BLEED, 5 + 9 * k)] * (k < compared) + [(s.RASH, 40)] * (k % 9 == 0)
        )
        records += [(s.SMOKER, -5)] * (k % 3 == 0) + [(s.COUGH, -5)] * (k % 2)
        people.add(1000 + k, *records, gender=8507 if k % 5 < 2 else 8532)
    return people


def files_of(results, path, **options):
    od.save_bundle(od.make_bundle(results, "site", **options), path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def candidates(tmp_path, name, counts, methods, learners="expanded_lasso", **options):
    """For each count, the site's own results and the files of its bundle."""
    changes = {"negative_controls": [s.RASH], "covariates": {"exclude": [s.RASH]}}
    study = s.study(methods=methods, learners=learners, diagnostics={"max_smd": 5}, **changes)
    results = [s.results_of(hospital(**{name: count}), study) for count in counts]
    return results, [files_of(one, tmp_path / "site.zip", **options) for one in results]


def differing(bundles):
    return sorted(name for name in bundles[0] if len({files[name] for files in bundles}) > 1)


@pytest.mark.parametrize(
    ("name", "counts", "least"),
    [
        ("bleeds", [1, 2, 3, 4], 5),
        ("compared", [1, 4], 5),
        ("bleeds", [TARGET - 4, TARGET - 1], 5),
        ("bleeds", [2, 6, 10], 11),
    ],
)
def test_events_from_estimates_curves_and_power(tmp_path, name, counts, least):
    # Matching keeps half of the comparators, and says truly whether any event is among them.
    methods = METHODS + ["cox_matched"] * (name != "compared")
    results, bundles = candidates(tmp_path, name, counts, methods, min_count=least)
    crude = [one.estimates.query("method == 'crude'").iloc[0] for one in results]
    assert len({row.estimate for row in crude}) == len({row.mdrr for row in crude}) == len(counts)
    assert differing(bundles) == []


def test_exact_curves_give_events_away_and_say_so(tmp_path):
    _, bundles = candidates(tmp_path, "bleeds", [1, 2], ["crude"], exact_curves=True)
    assert {"curves.csv", "cm_likelihood_profile.csv"} == {
        name for name in differing(bundles) if name.endswith(".csv")
    }
    assert b"Masked counts can be worked out" in bundles[0]["contents.html"]


UNEVEN_WEIGHTS = pytest.mark.xfail(
    strict=True, reason="masked persons with unusual weights still move an adjusted estimate"
)


@pytest.mark.parametrize(
    ("name", "learner"),
    [
        *product(["unobserved"], ["lasso", "expanded_lasso"]),
        ("earlier", "lasso"),
        pytest.param("earlier", "expanded_lasso", marks=UNEVEN_WEIGHTS),
    ],
)
def test_persons_from_differences_between_rows(tmp_path, name, learner):
    results, bundles = candidates(tmp_path, name, [1, 2, 3, 4], ["crude", "iptw"], learner)
    assert [np.ptp(one.attrition.target_subjects) for one in results] == [1, 2, 3, 4]
    assert differing(bundles) == []


@pytest.mark.parametrize(
    ("name", "counts"), [("smokers", [0, 1, 2, 3, 4]), ("men", [1, 4]), ("men", [76, 79])]
)
def test_covariates_from_means_and_standardised_differences(tmp_path, name, counts):
    results, _ = candidates(tmp_path, name, counts, ["crude"])
    assert len({one.balance.smd_before.abs().max() for one in results}) == len(counts)
    first, *others = (od.make_bundle(one, "site").balance for one in results)
    assert (first.target_mean_before < 0).any()
    for other in others:
        pd.testing.assert_frame_equal(first, other, check_exact=True)


@pytest.mark.parametrize("rashes", [2, 9])
def test_persons_from_the_last_digits_when_one_leaves_early(rashes):
    study = s.study(negative_controls=[s.RASH], covariates={"exclude": [s.RASH]})
    first, *others = (
        od.make_bundle(s.results_of(hospital(earlier=k, rashes=rashes, leaves=9), study), "site")
        for k in (1, 2, 3, 4)
    )
    assert sum(first.curves.equals(other.curves) for other in others) >= 2


def test_one_person_from_the_balance_of_two_outcomes():
    study = s.study(outcomes={"bleed": {"concepts": s.BLEED}, "rash": {"concepts": s.RASH}})
    bundle = od.make_bundle(s.results_of(hospital(earlier=1), study), "site")
    assert set(bundle.balance.outcome) == set(bundle.preference.outcome) == {"bleed"}


@pytest.mark.parametrize("least", [5, 30, 100])
def test_masking_makes_no_effect_out_of_none(least):
    people = s.People()
    for k in range(801):
        events = [(concept, 9) for concept in (s.BLEED, s.RASH) if k % 8 < 4]
        people.add(k, (s.BETA if k % 2 else s.ALPHA, 0), *events, *[(s.RASH, -9)] * (k == 800))
    results = s.results_of(people, s.study(negative_controls=[s.RASH]))
    sent = od.make_bundle(results, "site", min_count=least).estimates
    assert (sent.target_subjects < 0).any()
    assert (abs(sent.estimate - results.estimates.estimate) < 0.1 * results.estimates.se).all()


def test_a_control_that_stays_behind_is_not_in_the_calibration():
    concepts = [s.RASH, s.COUGH, s.ARTHRITIS, s.SURGERY, s.SMOKER, s.BLEED_REPORT]
    study = s.study(outcomes={"bleed": {"concepts": s.GASTRIC_BLEED}}, negative_controls=concepts)

    def both(count):
        people = s.People()
        for k in range(200):
            records = [
                (c, 9) for j, c in enumerate([s.GASTRIC_BLEED, *concepts[1:]]) if k % 11 == j
            ]
            records += [(s.RASH, 9)] * (k < count or k >= 180)
            people.add(k, (s.ALPHA if k < 100 else s.BETA, 0), *records)
        results = s.results_of(people, study.model_copy(update={"diagnostics": {"max_ease": 9}}))
        tables = results.estimates, od.make_bundle(results, "site").estimates
        return [rows.calibrated_estimate[0] for rows in tables]

    (own, sent), (other_own, other_sent) = both(3), both(4)
    assert own != other_own
    assert sent == other_sent


@pytest.mark.parametrize(("seed", "least"), list(product(range(20), [5, 11])))
def test_no_count_of_persons_can_be_told_from_its_neighbours(seed, least):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, rng.choice([30, 300]), 40).tolist()
    mask = Mask(least, counts)
    exact = sorted({0} | {n for n in counts if mask.persons(n).shown >= 0})
    assert np.diff(exact).min() >= least
    for count in counts:
        bounds = mask.persons(count)
        assert bounds.low <= count <= bounds.high
        if count not in exact:
            assert bounds.high - bounds.low >= least - 2
            assert {mask.persons(n) for n in range(bounds.low, bounds.high + 1)} == {bounds}


def test_a_hospitals_bundle_holds_no_small_count(tmp_path):
    study = od.load_study(s.DEMO_STUDY).model_copy(
        update={
            "negative_controls": [2000900001, 2000900002],
            "methods": ["offset_dml", "iptw", "cox_matched"],
            "outcomes": {
                "gi_bleed": {"concepts": [192671]},
                "systolic": {"concepts": [3004249], "value": {"unit": 8876}},
            },
        }
    )
    results = s.results_of(od.make_hospital(500, 4), study)
    files = files_of(results, tmp_path / "site.zip")
    bundle = od.load_bundle(tmp_path / "site.zip")
    with zipfile.ZipFile(tmp_path / "site.zip") as archive:
        for name in (name for name in files if name.endswith(".csv")):
            counts = pd.read_csv(archive.open(name)).filter(regex="subjects$|outcomes$|at_risk$")
            assert not counts.isin([1, 2, 3, 4]).any(axis=None), name
    rows = pd.concat([bundle.attrition, bundle.estimates.query("method != 'cox_matched'")])
    for arm in "target", "comparator":
        for _, counts in rows.groupby(arm)[f"{arm}_subjects"]:
            assert np.diff(sorted({0, *counts[counts >= 0]})).min() >= 5
    assert {"ok", "masked"} <= set(bundle.estimates.status)

    both = bundle.estimates.merge(results.estimates, on=["target", "outcome", "method", "estimand"])
    given = both[both.status_x == "ok"]
    assert (abs(given.estimate_x - given.estimate_y) < 0.25 * given.se_y).all()
    assert both.estimate_x[both.status_x != "ok"].isna().all()
