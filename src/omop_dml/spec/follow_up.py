"""The days on which an outcome counts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from omop_dml.spec.base import Date, Days
from omop_dml.spec.settings import Settings

GAP_DAYS = 30


class FollowUp(Settings):
    start_day: Days = 1
    horizon_days: Days | None = 365  # None follows to the end of observation
    risk_window: Literal["intention_to_treat", "on_treatment", "in_cohort"] = "intention_to_treat"
    # None leaves each of these three to the properties below.
    gap_days: Days | None = None
    grace_days: Days | None = None
    censor_at_switch: bool | None = None
    end_date: Date | None = None  # the last day of anyone's follow-up
    extend_cohorts: bool | None = None  # by the gap and the grace; None goes by `extends_cohorts`
    observation_end: Literal["auto", "recorded", "contact"] = "auto"
    days_without_contact: Annotated[Days, Field(ge=1)] = 365
    death_grace_days: Days = 90
    allow_immortal_time: bool = False
    anchor: Literal["index", "cohort_end"] = "index"  # of start_day and horizon_days
    last_day: Days | None = None  # from the index, whatever the anchor
    min_days_at_risk: Days = 1
    censor_at_death: bool = True
    censor_at_next_entry: bool = False  # when the person's next time at risk starts

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.horizon_days is not None and self.horizon_days < self.start_day:
            raise ValueError("horizon_days is before start_day. Both count from the index day.")
        if self.risk_window == "intention_to_treat" and {self.gap_days, self.grace_days} != {None}:
            raise ValueError(
                "gap_days and grace_days say when a treatment ends. Add risk_window: on_treatment, "
                "or remove them."
            )
        if self.risk_window == "in_cohort" and self.gap_days is not None:
            raise ValueError("in_cohort follows one row of a cohort, with no gap. Remove gap_days.")
        return self

    @property
    def on_treatment(self) -> bool:
        return self.risk_window == "on_treatment"

    @property
    def needs_entries(self) -> bool:
        """The rows of the exposures' cohorts, and not only their first days."""
        return (
            self.risk_window == "in_cohort" or self.anchor != "index" or self.censor_at_next_entry
        )

    @property
    def gap(self) -> int:
        return GAP_DAYS if self.gap_days is None else self.gap_days

    @property
    def grace(self) -> int:
        """With less than the gap, a day's place in the window would hang on a later refill."""
        return self.gap if self.grace_days is None else self.grace_days

    @property
    def extends_cohorts(self) -> bool:
        """A cohort's exit has a gap and a grace of its own, so it gets ours only on request."""
        is_asked = {self.gap_days, self.grace_days} != {None}
        return is_asked if self.extend_cohorts is None else self.extend_cohorts

    def gap_and_grace(self, of_cohort: bool) -> tuple[int, int]:
        return (0, 0) if of_cohort and not self.extends_cohorts else (self.gap, self.grace)

    @property
    def ends_at_switch(self) -> bool:
        return self.on_treatment if self.censor_at_switch is None else self.censor_at_switch

    @property
    def ends_with_treatment(self) -> bool:
        return self.risk_window != "intention_to_treat" or self.ends_at_switch

    @property
    def at_risk_rule(self) -> str:
        """Its step in the attrition."""
        if self.min_days_at_risk != 1 or not self.censor_at_death or self.anchor != "index":
            return f"Have at least {self.min_days_at_risk} days at risk"
        if self.ends_with_treatment or self.end_date:
            return f"Observed, alive and in the risk window on day {self.start_day}"
        return f"Observed and alive on day {self.start_day}"

    def resolved(self) -> Self:
        days: dict[str, int | None] = {"extend_cohorts": None}
        if self.on_treatment:
            days = {"gap_days": self.gap, "grace_days": self.grace}
            days["extend_cohorts"] = self.extends_cohorts
        return self.model_copy(update=days | {"censor_at_switch": self.ends_at_switch})

    def _inherited(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """By intention to treat there is no end of treatment to allow for."""
        inherited = dict(self)
        if changes.get("risk_window") == "intention_to_treat":
            inherited |= dict.fromkeys(["gap_days", "grace_days", "extend_cohorts"])
        return inherited
