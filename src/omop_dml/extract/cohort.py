"""Building the cohort that a definition describes."""

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.extract.concepts import Request, resolve
from omop_dml.queries.cohort import cohort
from omop_dml.spec.cohort import CohortDefinition


def build_cohort(cdm: Cdm, definition: CohortDefinition) -> pd.DataFrame:
    """subject_id, cohort_start_date and cohort_end_date, sorted in that order."""
    sets = list(dict.fromkeys(definition.concept_sets()))
    requests = {f"{definition.name}, concept set {k}": Request(s) for k, s in enumerate(sets, 1)}
    members = {
        s: found.members for s, found in zip(sets, resolve(cdm, requests).values(), strict=True)
    }
    rows = cdm.fetch(cohort(cdm.layout, definition, members)).astype({"subject_id": "int64"})
    return rows.sort_values(list(rows), ignore_index=True)
