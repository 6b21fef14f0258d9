"""A database with no data, on which a job runs only to show its statements."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from omop_dml.backends.base import CatalogRow, Cdm, dtypes
from omop_dml.cdm.dialects.base import EXAMPLE_DATE, Spellings
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import REQUIRED_TABLES
from omop_dml.queries.purposes import purpose_of
from omop_dml.queries.vocabulary import Query


class Statement(NamedTuple):
    purpose: str
    query: Any


class DryRun(Cdm):
    """It keeps each statement, and answers so that a job goes on to those that it seldom needs.

    A look-up finds one concept, which is not standard, and a cohort has one row. There are no
    records, and the data have no last day.
    """

    is_dry_run, thread_safe = True, False

    def __init__(
        self, engine: type[Spellings], layout: Layout, without_rows: frozenset[str] = frozenset()
    ) -> None:
        self.statements: list[Statement] = []
        self._engine, self._without_rows = engine, without_rows
        self.open_layout(layout, REQUIRED_TABLES)

    def has_rows(self, table: str) -> bool:
        return super().has_rows(table) and table not in self._without_rows

    def with_cohort_table(self, given: str) -> Layout:
        return self.layout.with_standard_cohort_table(given, self._engine.quoted_schema)

    def fetch(self, query: Query) -> pd.DataFrame:
        types = dtypes(query)
        return pd.DataFrame(self.fetch_rows(query), columns=list(types), dtype=object).astype(types)

    def fetch_rows(self, query: Query) -> list[tuple[Any, ...]]:
        self.statements.append(Statement(purpose_of(query), query))
        columns = query.selected_columns
        return [] if "row_id" in columns else [tuple(map(_example, columns))]

    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        self.statements.append(Statement(purpose_of(query), self._engine.for_integers(query)))
        return [np.empty(0, np.int64) for _ in query.selected_columns]

    def catalog(self, tables: Mapping[str, list[str]], named: Sequence[str]) -> list[CatalogRow]:
        return []

    def close(self) -> None:
        pass


def _example(column: Any) -> Any:
    if isinstance(column.type, sa.Date):
        return None if column.name == "day" else EXAMPLE_DATE
    return "" if isinstance(column.type, sa.String) else 0
