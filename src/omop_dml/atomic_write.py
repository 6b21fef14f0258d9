"""Writing files whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from omop_dml.errors import OutputError

_EARLIER = ".omop-dml-earlier"  # is in a folder only while its files are being replaced


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A hidden, private folder on the target's own file system, where a rename is atomic."""
    scratch = (target if target.is_dir() else target.parent) / f".omop-dml-{secrets.token_hex(6)}"
    try:
        scratch.mkdir(0o700, parents=True)
        yield scratch
    except OSError as error:
        raise OutputError(
            f"{target} cannot be written: {error.strerror}. Check the path, your rights and the "
            "free space."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def require_writable(path: Path, overwrite: bool = True, option: str = "--overwrite") -> None:
    """To find out before the work, and not after it."""
    _require_free(path, overwrite, option)
    with scratch_beside(path):
        pass


def _require_free(path: Path, overwrite: bool, option: str) -> None:
    if os.path.lexists(path) and not overwrite:
        raise OutputError(f"{path} exists. Choose another name, or pass {option}.")


@contextmanager
def staged_file(
    path: Path, overwrite: bool, option: str = "--overwrite", *, private: bool = False
) -> Iterator[Path]:
    """Where to write it. Only its owner may read a `private` one, as suits a file about persons."""
    _require_free(path, overwrite, option)
    with scratch_beside(path) as scratch:
        stage = scratch / path.name
        yield stage
        _flush(stage)
        if private:
            stage.chmod(0o600)
        _require_free(path, overwrite, option)
        stage.replace(path)


def move_together(stage: Path, folder: Path, names: Collection[str]) -> None:
    """Other files may share the folder, so these go one by one. Until all have, the ones that they
    replace are kept, and `last_complete` reads those.
    """
    for name in names:
        _flush(stage / name)
    if not folder.exists():
        stage.rename(folder)
        return
    earlier = stage / _EARLIER
    earlier.mkdir()
    for name in names:
        if (folder / name).exists():
            shutil.copy2(folder / name, earlier / name)
        else:
            (earlier / f"{name}.absent").touch()
    earlier.rename(folder / _EARLIER)
    try:
        for name in names:
            (stage / name).replace(folder / name)
        (folder / _EARLIER).rename(earlier)
    finally:
        roll_back(folder)


def roll_back(folder: Path) -> None:
    """Undo a replacement that was cut short."""
    if (earlier := folder / _EARLIER).is_dir():
        with scratch_beside(folder) as scratch:
            for path in earlier.iterdir():
                if path.suffix == ".absent":
                    (folder / path.stem).unlink(missing_ok=True)
                else:
                    Path(shutil.copy2(path, scratch)).replace(folder / path.name)
            earlier.rename(scratch / _EARLIER)


def last_complete(path: Path) -> Path:
    """The file as the last finished write left it."""
    kept = path.parent / _EARLIER / path.name
    return kept if kept.exists() else path


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
