"""Any scikit-learn classifier as a nuisance model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logit
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from omop_dml.errors import DataError

SMALLEST_PROBABILITY = 1e-4  # trees predict 0 and 1, whose log odds are infinite
EVENTS_PER_COEFFICIENT = 10


@dataclass(frozen=True)
class Learner:
    estimator: Any
    covariates: sp.csr_array | np.ndarray
    seed: int

    def __post_init__(self) -> None:
        if not hasattr(self.estimator, "predict_proba"):
            raise DataError(
                "A learner must be a scikit-learn classifier with predict_proba; "
                f"got {self.estimator!r}."
            )

    def cross_fit(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        treatment: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Every row's log odds from a model without each fold.

        With `treatment` as a further covariate, each model predicts for both arms.
        """
        observed = self._with_column(treatment)
        models = (self._fit(observed, y, weight * (fold != k)) for k in range(fold.max() + 1))
        if treatment is None:
            return [_log_odds(model, observed) for model in models]
        arms = [self._with_column(np.full(len(y), arm)) for arm in (0, 1)]
        return [np.array([_log_odds(model, arm) for arm in arms]) for model in models]

    def in_sample(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
        """Log odds from a model on all rows, if it is a classical regression with few terms."""
        most_terms = min(weight @ y, weight @ (1 - y)) / EVENTS_PER_COEFFICIENT
        if self.covariates.shape[1] > most_terms:
            return None
        model = self._fit(self.covariates, y, weight)
        coefficients = getattr(_last_step(model), "coef_", None)
        if coefficients is None or coefficients.size > most_terms:
            return None
        return _log_odds(model, self.covariates)

    def _with_column(self, values: np.ndarray | None) -> sp.csr_array | np.ndarray:
        if values is None:
            return self.covariates
        if sp.issparse(self.covariates):
            return sp.hstack([self.covariates, sp.csr_array(values[:, None])], format="csr")
        return np.column_stack([self.covariates, values])

    def _fit(self, covariates: Any, y: np.ndarray, weight: np.ndarray) -> Any:
        model, rows = clone(self.estimator), np.flatnonzero(weight)
        if np.ptp(y[rows]) == 0:
            raise DataError("A fold leaves the learner one class alone. Use the default lasso.")
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, self.seed))
        if np.ptp(weight[rows]) == 0:
            return model.fit(covariates[rows], y[rows].astype(int))
        if not has_fit_parameter(_last_step(model), "sample_weight"):
            raise DataError(
                f"{model!r} takes no sample_weight, which censoring needs. Use another."
            )
        prefix = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        weights = {f"{prefix}sample_weight": weight[rows]}
        return model.fit(covariates[rows], y[rows].astype(int), **weights)


def _log_odds(model: Any, covariates: Any) -> np.ndarray:
    risk = model.predict_proba(covariates)[:, 1]
    return logit(np.clip(risk, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model
