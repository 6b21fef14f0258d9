"""The values of a measurement, before the index and in a window after it."""

import sys

import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, days_between, integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries.last_value import OPERATORS
from omop_dml.queries.purposes import purpose
from omop_dml.queries.records import Members, domain_records
from omop_dml.queries.vocabulary import Query, among
from omop_dml.spec.outcomes import Value
from omop_dml.spec.sources import SOURCES

LARGEST = sys.float_info.max  # as a bound, it keeps out infinity and NaN


@purpose("A measured outcome's last values by the index day, and its values in follow-up.")
def last_values(
    layout: Layout, cohort: ClientTable, members: Members, wanted: Value, days: tuple[int, int]
) -> Query:
    """For each cohort row and unit: the values of the last day by the index, and of all `days`.

    `value` is in the wanted unit. It is NULL where the unit has no factor, or the value is out of
    range. Those records have a last day of their own, so that they hide no usable value.
    `is_bound` marks a result such as "> 60", which may lack its number.
    """
    parts = []
    for domain in members.domains:
        columns = filter(SOURCES[domain].has, ["concept", "value", "unit", "operator"])
        lenient = layout.tolerating(["operator_concept_id"])
        stored = domain_records(lenient, domain, *columns).subquery()
        person_id, date, concept, recorded, unit_id, *operator = stored.c
        is_bound = sa.or_(sa.false(), *(o == integer(k) for o in operator for k in OPERATORS))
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
                sa.case((is_bound, integer(1)), else_=integer(0)).label("is_bound"),
            )
            .join_from(cohort, stored, person_id == cohort.c.person_id)
            .where(among(concept, members.ids), recorded.is_not(None) | is_bound)
            .where((day <= 0) | day.between(integer(days[0]), integer(days[1])))
        )
    found = sa.union_all(*parts).subquery()
    period = sa.case((found.c.day > integer(0), found.c.day), else_=integer(0))
    kinds = [found.c.row_id, period, found.c.unit, found.c.value.is_(None)]
    last_day = sa.func.max(found.c.day).over(partition_by=kinds)
    marked = sa.select(found, last_day.label("last_day")).subquery()
    kept = marked.c.row_id, marked.c.day, marked.c.unit, marked.c.value, marked.c.is_bound
    return sa.select(*kept).where(marked.c.day == marked.c.last_day).distinct()
