"""Quick checks of bias and coverage. benchmarks/intervals.py measures them closely."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import support as s
from sklearn.linear_model import LogisticRegression

import omop_dml as od
from omop_dml.demo import beside_truth
from omop_dml.synth.vocabulary import DRUGS


def test_the_hospital_is_the_papers_setting(tmp_path):
    tables = od.make_hospital(20_000, seed=1).tables
    od.write_cdm(tmp_path / "cdm.duckdb", tables)
    study = od.load_study(s.EXAMPLE_STUDY)
    with od.connect(tmp_path / "cdm.duckdb") as cdm:
        attrition = od.check_study(cdm, study).attrition.query("outcome == 'gi_bleed'")
        entry = {"concepts": [ids[0] for ids in DRUGS.values()], "first": True}
        found = od.build_covariates(cdm, od.build_cohort(cdm, od.CohortDefinition(entry=entry)))
    last = attrition.groupby("target", sort=False).last()
    sizes = np.array([last.comparator_subjects.iloc[0], *last.target_subjects])
    np.testing.assert_allclose(sizes / sizes.sum(), [0.41, 0.25, 0.08, 0.26], atol=0.01)
    assert (attrition.query("target == 'sulfasalazine'").target_subjects.diff()[1:] < 0).sum() >= 7
    assert len(tables["death"]) > 200

    prevalence = found.matrix.mean(axis=0)[found.covariates.analysis_id % 100 == 1]
    assert len(prevalence) == pytest.approx(5000, abs=100)
    assert (prevalence < 0.01).mean() == pytest.approx(0.78, abs=0.03)
    assert (prevalence < 0.05).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.slow
def test_intervals_cover_the_planted_effects(tmp_path):
    study, runs = od.load_study(s.EXAMPLE_STUDY), []
    for seed in range(100, 108):
        hospital, path = od.make_hospital(8000, seed), tmp_path / "cdm.duckdb"
        od.write_cdm(path, hospital.tables)
        with od.connect(path) as cdm:
            runs.append(beside_truth(od.run_study(cdm, study), hospital))
        path.unlink()
    rows = pd.concat(runs)
    assert (rows.status == "ok").all()
    planted = rows.query("outcome == 'gi_bleed' and method == 'offset_dml'").truth
    assert planted.unique().tolist() == [-0.1, 0.2, 0.1]
    covered = rows.truth.between(rows.ci_lower, rows.ci_upper)
    coverage = covered.groupby([rows.method, rows.estimand]).mean()
    # 72 intervals each: 0.90 is two binomial standard errors under 0.95.
    assert (coverage.drop("crude") >= 0.90).all(), coverage
    assert (coverage["crude"] < 0.8).all(), coverage


@pytest.mark.slow
def test_dropout_in_one_arm_does_not_move_offset_dml():
    """Many columns matter here: with few, the ridge step cannot leak the outcome into z."""
    shifts, naive_shifts, errors = [], [], []
    for seed in range(80):
        X, t, y = s.claims(3000, 600, seed, theta=0.5)
        rng = np.random.default_rng(seed + 1000)
        day = np.where(y == 1, rng.integers(1, 366, len(y)), 365)
        leaves = rng.geometric(np.where(t == 1, 0.003, 0.0002))
        censored = leaves < day
        weight = od.censoring_weights(np.minimum(day, leaves), censored, t)
        weighted, naive = (
            od.OffsetDML().fit(X, t, y * ~censored, w).effect_ for w in (weight, None)
        )
        stayers = leaves >= 365  # a random subsample, with about the same information
        subsample = od.OffsetDML().fit(X[stayers], t[stayers], y[stayers]).effect_
        shifts.append(weighted.estimate - subsample.estimate)
        naive_shifts.append(naive.estimate - subsample.estimate)
        errors.append((weighted.estimate - 0.5) / weighted.se)
    assert abs(np.mean(shifts)) < 0.05
    assert np.std(errors) == pytest.approx(1, abs=0.25)
    assert np.mean(naive_shifts) < -0.3


@pytest.mark.parametrize("estimator", [od.OffsetDML, od.AIPW])
@pytest.mark.slow
def test_an_overfitting_outcome_learner_does_little_harm(estimator):
    fits = []
    for seed in range(25):
        X, t, y = s.claims(2000, 1000, seed)
        X = X @ sp.diags_array(np.r_[np.ones(1000), 0.02])  # or the learner would not converge
        learners = None, LogisticRegression(max_iter=500)
        fits.append([estimator(outcome_learner=given).fit(X, t, y).effect_ for given in learners])
    assert abs(np.mean([other.estimate - lasso.estimate for lasso, other in fits])) < 0.1
    assert np.mean([other.se / lasso.se for lasso, other in fits]) > 0.9
