"""DuckDB's spellings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, IdJoin
from omop_dml.cdm.dialects.base import Spellings

SESSION = "SET enable_progress_bar = false; SET SESSION TimeZone = 'UTC'"  # not this machine's
CATALOG = """SELECT table_catalog, table_schema, table_name, column_name, data_type
FROM information_schema.columns ORDER BY ordinal_position"""
LONGEST_AS_TEXT = 2000  # so many integers are read sooner from text than from a table


class DuckDB(Spellings):
    engine = "duckdb"
    longest_in_list = 1  # it would try a plain list's ids one by one
    session_statements = (SESSION, "ATTACH the file (READ_ONLY)", "USE it", "SET threads")
    inlines_numbers = True  # a statement with parameters is planned twice

    @classmethod
    def catalog_statements(cls, tables: Sequence[str]) -> list[sa.TextClause]:
        return [sa.text(CATALOG)]

    def sent_table(self, table: ClientTable, **options: Any) -> str:
        if not all(map(_goes_as_text, table.arrays.values())):
            return super().sent_table(table, **options)
        columns = (f"{_unnested(values)} AS {name}" for name, values in table.arrays.items())
        return f"(SELECT {', '.join(columns)}) AS {table.name}"

    def among_many(self, column: str, ids: np.ndarray, **options: Any) -> str:
        if _goes_as_text(ids):
            return f"{column} IN (SELECT {_unnested(ids)})"
        return super().among_many(column, ids, **options)

    def visit_id_join(self, join: IdJoin, **options: Any) -> str:
        """It expects IN to keep a fifth of the rows, and then hashes the larger side of a join."""
        if options.get("literal_binds"):
            return super().visit_id_join(join, **options)
        rows = self.process(join.left, **options)
        column = self.condition(join.test.clauses, **options)
        return f"{rows} JOIN (SELECT {_unnested(join.test.ids)} AS id) AS ids ON ids.id = {column}"


def _goes_as_text(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" and len(values) <= LONGEST_AS_TEXT


def _unnested(values: np.ndarray) -> str:
    return f"unnest(CAST('{values.tolist()}' AS BIGINT[]))"
