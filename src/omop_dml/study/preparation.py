"""A comparison's covariates, tidied and ready to fit."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.extract.blocks import Block
from omop_dml.extract.covariate_matrix import SetAside
from omop_dml.extract.study_population import Arms, Followed
from omop_dml.spec.estimation import Estimation
from omop_dml.stats.design.tidy import informative_columns
from omop_dml.stats.diagnostics.balance import Balance, Scales
from omop_dml.stats.diagnostics.overlap import GiveAway, find_give_aways
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.sample import require_both_arms
from omop_dml.study.estimation import Fitters, make_fitters

MAX_NAMED = 5
MIN_Z = 2.5  # of a record's link with the outcome within the arms


class GroupCovariates(NamedTuple):
    """Every covariate, for all the new users of a group. Balance is measured on these."""

    block: Block
    scales: Scales
    set_aside: SetAside

    @classmethod
    def of(cls, block: Block, set_aside: SetAside) -> Self:
        return cls(block, Scales(block.matrix), set_aside)

    def traits(self, ids: Iterable[int], arms: Arms) -> dict[int, np.ndarray]:
        """Those covariates' values. One that nobody has is 0."""
        matrix, listed = self.block.matrix, self.block.covariates.covariate_id.to_numpy()
        return {k: (matrix @ (listed == k).astype(np.float32))[arms.rows] for k in ids}

    def balance(self, arms: Arms, weights: np.ndarray) -> Balance:
        n_users = self.block.matrix.shape[0]
        treatment, weights = (np.bincount(arms.rows, x, n_users) for x in (arms.treatment, weights))
        return self.scales.balance(treatment, weights)


class Prepared(NamedTuple):
    kept: np.ndarray  # the columns that are fitted
    fitters: list[Fitters]  # for each of the settings that it was prepared for
    obstacle: NotEstimable | None  # or the reason why nothing can be
    shared_checks: dict[
        str, dict[str, float]
    ]  # of a specification, by analysis, once they are made


def prepare(block: Block, arms: Arms, settings: Iterable[Estimation]) -> Prepared:
    matrix, kept = tidied(block.matrix, arms)
    try:
        require_comparable(matrix, block.covariates.iloc[kept], arms)
    except NotEstimable as reason:
        # Without its traceback, which would keep the matrix alive.
        return Prepared(kept, [], reason.with_traceback(None), {})
    return Prepared(
        kept, make_fitters(settings, matrix, arms.treatment, for_diagnostics=True), None, {}
    )


def tidied(matrix: sp.csc_array, arms: Arms) -> tuple[sp.csc_array, np.ndarray]:
    """A comparison's rows and informative columns, and the positions of those columns."""
    matrix = matrix[arms.rows]
    keep = informative_columns(matrix)
    return matrix[:, keep], keep


def require_comparable(matrix: sp.csc_array, covariates: pd.DataFrame, arms: Arms) -> None:
    require_both_arms(arms.treatment)
    if found := find_give_aways(matrix, arms.treatment, covariates.is_detail.to_numpy()):
        raise NotEstimable(Status.COVARIATE_PREDICTS_TREATMENT, _explain(found, covariates, arms))


def require_harmless(set_aside: SetAside, arms: Arms, followed: Followed) -> None:
    """What was taken for part of the treatment is a confounder if, among the users of one drug, it
    goes with the outcome. Adjusting for it would leave the arms next to no overlap.
    """
    y, known = 1.0 * followed.event, followed.at_risk
    if followed.values:
        y, known = followed.values.outcome[arms.rows], followed.event
    arm = arms.treatment[known]
    if not set_aside.names or len(set(arm)) < 2:
        return

    def within_arms(values: np.ndarray) -> np.ndarray:
        return values[known] - pd.Series(values[known]).groupby(arm).transform("mean").to_numpy()

    residual = within_arms(y)
    spread = pd.Series(residual**2).groupby(arm).transform("mean").to_numpy()
    for k, name in enumerate(set_aside.names):
        has = within_arms(1.0 * set_aside.matrix[:, [k]].toarray()[arms.rows, 0])
        # Half as expected and half as seen, so that one event makes no large z.
        if abs(has @ residual) > MIN_Z * np.sqrt(has**2 @ (spread + residual**2) / 2):
            raise NotEstimable(
                Status.COVARIATE_PREDICTS_TREATMENT,
                f"a recent record of {name!r} all but gives the treatment away, and also goes with "
                "the outcome among the users of one drug. Narrow the population to those with it, "
                "or to those without",
            )


def _explain(found: list[GiveAway], covariates: pd.DataFrame, arms: Arms) -> str:
    n_target, n_comparator = arms.count(np.ones(len(arms.rows)))
    named = []
    for give_away in found[:MAX_NAMED]:
        covariate = covariates.iloc[give_away.column]
        cut = "" if give_away.above is None else f" above {give_away.above:g}"
        concept = f" (concept {covariate.concept_id})" if covariate.concept_id else ""
        named.append(
            f"'{covariate['name']}'{cut}{concept} in {give_away.target_count} of {n_target} on "
            f"{arms.pair.target} and {give_away.comparator_count} of {n_comparator} on "
            f"{arms.pair.comparator}"
        )
    more = f"; and {len(found) - MAX_NAMED} more" if len(found) > MAX_NAMED else ""
    return (
        f"a covariate all but gives the treatment away: {'; '.join(named)}{more}. If it is part "
        "of the treatment, add its concept to covariates.exclude; if not, narrow the population"
    )
