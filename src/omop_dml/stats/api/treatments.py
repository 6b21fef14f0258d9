"""Several treatments against one reference."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from omop_dml.errors import DataError
from omop_dml.stats.api.base import EffectEstimator, effect_table
from omop_dml.stats.api.estimators import ComplierEffect, HazardEstimator
from omop_dml.stats.design import arrays
from omop_dml.stats.design.matrices import as_sparse
from omop_dml.stats.effect import Estimate


def compare_treatments(
    estimator: EffectEstimator,
    X: Any,
    treatment: Any,
    outcome: Any,
    reference: Any,
    censoring_weight: Any = None,
) -> pd.DataFrame:
    """A row for each other treatment and estimand, with intervals that hold for all at once.

    `treatment` has a label for each row. Each comparison is fitted on its own two arms.
    """
    if isinstance(estimator, ComplierEffect):
        raise DataError("An instrument goes with one treatment. Fit ComplierEffect for each.")
    if isinstance(estimator, HazardEstimator):
        raise DataError("A hazard ratio needs times. Fit it for each treatment, or run a study.")
    matrix = as_sparse(X)
    n = matrix.shape[0]
    arm, names = arrays.labels(treatment, "treatment", n)
    if reference not in names or len(names) < 2:
        raise DataError(f"treatment must hold {reference!r} and another label; it has {names}.")
    weight = arrays.weights(censoring_weight, n)
    y = arrays.numbers(outcome, "outcome", n, needed=weight > 0)
    labelled = []
    for k, name in enumerate(names):
        if name == reference:
            continue
        rows = np.flatnonzero(np.isin(arm, [k, names.index(reference)]))
        own = matrix[rows] if arrays.is_sparse(X) else matrix[rows].toarray()
        fit = clone(estimator).fit(own, arm[rows] == k, y[rows], censoring_weight=weight[rows])
        for estimand, effect in fit.effects_.items():
            influence = np.bincount(rows, fit.influences_[estimand], n) if effect.ok else None
            labelled.append((name, Estimate(effect, influence)))
    return effect_table("target", labelled)
