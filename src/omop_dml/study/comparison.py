"""Estimating every outcome of every comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import islice, product
from typing import Any

import numpy as np

from omop_dml.extract.blocks import Block
from omop_dml.extract.population import Followed
from omop_dml.stats.diagnostics.balance import Scales
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimators.simultaneous import simultaneous_intervals
from omop_dml.stats.methods import METHODS
from omop_dml.stats.sample import require_both_arms
from omop_dml.stats.threads import Map
from omop_dml.study.diagnostic_tables import DiagnosticTables, Part
from omop_dml.study.estimation import Analyses
from omop_dml.study.preparation import Prepared, prepare, with_baseline
from omop_dml.study.samples import Samples
from omop_dml.study.selection import Arms, Selection
from omop_dml.study.sparse_counts import few_events

Row = dict[str, Any]
Estimated = list[tuple[Row, Estimate]]


def estimate_outcomes(
    selection: Selection,
    covariates: Block,
    covariates_without: Callable[[Iterable[int]], Block],
    apply: Map,
) -> Iterator[tuple[list[Row], list[Part]]]:
    """Each outcome's rows and evidence, for all comparisons. None depends on another outcome."""
    study, comparisons = selection.study, list(selection.comparisons())
    shared: dict[str, Prepared] = {}
    if len(selection.values) < len(selection.outcomes):
        scales = Scales(covariates.matrix)
        prepared = apply(lambda arms: prepare(study, arms, covariates, scales), comparisons)
        shared.update(zip(study.targets, prepared, strict=True))
    tasks = list(product(selection.outcomes, comparisons))

    def one(task: tuple[str, Arms]) -> tuple[Estimated, list[Part]]:
        outcome, arms = task
        followed = selection.followed(arms, outcome)
        if values := selection.values.get(outcome):
            prepared = prepare(study, arms, with_baseline(covariates, values.baseline, outcome))
        elif (followed.event & (followed.day <= 0)).any():
            # Events on the index day are counted, and would be in the lookback too.
            prepared = prepare(study, arms, covariates_without(selection.outcomes[outcome].ids))
        else:
            prepared = shared[arms.target]
        return _estimate(selection, arms, outcome, followed, prepared, within_task)

    # For a lone task, the threads are better spent on its nuisance models.
    between_tasks, within_task = (apply, map) if len(tasks) > 1 else (map, apply)
    finished = iter(between_tasks(one, tasks))
    for _ in selection.outcomes:
        estimated, parts = zip(*islice(finished, len(comparisons)), strict=True)
        rows = _with_simultaneous_intervals(selection, comparisons, estimated)
        yield rows, [part for own in parts for part in own]


def _estimate(
    selection: Selection,
    arms: Arms,
    outcome: str,
    followed: Followed,
    prepared: Prepared,
    apply: Map,
) -> tuple[Estimated, list[Part]]:
    study, values = selection.study, selection.values.get(outcome)
    is_control = outcome not in study.outcomes
    subgroups = {} if is_control else selection.subgroups(arms)
    modifiers = {} if is_control else selection.modifiers(arms)
    analyses, samples = Analyses(study, values is None, subgroups, modifiers), None
    try:
        require_both_arms(arms.treatment[followed.at_risk])
        if isinstance(prepared.fitters, NotEstimable):
            raise prepared.fitters
        fitter = prepared.fitters[study.learners[0]][0]
        samples = Samples(selection, arms, outcome, followed, fitter)
        found = analyses.run(samples.of, prepared.fitters, apply)
    except NotEstimable as reason:
        found = analyses.failed(reason)

    about = {"target": arms.target, "comparator": study.reference, "outcome": outcome}
    evidence = DiagnosticTables(study.diagnostics, arms, followed.at_risk, prepared)
    common = about | {
        "covariates": len(prepared.kept),
        "negative_control": is_control,
        "unit": values.unit if values else "",
    }
    rows = []
    for method, learner, e in found:
        analysed = subgroups.get(e.subgroup, followed.at_risk)
        if samples and e.effect.ok:
            left_out = analysed & samples.left_out(METHODS[method].view)
            e = _with_caveats(e, left_out, not is_control and samples.misleads(METHODS[method]))
        if e.rows is not None:
            analysed = e.rows
        row = common | {"method": method, "learner": learner, "subgroup": e.subgroup}
        row |= {"term": e.term} | _counts(arms, followed, analysed, study.follow_up.start_day)
        row |= asdict(e.effect) | ({} if e.subgroup or e.term else evidence.of(method, learner, e))
        rows.append((row, Estimate(e.effect, e.influence)))
    parts = [] if is_control else evidence.parts(found, samples)
    if samples and samples.times:
        parts += few_events(study, [row for row, _ in rows], samples, evidence)
    return rows, [(name, part.assign(**about)) for name, part in parts]


def _with_caveats(estimate: Estimate, left_out: np.ndarray, ignores_dropout: bool) -> Estimate:
    details, population = [estimate.effect.detail], estimate.effect.population
    if ignores_dropout:
        details.append("dropout goes with the covariates here, which only hazard_dml allows for")
    if left_out.any():
        details.append(f"{left_out.sum():,} who could hardly reach the horizon were left out")
        population += ", followable"
        if estimate.rows is not None:  # like the censored, they stay in the counts
            estimate = replace(estimate, rows=estimate.rows | left_out)
    return estimate.changed(detail="; ".join(filter(None, details)), population=population)


def _with_simultaneous_intervals(
    selection: Selection, comparisons: list[Arms], results: Iterable[Estimated]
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
