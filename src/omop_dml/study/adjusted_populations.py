"""Whom matching, trimming and weighting leave, whether or not an estimate comes of them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from omop_dml.extract.study_population import Arms, Followed
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.protocol import CovariateFilter, ProtocolAnalysis
from omop_dml.stats.diagnostics.balance import Balance, generalizability
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.estimators.adjustment import MATCHED, TRIMMED, Adjustment, adjust
from omop_dml.stats.methods import View
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARM_NAMES, ARMS
from omop_dml.stats.score_use import Kind, ScoreUse
from omop_dml.study.estimation import Fitters
from omop_dml.study.preparation import GroupCovariates
from omop_dml.study.samples import Samples

CENTILES = (1, 10, 25, 50, 75, 90, 99)
Adjustments = dict[tuple[str, str], Adjustment]  # by method and learner


def adjustments(
    settings: Estimation, fitters: Fitters | None, samples: Samples | None, at_risk: np.ndarray
) -> Adjustments:
    """Of the models on the arm alone. Where one cannot be made, it leaves nobody."""
    found = {}
    for name, method in settings.configured_methods().items():
        if not (use := method.use):
            continue
        for learner in settings.learners_of(method):
            key = name, learner if method.needs else ""
            found[key] = _failed(use, at_risk)
            if fitters and samples and samples.times:
                with suppress(NotEstimable):
                    fitter = fitters.by_learner[learner][0]
                    sample = replace(samples.of(View.HAZARD), comparison=fitter.comparison)
                    found[key] = adjust(sample, Models(fitter, sample), use)
    return found


def _failed(use: ScoreUse, at_risk: np.ndarray) -> Adjustment:
    steps = {TRIMMED: at_risk} if use.trims else {}
    if use.kind is Kind.MATCHED:
        steps[MATCHED] = np.zeros_like(at_risk)
    rows = steps.get(MATCHED, at_risk)
    return Adjustment(rows, 0.0 * rows, np.zeros(len(rows), int), steps=steps)


def own_steps(found: Adjustments, arms: Arms, n_shared: int) -> Iterator[pd.DataFrame]:
    """Their parts of the table `attrition`."""
    for (method, learner), adjustment in found.items():
        for step, (description, left) in enumerate(adjustment.steps.items(), n_shared + 1):
            persons = dict(
                zip(("target_subjects", "comparator_subjects"), arms.persons(left), strict=True)
            )
            row = {"step": step, "description": description, "method": method, "learner": learner}
            yield pd.DataFrame([row | persons])


def follow_up_centiles(
    followed: Followed, arms: Arms, index_date: np.ndarray, rows: np.ndarray
) -> Iterator[pd.DataFrame]:
    """Of the time at risk had there been no event, which therefore tells nothing of an effect."""
    days = followed.last_possible_day - followed.window.start_day + 1
    values = {"days": days, "index_year": index_date.astype("M8[Y]").astype(str).astype(int)}
    for name, arm in zip(ARM_NAMES, (arms.treatment == ARMS) & rows, strict=True):
        if arm.any():
            found = {
                k: np.percentile(x[arm], CENTILES, method="nearest") for k, x in values.items()
            }
            yield pd.DataFrame(found).assign(arm=name, centile=CENTILES)


class ProtocolBalance:
    """Balance as CohortMethod measures it: within the sets or strata, whatever the model is."""

    def __init__(
        self, protocol: ProtocolAnalysis, max_smd: float, covariates: GroupCovariates, arms: Arms
    ) -> None:
        self._protocol, self._max_smd, self._treatment = protocol, max_smd, arms.treatment
        self._ids = covariates.block.covariates.covariate_id
        self._balance = partial(covariates.balance, arms)
        self.has_shared_checks = (
            "shared_balance" in protocol.checks or "generalizability" in protocol.checks
        )

    def of_outcome(self, adjustment: Adjustment) -> dict[str, float]:
        if "balance" not in self._protocol.checks or not (after := self._after(adjustment)):
            return {}
        largest, p = self._largest(after, self._protocol.balance)
        return {"protocol_max_smd": largest, "protocol_balance_p": p}

    def shared(self, adjustment: Adjustment, at_risk: np.ndarray) -> dict[str, float]:
        """Of the persons at risk before any outcome has removed some."""
        if not (after := self._after(adjustment)):
            return {}
        largest, p = self._largest(after, self._protocol.shared_balance)
        weights = adjustment.balancing(self._treatment)
        moved = largest_move(
            self._balance(1.0 * at_risk),
            after,
            self._treatment,
            at_risk,
            weights,
            adjustment.described_arms,
        )
        return {"shared_max_smd": largest, "shared_balance_p": p, "generalizability_smd": moved}

    def _after(self, adjustment: Adjustment) -> Balance | None:
        weights = adjustment.balancing(self._treatment)
        return self._balance(weights) if ((self._treatment == ARMS) @ weights).all() else None

    def _largest(self, balance: Balance, wanted: CovariateFilter) -> tuple[float, float]:
        """The largest SMD, and the family-wise p of the clearest one."""
        chosen = self._ids.isin(wanted.ids) | covariate_analysis_id(self._ids).isin(wanted.analyses)
        chosen = (chosen | (wanted == CovariateFilter())).to_numpy()
        chosen = chosen & ((balance.sds > 0).any(axis=0) | (balance.smd != 0))
        if not chosen.any():
            return math.nan, math.nan
        p = balance.p(self._max_smd)[chosen].min() * chosen.sum()
        return float(abs(balance.smd[chosen]).max()), float(p)


def largest_move(
    before: Balance,
    after: Balance,
    treatment: np.ndarray,
    at_risk: np.ndarray,
    weights: np.ndarray,
    described_arms: list[int],
) -> float:
    """The generalizability diagnostic."""
    shares = np.array([at_risk, weights]) @ (treatment == ARMS).T * np.isin([0, 1], described_arms)
    return float(abs(generalizability(before, after, shares)).max(initial=0))
