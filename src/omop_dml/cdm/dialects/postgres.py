"""Postgres's spellings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, SemiJoin, array_text, integer
from omop_dml.cdm.dialects.base import Spellings

WITHOUT_JIT = "SET LOCAL jit = off"
WITHOUT_NESTED_LOOPS = "SET LOCAL enable_nestloop = off"
SETTINGS = """SELECT current_schema(), current_setting('TimeZone'),
    CAST(current_setting('server_version_num') AS integer) / 10000"""
OLDEST_VERSION = 12
BEGIN, END = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"
EXPORT_SNAPSHOT, IMPORT_SNAPSHOT = "SELECT pg_export_snapshot()", "SET TRANSACTION SNAPSHOT"
# Going back to a savepoint frees a statement's locks, so that no load has to wait for a study.
SAVEPOINT, FREE_LOCKS = "SAVEPOINT unlocked", "ROLLBACK TO unlocked"
# A snapshot does not hold against TRUNCATE, or a table that takes another's name. This counts the
# tables just read that are no longer what the snapshot's catalog says.
REPLACED_TABLES = """SELECT count(*) AS replaced
FROM pg_locks l
CROSS JOIN LATERAL pg_identify_object(CAST('pg_class' AS regclass), l.relation, 0) AS o
LEFT JOIN pg_class c ON c.oid = l.relation
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND strpos(o.type, 'index') = 0
    AND (c.oid IS NULL OR c.relfilenode NOT IN (0, pg_relation_filenode(l.relation))
        OR o.identity <> quote_ident(n.nspname) || '.' || quote_ident(c.relname))"""
CATALOG = """SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, NULL),
    EXISTS (SELECT FROM pg_index i
        JOIN pg_class x ON x.oid = i.indexrelid
        JOIN pg_am m ON m.oid = x.relam AND m.amname IN ('btree', 'hash')
        WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum
        AND i.indisvalid AND i.indpred IS NULL),
    row_security_active(c.oid)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind IN ('r', 'v', 'm', 'p', 'f') AND lower(c.relname) IN :tables
    AND has_schema_privilege(n.oid, 'USAGE')"""
ROWS_PER_PACKET = 2000


class Postgres(Spellings):
    engine = "postgresql"
    longest_in_list = 100
    session_statements = (
        *(BEGIN, f"{IMPORT_SNAPSHOT} (that of the first connection)", SAVEPOINT),
        *(WITHOUT_JIT, WITHOUT_NESTED_LOOPS, FREE_LOCKS, END),
    )
    uses_indexes = True

    @classmethod
    def catalog_statements(cls, tables: Sequence[str]) -> list[sa.TextClause]:
        return [*map(sa.text, (SETTINGS, EXPORT_SNAPSHOT, REPLACED_TABLES)), cls.columns_of(tables)]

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
