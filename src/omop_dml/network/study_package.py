"""A study as one file, which holds every definition that it refers to."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import yaml

from omop_dml.atomic_write import staged_file
from omop_dml.documents import Document
from omop_dml.errors import DefinitionError, OutputError
from omop_dml.spec import fingerprint
from omop_dml.spec.study import Study

log = logging.getLogger(__name__)


def pack_study(study: Study, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write it as YAML or JSON, by the file's ending, with every setting written out."""
    _write(study, study.written_out(), Path(path), overwrite)
    for place, wanted in study.phenotypes.items():
        if wanted.cohort_table:
            log.warning(
                f"{place} is read from the table {wanted.cohort_table.table}, which no file can "
                "hold. Each site must fill that alike. Better, give the cohort's definition."
            )


def write_study(study: Study, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """As `pack_study`, but for people to read and edit: without what is a default anyway."""
    _write(study, fingerprint.in_brief(study), Path(path), overwrite)


def _write(study: Study, content: dict[str, Any], path: Path, overwrite: bool) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(content, indent=1) + "\n"
    elif path.suffix.lower() in (".yaml", ".yml"):
        text = f"# An omop-dml study with the fingerprint {study.short_fingerprint}.\n"
        text += "# Results are pooled only if no setting has been changed.\n"
        text += yaml.dump(
            content, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=100
        )
    else:
        raise OutputError(f"{path} names no format. End it in .yaml or .json.")
    with staged_file(path, overwrite) as stage:
        stage.write_text(text, encoding="utf-8")
        try:
            Document(stage).validated(Study)
        except DefinitionError as error:  # each part was within the limits, and the whole is not
            problem = str(error).replace(str(stage), str(path))
            raise DefinitionError(f"{problem} As one file, JSON may be larger than YAML.") from None
