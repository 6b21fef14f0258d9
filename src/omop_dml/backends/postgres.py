"""Postgres, through psycopg. A study's statements are read-only, and share one snapshot."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from queue import LifoQueue
from threading import Lock, Semaphore
from typing import Any

import numpy as np
import pandas as pd
import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from omop_dml.backends.base import CHANGED, CatalogRow, Cdm, dtypes, explained, retried
from omop_dml.cdm.dialects import postgres as sql
from omop_dml.cdm.dialects.postgres import Postgres
from omop_dml.cdm.tables import searched_columns
from omop_dml.errors import DatabaseError, ReadAgain
from omop_dml.queries.vocabulary import Query

_DIALECT = Postgres.make_dialect("pyformat")
_quoted = Postgres.make_dialect().identifier_preparer.quote_identifier
CONNECT_TIMEOUT = 10  # seconds
_DEFAULTS = {
    "fallback_application_name": "omop-dml",
    "keepalives_idle": 60,
    "connect_timeout": CONNECT_TIMEOUT,
}
_PASSING = ("40001", "40P01")  # a standby's conflict with recovery is one of these
_explained = partial(explained, "Postgres", psycopg.Error)
_environment = Lock()


def _configured(service: object) -> dict[str, str]:
    """Our defaults, where libpq's variables and its service file give none.

    psycopg keeps the time itself and reads no such file, and libpq tells only of PGSERVICE's.
    """
    with _environment:
        usual = os.environ.get("PGSERVICE")
        try:
            os.environ.update({"PGSERVICE": str(service)} if service else {})
            given = {one.keyword.decode(): one.val for one in psycopg.pq.Conninfo.get_defaults()}
        finally:
            os.environ.pop("PGSERVICE", None)
            os.environ.update({"PGSERVICE": usual} if usual else {})
    return {key: (given[key] or b"").decode() or str(ours) for key, ours in _DEFAULTS.items()}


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
    settings = _configured(settings.get("service")) | settings | {"client_encoding": "utf8"}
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
        self.snapshot: str | None = None  # that of its open transaction

    @contextmanager
    def _explained(self) -> Iterator[None]:
        is_passing = False
        try:
            with _explained("run a query", "Mend that value or column."):
                try:
                    yield
                except psycopg.Error as error:
                    is_passing = self.connection.broken or error.sqlstate in _PASSING
                    raise
        except DatabaseError as error:
            raise (ReadAgain(str(error)) if is_passing else error) from None

    def begin(self, snapshot: str | None = None) -> str:
        """In that snapshot, or in a new one, which it then gives."""
        with self._explained():
            if self.connection.broken:
                self.connection = self._reopen()
            self.connection.autocommit = True  # the transactions are spelled out
            self.connection.execute(sql.BEGIN)
            if snapshot is None:
                [(snapshot,)] = self.connection.execute(sql.EXPORT_SNAPSHOT).fetchall()
            else:
                try:
                    self.connection.execute(f"{sql.IMPORT_SNAPSHOT} '{snapshot}'")
                except psycopg.DatabaseError:
                    lost = "Postgres lost the study's first connection. Run again when it is back."
                    raise ReadAgain(lost) from None
            self.connection.execute(sql.SAVEPOINT)
        self.snapshot = snapshot
        return str(snapshot)

    def end(self) -> None:
        self.snapshot = None
        if self.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self.connection.execute(sql.END)

    def rows(self, statement: Any, parameters: Any, unpredictable: bool) -> list[Any]:
        execute = self.connection.execute
        with self._explained():
            try:
                execute(sql.WITHOUT_JIT)  # compiling these plans takes longer than it saves
                if unpredictable:  # the planner takes such a step for one row, and would loop
                    execute(sql.WITHOUT_NESTED_LOOPS)
                rows = execute(statement, parameters, binary=True).fetchall()
                if execute(sql.REPLACED_TABLES).fetchall() != [(0,)]:
                    raise ReadAgain(CHANGED)
                return rows
            finally:
                with suppress(psycopg.Error):
                    execute(sql.FREE_LOCKS)


class PostgresCdm(Cdm):
    """It opens a second connection when it has two queries to run, if the server allows that."""

    uses_indexes = Postgres.uses_indexes

    def __init__(self, url: str, *wanted: Any) -> None:
        self._new_session, self._may_add = lambda: _Session(url), Semaphore(1)
        self._sessions, self._idle = list[_Session](), LifoQueue[_Session]()
        self._snapshots, self._one_reader = list[str](), Lock()  # a list, which its views share
        self._add_session()
        try:
            [(default_schema, self.time_zone, version)] = self._rows(sa.text(sql.SETTINGS))
            if version < sql.OLDEST_VERSION:
                raise DatabaseError(
                    f"This is Postgres {version}, and {sql.OLDEST_VERSION} or later is needed. "
                    "Upgrade it, or export the tables as files."
                )
            self.find_tables(default_schema, *wanted)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _one_moment(self) -> Iterator[None]:
        """The snapshot is given up before any fitting, as it holds back vacuum."""
        with self._one_reader:
            try:
                with self._session() as session:
                    self._snapshots.append(session.begin())
                yield
            finally:
                self._snapshots.clear()
                for session in self._sessions:
                    session.end()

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
        arguments = compiled.string, compiled.params, unpredictable

        def alone() -> list[Any]:
            try:
                session.begin()
                return session.rows(*arguments)
            finally:
                session.end()

        with self._session() as session:
            if not self._snapshots:
                return retried(alone)
            if session.snapshot is None:
                session.begin(self._snapshots[0])
            return session.rows(*arguments)

    @contextmanager
    def _session(self) -> Iterator[_Session]:
        if self._idle.empty() and self._may_add.acquire(blocking=False):
            with suppress(DatabaseError):
                self._add_session()
        session = self._idle.get()
        try:
            yield session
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
