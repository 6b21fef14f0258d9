"""Postgres, through psycopg. Every statement of a study runs in a read-only transaction."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import LifoQueue
from threading import Semaphore
from typing import Any

import numpy as np
import pandas as pd
import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from omop_dml.backends.base import CatalogRow, Cdm, dtypes, explained
from omop_dml.cdm.dialects.postgres import SETTINGS, WITHOUT_JIT, WITHOUT_NESTED_LOOPS, Postgres
from omop_dml.cdm.tables import searched_columns
from omop_dml.errors import DatabaseError
from omop_dml.queries.vocabulary import Query

_DIALECT = Postgres.make_dialect("pyformat")
_quoted = Postgres.make_dialect().identifier_preparer.quote_identifier
CONNECT_TIMEOUT = 10  # seconds, as are the next
RETRY_PAUSES = (0.1, 1, 3, 10)
_PASSING = ("40001", "40P01")  # a standby's conflict with recovery is one of these
_explained = partial(explained, "Postgres", psycopg.Error)


def _open(url: str) -> psycopg.Connection[Any]:
    # libpq quotes a malformed address in its errors, and takes what follows a bare @ or / in a
    # password for the host. Neither may reach a message.
    try:
        settings = conninfo_to_dict(url)
        address = " ".join(str(settings.get(key, "")) for key in ("host", "dbname"))
        clear = "@" not in address and not str(settings.get("port", "")).strip("0123456789,")
    except (psycopg.Error, UnicodeError):
        clear = False
    if not clear:
        raise DatabaseError(
            "The Postgres URL is malformed. Write postgresql://user@host:5432/database, and put "
            "the password in PGPASSWORD or ~/.pgpass, or percent-encode it."
        )
    defaults = {"fallback_application_name": "omop-dml", "keepalives_idle": 60}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = CONNECT_TIMEOUT
    settings = defaults | settings | {"client_encoding": "utf8"}  # type: ignore[assignment]
    # A prepared statement's generic plan takes every array for ten rows.
    return psycopg.connect(prepare_threshold=None, **settings)  # type: ignore[arg-type]


def _reached(url: str) -> psycopg.Connection[Any]:
    with _explained("be reached", "Check the host, the port, the database and the user."):
        return _open(url)


class _Session:
    """A connection that is made again when it is lost."""

    def __init__(self, url: str) -> None:
        # In a function, so that no printout of this object has the password.
        self._reopen, self.connection = lambda: _open(url), _reached(url)

    def rows(self, statement: Any, parameters: Any, unpredictable: bool) -> list[Any]:
        remedy = "Check this user's SELECT rights, or mend that value or column."
        with _explained("run a query", remedy):
            for pause in RETRY_PAUSES:
                try:
                    return self._rows_once(statement, parameters, unpredictable)
                except psycopg.OperationalError as error:
                    if not (self.connection.broken or error.sqlstate in _PASSING):
                        raise
                time.sleep(pause)
            return self._rows_once(statement, parameters, unpredictable)

    def _rows_once(self, statement: Any, parameters: Any, unpredictable: bool) -> list[Any]:
        if self.connection.broken:
            self.connection = self._reopen()
        self.connection.read_only = True
        # One transaction each: a snapshot held through the fitting would hold back vacuum.
        with self.connection.transaction():
            # Compiling these plans takes longer than it saves.
            self.connection.execute(WITHOUT_JIT)
            if unpredictable:  # the planner takes such a step for one row, and would loop over it
                self.connection.execute(WITHOUT_NESTED_LOOPS)
            return self.connection.execute(statement, parameters, binary=True).fetchall()


class PostgresCdm(Cdm):
    """It opens a second connection when it has two queries to run, if the server allows that."""

    uses_indexes = Postgres.uses_indexes

    def __init__(self, url: str, *wanted: Any) -> None:
        self._new_session, self._may_add = lambda: _Session(url), Semaphore(1)
        self._sessions, self._idle = list[_Session](), LifoQueue[_Session]()
        self._add_session()
        try:
            [(default_schema, self.time_zone)] = self._rows(sa.text(SETTINGS))
            self.find_tables(default_schema, *wanted)
        except BaseException:
            self.close()
            raise

    def catalog(self, tables: Mapping[str, list[str]], named: Sequence[str]) -> list[CatalogRow]:
        quoted = _DIALECT.identifier_preparer.quote_identifier
        found = self._rows(Postgres.columns_of(list(tables)))
        return [CatalogRow(schema, quoted(schema), *column) for schema, *column in found]

    def fetch(self, query: Query) -> pd.DataFrame:
        types = dtypes(query)
        return pd.DataFrame(self.fetch_rows(query), columns=list(types), dtype=object).astype(types)

    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        packets = self._rows(Postgres.for_integers(query))
        columns = range(len(query.selected_columns))
        packed = (b"".join(packet[k] for packet in packets) for k in columns)
        return [np.frombuffer(column, ">i8").astype(np.int64) for column in packed]

    def fetch_rows(self, query: Query) -> list[Any]:
        return self._rows(query)

    def _rows(self, statement: Any) -> list[Any]:
        compiled = statement.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        unpredictable = statement.get_execution_options().get("unpredictable", False)
        if self._idle.empty() and self._may_add.acquire(blocking=False):
            with suppress(DatabaseError):
                self._add_session()
        session = self._idle.get()
        try:
            return session.rows(compiled.string, compiled.params, unpredictable)
        finally:
            self._idle.put(session)

    def _add_session(self) -> None:
        self._sessions.append(self._new_session())
        self._idle.put(self._sessions[-1])

    def interrupt(self) -> None:
        for session in self._sessions:
            with suppress(psycopg.Error):  # it is lost, and its query with it
                session.connection.cancel_safe(timeout=CONNECT_TIMEOUT)

    def close(self) -> None:
        for session in self._sessions:
            session.connection.close()


def write_tables(
    url: str, tables: Sequence[Any], as_csv: Callable[[Any], Iterable[bytes]]
) -> dict[str, int]:
    """Each is a `writing.NewTable`. Their schemas must be new or empty."""
    counts, schemas = {}, {}
    with _explained("write", "Use a role that may create tables."), _reached(url) as connection:
        cursor: Any = connection.cursor()
        for table in tables:
            if table.schema not in schemas:
                schemas[table.schema] = _empty_schema(cursor, table.schema)
        for table in tables:
            name = f"{schemas[table.schema]}.{table.name}"
            cursor.execute(table.definition(schemas[table.schema]))
            columns = ", ".join(map(_quoted, table.filled))
            with cursor.copy(f"COPY {name} ({columns}) FROM STDIN (FORMAT csv)") as copy:
                for chunk in as_csv(table):
                    copy.write(chunk)
            counts[table.name] = cursor.rowcount
            for column in searched_columns(table.name):
                if column in table.filled:
                    cursor.execute(f"CREATE INDEX ON {name} ({column})")
            cursor.execute(f"ANALYZE {name}")
    return counts


def _empty_schema(cursor: Any, schema: str | None) -> str:
    """Its quoted name. It is made if it is not there."""
    schema = schema or cursor.execute("SELECT current_schema()").fetchone()[0] or "public"
    contents = cursor.execute(
        "SELECT count(c.oid) FROM pg_namespace n LEFT JOIN pg_class c "
        "ON c.relnamespace = n.oid WHERE n.nspname = %s GROUP BY n.oid",
        [schema],
    ).fetchone()
    if contents and contents[0]:
        raise DatabaseError(
            f"The schema {schema!r} already holds tables. Name a new one with --cdm-schema."
        )
    if contents is None:
        cursor.execute(f"CREATE SCHEMA {_quoted(schema)}")
    return _quoted(schema)
