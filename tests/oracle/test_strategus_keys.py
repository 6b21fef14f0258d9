"""Specifications on GiBleed, against what Strategus and CohortMethod gave."""

import json
import sqlite3
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest
import specifications as sp

import omop_dml as od
from omop_dml.check.sql_preview import preview_sql
from omop_dml.network.export.cohort_method import cohort_method_tables

COUNTS = [
    f"{arm}_{name}" for arm in ("target", "comparator") for name in ("subjects", "days", "outcomes")
]
KEYS = ["analysis_id", "target_id", "comparator_id", "outcome_id"]
CELECOXIB, DICLOFENAC, BLEED = 1118084, 1124300, 192671


@pytest.fixture(scope="module")
def published(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    for name in "public/strategus-specifications.zip", "keys/strategus/results.sqlite.zip":
        with zipfile.ZipFile(shared / name) as archive:
            archive.extractall(folder)
    return folder


def beside(key, results):
    ours = results.estimates.assign(analysis_id=results.estimates.analysis.astype(int))
    both = key.merge(ours, on=KEYS, suffixes=("_key", ""))
    assert len(both) == len(key) == len(ours)
    return both


def assert_as_written(rows):
    """Counts from 1 to 4 are masked in the key."""
    for name in COUNTS:
        assert (
            (rows[name] == rows[f"{name}_key"])
            | (rows[f"{name}_key"] < 0) & rows[name].between(1, 4)
        ).all()
    given = rows.dropna(subset="se_log_rr")
    assert len(given)
    for ours, theirs in ("estimate", "rr"), ("ci_lower", "ci_95_lb"), ("ci_upper", "ci_95_ub"):
        np.testing.assert_allclose(given[ours], np.log(given[theirs]), atol=0.002)
    np.testing.assert_allclose(given.p, given.p_key, atol=0.001)


def assert_within_matching_noise(rows, reach=1.5):
    """Two matchings share about half of the target's persons, and all of the comparator's."""
    assert (abs(rows.target_subjects - rows.target_subjects_key) <= 5).all()
    given = rows.query("outcome_id == 3 and target_subjects > 0")
    assert (abs(given.estimate - given.log_rr) < reach * given.se_log_rr).all()
    np.testing.assert_allclose(given.se, given.se_log_rr, rtol=0.1 * reach)


def assert_same_attrition(key, tables):
    ours = tables["cm_attrition"].query("exposure_id < 998 or exposure_id > 999")
    both = ours.merge(key, on=["analysis_id", "exposure_id", "outcome_id", "sequence_number"])
    assert len(both) == len(ours) > 0
    assert both.description_x.tolist() == both.description_y.tolist()
    allowed = np.where(both.description_x.str.startswith("Matched"), 5, 0)
    assert (abs(both.subjects_x - both.subjects_y) <= allowed).all()


def test_a_whole_run_of_strategus(shared, published):
    with od.connect(shared / "public/gibleed") as cdm:
        results = od.run_study(cdm, od.load_study(published / "strategus-test.json"))
    database = sqlite3.connect(published / "results.sqlite")
    key, steps, checks = (
        pd.read_sql(f"select * from cm_{name}", database)
        for name in ("result", "attrition", "diagnostics_summary")
    )
    database.close()
    both = beside(key, results)
    assert both.groupby("analysis").method.first().tolist() == ["cox_crude", "cox_matched"]
    assert_as_written(both.query("analysis_id == 1"))
    assert_within_matching_noise(both.query("analysis_id == 2"))
    assert_same_attrition(
        steps, cohort_method_tables(od.make_bundle(results, "x", exact_counts=True))
    )

    both = beside(checks, results).query("outcome_id == 3")
    for name in "balance", "equipoise", "mdrr", "generalizability":
        assert both[f"{name}_diagnostic"].tolist() == both[f"{name}_diagnostic_key"].tolist()
    crude, matched = (both.query("analysis_id == @k") for k in (1, 2))
    np.testing.assert_allclose(crude.mdrr, crude.mdrr_key, rtol=1e-6)
    assert crude.unblind.all()
    assert set(crude.own_checks_failed) == {"balance"}
    np.testing.assert_allclose(
        matched.generalizability_smd, matched.generalizability_max_sdm, atol=0.04
    )
    assert (matched.unblind == (matched.shared_max_smd < 0.1)).all()


@pytest.mark.parametrize(("version", "name"), [(5, "cohortmethod5"), (6, "cohortmethod")])
def test_cohort_methods_exports_from_their_own_settings(shared, tmp_path, version, name):
    """Their cohorts are Eunomia's: each drug's eras, the bleeds, and both drugs' eras."""
    with zipfile.ZipFile(shared / f"public/{name}-results-gibleed.zip") as archive:
        key = {n.removesuffix(".csv"): pd.read_csv(archive.open(n)) for n in archive.namelist()}
    od.load_cdm(shared / "public/gibleed", tmp_path / "cdm.duckdb")
    eras = "select {}, person_id, drug_era_start_date, drug_era_end_date from drug_era"
    eras += " where drug_concept_id in ({})"
    bleeds = "select 3, person_id, condition_start_date, null from condition_occurrence"
    parts = [eras.format(1, CELECOXIB), eras.format(2, DICLOFENAC)]
    parts += [eras.format(4, f"{CELECOXIB}, {DICLOFENAC}")]
    parts += [f"{bleeds} where condition_concept_id = {BLEED}"]
    with duckdb.connect(tmp_path / "cdm.duckdb") as connection:
        columns = "cohort_definition_id, subject_id, cohort_start_date, cohort_end_date"
        connection.execute(
            f"create table stored as from ({' union all '.join(parts)}) t({columns})"
        )
    outcomes = {"outcomeId": 3}, {"outcomeId": 4, "outcomeOfInterest": False, "trueEffectSize": 1}
    excluded = {"excludedCovariateConceptIds": [CELECOXIB, DICLOFENAC]}
    pairs = [
        sp.pair(*outcomes, target=t, comparator=c, **excluded) for t, c in ((1, 2), (998, 999))
    ]
    analyses = map(json.loads, key["cm_analysis"].definition)
    not_run = {"analysesToExclude": [{"targetId": 998, "analysisId": k} for k in (3, 4)]}
    content = sp.specification(*analyses, pairs=pairs, version=version, **not_run)
    content["sharedResources"] = []
    with od.connect(tmp_path / "cdm.duckdb") as cdm:
        results = od.run_study(cdm, sp.load(content, tmp_path, cohort_table="stored"))
    tables = cohort_method_tables(od.make_bundle(results, "x", exact_counts=True))

    rows = key["cm_result"]
    if version == 6:
        rows = rows.merge(key["cm_target_comparator"])
        ids = [one["cm_target_comparator"].target_comparator_id.tolist() for one in (tables, key)]
        assert ids[0] == ids[1]
    both = beside(rows, results)
    assert_as_written(both.query("analysis_id == 1"))
    assert_within_matching_noise(both.query("analysis_id == 2"))
    # This rests on the few pairs with a man and an event, of which two matchings share hardly any.
    assert_within_matching_noise(both.query("analysis_id == 4"), reach=2 * np.sqrt(2))
    weighted = both.query("analysis_id == 3")
    assert (weighted[COUNTS].to_numpy() == weighted[[f"{n}_key" for n in COUNTS]]).all(axis=None)
    weighted = weighted.dropna(subset="se_log_rr")  # with another lasso's scores
    assert (abs(weighted.estimate - weighted.log_rr) < 1.5 * weighted.se_log_rr).all()
    np.testing.assert_allclose(weighted.se, weighted.se_log_rr, rtol=0.15)
    assert_same_attrition(key["cm_attrition"], tables)


def test_every_published_study_loads_and_compiles(published, tmp_path):
    paths = [path for path in published.glob("*.json") if "synthesis" not in path.name]
    assert len(paths) == 7
    for path in paths:
        study = od.load_study(path)
        od.write_study(study, tmp_path / "converted.yaml", overwrite=True)
        assert od.load_study(tmp_path / "converted.yaml") == study
    assert "drug_exposure" in preview_sql(od.load_study(published / "template.json"), "postgresql")
    synthesis = od.load_synthesis(published / "template-synthesis.json")
    assert (synthesis.model, synthesis.prior_sds) == ("bayesian", (2, 0.5))
