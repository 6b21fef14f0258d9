"""The columns that one lasso is fitted on, and how its residuals add to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from omop_dml.stats.design.columns import Design
from omop_dml.stats.design.products import Residuals, modifier_scores, pair_scores
from omop_dml.stats.sample import ARMS, Comparison
from omop_dml.stats.solvers.lasso.near_duplicates import NearDuplicates, find_near_duplicates
from omop_dml.stats.solvers.lasso.path import LassoFit

STRONGEST = 100  # of a model's columns are tried in products
FALSE_ALARMS = 0.05  # the chance that an additive model is fitted again for nothing
MIN_Z = 4.0  # once it is, the score that a further term needs
MAX_PRODUCTS, MAX_MODIFIERS = 100, 300  # that one screen adds


@dataclass(frozen=True)
class Terms:
    """A comparison's columns; products of those; and then, if the arm is a term, its products with
    the `modifiers` and last the arm itself.
    """

    comparison: Comparison
    with_arm: bool = False
    products: tuple[Design, ...] = ()
    pairs: frozenset[tuple[int, int]] = frozenset()  # the columns behind the products
    modifiers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @cached_property
    def without_arm(self) -> Design:
        design = self.comparison.design
        return design.beside(*self.products) if self.products else design

    @cached_property
    def design(self) -> Design:
        if not self.with_arm:
            return self.without_arm
        if not self._is_extended:
            return self.comparison.with_arm
        arm = self.comparison.treatment
        of_treated = Design.of(sp.diags_array(arm) @ self._modifying)
        return self.without_arm.beside(of_treated).with_indicator(arm)

    @cached_property
    def near_duplicates(self) -> NearDuplicates:
        if self._is_extended:
            return find_near_duplicates(self.design)
        return self.comparison.near_duplicates

    @property
    def unpenalised(self) -> tuple[int, ...]:
        return (self.design.n_columns - 1,) if self.with_arm else ()

    @property
    def _is_extended(self) -> bool:
        return bool(self.products or len(self.modifiers))

    @cached_property
    def _modifying(self) -> sp.csc_array:
        return self.without_arm.selected(self.modifiers)

    def predictions(self, fit: LassoFit) -> np.ndarray:
        """`[arm, row]` if the arm is a term."""
        if not self.with_arm:
            return fit.predictor
        *varying, constant = fit.coefficients[self.without_arm.n_columns :]
        effect = constant + self._modifying @ np.array(varying) if varying else constant
        return fit.predictor + effect * (ARMS - self.comparison.treatment)

    def extended(self, slopes: np.ndarray, residuals: Residuals, commonest: int = 0) -> Self | None:
        """With what the residuals of a fit with these slopes call for, or None if that is nothing.

        The products that are tried are of its strongest columns, and of the `commonest` covariates.
        """
        if not (residuals.values.any() and residuals.information.any()):
            return None
        design = self.without_arm
        factors = self._factors(slopes[: design.n_columns], commonest)
        columns = design.selected(factors)
        of_pairs, of_modifiers = pair_scores(columns, residuals), np.empty(0)
        first, second = np.triu_indices(len(factors), 1)
        if self.with_arm:
            of_modifiers = modifier_scores(design, self.comparison.treatment, residuals)
            of_modifiers[self.modifiers] = 0

        scores = np.r_[of_pairs[first, second], of_modifiers]
        if scores.max(initial=0) < max(-ndtri(FALSE_ALARMS / 2 / max(len(scores), 1)), MIN_Z):
            return None
        best = _largest(of_pairs[first, second], MAX_PRODUCTS, MIN_Z)
        pairs = {(int(factors[first[k]]), int(factors[second[k]])): k for k in best}
        new = [k for pair, k in pairs.items() if pair not in self.pairs]
        products = columns[:, first[new]].multiply(columns[:, second[new]])
        return replace(
            self,
            products=(*self.products, Design.of(products)) if new else self.products,
            pairs=self.pairs.union(pairs),
            modifiers=np.r_[self.modifiers, _largest(of_modifiers, MAX_MODIFIERS, MIN_Z)],
        )

    def _factors(self, slopes: np.ndarray, commonest: int) -> np.ndarray:
        design = self.without_arm
        counts = np.diff(design.columns.starts)
        strongest = _largest(abs(slopes * design.scale) * np.sqrt(counts), STRONGEST)
        return np.union1d(strongest, _largest(counts[: self.comparison.n_covariates], commonest))


def _largest(values: np.ndarray, most: int, above: float = 0) -> np.ndarray:
    """Their positions, the largest first."""
    places = np.flatnonzero(values > above)
    return places[np.argsort(-values[places], kind="stable")[:most]]
