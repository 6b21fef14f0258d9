"""Attempts to recover a masked count.

The attacker knows the whole database but for that count, so can export each candidate and compare.
Nothing can be recovered, by any means, if the bundles are the same.
"""

import zipfile
from collections import defaultdict

import duckdb
import numpy as np
import pandas as pd
import pytest
import specifications as sp
import support as s

import omop_dml as od
from omop_dml.network.export.masking import Mask
from omop_dml.stats.sample import ARM_NAMES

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
        ("bleeds", [1, 2, 4, 7], 5),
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


@pytest.mark.parametrize("name", ["bleeds", "earlier"])
def test_counts_that_look_alike_give_one_estimate(tmp_path, name):
    """But for the times of the events, where the weights are even."""
    results, _ = candidates(tmp_path, name, range(9, 16), ["crude", "iptw"])
    sent = pd.concat(od.make_bundle(one, "site").estimates for one in results).query("se > 0")
    sent = sent[sent.effective_sample_size == sent.target_subjects]
    alike = sent.groupby(["outcome", "method", "estimand", "target_subjects", "target_outcomes"])
    assert alike.size().max() >= 3
    assert (alike.estimate.agg(np.ptp) <= 0.1 * alike.se.min()).all()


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
    assert (abs(sent.estimate) < 1.96 * sent.se).all()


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


@pytest.mark.parametrize("least", [5, 6, 11, 100])
def test_a_count_is_within_its_bounds_and_those_are_all_that_is_known(least):
    counts, seen = range(20 * least), defaultdict(set)
    for secret in range(600):
        found = list(map(Mask(least, [secret]).persons, counts[secret % 3 :: 3]))
        assert [one.nominal for one in found] == sorted(one.nominal for one in found)
        for count, bounds in zip(counts[secret % 3 :: 3], found, strict=True):
            assert bounds.low <= count <= bounds.high
            seen[bounds].add(count)
    for bounds, own in list(seen.items()):
        if 0 < bounds.shown < 19 * least:
            assert bounds.shown % least == 0 and max(own) - min(own) >= least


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
            assert ((counts.fillna(0) < 0) | (counts.fillna(0) % 5 == 0)).all(axis=None), name
    assert {"ok", "masked"} <= set(bundle.estimates.status)

    both = bundle.estimates.merge(results.estimates, on=["target", "outcome", "method", "estimand"])
    given = both[both.status_x == "ok"]
    # With ten events, one rounding moves an estimate by up to an error. Its own error grows too.
    assert (abs(given.estimate_x - given.estimate_y) < given.se_x).all()
    assert (given.se_x > 0.85 * given.se_y).all()
    assert both.estimate_x[both.status_x != "ok"].isna().all()


@pytest.mark.parametrize("name", ["bleeds", "children"])
def test_the_last_of_three_parts_is_not_known_to_have_anybody(tmp_path, name):
    """The rounding of the whole and of two parts can leave room for no more than 4."""
    ages = {"all": (None, None), "children": (None, 17), "adults": (18, 64), "old": (65, None)}
    analyses = {k: {"population": {"min_age": a, "max_age": b}} for k, (a, b) in ages.items()}
    study = s.study(
        methods=["iptw", "crude", "cox_crude"],
        analyses=analyses,
        population={"common_period": True},
        subgroups={"men": {"sex": "male"}},
    )

    def sent(count):
        people, sizes = s.People(), {"bleeds": 0, "children": 40} | {name: count}
        for k in range(300):
            born = 2005 if k < sizes["children"] else (1975, 1940)[k % 2]
            bleeds = k < sizes["bleeds"] or (k >= 40 and k % 5 == 0)
            people.add(k, (s.ALPHA, 0), *[(s.BLEED, 9)] * bleeds, born=born)
            born = (2005, 1975, 1940)[k % 3]
            people.add(1000 + k, (s.BETA, 0), *[(s.BLEED, 9)] * (k % 5 == 0), born=born)
        files = files_of(s.results_of(people, study), tmp_path / "site.zip")
        assert b"those from 0 to 7 are masked" in files["contents.html"]
        bundle = od.load_bundle(tmp_path / "site.zip")
        tables = (rows for rows in vars(bundle).values() if isinstance(rows, pd.DataFrame))
        return [rows[rows.analysis == "children"].to_csv(index=False) for rows in tables]

    assert sent(0) == sent(1) == sent(4)


def entered(tmp_path, people, rows, *analyses):
    """The results of a specification in which each cohort row is an entry."""
    od.write_cdm(path := tmp_path / "cdm.duckdb", people.tables)
    dated = [(k, person, s.DAY_0 + start, s.DAY_0 + end) for k, person, start, end in rows]
    table = pd.DataFrame(dated, columns=["k", "person", "first", "last"])
    with duckdb.connect(path) as connection:
        connection.register("given", table)
        connection.execute(
            "CREATE TABLE mine AS SELECT k cohort_definition_id, person subject_id, "
            "first::DATE cohort_start_date, last::DATE cohort_end_date FROM given"
        )
    pairs = [sp.pair({"outcomeId": sp.OUTCOME}, target=k) for k in sorted({*table.k} - {2, 3})]
    study = sp.load(sp.specification(*analyses, pairs=pairs), tmp_path, cohort_table="mine")
    with od.connect(path) as cdm:
        return od.run_study(cdm, study)


EACH_ENTRY = {
    "riskWindowEnd": 0,
    "endAnchor": "cohort end",
    "removeSubjectsWithPriorOutcome": False,
}


def test_one_person_s_many_entries_do_not_pass_for_many_persons(tmp_path):
    people, rows = s.People(), []
    for k in range(600):
        people.add(k, *[(s.SMOKER, -5)] * (k % 5 < 2))
        rows += [(1 + k % 2, k, 0, 30), *[(3, k, 10, 10)] * (k % 20 == 1)]
    for drug, person in (1, 999), (4, 1000), (4, 1001):
        people.add(person, (s.SEVERE_ARTHRITIS, -5))
        for day in range(0, 720, 60):
            rows += [(drug, person, day, day + 30), (3, person, day + 5, day + 5)]
    covariates = sp.COVARIATES | {"ConditionOccurrenceAnyTimePrior": True}
    analysis = sp.analysis(loading={"covariateSettings": covariates}, studied=EACH_ENTRY)
    results = entered(tmp_path, people, rows, analysis)
    own = results.estimates[
        ["target_subjects", "target_entries", "target_outcomes", "target_cases"]
    ]
    assert own.to_numpy().tolist() == [[301, 312, 12, 1], [2, 24, 24, 2]]
    assert (results.balance.covariate_id // 1000 == s.SEVERE_ARTHRITIS).any()
    for exact in False, True:
        bundle = od.make_bundle(results, "site", exact_counts=exact)
        many, two = bundle.estimates.itertuples()
        assert many.status == "masked" and two.status != "ok" and bundle.curves.empty
        assert (
            many.target_outcomes < -300 and two.target_subjects < 0 and pd.isna(two.target_entries)
        )
        assert set(bundle.balance.covariate_id // 1000) >= {s.SMOKER}
        assert s.SEVERE_ARTHRITIS not in set(bundle.balance.covariate_id // 1000)


def test_more_events_than_persons_leave_as_they_are(tmp_path):
    people, rows, rng = s.People(), [], np.random.default_rng(1)
    for k in range(200):
        people.add(k)
        for day in range(0, 600, 60):
            rows += [(1 + k % 2, k, day, day + 30)]
            rows += [(3, k, day + 9, day + 9)] * (rng.random() < (0.3, 0.15)[k % 2])
    logistic = sp.analysis(2, studied=EACH_ENTRY, model={"modelType": "logistic"})
    results = entered(tmp_path, people, rows, sp.analysis(studied=EACH_ENTRY), logistic)
    own, sent = results.estimates, od.make_bundle(results, "site").estimates
    assert (own.target_outcomes > own.target_subjects).all() and (own.mdrr < 1.5).all()
    assert (abs(sent.target_outcomes - own.target_outcomes) <= 3).all()
    odds = [sent[f"{arm}_outcomes"][1] / (1000 - sent[f"{arm}_outcomes"][1]) for arm in ARM_NAMES]
    assert sent.estimate[1] == pytest.approx(np.log(odds[1] / odds[0]), abs=0.005)
    np.testing.assert_allclose(sent.mdrr, own.mdrr, rtol=0.01)
