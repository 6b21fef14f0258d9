"""Reading a bundle's zip file. That is done in memory, and nothing is unpacked."""

import hashlib
import json
import lzma
import os
import re
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from omop_dml.errors import BundleError
from omop_dml.network.bundle import COLUMNS, COUNTS, Bundle, check_settings
from omop_dml.results import migration
from omop_dml.results.csv_files import read_csv
from omop_dml.results.folder import Kind
from omop_dml.results.rows import ESTIMATE, TASK, every_task
from omop_dml.results.tables import table
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import MAIN
from omop_dml.spec.study import Study, stored_study
from omop_dml.stats.estimands import POPULATIONS

BUNDLE, FORMAT_VERSION = Kind("manifest.json", "omop-dml bundle"), 3
FIRST_WITH_ANALYSES, FIRST_ROUNDED = 2, 3
# The format that each of the later tables came with.
_FIRST_FORMAT = {"heterogeneity": 2} | dict.fromkeys(
    ["follow_up", "propensity_model", "time_course"], 3
)
MAX_BYTES, MAX_MANIFEST_BYTES, MAX_FILES = 2_000_000_000, 100_000_000, 200  # unpacked
SETTINGS: dict[str, Any] = {
    "site": str,
    "min_count": int,
    "exact_counts": bool,
    "exact_curves": bool,
}
SETTINGS |= {"package_version": str, "vocabulary_version": str | None}
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OverflowError)
DAMAGE += (LookupError, TypeError, ValueError, AttributeError)  # type: ignore[assignment]
LARGEST_FIGURE = 1e100
_RESEND = "Ask the site to export it again."


def load_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Read a bundle, after checking its size and each file's SHA-256."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive)
    except BundleError as error:
        raise BundleError(f"{path} {error}") from None
    except OSError as error:
        raise BundleError(
            f"{path} cannot be read: {error.strerror or error}. Name the zip that export wrote."
        ) from None
    except DAMAGE:
        raise BundleError(f"{path} is damaged, or is not a zip from export. {_RESEND}") from None


def manifest_of(archive: zipfile.ZipFile) -> tuple[str, dict[str, Any]]:
    """And the folder that it is in, as a zip that was unpacked and packed again has one."""
    entries = archive.infolist()
    if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise BundleError(
            f"is oversized: a bundle has at most {MAX_FILES} files and {MAX_BYTES:,} bytes, "
            "unpacked. Is it the right file?"
        )
    names = archive.namelist()
    for name in names:
        if re.search(r"^[/\\]|^\w:|(^|[/\\])\.\.([/\\]|$)", name) or names.count(name) > 1:
            raise BundleError(f"holds {name!r:.80}, which no bundle may. {_RESEND}")
    found = [name for name in names if PurePosixPath(name).name == BUNDLE.manifest]
    manifest = None
    if len(found) == 1 and archive.getinfo(found[0]).file_size <= MAX_MANIFEST_BYTES:
        with archive.open(found[0]) as file:
            manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
    if not (isinstance(manifest, dict) and manifest.get("format") == BUNDLE.format):
        raise BundleError("is not a bundle. Give the zip that omop-dml export wrote, one a site.")
    return found[0].removesuffix(BUNDLE.manifest), manifest


def _read(archive: zipfile.ZipFile) -> Bundle:
    folder, manifest = manifest_of(archive)
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise BundleError(
            f"has format {version}, which is newer than this omop-dml's {FORMAT_VERSION}. "
            "Upgrade to read it."
        )
    for name, wanted in manifest["files"].items():
        if folder + name not in archive.namelist():
            raise BundleError(f"is damaged: {name!s:.80} is missing. {_RESEND}")
        with archive.open(folder + name) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != wanted:  # type: ignore[call-overload]
                raise BundleError(f"is damaged: {name} was changed after the export. {_RESEND}")
    if version < FIRST_ROUNDED:
        manifest["exact_counts"] = True
    is_current = version >= FIRST_WITH_ANALYSES
    stored = [name for name in COLUMNS if _FIRST_FORMAT.get(name, 1) <= version]
    tables = {name: table(name, [], COLUMNS) for name in _FIRST_FORMAT}
    for name in stored:
        with archive.open(folder + f"{name}.csv") as file:
            rows = migration.with_later_columns(read_csv(file, COLUMNS[name]), COLUMNS[name])
        rows = rows if is_current else rows.assign(analysis=MAIN).astype({"analysis": "str"})
        if name == "covariates" and version < FIRST_ROUNDED:
            rows = migration.covariate_ref(rows)
        tables[name] = rows[list(COLUMNS[name])]
    check_settings(manifest["site"], manifest["min_count"])
    try:
        study, is_unedited = _study(manifest, is_current)
    except ValueError:
        raise BundleError(
            f"holds a study that this release cannot read. It is from omop-dml "
            f"{manifest['package_version']!s:.20}: upgrade to that."
        ) from None
    if not (
        all(isinstance(manifest[key], kind) for key, kind in SETTINGS.items())
        and version >= 1
        and all(f"{name}.csv" in manifest["files"] for name in stored)
        and is_unedited
        and _has_every_task(study, tables["estimates"])
        and _has_sound_curves(tables["estimates"], tables["curves"])
        and _has_sound_subgroups(study, tables["estimates"], tables["heterogeneity"])
    ):
        raise BundleError(f"is damaged: its manifest does not fit its study or tables. {_RESEND}")
    return Bundle(study=study, **{key: manifest[key] for key in SETTINGS}, **tables)


def _study(manifest: dict[str, Any], is_current: bool) -> tuple[Study, bool]:
    """And whether it is as the export wrote it."""
    stored = manifest["study"]
    if is_current:
        return stored_study(stored), manifest["study_sha256"] == study_checksum(manifest)
    is_unedited = manifest["study_fingerprint"] == migration.fingerprint_of_0_4(stored)
    return migration.study_of_0_4(stored), is_unedited


def study_checksum(manifest: dict[str, Any]) -> str:
    """Of the text itself, as a later release with more settings may give another fingerprint."""
    return fingerprint.digest([manifest["study"], manifest["study_fingerprint"]])


def _keys(rows: pd.DataFrame, columns: list[str]) -> set[tuple[str, ...]]:
    return set(rows[columns].itertuples(index=False, name=None))


def _has_every_task(study: Study, estimates: pd.DataFrame) -> bool:
    return bool(
        _keys(estimates, TASK) == set(every_task(study))
        and not estimates.duplicated(ESTIMATE).any()
        and estimates.population.isin(POPULATIONS).all()
    )


def _has_sound_curves(estimates: pd.DataFrame, curves: pd.DataFrame) -> bool:
    points = curves.groupby(ESTIMATE).effect
    return bool(
        _keys(estimates[estimates.curve != ""], ESTIMATE) == _keys(curves, ESTIMATE)
        and (curves.select_dtypes(float).abs() < LARGEST_FIGURE).all(axis=None)
        and (points.size() > 1).all()
        and not (points.diff() <= 0).any()
    )


def _has_sound_subgroups(study: Study, estimates: pd.DataFrame, rows: pd.DataFrame) -> bool:
    given = rows[rows.curve != ""]
    return bool(
        _keys(rows, ESTIMATE) <= _keys(estimates, ESTIMATE)
        and rows.subgroup.isin(study.other_sides).all()
        and rows.population.isin(POPULATIONS).all()
        and not rows.duplicated([*ESTIMATE, "subgroup"]).any()
        and (given[[*COUNTS, "se"]].fillna(0) > 0).all(axis=None)
        and (given[["estimate", "se"]].abs() < LARGEST_FIGURE).all(axis=None)
    )
