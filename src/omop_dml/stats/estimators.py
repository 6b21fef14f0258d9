"""The estimators as scikit-learn-style classes, for data that are already arrays."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from omop_dml.errors import DataError
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.learners import Learner
from omop_dml.stats.matrices import as_sparse, canonical_order
from omop_dml.stats.methods import METHODS, estimate, require_both_arms, require_events
from omop_dml.stats.nuisances import Comparison, FitSettings, Sample
from omop_dml.stats.threads import threads

MAX_FOLDS = 20


class EffectEstimator(BaseEstimator):
    """After `fit`, `effect_` is the log odds ratio, and `effects_` holds every estimand by name.

    The learners are scikit-learn classifiers; None is the cross-validated lasso. The result
    depends on the data and `random_state`, never on the order of the rows or on `n_jobs`.
    """

    method: str

    def __init__(
        self,
        *,
        treatment_learner: Any = None,
        outcome_learner: Any = None,
        n_folds: int = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.treatment_learner = treatment_learner
        self.outcome_learner = outcome_learner
        self.n_folds = n_folds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, treatment: Any, outcome: Any, censoring_weight: Any = None) -> Self:
        """`treatment` and `outcome` are 0 or 1. For dropouts, see `censoring_weights`."""
        if not (isinstance(self.n_folds, Integral) and 3 <= self.n_folds <= MAX_FOLDS):
            raise DataError(f"n_folds must be from 3 to {MAX_FOLDS}; got {self.n_folds!r}.")
        matrix = as_sparse(X)
        n_rows = matrix.shape[0]
        t, y = _binary(treatment, "treatment", n_rows), _binary(outcome, "outcome", n_rows)
        weight = np.ones(n_rows)
        if censoring_weight is not None:
            weight = _vector(censoring_weight, "censoring_weight", n_rows)
            if weight.min(initial=0) < 0 or not weight.any():
                raise DataError("censoring_weight must be zero or more, and not all zero.")
            y = y * (weight > 0)
            weight = weight / weight.mean()  # those who stayed stand in for everyone, no more
        try:
            require_both_arms(t)
            require_events(t, y, weight)
        except NotEstimable as reason:
            effects = METHODS[self.method].failed(reason)
        else:
            order = canonical_order(matrix, t, y, weight)
            matrix = matrix[order]
            comparison = Comparison(matrix, t[order], self._settings(matrix, _is_sparse(X)))
            sample = Sample(comparison, y[order], weight[order], np.ones(n_rows, bool))
            with threads(self.n_jobs) as apply:
                effects = estimate(sample, [self.method], apply=apply)[self.method]
        self.effect_ = effects[0]
        self.effects_ = {effect.estimand: effect for effect in effects}
        return self

    def _settings(self, matrix: sp.csr_array, sparse: bool) -> FitSettings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        learners = [
            None if given is None else Learner(given, matrix if sparse else matrix.toarray(), seed)
            for given in (self.treatment_learner, self.outcome_learner)
        ]
        return FitSettings(int(seed), self.n_folds, *learners)


class OffsetDML(EffectEstimator):
    """The conditional log odds ratio, by double machine learning. See `EffectEstimator`."""

    method = "offset_dml"


class IPTW(EffectEstimator):
    """Marginal effects by inverse probability of treatment weighting. See `EffectEstimator`."""

    method = "iptw"


class AIPW(EffectEstimator):
    """Marginal effects by augmented, doubly robust weighting. See `EffectEstimator`."""

    method = "aipw"


def _is_sparse(X: Any) -> bool:
    return sp.issparse(X) or any(hasattr(kind, "fill_value") for kind in getattr(X, "dtypes", ()))


def _vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    try:
        vector = np.asarray(values, float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold numbers or booleans, none of them missing.") from None
    if vector.shape not in ((n_rows,), (n_rows, 1)):
        raise DataError(f"{name} needs a value for each of X's {n_rows} rows; got {vector.shape}.")
    if not np.isfinite(vector).all():
        raise DataError(f"{name} has missing or infinite values. Drop those rows.")
    return vector.ravel()


def _binary(values: Any, name: str, n_rows: int) -> np.ndarray:
    vector = _vector(values, name, n_rows)
    if (other := vector[(vector != 0) & (vector != 1)]).size:
        raise DataError(f"{name} must be 0 or 1; found {other[0]:g}. Recode it.")
    return vector
