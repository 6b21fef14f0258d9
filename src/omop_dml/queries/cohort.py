"""A cohort definition as one SELECT. The steps and their order are those of ATLAS.

Events carry only the columns that later steps need. Those that are then equal become one row,
with their number in `copies`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, days_between, whole
from omop_dml.cdm.layout import Layout
from omop_dml.queries.criteria import Criteria, limited, stored_for
from omop_dml.queries.exits import cohort_rows
from omop_dml.queries.records import Members, observation_periods
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.cohort import CohortDefinition, ConceptKey, Count, Group, Records, Window


def cohort(
    layout: Layout, definition: CohortDefinition, members: Mapping[ConceptKey, Members]
) -> Query:
    """subject_id, cohort_start_date and cohort_end_date."""
    compiler = _Compiler(layout, members)
    events = compiler.meeting(compiler.qualified(definition), definition.inclusion)
    rows = cohort_rows(compiler, limited(events, definition.limit), definition)
    return rows.execution_options(unpredictable=True)


def inclusion_counts(
    layout: Layout, definition: CohortDefinition, members: Mapping[ConceptKey, Members]
) -> Query:
    """The number of `events` with each pattern of rules met, as columns of 0 and 1."""
    compiler = _Compiler(layout, members)
    tallied, tests = compiler.tallied(compiler.qualified(definition), definition.inclusion)
    met = sa.select(
        tallied.c.copies, *(_as_number(t).label(f"rule_{k}") for k, t in enumerate(tests))
    )
    copies, *rules = met.subquery().c
    query = sa.select(sa.cast(sa.func.sum(copies), sa.BigInteger).label("events"), *rules)
    return query.group_by(*rules).execution_options(unpredictable=True)


class _Compiler(Criteria):
    def qualified(self, definition: CohortDefinition) -> sa.FromClause:
        """The events that the inclusion rules judge."""
        qualifying = [definition.qualifying] if definition.qualifying else []
        columns = _needed_by([*qualifying, *definition.inclusion])
        if definition.exit and definition.exit.anchor == "end":
            columns.add("end_date")
        if columns and definition.keeps_one:
            columns.add("event_id")
        entries = [self.events(records, sorted(columns)) for records in definition.entry]
        events = entries[0]
        if len(entries) > 1:
            counted = (sa.select(*_keys(one), _copies(one).label("copies")) for one in entries)
            events = sa.union_all(*counted).subquery()
        days = definition.prior_observation_days, definition.post_observation_days
        events = limited(self.observed(events, *days), definition.entry_limit)
        return limited(self.meeting(events, qualifying), definition.qualifying_limit)

    def events(self, wanted: Records, columns: Sequence[str]) -> sa.FromClause:
        if wanted.having is None:
            return self.records(wanted, columns)
        found = self.records(wanted, sorted({*columns} | _needed_by([wanted.having])))
        met = self.meeting(self.observed(found), [wanted.having])
        # Where observation periods overlap, an event has been judged in each.
        keys = [met.c[name] for name in found.c.keys()]  # noqa: SIM118
        once = (
            sa.select(*keys, sa.func.max(_copies(met)).label("copies")).group_by(*keys).subquery()
        )
        return sa.select(
            *(once.c[c] for c in ("person_id", "start_date", *columns, "copies"))
        ).subquery()

    def observed(self, events: sa.FromClause, prior: int = 0, post: int = 0) -> sa.Subquery:
        """The events that lie well enough inside an observation period, with that period."""
        period = observation_periods(self.layout)
        inside = sa.and_(
            period.c.person_id == events.c.person_id,
            period.c.start_date <= add_days(events.c.start_date, -max(prior, 0)),
            period.c.end_date >= add_days(events.c.start_date, max(post, 0)),
        )
        edges = period.c.start_date.label("period_start"), period.c.end_date.label("period_end")
        return sa.select(events, *edges).join_from(events, period, inside).subquery()

    def meeting(self, events: sa.FromClause, groups: Sequence[Group]) -> sa.FromClause:
        """The events for which all the groups hold."""
        if not any(group.size for group in groups):
            return events
        tallied, tests = self.tallied(events, groups)
        kept = (tallied.c[column.name] for column in _keys(events))
        return sa.select(*kept, tallied.c.copies).where(*tests).subquery()

    def tallied(
        self, events: sa.FromClause, groups: Sequence[Group]
    ) -> tuple[sa.Subquery, list[Expression]]:
        """Each event with its number of matches for every member, and whether each group holds.

        Matches are stacked and summed. An outer join for each member would pass over every event.
        """
        copies = sa.func.sum(_copies(events)).label("copies")
        index = sa.select(*_keys(events), copies).group_by(*_keys(events)).cte()
        members: list[Count | Group] = []
        for group in (inner for outer in groups for inner in outer.flattened()):
            members += [*group.requires, *group.excludes, *[group] * bool(group.demographics)]
        matches = [
            sa.select(index, whole(0).label("n")),
            *(self._matches(member, index) for member in members),
        ]
        numbered = (query.add_columns(whole(k).label("member")) for k, query in enumerate(matches))
        stacked = sa.union_all(*numbered).subquery()
        keys = [stacked.c[name] for name in index.c.keys()]  # noqa: SIM118
        sums = (
            sa.func.sum(sa.case((stacked.c.member == whole(k), stacked.c.n), else_=whole(0)))
            for k in range(1, len(matches))
        )
        labelled = (total.label(f"n_{k}") for k, total in enumerate(sums))
        tallied = sa.select(*keys, *labelled).group_by(*keys).subquery()
        tally = {id(member): tallied.c[f"n_{k}"] for k, member in enumerate(members)}
        return tallied, [_holds(group, tally) for group in groups]

    def _matches(self, member: Count | Group, index: sa.CTE) -> sa.Select[Any]:
        if isinstance(member, Group):
            source, tests = self.tested(index, dict(index.c.items()), member.demographics)
            return sa.select(index, whole(1).label("n")).select_from(source).where(*tests)
        columns = {"end_date" for window in member.window if window.of == "end"}
        columns |= {"visit_id"} if member.same_visit else set()
        columns |= stored_for({member.distinct: ()} if member.distinct else {})
        found = self.events(member, sorted(columns))

        observed = member.within_observation
        tests = [test for w in member.window for test in _in_window(w, found, index, observed)]
        if observed:
            tests.append(found.c.start_date.between(index.c.period_start, index.c.period_end))
        if member.same_visit:
            tests.append(found.c.visit_id == index.c.visit_id)
        n: Expression = sa.func.sum(_copies(found))
        if member.distinct == "length":
            n = sa.func.count(days_between(found.c.start_date, found.c.end_date).distinct())
        elif member.distinct:
            n = sa.func.count(found.c[member.distinct].distinct())
        joined = index.join(found, sa.and_(found.c.person_id == index.c.person_id, *tests))
        return sa.select(index, n.label("n")).select_from(joined).group_by(*index.c)


def _needed_by(groups: Iterable[Group]) -> set[str]:
    """The columns that these groups ask of the event that they judge."""
    columns = set()
    for group in (inner for outer in groups for inner in outer.flattened()):
        columns |= stored_for(group.where)
        for count in *group.requires, *group.excludes:
            columns |= {"end_date" for window in count.window if window.anchor == "end"}
            columns |= {"visit_id"} if count.same_visit else set()
    return columns


def _keys(events: sa.FromClause) -> Collection[Any]:
    return [column for column in events.c if column.name != "copies"]


def _copies(events: sa.FromClause) -> Expression:
    return events.c.get("copies", whole(1))


def _in_window(
    window: Window, found: sa.FromClause, index: sa.CTE, observed: bool
) -> list[Expression]:
    def edge(day: int | str | None, period: str) -> Expression | None:
        if isinstance(day, int):
            return add_days(index.c[f"{window.anchor}_date"], day)
        return index.c[day or period] if day or (observed and window.of == "end") else None

    low, high = edge(window.start, "period_start"), edge(window.end, "period_end")
    return _bounded(found.c[f"{window.of}_date"], low, high)


def _holds(group: Group, tally: Mapping[int, Expression]) -> Expression:
    def counted(count: Count) -> Expression:
        return sa.and_(sa.true(), *_bounded(tally[id(count)], *count.bounds))

    tests = [*map(counted, group.requires), *(~counted(count) for count in group.excludes)]
    tests += [tally[id(group)] > whole(0)] if group.demographics else []
    tests += [_holds(inner, tally) for inner in group.groups]
    if tests and (group.at_least, group.at_most) != (None, None):
        tests = _bounded(reduce(add, map(_as_number, tests)), group.at_least, group.at_most)
    return sa.and_(sa.true(), *tests)


def _as_number(test: Expression) -> Expression:
    return sa.case((test, whole(1)), else_=whole(0))


def _bounded(value: Expression, low: Any, high: Any) -> list[Expression]:
    return ([] if low is None else [value >= low]) + ([] if high is None else [value <= high])
