"""FeatureExtraction's covariate settings, and the analyses that they name."""

from enum import StrEnum, auto
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from omop_dml.documents import Document
from omop_dml.spec.base import Id, Offset, OneOrMore, Spec, suggestion


class Form(StrEnum):
    DEMOGRAPHIC = auto()
    CONCEPT = auto()
    GROUP = auto()  # rolled up as FeatureExtraction does it
    ANCESTOR = auto()  # rolled up to every ancestor
    RANGE = auto()
    VALUE_CONCEPT = auto()
    SCORE = auto()
    INPATIENT = auto()  # a concept that was recorded during a stay in hospital
    NUMBER = auto()  # the last that was measured
    DISTINCT = auto()  # how many different concepts
    COUNT = auto()  # how many records
    CONCEPT_COUNT = auto()  # how many of each concept
    TIMELINE = auto()  # how lately and how often, and totals. It and the rest are ours
    LAST_VALUE = auto()
    TOTAL = auto()  # over all the domains


class CovariateAnalysis(NamedTuple):
    id: int
    form: Form
    source: str = ""
    term: str = "AnyTimePrior"
    starting: bool = False  # an era must start in the window, and not just overlap it


_TERMS = ("AnyTimePrior", "LongTerm", "MediumTerm", "ShortTerm")


def _windowed(stem: str, first_id: int, form: Form, source: str) -> dict[str, CovariateAnalysis]:
    terms = _TERMS
    if source.endswith("Era"):
        terms += ("Overlapping", *(f"Start{term}" for term in _TERMS[1:]))  # type: ignore[assignment]
    return {
        stem + term: CovariateAnalysis(
            k, form, source, term.removeprefix("Start"), term.startswith("Start")
        )
        for k, term in enumerate(terms, first_id)
    }


def _counted(stem: str, first_id: int, form: Form, source: str) -> dict[str, CovariateAnalysis]:
    return {
        stem + term: CovariateAnalysis(k, form, source, term)
        for k, term in enumerate(_TERMS[1:], first_id)
    }


_DEMOGRAPHICS = ("Gender", "Age", "AgeGroup", "Race", "Ethnicity", "IndexYear", "IndexMonth")
_SCORES = ("CharlsonIndex", "Dcsi", "Chads2", "Chads2Vasc")
ANALYSES = (
    {
        f"Demographics{name}": CovariateAnalysis(k, Form.DEMOGRAPHIC)
        for k, name in enumerate(_DEMOGRAPHICS, 1)
    }
    | {"DemographicsPriorObservationTime": CovariateAnalysis(8, Form.DEMOGRAPHIC)}
    | {"DemographicsIndexYearMonth": CovariateAnalysis(11, Form.DEMOGRAPHIC)}
    | _windowed("ConditionOccurrence", 101, Form.CONCEPT, "Condition")
    | _windowed("ConditionOccurrencePrimaryInpatient", 105, Form.INPATIENT, "Condition")
    | _windowed("ConditionEra", 201, Form.CONCEPT, "ConditionEra")
    | _windowed("ConditionGroupEra", 209, Form.GROUP, "ConditionEra")
    | _windowed("DrugExposure", 301, Form.CONCEPT, "Drug")
    | _windowed("DrugEra", 401, Form.CONCEPT, "DrugEra")
    | _windowed("DrugGroupEra", 409, Form.GROUP, "DrugEra")
    | _windowed("ProcedureOccurrence", 501, Form.CONCEPT, "Procedure")
    | _windowed("DeviceExposure", 601, Form.CONCEPT, "Device")
    | _windowed("Measurement", 701, Form.CONCEPT, "Measurement")
    | _windowed("MeasurementValue", 705, Form.NUMBER, "Measurement")
    | _windowed("MeasurementRangeGroup", 709, Form.RANGE, "Measurement")
    | _windowed("MeasurementValueAsConcept", 713, Form.VALUE_CONCEPT, "Measurement")
    | _windowed("Observation", 801, Form.CONCEPT, "Observation")
    | _windowed("ObservationValueAsConcept", 805, Form.VALUE_CONCEPT, "Observation")
    | {
        name: CovariateAnalysis(k, Form.SCORE, "ConditionEra")
        for k, name in enumerate(_SCORES, 901)
    }
    | _counted("DistinctConditionCount", 905, Form.DISTINCT, "ConditionEra")
    | _counted("DistinctIngredientCount", 908, Form.DISTINCT, "DrugEra")
    | _counted("DistinctProcedureCount", 911, Form.DISTINCT, "Procedure")
    | _counted("DistinctMeasurementCount", 914, Form.DISTINCT, "Measurement")
    | _counted("DistinctObservationCount", 917, Form.DISTINCT, "Observation")
    | _counted("VisitCount", 920, Form.COUNT, "Visit")
    | _counted("VisitConceptCount", 923, Form.CONCEPT_COUNT, "Visit")
    | {"Hfrs": CovariateAnalysis(926, Form.SCORE, "ConditionEra")}
)
_AFTER_INDEX = ("DemographicsPostObservationTime", "DemographicsTimeInCohort")
_BUILDER = "getDbDefaultCovariateData"
_FUNCTIONS = ("attr_fun", "fun", "attr_class")  # R's attributes


def _available(name: str) -> str:
    if name in _AFTER_INDEX:
        raise ValueError(
            f"{name} counts days after the index, which the treatment and the outcome can change. "
            "Adjusting for it would bias the estimate. Turn it off."
        )
    if name not in ANALYSES:
        raise ValueError(
            f"this release has no analysis {name!r}. Turn it off. {suggestion(name, ANALYSES)}"
        )
    return name


_IN_ORDER = AfterValidator(lambda names: tuple(name for name in ANALYSES if name in names))


def is_feature_extraction(content: dict[str, Any]) -> bool:
    """Its keys have capitals, and ours have none."""
    return any(key != key.lower() or key in ("temporal", "analyses") for key in content)


class FeatureExtraction(Spec):
    """The fields are FeatureExtraction's, in snake case. Its ids are taken as they are."""

    analyses: Annotated[OneOrMore[Annotated[str, AfterValidator(_available)]], _IN_ORDER] = ()
    long_term_start_days: Offset = -365
    medium_term_start_days: Offset = -180
    short_term_start_days: Offset = -30
    end_days: Offset = 0
    included_covariate_concept_ids: OneOrMore[Id] = ()
    add_descendants_to_include: bool = False
    excluded_covariate_concept_ids: OneOrMore[Id] = ()
    add_descendants_to_exclude: bool = False
    included_covariate_ids: OneOrMore[Id] = ()

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict | cls):
            return dict(Document.named(given, info).validated(cls))
        if not isinstance(given, dict) or not given.keys() - cls.model_fields.keys():
            return given
        own = {name: field for field in cls.model_fields for name in (field, to_camel(field))}
        found: dict[str, Any] = {"analyses": []}
        for key, value in given.items():
            if key == "analyses":
                raise ValueError("detailed covariate settings are not read. Use the plain ones.")
            if key in own:
                is_empty_list = key.endswith("Ids") and value in (None, {})  # as R writes NULL
                found[own[key]] = [] if is_empty_list else _unboxed(value)
            elif key in _FUNCTIONS:
                if key.endswith("fun") and not str(_unboxed(value)).endswith(_BUILDER):
                    raise ValueError(
                        f"the covariate builder {value!r} is not available. Remove it."
                    )
            elif _is_on(key, _unboxed(value)):
                if key.startswith("temporal"):
                    raise ValueError(f"{key} covariates are not available. Use the plain ones.")
                found["analyses"].append(_available(key.removeprefix("use")))
        return found

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self.analyses:
            raise ValueError("no analysis is turned on. Add one, as in DemographicsAge: true.")
        for name in self.analyses:
            start = self.start_day(ANALYSES[name])
            if start is not None and start > self.end_days:
                raise ValueError(
                    f"{name} starts after endDays. Days before the index are negative."
                )
        return self

    def start_day(self, analysis: CovariateAnalysis) -> int | None:
        return {
            "LongTerm": self.long_term_start_days,
            "MediumTerm": self.medium_term_start_days,
            "ShortTerm": self.short_term_start_days,
            "Overlapping": self.end_days,
        }.get(analysis.term)


def _unboxed(value: Any) -> Any:
    """R's jsonlite writes each value as a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _is_on(key: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "none"):
        known = [*ANALYSES, *map(to_camel, FeatureExtraction.model_fields)]
        remedy = "Give it true or false." if key in ANALYSES else suggestion(key, known)
        raise ValueError(f"{key!r} is not understood. {remedy}")
    return str(value).lower() == "true"
