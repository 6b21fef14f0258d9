"""Comparative-effectiveness studies on OMOP CDM databases.

Names load on first use, so that the command line starts without the numerical libraries.
"""

from importlib import import_module
from typing import Any

_NAMES = {
    "backends.address": "connect write_cdm",
    "backends.base": "Cdm",
    "definitions": "load_cohort load_study",
    "errors": "ConceptError DataError DatabaseError DefinitionError OmopDmlError OutputError",
    "extract.cohort": "build_cohort",
    "extract.covariates": "Covariates build_covariates",
    "report.files": "load_results save_results",
    "spec.cohort": "CohortDefinition",
    "spec.concepts": "ConceptSet",
    "spec.covariates": "CovariateSettings",
    "spec.study": "FollowUp Population Study",
    "stats.censoring": "censoring_weights",
    "stats.effect": "Effect",
    "stats.estimators": "AIPW IPTW OffsetDML",
    "stats.lasso.classifier": "LogisticLassoCV",
    "study.check": "check_study",
    "study.results": "Results",
    "study.run": "run_study",
    "synth.hospital": "make_hospital",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("omop-dml")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
