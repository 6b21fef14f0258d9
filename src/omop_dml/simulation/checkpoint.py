"""Finished repetitions, kept on disk so that an interrupted simulation can go on."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from omop_dml import __version__
from omop_dml.errors import OutputError
from omop_dml.simulation.replicate import ReplicateRow, World
from omop_dml.spec.plasmode import PlasmodeSettings

Key = tuple[int, int, int]  # the world's position, the persons, and the repetition


class Checkpoint:
    """A line for each repetition. The file is named for a digest of all that could change one, so
    other data or settings never find it, and it cannot be anybody else's.
    """

    def __init__(
        self, folder: Path | None, worlds: Iterable[World], settings: PlasmodeSettings
    ) -> None:
        self.done: dict[Key, list[ReplicateRow]] = {}
        self._path = folder and folder / f"plasmode-progress-{_digest(worlds, settings)}.jsonl"
        if self._path and self._path.exists():
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # a line that was cut short is simply done again
                    key, rows = json.loads(line)
                    self.done[tuple(key)] = [ReplicateRow(**row) for row in rows]
        self.add({})  # finds out now whether it can be written

    def add(self, finished: dict[Key, list[ReplicateRow]]) -> None:
        self.done |= finished
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.writelines("\n" + json.dumps(item, default=vars) for item in finished.items())
        except OSError as error:
            raise OutputError(
                f"{self._path} cannot be written: {error.strerror}. Check the path, your rights "
                "and the free space."
            ) from None


def _digest(worlds: Iterable[World], settings: PlasmodeSettings) -> str:
    total = hashlib.sha256(__version__.encode())
    total.update(settings.model_dump_json(exclude={"repetitions"}).encode())
    for world in worlds:
        matrix = world.matrix
        total.update(
            repr(
                (world.target, world.comparator, world.risks, world.group_size, matrix.shape)
            ).encode()
        )
        for values in matrix.indptr, matrix.indices, matrix.data, world.treatment:
            total.update(np.ascontiguousarray(values).data)
    return total.hexdigest()[:16]
