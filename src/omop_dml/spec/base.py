"""What all the models share: they are frozen, and refuse keys that they do not know."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

MAX_DAYS = 100_000

Item = TypeVar("Item")
OneOrMore = Annotated[
    tuple[Item, ...],
    BeforeValidator(lambda v: [v] if isinstance(v, str | int | float | dict | BaseModel) else v),
]
DISTINCT = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
Name = Annotated[str, Field(min_length=1, max_length=500)]
Days = Annotated[int, Field(ge=0, le=MAX_DAYS)]
Offset = Annotated[int, Field(ge=-MAX_DAYS, le=MAX_DAYS)]
Age = Annotated[int, Field(ge=0, le=150)]


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(word.lower(), choices, n=1) or get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def require_order(model: BaseModel, low: str, high: str) -> None:
    bounds = getattr(model, low), getattr(model, high)
    if None not in bounds and bounds[0] > bounds[1]:
        raise ValueError(f"{low} is beyond {high}, which leaves nobody. Swap them.")


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key in ("atlas", "PrimaryCriteria"):
                remedy = "This release does not read ATLAS definitions. List the concept ids."
            elif key not in cls.model_fields:
                remedy = suggestion(str(key), cls.model_fields)
            else:
                continue
            context = {"key": key, "remedy": remedy}
            raise PydanticCustomError("unknown_key", "unknown key '{key}'. {remedy}", context)
        return given
