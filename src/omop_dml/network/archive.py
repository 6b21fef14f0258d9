"""A bundle as a zip file. One is read in memory, and never unpacked."""

import hashlib
import json
import lzma
import os
import re
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from omop_dml.atomic_write import staged_file
from omop_dml.documents import NO_FILES
from omop_dml.errors import BundleError, OutputError
from omop_dml.network.bundle import COLUMNS, KEY, Bundle, check_settings
from omop_dml.network.export.cohort_method import cohort_ids, cohort_method_tables
from omop_dml.network.export.contents import render_contents
from omop_dml.results.csv_files import read_csv, write_csv
from omop_dml.results.folder import Kind, digest, write_manifest
from omop_dml.spec.study import Study

BUNDLE, FORMAT_VERSION = Kind("manifest.json", "omop-dml bundle"), 1
PAGE = "contents.html"
MAX_BYTES, MAX_MANIFEST_BYTES, MAX_FILES = 2_000_000_000, 100_000_000, 200  # unpacked
_SETTINGS: dict[str, Any] = {"site": str, "min_count": int, "exact_curves": bool}
_SETTINGS |= {"package_version": str, "vocabulary_version": str | None}
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OverflowError)
_DAMAGE += (LookupError, TypeError, ValueError, AttributeError)  # type: ignore[assignment]
_RESEND = "Ask the site to export it again."


def page_of(path: Path) -> Path:
    return path.with_suffix(".html")


def save_bundle(bundle: Bundle, path: str | os.PathLike[str]) -> None:
    """Write the zip and, beside it, a copy of its page. Only the site's own bundle is replaced."""
    path = Path(path)
    if path.suffix.lower() != ".zip":
        raise OutputError(f"{path} is not the name of a zip. End it in .zip.")
    _require_ours(path, bundle.site)
    with staged_file(page_of(path), True) as page, staged_file(path, True) as stage:
        folder = stage.parent / "files"
        folder.mkdir()
        tables = {name: getattr(bundle, name) for name in COLUMNS}
        tables |= {"cohort_ids": cohort_ids(bundle)} | cohort_method_tables(bundle)
        for name, frame in tables.items():
            write_csv(frame, folder / f"{name}.csv", "NA" * name.startswith("cm_"))
        digests = {name: digest(folder / f"{name}.csv") for name in tables}
        for copy in page, folder / PAGE:
            copy.write_text(render_contents(bundle, tables, digests), encoding="utf-8")
        about = {"format_version": FORMAT_VERSION} | {
            key: getattr(bundle, key) for key in _SETTINGS
        }
        about["study_fingerprint"] = bundle.study.fingerprint
        write_manifest(folder, about | {"study": bundle.study.model_dump(mode="json")}, BUNDLE)
        with zipfile.ZipFile(stage, "w") as archive:
            for file in sorted(folder.iterdir()):
                entry = zipfile.ZipInfo(file.name)  # without the time, or the file's owner
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED, 3)


def _require_ours(path: Path, site: str) -> None:
    foreign, page = [path, page_of(path)], page_of(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _, manifest = _manifest(archive)
        if manifest["site"] == site:
            is_its_page = page.is_file() and digest(page) == manifest["files"][PAGE]
            foreign = [] if is_its_page else [page]
    except (OSError, BundleError, *_DAMAGE):
        pass
    for other in filter(os.path.lexists, foreign):
        raise OutputError(
            f"{other} exists, and is not of an export for this site. It is left as it is: move it, "
            "or choose another name."
        )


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
    except _DAMAGE:
        raise BundleError(f"{path} is damaged, or is not a zip from export. {_RESEND}") from None


def _manifest(archive: zipfile.ZipFile) -> tuple[str, dict[str, Any]]:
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
    folder, manifest = _manifest(archive)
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
    tables = {}
    for table, columns in COLUMNS.items():
        with archive.open(folder + f"{table}.csv") as file:
            tables[table] = read_csv(file, columns)[list(columns)]
    check_settings(manifest["site"], manifest["min_count"])
    try:
        study = Study.model_validate(manifest["study"], context=NO_FILES)
    except ValueError:
        raise BundleError(
            f"holds a study that this release cannot read. It is from omop-dml "
            f"{manifest['package_version']!s:.20}: upgrade to that."
        ) from None
    if not (
        all(isinstance(manifest[key], kind) for key, kind in _SETTINGS.items())
        and version >= 1
        and all(f"{table}.csv" in manifest["files"] for table in COLUMNS)
        and study.fingerprint == manifest["study_fingerprint"]
        and _agree(study, tables["estimates"], tables["curves"])
    ):
        raise BundleError(f"is damaged: its manifest does not fit its study or tables. {_RESEND}")
    return Bundle(study=study, **{key: manifest[key] for key in _SETTINGS}, **tables)


def _agree(study: Study, estimates: pd.DataFrame, curves: pd.DataFrame) -> bool:
    promised = set(estimates.loc[estimates.curve != "", KEY].itertuples(index=False))
    points = curves.groupby(KEY).effect
    return bool(
        promised == set(curves[KEY].itertuples(index=False))
        and not estimates.duplicated(KEY).any()
        and set(estimates.target) == set(study.targets)
        and set(estimates.outcome) == set(study.all_outcomes)
        and (curves.select_dtypes(float).abs() < 1e100).all(axis=None)
        and (points.size() > 1).all()
        and not (points.diff() <= 0).any()
    )
