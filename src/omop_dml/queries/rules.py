"""Which events meet a group of rules.

Most rules only ask whether a record exists, and become a semi-join or an anti-join. The rest
need each event's matches counted.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import (
    Expression,
    Match,
    add_days,
    days_between,
    integer,
    matching,
    numbered,
)
from omop_dml.queries.criteria import Criteria, counted_columns, judged_columns
from omop_dml.spec.cohort import Count, Group, Records, Window

MAX_JOINS = 20  # planning more takes longer than counting does


@dataclass
class _Plan:
    """Rules that must all hold. The counts in one list have the same windows."""

    present: list[list[Count]] = field(default_factory=list)  # a record of any in each list
    absent: list[list[Count]] = field(default_factory=list)
    demographic: list[Group] = field(default_factory=list)
    tallied: list[Group] = field(default_factory=list)

    def add(self, group: Group) -> None:
        bounds = group.at_least, group.at_most
        if group.size and bounds not in ((None, None), (group.size, None)):
            each_asks = len(group.requires) == group.size and all(map(_asks_if_any, group.requires))
            is_plain = each_asks and bounds in ((1, None), (None, 0))
            if not (is_plain and self._join(group.requires, present=group.at_least == 1)):
                self.tallied.append(group)
            return
        for count in group.requires:
            if not (_is_yes_or_no(count) and self._join([count], present=_asks_if_any(count))):
                self.tallied.append(Group(requires=(count,)))
        for count in group.excludes:
            if not (_asks_if_any(count) and self._join([count], present=False)):
                self.tallied.append(Group(excludes=(count,)))
        if group.demographics:
            self.demographic.append(group)
        for inner in group.groups:
            self.add(inner)

    def _join(self, counts: Sequence[Count], present: bool) -> bool:
        """Asks for a record of any of them, or of none. False if joins cannot do that."""
        if len(self.present) + len(self.absent) + (1 if present else len(counts)) > MAX_JOINS:
            return False
        if present:
            if not all(_alike(counts[0], count) for count in counts):
                return False
            self.present.append(list(counts))
            return True
        for count in counts:
            if alike := [others for others in self.absent if _alike(others[0], count)]:
                alike[0].append(count)
            else:
                self.absent.append([count])
        return True


def _is_yes_or_no(count: Count) -> bool:
    return count.bounds in ((1, None), (0, 0), (None, 0)) and not count.distinct


def _asks_if_any(count: Count) -> bool:
    return count.bounds == (1, None) and not count.distinct


def _alike(one: Count, other: Count) -> bool:
    return (one.window, one.same_visit) == (other.window, other.same_visit)


def _one_is_needed(group: Group) -> list[Count]:
    """Members of which one must have a record for the group to hold; none if it can do without."""
    each = [[count] if count.bounds[0] else [] for count in group.requires]
    each += map(_one_is_needed, group.groups)
    if (group.at_least, group.at_most) == (None, None):
        return next(filter(None, each), [])
    needs_one = group.at_least and len(each) == group.size and all(each)
    return [count for counts in each for count in counts] if needs_one else []


class Rules(Criteria):
    def events(self, wanted: Records, columns: Sequence[str], once: bool = False) -> sa.FromClause:
        """Where observation periods overlap, `having` repeats an event unless it is wanted once."""
        if wanted.having is None:
            return self.records(wanted, columns)
        found = self.records(wanted, sorted({*columns} | judged_columns([wanted.having])))
        found = self.narrowed(found, wanted, [wanted.having])
        found = numbered(found, "record_key") if once else found
        met = self.meeting(self.observed(found), [wanted.having])
        names = "person_id", "start_date", *columns
        if once:
            met = sa.select(*(met.c[name] for name in (*names, "record_key"))).distinct().subquery()
        return sa.select(*(met.c[name] for name in names)).subquery()

    def narrowed(
        self, events: sa.FromClause, kind: Records, groups: Sequence[Group]
    ) -> sa.FromClause:
        """Nearly everyone has visits. Those of persons who cannot meet the groups go at once."""
        is_common = "Visit" in kind.domain or kind.all_concepts
        holders = self.holders(_one_is_needed(Group(groups=tuple(groups)))) if is_common else None
        if holders is None:
            return events
        return sa.select(events).where(events.c.person_id.in_(holders)).subquery()

    def observed(self, events: sa.FromClause, prior: int = 0, post: int = 0) -> sa.Subquery:
        """The events that lie well enough inside an observation period, with that period."""
        period = self.periods.alias()
        inside = sa.and_(
            period.c.person_id == events.c.person_id,
            period.c.start_date <= add_days(events.c.start_date, -max(prior, 0)),
            period.c.end_date >= add_days(events.c.start_date, max(post, 0)),
        )
        edges = period.c.start_date.label("period_start"), period.c.end_date.label("period_end")
        return sa.select(events, *edges).join_from(events, period, inside).subquery()

    def meeting(self, events: sa.FromClause, groups: Iterable[Group]) -> sa.FromClause:
        """The events for which all the groups hold."""
        plan = _Plan()
        for group in groups:
            plan.add(group)
        if joins := [(c, True) for c in plan.present] + [(c, False) for c in plan.absent]:
            events = matching(events, [self._match(counts, events, has) for counts, has in joins])
        if plan.demographic:
            where: dict[str, list[Any]] = {}
            for name, filters in (
                item for g in plan.demographic for item in g.demographics.items()
            ):
                where.setdefault(name, []).extend(filters)
            source, tests = self.tested(events, dict(events.c.items()), where)
            events = sa.select(events).select_from(source).where(*tests).subquery()
        if plan.tallied:
            query, tests = self.tallied(events, plan.tallied)
            events = query.where(*tests).subquery()
        return events

    def _match(self, counts: Sequence[Count], index: sa.FromClause, present: bool) -> Match:
        each = [self.events(count, sorted(counted_columns(counts[0]))) for count in counts]
        found = sa.union_all(*map(sa.select, each)).subquery() if each[1:] else each[0]
        return Match(found, _near(counts[0], found, index), present)

    def tallied(
        self, events: sa.FromClause, groups: Sequence[Group]
    ) -> tuple[sa.Select[Any], list[Expression]]:
        """The events, and for each group a test of whether it holds.

        The matches are stacked and summed, since a join for each would pass over every event.
        """
        members = list(_members(groups))
        if not members:
            return sa.select(events), [sa.true() for _ in groups]
        index = numbered(events, "event_key")
        matches = (self._matches(member, index) for member in members)
        stacked = sa.union_all(
            *(query.add_columns(integer(k).label("member")) for k, query in enumerate(matches))
        ).subquery()
        sums = (
            sa.func.sum(sa.case((stacked.c.member == integer(k), stacked.c.n))).label(f"n_{k}")
            for k in range(len(members))
        )
        key, *totals = (
            sa.select(stacked.c.event_key, *sums).group_by(stacked.c.event_key).subquery().c
        )
        tally = {
            id(m): sa.func.coalesce(n, integer(0)) for m, n in zip(members, totals, strict=True)
        }
        joined = index.outerjoin(key.table, key == index.c.event_key)
        query = sa.select(*list(index.c)[:-1]).select_from(joined)
        return query, [_holds(group, tally) for group in groups]

    def _matches(self, member: Count | Group, index: sa.FromClause) -> sa.Select[Any, int]:
        key = index.c.event_key
        if isinstance(member, Group):
            source, tests = self.tested(index, dict(index.c.items()), member.demographics)
            return sa.select(key, integer(1).label("n")).select_from(source).where(*tests)
        once = not (member.distinct or _is_yes_or_no(member))
        found = self.events(member, sorted(counted_columns(member)), once)
        n = sa.func.count()
        if member.distinct == "length":
            n = sa.func.count(days_between(found.c.start_date, found.c.end_date).distinct())
        elif member.distinct:
            n = sa.func.count(found.c[member.distinct].distinct())
        return (
            sa.select(key, n.label("n"))
            .join_from(index, found, _near(member, found, index))
            .group_by(key)
        )


def _members(groups: Iterable[Group]) -> Iterator[Count | Group]:
    for group in (inner for outer in groups for inner in outer.flattened()):
        yield from group.requires + group.excludes
        if group.demographics:
            yield group


def _near(count: Count, found: sa.FromClause, index: sa.FromClause) -> Expression:
    """Whether a record counts for an event."""
    observed, tests = count.within_observation, [found.c.person_id == index.c.person_id]

    def edge(window: Window, day: int | str | None, period: str) -> Expression | None:
        if isinstance(day, int):
            return add_days(index.c[f"{window.anchor}_date"], day)
        return index.c[day or period] if day or (observed and window.of == "end") else None

    for window in count.window:
        low, high = (
            edge(window, window.start, "period_start"),
            edge(window, window.end, "period_end"),
        )
        tests += _bounded(found.c[f"{window.of}_date"], low, high)
    if observed:
        tests += _bounded(found.c.start_date, index.c.period_start, index.c.period_end)
    if count.same_visit:
        tests.append(found.c.visit_id == index.c.visit_id)
    return sa.and_(*tests)


def _holds(group: Group, tally: Mapping[int, Expression]) -> Expression:
    def counted(count: Count) -> Expression:
        return sa.and_(*_bounded(tally[id(count)], *count.bounds))

    tests = [*map(counted, group.requires), *(~counted(count) for count in group.excludes)]
    tests += [tally[id(group)] > integer(0)] if group.demographics else []
    tests += [_holds(inner, tally) for inner in group.groups]
    if tests and (group.at_least, group.at_most) != (None, None):
        tests = _bounded(reduce(add, map(as_number, tests)), group.at_least, group.at_most)
    return sa.and_(sa.true(), *tests)


def as_number(test: Expression) -> Expression:
    return sa.case((test, integer(1)), else_=integer(0))


def _bounded(value: Expression, low: Any, high: Any) -> list[Expression]:
    low, high = (integer(bound) if isinstance(bound, int) else bound for bound in (low, high))
    return ([] if low is None else [value >= low]) + ([] if high is None else [value <= high])
