import joblib
import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import expit, logit

import omop_dml as od
from omop_dml.simulation import run
from omop_dml.simulation.replicate import World

X, T, _ = s.claims(4000, 60, 0)
QUICK = {"persons": 500, "repetitions": 12, "methods": ["offset_dml", "iptw"], "n_jobs": 1}


@pytest.mark.slow
def test_each_method_is_judged_against_its_own_estimand():
    methods = ["offset_dml", "aipw", "iptw_att", "overlap_weights", "partially_linear", "crude"]
    found = od.plasmode(X, T, effect=1.5, risk=0.1, shared=0.6, methods=methods, repetitions=80)
    rows = found.summary.set_index(["method", "estimand"]).sort_index()
    assert rows.truth["offset_dml"].item() == 1.5
    assert 1.2 < rows.truth["aipw", "marginal_log_or"] < 1.35
    differences = rows.truth[:, "risk_difference"]
    assert differences["iptw_att"] > 1.1 * differences["aipw"]  # the treated are at more risk
    assert differences["crude"] == pytest.approx(differences["aipw"])
    adjusted = rows.drop("crude")
    assert (adjusted.bias.abs() < adjusted.empirical_se / 2).all(), adjusted.bias
    assert adjusted.coverage.mean() > 0.92
    assert (rows.coverage["crude"] < 0.05).all()


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_the_risk_and_its_share(shared):
    world = World.of(("a", "b"), X, T, od.PlasmodeSettings(), 0.1)
    score = world.untreated_log_odds(0.07, shared)
    assert (expit(score).mean(), score.std()) == pytest.approx((0.07, 1), 1e-4)
    by_chance = np.corrcoef(world.own_risk_score, world.treatment_log_odds)[0, 1]
    own, common = np.sqrt([1 - shared, shared])
    expected = (common + own * by_chance) / np.sqrt(1 + 2 * own * common * by_chance)
    assert np.corrcoef(score, world.treatment_log_odds)[0, 1] == pytest.approx(expected)
    assert logit(T.mean()) == pytest.approx(logit(expit(world.treatment_log_odds).mean()), abs=1e-3)


def test_the_measures():
    found = od.plasmode(X, T, **QUICK | {"persons": 60, "risk": 0.04, "repetitions": 40})
    row, runs = found.summary.iloc[0], found.replicates.query("method == 'offset_dml'")
    assert set(runs.status) == {"ok", "no_events"}
    runs = runs[runs.status == "ok"]
    error, n = runs.estimate.to_numpy() - 0.2, len(runs)
    covered, sd = np.mean(np.abs(error) < 1.96 * runs.se), error.std(ddof=1)
    expected = {
        "convergence": n / 40,
        "convergence_mcse": np.sqrt(n * (40 - n) / 40**3),
        "bias": error.mean(),
        "bias_mcse": sd / np.sqrt(n),
        "mean_absolute_error": np.abs(error).mean(),
        "empirical_se": sd,
        "empirical_se_mcse": sd / np.sqrt(2 * n - 2),
        "rmse": np.sqrt(np.mean(error**2)),
        "coverage": covered,
        "coverage_mcse": np.sqrt(covered * (1 - covered) / n),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_same_result_whatever_the_backend_row_order_and_other_scenarios():
    expected = od.plasmode(X, T, **QUICK).replicates
    with joblib.parallel_config("loky"):
        in_processes = od.plasmode(X[::-1], T[::-1], **QUICK | {"n_jobs": 2})
    pd.testing.assert_frame_equal(in_processes.replicates, expected, check_exact=True)
    wider = od.plasmode(X, T, **QUICK | {"n_jobs": 2, "persons": [300, 500], "risk": [0.3, 0.1]})
    same = wider.replicates.query("persons == 500 and risk == 0.1").reset_index(drop=True)
    pd.testing.assert_frame_equal(same, expected, check_exact=True)


def test_it_goes_on_after_an_interruption(tmp_path, monkeypatch):
    expected, real, done = od.plasmode(X, T, **QUICK).replicates, run.replicate, []

    def interrupt(stage, finished, total):
        if finished >= 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        od.plasmode(X, T, checkpoint=tmp_path, progress=interrupt, **QUICK)
    [saved] = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-40])  # as a kill might leave it
    monkeypatch.setattr(run, "replicate", lambda *task: done.append(task[-1]) or real(*task))
    resumed = od.plasmode(X, T, checkpoint=tmp_path, **QUICK)
    pd.testing.assert_frame_equal(resumed.replicates, expected, check_exact=True)
    assert done == [7, 8, 9, 10, 11]

    for data, change in ((X, T), {"seed": 1}), ((X, 1 - T), {}), ((X[:, 1:], T), {}):
        done.clear()
        od.plasmode(*data, checkpoint=tmp_path, **QUICK | change)
        assert len(done) == 12


def test_on_a_database(database):
    exposures = {"alpha": {"concepts": s.ALPHA}, "beta": {"concepts": s.BETA}}
    study = s.study(exposures=exposures | {"gamma": {"concepts": s.GAMMA}}, methods="aipw")
    cdm = database(s.trial())
    found = od.run_plasmode(cdm, study, repetitions=3, effect_of={"alpha": -1})
    crude = od.run_study(cdm, study).estimates.iloc[0]
    risk = round(crude.comparator_outcomes / crude.comparator_subjects, 2)
    scenario = found.summary[["target", "persons", "risk", "effect", "method", "converged"]]
    assert scenario.drop_duplicates().to_numpy().tolist() == [["alpha", 600, risk, -1, "aipw", 3]]
    assert "gamma was not simulated: nobody is in the target arm." in found.notes
