"""From what the user gave as the database to an engine. A driver loads only when it is needed."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import DatabaseError

Address = str | os.PathLike[str] | None
_FORMS = "a DuckDB file, a folder or zip of CSV or Parquet tables, or a postgresql:// URL"


def connect(
    db: Address = None, cdm_schema: str | None = None, vocabulary_schema: str | None = None
) -> Cdm:
    """Open an OMOP database for reading. Without `db`, the variable OMOP_DML_DB names it."""
    address = _parsed(db)
    if isinstance(address, str):
        from omop_dml.backends.postgres import PostgresCdm

        return PostgresCdm(address, cdm_schema, vocabulary_schema)
    if not address.exists():
        raise DatabaseError(f"{address} does not exist. Give {_FORMS}.")
    from omop_dml.backends.duckdb import DuckDBCdm

    return DuckDBCdm(address, cdm_schema, vocabulary_schema)


def write_cdm(db: Address, tables: Mapping[str, pd.DataFrame], schema: str | None = None) -> None:
    """Write CDM tables into a DuckDB file or a Postgres schema that holds nothing yet."""
    address = _parsed(db)
    if isinstance(address, str):
        from omop_dml.backends import postgres

        return postgres.write_tables(address, tables, schema)
    if address.is_dir() or address.suffix.lower() == ".zip":
        raise DatabaseError(f"Cannot write to {address}. Name a new file, such as hospital.duckdb.")
    from omop_dml.backends import duckdb

    address.parent.mkdir(parents=True, exist_ok=True)
    return duckdb.write_tables(address, tables, schema)


def _parsed(db: Address) -> str | Path:
    """A libpq URL, or a path."""
    text = os.fspath(db or os.environ.get("OMOP_DML_DB", ""))
    if not text:
        raise DatabaseError(f"No database was given. Pass --db, or set OMOP_DML_DB, to {_FORMS}.")
    scheme, is_url, rest = text.strip().partition("://")
    if not is_url:
        return Path(text).expanduser()
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise DatabaseError(f"This release cannot open {scheme}:// addresses. Give {_FORMS}.")
    return f"postgresql://{rest}"
