"""The values of a measurement, before the index and in a window after it."""

import sys

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, days_between
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import Members, domain_records
from omop_dml.queries.vocabulary import Query, among
from omop_dml.spec.outcomes import Value

LARGEST = sys.float_info.max  # as a bound, it keeps out infinity and NaN


def followed_table(
    person_id: np.ndarray, index_date: np.ndarray, last_day: np.ndarray
) -> ClientTable:
    columns = {"person_id": person_id, "index_date": index_date, "last_day": last_day}
    return ClientTable("client_cohort", row_id=np.arange(len(person_id)), **columns)


def last_values(
    layout: Layout, cohort: ClientTable, members: Members, wanted: Value, first_day: int
) -> Query:
    """For each cohort row, period and unit, the values of its last day.

    `value` is in the wanted unit. It is NULL where the unit has no factor, or the value is out of
    range. Those records have a last day of their own, so that they hide no usable value.
    """
    parts = []
    for domain in members.domains:
        stored = domain_records(layout, domain, "concept", "value", "unit").subquery()
        person_id, date, concept, recorded, unit_id = stored.c
        day, unit = days_between(cohort.c.index_date, date), sa.func.coalesce(unit_id, 0)
        factors = {k: f for k, f in {wanted.unit: 1.0, **wanted.other_units}.items() if f}
        value = recorded * sa.cast(sa.case(factors, value=unit), sa.Double)
        low = -LARGEST if wanted.min is None else wanted.min
        high = LARGEST if wanted.max is None else wanted.max
        parts.append(
            sa.select(
                cohort.c.row_id,
                day.label("day"),
                unit.label("unit"),
                sa.case((value.between(low, high), value)).label("value"),
            )
            .join_from(cohort, stored, person_id == cohort.c.person_id)
            .where(among(concept, members.ids), recorded.is_not(None))
            .where((day <= 0) | day.between(first_day, cohort.c.last_day))
        )
    found = sa.union_all(*parts).subquery()
    kinds = [found.c.row_id, found.c.day > 0, found.c.unit, found.c.value.is_(None)]
    last_day = sa.func.max(found.c.day).over(partition_by=kinds)
    marked = sa.select(found, last_day.label("last_day")).subquery()
    kept = marked.c.row_id, marked.c.day, marked.c.unit, marked.c.value
    return sa.select(*kept).where(marked.c.day == marked.c.last_day).distinct()
