"""Delimited text as ETL tools, Athena and spreadsheets write it. DuckDB does the reading."""

import csv
import glob
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import duckdb
import sqlalchemy as sa

from omop_dml.cdm.layout import BLANKS
from omop_dml.cdm.tables import TABLES, VOCABULARY_TABLES, column_type
from omop_dml.errors import DatabaseError
from omop_dml.ingest.habits import habit_tests, standard_date, standard_number

MAX_LINE, HEADER_WITHIN, SAMPLE_LINES = 100_000, 20, 2000
_SEPARATORS = ",\t;|"
CHUNK = 2**22


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def partitions(path: Path, table: str) -> list[str]:
    """The folders such as year=2020 in which a file lies, within that of its table."""
    names = [folder.name for folder in path.parents]
    plain = [name.lower().removesuffix(".parquet") for name in names]
    within = names[: plain.index(table)] if table in plain else []
    return [name for name in reversed(within) if "=" in name]


def hive_options(is_partitioned: bool) -> str:
    """A column by which a table is partitioned is in the names of its folders alone."""
    return f"hive_partitioning = {is_partitioned}, hive_types_autocast = false"


class TextFile:
    """Every column is read as text, so that no type is guessed from the first rows."""

    def __init__(self, path: Path, table: str, scratch: Path) -> None:
        self.path, self.lines = _with_plain_lines(path, table, scratch), first_lines(path)
        found = _header(self.lines, table)
        if found is None:
            raise DatabaseError(
                f"{path.name} does not start with the CDM's column names. Add them, and save it as "
                "UTF-8 text."
            )
        skipped, separator, self.columns = found
        if twice := [c for c in self.columns if c and self.columns.count(c) > 1]:
            raise DatabaseError(f"{path.name} has the column {twice[0]} twice. Remove one.")
        # Athena's files are tab-separated and unquoted, and their names hold lone quotation marks.
        quote = "" if separator == "\t" and '"' not in self.lines[skipped] else '"'
        keys = (folder.partition("=")[0].lower() for folder in partitions(path, table))
        in_folders = tuple(key for key in keys if key not in self.columns)
        self.form = skipped + 1, separator, quote, tuple(self.columns), in_folders
        self.columns += in_folders


@contextmanager
def _opened(path: Path, mode: str, **options: str) -> Iterator[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except UnicodeError:
        raise DatabaseError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DatabaseError(f"{path.name} cannot be read: {error}. Export it again.") from None


def first_lines(path: Path) -> list[str]:
    with _opened(path, "rt", encoding="utf-8-sig") as file:
        return list(islice(iter(lambda: file.readline(MAX_LINE), ""), SAMPLE_LINES))


def _with_plain_lines(path: Path, table: str, scratch: Path) -> Path:
    """The file, or a copy if it has several kinds of line end, or lines of spaces. DuckDB refuses
    those, and in its lenient mode it can drop a character.
    """
    returns = feeds = both = 0
    has_spaces = False
    with _opened(path, "rb") as file:
        while chunk := file.read(CHUNK) + file.readline(CHUNK):
            has_spaces = has_spaces or bool(re.search(rb"\n +(\r?\n|$)", b"\n" + chunk))
            has_returns = b"\r" in chunk
            feeds += chunk.count(b"\n") if has_returns else b"\n" in chunk
            if has_returns:
                returns, both = returns + chunk.count(b"\r"), both + chunk.count(b"\r\n")
    if not has_spaces and (not (returns and feeds) or returns == feeds == both):
        return path
    folder = Path(mkdtemp(dir=scratch), table, *partitions(path, table))
    folder.mkdir(parents=True, exist_ok=True)
    copy = folder / re.sub(r"(?i)\.gz$", "", path.name)
    with _opened(path, "rt", encoding="utf-8") as file, copy.open("w", encoding="utf-8") as target:
        target.writelines(line if line.strip(" \n") else "\n" for line in file)
    return copy


def _names_table(columns: list[str], table: str) -> bool:
    known = TABLES.get(table) or [name for name in columns if re.fullmatch(r"\w+_id", name)]
    return not set(columns).isdisjoint(known)


def _header(lines: list[str], table: str) -> tuple[int, str, list[str]] | None:
    """Its place, its separator and its names. A title may come before it."""
    for number, line in enumerate(lines[:HEADER_WITHIN]):
        separator = max(_SEPARATORS, key=line.count)
        [cells] = csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True)
        names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
        if _names_table(names, table):
            return number, separator, names
    return None


def first_cells(path: Path) -> list[str]:
    line = "".join(first_lines(path)[:1])
    return [cell.strip(' "\r\n').lower() for cell in re.split(f"[{_SEPARATORS}]", line)]


def create_text_views(
    connection: duckdb.DuckDBPyConnection,
    paths: Mapping[str, list[Path]],
    wanted: Mapping[str, Sequence[str] | None],
    scratch: Path,
) -> None:
    tables = [_Table(name, files, wanted[name], scratch) for name, files in paths.items()]
    habits = {table.name: table.habits(connection) for table in tables}
    for table in tables:
        # Files of one export are written alike, so one that could be either goes by the others.
        alike = [habits[other.name] for other in tables if other.separator == table.separator]
        own, others = habits[table.name], set().union(*alike)
        columns = (f'{table.cleaned(c, own, others)} AS "{c}"' for c in table.columns)
        view = connection.sql(f"SELECT {', '.join(columns)} FROM ({table.rows})")
        view.create_view(table.name)


class _Table:
    def __init__(
        self, name: str, paths: list[Path], wanted: Sequence[str] | None, scratch: Path
    ) -> None:
        self.name, self.files = name, [TextFile(path, name, scratch) for path in paths]
        for file in self.files:
            own = [c for c in file.columns if re.fullmatch(r"\w+", c) and c in (wanted or [c])]
            if file is self.files[0]:
                self.columns = own
            elif set(own) != set(self.columns):
                raise DatabaseError(
                    f"{file.path.name} has other columns than {paths[0].name}. Export all the "
                    f"parts of {name.upper()} alike."
                )
        self.separator, self._keys = self.files[0].form[1], self.columns
        if wanted:  # a row that lacks these is of no use to a query, which need then read no more
            self._keys = [name for name in wanted if name in self.columns][:3]
        self.rows = " UNION ALL ".join(self._selects())
        self._sample = "".join(line for file in self.files for line in file.lines)

    def _selects(self) -> Iterator[str]:
        by_form = defaultdict(list)
        for file in self.files:
            by_form[file.form].append(file.path)
        for (skipped, separator, quote, header, in_folders), paths in by_form.items():
            types = ", ".join(f"c{k}: 'VARCHAR'" for k in range(len(header)))
            options = f"delim = {literal(separator)}, quote = '{quote}', escape = '{quote}'"
            options += f", skip = {skipped}, columns = {{{types}}}, comment = '', header = false"
            options += f", auto_detect = false, {hive_options(bool(in_folders))}"
            cell = {c: f'"{c}"' if c in in_folders else f"c{header.index(c)}" for c in self.columns}
            cells = (f"nullif(trim({place}), '') AS \"{name}\"" for name, place in cell.items())
            # A spreadsheet leaves empty rows, and files that were joined repeat their header.
            is_row = " OR ".join(f"trim({cell[name]}) <> ''" for name in self._keys)
            name, first = next(iter(cell.items()))
            is_header = f"lower(trim({first}, ' ' || chr(65279))) IS NOT DISTINCT FROM '{name}'"
            files = ", ".join(literal(glob.escape(str(path))) for path in paths)
            source = f"read_csv([{files}], {options})"
            yield f"SELECT {', '.join(cells)} FROM {source} WHERE ({is_row}) AND NOT ({is_header})"

    def habits(self, connection: duckdb.DuckDBPyConnection) -> set[str]:
        """How it writes dates and numbers. The whole table is read only if its start is unusual."""
        if not (tests := habit_tests(self.name, self.columns, self._sample, self.separator)):
            return set()
        found = ", ".join(f"bool_or({test})" for test in tests.values())
        [answers] = connection.execute(f"SELECT {found} FROM ({self.rows})").fetchall()
        return {habit for habit, answer in zip(tests, answers, strict=True) if answer}

    def cleaned(self, column: str, own: set[str], others: set[str]) -> str:
        """In the one form that `Layout` takes."""
        value, kind = f'"{column}"', column_type(column, self.name)
        if isinstance(kind, sa.Date | sa.DateTime):
            return standard_date(value, self._sample, own, others)
        if isinstance(kind, sa.Double):
            return standard_number(value, own, others)
        if (
            isinstance(kind, sa.Text) and self.name not in VOCABULARY_TABLES
        ):  # there, they are names
            return f"CASE WHEN {value} NOT IN ({', '.join(map(literal, BLANKS))}) THEN {value} END"
        return value
