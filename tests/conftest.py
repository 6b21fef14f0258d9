import gc
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pytest
from servers import READER, Postgres, Spark, server_folder, start, unavailable
from support import ENGINES, ROOT

import omop_dml as od
from omop_dml.cli import main


def pytest_collection_finish():
    """What is imported by now lives on, and need not be searched for garbage again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared():
    """Public databases and answer keys, which are not part of this repository."""
    folder = Path(os.environ.get("OMOP_DML_SHARED", ROOT.parent / "shared"))
    if not (folder / "keys").is_dir():
        pytest.skip("the answer keys are absent; OMOP_DML_SHARED names their folder")
    return folder


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, with no network."""
    from playwright.sync_api import sync_playwright  # which the tests of Spark do without

    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        unavailable("Chromium is not on PATH")
    with sync_playwright() as driver:
        options = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=found, args=options)


@pytest.fixture
def visit(browser):
    """Opens a page. Its script must raise nothing."""
    errors = []

    def open_page(path, **options):
        page = stack.enter_context(browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path(path).resolve().as_uri())
        return page

    with ExitStack() as stack:
        yield open_page
    assert errors == []


@pytest.fixture(scope="session")
def postgres():
    with server_folder() as (folder, run):
        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = "local all reader scram-sha-256\nlocal all,replication postgres,single trust\n"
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


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    server = Spark(tmp_path_factory.mktemp("spark"))
    yield server
    server.session.stop()


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(params=ENGINES[:2])
def writable_engine(request):
    return request.param


@pytest.fixture
def database(engine, request, tmp_path):
    """Loads tables into each engine in turn, and opens them as a user who may only read. Before
    that, their owner may run a statement.
    """
    opened = []

    def load(tables, statement=""):
        tables = getattr(tables, "tables", tables)
        if engine == "postgres":
            server = request.getfixturevalue("postgres")
            address = server.reader, server.load(tables)
            server.execute(f"SET search_path = {address[1]}; {statement}")
        else:
            address = [tmp_path / f"cdm_{len(opened)}.duckdb"]
            od.write_cdm(*address, tables)
            if statement:
                with duckdb.connect(*address) as connection:
                    connection.execute(statement)
        if engine == "spark":
            server = request.getfixturevalue("spark")
            address = server.session, server.copy(*address)
        opened.append(od.connect(*address))
        return opened[-1]

    yield load
    for cdm in opened:
        cdm.close()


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
