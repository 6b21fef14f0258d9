"""The example study on a synthetic hospital, beside the truth."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pandas as pd

from omop_dml.backends.address import connect, write_cdm
from omop_dml.definitions import load_study
from omop_dml.extract.study import Progress
from omop_dml.report.files import RESULT_FILES, add_report, write_without_report
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import staged_folder
from omop_dml.results.tables import Results
from omop_dml.study.run import run_study
from omop_dml.synth.hospital import Hospital, make_hospital

DATABASE, STUDY, TRUTH = "hospital.duckdb", "study.yaml", "truth.csv"


def run_demo(folder: Path, persons: int, seed: int, progress: Progress) -> Results:
    """Leaves the database, the study file and the results in `folder`.

    The estimates that come back have a column `truth`.
    """
    with staged_folder(folder, [*RESULT_FILES, DATABASE, STUDY, TRUTH]) as stage:
        progress("Inventing a hospital", 0, 2)
        hospital = make_hospital(persons, seed)
        progress("Inventing a hospital", 1, 2)
        write_cdm(stage / DATABASE, hospital.tables)
        progress("Inventing a hospital", 2, 2)
        (stage / STUDY).write_bytes(files("omop_dml.synth").joinpath(STUDY).read_bytes())
        with connect(stage / DATABASE) as cdm:
            results = run_study(cdm, load_study(stage / STUDY), progress=progress)
        estimates = beside_truth(results, hospital)
        truths = estimates[["target", "comparator", "outcome", "estimand", "truth"]]
        write_csv(truths.drop_duplicates(), stage / TRUTH)
        manifest = write_without_report(results, stage, unblind=False)
    progress("Report", 0, 1)
    add_report(results, folder, manifest)
    progress("Report", 1, 1)
    return replace(results, estimates=estimates)


def beside_truth(results: Results, hospital: Hospital) -> pd.DataFrame:
    """The estimates, each with the true value of its own estimand."""
    outcomes = results.study.all_outcomes
    truth = [
        hospital.true_effects(row.target, outcomes[row.outcome].concepts[0])[row.estimand]
        for row in results.estimates.itertuples()
    ]
    return results.estimates.assign(truth=truth)
