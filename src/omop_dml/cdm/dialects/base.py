"""The spellings that an engine starts from."""

from collections.abc import Sequence
from datetime import date
from typing import Any, ClassVar

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import base
from sqlalchemy.engine import Dialect

from omop_dml.cdm.constructs import ClientTable, IdJoin, SemiJoin, is_among, rearranged

# In SQL that is written for review, these stand for the values that only a run would have.
EXAMPLE_ID, EXAMPLE_DATE = 1, date(2020, 1, 1)


class Spellings(base.PGCompiler):
    """A subclass overrides what its engine spells differently, or runs faster in another way.

    With the option `literal_binds`, a statement is written so that it stands on its own.
    """

    engine: ClassVar[str]
    longest_in_list: ClassVar[int]  # more ids than this are sent in another way
    session_statements: ClassVar[
        tuple[str, ...]
    ] = ()  # that prepare a connection, and read no rows
    dialect_parts: ClassVar[dict[str, Any]] = {}  # further classes of SQLAlchemy's, if replaced
    uses_indexes: ClassVar[bool] = False  # to find a person's records
    inlines_numbers: ClassVar[bool] = False  # and dates, so that only text is sent as a parameter

    def __init__(self, *args: Any, **options: Any) -> None:
        self.client_tables: dict[str, ClientTable] = {}  # which the backend must make known
        super().__init__(*args, **options)

    @classmethod
    def make_dialect(cls, paramstyle: str = "named") -> Dialect:
        """With the default `paramstyle`, inline text is not escaped for a driver."""
        parts = {"name": cls.engine, "statement_compiler": cls} | cls.dialect_parts
        made = type(f"{cls.__name__}Dialect", (base.PGDialect,), parts)(paramstyle=paramstyle)
        made._backslash_escapes = False
        return made

    @classmethod
    def quoted_schema(cls, name: str) -> str:
        return cls.make_dialect().identifier_preparer.quote(name)

    @classmethod
    def catalog_statements(cls, tables: Sequence[str]) -> list[sa.TextClause]:
        """Those by which the backend learns how the tables are stored."""
        raise NotImplementedError

    @classmethod
    def for_integers(cls, query: Any) -> Any:
        """The statement by which a large result of integers is fetched."""
        return query

    def visit_bindparam(self, bindparam: Any, *args: Any, **options: Any) -> str:
        value, kind = bindparam.value, type(bindparam.value)
        if not (self.inlines_numbers and kind in (int, float, date)):
            return str(super().visit_bindparam(bindparam, *args, **options))
        if kind is int:
            return f"({value})" if value < 0 else str(value)
        return f"CAST('{value}' AS {'DATE' if kind is date else 'DOUBLE'})"

    def operands(self, function: Any, **options: Any) -> list[str]:
        return [self.process(part, **options) for part in function.clauses]

    def visit_add_days(self, element: Any, **options: Any) -> str:
        day, days = self.operands(element, **options)
        return f"({day} + {days})"

    def visit_days_between(self, element: Any, **options: Any) -> str:
        start, end = self.operands(element, **options)
        return f"({end} - {start})"

    def visit_rearranged(self, element: rearranged, **options: Any) -> str:
        groups = self.group_references(element.groups)
        return self.process(sa.func.regexp_replace(*element.clauses, groups), **options)

    def group_references(self, groups: str) -> str:
        return groups

    def visit_refusal(self, element: Any, **options: Any) -> str:
        return self.process(element.clauses, **options)

    def visit_row_key(self, element: Any, **options: Any) -> str:
        return "row_number() OVER ()"

    def visit_semi_join(self, join: SemiJoin, **options: Any) -> str:
        left, right = (self.process(side, **options) for side in (join.left, join.right))
        on = self.condition(join.onclause, **options)
        return self.semi_join(join, left, right, on)

    def semi_join(self, join: SemiJoin, left: str, right: str, on: str) -> str:
        """DuckDB runs this at twice the speed of EXISTS."""
        return f"{left} {'ANTI' if join.isouter else 'SEMI'} JOIN {right} ON {on}"

    def condition(self, clause: Any, **options: Any) -> str:
        """A test that stands within a FROM clause."""
        return self.process(clause, **options | {"asfrom": False})

    def visit_id_join(self, join: IdJoin, **options: Any) -> str:
        return f"{self.process(join.left, **options)} WHERE {self.condition(join.test, **options)}"

    def visit_client_table(self, table: ClientTable, **options: Any) -> str:
        if not options.get("literal_binds"):
            return self.sent_table(table, **options)
        rows = list(zip(*(values.tolist() for values in table.arrays.values()), strict=True))
        example = [EXAMPLE_DATE if isinstance(c.type, sa.Date) else EXAMPLE_ID for c in table.c]
        written = (f"({', '.join(map(_literal, row))})" for row in rows or [tuple(example)])
        return f"(VALUES {', '.join(written)}) AS {table.name} ({', '.join(table.arrays)})"

    def sent_table(self, table: ClientTable, **options: Any) -> str:
        typed = ", ".join(f"CAST({c.name} AS {c.type}) AS {c.name}" for c in table.c)
        return f"(SELECT {typed} FROM {self.register(table)}) AS {table.name}"

    def register(self, table: ClientTable) -> str:
        """The name under which the backend is to make the table known."""
        self.client_tables[table.name] = table
        return str(table.name)

    def visit_is_among(self, element: is_among, **options: Any) -> str:
        column, ids = self.process(element.clauses, **options), element.ids
        if options.get("literal_binds") or 0 < len(ids) <= self.longest_in_list:
            return f"({column} IN ({', '.join(map(str, ids.tolist() or [EXAMPLE_ID]))}))"
        return f"({self.among_many(column, ids, **options)})" if len(ids) else "(1 = 0)"

    def among_many(self, column: str, ids: np.ndarray, **options: Any) -> str:
        table = ClientTable(f"client_ids_{len(self.client_tables)}", id=ids)
        return f"{column} IN (SELECT id FROM {self.process(table, **options)})"


def _literal(value: int | date) -> str:
    return f"DATE '{value}'" if isinstance(value, date) else str(value)
