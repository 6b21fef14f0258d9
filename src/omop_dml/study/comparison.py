"""Estimating every outcome of every comparison."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.extract.covariates import Block
from omop_dml.extract.population import Followed
from omop_dml.spec.study import Study
from omop_dml.stats.censoring import censoring_weights
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.methods import METHODS, estimate, require_both_arms, require_events
from omop_dml.stats.nuisances import Comparison, FitSettings, Nuisance, Nuisances, Sample
from omop_dml.stats.overlap import GiveAway, find_give_aways
from omop_dml.stats.threads import Map
from omop_dml.stats.tidy import informative_columns
from omop_dml.study.selection import Arms, Selection

MAX_NAMED = 5
Row = dict[str, Any]


@dataclass(frozen=True)
class _Prepared:
    """A tidied matrix that is ready to fit, or the reason why it is not."""

    arms: Arms
    n_covariates: int
    comparison: Comparison | NotEstimable
    fitted: Nuisances


def estimate_outcomes(
    selection: Selection,
    covariates: Block,
    covariates_without: Callable[[Iterable[int]], Block],
    apply: Map,
) -> Iterable[list[Row]]:
    """The rows of estimates.csv, by comparison and outcome. None depends on another outcome."""
    study = selection.study
    shared = apply(lambda arms: _prepare(study, arms, covariates), selection.comparisons())
    tasks = list(product(shared, selection.outcomes))

    def one(task: tuple[_Prepared, str]) -> list[Row]:
        prepared, outcome = task
        arms, followed = prepared.arms, selection.followed(prepared.arms, outcome)
        if (followed.event & (followed.day <= 0)).any():
            # Events on the index day are counted, and would be in the lookback too.
            prepared = _prepare(study, arms, covariates_without(selection.outcomes[outcome].ids))
        try:
            sample = _sample(prepared, followed)
            effects = estimate(sample, study.methods, prepared.fitted, within_task)
        except NotEstimable as reason:
            effects = {name: METHODS[name].failed(reason) for name in study.methods}
        common = {
            "target": arms.target,
            "comparator": study.reference,
            "outcome": outcome,
            "covariates": prepared.n_covariates,
            "negative_control": outcome not in study.outcomes,
            **_counts(arms, followed, study.follow_up.start_day),
        }
        return [common | {"method": name} | asdict(e) for name in effects for e in effects[name]]

    # For a lone task, the threads are better spent on its nuisance models.
    between_tasks, within_task = (apply, map) if len(tasks) > 1 else (map, apply)
    return between_tasks(one, tasks)


def _prepare(study: Study, arms: Arms, covariates: Block) -> _Prepared:
    matrix = covariates.matrix[arms.rows]
    keep = informative_columns(matrix)
    matrix = matrix[:, keep]
    try:
        require_both_arms(arms.treatment)
        if found := find_give_aways(matrix, arms.treatment):
            detail = _explain(found, covariates.covariates.iloc[keep], arms, study.reference)
            raise NotEstimable(Status.COVARIATE_PREDICTS_TREATMENT, detail)
    except NotEstimable as reason:
        # Without its traceback, which would keep the matrix alive.
        return _Prepared(arms, len(keep), reason.with_traceback(None), {})
    comparison = Comparison(matrix, arms.treatment, FitSettings(study.seed))
    fitted: Nuisances = {}
    if any(Nuisance.PROPENSITY in METHODS[name].needs for name in study.methods):
        fitted[Nuisance.PROPENSITY] = comparison.fit_propensity()
    return _Prepared(arms, len(keep), comparison, fitted)


def _sample(prepared: _Prepared, followed: Followed) -> Sample:
    at_risk, treatment = followed.at_risk, prepared.arms.treatment
    require_both_arms(treatment[at_risk])
    if isinstance(prepared.comparison, NotEstimable):
        raise prepared.comparison
    weight = np.zeros(len(at_risk))
    weight[at_risk] = censoring_weights(
        followed.day[at_risk], followed.censored[at_risk], treatment[at_risk]
    )
    require_events(treatment, followed.event, weight)
    return Sample(prepared.comparison, followed.event.astype(float), weight, at_risk)


def _counts(arms: Arms, followed: Followed, start_day: int) -> dict[str, int]:
    per_person = {
        "subjects": followed.at_risk,
        "outcomes": followed.event,
        "censored": followed.censored,
        "days": np.where(followed.at_risk, followed.day - start_day + 1, 0),
    }
    return {
        f"{arm}_{name}": count
        for name, values in per_person.items()
        for arm, count in zip(("target", "comparator"), arms.count(values), strict=True)
    }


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
