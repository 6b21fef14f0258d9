"""The results folder, and cohort files."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from omop_dml.errors import OutputError
from omop_dml.report.folder import FORMAT, MANIFEST, digest, read_manifest, staged_folder
from omop_dml.spec.study import Study
from omop_dml.study.results import COLUMNS, Results

FORMAT_VERSION = 1
RESULT_FILES = (*(f"{table}.csv" for table in COLUMNS), MANIFEST)


def save_results(results: Results, folder: str | os.PathLike[str]) -> None:
    """Write the results folder. Earlier results in it are replaced, and nothing else is."""
    with staged_folder(Path(folder), RESULT_FILES) as stage:
        write_results(results, stage)


def write_results(results: Results, stage: Path) -> None:
    """The manifest covers whatever else is in the folder already."""
    for table in COLUMNS:
        write_csv(getattr(results, table), stage / f"{table}.csv")
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": results.package_version,
        "vocabulary_version": results.vocabulary_version,
        "seed": results.study.seed,
        "study": results.study.model_dump(mode="json"),
        "notes": results.notes,
        "files": {path.name: digest(path) for path in sorted(stage.iterdir())},
    }
    (stage / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a results folder back."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    if manifest is None:
        raise OutputError(f"{folder} holds no {MANIFEST} of omop-dml. Name a results folder.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise OutputError(f"{folder} was written by a newer omop-dml. Upgrade to read it.")
    tables = {}
    for table in COLUMNS:
        path = folder / f"{table}.csv"
        if not path.is_file() or digest(path) != manifest["files"][path.name]:
            raise OutputError(f"{path} is missing, or changed since it was written. Run again.")
        tables[table] = _read_csv(path, COLUMNS[table])
    return Results(
        study=Study.model_validate(manifest["study"]),
        notes=tuple(manifest["notes"]),
        package_version=manifest["package_version"],
        vocabulary_version=manifest["vocabulary_version"],
        **tables,
    )


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    guarded = {
        name: values.str.replace(r"^(?=\s*[=+\-@]|['\t\r])", "'", regex=True)
        for name, values in frame.select_dtypes("str").items()
    }
    frame.assign(**guarded).to_csv(path, index=False, lineterminator="\r\n")


def _read_csv(path: Path, columns: dict[str, type]) -> pd.DataFrame:
    """As text first, or an outcome named NA or 007 would not come back as it went."""
    frame = pd.read_csv(path, dtype="str", na_filter=False)
    parsers = {
        str: lambda text: text.str.removeprefix("'"),
        bool: lambda text: text == "True",
        int: lambda text: text.astype("int64"),
        float: lambda text: text.replace("", "nan").astype(float),
    }
    return frame.assign(**{name: parsers[kind](frame[name]) for name, kind in columns.items()})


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
