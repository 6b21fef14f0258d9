"""The few expressions that each engine spells in its own way."""

from collections.abc import Iterable
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

Expression = sa.ColumnElement[Any]


def whole(number: int) -> Expression:
    """Written into the statement, so that its type is plain and GROUP BY can repeat it."""
    return sa.literal_column(str(int(number)), sa.Integer)


def add_days(day: Expression, days: Expression | int) -> Expression:
    if isinstance(days, int):
        return _add_days(day, whole(days)) if days else day
    return _add_days(day, sa.cast(days, sa.Integer))


class _add_days(FunctionElement[Any]):
    type = sa.Date()
    inherit_cache = True


class days_between(FunctionElement[int]):
    """Days from the first date to the second."""

    type = sa.Integer()
    inherit_cache = True


def year_of(day: Expression) -> Expression:
    return sa.cast(sa.extract("year", day), sa.Integer)


def _is_spark(compiler: SQLCompiler) -> bool:
    return compiler.dialect.name == "spark"


@compiles(_add_days)
def _sum_of_days(element: _add_days, compiler: SQLCompiler, **options: Any) -> str:
    day, days = (compiler.process(part, **options) for part in element.clauses)
    return f"date_add({day}, {days})" if _is_spark(compiler) else f"({day} + {days})"


@compiles(days_between)
def _days_between(element: days_between, compiler: SQLCompiler, **options: Any) -> str:
    start, end = (compiler.process(part, **options) for part in element.clauses)
    return f"datediff({end}, {start})" if _is_spark(compiler) else f"({end} - {start})"


class rearranged(FunctionElement[str]):
    """A text, with a pattern's match replaced by these groups, written as in `\\1-\\2`."""

    type = sa.Text()
    inherit_cache = False

    def __init__(self, text: Expression, pattern: str, groups: str) -> None:
        self.groups = groups
        super().__init__(text, pattern)


@compiles(rearranged)
def _rearranged(element: rearranged, compiler: SQLCompiler, **options: Any) -> str:
    groups = element.groups.replace("\\", "$") if _is_spark(compiler) else element.groups
    return compiler.process(sa.func.regexp_replace(*element.clauses, groups), **options)


class refusal(FunctionElement[str]):
    """A message that stops the query once it is cast to a number or a date."""

    type = sa.Text()
    inherit_cache = True


@compiles(refusal)
def _refusal(element: refusal, compiler: SQLCompiler, **options: Any) -> str:
    """Spark can be set to cast it to NULL."""
    message = compiler.process(element.clauses, **options)
    return f"raise_error({message})" if _is_spark(compiler) else message


def numbered(rows: sa.FromClause, name: str) -> sa.CTE:
    """With a last column that tells the rows apart, as their own ids may repeat."""
    key = _row_key(rows.c.person_id, *rows.c).label(name)
    return sa.select(rows, key).cte().prefix_with("MATERIALIZED")


class _row_key(FunctionElement[Any]):
    type = sa.BigInteger()
    inherit_cache = True


@compiles(_row_key)
def _numbering(element: _row_key, compiler: SQLCompiler, **options: Any) -> str:
    """Spark works a CTE out anew for each use, so there the order must be the same each time."""
    if not _is_spark(compiler):
        return "row_number() OVER ()"
    person, *order = (compiler.process(part, **options) for part in element.clauses)
    return (
        f"struct({person}, row_number() OVER (PARTITION BY {person} ORDER BY {', '.join(order)}))"
    )


class Match(NamedTuple):
    table: sa.FromClause
    on: Expression
    present: bool  # or else there must be none


def matching(rows: sa.FromClause, matches: Iterable[Match]) -> sa.Subquery:
    source = rows
    for match in matches:
        source = _SemiJoin(source, match.table, match.on, isouter=not match.present)
    return sa.select(*rows.c).select_from(source).subquery()


class _SemiJoin(sa.Join):
    inherit_cache = False


@compiles(_SemiJoin)
def _semi_join(join: _SemiJoin, compiler: SQLCompiler, **options: Any) -> str:
    """DuckDB runs EXISTS at half the speed of a SEMI JOIN, which Postgres does not have."""
    left, right = (compiler.process(side, **options) for side in (join.left, join.right))
    on = compiler.process(join.onclause, **options | {"asfrom": False})  # type: ignore[arg-type]
    if compiler.dialect.name != "postgresql":
        return f"{left} {'ANTI' if join.isouter else 'SEMI'} JOIN {right} ON {on}"
    word = "AND" if isinstance(join.left, _SemiJoin) else "WHERE"
    return f"{left} {word} {'NOT ' * join.isouter}EXISTS (SELECT 1 FROM {right} WHERE {on})"


class ClientTable(sa.TableClause):
    """Integers and dates sent along with a statement, where others would write a temp table."""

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
        return {name: _array_text(values) for name, values in self.arrays.items()}


@compiles(ClientTable)
def _client_table(table: ClientTable, compiler: Any, **options: Any) -> str:
    named = f"{table.name} ({', '.join(table.arrays)})"
    if options.get("literal_binds"):
        rows = zip(*(values.tolist() for values in table.arrays.values()), strict=True)
        cells = ([f"DATE '{v}'" if isinstance(v, date) else str(v) for v in row] for row in rows)
        return f"(VALUES {', '.join('(' + ', '.join(row) + ')' for row in cells)}) AS {named}"
    if compiler.dialect.name == "duckdb" and _is_short(*table.arrays.values()):
        columns = (f"{_unnested(values)} AS {name}" for name, values in table.arrays.items())
        return f"(SELECT {', '.join(columns)}) AS {table.name}"
    if compiler.dialect.name != "postgresql":
        typed = ", ".join(f"CAST({c.name} AS {c.type}) AS {c.name}" for c in table.c)
        return f"(SELECT {typed} FROM {compiler.register(table)}) AS {table.name}"
    arrays = ", ".join(_array(table.texts[c.name], c.type, compiler, **options) for c in table.c)
    return f"unnest({arrays}) AS {named}"


class is_among(FunctionElement[bool]):
    """Membership of a list of ids, however long."""

    type = sa.Boolean()
    inherit_cache = False

    def __init__(self, column: Expression, ids: Iterable[int]) -> None:
        self.ids = np.unique(np.fromiter(ids, np.int64))
        super().__init__(column)


@compiles(is_among)
def _is_among(element: is_among, compiler: Any, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    if len(element.ids) == 0:
        return "(1 = 0)"
    is_duckdb = compiler.dialect.name == "duckdb"
    longest_list = {"duckdb": 1, "postgresql": 100, "spark": 2000}[compiler.dialect.name]
    if options.get("literal_binds") or len(element.ids) <= longest_list:
        return f"({column} IN ({', '.join(map(str, element.ids.tolist()))}))"
    if is_duckdb and _is_short(element.ids):  # it would try a plain list's ids one by one
        return f"({column} IN (SELECT {_unnested(element.ids)}))"
    if compiler.dialect.name != "postgresql":
        table = ClientTable(f"client_ids_{len(compiler.client_tables)}", id=element.ids)
        return f"({column} IN (SELECT id FROM {compiler.process(table, **options)}))"
    ids = _array(_array_text(element.ids), sa.BigInteger(), compiler, **options)
    return f"({column} = ANY({ids}))"


def having_ids(rows: sa.Subquery, column: str, ids: Iterable[int]) -> sa.Select[Any]:
    """`is_among`, for the first filter of a large table. The result must be given no WHERE."""
    return sa.select(*rows.c).select_from(_IdJoin(rows, rows, is_among(rows.c[column], ids)))


class _IdJoin(sa.Join):
    inherit_cache = False


@compiles(_IdJoin)
def _id_join(join: Any, compiler: SQLCompiler, **options: Any) -> str:
    """DuckDB expects IN to keep a fifth of the rows, and then hashes the larger side of a join."""
    rows, inner = compiler.process(join.left, **options), options | {"asfrom": False}
    test = join.onclause.element if hasattr(join.onclause, "operator") else join.onclause
    if compiler.dialect.name != "duckdb" or options.get("literal_binds"):
        return f"{rows} WHERE {compiler.process(test, **inner)}"
    column = compiler.process(test.clauses, **inner)
    return f"{rows} JOIN (SELECT {_unnested(test.ids)} AS id) AS ids ON ids.id = {column}"


def _is_short(*arrays: np.ndarray) -> bool:
    """Whether DuckDB reads them sooner as text than as a table."""
    return all(values.dtype.kind == "i" and len(values) <= 2000 for values in arrays)


def _unnested(values: np.ndarray) -> str:
    return f"unnest(CAST('{values.tolist()}' AS BIGINT[]))"


def _array_text(values: np.ndarray) -> str:
    items = np.datetime_as_string(values) if values.dtype.kind == "M" else values
    return "{" + ",".join(map(str, items.tolist())) + "}"


def _array(text: str, kind: sa.types.TypeEngine[Any], compiler: SQLCompiler, **options: Any) -> str:
    """One bound value, since a statement takes at most 65,535. As text it is quickest to build."""
    bound = compiler.process(sa.bindparam(None, text, sa.types.NullType()), **options)
    return f"CAST({bound} AS {kind}[])"
