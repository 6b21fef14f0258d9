"""SQLAlchemy dialects that only compile. Statements run on each engine's own driver."""

from typing import Any

from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect
from sqlalchemy.engine import Dialect


class _DuckDBCompiler(PGCompiler):
    def __init__(self, *args: Any, **options: Any) -> None:
        self.client_tables: dict[str, Any] = {}
        super().__init__(*args, **options)


class _DuckDBDialect(PGDialect):
    name = "duckdb"
    statement_compiler = _DuckDBCompiler


def dialect(name: str, paramstyle: str = "named") -> Dialect:
    """With the default `paramstyle`, inline text is not escaped for a driver."""
    made = {"duckdb": _DuckDBDialect, "postgresql": PGDialect}[name](paramstyle=paramstyle)
    made._backslash_escapes = False
    return made
