"""Postgres's spellings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, SemiJoin, array_text, integer
from omop_dml.cdm.dialects.base import Spellings

WITHOUT_JIT = "SET LOCAL jit = off"
WITHOUT_NESTED_LOOPS = "SET LOCAL enable_nestloop = off"
SETTINGS = "SELECT current_schema(), current_setting('TimeZone')"
CATALOG = """SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, NULL),
    EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum
        AND i.indisvalid AND i.indpred IS NULL)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind IN ('r', 'v', 'm', 'p', 'f') AND lower(c.relname) IN :tables
    AND has_schema_privilege(n.oid, 'USAGE')"""
ROWS_PER_PACKET = 2000


class Postgres(Spellings):
    engine = "postgresql"
    longest_in_list = 100
    session_statements = ("BEGIN READ ONLY", WITHOUT_JIT, WITHOUT_NESTED_LOOPS, "COMMIT")
    uses_indexes = True

    @classmethod
    def catalog_statements(cls, tables: Sequence[str]) -> list[sa.TextClause]:
        return [sa.text(SETTINGS), cls.columns_of(tables)]

    @staticmethod
    def columns_of(tables: Sequence[str]) -> sa.TextClause:
        return sa.text(CATALOG).bindparams(sa.bindparam("tables", list(tables), expanding=True))

    @classmethod
    def for_integers(cls, query: Any) -> Any:
        """The server packs the rows into a few byte strings, which numpy reads in one go."""
        found = query.subquery()
        cells = [sa.func.int8send(sa.cast(column, sa.BigInteger)) for column in found.c]
        columns = (sa.func.string_agg(cell, sa.literal_column("''::bytea")) for cell in cells)
        packet_number = found.c[0].op("/")(integer(ROWS_PER_PACKET))
        return sa.select(*columns).group_by(packet_number)

    def semi_join(self, join: SemiJoin, left: str, right: str, on: str) -> str:
        word = "AND" if isinstance(join.left, SemiJoin) else "WHERE"
        test = "NOT EXISTS" if join.isouter else "EXISTS"
        return f"{left} {word} {test} (SELECT 1 FROM {right} WHERE {on})"

    def sent_table(self, table: ClientTable, **options: Any) -> str:
        arrays = ", ".join(self._array(table.texts[c.name], c.type, **options) for c in table.c)
        return f"unnest({arrays}) AS {table.name} ({', '.join(table.arrays)})"

    def among_many(self, column: str, ids: np.ndarray, **options: Any) -> str:
        return f"{column} = ANY({self._array(array_text(ids), sa.BigInteger(), **options)})"

    def _array(self, text: str, kind: sa.types.TypeEngine[Any], **options: Any) -> str:
        """One bound value, since a statement takes at most 65,535. Text is quickest to build."""
        bound = self.process(sa.bindparam(None, text, sa.types.NullType()), **options)
        return f"CAST({bound} AS {kind}[])"
