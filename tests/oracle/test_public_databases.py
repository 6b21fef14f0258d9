"""Synthea and MIMIC-IV as they come, against SQL on SQLite, from files that pandas read."""

import json
import sqlite3
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import support as s

import omop_dml as od

# Two drugs, and a condition.
CONCEPTS = {
    "synthea27nj": (1713671, 1127433, 40481087),
    "mimic-iv-demo": (43011850, 1127433, 197320),
}
SOURCES = {
    101: ("condition_occurrence", "condition_concept_id", "condition_start_date"),
    301: ("drug_exposure", "drug_concept_id", "drug_exposure_start_date"),
    501: ("procedure_occurrence", "procedure_concept_id", "procedure_date"),
    601: ("device_exposure", "device_concept_id", "device_exposure_start_date"),
    701: ("measurement", "measurement_concept_id", "measurement_date"),
    801: ("observation", "observation_concept_id", "observation_date"),
}
FIRST = """
    SELECT d.person_id, day, observation_period_end_date FROM (
        SELECT person_id, min(drug_exposure_start_date) AS day FROM drug_exposure
        WHERE drug_concept_id = '{}' GROUP BY 1
    ) AS d JOIN observation_period AS o ON o.person_id = d.person_id
    AND day BETWEEN observation_period_start_date AND observation_period_end_date
"""


@pytest.fixture(scope="module", params=CONCEPTS)
def public(request, shared):
    path, plain = shared / f"public/{request.param}.zip", sqlite3.connect(":memory:")
    with zipfile.ZipFile(path) as archive:
        names = {Path(name).stem.lower(): name for name in archive.namelist()}
        for table in {"observation_period", *(source[0] for source in SOURCES.values())} & {*names}:
            pd.read_csv(archive.open(names[table]), dtype="str").to_sql(table, plain)
    yield path, CONCEPTS[request.param], lambda text: plain.execute(text).fetchall()
    plain.close()


@pytest.mark.parametrize(
    "way", ["zip", "duckdb", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def test_check_cohort_and_covariates(public, cli, request, way):
    path, (first, second, condition), ask = public
    address = [path]
    if way != "zip":
        address = ["loaded.duckdb"]
        if way == "postgres":
            server = request.getfixturevalue("postgres")
            address = [server.owner, next(server.schemas)]
        loaded = od.load_cdm(path, *address)
        assert loaded["drug_exposure"] == ask("SELECT count(*) FROM drug_exposure")[0][0]
    options = [x for pair in zip(["--db", "--cdm-schema"], address, strict=False) for x in pair]
    study = s.study(
        exposures={"alpha": {"concepts": first}, "beta": {"concepts": second}},
        outcomes={"outcome": {"concepts": condition}},
        population={"prior_observation_days": 0},
    )
    Path("study.json").write_text(study.model_dump_json())
    Path("first.json").write_text(json.dumps(s.atlas_cohort("DrugExposure", second, First=True)))
    assert "CONCEPT_ANCESTOR is empty or missing" in cli("check", "study.json", *options)[1]
    assert cli("cohort", "first.json", *options, "--out", "rows.csv")[0] == 0
    rows = pd.read_csv("rows.csv", dtype="str").iloc[:, 1:4]
    assert sorted(map(tuple, rows.to_numpy())) == sorted(ask(FIRST.format(second))) != []

    with od.connect(*address) as cdm:
        check = od.check_study(cdm, study)
        found = od.build_covariates(cdm, rows.astype({"subject_id": "int64"}))
    for row, analysis in zip(check.concepts.itertuples(), (301, 301, 101), strict=True):
        counts = "SELECT count(*), count(DISTINCT person_id) FROM {} WHERE {}".format(
            *SOURCES[analysis]
        )
        assert [(row.records, row.persons)] == ask(f"{counts} = '{row.concept_id}'")
    earlier = """SELECT count(*) FROM ({}) AS a LEFT JOIN ({}) AS b USING (person_id)
        WHERE coalesce(b.day > a.day, 1)"""
    new_users = check.attrition.set_index("step").loc[4]
    assert ask(earlier.format(FIRST.format(first), FIRST.format(second))) == [
        (new_users.target_subjects,)
    ]

    entries, expected = found.matrix.tocoo(), set()
    ids = found.covariates.covariate_id.to_numpy()[entries.col]
    present = {name for (name,) in ask("SELECT name FROM sqlite_master")}
    for analysis, (table, concept, day) in SOURCES.items():
        text = f"""SELECT person_id, {concept} * 1000 + {analysis} FROM ({FIRST.format(second)})
            JOIN {table} USING (person_id) WHERE {day} <= day AND {concept} != '0'"""
        expected.update(ask(text) if table in present else ())
    ours = zip(rows.subject_id[entries.row], ids.tolist(), strict=True)
    assert {pair for pair in ours if pair[1] % 1000 in SOURCES} == expected
    assert len(expected) > 300
