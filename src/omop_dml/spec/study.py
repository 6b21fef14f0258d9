"""The study: who is compared with whom, on what, and how."""

from datetime import date
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from omop_dml.spec.base import Age, Days, Name, OneOrMore, Spec, suggestion
from omop_dml.spec.concepts import ConceptId, ConceptSet
from omop_dml.spec.covariates import CovariateSettings

METHOD_NAMES = ("offset_dml", "aipw", "iptw", "stabilized_iptw", "crude")


def _known_method(name: str) -> str:
    if name not in METHOD_NAMES:
        raise ValueError(f"this release has no method {name!r}. {suggestion(name, METHOD_NAMES)}")
    return name


def _iso_date(given: Any) -> Any:
    """Pydantic would take 20200101 for a count of seconds."""
    if not isinstance(given, str | int):
        return given
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise ValueError(f"{given!r} is not a date. Write it like 2020-12-31.") from None


Method = Annotated[str, AfterValidator(_known_method)]
Date = Annotated[date, BeforeValidator(_iso_date)]
_DISTINCT = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class Population(Spec):
    prior_observation_days: Days = 365
    min_age: Age | None = None
    max_age: Age | None = None
    first_index_date: Date | None = None
    last_index_date: Date | None = None
    common_period: bool = True

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for low, high in ("min_age", "max_age"), ("first_index_date", "last_index_date"):
            bounds = getattr(self, low), getattr(self, high)
            if None not in bounds and bounds[0] > bounds[1]:
                raise ValueError(f"{low} is beyond {high}, which leaves nobody. Swap them.")
        return self


class FollowUp(Spec):
    start_day: Days = 1
    horizon_days: Days | None = 365  # None follows to the end of observation

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.horizon_days is not None and self.horizon_days < self.start_day:
            raise ValueError("horizon_days is before start_day. Both count from the index day.")
        return self


class Study(Spec):
    name: Name
    indication: ConceptSet | None = None
    exposures: dict[Name, ConceptSet] = Field(min_length=2)
    reference: Name
    outcomes: dict[Name, ConceptSet] = Field(min_length=1)
    negative_controls: Annotated[OneOrMore[ConceptId], _DISTINCT] = ()
    population: Population = Population()
    follow_up: FollowUp = FollowUp()
    covariates: CovariateSettings = CovariateSettings()
    methods: Annotated[OneOrMore[Method], _DISTINCT] = Field(
        ("offset_dml", "aipw", "iptw"), min_length=1
    )
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if self.reference not in self.exposures:
            raise ValueError(
                f"reference {self.reference!r} is not one of the exposures. "
                + suggestion(self.reference, self.exposures)
            )
        if taken := self.outcomes.keys() & self.control_outcomes.keys():
            raise ValueError(f"{min(taken)!r} is the name of a negative control. Rename it.")
        return self

    @property
    def targets(self) -> list[str]:
        return [name for name in self.exposures if name != self.reference]

    @property
    def control_outcomes(self) -> dict[str, ConceptSet]:
        return {f"negative_control_{c}": ConceptSet(concepts=(c,)) for c in self.negative_controls}

    @property
    def all_outcomes(self) -> dict[str, ConceptSet]:
        return self.outcomes | self.control_outcomes
