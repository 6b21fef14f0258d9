"""Checkpoints, saved data, threads and clusters. None of them may change a number."""

import io
import socket
import stat
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support as s
from support import assert_refused

import omop_dml as od
from omop_dml import array_archive
from omop_dml.backends.duckdb import DuckDBCdm
from omop_dml.study import run

PERSONS, FIRST_ID = 613, 987_650_000
STUDY = s.study(
    outcomes={
        "bleed": {"concepts": s.BLEED},
        "rash": {"concepts": s.RASH},
        "nobody has it": {"concepts": s.SURGERY},
    },
    methods=["offset_dml", "cox_matched"],
    analyses={"one year": {}, "older": {"population": {"min_age": 40}}},
    subgroups={"coughs": {"history": {"concepts": s.COUGH}}},
)
N_PIECES = 2 * 3  # analyses and outcomes


def tables(seed=0):
    return {
        name: rows.assign(person_id=rows.person_id + FIRST_ID) if "person_id" in rows else rows
        for name, rows in s.trial(PERSONS, seed).tables.items()
    }


@pytest.fixture(scope="module")
def expected():
    return s.results_of(tables(), STUDY)


@pytest.fixture
def files(cli):
    od.write_cdm("cdm.duckdb", tables())
    od.pack_study(STUDY, "study.yaml")


RUN = "run", "study.yaml", "--db", "cdm.duckdb", "--out", "results"


@pytest.fixture
def interrupted(cli, files, monkeypatch):
    """A run that Ctrl-C stopped after four fits."""
    left, real = iter(range(4)), run.fit_outcome

    def fit(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(run, "fit_outcome", fit)
        assert cli(*RUN, "--jobs", 1)[0] == 130
    kept = sorted(Path("results").glob(".omop-dml-checkpoint-*/*"))
    assert len(kept) == 4
    return kept


def test_an_interrupted_study_goes_on(cli, interrupted, expected, monkeypatch):
    interrupted[0].write_bytes(interrupted[0].read_bytes()[:-50])  # as after a power cut
    fits = s.spy(monkeypatch, run, "fit_outcome")
    code, _, err = cli(*RUN)
    assert (code, len(fits)) == (0, N_PIECES - 3)
    assert "3 of 6 tasks were finished by an earlier run" in err
    s.assert_same_tables(od.load_results("results"), expected)
    assert not list(Path("results").glob(".*"))


@pytest.mark.parametrize("change", ["an outcome's day", "a covariate", "a setting"])
def test_other_data_or_settings_start_again(cli, interrupted, monkeypatch, change):
    changed, study = tables(), STUDY
    if change == "a setting":
        study = STUDY.model_copy(update={"seed": 1})
    elif change == "a covariate":
        changed["device_exposure"] = changed["device_exposure"][1:]
    else:
        rows = changed["condition_occurrence"]
        first_bleed = (rows.condition_concept_id == s.BLEED).idxmax()
        rows.loc[first_bleed, "condition_start_date"] += pd.Timedelta(days=1)
    Path("cdm.duckdb").unlink()
    od.write_cdm("cdm.duckdb", changed)
    od.pack_study(study, "study.yaml", overwrite=True)
    fits = s.spy(monkeypatch, run, "fit_outcome")
    assert (cli(*RUN)[0], len(fits)) == (0, N_PIECES)


def arrays_and_text(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    arrays = [np.load(io.BytesIO(files.pop(name))) for name in list(files) if name.endswith(".npy")]
    return arrays, b"".join(files.values()).decode()


def has_an_id(path):
    arrays, text = arrays_and_text(path)
    numbers = np.concatenate([[], *(a.ravel() for a in arrays if a.dtype.kind in "if")])
    return str(FIRST_ID)[:6] in text or np.isin(numbers, FIRST_ID + np.arange(PERSONS)).any()


def test_a_checkpoint_holds_nothing_but_rows_of_the_results(interrupted, expected):
    for path in interrupted:
        assert not has_an_id(path)
        for task in array_archive.read(path, list[run.TaskResult]):
            for name, rows in task.tables.items():
                assert len(rows.merge(getattr(expected, name)).drop_duplicates()) == len(rows)
            assert all(x is None or np.isscalar(x) for row in task.rows for x in vars(row).values())


def test_saved_data_need_no_database(cli, files, expected):
    assert cli("extract", "study.yaml", "--db", "cdm.duckdb", "--out", "data.zip")[0] == 0
    assert cli(*RUN, "--save-data", "again.zip")[0] == 0
    Path("cdm.duckdb").unlink()
    for name in "data.zip", "again.zip":
        assert stat.S_IMODE(Path(name).stat().st_mode) == 0o600
        assert not has_an_id(name)
        assert cli("run", "study.yaml", "--data", name, "--out", "fitted")[0] == 0
        s.assert_same_tables(od.load_results("fitted"), expected)
        assert od.load_results("fitted").notes == expected.notes
    assert (
        cli("plasmode", "study.yaml", "--data", "data.zip", "--out", "p", "--repetitions", 2)[0]
        == 0
    )


def test_nothing_about_a_person_is_saved_unasked(cli, files):
    assert cli(*RUN)[0] == 0
    others = {path.name for path in Path("results").iterdir() if path.suffix != ".csv"}
    assert others == {
        *("manifest.json", "report.html", "omop-dml-notes.txt"),
        *("balance.parquet", "method_incidence.parquet"),
    }
    assert {path.name for path in Path().iterdir()} == {"cdm.duckdb", "study.yaml", "results"}


def test_saved_data_serve_other_methods_and_no_other_window(cli, files):
    cli("extract", "study.yaml", "--db", "cdm.duckdb", "--out", "data.zip")
    other = STUDY.model_copy(update={"methods": ["aipw"], "analyses": {}})
    fitted = od.fit_study(od.load_study_data("data.zip"), other)
    s.assert_same_tables(fitted, s.results_of(tables(), other))

    od.pack_study(STUDY.model_copy(update={"follow_up": {"start_day": 9}}), "late.yaml")
    from_data = "--out", "results", "--data"
    assert_refused(
        cli("run", "late.yaml", *from_data, "data.zip"), "follow_up.start_day (9, not 1)"
    )
    Path("cut.zip").write_bytes(Path("data.zip").read_bytes()[:-99])
    for name in "cut.zip", "absent.zip", "study.yaml", s.FIXTURES / "bundle-format-2.zip":
        assert_refused(cli("run", "study.yaml", *from_data, name), Path(name).name)
    assert_refused(cli(*RUN, "--save-data", "cdm.duckdb"), "cdm.duckdb")
    assert_refused(cli(*RUN, "--data", "data.zip"), "--db")
    assert_refused(cli(*RUN, "--save-data", "results/estimates.csv"), "The results need the name")
    again = "data.zip", "--save-data", "data.zip"
    assert_refused(cli("run", "study.yaml", *from_data, *again), "saved already")


def test_saved_data_serve_each_analysis_alone(database):
    study = STUDY.model_copy(
        update={
            "reference": None,
            "comparisons": [
                {"target": "alpha", "comparator": "beta", "population": {"max_age": 70}}
            ],
            "outcomes": {"bleed": {"concepts": s.BLEED, "follow_up": {"horizon_days": 200}}},
            "analyses": STUDY.analyses | {"late": {"follow_up": {"start_day": 30}}},
        }
    )
    data = od.extract_study(database(tables()), study)
    together = od.fit_study(data)
    for name, changes in study.analyses.items():
        alone = od.fit_study(data, study.model_copy(update={"analyses": {name: changes}}))
        s.assert_same_tables(together, alone, analysis=name)


@pytest.mark.parametrize("command", ["run", "plasmode --repetitions 4", "extract", "check"])
def test_jobs_limits_every_pool(cli, files, monkeypatch, command):
    started, limits, real = s.spy(monkeypatch, threading.Thread, "start"), set(), DuckDBCdm._run

    def query(cdm, *arguments):
        with cdm._workspace.connection.cursor() as cursor:
            limits.update(*cursor.sql("SELECT current_setting('threads')").fetchall())
        return real(cdm, *arguments)

    monkeypatch.setattr(DuckDBCdm, "_run", query)
    out = ["--out", "out"] * (command != "check")
    assert cli(*command.split(), "study.yaml", "--db", "cdm.duckdb", "--jobs", 1, *out)[0] == 0
    assert (started, limits) == ([], {1})


@pytest.fixture(scope="module")
def scheduler():
    """The address of a cluster whose workers are processes of their own."""
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address, cluster


@pytest.mark.dask
def test_a_cluster_gives_equal_results(cli, files, expected, scheduler):
    address, cluster = scheduler
    assert cli(*RUN, "--scheduler", address)[0] == 0
    s.assert_same_tables(od.load_results("results"), expected)
    assert "no_events" in set(expected.estimates.status)
    assert cluster.scheduler.n_tasks > N_PIECES
    with cluster.get_client() as client:
        assert not any(client.has_what().values())  # the data have left the workers

    plasmode = "plasmode", "study.yaml", "--db", "cdm.duckdb", "--repetitions", 6, "--out"
    assert cli(*plasmode, "here")[0] == cli(*plasmode, "there", "--scheduler", address)[0] == 0
    assert Path("here/plasmode.csv").read_text() == Path("there/plasmode.csv").read_text()


@pytest.mark.dask
def test_a_cluster_fits_an_empty_arm_and_a_measured_value(scheduler, tmp_path):
    study = od.load_study(s.EXAMPLE_STUDY)
    value = {"systolic": {"concepts": [3004249], "value": {"unit": 8876}}}
    study = study.model_copy(update={"outcomes": study.outcomes | value})
    for persons in 8, 800:
        od.write_cdm(tmp_path / f"{persons}.duckdb", od.make_hospital(persons).tables)
        with od.connect(tmp_path / f"{persons}.duckdb") as cdm:
            data = od.extract_study(cdm, study)
        s.assert_same_tables(od.fit_study(data, scheduler=scheduler[0]), od.fit_study(data))


@pytest.mark.dask
def test_a_cluster_that_is_not_there(cli, files, monkeypatch):
    monkeypatch.setattr("omop_dml.study.cluster.TIMEOUT", 0.2)
    with socket.socket() as ours:  # it is bound, and does not listen
        ours.bind(("127.0.0.1", 0))
        port = ours.getsockname()[1]
        for address in f"tcp://127.0.0.1:{port}", "nonsense://x":
            assert_refused(cli(*RUN, "--scheduler", address), "No Dask scheduler answers")
    script = "import sys; sys.modules['distributed'] = None; import omop_dml.cli as c; c.start()"
    line = [sys.executable, "-c", script, *RUN, "--scheduler", f"tcp://127.0.0.1:{port}"]
    assert "pip install '.[dask]'" in subprocess.run(line, capture_output=True, text=True).stderr
