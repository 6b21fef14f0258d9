"""Writing files whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from omop_dml.errors import OutputError

_PENDING = ".omop-dml-new"  # is in a folder only while its files are being replaced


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
        flush(stage)
        if private:
            stage.chmod(0o600)
        _require_free(path, overwrite, option)
        stage.replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time, where the system can lock a folder. The lock dies with its holder."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def move_together(stage: Path, folder: Path) -> None:
    """One rename makes all its files those of the folder, which the caller has locked.

    Other files may share the folder, so they are then put in their places one by one. Until they
    are, `last_complete` finds them.
    """
    for path in stage.iterdir():
        flush(path)
    stage.rename(folder / _PENDING)
    try:
        finish_moving(folder)
    finally:
        finish_moving(folder)  # after Ctrl-C


def finish_moving(folder: Path) -> None:
    """All the old files go first, so that none ever stands beside a new one."""
    if (pending := folder / _PENDING).is_dir():
        paths = sorted(pending.iterdir())
        for path in paths:
            (folder / path.name).unlink(missing_ok=True)
        for path in paths:
            path.replace(folder / path.name)
        pending.rmdir()


def last_complete(path: Path) -> Path:
    """The file as the last write left it, even if that was killed."""
    pending = path.parent / _PENDING / path.name
    return pending if pending.exists() else path


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
