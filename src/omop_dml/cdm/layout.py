"""How one database stores the CDM, so that queries can use the standard names and types."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression
from omop_dml.cdm.tables import COHORT_COLUMNS, TABLES, VOCABULARY_TABLES, column_type
from omop_dml.errors import DatabaseError

# Exports leave out empty tables. When missing, these are read as empty.
_OPTIONAL_TABLES = frozenset({"concept_ancestor", "concept_relationship", "vocabulary", "death"})
# The CDM lets these be empty, so a table without them loses nothing.
_OPTIONAL_COLUMNS = {
    "invalid_reason",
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
_DATE = r"^(\d{4})[-/]?(\d\d)[-/]?(\d\d)([ T].*)?$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"
_ID = r"^(-?\d+(\.0*)?|\d(\.\d{1,3})?e\+\d\d)$"  # R writes 100000 as 1e+05, which is exact


class StoredColumn(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class StoredTable:
    schema: str | None  # quoted for SQL
    name: str
    columns: dict[str, StoredColumn]  # by standard name
    indexed_by_person: bool = False


@dataclass(frozen=True)
class Layout:
    tables: dict[str, StoredTable]
    read_as_empty: frozenset[str] = _OPTIONAL_TABLES  # if they are missing

    @classmethod
    def standard(cls, cdm_schema: str | None, vocabulary_schema: str | None) -> "Layout":
        """A database that follows the specification to the letter."""
        tables = {}
        for name, columns in TABLES.items():
            schema = (vocabulary_schema or cdm_schema) if name in VOCABULARY_TABLES else cdm_schema
            tables[name] = _standard_table(schema, name, columns)
        return cls(tables)

    def with_standard_cohort_table(self, given: str) -> "Layout":
        schema, _, name = given.rpartition(".")
        quoted = '"' + schema.replace('"', '""') + '"' if schema else self.tables["person"].schema
        return Layout(self.tables | {given: _standard_table(quoted, name, COHORT_COLUMNS)})

    @property
    def dates_with_zones(self) -> list[str]:
        return [
            f"{table.upper()}.{name}"
            for table, stored in self.tables.items()
            for name, column in stored.columns.items()
            if name.endswith("_date") and "with time zone" in column.type.lower()
        ]

    def __contains__(self, table: str) -> bool:
        return table in self.tables

    def table(self, name: str, *columns: str) -> sa.FromClause:
        """Those columns of a CDM table, under their standard names and types."""
        if name in self.read_as_empty and name not in self:
            nothing = (sa.cast(sa.null(), column_type(c)).label(c) for c in columns)
            return sa.select(*nothing).where(sa.false()).subquery()
        if name not in self:
            option = "--vocabulary-schema" if name in VOCABULARY_TABLES else "--cdm-schema"
            raise DatabaseError(
                f"The table {name.upper()} is needed, but is missing or may not be read. "
                f"Check --db and {option}, and that this user has SELECT on it."
            )
        stored = self.tables[name]
        found = {c: stored.columns[c] for c in columns if c in stored.columns}
        if missing := set(columns) - found.keys() - _OPTIONAL_COLUMNS:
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
    wanted = column_type(name)
    if stored is None:
        return sa.cast(sa.null(), wanted).label(name)
    column = source.c[stored.name]
    if stored.type.lower() not in _AS_GOOD_AS.get(type(wanted), ()):
        is_text = stored.type.lower() in _AS_GOOD_AS[sa.Text]
        value = _checked_text(column, f"{table.upper()}.{name}", wanted) if is_text else column
        return sa.cast(value, wanted).label(name)
    return column if stored.name == name else column.label(name)


def _checked_text(column: Expression, place: str, wanted: sa.types.TypeEngine[Any]) -> Expression:
    """Left to themselves, the engines would take 01/02/03 for some day, and round 1.2E+18.

    Other text is turned into a message, which then fails the cast and reaches the user.
    """
    value: Expression = sa.func.trim(column, type_=sa.Text)
    for blank in "", "NA", "NULL":  # as R and SQL tools write it
        value = sa.func.nullif(value, blank, type_=sa.Text)
    is_date = isinstance(wanted, sa.Date)
    forms: dict[type, tuple[str, str]] = {
        sa.Date: (_DATE, "a date like 2020-12-31"),
        sa.Double: (_NUMBER, "a number with a decimal point"),
        sa.BigInteger: (_ID, "a whole number in full"),
    }
    pattern, form = forms[type(wanted)]
    clean = sa.func.regexp_replace(value, _DATE, r"\1-\2-\3") if is_date else value
    problem = f"{place} needs {form}, but holds " + value
    checked = sa.case((value.regexp_match(pattern), clean), else_=problem)
    return sa.cast(checked, sa.Numeric(38, 0)) if pattern == _ID else checked
