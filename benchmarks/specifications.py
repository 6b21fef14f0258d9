"""Published Strategus specifications on a synthetic hospital, to a report and a bundle.

The hospital has none of their drugs. So each is run twice: with its own cohort definitions, which
find next to nobody, and with rows planted in a cohort table and its controls among the conditions.
"""

import argparse
import logging
import tempfile
import time
from itertools import cycle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import omop_dml as od
from omop_dml.synth.vocabulary import NULL_OUTCOMES


def planted_rows(study, periods, rng):
    """A fifth of the persons enter each exposure, and a tenth each outcome."""
    first, last = (
        pd.to_datetime(periods[f"observation_period_{x}_date"]) for x in ("start", "end")
    )
    shares = {one.id: 0.2 for one in study.exposures.values()}
    shares |= {one.id: 0.1 for one in study.outcomes.values()}
    for number, share in shares.items():
        start = (first + (last - first) * rng.random(len(periods))).dt.floor("D")
        end = start + pd.to_timedelta(rng.integers(30, 700, len(periods)), "D")
        rows = {"cohort_definition_id": number, "subject_id": periods.person_id}
        rows |= {
            "cohort_start_date": start.dt.date,
            "cohort_end_date": np.minimum(end, last).dt.date,
        }
        yield pd.DataFrame(rows)[rng.random(len(periods)) < share]


def plant(path, study, hospital):
    rng, periods = np.random.default_rng(0), hospital.tables["observation_period"]
    cohort = pd.concat(planted_rows(study, periods, rng))
    controls = [one.items[0].concept for one in study.controls.values()]
    pairs = pd.DataFrame(zip(controls, cycle(NULL_OUTCOMES)), columns=["above", "below"])
    with duckdb.connect(path) as connection:
        connection.register("rows", cohort).execute("CREATE TABLE cohort AS FROM rows")
        columns = "ancestor_concept_id, descendant_concept_id"
        connection.register("pairs", pairs).execute(
            f"INSERT INTO concept_ancestor ({columns}) FROM pairs"
        )
        connection.execute(
            "INSERT INTO concept (concept_id, concept_name, domain_id, standard_concept) SELECT "
            "DISTINCT above, 'Control', 'Condition', 'S' FROM pairs "
            "WHERE above NOT IN (SELECT concept_id FROM concept)"
        )


def measure(path, hospital, cohort_table):
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "cdm.duckdb")
        empty = pd.DataFrame({"person_id": np.empty(0, int)})
        od.write_cdm(
            database, dict.fromkeys(["drug_era", "condition_era"], empty) | hospital.tables
        )
        study = od.load_study(path, cohort_table=cohort_table)
        if cohort_table:
            plant(database, study, hospital)
        marks = [time.perf_counter()]
        with od.connect(database) as cdm:
            results = od.run_study(cdm, study)
        marks.append(time.perf_counter())
        od.save_results(results, Path(folder, "results"))
        marks.append(time.perf_counter())
        od.save_bundle(od.make_bundle(results, "site"), Path(folder, "site.zip"))
        marks.append(time.perf_counter())
        assert od.load_bundle(Path(folder, "site.zip")).study == study
    rows = results.estimates
    seconds = dict(zip(("run", "report", "export"), np.diff(marks).round().tolist(), strict=True))
    return {"estimates": len(rows), "ok": int((rows.status == "ok").sum())} | seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specifications", type=Path, nargs="+")
    parser.add_argument("--persons", type=int, default=5000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    hospital = od.make_hospital(arguments.persons, 0)
    for path in arguments.specifications:
        for table in None, "cohort":
            print(
                path.stem, "planted" if table else "own", measure(path, hospital, table), flush=True
            )
