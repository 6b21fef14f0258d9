"""The study: who is compared with whom, on what, and how."""

import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from omop_dml.spec.base import (
    DISTINCT,
    Age,
    Date,
    Days,
    Name,
    OneOrMore,
    Spec,
    require_order,
    suggestion,
)
from omop_dml.spec.concepts import ConceptId
from omop_dml.spec.covariates import CovariateSettings
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.outcomes import Outcome, Subgroup, Value
from omop_dml.spec.phenotypes import Exposure, Phenotype

AGE = "age"  # the one effect modifier that is not a subgroup
MAX_SUBGROUPS = 50
GAP_DAYS = 30


class Population(Spec):
    prior_observation_days: Days = 365
    min_age: Age | None = None
    max_age: Age | None = None
    first_index_date: Date | None = None
    last_index_date: Date | None = None
    common_period: bool = True

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        require_order(self, "min_age", "max_age")
        require_order(self, "first_index_date", "last_index_date")
        return self


class FollowUp(Spec):
    start_day: Days = 1
    horizon_days: Days | None = 365  # None follows to the end of observation
    risk_window: Literal["intention_to_treat", "on_treatment"] = "intention_to_treat"
    # None leaves each of these to the properties below.
    gap_days: Days | None = None
    grace_days: Days | None = None
    censor_at_switch: bool | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.horizon_days is not None and self.horizon_days < self.start_day:
            raise ValueError("horizon_days is before start_day. Both count from the index day.")
        if not self.on_treatment and {self.gap_days, self.grace_days} != {None}:
            raise ValueError(
                "gap_days and grace_days say when a treatment ends. Add risk_window: on_treatment, "
                "or remove them."
            )
        return self

    @property
    def on_treatment(self) -> bool:
        return self.risk_window == "on_treatment"

    @property
    def gap(self) -> int:
        return GAP_DAYS if self.gap_days is None else self.gap_days

    @property
    def grace(self) -> int:
        """With less than the gap, a day's place in the window would hang on a later refill."""
        return self.gap if self.grace_days is None else self.grace_days

    @property
    def ends_at_switch(self) -> bool:
        return self.on_treatment if self.censor_at_switch is None else self.censor_at_switch

    @property
    def ends_with_treatment(self) -> bool:
        return self.on_treatment or self.ends_at_switch

    def window(self, value: Value) -> tuple[int, int | None]:
        """The first and last day on which a measured value counts."""
        last = self.horizon_days if value.to_day is None else value.to_day
        return value.from_day or max(self.start_day, 1), last


class Study(Estimation):
    name: Name
    indication: Phenotype | None = None
    exposures: dict[Name, Exposure] = Field(min_length=2)
    reference: Name
    outcomes: dict[Name, Outcome] = Field(min_length=1)
    negative_controls: Annotated[OneOrMore[ConceptId], DISTINCT] = ()
    population: Population = Population()
    follow_up: FollowUp = FollowUp()
    covariates: CovariateSettings = CovariateSettings()
    diagnostics: Diagnostics = Diagnostics()
    subgroups: dict[Name, Subgroup] = Field({}, max_length=MAX_SUBGROUPS)
    effect_modifiers: Annotated[OneOrMore[Name], DISTINCT] = ()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if self.reference not in self.exposures:
            raise ValueError(
                f"reference {self.reference!r} is not one of the exposures. "
                + suggestion(self.reference, self.exposures)
            )
        if taken := self.outcomes.keys() & self.control_outcomes.keys():
            raise ValueError(f"{min(taken)!r} is the name of a negative control. Rename it.")
        reserved = {AGE, "intercept", *(f"not {name}" for name in self.subgroups)}
        if taken := self.subgroups.keys() & reserved:
            raise ValueError(f"the results use {min(taken)!r} already. Rename that subgroup.")
        for name in self.effect_modifiers:
            if name != AGE and name not in self.subgroups:
                raise ValueError(
                    f"effect_modifiers: {name!r} is neither age nor a subgroup. "
                    + suggestion(name, [AGE, *self.subgroups])
                )
        return self

    @model_validator(mode="after")
    def _windows_hold_a_day(self) -> Self:
        for name, outcome in self.outcomes.items():
            first, last = self.follow_up.window(outcome.value) if outcome.value else (0, None)
            if last is not None and last < first:
                raise ValueError(
                    f"outcomes.{name}: its window from day {first} to day {last} is empty. "
                    "Set value.from_day and value.to_day."
                )
        return self

    @model_validator(mode="after")
    def _covariates_end_by_the_index(self) -> Self:
        if (settings := self.covariates.feature_extraction) and settings.end_days > 0:
            raise ValueError(
                "covariates: endDays is after the index day, so the drugs' own effects would be "
                "adjusted away. Set it to 0 or less."
            )
        return self

    @model_validator(mode="after")
    def _knows_what_an_outcome_is(self) -> Self:
        for name, outcome in self.outcomes.items():
            if outcome.cohort_table and self.follow_up.start_day == 0:
                raise ValueError(
                    f"outcomes.{name}: a table does not say which records make the outcome, so "
                    "those of day 0 would be covariates too. Set follow_up.start_day to 1."
                )
        return self

    @model_validator(mode="after")
    def _knows_when_a_treatment_ends(self) -> Self:
        for name, exposure in self.exposures.items():
            if self.follow_up.on_treatment and exposure.cohort and not exposure.cohort.exit:
                raise ValueError(
                    f"exposures.{name}: its cohort lasts to the end of observation, so the drug "
                    "would never stop. For on_treatment, give it an exit such as a drug era's end."
                )
        return self

    @property
    def fingerprint(self) -> str:
        """Of all that it sets, its definitions too. Leaving out a default does not change it."""
        text = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def short_fingerprint(self) -> str:
        return self.fingerprint[:12]

    @property
    def targets(self) -> list[str]:
        return [name for name in self.exposures if name != self.reference]

    @property
    def control_outcomes(self) -> dict[str, Outcome]:
        return {f"negative_control_{c}": Outcome(concepts=(c,)) for c in self.negative_controls}

    @property
    def all_outcomes(self) -> dict[str, Outcome]:
        return self.outcomes | self.control_outcomes

    @property
    def phenotypes(self) -> dict[str, Phenotype]:
        """All that it looks for, by its place in the study's file."""
        found: dict[str, Phenotype | None] = {
            f"exposures.{k}": s for k, s in self.exposures.items()
        }
        found["indication"] = self.indication
        found |= {f"outcomes.{name}": outcome for name, outcome in self.outcomes.items()}
        found |= {f"negative_controls.{s.concepts[0]}": s for s in self.control_outcomes.values()}
        found |= {f"subgroups.{name}": group.history for name, group in self.subgroups.items()}
        return {place: wanted for place, wanted in found.items() if wanted}
