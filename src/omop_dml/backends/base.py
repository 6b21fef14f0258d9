"""What an engine must provide, and the open database that the rest of the package sees."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from omop_dml.cdm.layout import Layout, StoredColumn, StoredTable
from omop_dml.cdm.tables import COHORT_COLUMNS, REQUIRED_TABLES, TABLES, VOCABULARY_TABLES
from omop_dml.errors import DatabaseError
from omop_dml.queries.records import any_row
from omop_dml.queries.vocabulary import Query


class CatalogRow(NamedTuple):
    """One column of a table in the database."""

    schema: str
    quoted_schema: str
    table: str
    column: str
    type: str
    leads_an_index: bool = False


class Cdm(ABC):
    """An OMOP database, open for reading. `connect` makes one."""

    layout: Layout
    time_zone = "UTC"  # in which a time with a zone is given its day
    # Cohort rows to send at once where a table is indexed by person; None sends them all.
    batch_rows: int | None = None
    thread_safe = False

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
    def catalog(self, tables: Mapping[str, list[str]]) -> list[CatalogRow]:
        """The columns of these tables, in every schema. Their names are in lower case."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def has_rows(self, table: str) -> bool:
        if table not in self._has_rows:
            found = table in self.layout and bool(self.fetch_rows(any_row(self.layout, table)))
            self._has_rows[table] = found
        return self._has_rows[table]

    def with_cohort_table(self, given: str) -> Layout:
        """A layout that has this table too, under the name given."""
        schema, _, name = given.rpartition(".")
        catalog = [
            r
            for r in self.catalog({name.lower(): COHORT_COLUMNS})
            if r.table.lower() == name.lower()
        ]
        wanted = schema or self._cdm_schema or ""
        rows = [row for row in catalog if row.schema == wanted]
        rows = rows or [row for row in catalog if row.schema.lower() == wanted.lower()]
        if len({row.schema for row in rows}) != 1:
            others = ", ".join(sorted({f"{row.schema}.{row.table}" for row in catalog}))
            raise DatabaseError(
                f"The cohort table {given!r} is missing or may not be read. "
                + (f"Did you mean {others}?" if others else "Write it as schema.table.")
            )
        return Layout(self.layout.tables | {given: _stored_table(rows)})

    def find_tables(
        self,
        default_schema: str | None,
        cdm_schema: str | None,
        vocabulary_schema: str | None,
    ) -> None:
        catalog = self.catalog(TABLES)
        schemas = {row.schema for row in catalog}
        if cdm_schema is None:
            holders = {row.schema for row in catalog if row.table.lower() == "person"}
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
                tables[name] = _stored_table(rows)
        self.layout, self._cdm_schema = Layout(tables), cdm_schema
        self._has_rows: dict[str, bool] = {}
        for name in REQUIRED_TABLES:
            if not self.fetch_rows(any_row(self.layout, name)):
                raise DatabaseError(f"The table {name.upper()} is empty. Load it, then run again.")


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
    except failure as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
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


def _stored_table(rows: list[CatalogRow]) -> StoredTable:
    if len(spellings := {row.table for row in rows}) > 1:
        raise DatabaseError(f"The tables {sorted(spellings)} differ only in case. Rename one.")
    columns = {row.column.lower(): StoredColumn(row.column, row.type) for row in rows}
    indexed = any(row.leads_an_index and row.column.lower() == "person_id" for row in rows)
    return StoredTable(rows[0].quoted_schema, rows[0].table, columns, indexed)
