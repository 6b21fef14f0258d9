"""The files that `omop-dml cohort` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from omop_dml.extract.cohort import INCLUSION_COLUMNS
from omop_dml.results.csv_files import write_csv


def write_inclusion_counts(by_cohort: Mapping[int, pd.DataFrame], path: Path) -> None:
    rows = [(k, *row) for k, counts in by_cohort.items() for row in counts.itertuples(index=False)]
    write_csv(pd.DataFrame(rows, columns=["cohort_definition_id", *INCLUSION_COLUMNS]), path)


def write_cohorts(cohorts: Sequence[tuple[str, pd.DataFrame]], path: Path) -> None:
    """OHDSI's cohort table, with a name beside each cohort's number."""
    frame = pd.concat(
        rows.assign(cohort_definition_id=number, cohort_name=name)
        for number, (name, rows) in enumerate(cohorts, 1)
    )
    frame = frame[["cohort_definition_id", *cohorts[0][1], "cohort_name"]]
    if path.suffix.lower() == ".csv":
        write_csv(frame, path)
    else:
        from omop_dml.backends.duckdb import write_parquet

        write_parquet(frame, path)
