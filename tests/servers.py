"""A Postgres and a Spark of our own, which only this machine can reach."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import duckdb
import psycopg
import pytest

import omop_dml as od


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


READER = """
    SET password_encryption = 'scram-sha-256';
    CREATE ROLE reader LOGIN PASSWORD 'open-sesame';
    REVOKE ALL ON DATABASE postgres FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
    GRANT CONNECT ON DATABASE postgres TO reader;
    ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader
"""


class Postgres:
    """A server of our own, on a private socket. `reader` has SELECT and nothing else."""

    def __init__(self, socket_folder):
        self.host = quote(str(socket_folder), safe="")
        self.owner, self.reader = self.url("postgres"), self.url("reader:open-sesame")
        self.schemas = (f"cdm_{k}" for k in itertools.count())

    def url(self, user):
        return f"postgresql://{user}@{self.host}/postgres"

    def execute(self, statement):
        with psycopg.connect(self.owner) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def load(self, tables):
        schema = next(self.schemas)
        od.write_cdm(self.owner, tables, schema)
        return schema


@contextmanager
def server_folder():
    """A private folder, and a function that runs Postgres's programs on the data in it."""
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    if not found:
        unavailable("Postgres is not installed: pg_ctl is not on PATH")
    # Postgres refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(found).resolve().parent / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        try:
            yield folder, run
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def start(folder, run, settings=""):
    run(
        "pg_ctl",
        "start",
        "-l",
        f"{folder}/log",
        "-o",
        f"-k {folder} -c listen_addresses= -F {settings}",
    )


class Spark:
    """A live session, which also serves Spark Connect. It is set up for tiny tables."""

    def __init__(self, folder):
        try:
            from pyspark.sql import SparkSession
        except ImportError:
            unavailable("Spark is not installed: pip install '.[spark]', and Java 17 or later")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "master": "local[1]",
            "driver.host": "127.0.0.1",
            "driver.bindAddress": "127.0.0.1",
            "driver.memory": "2g",
            "driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "connect.grpc.binding.address": "127.0.0.1",
            "connect.grpc.binding.port": port,
            "ui.enabled": "false",
            "ui.showConsoleProgress": "false",
            "sql.warehouse.dir": str(folder / "warehouse"),
            "sql.artifact.isolation.enabled": "false",
            "sql.session.timeZone": "UTC",
            "sql.shuffle.partitions": 1,
            "sql.adaptive.enabled": "false",
            "sql.codegen.wholeStage": "false",
        }
        builder = SparkSession.builder.config(map={f"spark.{k}": v for k, v in settings.items()})
        self.session, self.url = builder.getOrCreate(), f"sc://127.0.0.1:{port}"
        self.session.sparkContext.setLogLevel("OFF")
        self.folder, self.schemas = folder, (f"cdm_{k}" for k in itertools.count())

    def load(self, tables):
        path = self.folder / f"{next(self.schemas)}.duckdb"
        od.write_cdm(path, tables)
        return self.copy(path)

    def copy(self, path, schema="main"):
        """A DuckDB schema's tables and views, with their names and types."""
        own = next(self.schemas)
        self.session.sql(f"CREATE SCHEMA {own}")
        with duckdb.connect(path, read_only=True) as connection:
            listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
            for (name,) in connection.execute(listed, [schema]).fetchall():
                rows, file = (
                    connection.sql(f'FROM "{schema}"."{name}"'),
                    f"{self.folder}/{own}_{name}",
                )
                rows.write_parquet(file)
                kinds = {"VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP_NTZ"}
                columns = ", ".join(
                    f"`{column}` {kinds.get(str(kind), kind)}"
                    for column, kind in zip(rows.columns, rows.types, strict=True)
                )
                self.session.sql(
                    f"CREATE TABLE {own}.{name} ({columns}) USING parquet LOCATION '{file}'"
                )
        return f"spark_catalog.{own}"
