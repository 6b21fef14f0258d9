"""The key ATLAS definitions against Circe's SQL, on the key database enlarged by copying.

Needs the package duckcdm, which writes Circe's SQL. That is done before the clock starts, while
our own time includes looking up the concept sets and compiling. Both sides fetch their rows.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
from duckcdm.circe import build_cohort_query
from duckcdm.sqlrender import render, translate

import omop_dml as od
from omop_dml.cdm.tables import TABLES

SCHEMA = "circe_benchmark"
COHORT = """CREATE TEMP TABLE found (
    cohort_definition_id int, subject_id bigint, cohort_start_date date, cohort_end_date date)"""


def enlarged(folder, persons):
    """Each copy of a person gets new ids, for their records and visits too."""
    original = duckdb.read_parquet(str(folder / "person.parquet")).count("*").fetchall()[0][0]
    copies, tables = -(-persons // original), {}
    for name, columns in TABLES.items():
        source = f"read_parquet('{folder / name}.parquet')"
        query = f"FROM {source}"
        if "person_id" in columns:
            ids = {"person_id", f"{name}_id", "visit_occurrence_id", "visit_detail_id"} & {*columns}
            shifted = ", ".join(f"{c} + copy * 10000000 AS {c}" for c in ids)
            query = (
                f"SELECT t.* REPLACE ({shifted}) FROM {source} t, range({copies}) r(copy) "
                "ORDER BY copy, t.person_id"
            )
        tables[name] = duckdb.sql(query).df().dropna(axis=1, how="all")
    return tables


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def with_circe(connection, statements):
    try:
        connection.execute(statements)
    except psycopg.errors.QueryCanceled:
        return None
    result = connection.execute("SELECT subject_id, cohort_start_date, cohort_end_date FROM found")
    return (
        result.df() if hasattr(result, "df") else pd.DataFrame(result.fetchall(), columns=[0, 1, 2])
    )


def compare(paths, db, connection, dialect, rounds):
    connection.execute(COHORT)
    with od.connect(db, SCHEMA) as cdm:
        for path in paths:
            sql = build_cohort_query(
                path.read_text("utf-8"), cdm_schema=SCHEMA, target_table="found", cohort_id=1
            )
            statements, definition = translate(render(sql), dialect), od.load_cohort(path)
            for _ in range(rounds):
                theirs, expected = timed(with_circe, connection, statements)
                ours, rows = timed(od.build_cohort, cdm, definition)
                same = None
                if expected is not None:
                    expected = expected.set_axis(rows.columns, axis=1).astype(rows.dtypes)
                    same = rows.equals(expected.sort_values(list(rows), ignore_index=True))
                yield path.stem, theirs, ours, len(rows), same


def all_together(paths, db, rounds):
    definitions = [od.load_cohort(path) for path in paths]
    with od.connect(db, SCHEMA) as cdm:
        return min(timed(od.build_cohorts, cdm, definitions)[0] for _ in range(rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", type=Path, help="the folder that holds cdm/ and definitions/")
    parser.add_argument("--persons", type=int, default=250_000)
    parser.add_argument("--rounds", type=int, default=2, help="the quickest of these counts")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth alone")
    parser.add_argument("--postgres", metavar="URL", help="in place of DuckDB; it gains a schema")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    paths = sorted((options.keys / "definitions").glob("*.json"))[:: options.every]
    with tempfile.TemporaryDirectory() as folder:
        db = options.postgres or Path(folder, "cdm.duckdb")
        od.write_cdm(db, enlarged(options.keys / "cdm", options.persons), SCHEMA)
        if options.postgres:
            connection, dialect = psycopg.connect(db, autocommit=True), "postgresql"
            connection.execute("SET jit = off")  # as we do
            connection.execute("SET statement_timeout = '3s'")  # some would run for many minutes
        else:
            connection, dialect = duckdb.connect(db, read_only=True), "duckdb"
            connection.execute("SET enable_progress_bar = false")
        with connection:
            found = list(compare(paths, db, connection, dialect, options.rounds))
            together = all_together(paths, db, options.rounds)
    columns = ["definition", "circe", "ours", "rows", "same"]
    table = pd.DataFrame(found, columns=columns).astype({"same": float}).groupby("definition").min()
    table["times faster"] = table.circe / table.ours
    print(table.nsmallest(8, "times faster").round(3).to_string(), end="\n\n")
    print(f"Circe finished {table.same.count()} of {len(table)}.", end=" ")
    print(f"These had other rows: {table.index[table.same == 0].tolist()}")
    theirs, ours, median = table.circe.sum(), table.ours.sum(), table["times faster"].median()
    print(f"Circe: {theirs:.1f} s. Ours together: {together:.1f} s, {theirs / together:.2f}x.")
    print(f"Ours one by one: {ours:.1f} s, {theirs / ours:.2f}x, and the median {median:.2f}x.")


if __name__ == "__main__":
    main()
