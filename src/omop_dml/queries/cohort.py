"""A cohort definition as one SELECT. The steps and their order are those of ATLAS."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, year_of
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import Members, merged, observation_periods, persons, records
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.cohort import CohortDefinition, Count, Group, Limit, Records
from omop_dml.spec.concepts import ConceptSet

_EVENT = ("person_id", "start_date", "event_id", "end_date")


def cohort(
    layout: Layout, definition: CohortDefinition, members: Mapping[ConceptSet, Members]
) -> Query:
    """subject_id, cohort_start_date and cohort_end_date."""
    compiler = _Compiler(layout, members)
    entries = sa.union_all(*(sa.select(compiler.events(e)) for e in definition.entry)).subquery()
    events: sa.FromClause = compiler.observed(
        entries, definition.prior_observation_days, definition.post_observation_days
    )
    events = _limited(events, definition.entry_limit)
    if definition.inclusion:
        events = compiler.meeting(events, Group(groups=definition.inclusion))
    events = _limited(events, definition.limit)

    end: Expression = events.c.period_end
    if exit := definition.exit:
        end = sa.func.least(
            end, add_days(events.c[f"{exit.anchor}_date"], exit.days), type_=sa.Date
        )
    spans = sa.select(events.c.person_id, events.c.start_date, end.label("end_date"))
    eras = merged(spans.where(end >= events.c.start_date).subquery(), definition.collapse_days)
    found = eras.subquery()
    return sa.select(
        found.c.person_id.label("subject_id"),
        found.c.start_date.label("cohort_start_date"),
        found.c.end_date.label("cohort_end_date"),
    )


@dataclass(frozen=True)
class _Compiler:
    layout: Layout
    members: Mapping[ConceptSet, Members]

    def events(self, criterion: Records) -> sa.Subquery:
        found: sa.FromClause = records(self.layout, self.members[criterion.concept_set], spans=True)
        found = _limited(found, "first" if criterion.first else "all")
        if criterion.having:
            found = self.meeting(self.observed(found), criterion.having)
        return sa.select(*(found.c[name] for name in _EVENT)).subquery()

    def observed(self, events: sa.FromClause, prior: int = 0, post: int = 0) -> sa.Subquery:
        """The events that lie well enough inside an observation period, with that period."""
        period = observation_periods(self.layout)
        inside = sa.and_(
            period.c.person_id == events.c.person_id,
            period.c.start_date <= add_days(events.c.start_date, -prior),
            period.c.end_date >= add_days(events.c.start_date, post),
        )
        return (
            sa.select(
                *(events.c[name] for name in _EVENT),
                period.c.start_date.label("period_start"),
                period.c.end_date.label("period_end"),
            )
            .join_from(events, period, inside)
            .subquery()
        )

    def meeting(self, events: sa.FromClause, group: Group) -> sa.Subquery:
        """The events for which the group holds."""
        # Row ids may repeat, so events get a number of their own. Only equal rows can tie.
        key = sa.func.row_number().over(order_by=list(events.c))
        keyed = sa.select(events, key.label("event_key")).cte()
        joins: list[tuple[sa.FromClause, Expression]] = []
        condition = self._holds(group, keyed, joins)
        query = sa.select(*(keyed.c[column.name] for column in events.c)).select_from(keyed)
        for table, on in joins:
            query = query.outerjoin(table, on)
        return query.where(condition).subquery()

    def _holds(
        self, group: Group, index: sa.CTE, joins: list[tuple[sa.FromClause, Expression]]
    ) -> Expression:
        """Counts are joined, not correlated: under OR, Postgres would rescan for each event."""
        tests = [self._holds(inner, index, joins) for inner in group.groups]
        for count in group.records:
            counted = self._counted(count, index)
            joins.append((counted, counted.c.event_key == index.c.event_key))
            at_least = 1 if count.at_least is None and count.at_most is None else count.at_least
            tests.append(_within(sa.func.coalesce(counted.c.n, 0), at_least, count.at_most))
        if group.min_age is not None or group.max_age is not None:
            person = persons(self.layout)
            joins.append((person, person.c.person_id == index.c.person_id))
            age = year_of(index.c.start_date) - person.c.year_of_birth
            tests.append(_within(age, group.min_age, group.max_age))
        if not tests or (group.at_least is None and group.at_most is None):
            return sa.and_(sa.true(), *tests)
        n_true: Expression = reduce(add, (sa.case((test, 1), else_=0) for test in tests))
        return _within(n_true, group.at_least, group.at_most)

    def _counted(self, count: Count, index: sa.CTE) -> sa.Subquery:
        found, window = self.events(count), count.window
        anchor = index.c[f"{window.anchor}_date"]
        bounds = [
            None if day is None else add_days(anchor, day) for day in (window.start, window.end)
        ]
        query = (
            sa.select(index.c.event_key, sa.func.count().label("n"))
            .join_from(index, found, found.c.person_id == index.c.person_id)
            .where(_within(found.c.start_date, *bounds))
            .group_by(index.c.event_key)
        )
        if not window.outside_observation:
            query = query.where(
                found.c.start_date.between(index.c.period_start, index.c.period_end)
            )
        return query.subquery()


def _within(value: Expression, low: Any, high: Any) -> Expression:
    tests = ([] if low is None else [value >= low]) + ([] if high is None else [value <= high])
    return sa.and_(sa.true(), *tests)


def _limited(events: sa.FromClause, limit: Limit) -> sa.FromClause:
    """Each person's first or last event. On a day the lowest row id wins, then the first end."""
    if limit == "all":
        return events
    start = events.c.start_date
    ties = [
        events.c.event_id.nulls_last(),
        *(c for c in events.c if c.name.endswith(("_end", "end_date"))),
    ]
    rank = sa.func.row_number().over(
        partition_by=events.c.person_id,
        order_by=[start if limit == "first" else start.desc(), *ties],
    )
    ranked = sa.select(events, rank.label("rank")).subquery()
    return sa.select(*(ranked.c[c.name] for c in events.c)).where(ranked.c.rank == 1).subquery()
