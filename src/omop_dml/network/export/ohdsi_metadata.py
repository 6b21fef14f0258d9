"""The tables of the database and of the cohorts, which OHDSI's uploader and viewer join to."""

import pandas as pd

from omop_dml.network.bundle import Bundle
from omop_dml.network.export.ohdsi_ids import cohort_ids

_DATABASE = """cdm_source_name cdm_source_abbreviation cdm_holder source_description
    source_documentation_reference cdm_etl_reference source_release_date cdm_release_date
    cdm_version cdm_version_concept_id vocabulary_version database_id max_obs_period_end_date"""
_COHORT = """cohort_definition_id cohort_name description json sql_command subset_parent is_subset
    subset_definition_id"""
_CONTROL = "cohort_id outcome_concept_id cohort_name occurrence_type detect_on_descendants"


def metadata_tables(bundle: Bundle) -> dict[str, pd.DataFrame]:
    """By file name. The database's own description and dates stay at the site."""
    names = ["cdm_source_name", "cdm_source_abbreviation", "cdm_holder", "database_id"]
    about = dict.fromkeys(names, bundle.site) | {"vocabulary_version": bundle.vocabulary_version}
    database = pd.DataFrame([about], columns=_DATABASE.split())

    study, ids = bundle.study, cohort_ids(bundle.study)
    controls = study.control_outcomes
    of_concepts = {name: one for name, one in controls.items() if not one.is_cohort}
    is_control = (ids.role == "outcome") & ids.name.isin(of_concepts)
    cohorts = ids[~is_control].drop_duplicates("cohort_id")
    cohorts = cohorts.assign(
        cohort_definition_id=cohorts.cohort_id,
        cohort_name=cohorts.name,
        subset_parent=cohorts.cohort_id,
        is_subset=0,
    )
    rows = []
    for row in ids[is_control].drop_duplicates("cohort_id").itertuples():
        control = of_concepts[row.name]
        concept = next(iter([*control.concepts, *(item.concept for item in control.items)]), None)
        descends = control.items[0].descendants if control.items else control.descendants
        name = study.negative_control_names.get(row.cohort_id, row.name)
        rows.append(
            (row.cohort_id, concept, name, "first" if control.first_only else "all", int(descends))
        )
    return {
        "cdm_source_info": database,
        "database_meta_data": database,
        "cg_cohort_definition": cohorts.reindex(columns=_COHORT.split()),
        "cg_cohort_definition_neg_ctrl": pd.DataFrame(rows, columns=_CONTROL.split()),
    }
