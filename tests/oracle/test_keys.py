"""Against published answers, and the output of OHDSI's own tools."""

import json

import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import logit

import omop_dml as od
from omop_dml.stats.diagnostics.overlap import equipoise, preference_score


def key(shared, name):
    return json.loads((shared / "keys/statistics" / name).read_text())


def test_gibleed(shared):
    with od.connect(shared / "public/gibleed") as cdm:
        results = od.run_study(cdm, od.load_study(s.FIXTURES / "gibleed.yaml"))
    counts = ["target_subjects", "comparator_subjects", "target_outcomes", "comparator_outcomes"]
    assert results.estimates[counts].drop_duplicates().to_numpy().tolist() == [
        [1800, 830, 355, 124]
    ]
    assert (results.estimates.status == "ok").all()
    # The published adjusted hazard ratio is 1.13, and the crude odds ratio 1.40.
    ratios = results.estimates[results.estimates.estimand.str.endswith("log_or")]
    assert np.exp(ratios.estimate).between(0.9, 1.3).all()
    assert results.vocabulary_version == "v5.0 18-JAN-19"


def test_gibleeds_hazard_ratios(shared):
    methods = ["cox_crude", "cox_stratified", "cox_iptw", "cox_matched", "hazard_dml"]
    changes = {"methods": methods, "stratification": {"strata": 5}}
    study = od.load_study(s.FIXTURES / "gibleed.yaml").model_copy(update=changes)
    with od.connect(shared / "public/gibleed") as cdm:
        rows = od.run_study(cdm, study).estimates.set_index("method")
    ratios = np.exp(rows.estimate)
    assert ratios.cox_crude == pytest.approx(1.34612, abs=5e-6)
    assert ratios.cox_stratified == pytest.approx(1.132, abs=0.1)
    assert (rows.p < 0.05).tolist() == [True, False, False, False, False]


def test_minimum_detectable_ratios(shared):
    for row in pd.read_csv(shared / "keys/statistics/mdrr.csv").itertuples():
        counts = row.n_target, row.n_comparator, row.events
        assert od.minimum_detectable_ratio(*counts) == pytest.approx(row.cox_mdrr)
        odds = od.minimum_detectable_ratio(*counts, odds=True)
        assert odds == pytest.approx(row.two_arm_logistic_mdrr)


def test_balance_and_equipoise(shared):
    expected = key(shared, "balance.json")
    rows = pd.DataFrame(expected["rows"])
    names = {f"{k}_{arm}": f"{arm}_{k}" for k in ("mean", "sd") for arm in ("target", "comparator")}
    before, after = (
        pd.DataFrame(expected[name]).set_index("covariate").rename(columns=names)
        for name in ("before", "after_ate_weights")
    )
    after = after.assign(smd_variance=after.pop("smd_variance_all_rows")).drop(columns="p")
    for table, weights in (before, None), (after, rows.iptw):
        found = od.covariate_balance(rows[["x1", "x2", "x3"]], rows.treatment, weights)
        np.testing.assert_allclose(found[list(table)], table, atol=1e-8)
    score = preference_score(logit(rows.propensityScore), rows.treatment, np.ones(len(rows)))
    np.testing.assert_allclose(score, rows.preferenceScore, atol=1e-9)
    assert equipoise(score) == expected["equipoise"]


def test_calibration(shared):
    inputs = pd.read_csv(shared / "keys/statistics/calibration_inputs.csv")
    computed = key(shared, "calibration_expected.json")["computed"]
    assert len(computed) == 5

    def assert_interval(found, expected):
        wanted = [expected[name] for name in ("logRr", "seLogRr", "logLb95Rr", "logUb95Rr")]
        assert found[:4] == pytest.approx(wanted, abs=5e-4)

    for name, expected in computed.items():
        rows = inputs[inputs.dataset == name]
        negatives = rows[rows.true_log_rr == 0]
        [outcome] = rows[rows.true_log_rr.isna()][["log_rr", "se_log_rr"]].to_numpy()
        null = od.fit_null(negatives.log_rr, negatives.se_log_rr)
        converged = expected["converged_null_mean"], expected["converged_null_sd"]
        assert (null.mean, null.sd) == pytest.approx(converged, abs=1e-5)
        assert null.controls == expected["negatives_used"]
        assert null.ease == pytest.approx(expected["ease"], abs=5e-4)
        assert null.calibrate(*outcome).p == pytest.approx(expected["calibrated_p"], abs=5e-4)
        assert_interval(null.calibrate(*outcome), expected["calibrated_ci_from_null"])
        if "error_model" in expected:
            model = od.fit_null(rows.log_rr, rows.se_log_rr, rows.true_log_rr)
            found = model.mean, model.mean_slope, model.sd, model.sd_slope
            assert found == pytest.approx(list(expected["error_model"].values()), abs=5e-4)
            assert_interval(model.calibrate(*outcome), expected["calibrated_ci_from_error_model"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("keep_first", "keep first, truncate to second"),
        ("remove_all", "remove all"),
        ("keep_all", "keep all"),
    ],
)
def test_cohort_rules(shared, database, ours, theirs):
    """CohortMethod keeps the same people; it differs only in their end dates."""
    rules, people = key(shared, "cohort_rules.json"), s.People()
    for p in rules["people"]:
        records = [
            ({"T": s.ALPHA, "C": s.BETA}[e["arm"]], s.day_of(e["start"])) for e in p["exposures"]
        ]
        period = s.day_of(p["observation_start"]), s.day_of(p["observation_end"])
        people.add(p["person"], *records, observed=[period])
    study = s.study(population={"prior_observation_days": 365, "in_both_arms": ours})
    population, person_id, _ = s.population_of(database(people), study)
    [arms] = population.comparisons()
    found = zip(person_id[arms.rows], arms.treatment, population.index_date[arms.rows], strict=True)
    assert sorted((p, "CT"[int(t)], str(d)) for p, t, d in found) == sorted(
        (row["person"], row["arm"], row["start"]) for row in rules["cohortmethod_output"][theirs]
    )


ON_TREATMENT = {"risk_window": "on_treatment", "horizon_days": None}


@pytest.mark.parametrize(
    ("case", "window"),
    [
        ("days_1_to_365", {"start_day": 1}),
        ("defaults", ON_TREATMENT | {"start_day": 0, "grace_days": 0}),
        ("on_treatment_plus_30_lookback_365", ON_TREATMENT | {"start_day": 1}),
    ],
)
def test_risk_windows(shared, database, case, window):
    windows, people = key(shared, "risk_windows.json"), s.People()
    for p in windows["people"]:
        bleeds = [
            (s.BLEED, o["daysToEvent"]) for o in windows["outcomes"] if o["rowId"] == p["rowId"]
        ]
        drug = s.ALPHA if p["treatment"] else s.BETA
        people.add(
            p["rowId"],
            (drug, 0, p["daysToCohortEnd"]),
            *bleeds,
            observed=[(-1000, p["daysToObsEnd"])],
        )
    lookback = windows["expected"][case]["settings"]["priorOutcomeLookback"]
    prior = {"lookback_days": lookback} if "lookback" in case else {}
    study = s.study(follow_up=window, population={"common_period": False, "prior_outcome": prior})
    ours, person_id, _ = s.population_of(database(people), study)
    followed = ours.followed(*ours.comparisons(), "bleed")
    table = np.column_stack([person_id, followed.event, followed.day - window["start_day"] + 1])
    found = {row: rest for row, *rest in table[followed.at_risk].tolist()}
    population = windows["expected"][case]["population"]
    expected = {p["rowId"]: [p["outcomeCount"] > 0, p["survivalTime"]] for p in population}
    assert found == expected
