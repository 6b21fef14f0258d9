"""A difference in risks or means, as a linear function of chosen covariates."""

from collections.abc import Mapping

import numpy as np

from omop_dml.stats.effect import Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import INTERCEPT, Estimand
from omop_dml.stats.estimators.sandwich import floored_error
from omop_dml.stats.sample import Sample


def higher(values: np.ndarray) -> np.ndarray:
    """The rows in a modifier's upper half or, if it has two values, at the upper one."""
    known = values[np.isfinite(values)]
    middle = np.median(known) if len(known) else 0
    return values > middle if (known > middle).any() else values >= middle


def linear_effect(
    sample: Sample, overall: Estimate, modifiers: Mapping[str, np.ndarray]
) -> list[Estimate]:
    """The best linear predictor of the effect: its intercept, then a slope for each modifier.

    A difference's score is linear, so its influences give this without another model. Persons
    who lack a modifier's value are left out.
    """
    influence, share = overall.influence, overall.share
    assert influence is not None and share is not None
    terms = np.array([np.ones(len(share)), *modifiers.values()])
    known = np.isfinite(terms).all(axis=0) & (True if overall.rows is None else overall.rows)
    for name, values in modifiers.items():
        for side, rows in ("higher", higher(values)), ("lower", ~higher(values)):
            try:
                sample.among(known & rows).require_outcomes(is_part=True)
            except NotEstimable as reason:
                raise NotEstimable(reason.status, f"at {side} {name}, {reason.detail}") from None
    terms = np.where(known & sample.at_risk, terms, 0)
    sizes = np.linalg.norm(terms, axis=1, keepdims=True)
    moments = (terms / sizes * share) @ (terms / sizes).T
    if np.linalg.cond(moments) > 1e12:
        raise NotEstimable(Status.NO_SOLUTION, "a modifier is a combination of the others")
    projection = np.linalg.solve(moments, terms / sizes) / sizes
    signal = influence + share * overall.effect.estimate
    coefficients = projection @ signal
    errors = projection * (signal - share * (coefficients @ terms))
    estimand, population = Estimand(overall.effect.estimand), overall.effect.population
    found = []
    for k, name in enumerate([INTERCEPT, *modifiers]):
        se = floored_error(sample, errors[k], projection[k] ** 2 * overall.shortfall)
        effect = Effect.wald(estimand, coefficients[k], se, population=population)
        found.append(Estimate(effect, errors[k], rows=known, term=name))
    return found
