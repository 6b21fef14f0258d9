"""Covariate settings."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationInfo

from omop_dml.spec.base import OneOrMore, Spec
from omop_dml.spec.concepts import DOMAINS, ConceptId, Domain
from omop_dml.spec.feature_extraction import ANALYSES, CovariateAnalysis, FeatureExtraction, Form
from omop_dml.spec.sources import SOURCES

_DEMOGRAPHICS = ("Gender", "Age", "AgeGroup", "IndexYear")
# The ids of the plain and the rolled-up covariates. Those that end in 99 are ours.
_DEFAULT_IDS = {
    "Condition": (101, 209),
    "Drug": (301, 409),
    "Procedure": (501, 599),
    "Device": (601, 699),
    "Measurement": (701, 799),
    "Observation": (801, 899),
}


class Wanted(NamedTuple):
    """An analysis with its window."""

    name: str
    analysis: CovariateAnalysis
    start_day: int | None = None


class CovariateSettings(Spec):
    domains: OneOrMore[Domain] = DOMAINS
    exclude: OneOrMore[ConceptId] = ()  # with their descendants, before any roll-up
    feature_extraction: FeatureExtraction | None = None  # in place of our own analyses

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        return {"feature_extraction": given} if isinstance(given, str | Path) else given

    @property
    def end_day(self) -> int:
        return self.feature_extraction.end_days if self.feature_extraction else 0

    def wanted(self) -> list[Wanted]:
        if chosen := self.feature_extraction:
            every = [Wanted(n, ANALYSES[n], chosen.start_day(ANALYSES[n])) for n in chosen.analyses]
        else:
            every = [Wanted(name, ANALYSES[f"Demographics{name}"]) for name in _DEMOGRAPHICS]
            every += [
                Wanted("", CovariateAnalysis(number, form, domain))
                for domain, ids in _DEFAULT_IDS.items()
                for number, form in zip(ids, (Form.CONCEPT, Form.ANCESTOR), strict=True)
            ]
        return [
            one
            for one in every
            if not one.analysis.source or SOURCES[one.analysis.source].holds in self.domains
        ]
