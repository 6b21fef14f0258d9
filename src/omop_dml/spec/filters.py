"""Conditions on the attributes of a record or a person."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from omop_dml.spec.base import Id, Name, OneOrMore, Spec, suggestion
from omop_dml.spec.sources import ATTRIBUTES, Kind

Bound = Annotated[
    Annotated[float, Field(allow_inf_nan=False)] | date, Field(union_mode="left_to_right")
]


class Filter(Spec):
    """All its parts must hold, or with `negated` not all. A missing value passes neither.

    With no part at all, it asks only that there is a value, or with `negated` that there is none.
    """

    min: Bound | None = None
    max: Bound | None = None
    above: Bound | None = None
    below: Bound | None = None
    concepts: OneOrMore[Id] | None = None  # these very ids, without descendants
    set: Name | None = None
    like: str | None = Field(
        default=None, pattern="^[^\x00]*$"
    )  # % stands for any text, _ for a character
    negated: bool = False

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, bool | str) and str(given).lower() in ("true", "false"):
            return {"negated": str(given).lower() == "false"}
        return given

    @property
    def bounds(self) -> dict[str, float | date]:
        given = {key: getattr(self, key) for key in ("min", "max", "above", "below")}
        return {key: bound for key, bound in given.items() if bound is not None}

    def suits(self, kind: Kind) -> bool:
        used = {Kind.DATE if isinstance(b, date) else Kind.NUMBER for b in self.bounds.values()}
        used |= {Kind.TEXT} if self.like is not None else set()
        used |= {Kind.CONCEPT} if self.concepts is not None or self.set else set()
        return used <= {kind}


def known_attribute(name: str) -> str:
    if name not in ATTRIBUTES:
        raise ValueError(f"{name!r} is not an attribute. {suggestion(name, ATTRIBUTES)}")
    return name


def _suited(where: dict[str, tuple[Filter, ...]]) -> dict[str, tuple[Filter, ...]]:
    for name, filters in where.items():
        kind = ATTRIBUTES[known_attribute(name)]
        if not all(one.suits(kind) for one in filters):
            raise ValueError(f"{name} takes {kind.value}. Use that.")
    return where


Where = Annotated[dict[str, OneOrMore[Filter]], AfterValidator(_suited)]
