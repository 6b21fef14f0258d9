"""One cohort's invented models, and one repetition drawn from them."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from omop_dml.spec.plasmode import PlasmodeSettings
from omop_dml.stats.design.columns import valued_columns
from omop_dml.stats.design.tidy import informative_columns
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.estimators.contrasts import contrast
from omop_dml.stats.methods import View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import Comparison, Sample, require_both_arms
from omop_dml.stats.solvers.regression import recalibrate, root
from omop_dml.study.estimation import Estimator, make_fitters


@dataclass(frozen=True, kw_only=True)
class ReplicateRow:
    """One estimate of one repetition, after its scenario."""

    target: str
    comparator: str
    persons: int
    risk: float
    effect: float
    shared: float
    method: str
    learner: str
    estimand: str
    population: str
    repetition: int
    estimate: float
    se: float
    truth: float
    status: str


@dataclass(frozen=True)
class World:
    """A comparison's real covariates and arms. Both scores are linear in the covariates."""

    target: str
    comparator: str
    matrix: sp.csr_array
    treatment: np.ndarray
    treatment_log_odds: np.ndarray
    own_risk_score: np.ndarray
    risks: tuple[float, ...]
    effects: tuple[float, ...]
    group_size: int  # the new users of its group of exposures, of whom it has a part

    @classmethod
    def of(
        cls,
        arms: tuple[str, str],
        matrix: sp.sparray,
        treatment: np.ndarray,
        settings: PlasmodeSettings,
        usual_risk: float,
        group_size: int | None = None,
    ) -> Self:
        comparison = Comparison(matrix, treatment)
        fitted = Fitter(comparison, settings.seed).fit_propensity().closest
        intercept, slope = recalibrate(comparison.treatment, np.ones(len(fitted)), fitted)

        # Measurements such as age are always risk factors, and codes are drawn at random.
        rng, n_columns = np.random.default_rng(settings.seed), matrix.shape[1]
        causes = rng.permutation(n_columns)[: settings.risk_factors]
        causes = np.union1d(causes, valued_columns(matrix.tocsc()))
        coefficients = np.bincount(causes, rng.laplace(0.15, 1, len(causes)), n_columns)
        own = comparison.design.times(coefficients)

        risks, effect = settings.risk or (usual_risk,), settings.effect_of.get(arms[0])
        effects = settings.effect if effect is None else (effect,)
        log_odds = intercept + slope * fitted
        return cls(
            *arms,
            matrix.tocsr(),
            comparison.treatment,
            log_odds,
            own,
            risks,
            effects,
            group_size or len(treatment),
        )

    def untreated_log_odds(self, risk: float, shared: float) -> np.ndarray:
        """They have a standard deviation of 1, and would give `risk` if nobody were treated."""
        score = _standardised(
            np.sqrt(shared) * _standardised(self.treatment_log_odds)
            + np.sqrt(1 - shared) * _standardised(self.own_risk_score)
        )
        return score + root(lambda shift: expit(score + shift).mean() - risk, -60, 60, xtol=1e-6)


def replicate(
    world: World, settings: PlasmodeSettings, persons: int, size: int, repetition: int
) -> list[ReplicateRow]:
    """Every scenario of one sample of `size` rows. They share its arms and its propensity score.

    Rows are drawn without replacement, since a person in two folds would undo the cross-fitting.
    """
    rng = np.random.default_rng([settings.seed, len(world.treatment), size, repetition])
    rows = rng.choice(len(world.treatment), size, replace=False)
    for_treatment, for_outcome = rng.random((2, size))
    treatment = world.treatment[rows]
    if not settings.observed_treatment:
        treatment = 1.0 * (for_treatment < expit(world.treatment_log_odds[rows]))
    matrix, estimator = world.matrix[rows].tocsc(), Estimator(settings)
    results, fitters = [], None
    for risk, effect, shared in product(world.risks, world.effects, settings.shared):
        risks = expit(world.untreated_log_odds(risk, shared)[rows] + [[0], [effect]])
        outcome = 1.0 * (for_outcome < np.where(treatment, risks[1], risks[0]))
        try:
            require_both_arms(treatment)
            if fitters is None:
                [fitters] = make_fitters(
                    [settings], matrix[:, informative_columns(matrix)], treatment
                )
            sample = Sample(fitters.lasso.comparison, outcome, np.ones(size), np.ones(size, bool))
            found = estimator.run(dict.fromkeys(View, sample).__getitem__, fitters)
        except NotEstimable as reason:
            found = estimator.failed(reason)
        results += [
            ReplicateRow(
                target=world.target,
                comparator=world.comparator,
                persons=persons,
                risk=risk,
                effect=effect,
                shared=shared,
                method=method,
                learner=learner,
                estimand=estimate.effect.estimand,
                population=estimator.methods[method].among.value,
                repetition=repetition,
                estimate=estimate.effect.estimate,
                se=estimate.effect.se,
                truth=_truth(estimate, effect, risks),
                status=estimate.effect.status,
            )
            for method, learner, estimate in found
        ]
    return results


def _truth(estimate: Estimate, effect: float, risks: np.ndarray) -> float:
    """The value of the estimate's own estimand, in its own population."""
    if estimate.effect.estimand == Estimand.CONDITIONAL_LOG_OR:
        return effect
    if estimate.share is None:
        return np.nan
    return contrast(estimate.effect.estimand, risks @ estimate.share)


def _standardised(score: np.ndarray) -> np.ndarray:
    spread = score.std()
    return (score - score.mean()) / spread if spread > 1e-4 else np.zeros(len(score))
