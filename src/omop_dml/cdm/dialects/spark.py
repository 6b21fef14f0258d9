"""Spark's spellings."""

import re
import secrets
from collections.abc import Sequence
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import base
from sqlalchemy.engine import Dialect

from omop_dml.cdm.constructs import ClientTable
from omop_dml.cdm.dialects.base import Spellings

SETTINGS = "SELECT current_schema(), current_timezone()"


class _Types(base.PGTypeCompiler):
    def visit_text(self, type_: Any, **options: Any) -> str:
        return "STRING"

    def visit_double(self, type_: Any, **options: Any) -> str:
        return "DOUBLE"


class _Names(base.PGIdentifierPreparer):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect, initial_quote="`", escape_quote="`")


class Spark(Spellings):
    engine = "spark"
    longest_in_list = 2000
    session_statements = ("SELECT 1", "SHOW SCHEMAS", "SHOW TABLES IN the schema")
    dialect_parts: ClassVar[dict[str, Any]] = {"type_compiler_cls": _Types, "preparer": _Names}
    inlines_numbers = True

    @classmethod
    def quoted_schema(cls, name: str) -> str:
        """It may be `catalog.schema`, with either part in backticks."""
        quote = super().quoted_schema
        parts = re.findall(r"`((?:[^`]|``)+)`|([^.]+)", name)
        return ".".join(quote(ticked.replace("``", "`") or plain) for ticked, plain in parts)

    @classmethod
    def catalog_statements(cls, tables: Sequence[str]) -> list[sa.TextClause]:
        return [sa.text(SETTINGS)]

    def register(self, table: ClientTable) -> str:
        """The session may be in use by others."""
        name = f"omop_dml_{secrets.token_hex(6)}"
        self.client_tables[name] = table
        return name

    def _generate_prefixes(self, *args: Any, **options: Any) -> str:
        return ""  # it has no MATERIALIZED

    def render_literal_value(self, value: Any, type_: Any) -> str:
        if not isinstance(value, str):
            return str(super().render_literal_value(value, type_))
        # It would expand ${...} even inside quotes.
        return "'" + re.sub(r"[\\'$]", lambda found: f"\\u{ord(found[0]):04x}", value) + "'"

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **options: Any) -> str:
        return str(self._generate_generic_binary(binary, " RLIKE ", **options))

    def group_references(self, groups: str) -> str:
        return groups.replace("\\", "$")

    def visit_add_days(self, element: Any, **options: Any) -> str:
        day, days = self.operands(element, **options)
        return f"date_add({day}, {days})"

    def visit_days_between(self, element: Any, **options: Any) -> str:
        start, end = self.operands(element, **options)
        return f"datediff({end}, {start})"

    def visit_refusal(self, element: Any, **options: Any) -> str:
        """It can be set to cast the message to NULL."""
        return f"raise_error({self.process(element.clauses, **options)})"

    def visit_row_key(self, element: Any, **options: Any) -> str:
        """It works a CTE out anew for each use, so the order must be the same each time."""
        person, *order = self.operands(element, **options)
        number = f"row_number() OVER (PARTITION BY {person} ORDER BY {', '.join(order)})"
        return f"struct({person}, {number})"
