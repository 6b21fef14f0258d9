"""Loading studies, cohort definitions and covariate settings from their files."""

import os
from pathlib import Path
from typing import Any

from omop_dml.documents import Document
from omop_dml.notes import log_notes
from omop_dml.spec import atlas
from omop_dml.spec.cohort import CohortDefinition, Records
from omop_dml.spec.covariates import CovariateSettings
from omop_dml.spec.feature_extraction import FeatureExtraction, is_feature_extraction
from omop_dml.spec.strategus import specification, synthesis
from omop_dml.spec.study import Study
from omop_dml.spec.synthesis import Synthesis


def load_study(
    path: str | os.PathLike[str], *, with_dml: bool = False, cohort_table: str | None = None
) -> Study:
    """Read a study from a YAML or JSON file, along with the files that it names.

    The file may be a Strategus analysis specification. `with_dml` then adds our own methods beside
    each of its analyses, and with a `cohort_table` its cohorts are read and not built.
    """
    return _study(Document(Path(path)), with_dml, cohort_table)


def _study(document: Document, with_dml: bool = False, cohort_table: str | None = None) -> Study:
    if specification.is_specification(document.content):
        translated = specification.translate(document, with_dml, cohort_table)
        document = document.holding(translated)
    elif with_dml or cohort_table:
        raise document.error(
            "--with-dml and --cohort-table are for a Strategus specification. In a study file, "
            "set methods and cohort_table."
        )
    study = document.validated(Study)
    log_notes(study.protocol.notes if study.protocol else ())
    return study


def load_cohort(path: str | os.PathLike[str]) -> CohortDefinition:
    """Read ATLAS's JSON, or a definition of our own. A concept set alone is the cohort's entry."""
    return _cohort(Document(Path(path)))


def load_covariate_settings(path: str | os.PathLike[str]) -> CovariateSettings:
    """Read FeatureExtraction's settings JSON, or the keys of a study's `covariates`."""
    document = Document(Path(path))
    if is_feature_extraction(document.content):
        return CovariateSettings(feature_extraction=document.validated(FeatureExtraction))
    return document.validated(CovariateSettings)


def load_definition(path: Path, **options: Any) -> Study | CohortDefinition:
    """Read whichever of the two the file holds."""
    document = Document(path)
    if document.content.keys() & {"exposures", "reference", "outcomes", "moduleSpecifications"}:
        return _study(document, **options)
    return _cohort(document)


def _cohort(document: Document) -> CohortDefinition:
    name = document.path.stem
    if atlas.is_atlas(document.content):
        translated = atlas.translate(document)
        document = document.holding(translated.get("cohort", translated))
    if document.content.keys() & {"concepts", "codes", "items", "atlas"}:
        return CohortDefinition(name=name, entry=(document.validated(Records),))
    return document.holding({"name": name} | document.content).validated(CohortDefinition)


def load_synthesis(path: str | os.PathLike[str]) -> Synthesis:
    """Read Strategus's evidence-synthesis specification, for `pool`."""
    return _synthesis(Document(Path(path)))


def load_for_pooling(path: Path, **options: Any) -> tuple[Study | None, Synthesis | None]:
    """Read a study, an evidence-synthesis specification, or a specification that is both."""
    document = Document(path)
    is_specification = specification.is_specification(document.content)
    modules = specification.modules_of(document) if is_specification else {}
    if specification.SYNTHESIS not in modules:
        return _study(document, **options), None
    has_study = specification.COHORT_METHOD in modules
    return _study(document, **options) if has_study else None, _synthesis(document)


def _synthesis(document: Document) -> Synthesis:
    content, notes = synthesis.translate(document)
    log_notes(f"{document.path.name}: {note}" for note in notes)
    return document.holding(content).validated(Synthesis)
