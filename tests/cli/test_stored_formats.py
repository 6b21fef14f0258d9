"""What each release stored still opens whole. The files are those that it wrote."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support as s
from support import FIXTURES, assert_refused

import omop_dml as od
from omop_dml.network import bundle
from omop_dml.network.pooling import storage as pooled_storage
from omop_dml.results import storage
from omop_dml.results.migration import with_earlier_defaults
from omop_dml.results.rows import ESTIMATE

RESULTS = [f"results-format-{k}" for k in range(1, storage.VERSIONS.current + 1)]
RESULTS += ["results-format-3-subgroups"]
POOLED = [f"pooled-format-{k}" for k in range(1, pooled_storage.VERSIONS.current + 1)]
BUNDLES = {
    "bundle-format-1.zip": "packed-study.yaml",
    "bundle-format-1-subgroups.zip": "subgroups.yaml",
    "bundle-format-2.zip": "pairs.yaml",
    "bundle-format-3.zip": "details.yaml",
}


def assert_holds(loaded, file):
    stored = pd.read_csv(file, dtype={"given": "str"}).replace("^''", "'", regex=True)
    found = loaded[list(stored)].replace("", np.nan)
    pd.testing.assert_frame_equal(found, stored, check_dtype=False)


@pytest.mark.parametrize("name", RESULTS)
def test_results(name, tmp_path):
    results = od.load_results(FIXTURES / name)
    for path in (FIXTURES / name).glob("*.csv"):
        assert_holds(getattr(results, path.stem), path)
    is_recent = name == "results-format-5"
    assert results.study.covariates.preset == ("detailed" if is_recent else "ever")
    learners = set(results.estimates.query("method == 'aipw'").learner)
    assert learners == {"expanded_lasso" if is_recent else "lasso"}
    assert set(results.estimates.analysis) == set(results.study.analysis_names)
    od.save_results(results, tmp_path)
    s.assert_same_tables(od.load_results(tmp_path), results)
    assert od.load_results(tmp_path).study == results.study


@pytest.mark.parametrize(("name", "study"), BUNDLES.items())
def test_bundles_and_their_study_files(cli, name, study):
    loaded = od.load_bundle(FIXTURES / name)
    with zipfile.ZipFile(FIXTURES / name) as stored:
        tables = [table for table in bundle.COLUMNS if f"{table}.csv" in stored.namelist()]
        for table in tables:
            assert_holds(getattr(loaded, table), stored.open(f"{table}.csv"))
    assert set(bundle.COLUMNS) - set(tables) <= {
        "heterogeneity",
        "follow_up",
        "propensity_model",
        "time_course",
    }
    assert cli("pool", FIXTURES / name, "--study", FIXTURES / study, "--out", "pooled")[0] == 0


@pytest.mark.parametrize("name", POOLED)
def test_pooled_results(name, tmp_path):
    pooled = od.load_pooled(FIXTURES / name)
    for path in (FIXTURES / name).glob("*.csv"):
        assert_holds(getattr(pooled, path.stem), path)
    again = shutil.copytree(FIXTURES / name, tmp_path / "again")
    od.save_pooled(pooled, again)
    pd.testing.assert_frame_equal(od.load_pooled(again).estimates, pooled.estimates)


def test_study_data_with_details():
    data = od.load_study_data(FIXTURES / "study-data-format-2.zip")
    assert data.study == od.load_study(FIXTURES / "details.yaml")
    assert od.fit_study(data).covariate_ref.name.str.contains("last value over").any()


def test_study_data():
    data = od.load_study_data(FIXTURES / "study-data-format-1.zip")
    assert data.study == with_earlier_defaults(od.load_study(FIXTURES / "pairs.yaml"))
    row = od.fit_study(data).estimates.iloc[0]
    assert (row.target_subjects, row.comparator_subjects) == (27, 127)
    assert row.target_outcomes + row.comparator_outcomes == 8


@pytest.mark.parametrize("name", RESULTS)
def test_results_can_be_exported_and_pooled(cli, name):
    for options in [], ["--exact-counts"]:
        assert cli("export", FIXTURES / name, "--site", "Old", "--out", "old.zip", *options)[0] == 0
    pooled = od.pool("old.zip").estimates.query("status == 'ok' and target_outcomes > 0")
    both = pooled.merge(od.load_results(FIXTURES / name).estimates, on=ESTIMATE)
    assert len(both) >= 10
    assert (abs(both.estimate_x - both.estimate_y) < 0.01 * both.se_y).all()


def test_results_of_0_4_pool_with_its_bundles_as_they_did_then(cli):
    results = od.load_results(FIXTURES / "results-format-3-subgroups")
    ours = od.make_bundle(results, "Synthetic 1", exact_counts=True)
    pooled = od.pool([ours, FIXTURES / "bundle-format-1-subgroups.zip"])
    stored = od.load_pooled(FIXTURES / "pooled-format-1").estimates
    verdicts = [*stored.filter(like="_diagnostic")]
    figures = [
        name for name in stored if name not in (*verdicts, "ease_upper", "max_smd", "balance_p")
    ]
    assert (abs(pooled.estimates.max_smd - stored.max_smd) < 0.005).all()  # of rounded shares
    pd.testing.assert_frame_equal(pooled.estimates[figures], stored[figures])
    is_kept = (pooled.estimates[verdicts] == stored[verdicts]) | (stored[verdicts] != "FAIL")
    assert is_kept.all(axis=None)
    assert len(results.heterogeneity) > len(pooled.heterogeneity) == 0  # they were never diagnosed
    assert sum("sent no subgroups" in note for note in pooled.notes) == 2


def test_the_settings_of_0_4_give_its_estimates():
    stored = pd.read_csv(FIXTURES / "trial-estimates-0.4.0.csv")
    study = s.study(methods=list(stored.method.unique()), **s.AS_0_4)
    results = s.results_of(s.trial(3000), study)
    found = results.estimates[list(stored)].replace("", np.nan).reset_index(drop=True)
    # Its crude balance had weights for dropout.
    stored.loc[stored.method == "crude", "max_smd"] = results.balance.smd_before.abs().max()
    # Another processor may round otherwise.
    pd.testing.assert_frame_equal(found, stored, check_dtype=False, rtol=1e-4, atol=1e-6)


def horizon(manifest):
    manifest["study"]["follow_up"]["horizon_days"] = 30


def outcome(manifest):
    manifest["study"]["outcomes"]["gi_bleed"]["concepts"] = [1]


def horizon_in_an_older_format(manifest):
    horizon(manifest)
    manifest["format_version"] = 2
    del manifest["study_fingerprint"]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("results-format-3", horizon),
        ("results-format-3", outcome),
        ("results-format-3", lambda manifest: manifest.update(notes=None)),
        ("results-format-2", lambda manifest: manifest.pop("files")),
        ("results-format-4", horizon),
        ("results-format-4", outcome),
        ("results-format-4", horizon_in_an_older_format),
        ("results-format-4", lambda manifest: manifest.update(notes=["All is well."])),
    ],
)
def test_an_edited_manifest_is_refused(cli, name, edit):
    path = shutil.copytree(FIXTURES / name, Path("results")) / "manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest, sort_keys=False, indent=8))  # saved again, and no more
    od.load_results("results")
    edit(manifest)
    path.write_text(json.dumps(manifest))
    for command in "export results --site A --out a.zip", "report results":
        assert_refused(cli(*command.split()), "manifest.json was changed after the run")
