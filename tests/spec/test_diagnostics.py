import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import expit

import omop_dml as od
from omop_dml.stats.methods import METHOD_NAMES
from omop_dml.synth.vocabulary import NULL_OUTCOMES


def run(tmp_path, tables, study):
    od.write_cdm(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.duckdb", tables)
    with od.connect(path) as cdm:
        return od.run_study(cdm, study)


def hospital_study(**changes):
    example = od.load_study(s.DEMO_STUDY)
    exposures = {name: example.exposures[name] for name in ("methotrexate", "sulfasalazine")}
    return example.model_copy(update={"exposures": exposures, "methods": "offset_dml"} | changes)


def test_every_method_balances_the_confounder_but_the_crude_ones(tmp_path):
    results = run(tmp_path, s.trial(1500).tables, s.study(methods=METHOD_NAMES))
    rows = results.estimates.drop_duplicates("method").set_index("method")
    crude = rows.index.str.endswith(("crude", "trimmed"))  # nobody is trimmed by default
    assert set(rows.status) == {"ok"}
    assert rows.unblind.tolist() == (~crude).tolist()
    smoking = results.balance[results.balance.covariate_id == s.SMOKER * 1000 + 801]
    assert smoking.method.tolist() == rows.index.tolist()
    assert smoking.smd_before.between(0.5, 0.8).all()
    shrunk = smoking.method.str.contains("paper|hd_dml")  # they take the lasso as it comes
    assert smoking.smd_after[~crude & ~shrunk].abs().max() < 0.03
    assert smoking.smd_after[shrunk].between(0.03, 0.2).all()

    long = results.diagnostics.merge(results.estimates, on=["method", "estimand"])
    assert len(long) == 6 * len(results.estimates)
    for row in long.itertuples():
        assert row.status_x == getattr(row, f"{row.diagnostic}_diagnostic")
        assert np.isnan(row.value) == (row.status_x == "NOT EVALUATED")
    assert "Smoker" in long[long.status_x == "FAIL"].detail_x.iloc[0]


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ({"balance_alpha": None, "max_smd": 0.01}, "balance"),
        ({"min_equipoise": 0.99}, "equipoise"),
        ({"max_mdrr": 1.1}, "mdrr"),
        ({"min_effective_sample_size": 500}, "effective_sample_size"),
        ({"min_model_fit": 0.5}, "model_fit"),
    ],
)
def test_each_threshold_withholds(tmp_path, setting, name):
    results = run(tmp_path, s.trial().tables, s.study(methods="offset_dml", diagnostics=setting))
    assert results.diagnostics.query("status == 'FAIL'").diagnostic.tolist() == [name]
    ratio = f"{np.exp(results.estimates.estimate.item()):.2f}"
    assert ratio in results.summary(unblind=True).to_string()
    for text in repr(results), results._repr_html_():
        assert ratio not in text
        assert f"FAIL: {name}" in text


@pytest.mark.parametrize("sizes", [(80, 410), (30, 30), (15, 2000)])
def test_chance_alone_seldom_fails_balance(sizes):
    rng, t = np.random.default_rng(0), np.repeat([1, 0], sizes)
    tables = [
        od.covariate_balance(rng.random((len(t), 500)) < np.geomspace(0.005, 0.5, 500), t)
        for _ in range(40)
    ]
    assert min(table.smd.abs().max() for table in tables) > 0.1
    assert np.mean([table.p.min() * 500 <= 0.05 for table in tables]) <= 0.05


def test_implied_weights_say_what_an_imbalance_would_do():
    """Give the outcome a further cause that no model sees. The estimate moves by its imbalance."""
    X, t, _ = s.claims(60_000, 25, seed=0)
    rng = np.random.default_rng(1)
    hidden, draw = rng.random(len(t)) < 0.25 + 0.4 * t, rng.logistic(size=len(t))
    log_odds = -1.5 + 2 * X[:, [0]].toarray().ravel()
    first, second = (od.OffsetDML().fit(X, t, draw < log_odds + k * hidden) for k in (0, 0.4))
    means = od.covariate_balance(hidden[:, None], t, first.implied_weights_).iloc[0]
    moved = second.effect_.estimate - first.effect_.estimate
    assert moved == pytest.approx(0.4 * (means.target_mean - means.comparator_mean), abs=0.03)
    at_high_risk = np.average(expit(log_odds), weights=first.implied_weights_)
    assert at_high_risk > expit(log_odds).mean() + 0.02


def test_calibration_takes_a_hidden_confounder_out(tmp_path):
    study = hospital_study(negative_controls=NULL_OUTCOMES[:12], methods=["offset_dml", "iptw"])
    results = run(tmp_path, od.make_hospital(14000, 1, hidden_confounding=1).tables, study)
    rows = results.estimates.query("method == 'offset_dml'")
    controls, [bleed] = rows[rows.negative_control], rows[~rows.negative_control].itertuples()
    assert bleed.ci_lower > -0.1 > bleed.calibrated_ci_lower
    assert (bleed.ease_diagnostic, bleed.unblind) == ("FAIL", False)
    assert (controls.p < 0.05).mean() > 0.7 > 0.2 > (controls.calibrated_p < 0.05).mean()

    balanced = controls[controls.balance_diagnostic != "FAIL"]
    null = od.fit_null(balanced.estimate, balanced.se)
    assert bleed.calibrated_estimate == pytest.approx(bleed.estimate - null.mean)
    assert bleed.calibrated_se**2 == pytest.approx(bleed.se**2 + null.sd**2 + null.mean_se**2)
    marginal = results.estimates.query("method == 'iptw' and outcome == 'gi_bleed'")
    assert marginal.calibrated_p.isna().tolist() == [False, True, False]
    assert marginal.ease.iloc[1] == marginal.ease.iloc[0]


def test_degenerate_controls_are_dropped_and_counted(tmp_path):
    tables = od.make_hospital(3000, 2).tables
    records = tables["condition_occurrence"]
    nth = records.groupby("condition_concept_id").cumcount()
    limit = records.condition_concept_id.map({NULL_OUTCOMES[0]: 0, NULL_OUTCOMES[1]: 25})
    tables["condition_occurrence"] = records[~(nth >= limit)]
    results = run(tmp_path, tables, hospital_study(negative_controls=NULL_OUTCOMES[:6]))
    counts = results.calibration[["controls", "used", "without_estimate", "too_few_events"]]
    assert counts.to_numpy().tolist() == [[6, 4, 1, 1]]
    assert set(results.estimates.ease_diagnostic) == {"NOT EVALUATED"}
    assert results.estimates.calibrated_p.isna().all()
    assert results.estimates.unblind.iloc[0]


def test_fifty_controls_add_no_statement(database, monkeypatch):
    cdm, counts = database(od.make_hospital(300, 0)), []
    for name in "fetch", "fetch_rows", "fetch_integers":
        real = getattr(cdm, name)
        monkeypatch.setattr(cdm, name, lambda query, real=real: counts.append(1) or real(query))
    statements = []
    for controls in NULL_OUTCOMES[:1], NULL_OUTCOMES[:1], NULL_OUTCOMES:
        counts.clear()
        od.run_study(cdm, hospital_study(negative_controls=controls, methods="crude"))
        statements.append(len(counts))
    assert statements[2] == statements[1] > 0


def test_a_control_that_is_an_outcome_is_noted(database):
    check = od.check_study(database(s.trial(20)), s.study(negative_controls=[s.GASTRIC_BLEED]))
    assert any("shares concepts with the outcome bleed" in note for note in check.notes)


def test_imprecise_controls_fail_no_study_by_chance():
    rng = np.random.default_rng(0)
    nulls = [od.fit_null(rng.normal(0, 0.45, 5), [0.45] * 5) for _ in range(200)]
    assert np.mean([null.ease >= 0.25 for null in nulls]) > 0.2
    assert np.mean([null.p <= 0.05 for null in nulls]) <= 0.05


def test_a_null_needs_five_usable_controls():
    with pytest.raises(od.DataError, match="4 negative controls are usable"):
        od.fit_null(pd.Series([0.1, 0.2, 0, 0.1, np.nan, 5, 0]), [0.1] * 6 + [np.inf])


def spread_confounding(persons, seed):
    """Each of 200 codes sways treatment and risk a little, so no one of them stands out."""
    rng, people, codes = np.random.default_rng(seed), s.People(), np.arange(1000, 1200)
    has = rng.random((persons, len(codes))) < 0.15 * rng.lognormal(0, 0.25, (persons, 1))
    load = (has.sum(axis=1) - has.sum(axis=1).mean()) / has.sum(axis=1).std()
    for person in range(persons):
        records = [(s.ALPHA if rng.random() < expit(0.8 * load[person]) else s.BETA, 0)]
        records += [(s.BLEED, 50)] * int(rng.random() < expit(load[person] - 1.5))
        people.add(person, *records, *((code, -400) for code in codes[has[person]]))
    return people


def test_confounding_that_no_covariate_shows_fails_on_the_predicted_risk():
    study = s.study(methods=["crude", "offset_dml"], covariates={"preset": "ever"})
    results = s.results_of(spread_confounding(1500, 0), study)
    crude, adjusted = results.estimates.drop_duplicates("method").itertuples()
    assert crude.ci_lower > 0 and crude.balance_p > 0.05
    assert crude.risk_score_smd > 0.3 and crude.balance_diagnostic == "FAIL"
    assert "predicted risk" in results.diagnostics.query("status == 'FAIL'").detail.iloc[0]
    assert adjusted.unblind and abs(adjusted.risk_score_smd) < 0.1


@pytest.mark.parametrize("persons", [150, 1200])
def test_a_pass_means_that_the_threshold_was_met(tmp_path, persons):
    study = hospital_study(negative_controls=NULL_OUTCOMES[:8], methods=["offset_dml", "iptw"])
    results = run(tmp_path, od.make_hospital(persons, 3).tables, study)
    passed = results.diagnostics.query("status == 'PASS'")
    is_ceiling = passed.diagnostic.isin(["balance", "mdrr", "ease"])
    assert len(passed) and ((passed.value < passed.threshold) == is_ceiling).all()


def test_an_inconclusive_estimate_is_shown_with_that_word(tmp_path):
    results = run(tmp_path, od.make_hospital(3000, 3).tables, hospital_study(negative_controls=[]))
    [row] = results.estimates.itertuples()
    assert row.max_smd > 0.1 and (row.balance_diagnostic, row.unblind) == ("INCONCLUSIVE", True)
    for text in repr(results), od.render_report(results):
        assert f"{np.exp(row.estimate):.2f}" in text
        assert "inconclusive" in text.lower()
    pooled = od.pool([od.make_bundle(results, "A")])
    assert set(pooled.sites.left_out) == {""}
    assert set(pooled.estimates.balance_diagnostic) == {"INCONCLUSIVE"}
