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
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Log odds from a model without each fold and, if it is linear, from one on all rows.

        With `treatment` as a further covariate, each model predicts for both arms.
        """
        observed = self._with_column(treatment)
        arms = [] if treatment is None else [self._with_column(np.full(len(y), a)) for a in (0, 1)]

        def log_odds(model: Any) -> np.ndarray:
            risks = [model.predict_proba(covariates)[:, 1] for covariates in arms or [observed]]
            bounded = np.clip(risks, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
            return logit(bounded if arms else bounded[0])

        by_fold = []
        for k in range(fold.max() + 1):
            model = self._fit(observed, y, weight * (fold != k))
            by_fold.append(log_odds(model))
        linear = hasattr(_last_step(model), "coef_")
        return by_fold, log_odds(self._fit(observed, y, weight)) if linear else None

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


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model
