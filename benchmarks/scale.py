"""A study of a million persons, and of a tenth as many, from the command line to the report.

A fifth of the persons are a synthetic hospital. The rest are its copies, without the study's drugs.
Its common codes are split into children, until about 20,000 covariates are fitted.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
from timings import STUDY, command

import omop_dml as od
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.synth.vocabulary import DRUGS, NULL_OUTCOMES, make_vocabulary

COPIES, MAX_CHILDREN, CHILD_PREVALENCE = 4, 7, 0.0014
ELIGIBLE = 0.9  # about this share of the hospital passes the study's rules


def make_cdm(path, persons, seed):
    size = int(persons / (1 + COPIES) / ELIGIBLE)
    od.write_cdm(path, od.make_hospital(size, seed).tables)
    codes = make_vocabulary().codes[["concept_id", "prevalence"]]
    split = codes.assign(
        n=(codes.prevalence // CHILD_PREVALENCE).clip(upper=MAX_CHILDREN).astype(int)
    )
    with duckdb.connect(path) as connection:
        connection.register("split", split[split.n > 1])
        connection.execute(f"""
            CREATE TEMP TABLE child AS SELECT concept_id AS parent, concept_id * 10 + k AS id
                FROM split, range(10) t(k) WHERE k < n;
            INSERT INTO concept SELECT concept.* REPLACE (id AS concept_id)
                FROM concept JOIN child ON parent = concept_id;
            INSERT INTO concept_ancestor SELECT a.* REPLACE (id AS descendant_concept_id)
                FROM concept_ancestor a JOIN child ON parent = descendant_concept_id
                UNION ALL SELECT id, id, 0, 0 FROM child;
            CREATE TEMP TABLE drug AS SELECT descendant_concept_id FROM concept_ancestor
                WHERE ancestor_concept_id IN {tuple(drug[0] for drug in DRUGS.values())}
        """)
        concepts = {table.name: table.concept for table in EVENT_TABLES.values()}
        for table in "person", "observation_period", "death", *concepts:
            rows = f"FROM {table} t"
            if column := concepts.get(table):
                child = "s.concept_id * 10 + (hash(person_id, s.concept_id) % n)::int"
                rows = f"""SELECT t.* REPLACE (coalesce({child}, {column}) AS {column})
                    FROM {table} t LEFT JOIN split s ON s.concept_id = t.{column}"""
            kept = f"k = 0 OR {column} NOT IN (FROM drug)" if column else "true"
            connection.execute(f"""
                CREATE OR REPLACE TABLE {table} AS
                SELECT r.* REPLACE (person_id * {1 + COPIES} + k AS person_id)
                FROM ({rows}) r, range({1 + COPIES}) t(k)
                WHERE {kept}
            """)


def measure(folder, persons, seed):
    db, study, out = (folder / f"{persons}{end}" for end in (".duckdb", ".json", "-results"))
    if not db.exists():  # in a process of its own, since a child's peak starts from its parent's
        with ProcessPoolExecutor(1) as pool:
            pool.submit(make_cdm, db, persons, seed).result()
    with duckdb.connect(db, read_only=True) as connection:
        persons = len(connection.table("person"))
        events = sum(len(connection.table(table.name)) for table in EVENT_TABLES.values())
    settings = od.load_study(STUDY).model_dump(mode="json", exclude={"methods"})
    study.write_text(json.dumps(settings | {"negative_controls": list(NULL_OUTCOMES)}))
    seconds, peak = command("run", study, "--db", db, "--out", out)
    rows = pd.read_csv(out / "estimates.csv")
    first = rows[rows.outcome == "gi_bleed"].drop_duplicates("target")
    return {
        "persons": persons,
        "events": events,
        "cohort": first.target_subjects.sum() + first.comparator_subjects.max(),
        "covariates": rows.covariates.max(),
        "estimates": (rows.status == "ok").sum(),
        "of": len(rows),
        "seconds": round(seconds),
        "peak MB": round(peak),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--seed", type=int, default=31)
    parser.add_argument("--folder", help="keep the databases here, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for persons in options.persons:
            found = measure(Path(options.folder or name), persons, options.seed)
            print(", ".join(f"{key} {value:,}" for key, value in found.items()), flush=True)
