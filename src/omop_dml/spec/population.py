"""Who may enter a comparison."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from omop_dml.spec.base import Age, Date, Days, require_order
from omop_dml.spec.settings import Settings

Sex = Annotated[Literal["female", "male"], BeforeValidator(lambda given: str(given).lower())]


class PriorOutcome(Settings):
    """What happens to a person who had the outcome before follow-up starts."""

    exclude: bool = True
    lookback_days: Days | None = None  # before the index; None looks through all history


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

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        require_order(self, "min_age", "max_age")
        require_order(self, "first_index_date", "last_index_date")
        return self
