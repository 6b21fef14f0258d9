"""From what the user gave as the database to an engine. A driver loads only when it is needed."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import REQUIRED_TABLES
from omop_dml.errors import DatabaseError

Address = str | os.PathLike[str] | None
_FORMS = "a DuckDB file, a folder or zip of CSV or Parquet tables, or a postgresql:// or sc:// URL"


def connect(
    db: Any = None, cdm_schema: str | None = None, vocabulary_schema: str | None = None
) -> Cdm:
    """Open an OMOP database for reading. Without `db`, the variable OMOP_DML_DB names it.

    `db` is a path, a URL or a SparkSession.
    """
    return open_with(REQUIRED_TABLES, db, cdm_schema, vocabulary_schema)


def open_with(
    required: Sequence[str], db: Any, *schemas: str | None, threads: int | None = None
) -> Cdm:
    """With `threads`, DuckDB keeps to so many from the start."""
    address = db if _is_spark(db) and not isinstance(db, str) else _parsed(db)
    if _is_spark(address):
        from omop_dml.backends.spark import SparkCdm

        return SparkCdm(address, *schemas, required)
    if isinstance(address, str):
        from omop_dml.backends.postgres import PostgresCdm

        return PostgresCdm(address, *schemas, required)
    from omop_dml.backends.duckdb import DuckDBCdm

    return DuckDBCdm(_existing(address, _FORMS), *schemas, required, threads=threads)


def write_cdm(db: Address, tables: Mapping[str, pd.DataFrame], schema: str | None = None) -> None:
    """Write CDM tables into a DuckDB file or a Postgres schema that holds nothing yet."""
    from omop_dml.backends.writing import write_frames

    write_frames(_target(db), tables, schema)


def load_cdm(
    folders: Address | Iterable[Address],
    db: Address,
    cdm_schema: str | None = None,
    vocabulary_schema: str | None = None,
) -> dict[str, int]:
    """Load folders or zips of CSV, Parquet and Athena files, as `write_cdm` would write them.

    Gives each table's number of rows.
    """
    from omop_dml.backends.writing import write_files

    given: Any = [folders] if isinstance(folders, str | os.PathLike) else folders
    sources = [_existing(Path(path).expanduser(), "a folder or zip of tables") for path in given]
    return write_files(_target(db), sources, cdm_schema, vocabulary_schema)


def _is_spark(db: Any) -> bool:
    return db.startswith("sc://") if isinstance(db, str) else hasattr(db, "createDataFrame")


def _existing(path: Path, wanted: str) -> Path:
    if not path.exists():
        raise DatabaseError(f"{path} does not exist. Give {wanted}.")
    return path


def _target(db: Address) -> str | Path:
    if _is_spark(db) or _is_spark(address := _parsed(db)):
        raise DatabaseError("Spark is only read. Write to DuckDB or Postgres instead.")
    if isinstance(address, Path) and (address.is_dir() or address.suffix.lower() == ".zip"):
        raise DatabaseError(f"Cannot write to {address}. Name a new file, such as hospital.duckdb.")
    return address


def _parsed(db: Address) -> str | Path:
    """A URL, or a path."""
    if not isinstance(db, str | os.PathLike | None):
        raise DatabaseError(f"A {type(db).__name__} is no database. Give {_FORMS}.")
    text = os.fspath(db or os.environ.get("OMOP_DML_DB", ""))
    if not text:
        raise DatabaseError(f"No database was given. Pass --db, or set OMOP_DML_DB, to {_FORMS}.")
    scheme, is_url, rest = text.strip().partition("://")
    if not is_url:
        return Path(text).expanduser()
    if scheme.lower() == "sc":
        return f"sc://{rest}"
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise DatabaseError(f"This release cannot open {scheme}:// addresses. Give {_FORMS}.")
    return f"postgresql://{rest}"
