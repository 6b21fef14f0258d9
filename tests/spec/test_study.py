import numpy as np
import pandas as pd
import pytest
import support as s
from support import ALPHA, BETA, GAMMA, VITAMIN

import omop_dml as od
from omop_dml.stats.methods import METHOD_NAMES

THREE = {"alpha": {"concepts": ALPHA}, "beta": {"concepts": BETA}, "gamma": {"concepts": GAMMA}}
ROWS = 4 + 10 * 3 + 2 + 6 + 5  # conditional odds ratios, marginal, linear, hazards and logistic
NUMBERS = ["estimate", "se", "ci_lower", "ci_upper", "p"]


def test_adjustment_removes_the_confounding(database):
    estimates = od.run_study(database(s.trial(3000)), s.study(methods=METHOD_NAMES)).estimates
    assert len(estimates) == ROWS
    assert (estimates.status == "ok").all()
    covers = (estimates.ci_lower < 0) & (estimates.ci_upper > 0)
    assert covers.tolist() == (~estimates.method.str.endswith(("crude", "trimmed"))).tolist()


def test_a_give_away_fails_only_its_own_comparison(database):
    def vitamin(drug, rng):
        return [(VITAMIN, 0)] if drug == GAMMA and rng.random() < 0.6 else []

    people = s.trial(900, drugs=(ALPHA, BETA, BETA, BETA, BETA, BETA, GAMMA), also=vitamin)
    cdm, study = database(people), s.study(exposures=THREE, methods=METHOD_NAMES)
    estimates = od.run_study(cdm, study).estimates.set_index("target")
    assert (estimates.status["alpha"] == "ok").all()
    failed, drugs = estimates.loc["gamma"], people.tables["drug_exposure"].drug_concept_id
    assert (failed.status == "covariate_predicts_treatment").all()
    assert failed[NUMBERS].isna().all(axis=None)
    n = drugs.value_counts()
    counts = (
        f"Vitamin' (concept 15) in {n[VITAMIN]} of {n[GAMMA]} on gamma and 0 of {n[BETA]} on beta"
    )
    assert counts in failed.detail.iloc[0]

    mended = s.study(exposures=THREE, covariates={"exclude": VITAMIN})
    assert (od.run_study(cdm, mended).estimates.status == "ok").all()


@pytest.mark.parametrize("common_period", [True, False])
def test_rows_without_an_estimate(database, common_period):
    outcomes = {"bleed": {"concepts": s.BLEED}, "surgery": {"concepts": s.SURGERY}}
    population = {"common_period": common_period}
    study = s.study(exposures=THREE, outcomes=outcomes, methods=METHOD_NAMES, population=population)
    estimates = od.run_study(database(s.trial()), study).estimates
    assert len(estimates) == 2 * 2 * ROWS
    assert set(estimates[["target", "outcome", "status"]].itertuples(index=False, name=None)) == {
        ("alpha", "bleed", "ok"),
        ("alpha", "surgery", "no_events"),
        ("gamma", "bleed", "empty_arm"),
        ("gamma", "surgery", "empty_arm"),
    }
    assert estimates[NUMBERS].isna().eq(estimates.status != "ok", axis=0).all(axis=None)


def test_nobody_at_all(database):
    estimates = od.run_study(
        database(s.People().add(1, (s.GAMMA, 0))), s.study(methods=METHOD_NAMES)
    ).estimates
    assert set(estimates.status) == {"empty_arm"}


def test_a_horizon_that_nobody_reaches(database):
    estimates = od.run_study(
        database(s.trial()), s.study(follow_up={"horizon_days": 2000})
    ).estimates
    assert set(estimates.status) == {"horizon_not_reached"}
    assert "Set follow_up.horizon_days to 1000," in estimates.detail[0]


def test_dropouts_are_not_taken_for_event_free(database):
    """Each arm's risk is 40%, but half of alpha's users leave on day 10."""
    people = s.People()
    for person in range(400):
        drug, leaves = (ALPHA, person % 4 == 1) if person % 2 else (BETA, False)
        bleeds = [(s.BLEED, 200)] * (person % 5 < 2)
        people.add(person, (drug, 0), *bleeds, observed=[(-400, 10 if leaves else 400)])
    estimates = od.run_study(database(people), s.study(methods=METHOD_NAMES)).estimates
    counts = estimates[["target_outcomes", "target_censored", "comparator_outcomes"]]
    assert counts.iloc[0].tolist() == [40, 100, 80]
    is_logistic = estimates.method.str.startswith("logistic")
    assert estimates.detail[is_logistic].str.contains("followed for 188 and 365 days").all()
    assert estimates.estimate[is_logistic].isna().all()
    np.testing.assert_allclose(estimates.estimate[~is_logistic], 0, atol=5e-3)
    np.testing.assert_allclose(estimates.target_risk.dropna(), 0.4, atol=1e-3)


@pytest.mark.parametrize("start_day", [0, 1])
def test_other_outcomes_and_threads_change_nothing(database, start_day):
    def day_0_events(drug, rng):
        return [(outcome, 0) for outcome in (s.BLEED, s.RASH) if rng.random() < 0.05]

    cdm = database(s.trial(also=day_0_events))
    settings = {"methods": METHOD_NAMES, "follow_up": {"start_day": start_day}}
    alone = od.run_study(cdm, s.study(**settings), n_jobs=1).estimates
    outcomes = {"rash": {"concepts": s.RASH}, "bleed": {"concepts": s.BLEED}}
    among = od.run_study(
        cdm, s.study(outcomes=outcomes, negative_controls=[s.COUGH], **settings), n_jobs=3
    )
    bleed = among.estimates.query("outcome == 'bleed'").reset_index(drop=True)
    assert (alone.status == "ok").all()
    pd.testing.assert_frame_equal(bleed, alone, check_exact=True)
    assert set(among.estimates.query("negative_control").outcome) == {"negative_control_24"}
