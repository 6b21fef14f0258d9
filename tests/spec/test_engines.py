"""The engines against each other, and what is particular to each."""

import os
import subprocess
import sys
import zipfile
from contextlib import nullcontext

import duckdb
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
import support as s

import omop_dml as od
from omop_dml.cdm.tables import VOCABULARY_TABLES

ADJUSTED = s.study(methods=["offset_dml", "iptw"])


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    tables, path = s.trial(300).tables, tmp_path_factory.mktemp("trial") / "cdm.duckdb"
    od.write_cdm(path, tables)
    with od.connect(path) as cdm:
        return tables, od.run_study(cdm, ADJUSTED).estimates


def assert_same_estimates(trial, *address):
    with od.connect(*address) as cdm:
        pd.testing.assert_frame_equal(
            od.run_study(cdm, ADJUSTED).estimates, trial[1], check_exact=True
        )


@pytest.mark.postgres
def test_the_hospital_is_the_same_on_both_engines_in_any_order(postgres, tmp_path):
    tables, study = od.make_hospital(5000, seed=3).tables, od.load_study(s.EXAMPLE_STUDY)
    od.write_cdm(tmp_path / "cdm.duckdb", tables, "cdm")  # a schema that has the file's name
    schema = postgres.load(
        {name: rows.sample(frac=1, random_state=0) for name, rows in tables.items()}
    )
    with (
        psycopg.connect(postgres.reader) as reader,
        pytest.raises(psycopg.errors.InsufficientPrivilege),
    ):
        reader.execute("CREATE TEMP TABLE scratch (x int)")

    found = []
    for address in [tmp_path / "cdm.duckdb"], [postgres.reader, schema]:
        with od.connect(*address) as cdm:
            cohort = pd.concat(s.arms_of(cdm, study))
            covariates, results = od.build_covariates(cdm, cohort), od.run_study(cdm, study)
        found.append(
            [covariates.matrix, cohort, covariates.covariates, results.attrition, results.estimates]
        )
    (duck_matrix, *duck), (postgres_matrix, *others) = found
    assert (duck_matrix != postgres_matrix).nnz == 0
    assert duck_matrix.shape[1] > 5000
    for left, right in zip(duck, others, strict=True):
        pd.testing.assert_frame_equal(left, right, check_exact=True)
    assert (results.estimates.status == "ok").all()


@pytest.mark.postgres
def test_postgres_as_hospitals_keep_it(postgres, trial):
    """Upper-case views without indexes, loose types, and the vocabulary elsewhere."""
    source, statements = postgres.load(trial[0]), ['CREATE SCHEMA "My %s CDM"; CREATE SCHEMA words']
    for name, rows in trial[0].items():
        loose = {"_id": "::numeric", "_date": " + interval '9 hours'"}
        changes = {c: next((v for k, v in loose.items() if c.endswith(k)), "") for c in rows}
        changes |= {
            c: ""
            for c in ("domain_id", "vocabulary_id", "concept_class_id", "relationship_id")
            if c in rows
        }
        columns = ", ".join(f'{c}{change} AS "{c.upper()}"' for c, change in changes.items())
        schema = "words" if name in VOCABULARY_TABLES else '"My %s CDM"'
        if len(rows):
            statements.append(
                f'CREATE VIEW {schema}."{name.upper()}" AS SELECT {columns} FROM {source}.{name}'
            )
    postgres.execute("; ".join(statements))
    assert_same_estimates(trial, postgres.reader, "my %s cdm", "words")
    with od.connect(postgres.reader, "My %s CDM", "words") as cdm:
        assert "DRUG_EXPOSURE has no index on person_id" in "".join(
            od.check_study(cdm, ADJUSTED).notes
        )
    with pytest.raises(od.DatabaseError, match=r"CONCEPT is needed.*--vocabulary-schema"):
        od.connect(postgres.reader, "My %s CDM")
    with pytest.raises(od.DatabaseError, match="Several schemas"):
        od.connect(postgres.reader)


@pytest.mark.postgres
def test_a_table_that_may_not_be_read_is_not_taken_for_empty(postgres, trial):
    schema = postgres.load(trial[0])
    postgres.execute(f"REVOKE SELECT ON {schema}.death FROM reader")
    with pytest.raises(od.DatabaseError, match="permission denied for table death"):
        assert_same_estimates(trial, postgres.reader, schema)


@pytest.mark.postgres
def test_even_an_owner_only_reads(postgres, trial):
    with od.connect(postgres.owner, postgres.load(trial[0])) as cdm:
        assert cdm._rows(sa.text("SHOW transaction_read_only")) == [("on",)]


@pytest.mark.parametrize(
    ("column", "text", "last_day"),
    [
        ("death_date", "2015-06-25 14:00:00", 10),
        ("death_date", " 20150625", 10),
        ("death_date", "NA", 365),
        ("death_date", "25-06-15", None),
        ("person_id", "1.23e+08", 10),
        ("person_id", "123000000.0", 10),
        ("person_id", "1.23E+08", None),
    ],
)
def test_dates_and_ids_stored_as_text(database, column, text, last_day):
    people = s.People().add(123_000_000, (s.ALPHA, 0), died=[10])
    change = f"ALTER TABLE death ALTER {column} TYPE text USING '{text}'"
    refusal = pytest.raises(od.DatabaseError, match=f"^DEATH.{column} needs .* but holds")
    with (
        nullcontext() if last_day else refusal,
        database(people, change) as cdm,
    ):
        [end] = s.arms_of(cdm, s.study())["alpha"].cohort_end_date
        assert s.day_of(end) == last_day


def test_this_machines_time_zone_moves_no_record(tmp_path):
    for name, rows in s.People().add(1, (s.ALPHA, 0), (s.BLEED, 1)).tables.items():
        if "condition_start_date" in rows:
            rows["condition_start_date"] = rows.condition_start_date.dt.tz_localize("UTC")
        if len(rows):
            duckdb.from_df(rows).write_parquet(str(tmp_path / f"{name}.parquet"))
    (tmp_path / "study.json").write_text(s.study().model_dump_json())
    command = [sys.executable, "-m", "omop_dml", "run", "study.json", "--db", ".", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"TZ": "America/New_York"}, check=True)
    results = od.load_results(tmp_path / "out")
    assert results.estimates.target_outcomes[0] == 1
    assert "given their day in UTC" in "".join(results.notes)


@pytest.mark.parametrize("form", ["parquet", "csv", "semicolons", "athena", "gzip", "zip"])
def test_files(trial, tmp_path, form):
    folder = tmp_path / "site [2]" / "year=2020"
    folder.mkdir(parents=True)
    for name, rows in trial[0].items():
        if not len(rows):
            continue
        path = folder / f"{name}.csv"
        if form == "parquet":
            duckdb.from_df(rows.rename(columns=str.upper)).write_parquet(
                str(folder / f"{name.upper()}.parquet")
            )
        elif form == "semicolons":
            rows.to_csv(
                path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n", na_rep="NA"
            )
        elif form == "athena":
            rows = rows.replace({"Splint": '"Splint 3 inch'})
            rows.to_csv(path, index=False, sep="\t", quoting=3, date_format="%Y%m%d")
        else:
            rows.to_csv(f"{path}.gz" if form == "gzip" else path, index=False)
    if form == "zip":
        with zipfile.ZipFile(tmp_path / "cdm.zip", "w") as archive:
            for path in folder.iterdir():
                archive.write(path, f"export/{path.name}")
        folder = tmp_path / "cdm.zip"
    assert_same_estimates(trial, folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "death.csv",
            "person_id,death_date\n1,01/02/03\n",
            "taken for the month, but holds 01/02/03",
        ),
        ("death.csv", "person_id,death_date\n9.0072E+15,2020-01-01\n", "whole number in full"),
        ("death.csv", "person_id,died\n1,2020-01-01\n", "DEATH lacks the column death_date"),
        ("death.csv", "1,2020-01-01\n", "column names"),
        ("death.csv", "person_id,death_date\n1\n2,2020-01-01,3\n", "Line: 2 of .*death.csv"),
        (
            "death.csv",
            "person_id,death_date\n" + "1,\n" * 50_000 + "2,,x\n",
            "50002 of .*death.csv",
        ),
        ("person.csv", "person_id\n", "PERSON is empty"),
        ("measurement_2.csv", "person_id\n", "measurement_2.csv has other columns than"),
        ("person.parquet", "", "may hold the same rows as another file of PERSON"),
        ("person (1).csv", "person_id,year_of_birth\n", "columns of PERSON, but not a part's name"),
        ("person_20240601.csv", "person_id\n", "may be a later extract"),
        ("death.csv", "person_id,death_date\n1,01/02/2016\n", "but holds 01/02/2016"),
        ("death.csv", "person_id,death_date\n1,13/02/2016\n2,02/13/2016\n", "taken for the month"),
    ],
    ids=lambda value: value[:30],
)
def test_files_that_cannot_be_trusted(trial, tmp_path, name, content, message):
    for table, rows in trial[0].items():
        if len(rows):
            rows.to_csv(tmp_path / f"{table}.csv", index=False)
    (tmp_path / name).write_text(content)
    with pytest.raises(od.DatabaseError, match=message):
        assert_same_estimates(trial, tmp_path)
