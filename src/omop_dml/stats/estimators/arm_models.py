"""Cox and logistic models on the arm alone, after an adjustment by the propensity score."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit, gammaln, log_expit

from omop_dml.stats.effect import Z_95, Effect, Estimate, NotEstimable, Status
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.adjustment import Adjustment, adjust
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARMS, Sample
from omop_dml.stats.score_use import Kind, ScoreUse
from omop_dml.stats.solvers.cox import RiskSets, cox
from omop_dml.stats.solvers.regression import FLAT, WIDEST_LOG_RATIO, root

LogLikelihood = Callable[[float], float]  # of the arm's coefficient, with any others at their best
PRECISION = 1e-8
_SEPARATED = "one arm has no event at a time when the other is at risk beside it"


def cox_on_arm(sample: Sample, models: Models, use: ScoreUse) -> list[Estimate]:
    adjustment, kept, stratum = _adjusted(sample, models, use)
    assert kept.day is not None
    sets, t = RiskSets(kept.day, kept.outcome, kept.weight, stratum), kept.treatment
    # A covariate that all share, as within its own subgroup, has no term.
    varied = [k for k in use.interactions if np.ptp(1.0 * sample.traits[k][kept.weight > 0])]
    traits = [sample.traits[k] for k in varied]
    others = [*traits, *(t * trait for trait in traits)]
    fit = cox(sets, (*others, t), FLAT)
    variance = fit.inverse
    if use.kind is Kind.IPTW:
        variance = fit.influence @ fit.influence
        if models[Nuisance.PROPENSITY].is_lasso or kept.has_few_events:
            variance = max(variance, fit.fitted_variance)

    def log_likelihood(theta: float) -> float:
        return sets.log_likelihood(
            cox(sets, others, FLAT, theta * t).log_rate if others else theta * t
        )

    effect = _effect(Estimand.LOG_HAZARD_RATIO, fit.coefficients[-1], variance, log_likelihood, use)
    estimate = _estimate(effect, fit.influence, adjustment, t, use)
    if traits:
        ids = ", ".join(map(str, varied))
        detail = (
            f"the model has an interaction, so this is the effect in those without covariate {ids}"
        )
        estimate = estimate.changed(
            detail="; ".join(filter(None, [estimate.effect.detail, detail]))
        )
    return [estimate]


def logistic_on_arm(sample: Sample, models: Models, use: ScoreUse) -> list[Estimate]:
    """The outcome is any event in a person's time at risk, however long that is."""
    adjustment, kept, stratum = _adjusted(sample, models, use)
    replace(kept, day=None).require_outcomes()
    t, y, weight = kept.treatment, kept.outcome, kept.weight
    cell = 4 * stratum + (2 * t + y).astype(int)
    tables = np.bincount(cell, weight, 4 * stratum.max() + 4).reshape(-1, 2, 2)  # [stratum, arm, y]
    sizes = tables.sum(axis=2)
    if use.is_conditional:
        estimand, (theta, variance, log_likelihood) = Estimand.CONDITIONAL_LOG_OR, _exact(tables)
        total = np.maximum(sizes.sum(axis=1), 1)
        treated, risk = sizes[:, 1] / total, tables[..., 1].sum(axis=1) / total
        influence = weight * (t - treated[stratum]) * (y - risk[stratum]) * variance
    else:
        [table], arm = tables, t.astype(int)
        estimand, theta = Estimand.MARGINAL_LOG_OR, np.diff(np.diff(np.log(table)).ravel())[0]
        risk, information = table[:, 1] / sizes[0], table.prod(axis=1) / sizes[0]
        influence = weight * (2 * t - 1) * (y - risk[arm]) / information[arm]
        expected = weight**2 * (t == ARMS) @ np.ones(len(t)) / sizes[0] @ (1 / information)
        variance, log_likelihood = max(influence @ influence, expected), _of_table(table)
    effect = _effect(estimand, theta, variance, log_likelihood, use)
    return [_estimate(effect, influence, adjustment, t, use)]


def _adjusted(
    sample: Sample, models: Models, use: ScoreUse
) -> tuple[Adjustment, Sample, np.ndarray]:
    adjustment = adjust(sample, models, use)
    kept = replace(sample, weight=adjustment.weights, at_risk=adjustment.rows)
    kept.require_outcomes()
    return adjustment, kept, adjustment.stratum * use.is_conditional


def _of_table(table: np.ndarray) -> LogLikelihood:
    def log_likelihood(theta: float) -> float:
        shift, reach = np.array([0, theta]), 2 * WIDEST_LOG_RATIO + abs(theta) + 30
        events, sizes = table[:, 1].sum(), table.sum(axis=1)
        level = root(lambda x: events - sizes @ expit(x + shift), -reach, reach, PRECISION)
        return float(np.sum(table * log_expit(np.outer(level + shift, [-1, 1]))))

    return log_likelihood


def _exact(tables: np.ndarray) -> tuple[float, float, LogLikelihood]:
    """Given each stratum's events, those of the target arm are noncentral hypergeometric."""
    sizes, events = tables.sum(axis=2), tables[..., 1].sum(axis=1)
    margins, repeats = np.unique(np.column_stack([sizes, events]), axis=0, return_counts=True)
    comparators, targets, events = margins.astype(int).T
    least, most = np.maximum(events - comparators, 0), np.minimum(events, targets)
    seen = tables[:, 1, 1].sum()
    if not repeats @ least < seen < repeats @ most:
        raise NotEstimable(Status.NO_SOLUTION, _SEPARATED)
    lengths = most - least + 1
    starts, kind = np.cumsum(lengths) - lengths, np.repeat(np.arange(len(lengths)), lengths)
    own = np.arange(len(kind)) - starts[kind] + least[kind]
    other = events[kind] - own
    cells = own, other, targets[kind] - own, comparators[kind] - other
    log_ways = -gammaln(np.array(cells) + 1).sum(axis=0)

    def moments(theta: float) -> tuple[float, float, float]:
        """The log-likelihood, and the mean and variance of the target arm's events."""
        terms = log_ways + theta * own
        top = np.maximum.reduceat(terms, starts)
        total, first, second = (
            np.bincount(kind, np.exp(terms - top[kind]) * own**k) for k in range(3)
        )
        mean = first / total
        found = np.array([top + np.log(total), mean, second / total - mean**2]) @ repeats
        return theta * seen - found[0], found[1], found[2]

    reach = 10 * WIDEST_LOG_RATIO
    theta = root(lambda x: moments(x)[1] - seen, -reach, reach, PRECISION)
    return theta, 1 / moments(theta)[2], lambda x: moments(x)[0]


def _effect(
    estimand: Estimand, theta: float, variance: float, log_likelihood: LogLikelihood, use: ScoreUse
) -> Effect:
    require_finite(theta, variance)
    effect = Effect.wald(estimand, theta, np.sqrt(variance))
    if not use.profile:
        return effect
    floor = log_likelihood(theta) - Z_95**2 / 2
    ends = [theta + side * 2 * WIDEST_LOG_RATIO for side in (-1, 1)]
    if max(map(log_likelihood, ends)) > floor:
        raise NotEstimable(Status.NO_SOLUTION, "the likelihood is too flat for an interval")
    lower, upper = (
        root(lambda x: log_likelihood(x) - floor, theta, end, PRECISION) for end in ends
    )
    # As in CohortMethod, the error and p are those that the interval's width implies.
    return replace(
        effect.at(effect.estimate, (upper - lower) / 2 / Z_95), ci_lower=lower, ci_upper=upper
    )


def require_finite(theta: float, variance: float) -> None:
    if abs(theta) > WIDEST_LOG_RATIO or variance > WIDEST_LOG_RATIO**2:
        raise NotEstimable(Status.NO_SOLUTION, _SEPARATED)


def _estimate(
    effect: Effect, influence: np.ndarray, adjustment: Adjustment, t: np.ndarray, use: ScoreUse
) -> Estimate:
    implied = adjustment.balancing(t) if use.is_conditional else adjustment.weights
    estimate = Estimate(effect, influence, implied=implied).changed(**adjustment.report)
    if use.kind is Kind.IPTW:
        return replace(estimate, rows=adjustment.rows, weights=adjustment.weights)
    return replace(estimate, rows=adjustment.rows if adjustment.steps else None)
