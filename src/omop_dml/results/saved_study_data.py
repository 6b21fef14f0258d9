"""A study's data as one file, from which it can be fitted without the database."""

import os
from contextlib import suppress
from pathlib import Path

from omop_dml import array_archive
from omop_dml.array_archive import DAMAGE, Format
from omop_dml.atomic_write import require_writable, staged_file
from omop_dml.errors import OutputError
from omop_dml.extract.study_data import StudyData

FORMAT = Format("omop-dml study data", 2)


def save_study_data(data: StudyData, path: str | os.PathLike[str]) -> None:
    """The file has a row for each new user, so only its owner may read it.

    It replaces data that were saved earlier, and no other file.
    """
    path = Path(path)
    require_replaceable(path)
    with staged_file(path, overwrite=True, private=True) as stage:
        array_archive.write(stage, data, StudyData, FORMAT)
        require_replaceable(path)


def require_replaceable(path: Path) -> None:
    is_ours = False
    with suppress(OSError, *DAMAGE):
        is_ours = array_archive.format_of(path).name == FORMAT.name
    if os.path.lexists(path) and not is_ours:
        raise OutputError(
            f"{path} exists, and is not a study's saved data. It is left as it is: move it, or "
            "choose another name."
        )
    require_writable(path)


def load_study_data(path: str | os.PathLike[str]) -> StudyData:
    """Read what `save_study_data` wrote."""
    try:
        name, version = array_archive.format_of(Path(path))
        if name != FORMAT.name:
            raise ValueError(name)
        if version > FORMAT.version:
            raise OutputError(f"{path} was written by a newer omop-dml. Upgrade to read it.")
        data: StudyData = array_archive.read(Path(path), StudyData)
    except OSError as error:
        raise OutputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except DAMAGE:
        raise OutputError(
            f"{path} is damaged, or is not a study's saved data. Save them again."
        ) from None
    return data
