"""The parts of a study's design: its analyses, and the pairs of exposures that they compare."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from omop_dml.errors import Place
from omop_dml.spec.base import Name, OneOrMore, Spec
from omop_dml.spec.concepts import ConceptId
from omop_dml.spec.covariates import CovariateSettings
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.outcomes import Outcome
from omop_dml.spec.phenotypes import Phenotype
from omop_dml.spec.population import Population, PriorOutcome
from omop_dml.spec.settings import Changes, changes_to

MAIN = "main"  # the analysis of a study that names none


class PairCovariates(Spec):
    exclude: OneOrMore[ConceptId] = ()  # besides those that the analysis excludes
    descendants: bool = True


class Comparison(Spec):
    """A pair of the study's exposures."""

    target: Name
    comparator: Name
    nesting: Phenotype | None = None  # it must cover the index day
    population: Annotated[Changes, changes_to(Population)] = Field(default={})
    covariates: PairCovariates = PairCovariates()

    @model_validator(mode="after")
    def _has_two_exposures(self) -> Self:
        if self.target == self.comparator:
            raise ValueError(f"{self.target!r} is compared with itself. Name another comparator.")
        return self

    def __str__(self) -> str:
        return f"{self.target} against {self.comparator}"


class Skipped(Spec):
    """Results that are not wanted: those that agree with every key that is given."""

    analysis: OneOrMore[Name] = ()
    target: OneOrMore[Name] = ()
    comparator: OneOrMore[Name] = ()
    outcome: OneOrMore[Name] = ()


class ExposureGroup(NamedTuple):
    """Exposures whose new users are found together: all of a study with a `reference`, or else the
    two of one listed pair.
    """

    number: int
    exposures: tuple[str, ...]
    comparisons: tuple[Comparison, ...]
    listed: Comparison | None

    def place(self, *keys: str) -> Place:
        """Of a listed pair's own setting. Its label does not change when pairs are added."""
        label = ".".join(["comparisons", str(self.listed), *keys])
        return Place(("comparisons", self.number, *keys), label)

    def says(self, text: str) -> str:
        """A note that is about this group."""
        return f"{self.listed}: {text}" if self.listed else text


class Analysis(Estimation):
    """All that may differ between the analyses of one study."""

    population: Population = Population()
    follow_up: FollowUp = FollowUp()
    covariates: CovariateSettings = CovariateSettings()

    def population_of(self, pair: Comparison | None) -> Population:
        return (
            self.population.changed(pair.population)
            if pair and pair.population
            else self.population
        )

    def follow_up_of(self, outcome: Outcome) -> FollowUp:
        return self.follow_up.changed(outcome.follow_up) if outcome.follow_up else self.follow_up

    def prior_outcome_of(self, pair: Comparison | None, outcome: Outcome) -> PriorOutcome:
        return self.population_of(pair).prior_outcome.changed(outcome.prior_outcome)
