"""Covariate settings."""

from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import ValidationInfo

from omop_dml.spec.base import OneOrMore
from omop_dml.spec.concepts import DOMAINS, ConceptId, Domain
from omop_dml.spec.feature_extraction import ANALYSES, CovariateAnalysis, FeatureExtraction, Form
from omop_dml.spec.settings import Settings
from omop_dml.spec.sources import SOURCES

# As in FeatureExtraction, a covariate's id is its key times this, plus the id of its analysis.
ANALYSIS_IDS = 1000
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


Ids = TypeVar("Ids", bound=Any)


def covariate_analysis_id(covariate_id: Ids) -> Ids:
    return covariate_id % ANALYSIS_IDS


class Wanted(NamedTuple):
    """A covariate analysis with its window."""

    name: str
    analysis: CovariateAnalysis
    start_day: int | None = None
    end_day: int = 0


class CovariateSettings(Settings):
    domains: OneOrMore[Domain] = DOMAINS
    exclude: OneOrMore[ConceptId] = ()  # with their descendants, before any roll-up
    feature_extraction: FeatureExtraction | None = None  # in place of our own analyses

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        return {"feature_extraction": given} if isinstance(given, str | Path) else given

    def resolved(self) -> Self:
        domains = [domain for domain in DOMAINS if domain in self.domains]
        return self.model_copy(update={"domains": domains, "exclude": sorted({*self.exclude})})

    def wanted(self) -> list[Wanted]:
        if chosen := self.feature_extraction:
            every = [
                Wanted(name, ANALYSES[name], chosen.start_day(ANALYSES[name]), chosen.end_days)
                for name in chosen.analyses
            ]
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
