"""A results folder with its report."""

import os
from pathlib import Path

from omop_dml.results.folder import is_sealed, staged_folder, write_manifest
from omop_dml.results.storage import TABLE_FILES, checked_manifest, load_results, write_tables
from omop_dml.results.tables import Results
from omop_dml.study.checkpoint import remove_checkpoints

REPORT = "report.html"
RESULT_FILES = (*TABLE_FILES, REPORT)


def save_results(
    results: Results, folder: str | os.PathLike[str], *, unblind: bool = False
) -> None:
    """Write the results folder. Earlier results in it are replaced, and nothing else is.

    With `unblind`, the report also shows the estimates that failed a diagnostic.
    """
    with staged_folder(Path(folder), RESULT_FILES) as stage:
        write_results(results, stage, unblind)
    remove_checkpoints(Path(folder))


def rewrite_report(folder: Path, unblind: bool) -> Results:
    """From the tables in a results folder, which stay as they are."""
    results, (manifest, _) = load_results(folder), checked_manifest(folder)
    with staged_folder(folder, [REPORT]) as stage:
        _write_report(results, stage, unblind)
        write_manifest(stage, manifest | {"unblinded": unblind}, sealed=is_sealed(manifest))
    return results


def write_results(results: Results, stage: Path, unblind: bool) -> None:
    _write_report(results, stage, unblind)
    write_tables(results, stage, unblind)


def _write_report(results: Results, stage: Path, unblind: bool) -> None:
    from omop_dml.report.page import render_report  # brings in matplotlib

    (stage / REPORT).write_text(render_report(results, unblind=unblind), encoding="utf-8")
