"""Circe's criteria, with the attribute that each of their fields stands for."""

from typing import NamedTuple


class Criterion(NamedTuple):
    domain: str
    fields: dict[str, str]
    source: str = ""  # the field that names a set of source concepts


_PERSON = {"Age": "age", "Gender": "gender"}
_POINT = _PERSON | {"OccurrenceStartDate": "start_date"}
_SPAN = _POINT | {"OccurrenceEndDate": "end_date"}
_SETTING = {"ProviderSpecialty": "specialty", "VisitType": "visit"}
_VALUE = {"ValueAsNumber": "value", "ValueAsConcept": "value_concept", "Unit": "unit"}
_AGES = {"AgeAtStart": "age", "AgeAtEnd": "age_at_end"}
_ERA = _AGES | {"EraStartDate": "start_date", "EraEndDate": "end_date", "EraLength": "length"}
_ERA |= {"Gender": "gender"}
_PERIOD = _AGES | {"PeriodStartDate": "start_date", "PeriodEndDate": "end_date"}
_PERIOD |= {"PeriodLength": "length"}
_VISIT = {"ProviderSpecialty": "specialty", "PlaceOfService": "place_of_service"}

DEMOGRAPHICS = _SPAN | {"Race": "race", "Ethnicity": "ethnicity"}
CRITERIA = {
    "ConditionOccurrence": Criterion(
        "Condition",
        _SPAN
        | _SETTING
        | {"ConditionType": "type", "ConditionStatus": "status", "StopReason": "stop_reason"},
        "ConditionSourceConcept",
    ),
    "DrugExposure": Criterion(
        "Drug",
        _SPAN
        | _SETTING
        | {"DrugType": "type", "StopReason": "stop_reason", "Refills": "refills"}
        | {"Quantity": "quantity", "DaysSupply": "days_supply", "RouteConcept": "route"}
        | {"LotNumber": "lot_number"},
        "DrugSourceConcept",
    ),
    "ProcedureOccurrence": Criterion(
        "Procedure",
        _POINT
        | _SETTING
        | {"ProcedureType": "type", "Modifier": "modifier", "Quantity": "quantity"},
        "ProcedureSourceConcept",
    ),
    "Measurement": Criterion(
        "Measurement",
        _POINT
        | _SETTING
        | _VALUE
        | {"MeasurementType": "type", "Operator": "operator", "Abnormal": "abnormal"}
        | {"RangeLow": "range_low", "RangeLowRatio": "low_ratio"}
        | {"RangeHigh": "range_high", "RangeHighRatio": "high_ratio"},
        "MeasurementSourceConcept",
    ),
    "Observation": Criterion(
        "Observation",
        _POINT
        | _SETTING
        | _VALUE
        | {"ObservationType": "type", "ValueAsString": "value_text", "Qualifier": "qualifier"},
        "ObservationSourceConcept",
    ),
    "DeviceExposure": Criterion(
        "Device",
        _SPAN
        | _SETTING
        | {"DeviceType": "type", "UniqueDeviceId": "device_id", "Quantity": "quantity"},
        "DeviceSourceConcept",
    ),
    "VisitOccurrence": Criterion(
        "Visit",
        _SPAN | _VISIT | {"VisitType": "type", "VisitLength": "length"},
        "VisitSourceConcept",
    ),
    "VisitDetail": Criterion(
        "VisitDetail",
        _PERSON
        | _VISIT
        | {"VisitDetailStartDate": "start_date", "VisitDetailEndDate": "end_date"}
        | {"VisitDetailType": "type", "VisitDetailLength": "length"},
        "VisitDetailSourceConcept",
    ),
    "Specimen": Criterion(
        "Specimen",
        _POINT
        | {"SpecimenType": "type", "Quantity": "quantity", "Unit": "unit", "SourceId": "source_id"}
        | {"AnatomicSite": "anatomic_site", "DiseaseStatus": "disease_status"},
    ),
    "Death": Criterion("Death", _POINT | {"DeathType": "type"}, "DeathSourceConcept"),
    "ConditionEra": Criterion("ConditionEra", _ERA | {"OccurrenceCount": "count"}),
    "DrugEra": Criterion("DrugEra", _ERA | {"OccurrenceCount": "count", "GapDays": "gap_days"}),
    "DoseEra": Criterion("DoseEra", _ERA | {"Unit": "unit", "DoseValue": "value"}),
    "ObservationPeriod": Criterion("ObservationPeriod", _PERIOD | {"PeriodType": "type"}),
    "PayerPlanPeriod": Criterion("PayerPlanPeriod", _PERIOD | {"Gender": "gender"}),
}
# These hold the id of a concept set, with nothing around it.
PAYER_SETS = {
    "PayerConcept": "payer",
    "PlanConcept": "plan",
    "SponsorConcept": "sponsor",
    "StopReasonConcept": "stop_concept",
    "PayerSourceConcept": "payer_source",
    "PlanSourceConcept": "plan_source",
    "SponsorSourceConcept": "sponsor_source",
    "StopReasonSourceConcept": "stop_source",
}
COUNT_COLUMNS = {
    "DOMAIN_CONCEPT": "concept",
    "DOMAIN_SOURCE_CONCEPT": "source_concept",
    "DURATION": "length",
    "ERA_OCCURRENCES": "count",
    "VALUE_AS_NUMBER": "value",
} | {
    name.upper(): name
    for name in (
        *("start_date", "end_date", "visit_id", "visit_detail_id", "days_supply", "gap_days"),
        *("quantity", "refills", "range_low", "range_high", "unit"),
    )
}
NOT_IN_THE_CDM = (
    *("DoseUnit", "DoseUnitCS", "EffectiveDrugDose", "SpecimenSourceConcept"),
    *("PlaceOfServiceLocation", "LocationRegion"),
)
# Where we do what the definition says, and Circe 1.12 does not.
CIRCE_DIFFERS = {
    ("DrugExposure", "OccurrenceEndDate"): "tests the start date",
    ("DrugEra", "GapDays"): "tests it with the range of EraLength",
    ("VisitDetail", "Age"): "takes the age at the end date",
    ("Specimen", "DateAdjustment"): "ignores it",
    ("Death", "DateAdjustment"): "ignores its StartWith and EndWith",
    ("Demographics", "RaceCS"): "tests the gender column",
    ("Demographics", "EthnicityCS"): "tests the gender column",
}
