"""Estimating every outcome of every comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.extract.blocks import Block
from omop_dml.extract.population import Followed
from omop_dml.spec.study import Study
from omop_dml.stats.censoring import censoring_weights
from omop_dml.stats.effect import Estimate, NotEstimable, Status
from omop_dml.stats.missing import weigh_measured
from omop_dml.stats.overlap import GiveAway, find_give_aways
from omop_dml.stats.sample import Sample, require_both_arms
from omop_dml.stats.simultaneous import simultaneous_intervals
from omop_dml.stats.threads import Map
from omop_dml.stats.tidy import informative_columns
from omop_dml.study.estimation import Analyses, Fitters, make_fitters
from omop_dml.study.selection import Arms, Selection

MAX_NAMED = 5
Row = dict[str, Any]


@dataclass(frozen=True)
class _Prepared:
    """A tidied matrix that is ready to fit, or the reason why it is not."""

    n_covariates: int
    fitters: Fitters | NotEstimable


def estimate_outcomes(
    selection: Selection,
    covariates: Block,
    covariates_without: Callable[[Iterable[int]], Block],
    apply: Map,
) -> Iterator[list[Row]]:
    """Each outcome's rows, for all comparisons. None depends on another outcome."""
    study, comparisons = selection.study, list(selection.comparisons())
    shared: dict[str, _Prepared] = {}
    if len(selection.values) < len(selection.outcomes):
        prepared = apply(lambda arms: _prepare(study, arms, covariates), comparisons)
        shared.update(zip(study.targets, prepared, strict=True))
    tasks = list(product(selection.outcomes, comparisons))

    def one(task: tuple[str, Arms]) -> list[tuple[Row, Estimate]]:
        outcome, arms = task
        followed = selection.followed(arms, outcome)
        if values := selection.values.get(outcome):
            prepared = _prepare(study, arms, _with_baseline(covariates, values.baseline, outcome))
        elif (followed.event & (followed.day <= 0)).any():
            # Events on the index day are counted, and would be in the lookback too.
            prepared = _prepare(study, arms, covariates_without(selection.outcomes[outcome].ids))
        else:
            prepared = shared[arms.target]
        return _estimate(selection, arms, outcome, followed, prepared, within_task)

    # For a lone task, the threads are better spent on its nuisance models.
    between_tasks, within_task = (apply, map) if len(tasks) > 1 else (map, apply)
    finished = iter(between_tasks(one, tasks))
    for _ in selection.outcomes:
        yield _with_simultaneous_intervals(
            selection, comparisons, islice(finished, len(comparisons))
        )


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


def _prepare(study: Study, arms: Arms, covariates: Block) -> _Prepared:
    matrix, keep = tidied(covariates.matrix, arms)
    try:
        require_comparable(matrix, covariates.covariates.iloc[keep], arms, study.reference)
    except NotEstimable as reason:
        # Without its traceback, which would keep the matrix alive.
        return _Prepared(len(keep), reason.with_traceback(None))
    return _Prepared(len(keep), make_fitters(study, matrix, arms.treatment))


def _with_baseline(covariates: Block, baseline: np.ndarray, outcome: str) -> Block:
    """The last value by the index day is often the strongest confounder of the next."""
    known = np.isfinite(baseline)
    if not known.any():
        return covariates
    filled = np.where(known, baseline, np.median(baseline[known]))
    added = sp.csc_array(np.column_stack([filled, known]), dtype=np.float32)
    names = pd.DataFrame({"name": [f"{outcome} at baseline", f"{outcome} has a baseline value"]})
    return Block(
        sp.hstack([covariates.matrix, added], format="csc"),
        pd.concat([covariates.covariates, names.assign(concept_id=0)], ignore_index=True),
    )


def _estimate(
    selection: Selection,
    arms: Arms,
    outcome: str,
    followed: Followed,
    prepared: _Prepared,
    apply: Map,
) -> list[tuple[Row, Estimate]]:
    study, values = selection.study, selection.values.get(outcome)
    is_control = outcome not in study.outcomes
    subgroups = {} if is_control else selection.subgroups(arms)
    modifiers = {} if is_control else selection.modifiers(arms)
    analyses = Analyses(study, values is None, subgroups, modifiers)
    try:
        require_both_arms(arms.treatment[followed.at_risk])
        if isinstance(prepared.fitters, NotEstimable):
            raise prepared.fitters
        measured = None if values is None else values.outcome[arms.rows]
        sample = _sample(prepared.fitters, followed, measured)
        found = analyses.run(sample, prepared.fitters, apply)
    except NotEstimable as reason:
        found = analyses.failed(reason)
    common = {
        "target": arms.target,
        "comparator": study.reference,
        "outcome": outcome,
        "covariates": prepared.n_covariates,
        "negative_control": is_control,
        "unit": values.unit if values else "",
    }
    rows = []
    for method, learner, e in found:
        analysed = subgroups.get(e.subgroup, followed.at_risk) if e.rows is None else e.rows
        labels = {"method": method, "learner": learner, "subgroup": e.subgroup, "term": e.term}
        counts = _counts(arms, followed, analysed, study.follow_up.start_day)
        rows.append((common | labels | counts | asdict(e.effect), Estimate(e.effect, e.influence)))
    return rows


def _sample(fitters: Fitters, followed: Followed, values: np.ndarray | None) -> Sample:
    fitter = next(iter(fitters.values()))[0]
    comparison, at_risk, event = fitter.comparison, followed.at_risk, followed.event.astype(float)
    if values is not None:
        weight = weigh_measured(fitter, event, at_risk)
        return Sample(comparison, np.where(event, values, 0), weight, at_risk, binary=False)

    def weigh(rows: np.ndarray) -> np.ndarray:
        arms = comparison.treatment[rows]
        return censoring_weights(followed.day[rows], followed.censored[rows], arms)

    def weigh_within(strata: np.ndarray) -> np.ndarray:
        stratified = weight.copy()
        for rows in at_risk & (strata == np.unique(strata)[:, None]):
            with suppress(NotEstimable):  # too few of them stay to say more than their arm does
                stratified[rows] = weigh(rows)
        return stratified

    weight = np.zeros(len(at_risk))
    weight[at_risk] = weigh(at_risk)
    within = weigh_within if followed.censored.any() else None
    return Sample(comparison, event, weight, at_risk, weigh_within=within)


def _with_simultaneous_intervals(
    selection: Selection, comparisons: list[Arms], results: Iterable[list[tuple[Row, Estimate]]]
) -> list[Row]:
    """An overall effect's hold over all the targets. A subgroup's hold over the subgroups of its
    comparison, and a term's over the terms.
    """
    rows, families = [], defaultdict(list)
    for arms, found in zip(comparisons, results, strict=True):
        for row, estimate in found:
            within = (arms.target, bool(row["term"])) if row["subgroup"] or row["term"] else None
            families[row["method"], row["learner"], within].append((row, estimate, arms))
            rows.append(row)
    for family in families.values():
        aligned = [_over_all_users(e, arms, len(selection.users.rows)) for _, e, arms in family]
        for (row, _, _), interval in zip(family, simultaneous_intervals(aligned), strict=True):
            row.update(interval)
    return rows


def _over_all_users(estimate: Estimate, arms: Arms, n_users: int) -> Estimate:
    if estimate.influence is None:
        return estimate
    return replace(estimate, influence=np.bincount(arms.rows, estimate.influence, n_users))


def _counts(arms: Arms, followed: Followed, rows: np.ndarray, start_day: int) -> dict[str, int]:
    per_person = {
        "subjects": followed.at_risk,
        "outcomes": followed.event,
        "censored": followed.censored,
        "days": np.where(followed.at_risk, followed.day - start_day + 1, 0),
    }
    return {
        f"{arm}_{name}": count
        for name, values in per_person.items()
        for arm, count in zip(("target", "comparator"), arms.count(values * rows), strict=True)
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
