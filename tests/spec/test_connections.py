"""Standbys, dropped connections, and Ctrl-C."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import pytest
import support as s

import omop_dml as od
from omop_dml.backends import postgres as backend

SLEEPING = "FROM pg_stat_activity WHERE usename = 'reader' AND wait_event = 'PgSleep'"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def slowed(server, seconds, tables=("death",), when="true"):
    """A schema in which a read of these takes as long as the table `pause` says."""
    schema = server.load(s.trial(100).add(999, died=[5]).tables)
    server.execute(f"CREATE TABLE {schema}.pause AS SELECT {seconds} AS seconds")
    for table in tables:
        server.execute(
            f"SET search_path = {schema}; ALTER TABLE {table} RENAME TO quick_{table}; "
            f"CREATE VIEW {table} AS SELECT * FROM quick_{table} "
            f"WHERE (SELECT pg_sleep(seconds * ({when})::int)::text FROM pause) = ''"
        )
    return schema


def estimates(*address):
    with od.connect(*address) as cdm:
        return od.run_study(cdm, s.study()).estimates


@pytest.mark.postgres
def test_a_query_that_recovery_cancels_is_run_again(postgres, standby):
    schema = slowed(postgres, 60)
    server = standby()
    assert server.execute("SELECT pg_is_in_recovery()") == [(True,)]
    with ThreadPoolExecutor() as pool:
        found = pool.submit(estimates, server.reader, schema)
        until(lambda: server.execute(f"SELECT 1 {SLEEPING}"))
        postgres.execute(f"UPDATE {schema}.pause SET seconds = 0; LOCK {schema}.quick_death")
        pd.testing.assert_frame_equal(found.result(30), estimates(postgres.reader, schema))
    until(lambda: server.execute("SELECT sum(confl_lock) FROM pg_stat_database_conflicts")[0][0])


@pytest.mark.postgres
@pytest.mark.parametrize("drops", [2, 5])
def test_a_dropped_connection_is_made_again_a_few_times(postgres, monkeypatch, drops):
    monkeypatch.setattr(backend, "RETRY_PAUSES", (0,) * len(backend.RETRY_PAUSES))
    schema = slowed(postgres, 60)
    with ThreadPoolExecutor() as pool:
        found = pool.submit(estimates, postgres.reader, schema)
        for left in reversed(range(drops)):
            until(lambda: postgres.execute(f"SELECT 1 {SLEEPING}"))
            postgres.execute(f"UPDATE {schema}.pause SET seconds = {60 * bool(left)}")
            postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) {SLEEPING}")
        if drops == 2:
            pd.testing.assert_frame_equal(found.result(30), estimates(postgres.reader, schema))
        else:
            with pytest.raises(od.DatabaseError, match="Run again when it is back"):
                found.result(30)


@pytest.mark.postgres
def test_a_timeout_is_not_retried(postgres):
    url = f"{postgres.reader}?options=-cstatement_timeout%3D500"
    with pytest.raises(od.DatabaseError, match="Ask for a longer statement_timeout"):
        estimates(url, slowed(postgres, 60))


def started(tmp_path, *arguments):
    (tmp_path / "study.json").write_text(s.study().model_dump_json())
    script = "import signal, sys, omop_dml.cli as c; signal.signal(2, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{script}; sys.exit(c.main())", *arguments]
    return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)


@pytest.mark.postgres
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_the_query_on_the_server(postgres, tmp_path, stop):
    address = "--db", postgres.reader, "--cdm-schema", slowed(postgres, 60)
    process = started(tmp_path, "run", "study.json", *address, "--out", "results")
    until(lambda: postgres.execute(f"SELECT 1 {SLEEPING}"))
    process.send_signal(stop)
    assert (process.communicate(timeout=20)[1], process.returncode) == (
        "omop-dml: interrupted.\n",
        130,
    )
    assert not postgres.execute(f"SELECT 1 {SLEEPING}")
    assert [path.name for path in tmp_path.iterdir()] == ["study.json"]


@pytest.mark.postgres
def test_ctrl_c_cancels_both_scans_for_covariates(postgres, tmp_path):
    tables, scanning = ("measurement", "observation"), "current_query() ~ 'client_cohort'"
    schema = slowed(postgres, 60, tables, scanning)
    address = "--db", postgres.reader, "--cdm-schema", schema
    process = started(tmp_path, "run", "study.json", *address, "--out", "results")
    until(lambda: len(postgres.execute(f"SELECT 1 {SLEEPING}")) == 2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[1] == "omop-dml: interrupted.\n"
    assert not postgres.execute(f"SELECT 1 {SLEEPING}")


@pytest.mark.postgres
def test_a_role_that_may_have_one_connection(postgres):
    schema = slowed(postgres, 0)
    postgres.execute("CREATE ROLE single LOGIN CONNECTION LIMIT 1 IN ROLE reader")
    found = estimates(postgres.url("single"), schema)
    pd.testing.assert_frame_equal(found, estimates(postgres.reader, schema))


@pytest.mark.parametrize("cohorts", [1, 3])
def test_ctrl_c_stops_duckdb(tmp_path, cohorts):
    od.write_cdm(tmp_path / "cdm.duckdb", s.trial(20).tables)
    with duckdb.connect(tmp_path / "cdm.duckdb") as connection:
        connection.execute(
            "ALTER TABLE condition_occurrence RENAME TO quick; CREATE VIEW condition_occurrence AS "
            "FROM quick UNION ALL SELECT quick.* FROM quick, range(10000000000000) "
            "WHERE hash(range + person_id) = 1"
        )
    (tmp_path / "cough.yaml").write_text(f"concepts: [{s.COUGH}]")
    options = "--db", "cdm.duckdb", "--out", "new/rows.csv"
    process = started(tmp_path, "cohort", *["cough.yaml"] * cohorts, *options)
    until((tmp_path / "new").exists)
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    try:
        error = process.communicate(timeout=20)[1]
        assert error == "omop-dml: interrupted.\n", error
    finally:
        process.kill()


def test_a_server_that_is_not_there(cli, tmp_path):
    (tmp_path / "study.json").write_text(s.study().model_dump_json())
    result = cli("check", "study.json", "--db", f"postgresql://me:sesame@/omop?host={tmp_path}")
    s.assert_refused(result, "Postgres could not be reached")
    assert "sesame" not in result[2]
