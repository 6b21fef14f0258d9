"""Spark, through Spark Connect or a live session. It makes only temporary views."""

import re
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.backends.base import CatalogRow, Cdm, dtypes, explained
from omop_dml.cdm.dialects.spark import SETTINGS, Spark
from omop_dml.errors import DatabaseError
from omop_dml.queries.vocabulary import Query

try:
    import pyarrow as pa
    from pyspark.errors import AnalysisException, PySparkException
except ImportError:
    raise DatabaseError(
        "Spark needs an optional extra. In the project's folder, run: pip install '.[spark]', or "
        "for Databricks: pip install '.[databricks]'"
    ) from None

RETRIES, MAX_SCHEMAS_SEARCHED = 3, 50
_DIALECT = Spark.make_dialect()
# Spark's names of types, where Postgres and DuckDB have others.
_TYPES = {"int": "integer", "tinyint": "smallint", "string": "text", "void": "text"}
_TYPES["timestamp"] = "timestamp with time zone"
# A thread of its own says this after we have given the cause.
warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED", module="pyspark")


@contextmanager
def _explained(action: str, remedy: str) -> Iterator[None]:
    """Its errors have no common base: they come from Python, from the JVM and from gRPC."""
    with explained("Spark", Exception, action, remedy), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyspark")  # of pandas 3, which it is not given
        yield


def _remote(url: str) -> Any:
    if not re.fullmatch(r"sc://[^/;@\s]+(/(;[\w-]+=[^;]*)*;?)?", url):  # its error would quote it
        raise DatabaseError(
            "The Spark URL is malformed. Write it like sc://host:15002/;use_ssl=true."
        )
    with _explained("be reached", "Check the address, the port and the token."):
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession

        session = SparkSession(url)
        # Its own policy would try a wrong address for ten minutes.
        session.client.set_retry_policies([DefaultPolicy(max_retries=RETRIES)])
        try:
            session.sql("SELECT 1").toArrow()
        except Exception as error:
            raise RuntimeError(_first_cause(error)) from None
        return session


def _first_cause(error: BaseException) -> str:
    """Its own message says only that the retries ran out."""
    while (cause := error.__cause__ or error.__context__) and not hasattr(error, "details"):
        error = cause
    return str(error.details()) if hasattr(error, "details") else str(error)


class SparkCdm(Cdm):
    thread_safe = False  # two queries would share the names of their views

    def __init__(self, given: Any, *wanted: Any) -> None:
        self._is_ours = isinstance(given, str)
        self._spark = _remote(given) if self._is_ours else given
        self._tag = f"omop-dml-{secrets.token_hex(6)}"
        try:
            with _explained("be read", "Check that the session is running."):
                [(self._default, self.time_zone)] = self._spark.sql(SETTINGS).collect()
            self.find_tables(self._default, *wanted)
        except BaseException:
            self.close()
            raise

    def catalog(self, tables: Mapping[str, list[str]], named: Sequence[str]) -> list[CatalogRow]:
        """A workspace can have thousands of schemas, so others are searched only if need be."""
        with _explained("list the tables", "Check this user's rights."):
            rows = [row for schema in named for row in self._columns(schema, tables)]
            if not (rows and named[0] in {row.schema for row in rows}):
                listed = [row[0] for row in self._spark.sql("SHOW SCHEMAS").collect()]
                others = {self._default, *listed[:MAX_SCHEMAS_SEARCHED]} - set(named)
                rows += [row for schema in sorted(others) for row in self._columns(schema, tables)]
            return rows

    def _columns(self, schema: str, tables: Mapping[str, list[str]]) -> Iterator[CatalogRow]:
        quoted, listed = Spark.quoted_schema(schema), []
        with suppress(AnalysisException):  # there is no such schema
            listed = self._spark.sql(f"SHOW TABLES IN {quoted}").collect()
        for _, table, is_temporary in listed:
            if table.lower() in tables and not is_temporary:
                name = f"{quoted}.{_DIALECT.identifier_preparer.quote_identifier(table)}"
                for column, kind in self._spark.table(name).dtypes:
                    kind = re.sub(r"^(var)?char\(\d+\)", "string", kind)
                    yield CatalogRow(schema, quoted, table, column, _TYPES.get(kind, kind))

    def _state(self) -> object:
        """Spark has no snapshot of several tables, but a change to one shows in its files."""
        found = {}
        with _explained("list the tables' files", "Check that the session is running."):
            for name, stored in self.layout.tables.items():
                quoted = _DIALECT.identifier_preparer.quote_identifier(stored.name)
                with suppress(PySparkException):  # a table may keep them to itself
                    files = self._spark.table(f"{stored.schema}.{quoted}").inputFiles()
                    found[name] = hash(frozenset(files))
        return found

    def fetch(self, query: Query) -> pd.DataFrame:
        nullable = {kind: pd.Int64Dtype() for kind in (pa.int16(), pa.int32(), pa.int64())}
        found = self._run(query).to_pandas(date_as_object=False, types_mapper=nullable.get)
        return found.astype(dtypes(query))

    def fetch_rows(self, query: Query) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self._run(query).columns), strict=True))

    def fetch_integers(self, query: Query) -> list[np.ndarray]:
        return [column.to_numpy() for column in self._run(query).columns]

    def _run(self, query: Query) -> Any:
        compiled: Any = query.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        spark = self._spark
        with _explained("run a query", "Check this user's rights, or mend that value or column."):
            spark.addTag(self._tag)
            try:
                for name, table in compiled.client_tables.items():
                    spark.createDataFrame(pa.table(table.arrays)).createTempView(name)
                values = {k: v for k, v in compiled.params.items() if f":{k}" in compiled.string}
                return spark.sql(compiled.string, values or None).toArrow()
            except KeyboardInterrupt:
                spark.interruptTag(self._tag)
                raise
            finally:
                spark.removeTag(self._tag)
                for name in compiled.client_tables:
                    spark.catalog.dropTempView(name)

    def close(self) -> None:
        """A session that was given is left running."""
        if self._is_ours:
            self._spark.stop()
