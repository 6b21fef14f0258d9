"""What a study counts or measures, and the subgroups in which it looks."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from omop_dml.spec.base import Age, Days, Number, OneOrMore, Spec, require_order, suggestion
from omop_dml.spec.concepts import DEATH_CONCEPTS, ETHNICITIES, RACES, ConceptId, Domain
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.phenotypes import Phenotype
from omop_dml.spec.population import PriorOutcome, Sex
from omop_dml.spec.settings import Changes, changes_to

VALUE_DOMAINS: tuple[Domain, ...] = ("Measurement", "Observation")
UnitId = Annotated[int, Field(ge=0, lt=2**63)]  # 0 stands for no unit


class Value(Spec):
    """A measurement's last value in a window after the index."""

    unit: UnitId
    # What to multiply values in another unit by; None leaves them out.
    other_units: dict[UnitId, Annotated[Number, Field(gt=0)] | None] = Field({})
    min: Number | None = None
    max: Number | None = None
    from_day: Annotated[Days, Field(ge=1)] | None = None
    to_day: Days | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_order(self, "min", "max")
        if self.unit in self.other_units:
            raise ValueError(f"unit {self.unit} is also under other_units. Remove it there.")
        return self

    def window(self, follow_up: FollowUp) -> tuple[int, int | None]:
        """The first and last day on which a value counts."""
        last = follow_up.horizon_days if self.to_day is None else self.to_day
        return self.from_day or max(follow_up.start_day, 1), last


class Outcome(Phenotype):
    """The first record of the concepts in follow-up or, with `value`, what they measured."""

    value: Value | None = None
    first_only: bool = False  # only a person's first in all history is an event
    # Each changes that of every analysis, for this outcome alone.
    follow_up: Annotated[Changes, changes_to(FollowUp)] = Field(default={})
    prior_outcome: Annotated[Changes, changes_to(PriorOutcome)] = Field(default={})

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if self.value and self.is_cohort:
            raise ValueError("a cohort has no values. List the measurement's concepts.")
        if self.value and not set(self.domain) <= set(VALUE_DOMAINS):
            raise ValueError("only the Measurement and Observation domains have values. Use one.")
        if self.value and self.prior_outcome:
            raise ValueError("an earlier value excludes nobody. Remove prior_outcome.")
        return self

    @property
    def is_death(self) -> bool:
        """And nothing else."""
        if self.cohort:
            return all(entry.domain == ("Death",) for entry in self.cohort.entry)
        listed = {*self.concepts, *(item.concept for item in self.items)}
        return bool(listed) and listed <= DEATH_CONCEPTS and not self.codes


def _by_name(known: dict[str, int]) -> BeforeValidator:
    def concept_id(given: Any) -> Any:
        if not isinstance(given, str) or given.strip().isdigit():
            return given
        if (name := " ".join(given.lower().replace("_", " ").split())) not in known:
            raise ValueError(f"{given!r} is no concept id or known name. {suggestion(name, known)}")
        return known[name]

    return BeforeValidator(concept_id)


class Subgroup(Spec):
    """Those who meet every rule that is given, on the index day."""

    sex: Sex | None = None
    min_age: Age | None = None
    max_age: Age | None = None
    history: Phenotype | None = None
    race: OneOrMore[Annotated[ConceptId, _by_name(RACES)]] = ()  # any of these, with descendants
    ethnicity: OneOrMore[Annotated[ConceptId, _by_name(ETHNICITIES)]] = ()

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and {"concepts", "codes", "atlas"} & given.keys():
            raise ValueError("put concepts under history, as in {history: {concepts: [201826]}}.")
        return given

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        require_order(self, "min_age", "max_age")
        if all(rule in (None, ()) for _, rule in self):
            raise ValueError(
                "it has no rule. Give sex, min_age, max_age, race, ethnicity or history."
            )
        return self


def complement(subgroup: str) -> str:
    """The name of those who are known to be outside it."""
    return f"not {subgroup}"
