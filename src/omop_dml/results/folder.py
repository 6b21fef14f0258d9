"""Folders with a manifest, which are never written over someone else's files."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from omop_dml.atomic_write import (
    finish_moving,
    last_complete,
    locked,
    move_together,
    require_writable,
    scratch_beside,
)
from omop_dml.errors import OutputError
from omop_dml.spec import fingerprint


class Kind(NamedTuple):
    """Of output: the name of its manifest, and the format that this declares."""

    manifest: str
    format: str


RESULTS = Kind("manifest.json", "omop-dml results")
SEAL = "manifest_sha256"
Manifest = dict[str, Any]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(
    stage: Path, content: dict[str, Any], kind: Kind = RESULTS, *, sealed: bool = False
) -> Manifest:
    """It covers whatever is in the folder already, and any `files` that `content` lists.

    A `sealed` one also has a checksum of itself, by which an edit shows.
    """
    files = content.get("files", {}) | {path.name: digest(path) for path in sorted(stage.iterdir())}
    manifest = {"format": kind.format, **content, "files": files}
    if sealed:
        manifest[SEAL] = _seal(manifest)
    text = json.dumps(manifest, indent=2) + "\n"
    (stage / kind.manifest).write_text(text, encoding="utf-8")
    return dict(json.loads(text))


def is_sealed(manifest: dict[str, Any]) -> bool:
    return bool(manifest.get(SEAL) == _seal(manifest))


def _seal(manifest: dict[str, Any]) -> str:
    return fingerprint.digest({key: value for key, value in manifest.items() if key != SEAL})


def read_manifest(folder: Path, kind: Kind = RESULTS) -> dict[str, Any] | None:
    """None unless the folder holds a manifest of ours."""
    try:
        manifest = json.loads(last_complete(folder / kind.manifest).read_bytes())
    except (OSError, ValueError):
        return None
    is_ours = isinstance(manifest, dict) and manifest.get("format") == kind.format
    return manifest if is_ours else None


def require_ours(folder: Path, names: Collection[str], kind: Kind) -> None:
    """A file is ours if our manifest lists it, and nobody has changed it since."""
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder} is a file, and results need a folder. Choose another name.")
    require_writable(folder)
    with locked(folder):
        _require_unchanged(folder, names, kind)


def _require_unchanged(folder: Path, names: Collection[str], kind: Kind) -> None:
    finish_moving(folder)
    manifest = read_manifest(folder, kind)
    digests = manifest.get("files", {}) if manifest else {}
    for name in *names, kind.manifest:
        path = folder / name
        if not os.path.lexists(path) or (name == kind.manifest and manifest):
            continue
        if not path.is_file() or digests.get(name) != digest(path):
            raise OutputError(
                f"{path} was not written by omop-dml, or has been changed since. It is left as "
                "it is: move it, or choose another folder."
            )


@contextmanager
def staged_folder(
    folder: Path, names: Collection[str], kind: Kind = RESULTS, beside: Manifest | None = None
) -> Iterator[Path]:
    """Where to write `names` and a manifest. They reach `folder` if the block succeeds.

    Files that go `beside` an earlier manifest's are dropped if another run has replaced that.
    """
    require_ours(folder, names, kind)
    with scratch_beside(folder) as scratch:
        (stage := scratch / "files").mkdir()
        yield stage
        folder.mkdir(exist_ok=True)
        with locked(folder):
            _require_unchanged(folder, names, kind)
            if beside is None or beside == read_manifest(folder, kind):
                move_together(stage, folder)


@contextmanager
def replacing_folder(
    folder: Path, names: Collection[str], kind: Kind, about: Manifest
) -> Iterator[Path]:
    """For files of which only `names` are known beforehand. The earlier output's others go."""
    earlier = [
        name
        for name in (read_manifest(folder, kind) or {}).get("files", ())
        if Path(name).name == name
    ]
    ours = [*names, *earlier]
    with staged_folder(folder, ours, kind) as stage:
        yield stage
        written = {path.name for path in stage.iterdir()}
        ours += written  # which are checked with the others, before any is moved
        write_manifest(stage, about, kind)
    for name in set(earlier) - written:
        (folder / name).unlink(missing_ok=True)
