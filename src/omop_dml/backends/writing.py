"""Making a new database, from DataFrames or from files. All its tables are written, or none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import sqlalchemy as sa

from omop_dml.atomic_write import staged_file
from omop_dml.backends.base import explained, stored_table
from omop_dml.backends.duckdb import MEMORY, Workspace, statement
from omop_dml.cdm.dialects import Postgres
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import OTHER_TABLES, TABLES, VOCABULARY_TABLES, column_type
from omop_dml.errors import DatabaseError
from omop_dml.ingest.files import create_views
from omop_dml.ingest.text import literal

_DIALECT = Postgres.make_dialect()
_quoted = _DIALECT.identifier_preparer.quote_identifier
_explained = partial(explained, "DuckDB", duckdb.Error)
_MEND = "Mend that value, line or column. Nothing was written."


class NewTable(NamedTuple):
    name: str
    schema: str | None
    columns: Sequence[str]
    filled: Sequence[str]  # the columns that the query gives
    query: tuple[str, list[object]]

    def definition(self, quoted_schema: str) -> str:
        columns = (
            f"{_quoted(c)} {column_type(c, self.name).compile(_DIALECT)}" for c in self.columns
        )
        return f"CREATE TABLE {quoted_schema}.{self.name} ({', '.join(columns)})"


def write_frames(
    target: str | Path, frames: Mapping[str, pd.DataFrame], schema: str | None
) -> None:
    with closing(Workspace()) as workspace:
        tables = []
        for name, frame in frames.items():
            workspace.connection.register(f"frame_{name}", frame)
            cells = (f"CAST({c} AS {column_type(c).compile(_DIALECT)}) AS {c}" for c in frame)
            query = f"SELECT {', '.join(cells)} FROM frame_{name}"
            tables.append(NewTable(name, schema, TABLES[name], list(frame), (query, [])))
        _write(workspace, target, tables, private=False)


def write_files(
    target: str | Path, sources: Sequence[Path], schema: str | None, vocabulary_schema: str | None
) -> dict[str, int]:
    """Each table gets the columns that its files have. Gives the numbers of rows."""
    with closing(Workspace()) as workspace:
        with _explained("read the files", "Mend or export that table again."):
            wanted = dict.fromkeys([*TABLES, *OTHER_TABLES])
            names = create_views(workspace.connection, sources, workspace.scratch, wanted)
            catalog = workspace.catalog(MEMORY)
        if not names:
            raise DatabaseError(
                f"No CDM table is in {', '.join(map(str, sources))}. Name each file after its "
                "table, as in person.csv or CONCEPT.parquet."
            )
        tables = []
        for name in sorted(names):
            stored = stored_table([row for row in catalog if row.table == name])
            columns = list(stored.columns)
            query = sa.select(Layout({name: stored}).stored(name, *columns))
            own = (vocabulary_schema or schema) if name in VOCABULARY_TABLES else schema
            tables.append(
                NewTable(name, own, columns, columns, statement(query, workspace.connection))
            )
        return _write(workspace, target, tables, private=True)


def _write(
    workspace: Workspace, target: str | Path, tables: list[NewTable], private: bool
) -> dict[str, int]:
    if isinstance(target, str):
        from omop_dml.backends.postgres import write_tables

        return write_tables(target, tables, partial(_as_csv, workspace))
    connection, counts = workspace.connection, {}
    if target.exists():
        held = workspace.catalog(workspace.attach(target, True, "target"))
        connection.execute("DETACH target")
        if held:
            raise DatabaseError(f"{target} already holds tables. Name a new file.")
    with staged_file(target, target.exists(), "another --db", private=private) as stage:
        workspace.attach(stage, False, "target")
        with _explained("write", "Check the disk."):
            connection.execute("BEGIN")
            for table in tables:
                schema = f"target.{_quoted(table.schema or 'main')}"
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
                connection.execute(table.definition(schema))
                text, values = table.query
                with _explained(f"load {table.name.upper()}", _MEND):
                    connection.execute(f"INSERT INTO {schema}.{table.name} BY NAME {text}", values)
                    [(counts[table.name],)] = connection.fetchall()
            connection.execute("COMMIT; CHECKPOINT target; DETACH target")
    return counts


def _as_csv(workspace: Workspace, table: NewTable) -> Iterator[bytes]:
    path, (text, values) = workspace.scratch / "table.csv", table.query
    with _explained(f"load {table.name.upper()}", _MEND):
        copy = f"COPY ({text}) TO {literal(str(path))} (HEADER false, USE_TMP_FILE false)"
        workspace.connection.execute(copy, values)
    with path.open("rb") as file:
        yield from iter(partial(file.read, 2**20), b"")
