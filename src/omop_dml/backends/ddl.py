"""Table definitions, for the one command that writes a database."""

from sqlalchemy.engine import Dialect

from omop_dml.cdm.tables import TABLES, column_type


def create_table(quoted_schema: str, table: str, dialect: Dialect) -> str:
    columns = ", ".join(f"{c} {column_type(c).compile(dialect)}" for c in TABLES[table])
    return f"CREATE TABLE {quoted_schema}.{table} ({columns})"
