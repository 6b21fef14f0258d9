"""Any scikit-learn classifier or regressor as a nuisance model, and a random forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logit
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from omop_dml.errors import DataError
from omop_dml.stats.nuisance.response import Response
from omop_dml.stats.solvers.lasso.losses import Loss

SMALLEST_PROBABILITY = 1e-4  # trees predict 0 and 1, whose log odds are infinite
EVENTS_PER_COEFFICIENT = 10
# Large leaves keep its probabilities moderate.
FOREST = {"n_estimators": 200, "max_samples": 0.5, "min_samples_leaf": 20}


@dataclass(frozen=True, eq=False)
class ScikitLearner:
    estimator: Any  # or the random forest's name
    covariates: sp.csr_array | np.ndarray
    seed: int
    fits_rates = False

    def __post_init__(self) -> None:
        given = self.estimator
        if isinstance(given, str):
            return
        if isinstance(given, type) or not (hasattr(given, "fit") and hasattr(given, "predict")):
            raise DataError(
                f"A learner must be a scikit-learn estimator, such as Ridge(); got {given!r}."
            )
        elif not self.classifies and hasattr(given, "__sklearn_tags__") and is_classifier(given):
            raise DataError(
                f"{given!r} has no predict_proba. Wrap it in sklearn's CalibratedClassifierCV."
            )

    @property
    def classifies(self) -> bool:
        return isinstance(self.estimator, str) or hasattr(self.estimator, "predict_proba")

    def cross_fit(
        self, response: Response, treatment: np.ndarray | None
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Every row's log odds, or mean, from a model without each fold. Then the same from a
        model on all rows, if the learner is a classical regression with few terms.
        """
        (y, weight, fold, *_), binary = response, response.loss is Loss.LOGISTIC
        observed = self._with_column(treatment)
        arms = [] if treatment is None else [self._with_column(np.full(len(y), a)) for a in (0, 1)]

        def predict(model: Any) -> np.ndarray:
            if not arms:
                return _predict(model, observed, binary)
            return np.array([_predict(model, arm, binary) for arm in arms])

        by_fold = []
        for k in range(fold.max() + 1):
            model = self._fit(observed, y, weight * (fold != k), binary)
            by_fold.append(predict(model))
        terms = np.size(getattr(_last_step(model), "coef_", np.empty(len(y))))
        if max(terms, observed.shape[1]) * EVENTS_PER_COEFFICIENT > _size(y[weight > 0], binary):
            return by_fold, None
        return by_fold, predict(self._fit(observed, y, weight, binary))

    def _with_column(self, values: np.ndarray | None) -> sp.csr_array | np.ndarray:
        if values is None:
            return self.covariates
        if sp.issparse(self.covariates):
            column = sp.csr_array(values[:, None], dtype=self.covariates.dtype)
            return sp.hstack([self.covariates, column], format="csr")
        return np.column_stack([self.covariates, values])

    def _unfitted(self, binary: bool) -> Any:
        if isinstance(self.estimator, str):
            from sklearn import ensemble  # slow to import

            # Among few covariates, a square root of them would often hold none that matters.
            n_columns = self.covariates.shape[1]
            tried = max(int(n_columns**0.5), min(n_columns // 3 + 1, 30))
            make = ensemble.RandomForestClassifier if binary else ensemble.RandomForestRegressor
            model = make(max_features=tried, **FOREST)
        elif self.classifies and not binary:
            raise DataError(
                f"{self.estimator!r} is a classifier, but must fit continuous values here. "
                "Use a regressor."
            )
        else:
            model = clone(self.estimator)
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return model.set_params(**dict.fromkeys(unseeded, self.seed % 2**32))

    def _fit(self, covariates: Any, y: np.ndarray, weight: np.ndarray, binary: bool) -> Any:
        rows = np.flatnonzero(weight)
        model = self._unfitted(binary)
        if len(rows) == 0:
            raise DataError("A fold holds a whole arm, which leaves none to fit. Use other folds.")
        if np.ptp(y[rows]) == 0 or covariates.shape[1] == 0:
            return DummyRegressor().fit(covariates[rows], y[rows], weight[rows])
        labels = y[rows].astype(int) if hasattr(model, "predict_proba") else y[rows]
        if np.ptp(weight[rows]) == 0:
            return model.fit(covariates[rows], labels)
        last = _last_step(model)
        searched = last.estimator if hasattr(last, "refit") and hasattr(last, "estimator") else last
        if not has_fit_parameter(searched, "sample_weight"):
            raise DataError(f"{model!r} takes no sample_weight, which is needed here. Use another.")
        prefix = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        # Penalties and a forest's sample sizes take weights for counts.
        counts = {f"{prefix}sample_weight": weight[rows] / weight[rows].mean()}
        return model.fit(covariates[rows], labels, **counts)


def _predict(model: Any, covariates: Any, binary: bool) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        mean = model.predict_proba(covariates)[:, 1]
    else:
        mean = np.ravel(model.predict(covariates))
    if not np.isfinite(mean).all():
        raise DataError(f"{model!r} predicted missing or infinite values. Use another learner.")
    mean = mean.astype(float)
    return logit(np.clip(mean, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)) if binary else mean


def _size(y: np.ndarray, binary: bool) -> float:
    return float(min(y.sum(), (1 - y).sum())) if binary else len(y)


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model
