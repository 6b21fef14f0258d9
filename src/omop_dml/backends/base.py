"""What an engine must provide, and the open database that the rest of the package sees."""

import copy
import logging
import re
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import sqlalchemy as sa

from omop_dml.cdm.layout import Layout, StoredColumn, StoredTable
from omop_dml.cdm.tables import COHORT_COLUMNS, TABLES, VOCABULARY_TABLES
from omop_dml.errors import DatabaseError, OmopDmlError, ReadAgain
from omop_dml.queries.records import any_row, any_self_row
from omop_dml.queries.vocabulary import Query

log = logging.getLogger(__name__)
QUERIES_AT_ONCE = 2
RETRY_PAUSES = (0.1, 1, 3, 10)  # seconds
CHANGED = "The data changed while they were being read. Run again when their load has finished."
Item = TypeVar("Item")
Result = TypeVar("Result")
# A value that fails a check of ours is turned into a message, which the engine's own then quotes.
_OUR_CHECK = r"""([A-Z_]+\.\w+ (?:needs|is stored as) .*?)(?:["'](?: to |, exp|$)| SQLSTATE|$)"""
# What an engine's message may say, and what to do about that.
_REMEDIES = {
    "No space left|disk full|File too large|quota exceeded": "Free some space, and run again.",
    "permission denied": "Ask for SELECT on it, and USAGE on its schema.",
    "password": "Check the user and the password, in PGPASSWORD or ~/.pgpass.",
    "conflict with recovery": "Ask for hot_standby_feedback, or a longer standby delay.",
    "statement timeout": "Ask for a longer statement_timeout, and the indexes that check names.",
    "terminating connection|server closed|connection is lost": "Run again when it is back.",
    "infinite date": "Put NULL in place of infinity where a date is not an end.",
    "Out of Memory": "Free some memory, or set TMPDIR to a larger disk.",
    "Invalid unicode|not utf-8": "Save it as UTF-8.",
    "CSV Error|CSV Parser": "Give every line the header's fields, and close each quotation mark.",
}


class CatalogRow(NamedTuple):
    """One column of a table in the database."""

    schema: str
    quoted_schema: str
    table: str
    column: str
    type: str
    leads_an_index: bool = False
    is_filtered: bool = False  # its table, by row-level security


class Cdm(ABC):
    """An OMOP database, open for reading. `connect` makes one."""

    layout: Layout
    time_zone = "UTC"  # in which a time with a zone is given its day
    uses_indexes = False  # to find a person's records
    thread_safe = True  # whether two queries may run at once
    is_dry_run = False  # it has no data, and is only there to collect a job's statements
    threads: int | None = None  # the most that reading may use on this machine; None is no limit

    @abstractmethod
    def fetch(self, query: Query) -> pd.DataFrame:
        """The rows in no set order, typed by `dtypes`."""

    @abstractmethod
    def fetch_rows(self, query: Query) -> list[tuple[Any, ...]]:
        """A small result as it comes."""

    @abstractmethod
    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        """The columns of a large result that holds only integers, none of them NULL."""

    @abstractmethod
    def catalog(self, tables: Mapping[str, list[str]], named: Sequence[str]) -> list[CatalogRow]:
        """The columns of these tables, whose names are in lower case. They are those of every
        schema, or at least of the `named` ones if the first of these has any.
        """

    @abstractmethod
    def close(self) -> None: ...

    def interrupt(self) -> None:  # noqa: B027
        """Cancel the queries that other threads are running."""

    def consistently(self, read: Callable[[], Result]) -> Result:
        """All that `read` fetches is of one moment. It is called again if that cannot be kept."""

        def once() -> Result:
            with self._one_moment():
                return read()

        return retried(once)

    @contextmanager
    def _one_moment(self) -> Iterator[None]:
        before = self._state()
        try:
            yield
        except OmopDmlError:  # half a file is no fault of the finished one
            if self._state() == before:
                raise
            raise ReadAgain(CHANGED) from None
        if self._state() != before:
            raise ReadAgain(CHANGED)

    def _state(self) -> object:
        """Anything that changes when the data do."""
        return None

    def limit_threads(self, threads: int | None) -> None:
        self.threads = threads

    @contextmanager
    def limited_to(self, threads: int) -> Iterator[None]:
        """For a while, and never beyond a limit that holds already."""
        before = self.threads
        self.limit_threads(min(threads, before or threads))
        try:
            yield
        finally:
            self.limit_threads(before)

    def each(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """As `map`, but two at a time where the engine allows that."""
        if not (self.thread_safe and len(items) > 1 and self.threads != 1):
            yield from map(work, items)
            return
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            waiting = deque(pool.submit(work, item) for item in items)
            try:
                while waiting:
                    yield waiting[0].result()
                    waiting.popleft()
            finally:
                started = [one for one in waiting if not one.cancel()]
                while wait(started, 0.05).not_done:  # again and again: it may be between queries
                    self.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def has_rows(self, table: str) -> bool:
        if table not in self._has_rows:
            found = table in self.layout and bool(self.fetch_rows(any_row(self.layout, table)))
            self._has_rows[table] = found
        return self._has_rows[table]

    def with_layout(self, layout: Layout) -> Self:
        """The same open database, read otherwise."""
        view = copy.copy(self)
        view.layout = layout
        return view

    def with_cohort_table(self, given: str) -> Layout:
        """A layout that has this table too, under the name given."""
        schema, _, name = given.rpartition(".")
        wanted = schema or self._cdm_schema or ""
        catalog = [
            r
            for r in self.catalog({name.lower(): COHORT_COLUMNS}, [wanted])
            if r.table.lower() == name.lower()
        ]
        rows = [row for row in catalog if row.schema == wanted]
        rows = rows or [row for row in catalog if row.schema.lower() == wanted.lower()]
        if len({row.schema for row in rows}) != 1:
            others = ", ".join(sorted({f"{row.schema}.{row.table}" for row in catalog}))
            raise DatabaseError(
                f"The cohort table {given!r} is missing. "
                + (f"Did you mean {others}?" if others else "Write it as schema.table.")
            )
        return replace(self.layout, tables=self.layout.tables | {given: stored_table(rows)})

    def find_tables(
        self,
        default_schema: str | None,
        cdm_schema: str | None,
        vocabulary_schema: str | None,
        required: Sequence[str],
    ) -> None:
        named = cdm_schema or default_schema, vocabulary_schema
        catalog = self.catalog(TABLES, list(dict.fromkeys(filter(None, named))))
        schemas = {row.schema for row in catalog}
        if cdm_schema is None:
            holders = {row.schema for row in catalog if row.table.lower() == required[0]}
            if len(holders) > 1 and default_schema not in holders:
                raise DatabaseError(
                    f"Several schemas hold a CDM: {', '.join(sorted(holders))}. "
                    "Name one with --cdm-schema."
                )
            cdm_schema = default_schema if default_schema in holders else min(holders, default=None)
        else:
            cdm_schema = _named_schema(cdm_schema, schemas)
        vocabulary = _named_schema(vocabulary_schema, schemas) if vocabulary_schema else cdm_schema

        tables = {}
        for name in TABLES:
            schema = vocabulary if name in VOCABULARY_TABLES else cdm_schema
            if rows := [
                row for row in catalog if (row.schema, row.table.lower()) == (schema, name)
            ]:
                tables[name] = stored_table(rows)
        self._cdm_schema = cdm_schema
        self.open_layout(Layout(tables), required)

    def open_layout(self, layout: Layout, required: Sequence[str]) -> None:
        self.layout = layout
        self._has_rows: dict[str, bool] = {}
        for name in required:
            if not self.fetch_rows(any_row(self.layout, name)):
                raise DatabaseError(f"The table {name.upper()} is empty. Load it, then run again.")
        lacks_self_rows = not self.fetch_rows(any_self_row(self.layout))
        self.layout = replace(self.layout, lacks_self_rows=lacks_self_rows)


def retried(read: Callable[[], Result]) -> Result:
    for pause in RETRY_PAUSES:
        try:
            return read()
        except ReadAgain as reason:
            log.info("Reading again: %s", reason)
        time.sleep(pause)
    return read()


def dtypes(query: Query) -> dict[str, str]:
    """Nullable integers, so that a 64-bit id is never rounded to a float."""
    kinds = {sa.Integer: "Int64", sa.Date: "datetime64[s]", sa.String: "str", sa.Double: "float"}
    return {
        name: next(dtype for kind, dtype in kinds.items() if isinstance(column.type, kind))
        for name, column in query.selected_columns.items()
    }


@contextmanager
def explained(engine: str, failure: type[Exception], action: str, remedy: str) -> Iterator[None]:
    """A driver's error as ours. Only its first line: the rest quotes the statement, or the row."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RuntimeError) and "interrupted" in str(error):  # DuckDB's Ctrl-C
            raise KeyboardInterrupt from None
        if isinstance(error, OmopDmlError) or not isinstance(error, failure):
            raise
        known = (text for sign, text in _REMEDIES.items() if re.search(sign, str(error)))
        remedy = next(known, remedy)
        # Java's has the cause last, under wrappers that say nothing.
        text = re.split(r"\nCaused by: [\w.$]+: ", str(error).strip())[-1]
        cause = text.partition("\n")[0].rstrip(".")
        if ours := re.search(_OUR_CHECK, cause):
            raise DatabaseError(f"{ours[1]}. Mend that column, or export it again.") from None
        if file := re.search(r"^ *file = (.+)", str(error), re.MULTILINE):
            cause += f" of {file[1]}"
        raise DatabaseError(f"{engine} could not {action}: {cause}. {remedy}") from None


def _named_schema(name: str, schemas: Collection[str]) -> str:
    matches = [name] if name in schemas else [s for s in schemas if s.lower() == name.lower()]
    if len(matches) != 1:
        raise DatabaseError(
            f"No CDM table can be read in the schema {name!r}. Check its name and this user's "
            f"rights. Schemas with readable CDM tables: {', '.join(sorted(schemas)) or 'none'}."
        )
    return matches[0]


def stored_table(rows: list[CatalogRow]) -> StoredTable:
    if len(spellings := {row.table for row in rows}) > 1:
        raise DatabaseError(f"The tables {sorted(spellings)} differ only in case. Rename one.")
    columns = {row.column.lower(): StoredColumn(row.column, row.type) for row in rows}
    indexed = frozenset(row.column.lower() for row in rows if row.leads_an_index)
    return StoredTable(rows[0].quoted_schema, rows[0].table, columns, indexed, rows[0].is_filtered)
