"""Writing a bundle as a zip file, with its page for the privacy officer."""

import os
import zipfile
from pathlib import Path

from omop_dml.atomic_write import flush, locked, scratch_beside
from omop_dml.errors import BundleError, OutputError
from omop_dml.network.archive import (
    BUNDLE,
    DAMAGE,
    FORMAT_VERSION,
    SETTINGS,
    manifest_of,
    study_checksum,
)
from omop_dml.network.bundle import COLUMNS, Bundle
from omop_dml.network.export.cohort_method import cohort_method_tables
from omop_dml.network.export.contents import digest_without_label, render_contents, with_label
from omop_dml.network.export.ohdsi_ids import cohort_ids
from omop_dml.network.export.ohdsi_metadata import metadata_tables
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import digest, write_manifest

PAGE = "contents.html"
FILE_MODE, COMPRESSION_LEVEL = 0o644, 3


def page_of(path: Path) -> Path:
    return path.with_suffix(".html")


def save_bundle(bundle: Bundle, path: str | os.PathLike[str]) -> None:
    """Write the zip and, beside it, a copy of its page. Only the site's own bundle is replaced."""
    path = Path(path)
    if path.suffix.lower() != ".zip":
        raise OutputError(f"{path} is not the name of a zip. End it in .zip.")
    with locked(path.parent):
        _require_ours(path, bundle.site)
    with scratch_beside(path) as scratch:
        stage, page, folder = scratch / "bundle.zip", scratch / PAGE, scratch / "files"
        folder.mkdir()
        tables = {name: getattr(bundle, name) for name in COLUMNS}
        for_ohdsi = cohort_method_tables(bundle) | metadata_tables(bundle)
        tables |= {"cohort_ids": cohort_ids(bundle.study)} | for_ohdsi
        for name, frame in tables.items():
            write_csv(frame, folder / f"{name}.csv", "NA" if name in for_ohdsi else "")
        digests = {name: digest(folder / f"{name}.csv") for name in tables}
        contents = render_contents(bundle, tables, digests)
        (folder / PAGE).write_text(contents, encoding="utf-8", newline="")
        about = {"format_version": FORMAT_VERSION} | {key: getattr(bundle, key) for key in SETTINGS}
        about |= {
            "study_fingerprint": bundle.study.fingerprint,
            "study": bundle.study.written_out(),
        }
        write_manifest(folder, about | {"study_sha256": study_checksum(about)}, BUNDLE)
        with zipfile.ZipFile(stage, "w") as archive:
            for file in sorted(folder.iterdir()):
                entry = zipfile.ZipInfo(file.name)  # without the time, or the file's owner
                entry.external_attr = FILE_MODE << 16
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED, COMPRESSION_LEVEL)
        page.write_text(
            with_label(contents, path.name, digest(stage)), encoding="utf-8", newline=""
        )
        flush(stage)
        flush(page)
        with locked(path.parent):
            _require_ours(path, bundle.site)
            page_of(path).unlink(missing_ok=True)  # no page may describe another zip, even briefly
            stage.replace(path)
            page.replace(page_of(path))


def _require_ours(path: Path, site: str) -> None:
    foreign, page = [path, page_of(path)], page_of(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _, manifest = manifest_of(archive)
        if manifest["site"] == site:
            is_its_page = page.is_file() and digest_without_label(page) == manifest["files"][PAGE]
            foreign = [] if is_its_page else [page]
    except (OSError, BundleError, *DAMAGE):
        pass
    for other in filter(os.path.lexists, foreign):
        raise OutputError(
            f"{other} exists, and is not of an export for this site. It is left as it is: move it, "
            "or choose another name."
        )
