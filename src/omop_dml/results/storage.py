"""The tables and the manifest of a results folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from omop_dml.atomic_write import last_complete
from omop_dml.backends.duckdb import read_parquet, write_parquet
from omop_dml.errors import OutputError
from omop_dml.notes import NOTES_FILE, as_text
from omop_dml.results import migration
from omop_dml.results.csv_files import read_csv, write_csv
from omop_dml.results.folder import (
    RESULTS,
    Kind,
    Manifest,
    digest,
    is_sealed,
    read_manifest,
    write_manifest,
)
from omop_dml.results.rows import METHOD, Columns
from omop_dml.results.tables import COLUMNS, OUTCOMES_WITH_FULL_BALANCE, Results, frame_of
from omop_dml.spec.study import Study, stored_study


class Versions(NamedTuple):
    """Of one kind of folder's format."""

    current: int
    first_with_fingerprint: int
    first_with_analyses: int  # and with a sealed manifest


VERSIONS = Versions(current=5, first_with_fingerprint=3, first_with_analyses=4)
_MANIFEST_TYPES = {"files": dict, "notes": list, "package_version": str}
COMPACT, FIRST_COMPACT = ("balance", "method_incidence"), 5  # tables in Parquet, and the format
_IN_CSV = [name for name in COLUMNS if name != "method_incidence"]
TABLE_FILES = (*(f"{name}.csv" for name in _IN_CSV), *(f"{name}.parquet" for name in COMPACT))
MAX_BALANCE_IN_CSV, LEAST_BALANCED_IN_CSV = 100_000, 3  # rows
# The format that each table came with, unless that is 2.
_FIRST_FORMAT = {"estimates": 1, "attrition": 1, "concepts": 1, "few_events": 3, "covariate_ref": 4}
_FIRST_FORMAT |= dict.fromkeys(
    ["follow_up", "time_course", "method_incidence", "method_preference"], 5
)


def write_tables(results: Results, stage: Path, unblinded: bool) -> Manifest:
    """Its manifest also covers what is in `stage` already."""
    for name in _IN_CSV:
        rows = _balance_for_csv(results) if name == "balance" else getattr(results, name)
        write_csv(rows, stage / f"{name}.csv")
    for name in COMPACT:
        write_parquet(getattr(results, name), stage / f"{name}.parquet")
    (stage / NOTES_FILE).write_text(as_text(results.notes), encoding="utf-8")
    manifest = {
        "format_version": VERSIONS.current,
        "package_version": results.package_version,
        "vocabulary_version": results.vocabulary_version,
        "seed": results.study.seed,
        "study_fingerprint": results.study.fingerprint,
        "study": results.study.written_out(),
        "notes": results.notes,
        "unblinded": unblinded,
    }
    return write_manifest(stage, manifest, sealed=True)


def _balance_for_csv(results: Results) -> pd.DataFrame:
    """With many outcomes it would fill a disk, and keeps only each method's least balanced."""
    rows = results.balance
    if len(rows) <= MAX_BALANCE_IN_CSV or len(results.study.outcomes) <= OUTCOMES_WITH_FULL_BALANCE:
        return rows
    sizes = rows.smd_after.fillna(rows.smd_before).abs().groupby([rows[name] for name in METHOD])
    return rows[sizes.rank(method="first", ascending=False) <= LEAST_BALANCED_IN_CSV]


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a results folder back. One in which a table or the manifest was edited is refused."""
    folder = Path(folder)
    manifest, study = checked_manifest(folder)
    version, tables = manifest["format_version"], {}
    for table in (name for name in COLUMNS if _FIRST_FORMAT.get(name, 2) <= version):
        if table in COMPACT and version >= FIRST_COMPACT:
            path = _unchanged(folder / f"{table}.parquet", manifest)
            tables[table] = frame_of(read_parquet(path.read_bytes()), COLUMNS[table])
        else:
            tables[table] = read_table(folder, table, COLUMNS[table], manifest)
    if "balance" in tables:
        _unchanged(folder / "balance.csv", manifest)
    if version < VERSIONS.first_with_analyses:
        tables = migration.tables_of_format(version, tables, study)
    return Results(
        study=study,
        notes=tuple(manifest["notes"]),
        package_version=manifest["package_version"],
        vocabulary_version=manifest.get("vocabulary_version"),
        **tables,
    )


def read_table(folder: Path, name: str, columns: Columns, manifest: dict[str, Any]) -> pd.DataFrame:
    path = _unchanged(folder / f"{name}.csv", manifest)
    return migration.with_later_columns(read_csv(path, columns), columns)


def _unchanged(path: Path, manifest: dict[str, Any]) -> Path:
    path = last_complete(path)
    if not path.is_file() or digest(path) != manifest["files"].get(path.name):
        raise OutputError(f"{path} is missing, or changed since it was written. Run again.")
    return path


def checked_manifest(
    folder: Path, kind: Kind = RESULTS, versions: Versions = VERSIONS
) -> tuple[dict[str, Any], Study]:
    manifest = read_manifest(folder, kind)
    if manifest is None:
        raise OutputError(
            f"{folder} holds no {kind.manifest} of {kind.format}. Name such a folder."
        )
    try:
        if manifest["format_version"] > versions.current:
            raise OutputError(f"{folder} was written by a newer omop-dml. Upgrade to read it.")
        is_whole = all(isinstance(manifest[key], kind) for key, kind in _MANIFEST_TYPES.items())
        study = _unedited_study(manifest, versions) if is_whole else None
    except (LookupError, TypeError, ValueError, AttributeError):
        study = None
    if study is None:
        raise OutputError(
            f"{folder / kind.manifest} was changed after the run, so it may not describe these "
            "estimates. Restore it, or change the study file and run again."
        )
    return manifest, study


def _unedited_study(manifest: dict[str, Any], versions: Versions) -> Study | None:
    version, stored = manifest["format_version"], manifest["study"]
    if version >= versions.first_with_analyses or "analyses" in stored:
        return stored_study(stored) if is_sealed(manifest) else None
    has_fingerprint = version >= versions.first_with_fingerprint or "study_fingerprint" in manifest
    if has_fingerprint and manifest["study_fingerprint"] != migration.fingerprint_of_0_4(stored):
        return None
    return migration.study_of_0_4(stored)
