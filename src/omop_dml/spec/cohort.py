"""Cohort definitions, with the structure and the meaning of ATLAS's. See docs/cohorts.md."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from omop_dml.documents import from_keywords
from omop_dml.spec.base import (
    DISTINCT,
    Age,
    Date,
    Days,
    Id,
    Name,
    Offset,
    OneOrMore,
    Spec,
    suggestion,
)
from omop_dml.spec.concepts import ConceptSet, NamedSet
from omop_dml.spec.filters import Filter, Where, known_attribute
from omop_dml.spec.sources import DERIVED_FROM, OF_ANY_EVENT, OF_PERSON, SOURCES

MAX_CRITERIA, MAX_NESTING = 500, 10
Anchor = Literal["start", "end"]
Limit = Literal["first", "last", "all"]
Edge = Annotated[Offset | Literal["period_start", "period_end"], Field(union_mode="left_to_right")]
Tally = Annotated[int, Field(ge=0, lt=2**31)]


def _known_source(name: str) -> str:
    if name not in SOURCES:
        raise ValueError(f"{name!r} is not a domain. {suggestion(name, SOURCES)}")
    return name


class Window(Spec):
    """Days from the index event, both ends included. An end left out is open."""

    start: Edge | None = None
    end: Edge | None = None
    anchor: Anchor = "start"  # the index event's day that it counts from
    of: Anchor = "start"  # the record's day that must lie in it
    outside_observation: bool = False  # look beyond the index event's observation period

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if isinstance(self.start, int) and isinstance(self.end, int) and self.start > self.end:
            raise ValueError("start is after end. Days before the index are negative.")
        return self


class Period(Spec):
    start: Date | None = None
    end: Date | None = None


class Adjustment(Spec):
    """Each new date is so many days from the record's start or end."""

    start_from: Anchor = "start"
    start_days: Offset = 0
    end_from: Anchor = "end"
    end_days: Offset = 0


class Records(ConceptSet):
    """The records of a concept set. The keys apply in this order."""

    domain: Annotated[OneOrMore[Annotated[str, AfterValidator(_known_source)]], DISTINCT] = ()  # type: ignore[assignment]
    set: Name | None = None  # one of the definition's, in place of concepts listed here
    all_concepts: bool = False
    source_set: Name | None = None
    first: bool = False  # only a person's first in all history
    adjust: Adjustment | None = None
    where: Where = Field({})
    containing: Period | None = None  # these days lie in the record, and replace its own
    having: "Group | None" = None

    def _stands_without_concepts(self) -> bool:
        seldom = self.domain and not any(SOURCES[name].holds for name in self.domain)
        return bool(self.set or self.source_set or self.all_concepts or seldom)

    @model_validator(mode="after")
    def _fits_its_tables(self) -> Self:
        if self.set or self.all_concepts:
            self._require_alone("set" if self.set else "all_concepts")
        if not self.lists_concepts and (self.exclude or not self.descendants):
            raise ValueError("exclude and descendants go with concepts. Move them into the set.")
        if not self.domain and (self.attributes - {*OF_ANY_EVENT} or not self.lists_concepts):
            raise ValueError("it needs a domain to be looked for in, as in domain: Condition.")
        if self.nesting > MAX_NESTING:
            raise ValueError(
                f"criteria lie within one another over {MAX_NESTING} deep. Flatten them."
            )
        for name in self.domain:
            for attribute in self.attributes:
                if not SOURCES[name].has(attribute):
                    raise ValueError(f"{name} records have no {attribute}. Remove that.")
        return self

    @property
    def attributes(self) -> frozenset[str]:
        return frozenset([*self.where, "source_concept"] if self.source_set else self.where)

    @property
    def nesting(self) -> int:
        groups = self.having.flattened() if self.having else ()
        return max((1 + c.nesting for g in groups for c in g.requires + g.excludes), default=0)

    @property
    def concept_key(self) -> "ConceptKey | None":
        """What its concepts go by: the name of a set, or those listed here. None takes any."""
        if not self.lists_concepts:
            return self.set
        return Listing(**{name: getattr(self, name) for name in ConceptSet.model_fields})


class Listing(ConceptSet):
    """A criterion's own concepts, without its other keys."""

    domain: tuple[str, ...] = ()  # type: ignore[assignment]


ConceptKey = str | Listing


def _pairs_as_windows(given: Any) -> Any:
    def is_pair(one: Any) -> bool:
        is_two = isinstance(one, list | tuple) and len(one) == 2
        return is_two and not isinstance(one[0], list | tuple | dict | Spec)

    if not isinstance(given, list | tuple):
        return given
    windows = [given] if is_pair(given) else given
    return [{"start": one[0], "end": one[1]} if is_pair(one) else one for one in windows]


class Count(Records):
    """A rule on how many records lie in a window. Without bounds it asks for at least one."""

    window: Annotated[OneOrMore[Window], BeforeValidator(_pairs_as_windows)] = (Window(),)
    same_visit: bool = False
    distinct: Annotated[str, AfterValidator(known_attribute)] | None = None
    at_least: Tally | None = None
    at_most: Tally | None = None

    @model_validator(mode="after")
    def _counts_its_own_column(self) -> Self:
        if self.distinct in {*DERIVED_FROM, *OF_PERSON} - {"length"}:
            raise ValueError(f"distinct: {self.distinct} cannot be counted. Use a stored one.")
        return self

    @property
    def attributes(self) -> frozenset[str]:
        # Every table has a concept, and a record without a visit is simply in none.
        return super().attributes | ({self.distinct or "concept"} - {"concept", "visit_id"})

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        return (1, None) if self.at_least is self.at_most is None else (self.at_least, self.at_most)

    @property
    def within_observation(self) -> bool:
        return not any(window.outside_observation for window in self.window)


class Group(Spec):
    """A rule on how many of its members hold. Without bounds it asks for all of them."""

    name: Name | None = None
    requires: OneOrMore[Count] = ()
    excludes: OneOrMore[Count] = ()
    groups: OneOrMore["Group"] = ()
    min_age: Age | None = None  # these three make one member
    max_age: Age | None = None
    where: Where = Field(default={})
    at_least: Tally | None = None
    at_most: Tally | None = None

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and "requires" not in given:
            return {"requires" if key == "records" else key: value for key, value in given.items()}
        return given

    @model_validator(mode="after")
    def _asks_of_any_event(self) -> Self:
        for name in self.where.keys() - OF_ANY_EVENT:
            raise ValueError(f"where: only records have {name}. Move it to the entry or a rule's.")
        if self.size == len(self.requires) == 1 and (self.at_most or (self.at_least or 0) > 1):
            raise ValueError(
                "at_least and at_most count a group's members, and it has one. To count records, "
                "move them inside requires."
            )
        return self

    @property
    def demographics(self) -> dict[str, tuple[Filter, ...]]:
        if self.min_age is self.max_age is None:
            return self.where
        ages = Filter(min=self.min_age, max=self.max_age)
        return self.where | {"age": (ages, *self.where.get("age", ()))}

    @property
    def size(self) -> int:
        return len(self.requires) + len(self.excludes) + len(self.groups) + bool(self.demographics)

    def flattened(self) -> Iterator["Group"]:
        """Itself and the groups within, which all judge the same event."""
        yield self
        for group in self.groups:
            yield from group.flattened()


class Exit(Spec):
    """So many days after the entry event, or after the era of a drug that it lies in."""

    days: Offset = 0
    anchor: Anchor = "start"
    era: Records | None = None  # drug exposures, by their standard or their source concept
    gap_days: Offset = 0
    days_supply: Offset | None = None  # in place of each exposure's own length

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and isinstance(given.get("era"), dict | ConceptSet):
            era = dict(given["era"])
            return given | {"era": era | {"domain": era.get("domain") or "Drug"}}
        return given

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.era is None:
            if "days" not in self.model_fields_set or self.gap_days or self.days_supply is not None:
                raise ValueError("give days, or an era with its gap_days and days_supply.")
        elif self.era.domain != ("Drug",) or self.anchor != "start":
            raise ValueError("an era is of drug exposures, and has no anchor. Use drugs, or days.")
        elif self.era.model_dump(exclude_defaults=True).keys() - {"set", *ConceptSet.model_fields}:
            raise ValueError("an era takes only a concept set. Remove its other keys.")
        return self

    @model_serializer(mode="wrap")
    def _with_days(self, plain: SerializerFunctionWrapHandler) -> Any:
        """Without its defaults, an exit on day 0 would say nothing."""
        return plain(self) | ({} if self.era else {"days": self.days})


class CohortDefinition(Spec):
    """The keys apply in this order. `print` gives it in plain English."""

    name: Name = "cohort"
    concept_sets: dict[Name, NamedSet] = Field(default={})
    entry: OneOrMore[Records] = Field(min_length=1)
    prior_observation_days: Offset = 0
    post_observation_days: Offset = 0
    entry_limit: Limit = "all"
    qualifying: Group | None = None
    qualifying_limit: Limit = "all"
    inclusion: OneOrMore[Group] = ()
    limit: Limit = "all"
    exit: Exit | None = None  # by default, the end of observation
    censoring: OneOrMore[Records] = ()
    collapse_days: Days = 0
    clip: Period = Period()
    concept_names: dict[Id, str] = Field(default={})  # only for its description
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _names_its_sets(self) -> Self:
        if sum(1 for _ in self.parts()) > MAX_CRITERIA:
            raise ValueError(f"it has over {MAX_CRITERIA} criteria and groups. Split it.")
        for key in self.concept_keys():
            if isinstance(key, str) and key not in self.concept_sets:
                remedy = suggestion(key, self.concept_sets) if self.concept_sets else "Add it."
                raise ValueError(f"concept_sets has no {key!r}. {remedy}")
        return self

    @property
    def keeps_one(self) -> bool:
        """Whether a limit leaves each person one event at most."""
        return {self.entry_limit, self.qualifying_limit, self.limit} != {"all"}

    def parts(self) -> Iterator[Records | Group]:
        era = self.exit and self.exit.era
        pending = [*self.entry, self.qualifying, *self.inclusion, era, *self.censoring]
        for part in pending:
            if isinstance(part, Group):
                pending += [*part.requires, *part.excludes, *part.groups]
                yield part
            elif isinstance(part, Records):
                pending.append(part.having)
                yield part

    def concept_keys(self) -> list[ConceptKey]:
        """Of the sets that it uses."""
        keys: list[ConceptKey | None] = []
        for part in self.parts():
            keys += [part.concept_key, part.source_set] if isinstance(part, Records) else []
            keys += [one.set for filters in part.where.values() for one in filters]
        return [key for key in dict.fromkeys(keys) if key is not None]

    def requires(self, name: str | None = None, **count: Any) -> Self:
        """With one more inclusion rule, such as `concepts=[192671], window=(-365, 0)`."""
        return self._with_rule({"name": name, "requires": count})

    def excludes(self, name: str | None = None, **count: Any) -> Self:
        """Without the events that `requires` would keep."""
        return self._with_rule({"name": name, "excludes": count})

    def _with_rule(self, rule: dict[str, Any]) -> Self:
        return from_keywords(type(self), dict(self) | {"inclusion": [*self.inclusion, rule]})

    def __str__(self) -> str:
        from omop_dml.spec.english import describe

        return describe(self)


class CohortTable(Spec):
    """A cohort that a site has made already, in a table with OHDSI's four columns."""

    table: Name  # with its schema before a dot, unless that is the CDM's
    id: Id
    may_be_empty: bool = False

    def __str__(self) -> str:
        return f"The rows of {self.table} whose cohort_definition_id is {self.id}."
