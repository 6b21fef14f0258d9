"""The results folder."""

import math
import os
from pathlib import Path
from typing import Any

import pandas as pd

from omop_dml.atomic_write import last_complete
from omop_dml.errors import OutputError
from omop_dml.results.csv_files import read_csv, write_csv
from omop_dml.results.folder import RESULTS, digest, read_manifest, staged_folder, write_manifest
from omop_dml.results.summary import DIAGNOSTICS, NOT_EVALUATED
from omop_dml.results.tables import COLUMNS, Results
from omop_dml.spec.study import Study

FORMAT_VERSION = 3
REPORT = "report.html"
RESULT_FILES = (*(f"{table}.csv" for table in COLUMNS), REPORT)
# The format that each table came with, unless that is 2.
_FIRST_FORMAT = {"estimates": 1, "attrition": 1, "concepts": 1, "few_events": 3}


def save_results(
    results: Results, folder: str | os.PathLike[str], *, unblind: bool = False
) -> None:
    """Write the results folder. Earlier results in it are replaced, and nothing else is.

    With `unblind`, the report also shows the estimates that failed a diagnostic.
    """
    with staged_folder(Path(folder), RESULT_FILES) as stage:
        write_results(results, stage, unblind)


def rewrite_report(folder: Path, unblind: bool) -> Results:
    """From the tables in a results folder, which stay as they are."""
    results, manifest = load_results(folder), read_manifest(folder)
    assert manifest is not None
    with staged_folder(folder, [REPORT]) as stage:
        _write_report(results, stage, unblind)
        write_manifest(stage, manifest | {"unblinded": unblind})
    return results


def _write_report(results: Results, stage: Path, unblind: bool) -> None:
    from omop_dml.report.page import render_report  # brings in matplotlib

    (stage / REPORT).write_text(render_report(results, unblind=unblind), encoding="utf-8")


def write_results(results: Results, stage: Path, unblind: bool) -> None:
    _write_report(results, stage, unblind)
    for table in COLUMNS:
        write_csv(getattr(results, table), stage / f"{table}.csv")
    manifest = {
        "format_version": FORMAT_VERSION,
        "package_version": results.package_version,
        "vocabulary_version": results.vocabulary_version,
        "seed": results.study.seed,
        "study_fingerprint": results.study.fingerprint,
        "study": results.study.model_dump(mode="json"),
        "notes": results.notes,
        "unblinded": unblind,
    }
    write_manifest(stage, manifest)


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a results folder back."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    if manifest is None:
        raise OutputError(
            f"{folder} holds no {RESULTS.manifest} of omop-dml. Name a results folder."
        )
    if manifest["format_version"] > FORMAT_VERSION:
        raise OutputError(f"{folder} was written by a newer omop-dml. Upgrade to read it.")
    tables = {}
    for table in (t for t in COLUMNS if _FIRST_FORMAT.get(t, 2) <= manifest["format_version"]):
        path = last_complete(folder / f"{table}.csv")
        if not path.is_file() or digest(path) != manifest["files"][path.name]:
            raise OutputError(f"{path} is missing, or changed since it was written. Run again.")
        tables[table] = read_csv(path, COLUMNS[table])
    if manifest["format_version"] == 1:
        tables["estimates"] = _estimates_of_format_1(tables["estimates"])
    return Results(
        study=Study.model_validate(manifest["study"]),
        notes=tuple(manifest["notes"]),
        package_version=manifest["package_version"],
        vocabulary_version=manifest["vocabulary_version"],
        **tables,
    )


def _estimates_of_format_1(stored: pd.DataFrame) -> pd.DataFrame:
    """It had only the lasso, effects for everyone, and no diagnostics."""
    added: dict[str, Any] = {
        name: math.nan if kind is float else kind()
        for name, kind in COLUMNS["estimates"].items()
        if name not in stored
    }
    learner = stored.method.map(lambda method: "" if method == "crude" else "lasso")
    added |= {f"{name}_diagnostic": NOT_EVALUATED for name in DIAGNOSTICS} | {"unblind": True}
    return stored.assign(**added | {"learner": learner, "population": "everyone"})
