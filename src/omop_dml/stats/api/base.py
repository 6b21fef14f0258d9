"""What every estimator class does: check the arrays, run its method, and keep the effects."""

from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from omop_dml.errors import DataError
from omop_dml.stats.design import arrays
from omop_dml.stats.design.columns import Design
from omop_dml.stats.design.leaks import require_absent
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimators.method_set import MethodSet
from omop_dml.stats.estimators.simultaneous import simultaneous_intervals
from omop_dml.stats.follow_up.censoring import Times
from omop_dml.stats.methods import METHODS, Method
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.learners import make_learner, takes_derived_columns
from omop_dml.stats.sample import Comparison, Sample
from omop_dml.stats.settings import EXPANDED_LASSO, FOLDS, REPEATS, Count
from omop_dml.stats.threads import threads


@dataclass(eq=False, repr=False)
class EffectEstimator(BaseEstimator):
    """After `fit`, `effect_` is the main estimand, and `effects_` holds every one by name.

    A learner is a scikit-learn estimator, "lasso", "random_forest", "gradient_boosting" or "stack".
    None is "expanded_lasso", or "lasso" for the paper's estimators. The result depends on the data
    and `random_state`, never on the order of the rows or on `n_jobs`.
    """

    method: ClassVar[str]
    _: KW_ONLY
    treatment_learner: Any = None
    outcome_learner: Any = None
    n_folds: int = FOLDS.default
    n_repeats: int = REPEATS.default
    random_state: Any = 0
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        treatment: Any,
        outcome: Any,
        censoring_weight: Any = None,
        *,
        subgroups: Any = None,
        modifiers: Any = None,
        folds: Any = None,
    ) -> Self:
        """`treatment` is 0 or 1, and `outcome` 0 or 1 or, for a difference, any number.

        `censoring_weight` makes up for unknown outcomes. `subgroups` has a label for each row,
        and fills `subgroups_`. `modifiers` is a table of numbers, and fills `linear_effect_`.
        `folds` has a label for each row, in place of the random folds.
        """
        return self._fit(X, treatment, outcome, censoring_weight, subgroups, modifiers, folds)

    def _method(self) -> Method:
        return METHODS[self.method]

    def _fit(
        self,
        X: Any,
        arm: Any,
        outcome: Any,
        censoring_weight: Any,
        subgroups: Any,
        modifiers: Any,
        folds: Any,
        taken: Any = None,
        time: Any = None,
    ) -> Self:
        method, matrix = self._method(), as_sparse(X)
        n = matrix.shape[0]
        t = arrays.binary(arm, "treatment" if taken is None else "instrument", n)
        uptake = [] if taken is None else [arrays.binary(taken, "treatment", n)]
        days = [] if time is None else [arrays.numbers(time, "time", n)]
        if days and days[0].min(initial=0) < 0:
            raise DataError("time has negative values. Count it from the start of follow-up.")
        weight = arrays.weights(censoring_weight, n)
        y = arrays.numbers(outcome, "outcome", n, needed=weight > 0)
        if not method.takes_values:
            arrays.binary(y, "outcome", n, "Recode it, or for a mean use PartiallyLinear or AIPW.")
        require_absent(matrix, y, "outcome", weight > 0)
        if days and y.any():  # with no event, the days may rightly follow from the index date
            require_absent(matrix, days[0], "time", weight > 0)
        if modifiers is not None and not method.takes_modifiers:
            raise DataError("modifiers need a difference. Use AIPW, or subgroups for odds ratios.")
        group, names = np.zeros(n, int), list[Any]()
        if subgroups is not None:
            group, names = arrays.labels(subgroups, "subgroups", n)
        terms = {} if modifiers is None else arrays.named_columns(modifiers, "modifiers", n)
        fold = [] if folds is None else [arrays.labels(folds, "folds", n)[0]]

        ties = [*([group] if names else []), *terms.values(), *fold]
        order = canonical_order(fingerprints(matrix), t, y, weight, *uptake, *days, ties=ties)
        comparison = Comparison(Design.of(matrix, order), t[order])
        everyone, took = np.ones(n, bool), uptake[0][order] if uptake else None
        sample = Sample(comparison, y[order], weight[order], everyone, arrays.is_binary(y), took)
        method_set = MethodSet(
            {self.method: method},
            {str(k + 1): group[order] == k for k in range(len(names))},
            {name: values[order] for name, values in terms.items()},
        )
        by_row = cache(lambda: matrix[order] if arrays.is_sparse(X) else matrix[order].toarray())
        with threads(self.n_jobs) as apply:
            fitters = self._fitters(method, comparison, by_row, *(f[order] for f in fold))
            try:
                if days:
                    day, event = days[0][order], y[order] == 1
                    left = ~event & (day < day.max(initial=0))
                    times = Times(fitters[0], day, event, left, everyone)
                    sample = times.sample(method.view)
                found = method_set.run(sample, fitters, apply)
            except NotEstimable as reason:
                found = method_set.failed(reason, sample.binary)
        self._keep(found[self.method], names, order)
        return self

    def _fitters(
        self,
        method: Method,
        comparison: Comparison,
        by_row: Callable[[], Any],
        fold: np.ndarray | None = None,
    ) -> list[Fitter]:
        n_folds = self.n_folds if fold is None else int(fold.max(initial=0)) + 1
        require_count("n_folds" if fold is None else "The folds", n_folds, FOLDS)
        require_count("n_repeats", self.n_repeats, REPEATS)
        if fold is not None and self.n_repeats > 1:
            raise DataError("Repeats draw their own folds. Leave out folds, or n_repeats.")
        seed = self.random_state
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        default = method.learner_for(EXPANDED_LASSO)
        given = [
            default if one is None else one
            for one in (self.treatment_learner, self.outcome_learner)
        ]
        fitters = []
        for repeat in range(self.n_repeats):
            learners = [make_learner(one, by_row, seed + repeat) for one in given]
            fitter = Fitter(comparison, seed, repeat, n_folds, learners[0], learners[1], fold)
            needed = {learners[not nuisance.of_treatment] for nuisance in method.needs}
            if repeat == 0 and any(map(takes_derived_columns, needed)):
                fitter = fitter.expanded()
            comparison = fitter.comparison
            fitters.append(fitter)
        return fitters

    def _keep(self, found: list[Estimate], names: list[Any], order: np.ndarray) -> None:
        def as_given(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else np.bincount(order, values)

        overall = [e for e in found if e.is_overall]
        self.effect_, self.weights_ = overall[0].effect, as_given(overall[0].weights)
        self.implied_weights_ = as_given(overall[0].implied)
        self.effects_ = {e.effect.estimand: e.effect for e in overall}
        self.influences_ = {e.effect.estimand: as_given(e.influence) for e in overall}
        by_group = [(names[int(e.subgroup) - 1], e) for e in found if e.subgroup]
        self.subgroups_ = effect_table("subgroup", by_group) if by_group else None
        by_term = [(e.term, e) for e in found if e.term]
        self.linear_effect_ = effect_table("term", by_term) if by_term else None


def effect_table(column: str, labelled: list[tuple[Any, Estimate]]) -> Any:
    """A DataFrame of effects, with intervals that hold for all the labels of an estimand."""
    import pandas as pd

    intervals = simultaneous_intervals([estimate for _, estimate in labelled])
    return pd.DataFrame(
        {column: label} | asdict(estimate.effect) | interval
        for (label, estimate), interval in zip(labelled, intervals, strict=True)
    )


def require_count(name: str, given: Any, allowed: Count) -> None:
    _, least, most = allowed
    if not (isinstance(given, Integral) and least <= int(given) <= most):
        raise DataError(f"{name} must be from {least} to {most}; got {given!r}.")
