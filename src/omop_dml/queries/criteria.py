"""The records that a criterion asks for, and tests of their attributes."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, days_between, having_ids, integer, year_of
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import Members, domain_records, observation_periods, persons
from omop_dml.queries.vocabulary import Ids, Query, all_of, among
from omop_dml.spec.cohort import CohortDefinition, ConceptKey, Count, Group, Limit, Records
from omop_dml.spec.filters import Filter
from omop_dml.spec.sources import DERIVED_FROM, OF_PERSON

ABNORMAL = (4155142, 4155143)  # the value concepts "abnormally low" and "abnormally high"
ERA_COLUMNS = ("end_date", "concept", "source_concept")
_COMPARISONS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
# Each attribute that another table holds: that table, the key to it, and its column.
LINKED = {
    "visit": ("visit_occurrence", ("person_id", "visit_occurrence_id"), "visit_concept_id"),
    "specialty": ("provider", ("provider_id",), "specialty_concept_id"),
    "place_of_service": ("care_site", ("care_site_id",), "place_of_service_concept_id"),
}
Where = Mapping[str, Collection[Filter]]


def stored_for(where: Where) -> set[str]:
    """The columns that these tests need, beside person_id and start_date."""
    needed = {part for name in where for part in DERIVED_FROM.get(name, [name])}
    return needed - {*OF_PERSON, "start_date"}


def judged_columns(groups: Iterable[Group]) -> set[str]:
    """What these groups ask of the event that they judge."""
    columns = set()
    for group in (inner for outer in groups for inner in outer.flattened()):
        columns |= stored_for(group.where)
        for count in *group.requires, *group.excludes:
            columns |= {"end_date" for window in count.window if window.anchor == "end"}
            columns |= {"visit_id"} if count.same_visit else set()
    return columns


def counted_columns(count: Count) -> set[str]:
    columns = {"end_date" for window in count.window if window.of == "end"}
    columns |= {"visit_id"} if count.same_visit else set()
    return columns | stored_for({count.distinct: ()} if count.distinct else {})


def entry_columns(definition: CohortDefinition) -> set[str]:
    columns = judged_columns(filter(None, [definition.qualifying, *definition.inclusion]))
    if definition.exit and definition.exit.anchor == "end":
        columns.add("end_date")
    # With nothing but their day to go by, it does not matter which of tied events is kept.
    return columns | {"event_id"} if columns and definition.keeps_one else columns


def _stored_columns(wanted: Records, columns: Collection[str]) -> set[str]:
    stored = {*columns} | stored_for(wanted.where) | judged_columns(filter(None, [wanted.having]))
    if wanted.adjust or (wanted.containing and any(day for _, day in wanted.containing)):
        stored.add("end_date")
    return stored | {"event_id"} if wanted.first and stored else stored


def domains_of(wanted: Records, members: Mapping[ConceptKey, Members]) -> tuple[str, ...]:
    key = wanted.concept_key
    if not key:
        return wanted.domain
    return (*wanted.domain, *members[key].moved_to) if wanted.domain else members[key].domains


def limited(events: sa.FromClause, limit: Limit) -> sa.FromClause:
    """Each person's first or last event. On a day the lowest row id wins, then the first end."""
    if limit == "all":
        return events
    person, start = events.c.person_id, events.c.start_date
    others = sorted(set(events.c.keys()) - {"person_id", "start_date"})
    if not others:
        day = sa.func.min(start) if limit == "first" else sa.func.max(start)
        return sa.select(person, day.label("start_date")).group_by(person).subquery()
    others.sort(key=lambda name: (name != "event_id", name != "end_date"))
    order = [
        start if limit == "first" else start.desc(),
        *(events.c[c].nulls_last() for c in others),
    ]
    rank = sa.func.row_number().over(partition_by=person, order_by=order).label("rank")
    ranked = sa.select(person, start, *(events.c[name] for name in others), rank).subquery()
    return sa.select(*list(ranked.c)[:-1]).where(ranked.c.rank == integer(1)).subquery()


def _materialised(query: Query) -> sa.CTE:
    return query.cte().prefix_with("MATERIALIZED")


Search = tuple[str, ...]  # a domain, and the columns in which ids are looked for


def _of_persons(rows: sa.FromClause, persons: Query | None) -> sa.FromClause:
    return (
        rows
        if persons is None
        else _materialised(sa.select(rows).where(rows.c.person_id.in_(persons)))
    )


class Criteria:
    """One definition's records. A table is searched once for all its criteria's concepts.

    Storing what is found also keeps the planner from joining a whole table before filtering it.
    """

    def __init__(
        self, layout: Layout, definition: CohortDefinition, members: Mapping[ConceptKey, Members]
    ) -> None:
        self.layout, self.members = layout, members
        era = definition.exit and definition.exit.era
        asked = dict.fromkeys(map(id, definition.entry), entry_columns(definition))
        # Apart by the ids searched, since an OR of two columns would keep Postgres off its index.
        uses: dict[Search, list[tuple[set[str], dict[str, Ids]]]] = defaultdict(list)
        for part in definition.parts():
            if isinstance(part, Records) and part is not era and (ids := self._ids(part)):
                columns = counted_columns(part) if isinstance(part, Count) else set()
                columns = _stored_columns(part, columns | asked.get(id(part), set()))
                for domain in domains_of(part, self.members):
                    first = dict([next(iter(ids.items()))])
                    uses[self._search(domain, part)].append((columns | ids.keys(), first))
        if era:
            uses["Drug", *self.era_ids(era)].append(({*ERA_COLUMNS}, self.era_ids(era)))
        entered = {
            self._search(domain, part)
            for part in definition.entry
            for domain in domains_of(part, members)
        }
        self._shared = {k: self._read_once(k, own, None) for k, own in uses.items() if k in entered}
        # Only these persons can be in the cohort, so no other table need give more.
        entering = None if ("Visit", "concept") in entered else self.holders(definition.entry)
        if entering is not None:
            entering = sa.select(_materialised(entering))
        self._shared |= {
            k: self._read_once(k, own, entering) for k, own in uses.items() if k not in entered
        }
        self.periods = _of_persons(observation_periods(layout), entering)
        tested = {name for part in definition.parts() for name in part.where}
        concepts = [
            f"{kind}_concept_id" for kind in ("gender", "race", "ethnicity") if kind in tested
        ]
        self._persons = _materialised(sa.select(persons(layout, concepts, entering)))
        self._alone = {search for search, own in uses.items() if len(own) == 1}

    def _read_once(
        self, search: Search, uses: list[tuple[set[str], dict[str, Ids]]], persons: Query | None
    ) -> sa.FromClause:
        rows = domain_records(
            self.layout, search[0], *sorted({c for own, _ in uses for c in own})
        ).subquery()
        wanted = {
            name: all_of(sets)
            for name in ("concept", "source_concept")
            if (sets := [ids[name] for _, ids in uses if name in ids])
        }
        if wanted.keys() == {"concept"} and isinstance(wanted["concept"], Collection):
            found = having_ids(rows, "concept", wanted["concept"])
        else:
            found = sa.select(rows).where(sa.or_(*(among(rows.c[k], wanted[k]) for k in wanted)))
        return _materialised(found) if persons is None else _of_persons(found.subquery(), persons)

    def table(self, search: Search, columns: Iterable[str]) -> sa.Select[Any]:
        if search in self._shared:
            return sa.select(self._shared[search])
        return domain_records(self.layout, search[0], *dict.fromkeys(columns))

    def holders(self, counts: Sequence[Records]) -> Query | None:
        """The persons with a concept of any of these, if each names some."""
        ids: dict[str, list[Ids]] = defaultdict(list)
        for count in counts:
            if not count.concept_key:
                return None
            for domain in domains_of(count, self.members):
                ids[domain].append(self._ids(count)["concept"])
        tables = ((self._shared[domain, "concept"], all_of(sets)) for domain, sets in ids.items())
        parts = [
            sa.select(table.c.person_id).where(among(table.c.concept, own)) for table, own in tables
        ]
        return sa.union_all(*parts) if parts else None

    def era_ids(self, era: Records) -> dict[str, Ids]:
        return dict.fromkeys(["concept", "source_concept"], self._ids(era)["concept"])

    def _search(self, domain: str, wanted: Records) -> Search:
        return domain, *list(self._ids(wanted))[:1]

    def _ids(self, wanted: Records) -> dict[str, Ids]:
        sets = {"concept": wanted.concept_key, "source_concept": wanted.source_set}
        return {name: self.members[key].ids for name, key in sets.items() if key}

    def records(self, wanted: Records, columns: Collection[str]) -> sa.FromClause:
        """person_id, start_date and `columns`, after every key but `having`."""
        stored = sorted(_stored_columns(wanted, columns))
        found = limited(self._stored(wanted, stored), "first" if wanted.first else "all")
        if stored == [*columns] and not (
            wanted.first or wanted.adjust or wanted.where or wanted.containing
        ):
            return found

        row: dict[str, Expression] = dict(found.c.items())
        tests = []
        if moved := wanted.adjust:
            row["start_date"], row["end_date"] = (
                add_days(row[f"{moved.start_from}_date"], moved.start_days),
                add_days(row[f"{moved.end_from}_date"], moved.end_days),
            )
            tests.append(row["start_date"] <= row["end_date"])
        source, passes = self.tested(found, row, wanted.where)
        fixed = {f"{edge}_date": day for edge, day in wanted.containing or () if day}
        tests += [
            sa.literal(day).between(row["start_date"], row["end_date"]) for day in fixed.values()
        ]
        row |= {name: sa.cast(day, sa.Date) for name, day in fixed.items()}
        kept = (row[name].label(name) for name in ("person_id", "start_date", *columns))
        return sa.select(*kept).select_from(source).where(*tests, *passes).subquery()

    def tested(
        self, events: sa.FromClause, row: Mapping[str, Expression], where: Where
    ) -> tuple[sa.FromClause, list[Expression]]:
        """The events, joined to their persons if need be, and the tests that they must pass."""
        known = dict(row)
        if where.keys() & {*OF_PERSON}:
            person = self._persons.alias()
            events = events.join(person, person.c.person_id == row["person_id"])
            known |= {name.removesuffix("_concept_id"): c for name, c in list(person.c.items())[1:]}
        return events, [self._test(name, one, known) for name in where for one in where[name]]

    def _stored(self, wanted: Records, columns: list[str]) -> sa.FromClause:
        ids, parts = self._ids(wanted), []
        for domain in domains_of(wanted, self.members):
            search = self._search(domain, wanted)
            query = self.table(search, [*columns, *ids])
            found = query.selected_columns
            untested = list(ids)[search in self._alone :]
            query = query.where(*(among(found[name], ids[name]) for name in untested))
            kept = (found[name] for name in ("person_id", "start_date", *columns))
            parts.append(query.with_only_columns(*kept))
        return (parts[0] if len(parts) == 1 else sa.union_all(*parts)).subquery()

    def _test(self, name: str, given: Filter, row: Mapping[str, Expression]) -> Expression:
        if name not in LINKED:
            return self._passes(_value(name, row), given)
        table, keys, column = LINKED[name]
        *theirs, value = self.layout.table(table, *keys, column).c
        ours = [row["person_id"], row[DERIVED_FROM[name][0]]][-len(keys) :]
        if given == Filter(negated=True):  # also where there is no such row at all
            has_one = self._test(name, Filter(), row)
            return sa.case((has_one, sa.false()), else_=sa.true())
        return sa.tuple_(*ours).in_(sa.select(*theirs).where(self._passes(value, given)))

    def _passes(self, value: Expression, given: Filter) -> Expression:
        parts = [_COMPARISONS[key](value, sa.literal(bound)) for key, bound in given.bounds.items()]
        if given.concepts is not None:
            parts.append(among(value, given.concepts))
        if given.set:
            parts.append(among(value, self.members[given.set].ids))
        if given.like is not None:  # Postgres alone would take a backslash for an escape
            parts.append(value.like(given.like.replace("!", "!!"), escape="!"))
        passes = sa.and_(*parts) if parts else value.is_not(None)
        return sa.not_(passes) if given.negated else passes


def _value(name: str, row: Mapping[str, Expression]) -> Expression:
    match name:
        case "age" | "age_at_end":
            return (
                year_of(row["start_date" if name == "age" else "end_date"]) - row["year_of_birth"]
            )
        case "length":
            return days_between(row["start_date"], row["end_date"])
        case "low_ratio" | "high_ratio":
            value, bound = (row[part] for part in DERIVED_FROM[name])
            return value / sa.func.nullif(bound, 0, type_=sa.Double)
        case "abnormal":
            beyond = (row["value"] < row["range_low"]) | (row["value"] > row["range_high"])
            return sa.case((beyond | among(row["value_concept"], ABNORMAL), 1))
    return row[name]
