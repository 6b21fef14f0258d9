"""Plasmode simulation on a study's cohorts, or on arrays."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs

from omop_dml.backends.base import Cdm
from omop_dml.documents import from_keywords
from omop_dml.errors import DataError, DefinitionError
from omop_dml.simulation.checkpoint import Checkpoint
from omop_dml.simulation.replicate import World, replicate
from omop_dml.simulation.summary import REPLICATE, PlasmodeResults, summarise
from omop_dml.spec.base import suggestion
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.plasmode import PlasmodeSettings
from omop_dml.spec.study import Study
from omop_dml.stats.design import arrays
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.methods import METHODS
from omop_dml.stats.sample import require_both_arms
from omop_dml.stats.threads import threads
from omop_dml.study.preparation import require_comparable, tidied
from omop_dml.study.run import Progress, read_covariates
from omop_dml.study.selection import Arms, Selection

DEFAULT_RISK = 0.1
TASKS_PER_WORKER = 4  # between two checkpoints
Folder = str | os.PathLike[str] | None


def run_plasmode(
    cdm: Cdm,
    study: Study,
    *,
    n_jobs: int | None = -1,
    checkpoint: Folder = None,
    progress: Progress | None = None,
    **settings: Any,
) -> PlasmodeResults:
    """Try the study's methods on its own cohorts, with invented outcomes. Only reads.

    `settings` are the fields of `PlasmodeSettings`. With a `checkpoint` folder, a second call
    goes on where the first one stopped.
    """
    inherited = study.model_dump(include=set(Estimation.model_fields))
    of_risks = [name for name in study.methods if not METHODS[name].needs_times]
    inherited["methods"] = of_risks or study.methods
    chosen = _settings(inherited | settings, study.targets)
    report = progress or (lambda stage, done, total: None)
    report("Cohorts", 0, 1)
    selection = Selection(cdm, study)
    if "methods" not in settings and len(of_risks) < len(study.methods):
        selection.note("The invented outcomes have no days, so hazard ratios were left out.")
    _require_persons(chosen, len(selection.users.rows))
    matrix, covariates = read_covariates(cdm, selection)([])
    worlds = []
    with threads(n_jobs):
        for arms in selection.comparisons():
            own, keep = tidied(matrix, arms)
            try:
                require_comparable(own, covariates.iloc[keep], arms, study.reference)
            except NotEstimable as reason:
                selection.note(f"{arms.target} was not simulated: {reason.detail}.")
                continue
            names, risk = (arms.target, study.reference), _observed_risk(selection, arms)
            worlds.append(World.of(names, own, arms.treatment, chosen, risk))
        report("Cohorts", 1, 1)
        found = _simulate(worlds, len(selection.users.rows), chosen, n_jobs, checkpoint, report)
    return PlasmodeResults(chosen, summarise(found), found, tuple(selection.notes))


def plasmode(
    X: Any,
    treatment: Any,
    *,
    n_jobs: int | None = -1,
    checkpoint: Folder = None,
    progress: Progress | None = None,
    **settings: Any,
) -> PlasmodeResults:
    """As `run_plasmode`, for one comparison that is already a matrix and a 0/1 vector."""
    chosen, matrix = _settings(settings, ["target"]), as_sparse(X)
    t = arrays.binary(treatment, "treatment", matrix.shape[0])
    require_both_arms(t)
    _require_persons(chosen, len(t))
    order, report = (
        canonical_order(fingerprints(matrix), t),
        progress or (lambda stage, done, total: None),
    )
    with threads(n_jobs):
        world = World.of(("target", "comparator"), matrix[order], t[order], chosen, DEFAULT_RISK)
        found = _simulate([world], len(t), chosen, n_jobs, checkpoint, report)
    return PlasmodeResults(chosen, summarise(found), found, ())


def _settings(given: dict[str, Any], targets: Sequence[str]) -> PlasmodeSettings:
    settings = from_keywords(PlasmodeSettings, given)
    for name in (name for name in settings.methods if METHODS[name].needs_times):
        raise DefinitionError(
            f"methods: the invented outcomes have no days, which {name} needs. Try offset_dml or "
            "iptw, which adjust in the same ways."
        )
    for name in settings.effect_of.keys() - targets:
        raise DefinitionError(f"effect: {name!r} is not a target. {suggestion(name, targets)}")
    return settings


def _require_persons(settings: PlasmodeSettings, available: int) -> None:
    largest = max(settings.persons, default=available)
    if largest > available:
        raise DataError(
            f"persons: the cohort has {available:,}, and not {largest:,}. Ask for fewer."
        )
    if settings.observed_treatment and largest > available / 2:
        raise DataError(
            "With the observed treatment, samples of most of the cohort all repeat its chance "
            f"imbalance, which then looks like bias. Ask for at most {available // 2:,} persons."
        )


def _observed_risk(selection: Selection, arms: Arms) -> float:
    """That of the first yes/no outcome among the comparator's users, to two digits."""
    for outcome in (name for name in selection.study.outcomes if name not in selection.values):
        followed = selection.followed(arms, outcome)
        events, persons = arms.count(followed.event)[1], arms.count(followed.at_risk)[1]
        if 0 < (risk := float(f"{events / max(persons, 1):.2g}")) < 1:
            return risk
    return DEFAULT_RISK


def _simulate(
    worlds: list[World],
    available: int,
    settings: PlasmodeSettings,
    n_jobs: int | None,
    folder: Folder,
    report: Progress,
) -> pd.DataFrame:
    """`persons` counts all the study's new users, so each comparison gets its part of them."""
    tasks = {
        (world.target, persons, k): (
            world,
            max(round(len(world.treatment) * persons / available), 1),
        )
        for world in worlds
        for persons in settings.persons or [available]
        for k in range(settings.repetitions)
    }
    checkpoint = Checkpoint(None if folder is None else Path(folder), worlds, available, settings)
    waiting = [key for key in tasks if key not in checkpoint.done]
    # In batches, since not every joblib backend can hand results back one by one.
    with Parallel(n_jobs, prefer="threads") as parallel:
        step = TASKS_PER_WORKER * effective_n_jobs(n_jobs)
        for start in range(0, len(waiting), step):
            report("Repetitions", len(tasks) - len(waiting) + start, len(tasks))
            batch = waiting[start : start + step]
            found = parallel(
                delayed(replicate)(tasks[key][0], settings, key[1], tasks[key][1], key[2])
                for key in batch
            )
            checkpoint.add(dict(zip(batch, found, strict=True)))
    report("Repetitions", len(tasks), len(tasks))
    rows = [row for key in tasks for row in checkpoint.done[key]]
    numbers = dict.fromkeys(["estimate", "se", "truth"], np.float64)
    return pd.DataFrame(rows, columns=REPLICATE).astype(numbers)
