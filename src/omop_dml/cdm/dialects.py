"""SQLAlchemy dialects that only compile. Statements run on each engine's own driver."""

from datetime import date
from typing import Any

from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect
from sqlalchemy.engine import Dialect


class _DuckDBCompiler(PGCompiler):
    def __init__(self, *args: Any, **options: Any) -> None:
        self.client_tables: dict[str, Any] = {}
        super().__init__(*args, **options)

    def visit_bindparam(self, bindparam: Any, *args: Any, **options: Any) -> str:
        """A statement with parameters is planned twice, so only text is sent as one."""
        if type(bindparam.value) is int:
            return f"({bindparam.value})" if bindparam.value < 0 else str(bindparam.value)
        if type(bindparam.value) in (float, date):
            kind = "DATE" if type(bindparam.value) is date else "DOUBLE"
            return f"CAST('{bindparam.value}' AS {kind})"
        return str(super().visit_bindparam(bindparam, *args, **options))


class _DuckDBDialect(PGDialect):
    name = "duckdb"
    statement_compiler = _DuckDBCompiler


def dialect(name: str, paramstyle: str = "named") -> Dialect:
    """With the default `paramstyle`, inline text is not escaped for a driver."""
    made = {"duckdb": _DuckDBDialect, "postgresql": PGDialect}[name](paramstyle=paramstyle)
    made._backslash_escapes = False
    return made
