"""How a Cox or logistic model on the arm alone uses the propensity score, as in CohortMethod."""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

from omop_dml.stats.estimands import Among
from omop_dml.stats.settings import CALIPER, STRATA, Limits

CaliperScale = Literal["standardized_logit", "standardized", "propensity_score"]
Tails = Literal["asymmetric", "reverse_asymmetric"]
StrataBase = Literal["all", "target", "comparator"]
_CALIPER_UNITS = {
    "standardized_logit": "standard deviations of its log odds",
    "standardized": "of its standard deviations",
    "propensity_score": "on its own scale",
}


class Kind(StrEnum):
    CRUDE = auto()
    TRIMMED = auto()  # and nothing more
    IPTW = auto()
    MATCHED = auto()
    STRATIFIED = auto()


class Trimming(NamedTuple):
    """docs/study-file.md has the meaning of these, and of the next two's."""

    common_support: bool = False
    score: float = 0.0
    share: float = 0.0
    tails: Tails = "asymmetric"
    preference: tuple[float, float] | None = None
    max_weight: float | None = None


class Matching(NamedTuple):
    caliper: float | None = CALIPER
    caliper_scale: CaliperScale = "standardized_logit"
    max_ratio: int = 1
    reverse: bool = False
    within: tuple[int, ...] = ()
    conditional: bool = False


class Stratification(NamedTuple):
    strata: int = STRATA.default
    base: StrataBase = "all"
    within: tuple[int, ...] = ()


class ScoreUse(NamedTuple):
    kind: Kind = Kind.CRUDE
    trimming: Trimming = Trimming()
    matching: Matching = Matching()
    stratification: Stratification = Stratification()
    weighted_to: Among = Among.EVERYONE
    limits: Limits = Limits()
    profile: bool = False  # whether the interval is the profile likelihood's
    interactions: tuple[int, ...] = ()  # covariate ids, as are those under `within`

    @property
    def among(self) -> Among:
        if self.kind is Kind.MATCHED:
            return Among.MATCHED
        return self.weighted_to if self.kind is Kind.IPTW else Among.EVERYONE

    @property
    def is_conditional(self) -> bool:
        is_matched = self.kind is Kind.MATCHED
        return self.kind is Kind.STRATIFIED or (is_matched and self.matching.conditional)

    @property
    def trims(self) -> bool:
        return self.kind is not Kind.CRUDE and self.trimming != Trimming()

    def describing(self, model: str) -> str:
        """For a methods section."""
        matching, strata = self.matching, self.stratification
        ratio = "1:1" if matching.max_ratio == 1 else f"up to 1:{matching.max_ratio}"
        caliper = "no caliper"
        if matching.caliper is not None:
            caliper = f"a caliper of {matching.caliper:g} {_CALIPER_UNITS[matching.caliper_scale]}"
        weights = {Among.TREATED: " for the treated", Among.OVERLAP: " for the overlap population"}
        words = {
            Kind.CRUDE: f"an unadjusted {model}",
            Kind.TRIMMED: f"an unadjusted {model}",
            Kind.IPTW: f"a {model} with inverse probability of treatment weights"
            + weights.get(self.weighted_to, "")
            + ("" if self.profile else " and a robust variance"),
            Kind.MATCHED: f"a {model} after {ratio} matching on the propensity score, "
            f"with {caliper}" + ", conditional on the matched sets" * matching.conditional,
            Kind.STRATIFIED: f"a {model} in {strata.strata} strata of the propensity score",
        }[self.kind]
        words += ", after trimming by the score" * self.trims
        return words + ", with a profile-likelihood interval" * self.profile
