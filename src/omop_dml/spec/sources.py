"""The tables that hold dated records, and what a rule may ask of a record in each."""

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    CONCEPT = "concepts or set"
    NUMBER = "min, max, above or below, with numbers"
    DATE = "min, max, above or below, with dates like 2020-12-31"
    TEXT = "like"
    FLAG = "true or false"


def _of(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


ATTRIBUTES = (
    _of(Kind.CONCEPT, "concept source_concept type status route modifier operator unit qualifier")
    | _of(Kind.CONCEPT, "value_concept anatomic_site disease_status gender race ethnicity")
    | _of(Kind.CONCEPT, "visit specialty place_of_service payer plan sponsor stop_concept")
    | _of(Kind.CONCEPT, "payer_source plan_source sponsor_source stop_source")
    | _of(Kind.NUMBER, "value range_low range_high low_ratio high_ratio quantity refills")
    | _of(Kind.NUMBER, "days_supply count gap_days length age age_at_end visit_id visit_detail_id")
    | _of(Kind.DATE, "start_date end_date")
    | _of(Kind.TEXT, "stop_reason lot_number device_id value_text source_id")
    | _of(Kind.FLAG, "abnormal")
)
OF_PERSON = ("age", "age_at_end", "gender", "race", "ethnicity")
OF_ANY_EVENT = (*OF_PERSON, "start_date", "end_date", "length")
# What each derived attribute is worked out from. The first three are looked up in other tables.
DERIVED_FROM = {
    "visit": ("visit_id",),
    "specialty": ("provider_id",),
    "place_of_service": ("care_site_id",),
    "low_ratio": ("value", "range_low"),
    "high_ratio": ("value", "range_high"),
    "abnormal": ("value", "range_low", "range_high", "value_concept"),
    "length": ("end_date",),
    "age_at_end": ("end_date",),
}


class Source(NamedTuple):
    name: str  # of the table
    noun: str
    holds: str | None  # the domain of its concepts; None if they are seldom asked for
    start: str
    end: str | None
    columns: dict[str, str]  # by attribute

    @property
    def concept(self) -> str:
        return self.columns["concept"]

    def has(self, attribute: str) -> bool:
        if attribute in OF_ANY_EVENT:
            return True
        return all(part in self.columns for part in DERIVED_FROM.get(attribute, [attribute]))


def _columns(prefix: str, concepts: str = "", own: str = "", **more: str) -> dict[str, str]:
    """`concepts` are attributes with a column named like `unit_concept_id`, `own` like `unit`."""
    kinds = {"concept": "", "type": "_type", "source_concept": "_source"} if prefix else {}
    return (
        {attribute: f"{prefix}{infix}_concept_id" for attribute, infix in kinds.items()}
        | {name: f"{name}_concept_id" for name in concepts.split()}
        | {name: name for name in own.split()}
        | more
    )


_IN_VISIT = {"visit_id": "visit_occurrence_id", "provider_id": "provider_id"}
_CLINICAL = _IN_VISIT | {"visit_detail_id": "visit_detail_id"}
_VALUED = _CLINICAL | {"value": "value_as_number", "value_concept": "value_as_concept_id"}


def _span(
    name: str, noun: str, holds: str | None, columns: dict[str, str], dates: str = ""
) -> Source:
    dates = dates or name
    return Source(name, noun, holds, f"{dates}_start_date", f"{dates}_end_date", columns)


def _point(name: str, holds: str | None, columns: dict[str, str]) -> Source:
    noun = name.removesuffix("_occurrence")
    return Source(name, noun, holds, f"{noun}_date", None, columns)


SOURCES = {
    "Condition": _span(
        "condition_occurrence",
        "condition",
        "Condition",
        _columns("condition", own="stop_reason", status="condition_status_concept_id", **_CLINICAL),
        dates="condition",
    ),
    "Drug": _span(
        "drug_exposure",
        "drug exposure",
        "Drug",
        _columns(
            "drug", "route", "stop_reason refills quantity days_supply lot_number", **_CLINICAL
        ),
    ),
    "Procedure": _point(
        "procedure_occurrence",
        "Procedure",
        _columns("procedure", "modifier", "quantity", **_CLINICAL),
    ),
    "Measurement": _point(
        "measurement",
        "Measurement",
        _columns("measurement", "operator unit", "range_low range_high", **_VALUED),
    ),
    "Observation": _point(
        "observation",
        "Observation",
        _columns("observation", "qualifier unit", value_text="value_as_string", **_VALUED),
    ),
    "Device": _span(
        "device_exposure",
        "device exposure",
        "Device",
        _columns("device", own="quantity", device_id="unique_device_id", **_CLINICAL),
    ),
    "Visit": _span(
        "visit_occurrence",
        "visit",
        "Visit",
        _columns("visit", own="care_site_id", **_IN_VISIT),
        dates="visit",
    ),
    "VisitDetail": _span(
        "visit_detail",
        "visit detail",
        "Visit",
        _columns("visit_detail", own="care_site_id", **_CLINICAL),
    ),
    "Specimen": _point(
        "specimen",
        "Specimen",
        _columns(
            "",
            "unit anatomic_site disease_status",
            "quantity",
            concept="specimen_concept_id",
            type="specimen_type_concept_id",
            source_id="specimen_source_id",
        ),
    ),
    "Death": _point("death", None, _columns("cause", type="death_type_concept_id")),
    "ConditionEra": _span(
        "condition_era",
        "condition era",
        "Condition",
        {"concept": "condition_concept_id", "count": "condition_occurrence_count"},
    ),
    "DrugEra": _span(
        "drug_era",
        "drug era",
        "Drug",
        {"concept": "drug_concept_id", "count": "drug_exposure_count", "gap_days": "gap_days"},
    ),
    "DoseEra": _span(
        "dose_era",
        "dose era",
        "Drug",
        {"concept": "drug_concept_id", "unit": "unit_concept_id", "value": "dose_value"},
    ),
    "ObservationPeriod": _span(
        "observation_period",
        "observation period",
        None,
        dict.fromkeys(["concept", "type"], "period_type_concept_id"),
    ),
    "PayerPlanPeriod": _span(
        "payer_plan_period",
        "payer plan period",
        None,
        _columns(
            "",
            "payer plan sponsor payer_source plan_source sponsor_source",
            concept="payer_concept_id",
            stop_concept="stop_reason_concept_id",
            stop_source="stop_reason_source_concept_id",
        ),
    ),
}
