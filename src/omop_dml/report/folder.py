"""Writing files whole or not at all, and never over someone else's."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from omop_dml.errors import OutputError


class Kind(NamedTuple):
    """Of output: the name of its manifest, and the format that this declares."""

    manifest: str
    format: str


RESULTS = Kind("manifest.json", "omop-dml results")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(stage: Path, content: dict[str, Any], kind: Kind = RESULTS) -> None:
    """It covers whatever is in the folder already, and any `files` that `content` lists."""
    files = content.get("files", {}) | {path.name: digest(path) for path in sorted(stage.iterdir())}
    text = json.dumps({"format": kind.format, **content, "files": files}, indent=2)
    (stage / kind.manifest).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path, kind: Kind = RESULTS) -> dict[str, Any] | None:
    """None unless the folder holds a manifest of ours."""
    try:
        manifest = json.loads((folder / kind.manifest).read_bytes())
    except (OSError, ValueError):
        return None
    is_ours = isinstance(manifest, dict) and manifest.get("format") == kind.format
    return manifest if is_ours else None


def require_ours(folder: Path, names: Collection[str], kind: Kind) -> None:
    """A file is ours if our manifest lists it, and nobody has changed it since."""
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder} is a file, and results need a folder. Choose another name.")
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
def _scratch(parent: Path, target: Path) -> Iterator[Path]:
    """A hidden folder on the target's own file system, where a rename is atomic."""
    scratch = parent / f".omop-dml-{secrets.token_hex(6)}"
    try:
        scratch.mkdir(parents=True)
        yield scratch
    except OSError as error:
        raise OutputError(
            f"{target} cannot be written: {error.strerror}. Check the path, your rights and the "
            "free space."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged_folder(folder: Path, names: Collection[str], kind: Kind = RESULTS) -> Iterator[Path]:
    """A folder in which to write `names` and a manifest. They reach `folder` if the block succeeds.

    Entered before the work starts, it also finds out early whether `folder` can be written.
    """
    require_ours(folder, names, kind)
    with _scratch(folder if folder.is_dir() else folder.parent, folder) as stage:
        yield stage
        for name in *names, kind.manifest:
            _flush(stage / name)
        require_ours(folder, names, kind)
        if not folder.exists():
            stage.rename(folder)
            return
        # Other files may share the folder. The manifest goes last, as it vouches for the rest.
        for name in *names, kind.manifest:
            (stage / name).replace(folder / name)


@contextmanager
def staged_file(path: Path, overwrite: bool, option: str = "--overwrite") -> Iterator[Path]:
    if os.path.lexists(path) and not overwrite:
        raise OutputError(f"{path} exists. Choose another name, or pass {option}.")
    with _scratch(path.parent, path) as stage:
        stage.chmod(0o700)
        yield stage / path.name
        _flush(stage / path.name)
        (stage / path.name).replace(path)


@contextmanager
def staged_private_file(path: Path, overwrite: bool, option: str = "--overwrite") -> Iterator[Path]:
    """A file about persons, which only its owner may read."""
    with staged_file(path, overwrite, option) as stage:
        yield stage
        stage.chmod(0o600)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
