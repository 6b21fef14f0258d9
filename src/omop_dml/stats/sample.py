"""The data of one comparison and one outcome, and whether they can hold an answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from omop_dml.stats.design.columns import Design
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.solvers.lasso.near_duplicates import NearDuplicates, find_near_duplicates

ARM_NAMES = ("comparator", "target")
ARMS = np.array([[0], [1]])
MIN_VALUES = 10  # in an arm; a normal interval means little with fewer
FEW_EVENTS = 30  # in an arm; under this, even a textbook error gets a floor


class Comparison:
    """Covariates and arms: all that the outcomes of one comparison share."""

    def __init__(
        self, covariates: sp.sparray | Design, treatment: np.ndarray, n_derived: int = 0
    ) -> None:
        """The last `n_derived` columns are made from the others."""
        self.treatment = treatment.astype(float)
        self.design = covariates if isinstance(covariates, Design) else Design.of(covariates)
        self.n_covariates = self.design.n_columns - n_derived
        self.missed_scale = 1.0  # see `residual_confounding`; `Fitter.expanded` measures it

    @cached_property
    def near_duplicates(self) -> NearDuplicates:
        return find_near_duplicates(self.design)

    def with_derived(self, *columns: Design) -> "Comparison":
        design = self.design.beside(*columns)
        return Comparison(design, self.treatment, design.n_columns - self.n_covariates)

    @cached_property
    def plain(self) -> "Comparison":
        """Without the derived columns."""
        return Comparison(self.design.first(self.n_covariates), self.treatment)

    @cached_property
    def with_arm(self) -> Design:
        return self.design.with_indicator(self.treatment)

    @cached_property
    def arms(self) -> list["Comparison"]:
        """Each on its own, so that a model of one reads only its rows."""
        members = self.treatment == ARMS
        return [Comparison(self.design.of_rows(rows), self.treatment[rows]) for rows in members]


@dataclass(frozen=True)
class Sample:
    """One outcome in one comparison."""

    comparison: Comparison
    outcome: np.ndarray
    weight: np.ndarray  # makes up for unknown outcomes; zero for those, and where not at risk
    at_risk: np.ndarray  # who belongs to this outcome's population
    binary: bool = True
    uptake: np.ndarray | None = None  # where the arms are an instrument's: who took the treatment
    # The weights again, from a label for each row, if they can be worked out within strata.
    weigh_within: Callable[[np.ndarray], np.ndarray] | None = None
    day: np.ndarray | None = None  # for hazards: each row's last, with or without the event
    dropout_scores: tuple[np.ndarray, ...] = ()  # for hazards: what predicts leaving either arm
    traits: Mapping[int, np.ndarray] = field(default_factory=dict)  # covariates named by their id

    @property
    def treatment(self) -> np.ndarray:
        return self.comparison.treatment

    def among(self, rows: np.ndarray) -> "Sample":
        return replace(self, weight=self.weight * rows, at_risk=self.at_risk & rows)

    def groups(self, covariate_ids: tuple[int, ...]) -> np.ndarray:
        """A number for each combination of those traits."""
        if not covariate_ids:
            return np.zeros(len(self.weight), int)
        return np.unique([self.traits[k] for k in covariate_ids], axis=1, return_inverse=True)[1]

    def stratified(self, strata: np.ndarray) -> "Sample":
        return replace(self, weight=self.weigh_within(strata)) if self.weigh_within else self

    @property
    def has_few_events(self) -> bool:
        cells = (2 * self.treatment + self.outcome)[self.weight > 0]
        return self.binary and np.bincount(cells.astype(int), minlength=4).min() < FEW_EVENTS

    def mean(self, values: np.ndarray) -> float:
        return float(self.weight @ values / self.weight.sum())

    def require_outcomes(self, is_part: bool = False) -> None:
        require_both_arms(self.treatment[self.at_risk])
        for arm, name in enumerate(ARM_NAMES):
            known = self.outcome[(self.treatment == arm) & (self.weight > 0)]
            if not self.binary:
                if len(known) < MIN_VALUES or np.ptp(known) == 0:
                    raise NotEstimable(
                        Status.TOO_FEW_VALUES,
                        f"the {name} arm has under {MIN_VALUES} values, or only equal ones",
                    )
            elif not known.any():
                raise NotEstimable(Status.NO_EVENTS, f"nobody in the {name} arm has the outcome")
            elif known.all() and self.day is None:
                detail = f"everybody in the {name} arm has the outcome"
                raise NotEstimable(Status.ONLY_EVENTS, detail)
            elif is_part and len(known) < MIN_VALUES:
                detail = f"the {name} arm has under {MIN_VALUES} persons with a known outcome"
                raise NotEstimable(Status.TOO_FEW_VALUES, detail)


def require_both_arms(treatment: np.ndarray) -> None:
    for arm, name in enumerate(ARM_NAMES):
        if not (treatment == arm).any():
            raise NotEstimable(Status.EMPTY_ARM, f"nobody is in the {name} arm")


def in_own_arm(by_arm: np.ndarray, treatment: np.ndarray) -> np.ndarray:
    return np.where(treatment == 1, by_arm[1], by_arm[0])
