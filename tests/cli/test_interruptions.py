"""Runs that are killed, or that fill the disk."""

import filecmp
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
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
    if (child := os.fork()) == 0:
        left = iter(range(moves, -99, -1))

        def dying(*paths):
            if next(left) == 0:
                os.kill(os.getpid(), stop)
            replace(*paths)

        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.replace = dying
            od.save_results(stored[1], folder)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    s.assert_same_tables(od.load_results(folder), stored[1])
    for path in (s.FIXTURES / "results-format-1").iterdir():  # none stands beside a new file
        assert not (folder / path.name).exists() or not filecmp.cmp(path, folder / path.name, False)
    if stop == signal.SIGINT:
        assert {path.name for path in folder.iterdir()} == {*files.RESULT_FILES, "manifest.json"}
    od.save_results(stored[0], folder)
    assert od.load_results(folder).estimates.equals(stored[0].estimates)


def test_runs_that_write_to_one_folder_at_once(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render_report", lambda results, **_: results.package_version)
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: time.sleep(0.005) or replace(*paths))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda results: od.save_results(results, tmp_path), stored * 3))
    found = od.load_results(tmp_path)
    assert any(found.estimates.equals(results.estimates) for results in stored)
    assert (tmp_path / "report.html").read_text() == found.package_version


def test_an_export_that_stops_leaves_no_page_of_another_zip(stored, tmp_path, monkeypatch):
    path, replace = tmp_path / "a.zip", os.replace
    od.save_bundle(od.make_bundle(stored[1], "A"), path)

    def dying(source, target):
        replace(source, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", dying)
        od.save_bundle(od.make_bundle(stored[1], "A", min_count=20), path)
    assert od.load_bundle(path).min_count == 20 and list(tmp_path.iterdir()) == [path]


def test_a_plot_that_fails_loses_no_table(stored, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(page, "render_report", lambda *_, **__: 1 / 0)
    od.save_results(stored[1], tmp_path)
    s.assert_same_tables(od.load_results(tmp_path), stored[1])
    assert "report.html could not be drawn (ZeroDivisionError" in caplog.text


def command(tmp_path, *arguments, before="true", **variables):
    line = shlex.join([sys.executable, "-m", "omop_dml", *arguments])
    options = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True, "text": True}
    return subprocess.run(["sh", "-c", f"{before}; {line}"], timeout=120, **options)


def test_a_notebook_s_plotting_settings_have_no_say(tmp_path):
    shutil.copytree(s.FIXTURES / "results-format-3", tmp_path / "results")
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\n")
    done = command(tmp_path, "manuscript", "results", "--out", "paper", MPLBACKEND="inline")
    assert (done.returncode, done.stderr) == (0, "")
    assert list((tmp_path / "paper").glob("*.svg"))


def test_too_little_address_space_is_refused(tmp_path):
    done = command(tmp_path, "demo", "--out", "demo", before="ulimit -v 1000000")
    s.assert_refused((done.returncode, done.stdout, done.stderr), "ulimit -v allows 1,000,000 kB")


def test_names_cannot_command_the_terminal(cli):
    concepts = s.VOCABULARY["concept"].replace("Bleed", "Bleed\x1b]0;x\x07\x9b2J\r")
    od.write_cdm("cdm.duckdb", s.trial(20).tables | {"concept": concepts})
    Path("s.json").write_text(s.study(outcomes={"o\x1b[2J": {"concepts": 29}}).model_dump_json())
    for line in "concepts bleed", "check s.json", "run s.json --out results":
        code, *streams = cli(*line.split(), "--db", "cdm.duckdb")
        assert code == 0 and "Bleed" in (text := "".join(streams))
        assert text.replace("\n", "").isprintable()


def test_many_notes_go_to_a_file(cli):
    od.write_cdm("cdm.duckdb", s.trial(20).tables)
    Path("s.json").write_text(s.study(negative_controls=range(900, 940)).model_dump_json())
    error = cli("run", "s.json", "--db", "cdm.duckdb", "--out", "results")[2]
    assert error.count("is not used") == 1 and "39 more like this, in results/" in error
    assert Path("results/omop-dml-notes.txt").read_text().count("is not used") == 40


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
