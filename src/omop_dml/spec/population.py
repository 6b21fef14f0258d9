"""Who may enter a comparison."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from omop_dml.spec.base import MAX_DAYS, Age, Date, Days, Id, Name, OneOrMore, Spec, require_order
from omop_dml.spec.settings import Settings

Sex = Annotated[Literal["female", "male"], BeforeValidator(lambda given: str(given).lower())]
InBothArms = Literal["keep_first", "keep_first_untied", "keep_first_until_other", "remove_all"]
MAX_STEPS = 50


class PriorOutcome(Settings):
    """What happens to a person who had the outcome before follow-up starts."""

    exclude: bool = True
    # Before the index. None looks through all history, and -1 only after the index day.
    lookback_days: Annotated[int, Field(ge=-1, le=MAX_DAYS)] | None = None
    within_observation: bool = False  # only in the period that the index lies in


class Step(Spec):
    """Rules on the entries of the exposures' cohorts. An entry must pass all that are given."""

    name: Name | None = None  # in the attrition; without one, the step has no line there
    among: Literal["left", "all"] = "left"  # the entries that the next three compare
    in_both_arms: InBothArms | None = None
    first_entry: bool = False
    common_period: bool = False
    prior_observation_days: Days | None = None  # 0 asks only for observation on the index day
    min_age: Age | None = None  # by the day of birth
    max_age: Age | None = None
    gender: OneOrMore[Id] = ()
    nesting: bool = False  # the pair's
    first_index_date: Date | None = None
    last_index_date: Date | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        require_order(self, "min_age", "max_age")
        require_order(self, "first_index_date", "last_index_date")
        return self


class Population(Settings):
    prior_observation_days: Days = 365
    min_age: Age | None = None
    max_age: Age | None = None
    first_index_date: Date | None = None
    last_index_date: Date | None = None
    common_period: bool = True
    sex: Sex | None = None
    in_both_arms: Literal["keep_first", "remove_all", "keep_all"] = "keep_first"
    prior_outcome: PriorOutcome = PriorOutcome()
    steps: OneOrMore[Step] = Field(
        default=(), max_length=MAX_STEPS
    )  # in place of all but prior_outcome

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        require_order(self, "min_age", "max_age")
        require_order(self, "first_index_date", "last_index_date")
        for key, value in self if self.steps else ():
            is_changed = value != Population.model_fields[key].default
            if is_changed and key not in ("steps", "prior_outcome"):
                raise ValueError(f"steps take the place of {key}. Make that a step.")
        return self
