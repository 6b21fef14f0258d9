"""A folder or zip of CSV or Parquet files, as DuckDB views."""

import glob
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb
import sqlalchemy as sa

from omop_dml.cdm.tables import column_type
from omop_dml.errors import DatabaseError

_AFTER_TABLE = r"(?P<part>[-_. ]*(part)?[-_ (]*\d+\)?)?(?P<suffix>\.parquet|\.[ct]sv(\.gz)?)"
Tables = Mapping[str, list[str]]  # the columns of each


def create_views(
    connection: duckdb.DuckDBPyConnection, source: Path, scratch: Path, tables: Tables
) -> None:
    if source.is_dir():
        names = _by_table((path.name for path in source.iterdir()), source, tables)
        files = {table: source / name for table, name in names.items()}
    else:
        files = _unzipped(source, scratch, tables)
    for table, path in files.items():
        if path.suffix.lower() == ".parquet":
            relation = connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)
        else:
            try:
                relation = _read_csv(connection, tables[table], path)
            except duckdb.InvalidInputException:
                raise DatabaseError(
                    f"{path.name} is not a plain table. Save it as UTF-8, with the column names on "
                    "line 1, as many fields on every line, and one kind of line ending."
                ) from None
        relation.create_view(table)


def _by_table(names: Iterable[str], source: Path, tables: Tables) -> dict[str, str]:
    file_name = re.compile(f"(?P<table>{'|'.join(map(re.escape, tables))}){_AFTER_TABLE}")
    found: dict[str, str] = {}
    for name in sorted(names):
        if match := file_name.fullmatch(PurePosixPath(name).name.lower()):
            table = match["table"]
            if match["part"] or table in found:
                raise DatabaseError(
                    f"{source} has a further or partial file for {table.upper()}: {name}. "
                    f"Keep one file for the table, named {table}{match['suffix']}."
                )
            found[table] = name
    return found


def _unzipped(source: Path, scratch: Path, tables: Tables) -> dict[str, Path]:
    try:
        with zipfile.ZipFile(source) as archive:
            names = _by_table(archive.namelist(), source, tables)
            size = sum(archive.getinfo(name).file_size for name in names.values())
            if size > shutil.disk_usage(scratch).free:
                raise DatabaseError(
                    f"{source} unpacks to {size:,} bytes, more than is free in {scratch.parent}. "
                    "Unzip it elsewhere, and pass the folder."
                )
            return {table: Path(archive.extract(name, scratch)) for table, name in names.items()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise DatabaseError(f"{source} cannot be unzipped: {error}. Pass the folder.") from None


def _cleaned(stored: str, column: str, table_columns: list[str]) -> str:
    """R and SQL tools write a gap as NA or NULL. In the vocabulary, those can be names."""
    value = f"trim({stored})"
    if "person_id" in table_columns and isinstance(column_type(column), sa.Text):
        return f"CASE WHEN {value} NOT IN ('', 'NA', 'NULL') THEN {value} END"
    return value


def _read_csv(
    connection: duckdb.DuckDBPyConnection, wanted: list[str], path: Path
) -> duckdb.DuckDBPyRelation:
    """Every column as text, so that no type is guessed from the first rows."""
    name = glob.escape(str(path))
    options: dict[str, Any] = {"header": True, "all_varchar": True, "hive_partitioning": False}
    [header] = connection.read_csv(name, sep="\x01", quotechar="", skiprows=0, **options).columns
    separator = max(",\t;|", key=header.count)
    # Athena's files are tab-separated and unquoted, and their names hold lone quotation marks.
    quote = "" if separator == "\t" and '"' not in header else '"'
    relation = connection.read_csv(
        name, sep=separator, quotechar=quote, escapechar=quote, comment="", skiprows=0, **options
    )
    columns = {c.strip().lower(): '"' + c.replace('"', '""') + '"' for c in relation.columns}
    known = [f"{_cleaned(columns[c], c, wanted)} AS {c}" for c in wanted if c in columns]
    if not known:
        raise DatabaseError(f"{path.name} does not start with the CDM's column names. Add them.")
    return relation.project(", ".join(known))
