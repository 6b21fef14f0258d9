"""Fitting one outcome of one pair, in each analysis of a batch. It needs no other task."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from omop_dml.array_archive import Table
from omop_dml.extract.blocks import Block, of_outcome, side_by_side
from omop_dml.extract.study_data import StudyData
from omop_dml.extract.study_population import Arms, Followed, StudyPopulation, attrition
from omop_dml.results.rows import EstimateRow, TaskKey, task_key
from omop_dml.results.tables import has_full_balance, joined
from omop_dml.spec.analysis import Comparison
from omop_dml.stats.effect import Estimate, NotEstimable, Status
from omop_dml.stats.estimands import POPULATIONS, Estimand
from omop_dml.stats.estimators.simultaneous import simultaneous_intervals
from omop_dml.stats.methods import METHODS
from omop_dml.stats.nuisance.memo import Memo
from omop_dml.stats.sample import require_both_arms
from omop_dml.stats.threads import Map
from omop_dml.study.adjusted_populations import (
    ProtocolBalance,
    adjustments,
    follow_up_centiles,
    own_steps,
)
from omop_dml.study.curves import curves_by_method
from omop_dml.study.diagnostic_tables import DiagnosticTables
from omop_dml.study.estimation import Estimator, Fitters
from omop_dml.study.plan import Batch
from omop_dml.study.preparation import GroupCovariates, Prepared, prepare, require_harmless
from omop_dml.study.risk_scores import RiskScores
from omop_dml.study.samples import Samples
from omop_dml.study.sparse_counts import sparse_counts


@dataclass(frozen=True)
class TaskResult:
    """Aggregates only, so it may be kept in a checkpoint."""

    key: TaskKey
    rows: list[EstimateRow]
    tables: dict[str, Table]  # its part of each other results table


class FittedTask(NamedTuple):
    result: TaskResult
    # One for each row, with its influences over all the group's new users.
    estimates: list[Estimate]


class _Inputs(NamedTuple):
    """What one analysis fits an outcome on."""

    covariates: GroupCovariates
    kept: np.ndarray
    fitters: Fitters | NotEstimable
    shared_checks: dict[str, float]


def prepare_pair(
    data: StudyData, batch: Batch, covariates: GroupCovariates, pair: Comparison
) -> Prepared:
    """All that the pair's outcomes share."""
    settings = map(data.study.analysis, batch.analyses)
    return prepare(covariates.block, batch.population(data).arms(pair), settings)


def fit_outcome(
    data: StudyData,
    batch: Batch,
    covariates: GroupCovariates,
    prepared: Prepared | None,
    pair: Comparison,
    outcome: str,
    apply: Map = map,
) -> list[FittedTask]:
    """`prepared` is from `prepare_pair`. A measured outcome does not need it."""
    wanted = [name for name in batch.analyses if data.study.runs(name, pair, outcome)]
    populations = {name: batch.population(data, name) for name in wanted}
    arms_of = {name: own.arms(pair) for name, own in populations.items()}
    if not wanted:
        return []
    arms = arms_of[wanted[0]]  # the others differ only in their attrition
    followed = {name: own.followed(arms, outcome) for name, own in populations.items()}
    needs = {name: _need(populations[name], arms, followed[name], outcome) for name in populations}
    memo, found = Memo(), {}
    for need in dict.fromkeys(needs.values()):
        names = [name for name in wanted if needs[name] is need]
        own_covariates, own, served = covariates, prepared, list(batch.analyses)
        if need is not _Need.SHARED:
            block = _own_covariates(
                need, data, batch, covariates.block, followed[names[0]], outcome
            )
            own_covariates, served = GroupCovariates.of(block, covariates.set_aside), names
            own = prepare(block, arms, map(data.study.analysis, names))
        assert own is not None
        for name in names:
            fitters = own.obstacle or own.fitters[served.index(name)].sharing(memo)
            shared = _shared_checks(name, batch, populations[name], arms, covariates, prepared)
            inputs = _Inputs(own_covariates, own.kept, fitters, shared)
            key = task_key(name, pair, outcome)
            found[name] = _fit(key, populations[name], arms_of[name], followed[name], inputs, apply)
    return [found[name] for name in wanted]


def _shared_checks(
    analysis: str,
    batch: Batch,
    population: StudyPopulation,
    arms: Arms,
    covariates: GroupCovariates,
    prepared: Prepared | None,
) -> dict[str, float]:
    """Those that a specification makes once for all the outcomes of a pair."""
    balance = _protocol_balance(analysis, population, arms, covariates)
    if not (balance and balance.has_shared_checks and prepared and prepared.fitters):
        return {}
    if analysis not in prepared.shared_checks:
        followed, fitters = (
            population.followed(arms, None),
            prepared.fitters[batch.analyses.index(analysis)],
        )
        samples = None
        if arms.count(followed.at_risk).all():
            samples = _samples(population, arms, followed, covariates, fitters)
        found = adjustments(population.analysis, fitters, samples, followed.at_risk).values()
        checks = (balance.shared(one, followed.at_risk) for one in found)
        prepared.shared_checks[analysis] = next(checks, {})
    return prepared.shared_checks[analysis]


def _protocol_balance(
    analysis: str, population: StudyPopulation, arms: Arms, covariates: GroupCovariates
) -> ProtocolBalance | None:
    study = population.cohorts.study
    if not (protocol := study.protocol_of(analysis)):
        return None
    return ProtocolBalance(protocol, study.diagnostics.max_smd, covariates, arms)


def _samples(
    population: StudyPopulation,
    arms: Arms,
    followed: Followed,
    covariates: GroupCovariates,
    fitters: Fitters,
) -> Samples:
    traits = covariates.traits(population.analysis.named_covariates, arms)
    return Samples(arms, followed, population.index_date[arms.rows], fitters.lasso, traits)


class _Need(Enum):
    """The covariates of one outcome."""

    SHARED = auto()
    WITH_BASELINE = auto()  # the last value by the index day, often the strongest confounder
    WITHOUT_OUTCOME = auto()  # its events on the index day count, and would be covariates too
    WITH_HISTORY_ALONE = auto()  # the same, but persons with an earlier one are at risk


def _need(population: StudyPopulation, arms: Arms, followed: Followed, outcome: str) -> _Need:
    if followed.values:
        return _Need.WITH_BASELINE
    if not (followed.event & (followed.day <= 0)).any():
        return _Need.SHARED
    had_it = population.had_before_index(outcome)[arms.rows] & followed.at_risk
    return _Need.WITH_HISTORY_ALONE if had_it.any() else _Need.WITHOUT_OUTCOME


def _own_covariates(
    need: _Need, data: StudyData, batch: Batch, shared: Block, followed: Followed, outcome: str
) -> Block:
    n_rows = shared.matrix.shape[0]
    if followed.values:
        baseline = followed.values.baseline
        if not (known := np.isfinite(baseline)).any():
            return shared
        filled = np.where(known, baseline, np.median(baseline[known]))
        value = of_outcome(filled, f"{outcome} at baseline")
        return side_by_side(
            [shared, value, of_outcome(known, f"{outcome} has a baseline value")], n_rows
        )
    without = batch.covariates(data, without=outcome)
    if need is _Need.WITHOUT_OUTCOME:
        return without
    had_it = batch.population(data).had_before_index(outcome)
    return side_by_side([without, of_outcome(had_it, f"{outcome} before the index day")], n_rows)


def _fit(
    key: TaskKey,
    population: StudyPopulation,
    arms: Arms,
    followed: Followed,
    inputs: _Inputs,
    apply: Map,
) -> FittedTask:
    study, settings = population.cohorts.study, population.analysis
    is_control = key.outcome not in study.outcomes
    subgroups = {} if is_control else population.subgroups(arms)
    modifiers = {} if is_control else population.modifiers(arms)
    estimator = Estimator(settings, followed.values is None, subgroups, modifiers)
    fitters, samples = inputs.fitters if isinstance(inputs.fitters, Fitters) else None, None
    try:
        require_both_arms(arms.treatment[followed.at_risk])
        if isinstance(inputs.fitters, NotEstimable):
            raise NotEstimable(inputs.fitters.status, inputs.fitters.detail)
        require_harmless(inputs.covariates.set_aside, arms, followed)
        samples = _samples(population, arms, followed, inputs.covariates, inputs.fitters)
        found = estimator.run(samples.of, inputs.fitters, apply)
    except NotEstimable as reason:
        found = estimator.failed(reason)

    lasso = fitters.lasso if fitters else None
    # To drop the controls whose own risk is unbalanced would hide the error that they are to show.
    risk_scores = RiskScores(lasso, samples) if lasso and samples and not is_control else None
    diagnostics = DiagnosticTables(
        study.diagnostics,
        arms,
        followed.at_risk,
        inputs.covariates,
        inputs.kept,
        lasso,
        risk_scores,
    )
    adjusted = {} if followed.values else adjustments(settings, fitters, samples, followed.at_risk)
    protocol = _protocol_balance(key.analysis, population, arms, inputs.covariates)
    rows, estimates, centiles = [], [], {}
    for method, learner, estimate in found:
        members = subgroups.get(estimate.subgroup, followed.at_risk)
        adjustment, checks = adjusted.get((method, learner)), dict[str, Any]()
        if adjustment and adjustment.steps and estimate.rows is None:
            estimate = replace(estimate, rows=adjustment.rows & members)
        if adjustment and protocol:
            checks = inputs.shared_checks | (
                {} if is_control else protocol.of_outcome(adjustment.among(members))
            )
        if samples and estimate.effect.ok:
            left_out = members & samples.left_out(METHODS[method].view)
            ignores_dropout = not is_control and samples.misleads(METHODS[method])
            estimate = _with_caveats(estimate, left_out, ignores_dropout)
            if problem := samples.unequal_follow_up(METHODS[method], members):
                estimate = _despite(problem, estimate) if protocol else _refused(problem, estimate)
        analysed = members if estimate.rows is None else estimate.rows
        if estimate.is_overall:
            centiles[method, learner] = analysed & followed.at_risk
        rows.append(
            EstimateRow(
                **key._asdict(),
                method=method,
                learner=learner,
                subgroup=estimate.subgroup,
                term=estimate.term,
                covariates=len(inputs.kept),
                negative_control=is_control,
                unit=followed.values.unit if followed.values else "",
                **vars(estimate.effect),
                **_counts(arms, followed, analysed),
                **diagnostics.of(method, learner, estimate, members)._asdict() | checks,
            )
        )
        estimates.append(_over_all_users(estimate, arms, len(population)))

    parts = {"attrition": list(own_steps(adjusted, arms, len(attrition(arms, followed))))}
    if not is_control:
        # A specification's curves are those of its own adjustment.
        weights = (one.balancing(arms.treatment) for one in adjusted.values() if protocol)
        in_full = has_full_balance(study, key)
        curves = {}
        if samples and samples.times and lasso and not protocol:
            curves = curves_by_method(settings, adjusted, samples, lasso)
        parts |= diagnostics.tables(found, samples, in_full, next(weights, None), curves)
        index_date = population.index_date[arms.rows]
        parts["follow_up"] = [
            part.assign(method=method, learner=learner)
            for (method, learner), own in centiles.items()
            for part in follow_up_centiles(followed, arms, index_date, own)
        ]
    if samples and fitters and samples.times:
        parts["few_events"] = [
            sparse_counts(settings, rows, samples, fitters, None if protocol else diagnostics)
        ]
    tables = {
        name: joined(name, (part.assign(**key._asdict()) for part in own))
        for name, own in parts.items()
        if any(map(len, own))
    }
    return FittedTask(TaskResult(key, rows, tables), estimates)


def _with_caveats(estimate: Estimate, left_out: np.ndarray, ignores_dropout: bool) -> Estimate:
    details, population = [estimate.effect.detail], POPULATIONS[estimate.effect.population]
    if ignores_dropout:
        details.append("dropout goes with the covariates here, which only hazard_dml allows for")
    if left_out.any():
        details.append(f"{left_out.sum():,} who could hardly reach the horizon were left out")
        population = replace(population, adequate_follow_up=True)
        if estimate.rows is not None:  # like the censored, they stay in the counts
            estimate = replace(estimate, rows=estimate.rows | left_out)
    return estimate.changed(detail="; ".join(filter(None, details)), population=population.label)


def _despite(problem: str, estimate: Estimate) -> Estimate:
    """A specification's model is run as it is written."""
    return estimate.changed(detail="; ".join(filter(None, [estimate.effect.detail, problem])))


def _refused(problem: str, estimate: Estimate) -> Estimate:
    effect = NotEstimable(Status.NOT_APPLICABLE, problem).effect(Estimand(estimate.effect.estimand))
    return Estimate(effect, subgroup=estimate.subgroup, term=estimate.term)


def _over_all_users(estimate: Estimate, arms: Arms, n_users: int) -> Estimate:
    if estimate.influence is None:
        return Estimate(estimate.effect)
    return Estimate(estimate.effect, np.bincount(arms.rows, estimate.influence, n_users))


def _counts(arms: Arms, followed: Followed, analysed: np.ndarray) -> dict[str, Any]:
    per_entry = {
        "entries": followed.at_risk,
        "outcomes": followed.event,
        "censored": followed.censored,
        "days": np.where(followed.at_risk, followed.day - followed.window.start_day + 1, 0),
        "possible_days": followed.at_risk
        * (followed.last_possible_day - followed.window.start_day + 1),
    }
    counts = {name: arms.count(values * analysed) for name, values in per_entry.items()}
    counts["subjects"] = arms.persons(followed.at_risk & analysed)
    counts["cases"] = arms.persons(followed.event & analysed)
    return {
        f"{arm}_{name}": int(count)
        for name, both in counts.items()
        for arm, count in zip(("target", "comparator"), both, strict=True)
    }


def with_simultaneous_intervals(fitted: list[FittedTask]) -> list[TaskResult]:
    """Of one outcome in one batch.

    An overall effect's intervals hold over the group's pairs. A subgroup's hold over the subgroups
    of its pair, and a term's over the terms.
    """
    families = defaultdict(list)
    for task in fitted:
        for place, row in enumerate(task.result.rows):
            within = None if row.is_overall else (row.target, row.comparator, bool(row.term))
            families[row.analysis, row.method, row.learner, within].append((task, place))
    for family in families.values():
        intervals = simultaneous_intervals([task.estimates[place] for task, place in family])
        for (task, place), interval in zip(family, intervals, strict=True):
            ends: dict[str, Any] = {name: float(end) for name, end in interval.items()}
            task.result.rows[place] = replace(task.result.rows[place], **ends)
    return [task.result for task in fitted]
