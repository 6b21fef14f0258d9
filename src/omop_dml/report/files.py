"""A results folder with its report. The tables are saved first, as they took long to make."""

import logging
import os
from collections.abc import Callable, Collection
from pathlib import Path

from omop_dml.notes import NOTES_FILE
from omop_dml.results.folder import (
    RESULTS,
    Kind,
    Manifest,
    is_sealed,
    staged_folder,
    write_manifest,
)
from omop_dml.results.storage import TABLE_FILES, checked_manifest, load_results, write_tables
from omop_dml.results.tables import Results
from omop_dml.study.checkpoint import remove_checkpoints

log = logging.getLogger(__name__)
REPORT = "report.html"
RESULT_FILES = (*TABLE_FILES, NOTES_FILE, REPORT)
NO_REPORT = (
    "<!doctype html><title>No report</title>"
    "<p>The tables in this folder are complete, but their report has not been drawn."
)


def save_results(
    results: Results, folder: str | os.PathLike[str], *, unblind: bool = False
) -> None:
    """Write the results folder. Earlier results in it are replaced, and nothing else is.

    With `unblind`, the report also shows the estimates that failed a diagnostic.
    """
    with staged_folder(Path(folder), RESULT_FILES) as stage:
        manifest = write_without_report(results, stage, unblind)
    remove_checkpoints(Path(folder))
    add_report(results, Path(folder), manifest)


def write_without_report(results: Results, stage: Path, unblind: bool) -> Manifest:
    (stage / REPORT).write_text(NO_REPORT)
    return write_tables(results, stage, unblind)


def add_report(results: Results, folder: Path, manifest: Manifest) -> None:
    def draw(stage: Path) -> None:
        _write_report(results, stage, unblind=manifest["unblinded"])

    add_drawings(draw, folder, [REPORT], RESULTS, manifest, "run `omop-dml report` on it")


def add_drawings(
    draw: Callable[[Path], object],
    folder: Path,
    names: Collection[str],
    kind: Kind,
    manifest: Manifest,
    remedy: str = "run the command again",
) -> None:
    """To tables that are saved. Whatever goes wrong in drawing, they stay."""
    try:
        with staged_folder(folder, names, kind, beside=manifest) as stage:
            draw(stage)
            write_manifest(stage, manifest, kind, sealed=is_sealed(manifest))
    except Exception as error:
        log.warning(
            f"The tables in {folder} are complete, but {' and '.join(names)} could not be drawn "
            f"({type(error).__name__}: {error}). Mend that, and {remedy}."
        )


def rewrite_report(folder: Path, unblind: bool, exact_counts: bool) -> Results:
    """From the tables in a results folder, which stay as they are."""
    (manifest, _), results = checked_manifest(folder), load_results(folder)
    with staged_folder(folder, [REPORT], beside=manifest) as stage:
        _write_report(results, stage, unblind=unblind, exact_counts=exact_counts)
        write_manifest(stage, manifest | {"unblinded": unblind}, sealed=is_sealed(manifest))
    return results


def _write_report(results: Results, stage: Path, **options: bool) -> None:
    from omop_dml.report.page import render_report

    (stage / REPORT).write_text(render_report(results, **options), encoding="utf-8")
