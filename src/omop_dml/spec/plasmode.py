"""The settings of a plasmode simulation."""

from typing import Annotated

from pydantic import Field

from omop_dml.spec.base import DISTINCT, Name, OneOrMore
from omop_dml.spec.estimation import Estimation

LogOddsRatio = Annotated[float, Field(ge=-5, le=5)]


class PlasmodeSettings(Estimation):
    """Every combination of `persons`, `risk`, `effect` and `shared` is a scenario."""

    persons: Annotated[OneOrMore[Annotated[int, Field(ge=20)]], DISTINCT] = ()  # none: everyone
    risk: Annotated[OneOrMore[Annotated[float, Field(gt=0, lt=1)]], DISTINCT] = ()
    effect: Annotated[OneOrMore[LogOddsRatio], DISTINCT] = Field((0.2,), min_length=1)
    effect_of: dict[Name, LogOddsRatio] = Field({})  # for some targets, in place of `effect`
    shared: Annotated[OneOrMore[Annotated[float, Field(ge=0, le=1)]], DISTINCT] = Field(
        (0.25,), min_length=1
    )
    risk_factors: int = Field(500, ge=1)
    observed_treatment: bool = False
    repetitions: int = Field(200, ge=2, le=1_000_000)
