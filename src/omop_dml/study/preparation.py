"""A comparison's covariates, tidied and ready to fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.extract.blocks import Block
from omop_dml.spec.study import Study
from omop_dml.stats.design.tidy import informative_columns
from omop_dml.stats.diagnostics.balance import Scales
from omop_dml.stats.diagnostics.overlap import GiveAway, find_give_aways
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import require_both_arms
from omop_dml.study.estimation import Fitters, make_fitters
from omop_dml.study.selection import Arms

MAX_NAMED = 5


@dataclass(frozen=True)
class Prepared:
    scales: Scales  # of the whole matrix: all new users, and every covariate
    covariates: pd.DataFrame
    kept: np.ndarray  # the columns that are fitted
    fitters: Fitters | NotEstimable  # or the reason why nothing can be
    lasso: Fitter | None = None  # the diagnostics go by its propensity score, whatever the methods


def prepare(study: Study, arms: Arms, block: Block, scales: Scales | None = None) -> Prepared:
    matrix, kept = tidied(block.matrix, arms)
    whole = scales or Scales(block.matrix), block.covariates, kept
    try:
        require_comparable(matrix, block.covariates.iloc[kept], arms, study.reference)
    except NotEstimable as reason:
        # Without its traceback, which would keep the matrix alive.
        return Prepared(*whole, reason.with_traceback(None))
    fitters = make_fitters(study, matrix, arms.treatment)
    lasso = fitters.get("lasso", fitters[study.learners[0]])[0]
    if lasso.treatment_learner:
        lasso = Fitter(lasso.comparison, lasso.seed, 0, lasso.n_folds)
    lasso.fit_propensity()
    return Prepared(*whole, fitters, lasso)


def tidied(matrix: sp.csc_array, arms: Arms) -> tuple[sp.csc_array, np.ndarray]:
    """A comparison's rows and informative columns, and the positions of those columns."""
    matrix = matrix[arms.rows]
    keep = informative_columns(matrix)
    return matrix[:, keep], keep


def require_comparable(
    matrix: sp.csc_array, covariates: pd.DataFrame, arms: Arms, reference: str
) -> None:
    require_both_arms(arms.treatment)
    if found := find_give_aways(matrix, arms.treatment):
        detail = _explain(found, covariates, arms, reference)
        raise NotEstimable(Status.COVARIATE_PREDICTS_TREATMENT, detail)


def with_baseline(covariates: Block, baseline: np.ndarray, outcome: str) -> Block:
    """The last value by the index day is often the strongest confounder of the next."""
    known = np.isfinite(baseline)
    if not known.any():
        return covariates
    filled = np.where(known, baseline, np.median(baseline[known]))
    added = sp.csc_array(np.column_stack([filled, known]), dtype=np.float32)
    names = pd.DataFrame({"name": [f"{outcome} at baseline", f"{outcome} has a baseline value"]})
    ids = {"covariate_id": 0, "concept_id": 0}
    return Block(
        sp.hstack([covariates.matrix, added], format="csc"),
        pd.concat([covariates.covariates, names.assign(**ids)], ignore_index=True),
    )


def _explain(found: list[GiveAway], covariates: pd.DataFrame, arms: Arms, reference: str) -> str:
    n_target, n_comparator = arms.count(np.ones(len(arms.rows)))
    named = []
    for give_away in found[:MAX_NAMED]:
        covariate = covariates.iloc[give_away.column]
        cut = "" if give_away.above is None else f" above {give_away.above:g}"
        concept = f" (concept {covariate.concept_id})" if covariate.concept_id else ""
        named.append(
            f"'{covariate['name']}'{cut}{concept} in {give_away.target_count} of {n_target} on "
            f"{arms.target} and {give_away.comparator_count} of {n_comparator} on {reference}"
        )
    more = f"; and {len(found) - MAX_NAMED} more" if len(found) > MAX_NAMED else ""
    return (
        f"a covariate all but gives the treatment away: {'; '.join(named)}{more}. If it is part "
        "of the treatment, add its concept to covariates.exclude; if not, narrow the population"
    )
