"""How one database stores the CDM, so that queries can use the standard names and types."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, integer, rearranged, refusal
from omop_dml.cdm.tables import (
    COHORT_COLUMNS,
    TABLES,
    VOCABULARY_TABLES,
    column_type,
    searched_columns,
)
from omop_dml.errors import DatabaseError

# Exports leave out empty tables. When missing, these are read as empty.
_OPTIONAL_TABLES = frozenset(
    {"concept_ancestor", "concept_relationship", "concept_synonym", "vocabulary"}
    | {"death", "cdm_source"}
)
# The CDM lets these be empty, so a table without them loses nothing.
_OPTIONAL_COLUMNS = {
    "invalid_reason",
    "source_release_date",
    "days_supply",
    "condition_end_date",
    "drug_exposure_end_date",
    "device_exposure_end_date",
}
# Stored types that need no cast. A needless one would keep Postgres off its indexes.
_AS_GOOD_AS: dict[type, set[str]] = {
    sa.BigInteger: {"bigint", "integer", "smallint"},
    sa.Date: {"date"},
    sa.Double: {"double", "double precision"},
    sa.Text: {"text", "varchar", "character varying"},
}
_EXACT_BELOW = {"double": 2**53, "double precision": 2**53, "real": 2**24, "float": 2**24}
BLANKS = ("", "NA", "N/A", "NULL", "null", "NaN", "nan", "NaT", "\\N")  # as tools write a gap
_DAY = r"^(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)(?:\.0)?)"
_DATE, _TIME = _DAY + "([ T].*)?$", _DAY + r"([ T][-+:.\dZ]*(?: UTC)?)?$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"
# R writes 100000 as 1e+05, which is exact. A longer id that has been a float may not be.
_ID = r"^(-?\d+|-?\d{1,15}\.0*|\d(\.\d{1,3})?e\+0\d|\de\+1[0-4])$"


class StoredColumn(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class StoredTable:
    schema: str | None  # quoted for SQL
    name: str
    columns: dict[str, StoredColumn]  # by standard name
    indexed: frozenset[str] = frozenset()  # the columns that lead an index
    is_filtered: bool = False  # by row-level security

    def is_searchable(self, column: str) -> bool:
        """By an index, which a cast would put out of use."""
        return column in self.indexed and not _needs_cast(column_type(column), self.columns[column])


class Reading(NamedTuple):
    """Where a study reads records otherwise than Circe does."""

    sexes: tuple[tuple[int, int], ...] = ()  # a site's own concepts, each with the standard one
    strict_bounds: bool = False  # "> 60" is more than 60
    observed_until_death: bool = False  # the last period is drawn out to a later death
    exit_outlasts_observation: bool = False  # the study itself decides when observation ends


@dataclass(frozen=True)
class Layout:
    tables: dict[str, StoredTable]
    read_as_empty: frozenset[str] = _OPTIONAL_TABLES  # if they are missing
    lacks_self_rows: bool = False  # in CONCEPT_ANCESTOR
    columns_read_as_empty: frozenset[str] = frozenset(_OPTIONAL_COLUMNS)
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def standard(
        cls, cdm_schema: str | None, vocabulary_schema: str | None, *, indexed: bool = False
    ) -> "Layout":
        """A database that follows the specification to the letter."""
        tables = {}
        for name, columns in TABLES.items():
            schema = (vocabulary_schema or cdm_schema) if name in VOCABULARY_TABLES else cdm_schema
            keys = frozenset(searched_columns(name) if indexed else ())
            tables[name] = replace(_standard_table(schema, name, columns), indexed=keys)
        return cls(tables)

    def with_standard_cohort_table(self, given: str, quote: Callable[[str], str]) -> "Layout":
        schema, _, name = given.rpartition(".")
        quoted = quote(schema) if schema else self.tables["person"].schema
        return Layout(self.tables | {given: _standard_table(quoted, name, COHORT_COLUMNS)})

    @property
    def dates_with_zones(self) -> list[str]:
        return [
            f"{table.upper()}.{name}"
            for table, stored in self.tables.items()
            for name, column in stored.columns.items()
            if name.endswith("_date") and "with time zone" in column.type.lower()
        ]

    @property
    def filtered_tables(self) -> list[str]:
        return [name.upper() for name, stored in self.tables.items() if stored.is_filtered]

    def tolerating(self, columns: Iterable[str]) -> "Layout":
        """One in which these columns too are empty if they are missing."""
        return replace(self, columns_read_as_empty=self.columns_read_as_empty.union(columns))

    def read_with(self, **changes: Any) -> "Layout":
        return replace(self, reading=self.reading._replace(**changes))

    def __contains__(self, table: str) -> bool:
        return table in self.tables

    def table(self, name: str, *columns: str) -> sa.FromClause:
        """Those columns of a CDM table, under their standard names and types."""
        if name != "concept_ancestor" or not self.lacks_self_rows:
            return self.stored(name, *columns)
        concept, standard = self.stored("concept", "concept_id", "standard_concept").c
        own = (concept if c.endswith("_id") else integer(0) for c in columns)
        selves = sa.select(*(value.label(c) for value, c in zip(own, columns, strict=True)))
        others = sa.select(self.stored(name, *columns))
        return sa.union_all(others, selves.where(standard.in_(["S", "C"]))).subquery()

    def finds_by_person(self, name: str) -> bool:
        return name in self.tables and self.tables[name].is_searchable("person_id")

    def stored(self, name: str, *columns: str) -> sa.FromClause:
        if name in self.read_as_empty and name not in self:
            nothing = (sa.cast(sa.null(), column_type(c)).label(c) for c in columns)
            return sa.select(*nothing).where(sa.false()).subquery()
        if name not in self:
            option = "--vocabulary-schema" if name in VOCABULARY_TABLES else "--cdm-schema"
            raise DatabaseError(
                f"The table {name.upper()} is needed, but is missing. Check --db and {option}."
            )
        stored = self.tables[name]
        found = {c: stored.columns[c] for c in columns if c in stored.columns}
        if missing := set(columns) - found.keys() - self.columns_read_as_empty:
            raise DatabaseError(
                f"{name.upper()} lacks the column {min(missing)}. Add it, as the CDM defines it."
            )
        source = sa.table(
            stored.name,
            *(sa.column(found[c].name, column_type(c)) for c in found),
            schema=stored.schema and sa.quoted_name(stored.schema, quote=False),
        )
        standard = [_standardised(source, name, c, found.get(c)) for c in columns]
        if all(isinstance(column, sa.ColumnClause) for column in standard):
            return source.alias()
        return sa.select(*standard).select_from(source).subquery()


def _standard_table(schema: str | None, name: str, columns: list[str]) -> StoredTable:
    return StoredTable(
        schema, name, {c: StoredColumn(c, str(column_type(c)).lower()) for c in columns}
    )


def _standardised(
    source: sa.TableClause, table: str, name: str, stored: StoredColumn | None
) -> sa.ColumnElement[Any]:
    wanted = column_type(name, table)
    if stored is None:
        return sa.cast(sa.null(), wanted).label(name)
    column, place, kind = source.c[stored.name], f"{table.upper()}.{name}", stored.type.lower()
    if not _needs_cast(wanted, stored):
        return column if stored.name == name else column.label(name)
    value: Expression = column
    is_date = isinstance(wanted, sa.Date | sa.DateTime)
    if kind in _AS_GOOD_AS[sa.Text] or (is_date and kind in _AS_GOOD_AS[sa.BigInteger]):
        value = _checked_text(sa.cast(column, sa.Text), place, wanted)
    elif kind in _EXACT_BELOW and isinstance(wanted, sa.BigInteger):
        problem = f"{place} is stored as {kind}, which has lost digits of " + sa.cast(
            column, sa.Text
        )
        is_rounded = sa.func.abs(column) >= integer(_EXACT_BELOW[kind])
        value = sa.case(
            (is_rounded, sa.cast(refusal(problem), wanted)), else_=sa.cast(column, wanted)
        )
    return sa.cast(value, wanted).label(name)


def _needs_cast(wanted: sa.types.TypeEngine[Any], stored: StoredColumn) -> bool:
    return stored.type.lower() not in _AS_GOOD_AS.get(type(wanted), ())


def _checked_text(column: Expression, place: str, wanted: sa.types.TypeEngine[Any]) -> Expression:
    """Left to themselves, the engines would take 01/02/03 for some day, and round 1.2E+18.

    Other text is turned into a message, which then fails the cast and reaches the user.
    """
    value: Expression = sa.func.trim(column, type_=sa.Text)
    if isinstance(wanted, sa.Date):
        value = sa.func.replace(value, "infinity", "9999-12-31", type_=sa.Text)
    date = "a date like 2020-12-31, in which the day cannot be taken for the month"
    forms: dict[type, tuple[str, str, str]] = {
        sa.Date: (_DATE, r"\1-\2\4-\3\5", date),
        sa.DateTime: (_TIME, r"\1-\2\4-\3\5\6", date),
        sa.Double: (_NUMBER, "", "a number with a decimal point"),
        sa.BigInteger: (_ID, "", "a whole number in full"),
    }
    pattern, parts, form = forms[type(wanted)]
    clean = rearranged(value, pattern, parts) if parts else value
    problem = f"{place} needs {form}, but holds " + value
    checked = sa.case(
        (value.regexp_match(pattern), clean), (value.not_in(BLANKS), refusal(problem))
    )
    return sa.cast(checked, sa.Numeric(38, 0)) if pattern == _ID else checked
