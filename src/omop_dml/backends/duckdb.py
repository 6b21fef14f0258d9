"""DuckDB: a database file, or views on a folder of files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from omop_dml.backends.base import CatalogRow, Cdm, dtypes, explained
from omop_dml.cdm.dialects.duckdb import CATALOG, SESSION, DuckDB
from omop_dml.ingest.files import create_views, table_files
from omop_dml.ingest.text import literal
from omop_dml.queries.vocabulary import Query

_DIALECT = DuckDB.make_dialect("numeric_dollar")
_quoted = _DIALECT.identifier_preparer.quote_identifier
MEMORY = _quoted("memory")
_explained = partial(explained, "DuckDB", duckdb.Error)


class Workspace:
    """An empty database, with a folder for unzipped tables and for what queries spill. That holds
    records of persons, so only this user may read it.
    """

    def __init__(self, threads: int | None = None) -> None:
        self._folder = TemporaryDirectory(prefix="omop-dml-")
        self.scratch = Path(self._folder.name)
        config: dict[str, Any] = {"temp_directory": str(self.scratch / "spill")}
        config["autoinstall_known_extensions"] = False  # nothing is ever fetched
        self.connection = duckdb.connect(config=config | ({"threads": threads} if threads else {}))
        self.connection.execute(SESSION)

    def attach(self, path: Path, read_only: bool, name: str = "") -> str:
        """Gives the database's quoted name. That is its file's by default, which views may use."""
        remedy = "Check that it is a DuckDB file, and close any program that has it open."
        listed = "SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL"
        options = f"{name and f'AS {name}'} (TYPE duckdb{', READ_ONLY' if read_only else ''})"
        with _explained(f"open {path}", remedy):
            self.connection.execute(f"ATTACH {literal(str(path.resolve()))} {options}")
            return _quoted(self.connection.execute(listed).fetchall()[0][0])

    def catalog(self, database: str) -> list[CatalogRow]:
        return [
            CatalogRow(schema, f"{database}.{_quoted(schema)}", *column)
            for owner, schema, *column in self.connection.execute(CATALOG).fetchall()
            if _quoted(owner) == database
        ]

    def close(self) -> None:
        self.connection.close()
        self._folder.cleanup()


class DuckDBCdm(Cdm):
    def __init__(self, path: Path, *wanted: Any, threads: int | None = None) -> None:
        self._path, self._files = path, path.is_dir() or path.suffix.lower() == ".zip"
        self._wanted, self.threads = wanted, threads
        self._running = set[duckdb.DuckDBPyConnection]()
        self._open()

    def _open(self) -> None:
        self._opened_at: object = None
        state, self._workspace = self._state(), Workspace(self.threads)
        try:
            self._database = MEMORY if self._files else self._workspace.attach(self._path, True)
            self.find_tables("main", *self._wanted)
        except BaseException:
            self.close()
            raise
        self._opened_at = state

    @contextmanager
    def _one_moment(self) -> Iterator[None]:
        with super()._one_moment():
            if self._state() != self._opened_at:  # a table may have gained or lost a part
                self.close()
                self._open()
            yield

    def _state(self) -> object:
        paths = table_files(self._path) if self._path.is_dir() else [self._path]
        found = {}
        for path in paths:
            with suppress(FileNotFoundError):
                status = path.stat()
                found[path] = status.st_ino, status.st_size, status.st_mtime_ns
        return found

    def catalog(self, tables: Mapping[str, list[str]], named: Sequence[str]) -> list[CatalogRow]:
        workspace = self._workspace
        with _explained(f"read {self._path}", "Mend or export that table again."):
            if self._files:
                create_views(workspace.connection, [self._path], workspace.scratch, tables)
            return workspace.catalog(self._database)

    def fetch(self, query: Query) -> pd.DataFrame:
        return self._run(query, lambda result: result.df()).astype(dtypes(query))

    def fetch_rows(self, query: Query) -> list[Any]:
        return list(self._run(query, lambda result: result.fetchall()))

    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        columns = self._run(query, lambda result: result.fetchnumpy())
        return [values.astype(np.int64, casting="safe", copy=False) for values in columns.values()]

    def _run(self, query: Query, collect: Callable[[Any], Any]) -> Any:
        with (
            _explained("run a query", "Mend that value, line or column."),
            self._workspace.connection.cursor() as own,
        ):
            self._running.add(own)
            try:
                own.execute(f"{SESSION}; USE {self._database}")
                return collect(own.execute(*statement(query, own)))
            finally:
                own.interrupt()  # after Ctrl-C, its threads would go on
                self._running.discard(own)

    def limit_threads(self, threads: int | None) -> None:
        super().limit_threads(threads)
        setting = f"SET threads = {int(threads)}" if threads else "RESET threads"
        with suppress(duckdb.ConnectionException):  # it could not be opened again, and says why
            self._workspace.connection.execute(setting)

    def interrupt(self) -> None:
        for connection in list(self._running):
            with suppress(duckdb.ConnectionException):  # it has just finished
                connection.interrupt()

    def close(self) -> None:
        self._workspace.close()


def statement(query: Query, connection: duckdb.DuckDBPyConnection) -> tuple[str, list[Any]]:
    """Its text and parameters. The connection is given the tables that go with it."""
    compiled: Any = query.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
    for name, table in compiled.client_tables.items():
        connection.register(name, pd.DataFrame(table.arrays))
    values = compiled.params
    return compiled.string, [values[name] for name in compiled.positiontup]


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """Timestamps are written as the dates that they are."""
    columns = [
        f"CAST({name} AS DATE) AS {name}" if values.dtype.kind == "M" else name
        for name, values in frame.items()
    ]
    with closing(Workspace()) as workspace, _explained("write", "Check the disk."):
        workspace.connection.from_df(frame).project(", ".join(columns)).write_parquet(
            str(path), compression="zstd"
        )


def read_parquet(content: bytes) -> pd.DataFrame:
    """From a file's bytes, as DuckDB would take brackets in its path for a pattern."""
    with closing(Workspace()) as workspace, _explained("read", "Run the study again."):
        (path := workspace.scratch / "table.parquet").write_bytes(content)
        return workspace.connection.read_parquet(str(path)).df()
