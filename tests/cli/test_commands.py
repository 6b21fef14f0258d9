import csv
import json
import shutil
import stat
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pandas as pd
import pytest
import support as s
from support import assert_refused

import omop_dml as od
from omop_dml.report import files
from omop_dml.results import storage, tables

HOSTILE = "=cmd|' /C calc'!A0 [bold]\"; --"


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "cdm.duckdb"
    od.write_cdm(path, s.trial().tables)
    return path


def write(study, name="study.json"):
    Path(name).write_text(study.model_dump_json())
    return name


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_run(cli, db, monkeypatch):
    before = db.read_bytes()
    monkeypatch.setenv("OMOP_DML_DB", str(db))
    study = s.study(
        methods=["offset_dml"], outcomes={"a": {"concepts": 29}, "b": {"concepts": s.SURGERY}}
    )
    code, out, err = cli("run", write(study), "--out", "new/results")
    assert code == 0
    assert "was mapped to 22 (Bleed)" in err
    assert "offset_dml: nobody in the comparator arm has the outcome" in out
    with Path("new/results/estimates.csv").open(newline="") as file:
        header, done, failed = csv.reader(file)
    assert " ".join(header[:15]) == (
        "target comparator outcome method estimand estimate se ci_lower ci_upper p "
        "target_subjects comparator_subjects target_outcomes comparator_outcomes status"
    )
    assert (done[14], failed[14], failed[5:10]) == ("ok", "no_events", [""] * 5)
    manifest = json.loads(Path("new/results/manifest.json").read_text())
    assert (manifest["format_version"], manifest["seed"]) == (5, 0)
    assert manifest["study_fingerprint"] == study.fingerprint
    assert manifest["package_version"] == od.__version__
    assert od.Study(**manifest["study"]) == study
    assert db.read_bytes() == before


def test_users_text_stays_text(cli, db):
    names = [HOSTILE, "'quoted", "NA", "007", " +1", "two\nlines", "cr\rlf"]
    study = s.study(outcomes={name: {"concepts": s.BLEED} for name in names})
    code, out, _ = cli("run", write(study), "--db", db, "--out", "results")
    assert (code, HOSTILE in out) == (0, True)
    with Path("results/estimates.csv").open(newline="") as file:
        assert not any(row["outcome"].lstrip()[0] in "=+-@" for row in csv.DictReader(file))
    with od.connect(db) as cdm:
        results, loaded = od.run_study(cdm, study), od.load_results("results")
    for table in tables.COLUMNS:
        pd.testing.assert_frame_equal(
            getattr(loaded, table), getattr(results, table), check_exact=True
        )


def test_a_rerun_replaces_results_of_format_1(cli, db):
    shutil.copytree(s.FIXTURES / "results-format-1", "old")
    assert cli("run", write(s.study()), "--db", db, "--out", "old")[0] == 0
    assert od.load_results("old").study.reference == "beta"


def test_a_rerun_replaces_only_our_own_files(cli, db):
    run = "run", "study.json", "--db", db, "--out", "."
    write(s.study())
    assert cli(*run)[0] == 0
    write(s.study(seed=5))
    assert cli(*run)[0] == 0
    assert od.load_results(".").study.seed == 5
    assert sorted(p.name for p in Path().iterdir()) == sorted(
        [*files.RESULT_FILES, "manifest.json", "study.json"]
    )

    Path("estimates.csv").write_text("my own analysis")
    before = contents(".")
    assert_refused(cli(*run), "estimates.csv was not written by omop-dml, or has been changed")
    assert contents(".") == before
    with pytest.raises(od.OutputError, match="changed"):
        od.load_results(".")


@pytest.mark.parametrize("name", ["manifest.json", "attrition.csv"])
def test_files_that_are_not_ours(cli, db, name):
    Path(name).write_text("{}")
    assert_refused(cli("run", write(s.study()), "--db", db, "--out", "."), name)
    assert_refused(cli("run", "study.json", "--db", db, "--out", name), "is a file")
    assert_refused(cli("run", "study.json", "--db", db, "--out", f"{name}/x"), "cannot be written")
    assert Path(name).read_text() == "{}"


def test_a_failed_write_leaves_earlier_results_whole(cli, db, monkeypatch):
    assert cli("run", write(s.study()), "--db", db, "--out", "results")[0] == 0
    before, real = contents("results"), storage.write_csv

    def fill_the_disk(frame, path):
        if path.name == "concepts.csv":
            raise OSError(28, "No space left on device")
        real(frame, path)

    monkeypatch.setattr(storage, "write_csv", fill_the_disk)
    write(s.study(methods=["iptw"]))
    for out in "results", "fresh":
        assert_refused(cli("run", "study.json", "--db", db, "--out", out), "No space left")
    after = contents(".")
    kept_fits = {path for path in after if path.parent.name.startswith(".omop-dml-checkpoint-")}
    assert {path.parts[0] for path in kept_fits} == {"results", "fresh"}
    assert after.keys() - kept_fits == {*before, Path("study.json")}
    assert all(after[path] == content for path, content in before.items())


def test_input_to_mend(cli, db):
    Path("text.duckdb").write_text("not a database")
    Path("text.zip").write_text("not a zip")
    good, unknown = write(s.study()), write(s.study(indication={"concepts": 999}), "unknown.json")
    for arguments, message in [
        (["absent.yaml", "--db", db], "absent.yaml: No such file"),
        ([good], "No database was given"),
        ([good, "--db", "absent.duckdb"], "absent.duckdb does not exist"),
        ([good, "--db", "text.duckdb"], "Check that it is a DuckDB file"),
        ([good, "--db", "text.zip"], "cannot be unzipped"),
        ([good, "--db", "."], "PERSON is needed"),
        ([good, "--db", db, "--cdm-schema", "nope"], "Schemas with readable CDM tables: main"),
        ([good, "--db", db, "--jobs", "0"], "threads"),
        ([unknown, "--db", db], "999 is not a concept id"),
    ]:
        assert_refused(cli("run", *arguments, "--out", "results"), message)
    assert not Path("results").exists()


@pytest.mark.postgres
def test_passwords_stay_out_of_everything(cli, postgres):
    schema, study = postgres.load(s.trial(100).tables), write(s.study())
    code, out, err = cli(
        "run", study, "--db", postgres.reader, "--cdm-schema", schema, "--out", "r"
    )
    assert code == 0
    assert b"sesame" not in b"".join([*contents("r").values(), out.encode(), err.encode()])
    for arguments, message in [
        (["--db", postgres.url("reader:wrong-sesame")], "password authentication failed"),
        (["--db", postgres.url("reader:%zzsesame")], "malformed"),
        (["--db", postgres.url("reader:x@sesame")], "malformed"),
        (["--db", postgres.url("reader:sesame/x")], "malformed"),
        (["--db", postgres.url("reader:sesame?x")], "authentication failed"),
        (["--db", postgres.url("reader:sesame").replace("postgresql", "mysql")], "mysql://"),
        (["--db", postgres.url("reader:sesame").replace("//", "/")], "does not exist"),
        (["--db", "user=reader password='open sesame'"], "does not exist"),
        (["--db", "reader:open-sesame@host/omop"], "does not exist"),
        ([postgres.reader], "unrecognized arguments"),
    ]:
        result = cli("check", study, *arguments)
        assert_refused(result, message)
        assert "sesame" not in result[2]


def test_check(cli, db):
    code, out, _ = cli("check", write(s.study()), "--db", db)
    assert code == 0
    for text in "Alpha", "records", "Observed and alive on day 1", "Note: DEATH is empty":
        assert text in out
    assert [path.name for path in Path().iterdir()] == ["study.json"]


@pytest.mark.parametrize("name", ["cohorts.csv", "cohorts.parquet"])
def test_cohort(cli, db, name):
    Path("smokers.yaml").write_text(f"entry: {{concepts: [{s.SMOKER}]}}\nexit: {{days: 50}}")
    Path("coughs.yaml").write_text(f"concepts: [{s.COUGH}]")
    command = "cohort", write(s.study()), "smokers.yaml", "coughs.yaml", "--db", db, "--out", name
    assert cli(*command)[0] == 0
    assert stat.S_IMODE(Path(name).stat().st_mode) == 0o600
    spans = duckdb.sql(
        "SELECT DISTINCT cohort_definition_id, cohort_name, cohort_start_date::text, "
        f"cohort_end_date::text FROM '{name}' ORDER BY 1"
    )
    assert spans.fetchall() == [
        (1, "alpha", "2015-06-15", "2016-06-14"),
        (2, "beta", "2015-06-15", "2016-06-14"),
        (3, "smokers", "2015-04-26", "2015-06-15"),
        (4, "coughs", "2015-06-06", "2018-03-11"),
    ]
    assert_refused(cli(*command), "--overwrite")
    assert cli(*command, "--overwrite")[0] == 0
    assert_refused(cli(*command[:-1], "cohorts.xlsx"), ".csv or .parquet")


def test_synth_never_writes_into_data(cli, writable_engine, request):
    target = ["--db", "new/hospital.duckdb"]
    if writable_engine == "postgres":
        target = ["--db", request.getfixturevalue("postgres").owner, "--cdm-schema", 'a "b"']
    code, out, _ = cli("synth", "--persons", 50, *target)
    assert (code, "invented" in out, "leflunomide: +0.2" in out) == (0, True, True)
    assert_refused(cli("synth", "--persons", 60, *target), "already holds tables")
    code, out, _ = cli("run", s.EXAMPLE_STUDY, *target, "--out", "results")
    assert code == 0
    assert 0 < od.load_results("results").estimates.comparator_subjects.max() < 50
    assert_refused(cli("synth", "--persons", 0, *target), "persons must be from 1")


def test_plasmode(cli, db):
    exposures = {HOSTILE + " $a^$ <b>": {"concepts": s.ALPHA}, "beta": {"concepts": s.BETA}}
    study = write(s.study(exposures=exposures, methods=["offset_dml", "crude"]))
    command = "plasmode", study, "--db", db, "--out", "results", "--repetitions", 4
    assert cli("run", study, "--db", db, "--out", "results")[0] == 0
    code, out, _ = cli(*command, "--risk", 0.1, 0.3, "--effect", -0.5)
    assert code == 0
    assert "600 persons, risk 30.0%, log odds ratio -0.5" in " ".join(out.split())
    table = pd.read_csv("results/plasmode.csv")
    assert (len(table), set(table.repetitions)) == (2 * 4, {4})
    assert table.target.str.startswith("'=").all()
    assert Path("results/plasmode.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse("results/plasmode.svg").getroot().tag.endswith("svg")
    assert od.load_results("results").study.reference == "beta"

    assert cli(*command)[0] == 0
    for options, message in [
        (["--risk", 5], "risk"),
        (["--persons", 601], "the cohort has 600"),
        (["--observed-treatment"], "at most 300 persons"),
        (["--effect", "beta=1"], "'beta' is not a target"),
        (["--methods", "ipw"], "iptw"),
    ]:
        assert_refused(cli(*command, *options), message)
    Path("results/plasmode.csv").write_text("mine")
    assert_refused(cli(*command), "plasmode.csv was not written by omop-dml")
