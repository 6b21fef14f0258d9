"""What a study counts or measures, and the subgroups in which it looks."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from omop_dml.spec.base import Age, Days, Number, Spec, require_order
from omop_dml.spec.concepts import Domain
from omop_dml.spec.phenotypes import Phenotype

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


class Outcome(Phenotype):
    """The first record of the concepts or, with `value`, what they measured."""

    value: Value | None = None

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if self.value and self.is_cohort:
            raise ValueError("a cohort has no values. List the measurement's concepts.")
        if self.value and not set(self.domain) <= set(VALUE_DOMAINS):
            raise ValueError("only the Measurement and Observation domains have values. Use one.")
        return self


class Subgroup(Spec):
    """Those who meet every rule that is given, on the index day."""

    sex: Annotated[Literal["female", "male"], BeforeValidator(lambda s: str(s).lower())] | None = (
        None
    )
    min_age: Age | None = None
    max_age: Age | None = None
    history: Phenotype | None = None

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and {"concepts", "codes", "atlas"} & given.keys():
            raise ValueError("put concepts under history, as in {history: {concepts: [201826]}}.")
        return given

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        require_order(self, "min_age", "max_age")
        if all(rule is None for _, rule in self):
            raise ValueError("it has no rule. Give sex, min_age, max_age or history.")
        return self
