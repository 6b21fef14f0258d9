"""A difference in risks or means, as a linear function of chosen covariates."""

from collections.abc import Mapping

import numpy as np

from omop_dml.stats.effect import Effect, Estimand, Estimate, NotEstimable, Status

INTERCEPT = "intercept"
DIFFERENCES = (Estimand.RISK_DIFFERENCE, Estimand.MEAN_DIFFERENCE)
MIN_RESIDUAL_ROWS = 20  # carrying a term; with fewer, its sandwich error is far too small


def linear_effect(overall: Estimate, modifiers: Mapping[str, np.ndarray]) -> list[Estimate]:
    """The best linear predictor of the effect: its intercept, then a slope for each modifier.

    A difference's score is linear, so its influences give this without another model. Persons
    who lack a modifier's value are left out.
    """
    influence, share = overall.influence, overall.share
    assert influence is not None and share is not None
    terms = np.array([np.ones(len(share)), *modifiers.values()])
    known = np.isfinite(terms).all(axis=0)
    counted = known & ((share != 0) | (influence != 0))
    terms = np.where(counted, terms, 0)
    for name, values in zip(modifiers, terms[1:, counted], strict=True):
        if len(values) == 0 or np.count_nonzero(values != np.median(values)) < MIN_RESIDUAL_ROWS:
            detail = f"{name} is the same for all but under {MIN_RESIDUAL_ROWS} persons"
            raise NotEstimable(Status.NO_SOLUTION, detail)
    sizes = np.linalg.norm(terms, axis=1, keepdims=True)
    moments = (terms / sizes * share) @ (terms / sizes).T
    if np.linalg.cond(moments) > 1e12:
        raise NotEstimable(Status.NO_SOLUTION, "a modifier is a combination of the others")
    projection = np.linalg.solve(moments, terms / sizes) / sizes
    signal = influence + share * overall.effect.estimate
    coefficients = projection @ signal
    errors = projection * (signal - share * (coefficients @ terms))
    estimand, population = Estimand(overall.effect.estimand), overall.effect.population
    return [
        Estimate(
            Effect.wald(estimand, value, float(np.linalg.norm(error)), population=population),
            error,
            rows=known if overall.rows is None else known & overall.rows,
            term=name,
        )
        for name, value, error in zip([INTERCEPT, *modifiers], coefficients, errors, strict=True)
    ]
