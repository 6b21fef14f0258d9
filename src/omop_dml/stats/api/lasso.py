"""The solver as a scikit-learn classifier."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from omop_dml.errors import DataError
from omop_dml.stats.design.columns import Design
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints, row_keys
from omop_dml.stats.nuisance.folds import stratified_folds
from omop_dml.stats.solvers.lasso.near_duplicates import find_near_duplicates
from omop_dml.stats.solvers.lasso.path import fit_lasso
from omop_dml.stats.solvers.lasso.problem import Plan, Problem
from omop_dml.stats.threads import threads


class LogisticLassoCV(ClassifierMixin, BaseEstimator):
    """L1 logistic regression for two classes, its penalty chosen by cross-validated deviance.

    Minimises `mean log loss + alpha_ * sum(penalty_scale_ * abs(coef_))`. The scale of a 0/1
    column is its standard deviation to the `penalty_power`: 1 is glmnet's rule and 0 is
    Cyclops's. Other columns are first rescaled to resemble 0/1 columns.

    `cv` is a number of stratified folds, a splitter or a list of splits. Fitting stops when a
    sweep gains less than `tol` of the null deviance. A `tol` under 1e-6 is for each covariate in
    the model. `n_jobs` threads share the folds, 16 at a time, and never change the result.
    """

    def __init__(
        self,
        cv: Any = 5,
        *,
        penalty_power: float = 1.0,
        tol: float = 1e-10,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.cv = cv
        self.penalty_power = penalty_power
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not (0 <= self.penalty_power <= 1 and self.tol > 0):
            raise DataError(
                "penalty_power must be from 0 to 1 and tol above 0; "
                f"got {self.penalty_power!r} and {self.tol!r}."
            )
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False)
        if type_of_target(y, input_name="y", raise_unknown=True) != "binary":
            raise DataError(f"Only binary classification is supported; y is {type_of_target(y)}.")
        weight = _check_sample_weight(sample_weight, X, dtype=float, ensure_non_negative=True)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if np.ptp(labels[weight > 0]) == 0:
            raise DataError("y holds one class among the rows with weight, and two are needed.")

        matrix = as_sparse(X)
        prints = fingerprints(matrix)
        cell, plan = self._plan(prints, labels, weight)
        # Equal rows become one with their total weight, so a weight of 2 is exactly a repeat.
        rows = np.flatnonzero(weight)
        keys = row_keys(prints, labels, cell)[rows]
        kind = np.unique(keys, return_inverse=True)[1]
        weight = np.bincount(kind, weight[rows])
        rows[kind] = rows.copy()  # any row of a kind can stand for it
        rows = rows[: len(weight)]

        design = Design.of(matrix, rows)
        near_duplicates = find_near_duplicates(design)
        problem = Problem(
            design, near_duplicates, labels[rows], weight, cell[rows], plan, self.penalty_power
        )
        with threads(self.n_jobs) as apply:
            [fit] = fit_lasso(problem, self.tol, apply)
        if not fit.converged:
            message = (
                f"The lasso did not reach tol={self.tol}. Raise it, or drop collinear columns."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.coef_, self.intercept_ = fit.coefficients[None], np.array([fit.intercept])
        self.alpha_, self.alphas_, self.deviances_ = fit.alpha, fit.alphas, fit.deviances
        self.penalty_scale_ = fit.penalty_scale
        return self

    def _plan(
        self, prints: np.ndarray, labels: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Plan]:
        """Each row's cell, and the fits to run on the cells."""
        if isinstance(self.cv, Integral):
            if self.cv < 2:
                raise DataError(f"cv must be at least 2 folds; got {self.cv}.")
            order = canonical_order(prints, labels, weight)
            order = order[weight[order] > 0]
            seed = check_random_state(self.random_state).randint(2**31)
            cell = np.zeros(len(labels), int)
            cell[order] = stratified_folds(labels[order], int(self.cv), seed)
            testing = np.eye(int(self.cv), dtype=bool)
            return cell, Plan.cross_validation(~testing, testing)
        splits = list(check_cv(self.cv, labels, classifier=True).split(prints, labels))
        roles = np.zeros((len(labels), 2, len(splits)), bool)
        for k, (train, test) in enumerate(splits):
            roles[train, 0, k] = roles[test, 1, k] = True
        cells, cell = np.unique(roles, axis=0, return_inverse=True)
        return cell.ravel(), Plan.cross_validation(cells[:, 0], cells[:, 1])

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
        return X @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        return expit(np.multiply.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]
