"""build_covariates against SQL that does all the work on the server, with equal matrices.

For three windows the peer has FeatureExtraction's shape: a temporary table for each domain and
window, a table of their names, and one fetch of all their rows. For the roll-up it joins each
record to CONCEPT_ANCESTOR. Both are driven from Python.
"""

import argparse
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import scipy.sparse as sp

import omop_dml as od
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.synth.vocabulary import DRUGS

USERS = od.CohortDefinition(entry={"concepts": [drug[0] for drug in DRUGS.values()], "first": True})
# FeatureExtraction's name for each domain, and our analysis ids: plain, and rolled up.
DOMAINS = {
    "Condition": ("ConditionOccurrence", 101, 209),
    "Drug": ("DrugExposure", 301, 409),
    "Procedure": ("ProcedureOccurrence", 501, 599),
    "Device": ("DeviceExposure", 601, 699),
    "Measurement": ("Measurement", 701, 799),
    "Observation": ("Observation", 801, 899),
}
WINDOWS = {"AnyTimePrior": (0, None), "LongTerm": (1, 365), "ShortTerm": (3, 30)}


def records(domain, analysis, days=None, rolled_up=False):
    table = EVENT_TABLES[domain]
    concept, join = f"e.{table.concept}", ""
    where = f"{concept} <> 0 AND e.{table.start} <= c.index_date"
    if days:
        where += f" AND e.{table.start} >= c.index_date - {days}"
    if rolled_up:
        join = f"""JOIN concept_ancestor a ON a.descendant_concept_id = {concept}
            JOIN concept g ON g.concept_id = a.ancestor_concept_id AND g.domain_id = '{domain}'
            AND (g.vocabulary_id NOT LIKE 'RxNorm%' OR g.concept_class_id = 'Ingredient')"""
        concept = "g.concept_id"
    return f"""SELECT CAST(concept AS BIGINT) * 1000 + {analysis} AS covariate_id, row_id FROM (
        SELECT DISTINCT c.row_id, {concept} AS concept FROM person_rows c
        JOIN {table.name} e ON e.person_id = c.person_id {join} WHERE {where}) r"""


WORK = {
    "three windows": (
        od.CovariateSettings(
            feature_extraction={name + w: True for name, *_ in DOMAINS.values() for w in WINDOWS}
        ),
        [
            records(domain, plain + step, days)
            for domain, (_, plain, _) in DOMAINS.items()
            for step, days in WINDOWS.values()
        ],
    ),
    "roll-up": (
        od.CovariateSettings(preset="ever"),
        [
            records(domain, analysis, rolled_up=analysis == grouped)
            for domain, (_, plain, grouped) in DOMAINS.items()
            for analysis in (plain, grouped)
        ],
    ),
}


def by_rows(result):
    parts = iter(partial(result.fetchmany, 100_000), [])
    return np.concatenate([np.array(part) for part in parts]).T


def by_arrays(result):
    return result.fetchnumpy().values()


def on_the_server(connect, fetch, n_rows, queries):
    with closing(connect()) as connection:
        if isinstance(connection, psycopg.Connection) and "concept_ancestor" in queries[1]:
            # With parallel workers, one of the roll-up's statements runs for minutes.
            connection.execute("SET max_parallel_workers_per_gather = 0")
        for k, query in enumerate(queries):
            connection.execute(f"CREATE TEMP TABLE t{k} AS {query}")
            connection.execute(f"""SELECT covariate_id, concept_name
                FROM (SELECT DISTINCT covariate_id FROM t{k}) t
                LEFT JOIN concept ON concept_id = (covariate_id - covariate_id % 1000) / 1000
            """).fetchall()
        union = " UNION ALL ".join(f"SELECT * FROM t{k}" for k in range(len(queries)))
        ids, rows = fetch(connection.execute(union))
    columns, ids = pd.factorize(ids, sort=True)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (n_rows, len(ids))), ids


def ours(db, schema, cohort, settings):
    with od.connect(db, schema) as cdm:
        return od.build_covariates(cdm, cohort, settings)


def timed(function, rounds):
    seconds = []
    for _ in range(rounds):
        start, result = time.perf_counter(), function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def compare(engine, db, schema, connect, fetches, cohort, rounds):
    for work, (settings, queries) in WORK.items():
        own, found = timed(partial(ours, db, schema, cohort, settings), rounds)
        for fetch in fetches:
            peer = partial(on_the_server, connect, fetch, len(cohort), queries)
            other, (matrix, ids) = timed(peer, 1 if fetch is by_rows else rounds)
            coded = found.covariates.query("analysis_id > 100").sort_values("covariate_id")
            assert np.array_equal(coded.covariate_id, ids)
            assert not (found.matrix[:, coded.index] != matrix).nnz
            print(
                f"{engine}, {work}, {matrix.nnz / 1e6:.1f}M values, {fetch.__name__}: "
                f"peer {other:.2f} s, ours {own:.2f} s, {other / own:.1f}x",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--postgres", metavar="URL", help="also time this; it gains a schema")
    options = parser.parse_args()
    tables = od.make_hospital(options.persons, options.seed).tables
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cdm.duckdb")
        od.write_cdm(path, tables)
        with od.connect(path) as cdm:
            cohort = od.build_cohort(cdm, USERS)
        rows = pd.DataFrame(
            {"person_id": cohort.subject_id, "index_date": cohort.cohort_start_date.dt.date}
        ).reset_index(names="row_id")
        create = "CREATE TABLE person_rows (row_id int, person_id bigint, index_date date)"
        with duckdb.connect(path) as connection:
            connection.execute(create).append("person_rows", rows)
        print(f"a cohort of {len(cohort):,}")
        connect = partial(duckdb.connect, path, read_only=True)
        compare("DuckDB", path, None, connect, [by_rows, by_arrays], cohort, options.rounds)
    if url := options.postgres:
        schema = f"covariates_{options.seed}"
        od.write_cdm(url, tables, schema)
        connect = partial(psycopg.connect, url, options=f"-c search_path={schema}", autocommit=True)
        with connect() as connection:
            with connection.execute(create).copy("COPY person_rows FROM STDIN") as copy:
                for row in rows.itertuples(index=False):
                    copy.write_row(row)
            connection.execute("VACUUM ANALYZE")
        compare("Postgres", url, schema, connect, [by_rows], cohort, options.rounds)


if __name__ == "__main__":
    main()
