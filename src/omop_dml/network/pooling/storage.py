"""The folder of pooled results."""

import os
from pathlib import Path

from omop_dml import __version__
from omop_dml.network.pooling.results import COLUMNS, PooledResults
from omop_dml.report.files import NO_REPORT, REPORT, add_drawings
from omop_dml.results import migration
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import Kind, staged_folder, write_manifest
from omop_dml.results.storage import Versions, checked_manifest, read_table
from omop_dml.results.tables import table
from omop_dml.spec.analysis import MAIN
from omop_dml.spec.synthesis import Synthesis

POOLED = Kind("manifest.json", "omop-dml pooled results")
VERSIONS = Versions(current=3, first_with_fingerprint=1, first_with_analyses=2)
POOLED_FILES = (*(f"{name}.csv" for name in COLUMNS), REPORT)
# The format that each of the later tables came with.
_FIRST_FORMAT = dict.fromkeys(["heterogeneity", "heterogeneity_sites"], 2)
_FIRST_FORMAT |= dict.fromkeys(["characteristics", "time_course", "follow_up", "concepts"], 3)


def save_pooled(
    results: PooledResults, folder: str | os.PathLike[str], *, unblind: bool = False
) -> None:
    """Write the tables and the report. Earlier ones are replaced, and nothing else is."""

    def draw(stage: Path) -> None:
        from omop_dml.network.pooling.report import render_pooled

        (stage / REPORT).write_text(render_pooled(results, unblind), encoding="utf-8")

    with staged_folder(Path(folder), POOLED_FILES, POOLED) as stage:
        for name in COLUMNS:
            write_csv(getattr(results, name), stage / f"{name}.csv")
        (stage / REPORT).write_text(NO_REPORT)
        about = {
            "format_version": VERSIONS.current,
            "package_version": __version__,
            "unblinded": unblind,
            "study_fingerprint": results.study.fingerprint,
            "notes": results.notes,
            "synthesis": results.synthesis.model_dump(mode="json"),
            "study": results.study.written_out(),
        }
        manifest = write_manifest(stage, about, POOLED, sealed=True)
    add_drawings(draw, Path(folder), [REPORT], POOLED, manifest)


def load_pooled(folder: str | os.PathLike[str]) -> PooledResults:
    """Read a folder of pooled results back."""
    manifest, study = checked_manifest(Path(folder), POOLED, VERSIONS)
    is_current, tables = manifest["format_version"] >= VERSIONS.first_with_analyses, {}
    for name, columns in COLUMNS.items():
        if _FIRST_FORMAT.get(name, 1) > manifest["format_version"]:
            tables[name] = table(name, [], COLUMNS)
        elif is_current:
            tables[name] = read_table(Path(folder), name, columns, manifest)
        else:
            rows = read_table(Path(folder), name, columns, manifest).assign(analysis=MAIN)
            tables[name] = table(name, migration.with_plain_populations(rows), COLUMNS)
    synthesis = Synthesis.model_validate(manifest.get("synthesis", {}))
    return PooledResults(study=study, synthesis=synthesis, notes=tuple(manifest["notes"]), **tables)
