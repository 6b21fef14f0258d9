"""What all the models share: they are frozen, and refuse keys that they do not know."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

MAX_DAYS = 1_000_000

Item = TypeVar("Item")
OneOrMore = Annotated[
    tuple[Item, ...],
    BeforeValidator(lambda v: [v] if isinstance(v, str | int | float | dict | BaseModel) else v),
]
DISTINCT = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
Name = Annotated[str, Field(min_length=1, max_length=500)]
Days = Annotated[int, Field(ge=0, le=MAX_DAYS)]
Offset = Annotated[int, Field(ge=-MAX_DAYS, le=MAX_DAYS)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Age = Annotated[int, Field(ge=0, le=150)]


def _iso_date(given: Any) -> Any:
    """Pydantic would take 20200101 for a count of seconds."""
    if not isinstance(given, str | int):
        return given
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise ValueError(f"{given!r} is not a date. Write it like 2020-12-31.") from None


Date = Annotated[date, BeforeValidator(_iso_date)]
Id = Annotated[int, Field(gt=-(2**63), lt=2**63)]


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(word.lower(), choices, n=1) or get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def first_few(names: Sequence[str], limit: int) -> str:
    """With commas between them, and a count of the rest."""
    shown, more = ", ".join(names[:limit]), len(names) - limit
    return f"{shown} and {more:,} more" if more > 0 else shown


def require_order(model: BaseModel, low: str, high: str) -> None:
    bounds = getattr(model, low), getattr(model, high)
    if None not in bounds and bounds[0] > bounds[1]:
        raise ValueError(f"{low} is beyond {high}, which leaves nobody. Swap them.")


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic's own would take the changes unchecked."""
        return (
            self.model_validate(dict(self) | dict(update))
            if update
            else super().model_copy(deep=deep)
        )

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        """From a short form, or one that names a file, to the model's own keys."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        given = cls._expanded(given, info)
        if isinstance(given, str | list):
            first, *others = cls.model_fields
            more = f" The others are {', '.join(others)}." if others else ""
            raise ValueError(f"keys with values are needed here, as in {{{first}: ...}}.{more}")
        if not isinstance(given, dict):
            return given
        for key in given:
            if key in cls.model_fields:
                continue
            remedy = suggestion(str(key), cls.model_fields)
            context = {"key": key, "remedy": remedy}
            raise PydanticCustomError("unknown_key", "unknown key '{key}'. {remedy}", context)
        return given
