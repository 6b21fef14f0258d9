import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import duckdb
import psycopg
import pytest
from support import ROOT

import omop_dml as od
from omop_dml.cli import main


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """Public databases and answer keys, which are not part of this repository."""
    folder = Path(os.environ.get("OMOP_DML_SHARED", ROOT.parent / "shared"))
    if not (folder / "keys").is_dir():
        unavailable("the answer keys are absent; OMOP_DML_SHARED names their folder")
    return folder


@pytest.fixture
def browse(tmp_path):
    """Opens a page in headless Chromium with no network; gives what it then holds."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        unavailable("Chromium is not on PATH")
    quiet = "gpu quic background-networking component-update sync"
    line = [found, "--headless", "--no-first-run", *(f"--disable-{x}" for x in quiet.split())]
    line += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    line += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def open_page(path, *options):
        command = [*line, *options, "--dump-dom", Path(path).resolve().as_uri()]
        return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()

    return open_page


READER = """
    CREATE ROLE reader LOGIN PASSWORD 'open-sesame';
    REVOKE ALL ON DATABASE postgres FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
    GRANT CONNECT ON DATABASE postgres TO reader;
    ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader
"""


class Postgres:
    """A server of our own, on a private socket. `reader` has SELECT and nothing else."""

    def __init__(self, socket_folder):
        self.host = quote(str(socket_folder), safe="")
        self.owner, self.reader = self.url("postgres"), self.url("reader:open-sesame")
        self.schemas = (f"cdm_{k}" for k in itertools.count())

    def url(self, user):
        return f"postgresql://{user}@{self.host}/postgres"

    def execute(self, statement):
        with psycopg.connect(self.owner) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def load(self, tables):
        schema = next(self.schemas)
        od.write_cdm(self.owner, tables, schema)
        return schema


@contextmanager
def server_folder():
    """A private folder, and a function that runs Postgres's programs on the data in it."""
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    if not found:
        unavailable("Postgres is not installed: pg_ctl is not on PATH")
    # Postgres refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(found).resolve().parent / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        try:
            yield folder, run
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def start(folder, run, settings=""):
    run(
        "pg_ctl",
        "start",
        "-l",
        f"{folder}/log",
        "-o",
        f"-k {folder} -c listen_addresses= -F {settings}",
    )


@pytest.fixture(scope="session")
def postgres():
    with server_folder() as (folder, run):
        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = "local all reader scram-sha-256\nlocal all,replication postgres trust\n"
        Path(folder, "data/pg_hba.conf").write_text(rules)
        start(folder, run)
        server = Postgres(folder)
        server.execute(READER)
        yield server


@pytest.fixture
def standby(postgres):
    """Makes a hot standby of it, which cancels at once any query that is in recovery's way."""
    with ExitStack() as stack:

        def make():
            folder, run = stack.enter_context(server_folder())
            run("pg_basebackup", "-d", postgres.owner, "-R", "-c", "fast", "--no-sync")
            start(folder, run, "-c max_standby_streaming_delay=0")
            return Postgres(folder)

        yield make


@pytest.fixture(params=["duckdb", pytest.param("postgres", marks=pytest.mark.postgres)])
def engine(request):
    return request.param


@pytest.fixture
def database(engine, request, tmp_path):
    """Loads tables into each engine in turn, and opens them as a user who may only read."""
    opened = []

    def load(tables):
        tables = getattr(tables, "tables", tables)
        if engine == "postgres":
            server = request.getfixturevalue("postgres")
            opened.append(od.connect(server.reader, server.load(tables)))
        else:
            path = tmp_path / f"cdm_{len(opened)}.duckdb"
            od.write_cdm(path, tables)
            opened.append(od.connect(path))
        return opened[-1]

    yield load
    for cdm in opened:
        cdm.close()


@pytest.fixture
def altered(engine, request, tmp_path):
    """As `database`, after the owner has run a statement."""

    def load(tables, statement):
        tables = getattr(tables, "tables", tables)
        if engine == "postgres":
            server = request.getfixturevalue("postgres")
            schema = server.load(tables)
            server.execute(f"SET search_path = {schema}; {statement}")
            return od.connect(server.reader, schema)
        od.write_cdm(tmp_path / "cdm.duckdb", tables)
        with duckdb.connect(tmp_path / "cdm.duckdb") as connection:
            connection.execute(statement)
        return od.connect(tmp_path / "cdm.duckdb")

    return load


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder; gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMOP_DML_DB", raising=False)

    def run(*arguments):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
