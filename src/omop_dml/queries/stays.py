"""Which records were made during a stay in hospital, by FeatureExtraction's rule."""

from dataclasses import replace

import sqlalchemy as sa

from omop_dml.cdm.constructs import integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import domain_records

VISITS = "visit_occurrence"
INPATIENT_VISITS = (262, 8920, 9201, 38004311)  # with their descendants


def with_inpatient_date(layout: Layout, records: sa.Subquery) -> sa.Subquery:
    """A further column repeats start_date if that lies within a stay, and is NULL otherwise.

    A record comes once for each such stay, so the result's rows must not be counted.
    """
    layout = replace(layout, read_as_empty=layout.read_as_empty | {VISITS})
    above, below = layout.table(
        "concept_ancestor", "ancestor_concept_id", "descendant_concept_id"
    ).c
    kinds = sa.select(below).where(above.in_([integer(kind) for kind in INPATIENT_VISITS]))
    visits = domain_records(layout, "Visit", "concept", "end_date")
    stay = visits.where(visits.selected_columns.concept.in_(kinds)).subquery()
    is_during = records.c.start_date.between(stay.c.start_date, stay.c.end_date)
    date = sa.case((stay.c.person_id.is_not(None), records.c.start_date)).label("inpatient_date")
    is_own = stay.c.person_id == records.c.person_id
    return sa.select(records, date).outerjoin_from(records, stay, is_own & is_during).subquery()
