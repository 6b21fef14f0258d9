"""Delimited text as ETL tools, Athena and spreadsheets write it. DuckDB does the reading."""

import csv
import glob
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy as sa

from omop_dml.cdm.layout import BLANKS
from omop_dml.cdm.tables import TABLES, VOCABULARY_TABLES, column_type
from omop_dml.errors import DatabaseError

MAX_LINE, HEADER_WITHIN, SAMPLE_LINES = 100_000, 20, 2000
_SEPARATORS = ",\t;|"
_TWO_WAY_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
# Each habit, and a value that only it can have written.
_HABITS = {
    "day first": r"^(1[3-9]|[23]\d)[-/.]\d\d?[-/.]\d{4}\b",
    "month first": r"^\d\d?[-/.](1[3-9]|[23]\d)[-/.]\d{4}\b",
    "decimal comma": r"^[-+]?([\d.]*,(\d\d?|\d{4,})|(0|\d{4,}|[\d.]*\.\d{3}),\d{3})$",
    "decimal point": r"^[-+]?([\d,]*\.(\d\d?|\d{4,})|(0|\d{4,}|[\d,]*,\d{3})\.\d{3})$",
}
_OF_DATES, _OF_NUMBERS = {"day first", "month first"}, {"decimal comma", "decimal point"}
_NAMED_MONTH = r"(?:\d\d?[- ]?[A-Za-z]{3,9}[- ]?|[A-Za-z]{3,9} \d\d?, )\d{4}\b"
_TWELVE_HOURS = ["%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"]
_NAMED_MONTHS = ["%d-%b-%Y", "%d %b %Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class TextFile:
    """Every column is read as text, so that no type is guessed from the first rows."""

    def __init__(self, path: Path, table: str) -> None:
        self.path, self.lines = path, first_lines(path)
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
        self.form = skipped + 1, separator, quote, tuple(self.columns)


def first_lines(path: Path) -> list[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return list(islice(iter(lambda: file.readline(MAX_LINE), ""), SAMPLE_LINES))
    except UnicodeError:
        raise DatabaseError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DatabaseError(f"{path.name} cannot be read: {error}. Export it again.") from None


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
) -> None:
    tables = [_Table(name, files, wanted[name]) for name, files in paths.items()]
    habits = {table.name: table.habits(connection) for table in tables}
    for table in tables:
        # Files of one export are written alike, so one that could be either goes by the others.
        alike = [habits[other.name] for other in tables if other.separator == table.separator]
        own, others = habits[table.name], set().union(*alike)
        columns = (f'{table.cleaned(c, own, others)} AS "{c}"' for c in table.columns)
        view = connection.sql(f"SELECT {', '.join(columns)} FROM ({table.rows})")
        view.create_view(table.name)


class _Table:
    def __init__(self, name: str, paths: list[Path], wanted: Sequence[str] | None) -> None:
        self.name, self.files = name, [TextFile(path, name) for path in paths]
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
            by_form[file.form].append(literal(glob.escape(str(file.path))))
        for (skipped, separator, quote, header), paths in by_form.items():
            types = ", ".join(f"c{k}: 'VARCHAR'" for k in range(len(header) + (not quote)))
            options = f"delim = {literal(separator)}, quote = '{quote}', escape = '{quote}'"
            options += f", skip = {skipped}, columns = {{{types}}}, comment = '', header = false"
            options += ", auto_detect = false, hive_partitioning = false"
            places = [f"c{header.index(name)}" for name in self.columns]
            cells = (
                f"nullif(trim({k}), '') AS \"{c}\""
                for k, c in zip(places, self.columns, strict=True)
            )
            # A spreadsheet leaves empty rows, and files that were joined repeat their header.
            is_row = " OR ".join(f"trim(c{header.index(name)}) <> ''" for name in self._keys)
            key = places[0], literal(self.columns[0])
            is_row = (
                f"({is_row}) AND lower(trim({key[0]}, ' ' || chr(65279))) IS DISTINCT FROM {key[1]}"
            )
            if not quote:
                # Athena's CPT4 tool can add lines with another ending, which only DuckDB's lenient
                # mode reads. That pads or cuts a line in silence, so the fields are counted here.
                options += ", strict_mode = false, null_padding = true, nullstr = chr(1)"
                fits = f"c{len(header) - 1} IS NOT NULL AND coalesce(c{len(header)}, '') = ''"
                problem = f"CSV Error: a line of {self.name.upper()} has too few fields or too many"
                checked = f"CASE WHEN {fits} THEN true ELSE error('{problem}') END"
                is_row = f"CASE WHEN {is_row} THEN {checked} END"
            source = f"read_csv([{', '.join(paths)}], {options})"
            yield f"SELECT {', '.join(cells)} FROM {source} WHERE {is_row}"

    def _of_type(self, *kinds: type) -> list[str]:
        return [name for name in self.columns if isinstance(column_type(name, self.name), kinds)]

    def habits(self, connection: duckdb.DuckDBPyConnection) -> set[str]:
        """How it writes dates and numbers. The whole table is read only if its start is unusual."""
        asked: dict[str, list[str]] = {}
        if re.search(r"(?<![\w./-])" + _TWO_WAY_DATE[1:], self._sample):
            asked |= dict.fromkeys(_OF_DATES, self._of_type(sa.Date, sa.DateTime))
        if self.separator != "," or re.search(r'"[-+\d.]+,[\d.,]+"', self._sample):
            asked |= dict.fromkeys(_OF_NUMBERS, self._of_type(sa.Double))
        tests = {
            habit: " OR ".join(f"regexp_matches(\"{c}\", '{_HABITS[habit]}')" for c in columns)
            for habit, columns in asked.items()
            if columns
        }
        if not tests:
            return set()
        found = ", ".join(f"bool_or({test})" for test in tests.values())
        [answers] = connection.execute(f"SELECT {found} FROM ({self.rows})").fetchall()
        return {habit for habit, answer in zip(tests, answers, strict=True) if answer}

    def cleaned(self, column: str, own: set[str], others: set[str]) -> str:
        """In the one form that `Layout` takes. What could be read two ways is left for it to
        refuse, if a query needs that column.
        """
        value, kind = f'"{column}"', column_type(column, self.name)
        order, mark = (own & pair or others & pair for pair in (_OF_DATES, _OF_NUMBERS))
        if isinstance(kind, sa.Date | sa.DateTime):
            if len(order) == 1:
                parts = r"\3-\2-\1" if order == {"day first"} else r"\3-\1-\2"
                value = f"regexp_replace({value}, '{_TWO_WAY_DATE}', '{parts}')"
            if re.search(_NAMED_MONTH, self._sample):
                day = f"try_strptime(regexp_extract({value}, '^{_NAMED_MONTH}'), {_NAMED_MONTHS})"
                time = f"regexp_replace({value}, '^{_NAMED_MONTH}[ :]?', ' ')"
                value = f"coalesce(rtrim(strftime({day}, '%Y-%m-%d') || {time}), {value})"
            if isinstance(kind, sa.DateTime) and re.search(r"\d [AP]M\b", self._sample):
                value = f"coalesce(CAST(try_strptime({value}, {_TWELVE_HOURS}) AS TEXT), {value})"
        elif isinstance(kind, sa.Double) and mark == {"decimal comma"}:
            is_grouped = rf"regexp_matches({value}, '^[-+]?[1-9]\d?\d?(\.\d{{3}})+(,\d*)?$')"
            grouped = (
                f"replace({value}, '.', '')" if own >= mark else f"{value} || ' (in thousands?)'"
            )
            value = f"replace(CASE WHEN {is_grouped} THEN {grouped} ELSE {value} END, ',', '.')"
        elif isinstance(kind, sa.Double) and mark == {"decimal point"}:
            is_grouped = rf"regexp_matches({value}, '^[-+]?\d{{1,3}}(,\d{{3}})+(\.\d*)?$')"
            value = f"CASE WHEN {is_grouped} THEN replace({value}, ',', '') ELSE {value} END"
        elif isinstance(kind, sa.Text) and self.name not in VOCABULARY_TABLES:
            # In the vocabulary, these can be names.
            value = f"CASE WHEN {value} NOT IN ({', '.join(map(literal, BLANKS))}) THEN {value} END"
        return value
