"""DuckDB: a database file, or views on a folder of files."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from omop_dml.backends.base import CatalogRow, Cdm, dtypes, explained
from omop_dml.backends.ddl import create_table
from omop_dml.backends.files import create_views
from omop_dml.cdm.dialects import dialect
from omop_dml.errors import DatabaseError
from omop_dml.queries.vocabulary import Query

_DIALECT = dialect("duckdb", "numeric_dollar")
_quoted = _DIALECT.identifier_preparer.quote_identifier
_CATALOG = """
    SELECT table_catalog, table_schema, table_name, column_name, data_type
    FROM information_schema.columns WHERE table_catalog = current_database()
"""
_SESSION = "SET enable_progress_bar = false; SET SESSION TimeZone = 'UTC'"  # not this machine's
_explained = partial(explained, "DuckDB", duckdb.Error)


def _open(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    remedy = "Check that it is a DuckDB file, and close any program that has it open."
    with _explained(f"open {path}", remedy):
        return duckdb.connect(path, read_only=read_only)


class DuckDBCdm(Cdm):
    thread_safe = True

    def __init__(self, path: Path, cdm_schema: str | None, vocabulary_schema: str | None) -> None:
        # Readable by this user alone: for unzipped tables, and what queries on files spill.
        self._scratch = TemporaryDirectory(prefix="omop-dml-")
        files = path.is_dir() or path.suffix.lower() == ".zip"
        self._path, self._files = path, files
        self._connection = duckdb.connect() if files else _open(path, read_only=True)
        try:
            with _explained(f"read {path}", "Mend or export that table again."):
                self._connection.execute(_SESSION)
                if files:
                    self._connection.execute("SET temp_directory = ?", [self._scratch.name])
            self.find_tables("main", cdm_schema, vocabulary_schema)
        except BaseException:
            self.close()
            raise

    def catalog(self, tables: Mapping[str, list[str]]) -> list[CatalogRow]:
        with _explained(f"read {self._path}", "Mend or export that table again."):
            if self._files:
                create_views(self._connection, self._path, Path(self._scratch.name), tables)
            return [
                CatalogRow(schema, f"{_quoted(database)}.{_quoted(schema)}", *column)
                for database, schema, *column in self._connection.execute(_CATALOG).fetchall()
            ]

    def fetch(self, query: Query) -> pd.DataFrame:
        return self._run(query, lambda result: result.df()).astype(dtypes(query))

    def fetch_rows(self, query: Query) -> list[Any]:
        return list(self._run(query, lambda result: result.fetchall()))

    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        columns = self._run(query, lambda result: result.fetchnumpy())
        return [values.astype(np.int64, casting="safe", copy=False) for values in columns.values()]

    def _run(self, query: Query, collect: Callable[[Any], Any]) -> Any:
        compiled: Any = query.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        values = compiled.params
        with (
            _explained("run a query", "Mend that value, line or column."),
            self._connection.cursor() as own,
        ):
            own.execute(_SESSION)
            for name, table in compiled.client_tables.items():
                own.register(name, pd.DataFrame(table.arrays))
            parameters = [values[name] for name in compiled.positiontup]
            return collect(own.execute(compiled.string, parameters))

    def close(self) -> None:
        self._connection.close()
        self._scratch.cleanup()


def write_tables(path: Path, tables: Mapping[str, pd.DataFrame], schema: str | None) -> None:
    """Create the tables in a new or empty database, all of them or none."""
    existed = path.exists()
    if existed:
        with _open(path, read_only=True) as connection:
            if connection.execute(_CATALOG).fetchall():
                raise DatabaseError(f"{path} already holds tables. Name a new file.")
    schema = _quoted(schema or "main")
    try:
        with _open(path, read_only=False) as connection, _explained("write", "Check the disk."):
            [(database,)] = connection.execute("SELECT current_database()").fetchall()
            schema = f"{_quoted(database)}.{schema}"
            connection.execute("SET enable_progress_bar = false; BEGIN")
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            for name, frame in tables.items():
                connection.register("frame", frame)
                connection.execute(create_table(schema, name, _DIALECT))
                connection.execute(f"INSERT INTO {schema}.{name} BY NAME SELECT * FROM frame")
            connection.execute("COMMIT")
    except BaseException:
        if not existed:
            path.unlink(missing_ok=True)
        raise


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """Timestamps are written as the dates that they are."""
    columns = [
        f"CAST({name} AS DATE) AS {name}" if values.dtype.kind == "M" else name
        for name, values in frame.items()
    ]
    with duckdb.connect() as connection, _explained("write", "Check the disk."):
        connection.from_df(frame).project(", ".join(columns)).write_parquet(str(path))
