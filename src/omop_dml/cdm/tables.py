"""The tables of CDM 5.4 that this package reads or writes."""

from typing import Any

import sqlalchemy as sa

from omop_dml.spec.concepts import DOMAINS
from omop_dml.spec.sources import SOURCES

_VISIT = "provider_id visit_occurrence_id visit_detail_id"
_STAY = """admitted_from_concept_id admitted_from_source_value discharged_to_concept_id
    discharged_to_source_value"""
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
    "visit_occurrence": f"""visit_occurrence_id person_id visit_concept_id visit_start_date
        visit_start_datetime visit_end_date visit_end_datetime visit_type_concept_id provider_id
        care_site_id visit_source_value visit_source_concept_id {_STAY}
        preceding_visit_occurrence_id""",
    "visit_detail": f"""visit_detail_id person_id visit_detail_concept_id visit_detail_start_date
        visit_detail_start_datetime visit_detail_end_date visit_detail_end_datetime
        visit_detail_type_concept_id provider_id care_site_id visit_detail_source_value
        visit_detail_source_concept_id {_STAY} preceding_visit_detail_id parent_visit_detail_id
        visit_occurrence_id""",
    "specimen": """specimen_id person_id specimen_concept_id specimen_type_concept_id specimen_date
        specimen_datetime quantity unit_concept_id anatomic_site_concept_id
        disease_status_concept_id specimen_source_id specimen_source_value unit_source_value
        anatomic_site_source_value disease_status_source_value""",
    "payer_plan_period": """payer_plan_period_id person_id payer_plan_period_start_date
        payer_plan_period_end_date payer_concept_id payer_source_value payer_source_concept_id
        plan_concept_id plan_source_value plan_source_concept_id sponsor_concept_id
        sponsor_source_value sponsor_source_concept_id family_source_value stop_reason_concept_id
        stop_reason_source_value stop_reason_source_concept_id""",
    "condition_era": """condition_era_id person_id condition_concept_id condition_era_start_date
        condition_era_end_date condition_occurrence_count""",
    "drug_era": """drug_era_id person_id drug_concept_id drug_era_start_date drug_era_end_date
        drug_exposure_count gap_days""",
    "dose_era": """dose_era_id person_id drug_concept_id unit_concept_id dose_value
        dose_era_start_date dose_era_end_date""",
    "provider": """provider_id provider_name npi dea specialty_concept_id care_site_id year_of_birth
        gender_concept_id provider_source_value specialty_source_value specialty_source_concept_id
        gender_source_value gender_source_concept_id""",
    "care_site": """care_site_id care_site_name place_of_service_concept_id location_id
        care_site_source_value place_of_service_source_value""",
    "cdm_source": """cdm_source_name cdm_source_abbreviation cdm_holder source_description
        source_documentation_reference cdm_etl_reference source_release_date cdm_release_date
        cdm_version cdm_version_concept_id vocabulary_version""",
    "concept": f"""concept_id concept_name domain_id vocabulary_id concept_class_id
        standard_concept concept_code {_VALIDITY}""",
    "concept_ancestor": """ancestor_concept_id descendant_concept_id min_levels_of_separation
        max_levels_of_separation""",
    "concept_relationship": f"concept_id_1 concept_id_2 relationship_id {_VALIDITY}",
    "concept_synonym": "concept_id concept_synonym_name language_concept_id",
    "vocabulary": """vocabulary_id vocabulary_name vocabulary_reference vocabulary_version
        vocabulary_concept_id""",
}
TABLES = {name: columns.split() for name, columns in _COLUMNS.items()}
# Those that are only ever loaded, of CDM 5.3 too.
_OTHER_VOCABULARY = "concept_class domain drug_strength relationship source_to_concept_map"
_OTHER = """attribute_definition cohort cohort_attribute cohort_definition cost episode
    episode_event fact_relationship location metadata note note_nlp"""
OTHER_TABLES = [*_OTHER.split(), *_OTHER_VOCABULARY.split()]
VOCABULARY_TABLES = {"concept", "concept_ancestor", "concept_relationship", "vocabulary"}
VOCABULARY_TABLES |= {"concept_synonym", *_OTHER_VOCABULARY.split()}
COHORT_COLUMNS = ["cohort_definition_id", "subject_id", "cohort_start_date", "cohort_end_date"]
REQUIRED_TABLES = ("person", "observation_period", "concept")

_TEXT_IDS = {"domain", "vocabulary", "concept_class", "relationship", "unique_device", "production"}
_TEXT_IDS |= {"specimen_source", "cost_domain", "reverse_relationship"}
_TEXT_IDS |= {"source_vocabulary", "target_vocabulary"}
_INTEGERS = "_id _id_1 _id_2 _of_birth _of_separation _count refills days_supply gap_days box_size"
_NUMBERS = """quantity value_as_number range_low range_high dose_value amount_value numerator_value
    denominator_value latitude longitude amount_allowed"""


def column_type(column: str, table: str = "") -> sa.types.TypeEngine[Any]:
    if column not in TABLES.get(table, [column]) and not column.endswith("_concept_id"):
        return sa.Text()  # a site's own
    if column.endswith(tuple(_INTEGERS.split())) and column.removesuffix("_id") not in _TEXT_IDS:
        return sa.BigInteger()
    if column.endswith("_date"):
        return sa.Date()
    if column.endswith("_datetime"):
        return sa.DateTime()
    if column in _NUMBERS.split() or column.startswith(("total_", "paid_")):
        return sa.Double()
    return sa.Text()


EVENT_TABLES = {domain: SOURCES[domain] for domain in DOMAINS}


def searched_columns(table: str) -> list[str]:
    """Those by which its rows are looked for, and so should lead an index."""
    concepts = [
        source.concept for source in SOURCES.values() if source.name == table and source.holds
    ]
    keys = (
        "person_id concept_id concept_id_1 concept_id_2 ancestor_concept_id descendant_concept_id"
    )
    return [column for column in TABLES.get(table, ()) if column in (*keys.split(), *concepts)]
