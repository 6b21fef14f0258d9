"""pack, export and pool."""

import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support as s
from support import assert_refused

import omop_dml as od
from omop_dml.network import archive

FORMULA = "=HYPERLINK(1) <script>"
STUDY = s.study(
    methods=["iptw", "cox_stratified"],
    outcomes={FORMULA: {"concepts": s.BLEED}, "NA": {"concepts": s.RASH}},
)


@pytest.fixture(scope="module")
def sites():
    return [s.results_of(s.trial(400, seed), STUDY) for seed in range(3)]


@pytest.fixture
def zips(cli, sites):
    for name, results in zip("ab", sites, strict=False):
        od.save_bundle(od.make_bundle(results, f"-{name}", exact_counts=True), f"{name}.zip")


def rewritten(change, source="b.zip", signed=False):
    """`change` edits a dict of the files. With `signed`, the manifest's checksums follow."""
    with zipfile.ZipFile(source) as old:
        files = {name: old.read(name) for name in old.namelist()}
    change(files)
    if signed:
        sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        with_manifest(files=sums)(files)
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in files.items():
            new.writestr(name, data)
    return "bad.zip"


def with_manifest(**changes):
    def change(held):
        held["manifest.json"] = json.dumps(json.loads(held["manifest.json"]) | changes).encode()

    return change


@pytest.mark.parametrize("name", ["packed.yaml", "packed.json"])
def test_a_packed_study_needs_no_other_file(cli, name):
    Path("parts").mkdir()
    Path("parts/bleed.json").write_text(json.dumps(s.atlas_cohort("ConditionOccurrence", s.BLEED)))
    Path("parts/settings.json").write_text('{"DemographicsAge": true}')
    given = s.study().model_dump(mode="json", exclude_defaults=True)
    given |= {"outcomes": {"no: ~ é": {"atlas": "bleed.json"}}, "covariates": "settings.json"}
    Path("parts/study.json").write_text(json.dumps(given | {"name": "null"}))
    study = od.load_study("parts/study.json")
    code, out, _ = cli("pack", "parts/study.json", "--out", name)
    assert (code, study.fingerprint[:12] in out) == (0, True)
    assert_refused(cli("pack", "parts/study.json", "--out", name), "exists")
    Path("parts/bleed.json").write_text(json.dumps(s.atlas_cohort("ConditionOccurrence", s.RASH)))
    assert od.load_study("parts/study.json").fingerprint != study.fingerprint
    shutil.rmtree("parts")
    assert od.load_study(name) == study
    assert od.load_study(name).fingerprint == study.fingerprint


def test_every_key_definition_survives_packing(shared, tmp_path):
    paths = sorted((shared / "keys/cohorts/definitions").glob("*.json"))
    study = s.study(outcomes={path.stem: od.load_cohort(path) for path in paths})
    od.pack_study(study, tmp_path / "packed.json")
    assert od.load_study(tmp_path / "packed.json") == study


def test_pooling(cli, sites, zips):
    code, out, _ = cli("pool", "b.zip", "a.zip", "--out", "pooled")
    assert (code, FORMULA in out) == (0, True)
    pooled = pd.read_csv("pooled/estimates.csv", keep_default_na=False, na_values="")
    assert list(pooled)[:10] == list(sites[0].estimates)[:10]
    own = pd.concat(one.estimates for one in sites[:2]).query("outcome == 'NA'")
    fixed = pooled.query("outcome == 'NA' and model == 'fixed'").set_index("estimand")
    assert len(fixed) == 4
    for estimand, rows in own.groupby("estimand"):
        weight, found = rows.se**-2, fixed.loc[estimand]
        assert found.se == pytest.approx(weight.sum() ** -0.5, rel=0.02)
        mean = np.average(rows.estimate, weights=weight)
        assert found.estimate == pytest.approx(mean, abs=0.05 * found.se)
        assert found.target_outcomes == rows.target_outcomes.sum()
    assert (Path("pooled/report.html").read_text() + Path("a.html").read_text()).count(
        "<script>"
    ) == 1
    with zipfile.ZipFile("a.zip") as bundle:
        texts = [bundle.read(name) for name in bundle.namelist() if name.endswith(".csv")]
    for text in *texts, *(path.read_bytes() for path in Path("pooled").glob("*.csv")):
        cells = pd.read_csv(io.BytesIO(text), dtype="str", na_filter=False).stack()
        assert not cells.str.match(r"=|-[ab]").any()


def test_sites_that_are_left_out_are_named(cli, sites, zips):
    failing = sites[2].estimates.assign(equipoise_diagnostic="FAIL")
    weak = sites[1].estimates.assign(mdrr_diagnostic="FAIL", unblind=False)
    others = {
        "Failing": replace(sites[2], estimates=failing),
        "Weak": replace(sites[1], estimates=weak),
        "Empty": s.results_of(s.People().add(1, (s.GAMMA, 0)), STUDY),
    }
    for name, results in others.items():
        od.save_bundle(od.make_bundle(results, name), f"{name}.zip")
    sent = od.load_bundle("Failing.zip")
    assert sent.estimates[["estimate", "target_outcomes"]].isna().all(axis=None)
    assert sent.curves.empty
    assert set(od.load_bundle("Empty.zip").estimates.status) == {"empty_arm"}
    code, out, _ = cli("pool", "a.zip", *(f"{name}.zip" for name in others), "--out", "pooled")
    assert code == 0
    assert set(pd.read_csv("pooled/estimates.csv").sites) == {2}
    assert "Failing was left out of iptw, cox_stratified: failed equipoise." in out
    assert "Empty was left out of iptw, cox_stratified: nobody in an arm." in out
    page = s.text_of(Path("pooled/report.html").read_text("utf-8"))
    assert "Failing left out: failed on equipoise" in page and "Empty left out: nobody in" in page
    assert set(od.pool(["Empty.zip", "Failing.zip"]).estimates.status) == {"no_site"}


def test_calibration_is_on_the_controls_of_the_same_sites():
    controls = [s.RASH, s.COUGH, s.ARTHRITIS, s.SURGERY, s.SMOKER]
    study = s.study(negative_controls=controls, diagnostics={"max_ease": 9})

    def site(seed, bias, bleeds):
        rng, people = np.random.default_rng(seed), s.People()
        for k in range(1200):
            risk = 0.15 * (bias if k % 2 else 1)
            events = [(c, 9) for c in controls + [s.BLEED] * bleeds if rng.random() < risk]
            people.add(k, (s.ALPHA if k % 2 else s.BETA, 0), *events)
        return od.make_bundle(s.results_of(people, study), f"site {seed}")

    biased, without_bleeds = [site(1, 2, True), site(2, 2, True)], site(3, 0.5, False)
    alone, together = (
        od.pool(bundles).estimates.query("outcome == 'bleed' and estimand == 'log_risk_ratio'")
        for bundles in (biased, [*biased, without_bleeds])
    )
    assert together.calibrated_estimate.tolist() == alone.calibrated_estimate.tolist()
    assert (abs(together.estimate - np.log(2)) < 0.2).all()
    assert (abs(together.calibrated_estimate) < 0.2).all()


def test_a_measured_value_takes_its_methods_pooled_systematic_error():
    study = od.load_study(s.FIXTURES / "packed-study.yaml")
    value = {"systolic": {"concepts": [3004249], "value": {"unit": 8876}}}
    changes = {
        "outcomes": study.outcomes | value,
        "negative_controls": range(2000900001, 2000900009),
    }
    study = study.model_copy(update=changes)
    bundles = [
        od.make_bundle(s.results_of(od.make_hospital(2500, k), study), str(k)) for k in (1, 2)
    ]
    rows = od.pool(bundles).estimates.query("model == 'fixed' and not negative_control")
    ease = rows.groupby(["outcome", "method"]).ease.first()
    assert ease["systolic", "partially_linear"] == ease["gi_bleed", "offset_dml"] >= 0


def test_sites_that_disagree_are_withheld(sites):
    shifted = sites[1].estimates.assign(estimate=lambda rows: rows.estimate + 15 * rows.se)
    bundles = (
        od.make_bundle(sites[0], "a"),
        od.make_bundle(replace(sites[1], estimates=shifted), "b"),
    )
    pooled = od.pool(bundles)
    assert set(pooled.summary()["estimate (95% CI)"]) == {"withheld"}
    assert pooled.summary().diagnostics.str.contains("i_squared|tau").all()
    assert "withheld" not in pooled.summary(unblind=True).to_string()


def test_bundles_that_do_not_belong_together(cli, sites, zips):
    def refused(message, *more):
        assert_refused(cli("pool", "a.zip", "b.zip", *more, "--out", "pooled"), message)
        assert not Path("pooled").exists()

    refused("a.zip and a.zip are both from '-a'", "a.zip")
    od.save_bundle(od.make_bundle(sites[1], "Renamed", min_count=20), "again.zip")
    refused("b.zip and again.zip have the same counts", "again.zip")
    other = STUDY.model_copy(update={"follow_up": {"horizon_days": 30}})
    od.save_bundle(od.make_bundle(replace(sites[2], study=other), "c"), "c.zip")
    refused("c.zip is from another study", "c.zip")
    od.pack_study(other, "other.yaml")
    refused("it differs in follow_up", "--study", "other.yaml")
    refused("missing.zip cannot be read", "missing.zip")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_manifest(format_version=4), "has format 4, which is newer"),
        (with_manifest(site=None), "is damaged"),
        (with_manifest(min_count=10**30), "is damaged"),
        (lambda files: files.pop("cm_result.csv"), "is damaged: cm_result.csv is missing"),
        (with_manifest(study={"outcomes": {"x": {"atlas": "a.html"}}}), "holds a study that"),
        (with_manifest(study_fingerprint="0"), "is damaged"),
        (lambda files: files.pop("manifest.json"), "is not a bundle"),
        (lambda files: files.pop("curves.csv"), "is damaged: curves.csv is missing"),
        (lambda files: files.update({"estimates.csv": b"x"}), "is damaged: estimates.csv was"),
        (lambda files: files.update({"manifest.json": b"[" * 10**6}), "is damaged"),
        (lambda files: files.update({"../outside.csv": b"x"}), "holds '../outside.csv'"),
        (lambda files: files.update({f"{k}.csv": b"" for k in range(200)}), "is oversized"),
    ],
)
def test_damaged_bundles(cli, zips, change, message):
    assert_refused(cli("pool", "a.zip", rewritten(change), "--out", "out"), f"bad.zip {message}")
    assert not Path("out").exists()
    assert not Path("../outside.csv").exists()


def test_cut_oversized_and_forged_bundles(cli, zips, monkeypatch):
    def refused(message):
        assert_refused(cli("pool", "bad.zip", "--out", "out"), f"bad.zip {message}")

    Path("bad.zip").write_bytes(Path("b.zip").read_bytes()[:-100])
    refused("is damaged")
    rewritten(lambda files: files.update({"curves.csv": files["curves.csv"][:300]}), signed=True)
    refused("is damaged")
    rewritten(lambda files: files.update({"padding": bytes(2_000_000)}))
    monkeypatch.setattr(archive, "MAX_BYTES", 2_000_000)
    refused("is oversized")


def test_a_bundle_that_was_unzipped_and_zipped_again(cli, zips):
    def nested(files):
        for name in list(files):
            files[f"b/{name}"], files[f"__MACOSX/b/._{name}"] = files.pop(name), b""

    first, second = (od.pool(["a.zip", path]).estimates for path in ("b.zip", rewritten(nested)))
    pd.testing.assert_frame_equal(first, second)


def test_export_replaces_only_its_own_bundle(cli, sites):
    od.save_results(sites[0], "results")
    export = "export", "results", "--site", "A", "--out"
    assert cli(*export, "a.zip")[0] == cli(*export, "a.zip", "--min-count", "6")[0] == 0
    assert od.load_bundle("a.zip").min_count == 6
    assert_refused(cli(*export, "a.zip", "--site", "B"), "a.zip exists")
    assert_refused(cli(*export, "a.zip", "--min-count", "4"), "can be raised, but not lowered")
    for mine in "mine.zip", "mine.html":
        Path(mine).write_text("mine")
        assert_refused(cli(*export, "mine.zip"), f"{mine} exists")
        Path(mine).unlink()
    assert_refused(cli("pool", "a.zip", "--out", "results"), "was not written by omop-dml")


def test_cohort_methods_tables(shared, cli, sites, zips):
    with zipfile.ZipFile(shared / "public/cohortmethod-results-gibleed.zip") as real:
        shapes = {name: list(pd.read_csv(real.open(name))) for name in real.namelist()}
    with zipfile.ZipFile("a.zip") as bundle:
        names = [name for name in bundle.namelist() if name.startswith("cm_")]
        tables = {name: pd.read_csv(bundle.open(name)) for name in names}
        ids = pd.read_csv(bundle.open("cohort_ids.csv"), keep_default_na=False).set_index("name")
    assert {name: list(table) for name, table in tables.items()} == shapes
    result = tables["cm_result.csv"].merge(tables["cm_analysis.csv"])
    result = result[result.outcome_id == ids.cohort_id["NA"]].set_index("description")
    own = sites[0].estimates.query("outcome == 'NA' and method == 'cox_stratified'").iloc[0]
    row = result.loc["cox_stratified: log_hazard_ratio"]
    assert [row.rr, row.ci_95_ub] == pytest.approx(np.exp([own.estimate, own.ci_upper]), rel=1e-3)
    assert (row.target_subjects, row.target_outcomes) == (own.target_subjects, own.target_outcomes)
    keys = ["analysis_id", "target_comparator_id", "outcome_id"]
    for name in "likelihood_profile", "attrition", "covariate_balance", "diagnostics_summary":
        found = tables[f"cm_{name}.csv"][keys].drop_duplicates()
        assert len(found.merge(tables["cm_result.csv"])) == len(found) >= 2
