"""What is estimated, and for whom. Like `methods` and `settings`, it loads no numerical library."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import product

INTERCEPT = "intercept"  # the first term of an effect that is linear in some modifiers


class Estimand(StrEnum):
    CONDITIONAL_LOG_OR = "conditional_log_or"
    MARGINAL_LOG_OR = "marginal_log_or"
    RISK_DIFFERENCE = "risk_difference"
    LOG_RISK_RATIO = "log_risk_ratio"
    LOG_HAZARD_RATIO = "log_hazard_ratio"
    MEAN_DIFFERENCE = "mean_difference"


DIFFERENCES = (Estimand.RISK_DIFFERENCE, Estimand.MEAN_DIFFERENCE)  # the others are log ratios
OF_RISKS = (Estimand.MARGINAL_LOG_OR, Estimand.RISK_DIFFERENCE, Estimand.LOG_RISK_RATIO)


class Among(StrEnum):
    """Whose effect is estimated."""

    EVERYONE = "everyone"
    TREATED = "treated"
    OVERLAP = "overlap"
    MATCHED = "matched"
    COMPLIERS = "compliers"


@dataclass(frozen=True)
class EstimandPopulation:
    """Whom a method aims at, and how that was narrowed. Tables hold its label."""

    among: Among = Among.EVERYONE
    trimmed: bool = False
    truncated: bool = False
    adequate_follow_up: bool = False  # those who could hardly reach the horizon were left out

    @property
    def changes(self) -> list[str]:
        made = {"trimmed": self.trimmed, "truncated": self.truncated}
        made["followable"] = self.adequate_follow_up
        return [word for word, applies in made.items() if applies]

    @property
    def label(self) -> str:
        return ", ".join([self.among, *self.changes])

    def __or__(self, other: "EstimandPopulation") -> "EstimandPopulation":
        """With the changes of both."""
        return EstimandPopulation(
            self.among,
            self.trimmed or other.trimmed,
            self.truncated or other.truncated,
            self.adequate_follow_up or other.adequate_follow_up,
        )


_EVERY_POPULATION = (
    EstimandPopulation(among, *changes)
    for among in Among
    for changes in product([False, True], repeat=3)
)
POPULATIONS = {population.label: population for population in _EVERY_POPULATION}
