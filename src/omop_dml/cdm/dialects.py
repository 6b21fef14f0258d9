"""SQLAlchemy dialects that only compile. Statements run on each engine's own driver."""

import re
import secrets
from datetime import date
from typing import Any

from sqlalchemy.dialects.postgresql import base
from sqlalchemy.engine import Dialect


class _DuckDBCompiler(base.PGCompiler):
    def __init__(self, *args: Any, **options: Any) -> None:
        self.client_tables: dict[str, Any] = {}
        super().__init__(*args, **options)

    def register(self, table: Any) -> str:
        """The name under which the backend is to make the table known."""
        self.client_tables[table.name] = table
        return str(table.name)

    def visit_bindparam(self, bindparam: Any, *args: Any, **options: Any) -> str:
        """A statement with parameters is planned twice, so only text is sent as one."""
        if type(bindparam.value) is int:
            return f"({bindparam.value})" if bindparam.value < 0 else str(bindparam.value)
        if type(bindparam.value) in (float, date):
            kind = "DATE" if type(bindparam.value) is date else "DOUBLE"
            return f"CAST('{bindparam.value}' AS {kind})"
        return str(super().visit_bindparam(bindparam, *args, **options))


class _DuckDBDialect(base.PGDialect):
    name = "duckdb"
    statement_compiler = _DuckDBCompiler


class _SparkCompiler(_DuckDBCompiler):
    def register(self, table: Any) -> str:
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


class _SparkTypes(base.PGTypeCompiler):
    def visit_text(self, type_: Any, **options: Any) -> str:
        return "STRING"

    def visit_double(self, type_: Any, **options: Any) -> str:
        return "DOUBLE"


class _SparkNames(base.PGIdentifierPreparer):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect, initial_quote="`", escape_quote="`")


class _SparkDialect(base.PGDialect):
    name = "spark"
    statement_compiler = _SparkCompiler
    type_compiler_cls = _SparkTypes
    preparer = _SparkNames  # type: ignore[assignment]


def dialect(name: str, paramstyle: str = "named") -> Dialect:
    """With the default `paramstyle`, inline text is not escaped for a driver."""
    kinds = {"duckdb": _DuckDBDialect, "postgresql": base.PGDialect, "spark": _SparkDialect}
    made = kinds[name](paramstyle=paramstyle)
    made._backslash_escapes = False
    return made


def quoted_schema(engine: Dialect, name: str) -> str:
    """On Spark it may be `catalog.schema`, with either part in backticks."""
    quote = engine.identifier_preparer.quote
    if engine.name != "spark":
        return quote(name)
    parts = re.findall(r"`((?:[^`]|``)+)`|([^.]+)", name)
    return ".".join(quote(ticked.replace("``", "`") or plain) for ticked, plain in parts)
