"""One class for each engine's SQL. They only compile: statements run on the engine's own driver."""

from omop_dml.cdm.dialects.base import Spellings
from omop_dml.cdm.dialects.duckdb import DuckDB
from omop_dml.cdm.dialects.postgres import Postgres
from omop_dml.cdm.dialects.spark import Spark

ENGINES: dict[str, type[Spellings]] = {kind.engine: kind for kind in (DuckDB, Postgres, Spark)}
