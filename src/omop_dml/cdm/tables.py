"""The tables of CDM 5.4 that this package reads or writes."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from omop_dml.spec.concepts import Domain

_VISIT = "provider_id visit_occurrence_id visit_detail_id"
_VALIDITY = "valid_start_date valid_end_date invalid_reason"
_COLUMNS = {
    "person": """person_id gender_concept_id year_of_birth month_of_birth day_of_birth
        birth_datetime race_concept_id ethnicity_concept_id location_id provider_id care_site_id
        person_source_value gender_source_value gender_source_concept_id race_source_value
        race_source_concept_id ethnicity_source_value ethnicity_source_concept_id""",
    "observation_period": """observation_period_id person_id observation_period_start_date
        observation_period_end_date period_type_concept_id""",
    "death": """person_id death_date death_datetime death_type_concept_id cause_concept_id
        cause_source_value cause_source_concept_id""",
    "condition_occurrence": f"""condition_occurrence_id person_id condition_concept_id
        condition_start_date condition_start_datetime condition_end_date condition_end_datetime
        condition_type_concept_id condition_status_concept_id stop_reason {_VISIT}
        condition_source_value condition_source_concept_id condition_status_source_value""",
    "drug_exposure": f"""drug_exposure_id person_id drug_concept_id drug_exposure_start_date
        drug_exposure_start_datetime drug_exposure_end_date drug_exposure_end_datetime
        verbatim_end_date drug_type_concept_id stop_reason refills quantity days_supply sig
        route_concept_id lot_number {_VISIT} drug_source_value drug_source_concept_id
        route_source_value dose_unit_source_value""",
    "procedure_occurrence": f"""procedure_occurrence_id person_id procedure_concept_id
        procedure_date procedure_datetime procedure_end_date procedure_end_datetime
        procedure_type_concept_id modifier_concept_id quantity {_VISIT} procedure_source_value
        procedure_source_concept_id modifier_source_value""",
    "measurement": f"""measurement_id person_id measurement_concept_id measurement_date
        measurement_datetime measurement_time measurement_type_concept_id operator_concept_id
        value_as_number value_as_concept_id unit_concept_id range_low range_high {_VISIT}
        measurement_source_value measurement_source_concept_id unit_source_value
        unit_source_concept_id value_source_value measurement_event_id
        meas_event_field_concept_id""",
    "observation": f"""observation_id person_id observation_concept_id observation_date
        observation_datetime observation_type_concept_id value_as_number value_as_string
        value_as_concept_id qualifier_concept_id unit_concept_id {_VISIT} observation_source_value
        observation_source_concept_id unit_source_value qualifier_source_value value_source_value
        observation_event_id obs_event_field_concept_id""",
    "device_exposure": f"""device_exposure_id person_id device_concept_id
        device_exposure_start_date device_exposure_start_datetime device_exposure_end_date
        device_exposure_end_datetime device_type_concept_id unique_device_id production_id quantity
        {_VISIT} device_source_value device_source_concept_id unit_concept_id unit_source_value
        unit_source_concept_id""",
    "cdm_source": """cdm_source_name cdm_source_abbreviation cdm_holder source_description
        source_documentation_reference cdm_etl_reference source_release_date cdm_release_date
        cdm_version cdm_version_concept_id vocabulary_version""",
    "concept": f"""concept_id concept_name domain_id vocabulary_id concept_class_id
        standard_concept concept_code {_VALIDITY}""",
    "concept_ancestor": """ancestor_concept_id descendant_concept_id min_levels_of_separation
        max_levels_of_separation""",
    "concept_relationship": f"concept_id_1 concept_id_2 relationship_id {_VALIDITY}",
    "vocabulary": """vocabulary_id vocabulary_name vocabulary_reference vocabulary_version
        vocabulary_concept_id""",
}
TABLES = {name: columns.split() for name, columns in _COLUMNS.items()}
VOCABULARY_TABLES = {"concept", "concept_ancestor", "concept_relationship", "vocabulary"}
REQUIRED_TABLES = ("person", "observation_period", "concept")

_TEXT_IDS = {"domain", "vocabulary", "concept_class", "relationship", "unique_device", "production"}
_INTEGERS = ("_id", "_id_1", "_id_2", "_of_birth", "_of_separation", "refills", "days_supply")


def column_type(column: str) -> sa.types.TypeEngine[Any]:
    if column.endswith(_INTEGERS) and column.removesuffix("_id") not in _TEXT_IDS:
        return sa.BigInteger()
    if column.endswith("_date"):
        return sa.Date()
    if column.endswith("_datetime"):
        return sa.DateTime()
    if column in ("quantity", "value_as_number", "range_low", "range_high"):
        return sa.Double()
    return sa.Text()


class EventTable(NamedTuple):
    name: str
    concept: str
    start: str
    end: str | None = None


EVENT_TABLES: dict[Domain, EventTable] = {
    "Condition": EventTable(
        "condition_occurrence", "condition_concept_id", "condition_start_date", "condition_end_date"
    ),
    "Drug": EventTable(
        "drug_exposure", "drug_concept_id", "drug_exposure_start_date", "drug_exposure_end_date"
    ),
    "Procedure": EventTable("procedure_occurrence", "procedure_concept_id", "procedure_date"),
    "Measurement": EventTable("measurement", "measurement_concept_id", "measurement_date"),
    "Observation": EventTable("observation", "observation_concept_id", "observation_date"),
    "Device": EventTable(
        "device_exposure",
        "device_concept_id",
        "device_exposure_start_date",
        "device_exposure_end_date",
    ),
}
