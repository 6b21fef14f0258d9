"""Cohort definitions, with the structure and the meaning of ATLAS's."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from omop_dml.spec.base import Age, Days, Name, Offset, OneOrMore, Spec
from omop_dml.spec.concepts import ConceptSet

Anchor = Literal["start", "end"]
Limit = Literal["first", "last", "all"]


class Window(Spec):
    """Days from the index event, both ends included. An end left out is open."""

    start: Offset | None = None
    end: Offset | None = None
    anchor: Anchor = "start"
    outside_observation: bool = False  # look beyond the index event's observation period

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start is not None and self.end is not None and self.start > self.end:
            raise ValueError("start is after end. Days before the index are negative.")
        return self


class Records(ConceptSet):
    """The records of a concept set."""

    first: bool = False  # only a person's first in all history, chosen before `having` applies
    having: "Group | None" = None


class Count(Records):
    """A rule on how many records lie in a window. Without bounds it asks for at least one."""

    window: Window = Window()
    at_least: NonNegativeInt | None = None
    at_most: NonNegativeInt | None = None


class Group(Spec):
    """A rule on how many of its members hold. Without bounds it asks for all of them."""

    name: Name | None = None
    records: OneOrMore[Count] = ()
    groups: OneOrMore["Group"] = ()
    min_age: Age | None = None  # the two ages make one member
    max_age: Age | None = None
    at_least: NonNegativeInt | None = None
    at_most: NonNegativeInt | None = None


class Exit(Spec):
    """So many days after the entry event, but no later than the end of observation."""

    days: Days
    anchor: Anchor = "start"


class CohortDefinition(Spec):
    name: Name = "cohort"
    entry: OneOrMore[Records] = Field(min_length=1)
    prior_observation_days: Days = 0
    post_observation_days: Days = 0
    entry_limit: Limit = "all"
    inclusion: OneOrMore[Group] = ()
    limit: Limit = "all"
    exit: Exit | None = None  # by default, the end of observation
    collapse_days: Days = 0

    def concept_sets(self) -> Iterator[ConceptSet]:
        pending: list[Records | Group] = [*self.entry, *self.inclusion]
        for part in pending:
            if isinstance(part, Group):
                pending += [*part.records, *part.groups]
            else:
                yield part.concept_set
                pending += [part.having] if part.having else []
