"""Finished fits, kept on disk so that an interrupted study can go on."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from omop_dml import __version__, array_archive
from omop_dml.array_archive import DAMAGE, Format
from omop_dml.errors import OutputError

FORMAT = Format("omop-dml checkpoint", 1)
PREFIX, DIGITS = ".omop-dml-checkpoint-", 32


class Checkpoint:
    """A folder with a file for each finished piece of work. With no `parent` it keeps nothing.

    It is named for a digest of all that could change a fit, so that other data, settings or
    releases never find it.
    """

    def __init__(self, parent: Path | None, inputs: Any, kind: Any) -> None:
        self._folder, self._kind = None, kind
        if parent is not None:
            digest = array_archive.digest((__version__, inputs), tuple[str, type(inputs)])  # type: ignore[misc]
            self._folder = parent / f"{PREFIX}{digest[:DIGITS]}"

    def load(self, name: str) -> Any:
        """None unless it was finished. A file that was cut short is simply done again."""
        if self._folder:
            with suppress(OSError, *DAMAGE):
                return array_archive.read(self._folder / f"{name}.zip", self._kind)
        return None

    def save(self, name: str, finished: Any) -> None:
        if self._folder is None:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            array_archive.write(self._folder / f"{name}.zip", finished, self._kind, FORMAT)
        except FileNotFoundError:
            pass  # another run has just finished in this folder, and cleared it
        except OSError as error:
            raise OutputError(
                f"{self._folder} cannot be written: {error.strerror}. Check the path, your rights "
                "and the free space."
            ) from None


def remove_checkpoints(parent: Path) -> None:
    for path in parent.iterdir():
        if re.fullmatch(f"{re.escape(PREFIX)}[0-9a-f]{{{DIGITS}}}", path.name):
            shutil.rmtree(path, ignore_errors=True)
