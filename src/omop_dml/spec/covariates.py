"""Covariate settings."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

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
# What the preset `detailed` adds. Its own ids are 50 to 97 in each hundred, where FeatureExtraction
# has none.
INDEX_DATE = 51
LAST_YEAR = -365
RECENT_DAYS = (LAST_YEAR, -180, -90, -30, -7)
_FIRST_IDS = {domain: ids[0] + 49 for domain, ids in _DEFAULT_IDS.items()} | {"Visit": 950}
_VALUED = ("Measurement", "Observation")
TIMELINE_IDS = 45  # so many are each timeline's, and the next is that of the last values
_DETAILS = {
    **{
        f"Demographics{name}": ANALYSES[f"Demographics{name}"]
        for name in ("Race", "Ethnicity", "IndexMonth")
    },
    "DemographicsHistory": CovariateAnalysis(50, Form.DEMOGRAPHIC),
    "DemographicsIndexDate": CovariateAnalysis(INDEX_DATE, Form.DEMOGRAPHIC),
    "DifferentConcepts": CovariateAnalysis(52, Form.TOTAL),
    **{
        f"{domain}Timeline": CovariateAnalysis(k, Form.TIMELINE, domain)
        for domain, k in _FIRST_IDS.items()
    },
    **{
        f"{domain}LastValue": CovariateAnalysis(
            _FIRST_IDS[domain] + TIMELINE_IDS, Form.LAST_VALUE, domain
        )
        for domain in _VALUED
    },
    **{
        name: ANALYSES[name]
        for name in (f"{domain}ValueAsConceptAnyTimePrior" for domain in _VALUED)
    },
}
CovariateDomain = Literal[Domain, "Visit"]


Ids = TypeVar("Ids", bound=Any)


def covariate_analysis_id(covariate_id: Ids) -> Ids:
    return covariate_id % ANALYSIS_IDS


class Wanted(NamedTuple):
    """A covariate analysis with its window."""

    name: str
    analysis: CovariateAnalysis
    start_day: int | None = None
    end_day: int = 0
    is_detail: bool = False  # the preset `ever` lacks it

    @property
    def ids(self) -> range:
        """The analysis ids of its covariates."""
        count = TIMELINE_IDS if self.analysis.form is Form.TIMELINE else 1
        return range(self.analysis.id, self.analysis.id + count)

    @property
    def has_days(self) -> bool:
        return self.start_day is not None or self.analysis.form is Form.TIMELINE


class CovariateSettings(Settings):
    preset: Literal["detailed", "ever"] = "detailed"
    domains: OneOrMore[CovariateDomain] = (*DOMAINS, "Visit")
    exclude: OneOrMore[ConceptId] = ()  # with their descendants, before any roll-up
    feature_extraction: FeatureExtraction | None = None  # in place of our own analyses

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and "preset" in given:  # also in place of inherited settings
            return {"feature_extraction": None} | given
        return {"feature_extraction": given} if isinstance(given, str | Path) else given

    @property
    def is_detailed(self) -> bool:
        return self.preset == "detailed" and not self.feature_extraction

    def resolved(self) -> Self:
        preset = "detailed" if self.is_detailed else "ever"
        has_visits = any(one.analysis.source == "Visit" for one in self.wanted())
        read = (*DOMAINS, "Visit") if has_visits else DOMAINS
        domains = [domain for domain in read if domain in self.domains]
        exclude = sorted({*self.exclude})
        return self.model_copy(update={"preset": preset, "domains": domains, "exclude": exclude})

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
        if self.is_detailed:
            every += [Wanted(name, one, is_detail=True) for name, one in _DETAILS.items()]
        return [
            one
            for one in every
            if not one.analysis.source or SOURCES[one.analysis.source].holds in self.domains
        ]
