"""Subgroups, learners, repeats, limits on weights, and several targets."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import logit
from scipy.stats import multivariate_normal
from support import ALPHA, BETA, GAMMA

import omop_dml as od
from omop_dml.stats.methods import METHOD_NAMES
from omop_dml.stats.nuisance import cross_fitting

THREE = {"alpha": {"concepts": ALPHA}, "beta": {"concepts": BETA}, "gamma": {"concepts": GAMMA}}
SMOKERS = {"smokers": {"history": {"concepts": s.SMOKER}}}


def test_who_is_in_a_subgroup(database):
    people = s.People()
    people.add(0, (ALPHA, 0), (s.SEVERE_ARTHRITIS, 0), born=1950)
    people.add(1, (ALPHA, 0), (s.ARTHRITIS, 1), born=1951, gender=8507)
    people.add(2, (BETA, 0), born=None, gender=0)
    people.add(3, (BETA, 0), (s.ARTHRITIS, -2000), born=None, gender=8507)
    subgroups = {
        "arthritis": {"history": {"concepts": s.ARTHRITIS}},
        "older women": {"sex": "Female", "min_age": 65},
    }
    population, *_ = s.population_of(database(people), s.study(subgroups=subgroups))
    [arms] = population.comparisons()
    assert {
        name: np.flatnonzero(rows).tolist() for name, rows in population.subgroups(arms).items()
    } == {
        "arthritis": [0, 3],
        "not arthritis": [1, 2],
        "older women": [0],
        "not older women": [1, 3],  # nothing is known of person 2
    }


def test_an_effect_in_smokers_alone(database):
    rng, people, stayers = np.random.default_rng(0), s.People(), []
    for person in range(4000):
        smoker = rng.random() < 0.4
        treated = rng.random() < 0.3 + 0.3 * smoker
        bleeds = [(s.BLEED, 9)] * (rng.random() < 0.1 + smoker * (0.1 + 0.2 * treated))
        records = (ALPHA if treated else BETA, 0), *[(s.SMOKER, -1)] * smoker, *bleeds
        left = {"observed": [(-400, 5)]} if person % 9 == 0 else {}
        people.add(person, *records, born=int(rng.integers(1940, 1990)), **left)
        stayers += [(smoker, treated, len(bleeds))] * (not left)
    cdm, methods = database(people), ["offset_dml", "aipw", "iptw", "partially_linear"]
    study = s.study(methods=methods, subgroups=SMOKERS, effect_modifiers=["smokers", "age"])
    results = od.run_study(cdm, study)
    plain = od.run_study(cdm, s.study(methods=methods)).estimates
    pd.testing.assert_frame_equal(results.estimates, plain, check_exact=True)

    rows = results.heterogeneity.query("estimand in ['risk_difference', 'conditional_log_or']")
    risks = pd.DataFrame(stayers).groupby([0, 1])[2].mean().unstack()  # by smoking, and by drug
    differences, ratios = risks[True] - risks[False], logit(risks[True]) - logit(risks[False])
    assert len(rows) == 4 * 2 + 3 * 3
    for row in rows.itertuples():
        others, smokers = ratios if row.method == "offset_dml" else differences
        by_term = {"intercept": others, "smokers": smokers - others}
        if row.term == "age":
            assert row.ci_lower < 0 < row.ci_upper
        else:
            expected = by_term.get(row.term, smokers if row.subgroup == "smokers" else others)
            assert row.estimate == pytest.approx(expected, abs=row.se / 2), row
        assert row.simultaneous_ci_lower < row.ci_lower
    everyone = plain.target_subjects[0]
    assert set(rows.query("term != ''").target_subjects) == {everyone}
    assert set(rows.query("term == ''").groupby("method").target_subjects.sum()) == {everyone}


def test_each_model_is_fitted_once(database, monkeypatch):
    real, fits = cross_fitting.fit_lasso, Counter()

    def counted(problem, tolerance):
        data = problem.y.tobytes(), problem.weight.tobytes()
        fits[*data, problem.penalty_power, problem.unpenalised, problem.loss] += 1
        return real(problem, tolerance)

    monkeypatch.setattr(cross_fitting, "fit_lasso", counted)
    outcomes = {"bleed": {"concepts": s.BLEED}, "rash": {"concepts": s.RASH}}
    study = s.study(methods=METHOD_NAMES, outcomes=outcomes, subgroups=SMOKERS)
    od.run_study(database(s.trial()), study, n_jobs=2)
    assert set(fits.values()) == {1}
    assert len(fits) > 20


@pytest.mark.parametrize("engine", ["duckdb"])
def test_learners_side_by_side(database):
    learners = ["expanded_lasso", "lasso", "random_forest", "gradient_boosting", "stack"]
    cdm, settings = database(s.trial(1000)), {"methods": ["offset_dml", "crude"]}
    rows = od.run_study(cdm, s.study(learners=learners, **settings)).estimates
    assert rows.learner.tolist() == [*learners, "", "", ""]
    fitted = rows[:5]
    assert fitted.estimate.nunique() == 5
    assert np.ptp(fitted.estimate) < fitted.se.min()
    assert fitted[["treatment_fit", "outcome_fit"]].gt(0).all(axis=None)
    assert rows.estimate[0] == od.run_study(cdm, s.study(**settings)).estimates.estimate[0]


def test_trimming_reports_who_is_left(database):
    cdm, settings = database(s.trial(2000)), {"methods": ["iptw", "aipw"]}
    whole, trimmed = (
        od.run_study(cdm, s.study(**settings, weighting={"trim": trim})).estimates.set_index(
            "method"
        )
        for trim in (0, 0.36)
    )
    pd.testing.assert_frame_equal(whole.loc["aipw"], trimmed.loc["aipw"])
    before, after = whole.iloc[0], trimmed.iloc[0]
    assert (before.population, after.population) == ("everyone", "everyone, trimmed")
    smokers = len(s.trial(2000).tables["observation"])  # only their score is near a half
    assert after.target_subjects + after.comparator_subjects == smokers
    assert after.target_subjects + after.target_trimmed == before.target_subjects
    assert after.comparator_subjects + after.comparator_trimmed == before.comparator_subjects


@pytest.mark.parametrize("drugs", [(ALPHA, *[GAMMA] * 14, BETA), (ALPHA, GAMMA, *[BETA] * 6)])
def test_simultaneous_intervals_allow_for_the_shared_reference(database, drugs):
    rows = od.run_study(database(s.trial(3000, drugs=drugs)), s.study(exposures=THREE)).estimates
    rows = rows.query("estimand == 'risk_difference'")
    shared = rows.comparator_risk * (1 - rows.comparator_risk) / rows.comparator_subjects
    errors = multivariate_normal(cov=np.where(np.eye(2), rows.se**2, shared), seed=0)
    reach = (rows.simultaneous_ci_upper - rows.estimate).to_numpy()
    assert errors.cdf(reach, lower_limit=-reach) == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize("engine", ["duckdb"])
def test_repeated_cross_fitting(database):
    cdm, spread = database(s.trial()), {}
    for repeats in 1, 9:
        settings = {"methods": "offset_dml", "cross_fitting": {"folds": 4, "repeats": repeats}}
        runs = [od.run_study(cdm, s.study(seed=seed, **settings)) for seed in range(8)]
        spread[repeats] = np.std([run.estimates.estimate.item() for run in runs])
    assert 0 < spread[9] < 0.7 * spread[1]


def test_dropout_in_one_subgroup_invents_no_difference(database):
    """The risk is 20% everywhere. Half of the smokers on alpha leave on day 10."""
    people = s.People()
    for person in range(2000):
        treated, smoker, leaves = person % 2, person % 4 < 2, person % 8 == 1
        records = [(ALPHA if treated else BETA, 0), *[(s.SMOKER, -1)] * smoker]
        records += [(s.BLEED, 200)] * (person % 5 == 0)
        people.add(person, *records, observed=[(-400, 10 if leaves else 400)])
    study = s.study(
        methods=["offset_dml", "aipw", "iptw"], subgroups=SMOKERS, effect_modifiers="smokers"
    )
    rows = od.run_study(database(people), study).heterogeneity
    assert (rows.estimate.abs() < rows.se / 2).all()
    assert not rows.columns.str.endswith("_days").any()
