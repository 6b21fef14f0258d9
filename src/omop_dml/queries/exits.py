"""From a cohort's events to its rows: when each ends, and which are joined."""

from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days
from omop_dml.queries.criteria import ERA_COLUMNS
from omop_dml.queries.records import NEVER_FROM, merged
from omop_dml.queries.rules import Rules
from omop_dml.queries.vocabulary import among
from omop_dml.spec.cohort import CohortDefinition, Exit

DAYS_OUTLASTED = 3650


def cohort_rows(
    rules: Rules, events: sa.FromClause, definition: CohortDefinition
) -> sa.Select[Any]:
    """An event ends on the earliest of its candidates that is not before its start."""
    exit, era = definition.exit, definition.exit and definition.exit.era
    if era or definition.censoring:
        names = "person_id", "start_date", "end_date", "period_end"
        events = sa.select(*(events.c[name] for name in names if name in events.c)).distinct().cte()

    end: Expression = events.c.period_end
    if exit and rules.layout.reading.exit_outlasts_observation:
        end = sa.case((end < sa.literal(NEVER_FROM), add_days(end, DAYS_OUTLASTED)), else_=end)
    if exit and not era:
        day = add_days(events.c[f"{exit.anchor}_date"], exit.days)
        end = sa.case((day > end, end), else_=day)  # LEAST would pass over a missing end
    candidates = [sa.select(events, end.label("last_day")).where(end >= events.c.start_date)]
    if exit and era:
        eras = _eras(rules, events, exit)
        inside = events.c.start_date.between(eras.c.start_date, eras.c.end_date)
        candidates.append(_joined(events, eras, eras.c.end_date).where(inside))
    for records in definition.censoring:
        found = rules.events(records, [])
        inside = found.c.start_date.between(events.c.start_date, events.c.period_end)
        candidates.append(_joined(events, found, found.c.start_date).where(inside))

    ends = (sa.union_all(*candidates) if len(candidates) > 1 else candidates[0]).subquery()
    spans = sa.select(ends.c.person_id, ends.c.start_date)
    if len(candidates) > 1:
        earliest = sa.func.min(ends.c.last_day).label("end_date")
        spans = spans.add_columns(earliest).group_by(*list(ends.c)[:-1])
    else:
        spans = spans.add_columns(ends.c.last_day.label("end_date"))
    if not definition.keeps_one:
        spans = merged(spans.subquery(), definition.collapse_days)
    return _clipped(spans.subquery(), definition)


def _joined(events: sa.FromClause, other: sa.FromClause, day: Expression) -> sa.Select[Any]:
    same_person = other.c.person_id == events.c.person_id
    return sa.select(events, day.label("last_day")).join_from(events, other, same_person)


def _eras(rules: Rules, events: sa.FromClause, exit: Exit) -> sa.Subquery:
    assert exit.era
    drugs = rules.table(("Drug", "concept", "source_concept"), ERA_COLUMNS).subquery()
    end: Expression = drugs.c.end_date
    if exit.days_supply is not None:
        end = add_days(drugs.c.start_date, exit.days_supply)
    spans = sa.select(
        drugs.c.person_id, drugs.c.start_date, add_days(end, exit.days).label("end_date")
    )
    spans = spans.where(
        sa.or_(*(among(drugs.c[name], ids) for name, ids in rules.era_ids(exit.era).items())),
        drugs.c.person_id.in_(sa.select(events.c.person_id)),
    )
    return merged(spans.subquery(), exit.gap_days).subquery()


def _clipped(spans: sa.FromClause, definition: CohortDefinition) -> sa.Select[Any]:
    start: Expression = spans.c.start_date
    end: Expression = spans.c.end_date
    if first := definition.clip.start:
        start = sa.func.greatest(start, sa.literal(first), type_=sa.Date)
    if last := definition.clip.end:
        end = sa.func.least(end, sa.literal(last), type_=sa.Date)
    rows = sa.select(
        spans.c.person_id.label("subject_id"),
        start.label("cohort_start_date"),
        end.label("cohort_end_date"),
    )
    return rows.where(start <= end) if first or last else rows
