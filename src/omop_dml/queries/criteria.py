"""The records that a criterion asks for, and tests of their attributes."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, days_between, year_of
from omop_dml.cdm.layout import Layout
from omop_dml.queries.records import Members, domain_records, persons
from omop_dml.queries.vocabulary import among
from omop_dml.spec.cohort import ConceptKey, Limit, Records
from omop_dml.spec.filters import Filter
from omop_dml.spec.sources import DERIVED_FROM, OF_PERSON

ABNORMAL = (4155142, 4155143)  # the value concepts "abnormally low" and "abnormally high"
_COMPARISONS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
# Each attribute that another table holds: that table, the key to it, and its column.
_LINKED = {
    "visit": ("visit_occurrence", ("person_id", "visit_occurrence_id"), "visit_concept_id"),
    "specialty": ("provider", ("provider_id",), "specialty_concept_id"),
    "place_of_service": ("care_site", ("care_site_id",), "place_of_service_concept_id"),
}
Where = Mapping[str, Collection[Filter]]


def stored_for(where: Where) -> set[str]:
    """The columns that these tests need, beside person_id and start_date."""
    needed = {part for name in where for part in DERIVED_FROM.get(name, [name])}
    return needed - {*OF_PERSON, "start_date"}


def limited(events: sa.FromClause, limit: Limit) -> sa.FromClause:
    """Each person's first or last event. On a day the lowest row id wins, then the first end."""
    if limit == "all":
        return events
    person, start = events.c.person_id, events.c.start_date
    others = sorted(set(events.c.keys()) - {"person_id", "start_date", "copies"})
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
    return sa.select(*list(ranked.c)[:-1]).where(ranked.c.rank == sa.literal_column("1")).subquery()


@dataclass(frozen=True)
class Criteria:
    layout: Layout
    members: Mapping[ConceptKey, Members]

    def records(self, wanted: Records, columns: Collection[str]) -> sa.FromClause:
        """person_id, start_date and `columns`, after every key but `having`."""
        stored = {*columns} | stored_for(wanted.where)
        if wanted.adjust or (wanted.containing and any(day for _, day in wanted.containing)):
            stored.add("end_date")
        if wanted.first and stored:
            stored.add("event_id")
        found = limited(self._stored(wanted, sorted(stored)), "first" if wanted.first else "all")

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
            concepts = [
                f"{name}_concept_id" for name in ("gender", "race", "ethnicity") if name in where
            ]
            person = persons(self.layout, concepts)
            events = events.join(person, person.c.person_id == row["person_id"])
            known |= {name.removesuffix("_concept_id"): c for name, c in list(person.c.items())[1:]}
        return events, [self._test(name, one, known) for name in where for one in where[name]]

    def _stored(self, wanted: Records, columns: list[str]) -> sa.FromClause:
        key = wanted.concept_key
        sets = {"concept": key, "source_concept": wanted.source_set}
        ids = {name: self.members[given].ids for name, given in sets.items() if given}
        parts = []
        for domain in wanted.domain or (self.members[key].domains if key else ()):
            query = domain_records(self.layout, domain, *dict.fromkeys([*columns, *ids]))
            found = query.selected_columns
            query = query.where(*(among(found[name], ids[name]) for name in ids))
            kept = (found[name] for name in ("person_id", "start_date", *columns))
            parts.append(query.where(found.start_date.is_not(None)).with_only_columns(*kept))
        return (parts[0] if len(parts) == 1 else sa.union_all(*parts)).subquery()

    def _test(self, name: str, given: Filter, row: Mapping[str, Expression]) -> Expression:
        if name not in _LINKED:
            return self._passes(_value(name, row), given)
        table, keys, column = _LINKED[name]
        *theirs, value = self.layout.table(table, *keys, column).c
        ours = [row["person_id"], row[DERIVED_FROM[name][0]]][-len(keys) :]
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
