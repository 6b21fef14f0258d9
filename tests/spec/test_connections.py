"""Standbys, dropped connections, and Ctrl-C."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
import support as s

import omop_dml as od
from omop_dml.backends import base as backend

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
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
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
    tables, scanning = ("measurement", "observation"), "current_query() ~ 'last_before'"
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


def changing_once(change):
    """A progress function that changes the data between the cohorts and the covariates."""
    changes = iter([change])
    return lambda stage, done, total: stage == "Covariates" and next(changes, lambda: None)()


ADJUSTED = s.study(methods="iptw")


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("statement", "is_seen"),
    [
        ("DELETE FROM observation", False),
        ("TRUNCATE observation", True),
        ("ALTER TABLE observation RENAME TO old; ALTER TABLE staged RENAME TO observation", True),
    ],
)
def test_a_study_is_of_one_moment_on_postgres(postgres, statement, is_seen):
    """It holds no lock meanwhile, or these statements would wait for ever."""
    schema = postgres.load(s.trial(400).tables)
    postgres.execute(f"CREATE TABLE {schema}.staged (LIKE {schema}.observation)")
    script = f"SET search_path = {schema}; DELETE FROM person WHERE person_id < 50; {statement}"
    progress = changing_once(lambda: postgres.execute(script))
    with od.connect(postgres.reader, schema) as cdm:
        before, during, after = (
            od.run_study(cdm, ADJUSTED, progress=one).estimates for one in (None, progress, None)
        )
        open_ones = "SELECT 1 FROM pg_stat_activity WHERE usename = 'reader' AND state <> 'idle'"
        assert not postgres.execute(open_ones)
    assert not before.equals(after)
    pd.testing.assert_frame_equal(during, after if is_seen else before)


def test_files_that_change_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_PAUSES", (0, 0))
    later = s.trial(400, seed=1).tables

    def write(tables):
        for name, rows in tables.items():
            if len(rows):
                rows.to_csv(tmp_path / f"{name}.csv", index=False)

    write(s.trial(300).tables)
    with od.connect(tmp_path) as cdm:
        found = od.run_study(cdm, ADJUSTED, progress=changing_once(lambda: write(later)))
        pd.testing.assert_frame_equal(found.estimates, s.results_of(later, ADJUSTED).estimates)
        with pytest.raises(od.DatabaseError, match="changed while they were being read"):
            od.run_study(cdm, ADJUSTED, progress=lambda *_: write(later))


def test_duckdb_installs_nothing(tmp_path):
    od.write_cdm(tmp_path / "cdm.duckdb", s.trial(20).tables)
    with od.connect(tmp_path / "cdm.duckdb") as cdm:
        setting = sa.func.current_setting("autoinstall_known_extensions")
        assert cdm.fetch_rows(sa.select(setting)) == [(False,)]


@pytest.mark.postgres
def test_row_security_brin_and_missing_rights(postgres):
    schema = postgres.load(s.trial(50).tables)
    postgres.execute(
        f"SET search_path = {schema}; ALTER TABLE observation ENABLE ROW LEVEL SECURITY; "
        "DROP INDEX measurement_person_id_idx; CREATE INDEX ON measurement USING brin (person_id)"
    )
    with od.connect(postgres.reader, schema) as cdm:
        assert cdm.layout.finds_by_person("observation")
        assert not cdm.layout.finds_by_person("measurement")
        notes = od.run_study(cdm, s.study()).notes
        assert any(note.startswith("OBSERVATION: row-level security") for note in notes)
        postgres.execute(f"REVOKE SELECT ON {schema}.measurement FROM reader")
        with pytest.raises(od.DatabaseError, match="Ask for SELECT"):
            od.run_study(cdm, s.study())
        postgres.execute(f"ALTER TABLE {schema}.person DROP COLUMN year_of_birth")
        with pytest.raises(od.DatabaseError) as error:
            od.run_study(cdm, s.study())
        assert "SELECT" not in str(error.value)


@pytest.mark.parametrize("url", ["postgresql://", "postgresql://?service=slow"])
def test_a_service_file_s_timeout(tmp_path, monkeypatch, url):
    (tmp_path / "services").write_text(f"[slow]\nhost={tmp_path}\nconnect_timeout=77\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    if "service" not in url:
        monkeypatch.setenv("PGSERVICE", "slow")
    asked, connect = [], psycopg.connect
    monkeypatch.setattr(psycopg, "connect", lambda **given: asked.append(given) or connect(**given))
    with pytest.raises(od.DatabaseError, match="could not be reached"):
        od.connect(url)
    assert asked[0]["connect_timeout"] == "77"
