"""Runs that are killed, or that fill the disk."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import support as s

import omop_dml as od
from omop_dml.report import files, page


@pytest.fixture(scope="module")
def stored():
    return [od.load_results(s.FIXTURES / f"results-format-{version}") for version in (1, 3)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("moves", [0, 1, 7, len(files.RESULT_FILES) + 1])
def test_a_run_that_is_killed_while_it_replaces_results(stored, tmp_path, monkeypatch, stop, moves):
    monkeypatch.setattr(page, "render_report", lambda *_, **__: "")
    folder, replace = (
        shutil.copytree(s.FIXTURES / "results-format-1", tmp_path / "results"),
        os.replace,
    )
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    if (child := os.fork()) == 0:
        left = iter(range(moves, -99, -1))

        def dying(*paths):
            replace(*paths)
            if next(left) == 0 or Path(paths[1]).name == "manifest.json":
                os.replace = replace
                os.kill(os.getpid(), stop)

        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.replace = dying
            od.save_results(stored[1], folder)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert od.load_results(folder).estimates.equals(stored[0].estimates)
    if stop == signal.SIGINT:
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    od.save_results(stored[1], folder)
    assert od.load_results(folder).estimates.equals(stored[1].estimates)


def test_a_rerun_reads_the_data_again(cli):
    Path("study.json").write_text(s.study().model_dump_json())
    for persons in 100, 120:
        Path("cdm.duckdb").unlink(missing_ok=True)
        od.write_cdm("cdm.duckdb", s.trial(persons).tables)
        assert cli("run", "study.json", "--db", "cdm.duckdb", "--out", "results")[0] == 0
        row = od.load_results("results").estimates.iloc[0]
        assert row.target_subjects + row.comparator_subjects == persons


@pytest.mark.parametrize(
    "command",
    [
        "report results",
        "export results --site A --out a.zip",
        "synth --persons 300 --db new.duckdb",
        "cohort cough.yaml --db cdm.duckdb --out rows.parquet",
    ],
)
def test_a_disk_that_takes_no_more(cli, command):
    shutil.copytree(s.FIXTURES / "results-format-3", "results")
    od.write_cdm("cdm.duckdb", s.trial(300).tables)
    Path("cough.yaml").write_text(f"concepts: [{s.COUGH}]")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1]))
    try:
        result = cli(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    s.assert_refused(result, "space")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["study.yaml", "study.json"])
def test_a_concept_that_the_database_lacks_is_given_its_line(cli, name):
    od.write_cdm("cdm.duckdb", s.trial(20).tables)
    od.pack_study(s.study(outcomes={"a": {"concepts": 22}, "b.c": {"concepts": 999}}), name)
    line = next(k for k, text in enumerate(Path(name).read_text().splitlines(), 1) if "b.c" in text)
    s.assert_refused(
        cli("check", name, "--db", "cdm.duckdb"), f"{name}, line {line}: outcomes.b.c: 999"
    )
