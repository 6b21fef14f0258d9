"""Which files of a folder or zip make up each table, and those files as DuckDB views."""

import filecmp
import glob
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import duckdb

from omop_dml.cdm.tables import OTHER_TABLES, TABLES, VOCABULARY_TABLES
from omop_dml.errors import DatabaseError
from omop_dml.ingest.text import (
    create_text_views,
    first_cells,
    first_lines,
    hive_options,
    literal,
    partitions,
)

Tables = Mapping[str, Sequence[str] | None]  # the columns wanted of each; None is all that it has
_FILE = re.compile(
    r"(?P<stem>[^.].*?)(\.(snappy|zstd|gz))?\.((?P<kind>parquet|([ct]sv|txt)(\.gz)?)"
    r"|(([ct]sv|txt)\.)?(zip|bz2|xz|zst|7z)|xlsx?|ods|jsonl?|avro|orc|feather|sas7bdat|rds|dta)"
)
_PART = re.compile(r"(([-_.]*|[-_. ]*(part|chunk)[-_. ]?)\d+)*([-_]of[-_]\d+)?")
_DAY = re.compile(r"(?<!\d)((19|20)\d\d[-_]?[01]\d[-_]?[0-3]\d|[0-3]\d[0-3]\d(19|20)\d\d)(?!\d)")
_SNAPSHOT = re.compile(r"(?i)\b((?:snapshot|extract|export|version|release|as_?of)\w*=[^/]*)")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d")
_TABLE_FORMATS = {
    "a Delta": r"(^|/)_delta_log/",
    "an Iceberg": r"(^|/)metadata/(.*\.metadata\.json(\.gz)?|version-hint\.text|snap-.*\.avro)$",
    "a Hudi": r"(^|/)\.hoodie/",
}


class _Name(NamedTuple):
    path: PurePosixPath  # within the folder or zip
    place: PurePosixPath  # the folder that holds the table
    table: str
    rest: str  # of the name, after the table's
    kind: str | None  # None if it is in a format that is not read

    @property
    def is_parquet(self) -> bool:
        return self.kind == "parquet"


def create_views(
    connection: duckdb.DuckDBPyConnection, sources: Sequence[Path], scratch: Path, tables: Tables
) -> list[str]:
    """Gives the tables that were found."""
    files: dict[str, list[Path]] = {}
    for number, source in enumerate(sources):
        for table, paths in _files(connection, source, scratch / str(number), tables).items():
            if table in files:
                raise DatabaseError(
                    f"{table.upper()} is in {source}, and also in {files[table][0].parent}. "
                    "Remove the one that is not wanted."
                )
            files[table] = paths
    texts = {}
    for table, paths in files.items():
        if paths[0].suffix.lower() != ".parquet":
            texts[table] = paths
            continue
        names = [glob.escape(str(path)) for path in paths]
        listed = "SELECT DISTINCT list_sort(list(lower(name))[2:]) FROM parquet_schema(?)"
        if len(connection.execute(f"{listed} GROUP BY file_name", [names]).fetchall()) > 1:
            raise DatabaseError(
                f"The parts of {table.upper()} differ in columns. Export them alike."
            )
        # By name, which also widens a type that differs.
        is_partitioned = any(partitions(path, table) for path in paths)
        options = f"union_by_name = true, {hive_options(is_partitioned)}"
        rows = f"FROM read_parquet([{', '.join(map(literal, names))}], {options})"
        connection.sql(rows).create_view(table)
    create_text_views(connection, texts, tables, scratch)
    return list(files)


def table_files(folder: Path) -> list[Path]:
    """All that may hold rows of a table."""
    known = sorted([*TABLES, *OTHER_TABLES], key=len, reverse=True)
    paths = _listed(folder, dict.fromkeys(known))
    return [folder / path for path in paths if _parsed(PurePosixPath(path), known)]


def _files(
    connection: duckdb.DuckDBPyConnection, source: Path, scratch: Path, tables: Tables
) -> dict[str, list[Path]]:
    if source.is_dir():
        chosen = _by_table(list(_listed(source, tables)), source, tables)
    else:
        chosen, source = _unzipped(source, scratch, tables), scratch
    found = {table: _parts(connection, source, names) for table, names in chosen.items()}
    return {table: paths for table, paths in found.items() if paths}


def _listed(folder: Path, tables: Tables) -> Iterator[str]:
    """Its files, those of its folders, and those of any table's folder in these."""
    for pattern in "*", "*/*":
        for path in folder.glob(pattern):
            is_table = path.name.lower().removesuffix(".parquet") in tables and path.is_dir()
            for file in path.rglob("*") if is_table else [path]:
                if file.is_file():
                    yield file.relative_to(folder).as_posix()


def _unzipped(source: Path, scratch: Path, tables: Tables) -> dict[str, list[_Name]]:
    try:
        with zipfile.ZipFile(source) as archive:
            chosen = _by_table(archive.namelist(), source, tables)
            members = [archive.getinfo(str(n.path)) for names in chosen.values() for n in names]
            size = sum(member.file_size for member in members)
            if size > shutil.disk_usage(scratch.parent).free:
                raise DatabaseError(
                    f"{source} unpacks to {size:,} bytes, more than is free in "
                    f"{scratch.parents[1]}. Unzip it elsewhere, and pass the folder."
                )
            archive.extractall(scratch, members)
            return chosen
    except (zipfile.BadZipFile, zlib.error, RuntimeError, KeyError, EOFError) as error:
        raise DatabaseError(f"{source} cannot be unzipped: {error}. Pass the folder.") from None


def _parsed(path: PurePosixPath, known: Sequence[str]) -> _Name | None:
    hidden = any(part.startswith((".", "_")) for part in path.parts)
    if hidden or not (file := _FILE.fullmatch(path.name.lower())):
        return None
    # A site's own concepts, with ids from two billion up, come in files of their own.
    stem = re.sub(r"^2b_(?=concept|vocabulary)", "", file["stem"])
    table = next((t for t in known if re.match(rf"{re.escape(t)}(?![a-z])", stem)), None)
    for folder in path.parents:  # as Spark and warehouses export a table
        name = folder.name.lower().removesuffix(".parquet")
        if name in known and table in (None, name) and name != "vocabulary":
            return _Name(
                path, folder.parent, name, stem.removeprefix(name) * bool(table), file["kind"]
            )
    if table is None or stem == "concept_cpt4":  # Athena's tool adds those to CONCEPT itself
        return None
    return _Name(path, path.parent, table, stem.removeprefix(table), file["kind"])


def _by_table(paths: list[str], source: Path, tables: Tables) -> dict[str, list[_Name]]:
    """Clinical tables are those of the topmost folder that has any. The vocabulary may be apart."""
    known = sorted({*TABLES, *OTHER_TABLES, *tables}, key=len, reverse=True)
    names = [name for path in sorted(set(paths)) if (name := _parsed(PurePosixPath(path), known))]
    for kind, sign in _TABLE_FORMATS.items():
        if log := next(filter(re.compile(sign).search, paths), None):
            raise DatabaseError(
                f"{source} has {kind} table, whose files can hold deleted rows: {log}. Read it "
                "through Spark, or export it as plain Parquet."
            )
    groups = defaultdict(list)
    for name in names:
        groups[name.table if name.table in VOCABULARY_TABLES else ""].append(name)
    chosen = defaultdict(list)
    for group in groups.values():
        plain = [name.place for name in group if name.kind and _PART.fullmatch(name.rest)]
        depth = min((len(place.parts) for place in plain), default=0)
        places = sorted({place for place in plain if len(place.parts) == depth})
        if len(places) > 1:
            raise DatabaseError(
                f"{source} has tables in {places[0]} and in {places[1]}. Pass one of those, or put "
                "the tables of one CDM together."
            )
        here = [name for name in group if name.kind and name.place in (places or [name.place])]
        for name in (name for name in group if name.table in tables):
            if name in here:
                chosen[name.table].append(name)
            # One that is also here, under the same name, is its backup or its source.
            elif _PART.fullmatch(name.rest) and name[2:4] not in (other[2:4] for other in here):
                raise DatabaseError(
                    f"{name.path} may hold rows of {name.table.upper()}, and would not be read. "
                    "Put it with the other tables, as CSV or Parquet, or move it elsewhere."
                )
    return chosen


def _parts(connection: duckdb.DuckDBPyConnection, root: Path, names: list[_Name]) -> list[Path]:
    """A table's files. One that could as well be a copy or another extract stops the run."""
    table = names[0].table

    def refuse(name: _Name, doubt: str) -> DatabaseError:
        return DatabaseError(
            f"{name.path} {doubt}. If it is a part of {table.upper()}, name the parts like "
            f"{table}_1 and {table}_2, in one format. If not, move it elsewhere."
        )

    parts = [name for name in names if _PART.fullmatch(name.rest)]
    for name in (name for name in names if name not in parts):
        columns = _peek(connection, root, name)[0]
        known = columns & {*TABLES.get(table, ())}
        is_headless = any(re.fullmatch(r"[-\d.]+", cell) for cell in columns)
        if len(known) > max(len(columns) / 2, 1) or f"{table}_id" in columns or is_headless:
            raise refuse(name, f"may have the columns of {table.upper()}, but not a part's name")
    paths = {name.path for name in parts}
    days = [day and day[0] for day in (_DAY.search(name.rest) for name in parts)]
    by_size: dict[tuple[int, str], _Name] = {}
    for name, day in zip(parts, days, strict=True):
        partition = "/".join(partitions(root / name.path, table))
        if len({*_SNAPSHOT.findall(f"{name.path}/{parts[0].path}")}) > 1:
            raise refuse(name, f"may be of another extract than {parts[0].path}")
        size = (root / name.path).stat().st_size
        first, same_size = parts[0], by_size.setdefault((size, partition), name)
        if name.is_parquet != first.is_parquet or name.path.with_suffix("") in paths:
            raise refuse(name, f"may hold the same rows as another file of {table.upper()}")
        if day != days[0] or (_YEAR.search(name.rest) and not first.rest):
            raise refuse(name, f"may be a later extract than {first.path}")
        is_copy = same_size is not name and filecmp.cmp(
            root / name.path, root / same_size.path, False
        )
        if is_copy and _peek(connection, root, name)[1]:  # empty parts are all alike
            raise refuse(name, f"is a copy of {same_size.path}")
    return [root / name.path for name in parts]


def _peek(connection: duckdb.DuckDBPyConnection, root: Path, name: _Name) -> tuple[set[str], bool]:
    """A file's columns, and whether it has rows."""
    path = root / name.path
    if name.is_parquet:
        rows = connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)
        return {column.lower() for column in rows.columns}, bool(rows.limit(1).fetchall())
    return set(first_cells(path)), len(first_lines(path)) > 1
