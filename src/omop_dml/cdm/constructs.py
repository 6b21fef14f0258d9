"""The few expressions that each engine spells in its own way.

Each names a method `visit_...` of the classes in `dialects`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from sqlalchemy.sql.functions import FunctionElement

Expression = sa.ColumnElement[Any]


def integer(number: int) -> Expression:
    """Written into the statement, so that its type is plain and GROUP BY can repeat it."""
    return sa.literal_column(str(int(number)), sa.Integer)


def add_days(day: Expression, days: Expression | int) -> Expression:
    if isinstance(days, int):
        return _AddDays(day, integer(days)) if days else day
    return _AddDays(day, sa.cast(days, sa.Integer))


class _AddDays(FunctionElement[Any]):
    __visit_name__ = "add_days"
    type = sa.Date()
    inherit_cache = True


class days_between(FunctionElement[int]):
    """Days from the first date to the second."""

    __visit_name__ = "days_between"
    type = sa.Integer()
    inherit_cache = True


def year_of(day: Expression) -> Expression:
    return sa.cast(sa.extract("year", day), sa.Integer)


class rearranged(FunctionElement[str]):
    """A text, with a pattern's match replaced by these groups, written as in `\\1-\\2`."""

    __visit_name__ = "rearranged"
    type = sa.Text()
    inherit_cache = False

    def __init__(self, text: Expression, pattern: str, groups: str) -> None:
        self.groups = groups
        super().__init__(text, pattern)


class refusal(FunctionElement[str]):
    """A message that stops the query once it is cast to a number or a date."""

    __visit_name__ = "refusal"
    type = sa.Text()
    inherit_cache = True


def numbered(rows: sa.FromClause, name: str) -> sa.CTE:
    """With a last column that tells the rows apart, as their own ids may repeat."""
    key = _RowKey(rows.c.person_id, *rows.c).label(name)
    return sa.select(rows, key).cte().prefix_with("MATERIALIZED")


class _RowKey(FunctionElement[Any]):
    __visit_name__ = "row_key"
    type = sa.BigInteger()
    inherit_cache = True


class Match(NamedTuple):
    table: sa.FromClause
    on: Expression
    present: bool  # or else there must be none


def matching(rows: sa.FromClause, matches: Iterable[Match]) -> sa.Subquery:
    source = rows
    for match in matches:
        source = SemiJoin(source, match.table, match.on, isouter=not match.present)
    return sa.select(*rows.c).select_from(source).subquery()


class SemiJoin(sa.Join):
    """The left rows that have a match or, if `isouter`, that have none."""

    __visit_name__ = "semi_join"
    inherit_cache = False


class ClientTable(sa.TableClause):
    """Integers and dates sent along with a statement, where others would write a temp table."""

    __visit_name__ = "client_table"
    inherit_cache = False

    def __init__(self, name: str, **arrays: np.ndarray) -> None:
        self.arrays = {
            key: values.astype("datetime64[D]" if values.dtype.kind == "M" else np.int64)
            for key, values in arrays.items()
        }
        kinds: dict[str, sa.types.TypeEngine[Any]] = {"M": sa.Date(), "i": sa.BigInteger()}
        super().__init__(name, *(sa.column(k, kinds[v.dtype.kind]) for k, v in self.arrays.items()))

    @cached_property
    def texts(self) -> dict[str, str]:
        """Kept, as one cohort is sent with many statements."""
        return {name: array_text(values) for name, values in self.arrays.items()}


def array_text(values: np.ndarray) -> str:
    items = np.datetime_as_string(values) if values.dtype.kind == "M" else values
    return "{" + ",".join(map(str, items.tolist())) + "}"


class is_among(FunctionElement[bool]):
    """Membership of a list of ids, however long."""

    __visit_name__ = "is_among"
    type = sa.Boolean()
    inherit_cache = False

    def __init__(self, column: Expression, ids: Iterable[int]) -> None:
        self.ids = np.unique(np.fromiter(ids, np.int64))
        super().__init__(column)


def having_ids(rows: sa.Subquery, column: str, ids: Iterable[int]) -> sa.Select[Any]:
    """`is_among`, for the first filter of a large table. The result must be given no WHERE."""
    return sa.select(*rows.c).select_from(IdJoin(rows, rows, is_among(rows.c[column], ids)))


class IdJoin(sa.Join):
    __visit_name__ = "id_join"
    inherit_cache = False

    @property
    def test(self) -> is_among:
        clause: Any = self.onclause
        return clause.element if hasattr(clause, "operator") else clause
