"""Plasmode simulation on a study's cohorts, or on arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.documents import from_keywords
from omop_dml.errors import DataError, DefinitionError
from omop_dml.extract.study import Progress, extract_study, no_progress
from omop_dml.extract.study_data import StudyData
from omop_dml.extract.study_population import Arms, StudyPopulation
from omop_dml.notes import log_notes
from omop_dml.results.comparison import chosen
from omop_dml.results.rows import columns_of
from omop_dml.results.tables import frame_of
from omop_dml.simulation.checkpoint import Checkpoint
from omop_dml.simulation.replicate import ReplicateRow, World, replicate
from omop_dml.simulation.summary import PlasmodeResults, summarise
from omop_dml.spec.analysis import MAIN, ExposureGroup
from omop_dml.spec.base import suggestion
from omop_dml.spec.estimation import Estimation
from omop_dml.spec.plasmode import PlasmodeSettings
from omop_dml.spec.study import Study
from omop_dml.stats.design import arrays
from omop_dml.stats.design.matrices import as_sparse, canonical_order, fingerprints
from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.methods import METHODS
from omop_dml.stats.sample import require_both_arms
from omop_dml.study.executor import Executor, open_executor
from omop_dml.study.plan import Batch
from omop_dml.study.preparation import require_comparable, tidied
from omop_dml.study.run import Folder

DEFAULT_RISK = 0.1


def run_plasmode(
    cdm: Cdm | StudyData,
    study: Study,
    *,
    analysis: str | None = None,
    n_jobs: int | None = -1,
    checkpoint: Folder = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> PlasmodeResults:
    """Try an analysis's methods on its own cohorts, with invented outcomes. It only reads.

    The `analysis` is by default the study's first, and `settings` are the fields of
    `PlasmodeSettings`. The other options are those of `fit_study`.
    """
    analysis = chosen("analysis", analysis, study.analysis_names)
    own, notes = study.analysis(analysis), []
    inherited = own.model_dump(include=set(Estimation.model_fields))
    of_risks = [name for name in own.methods if not METHODS[name].needs_times]
    inherited["methods"] = of_risks or own.methods
    if "methods" not in settings and 0 < len(of_risks) < len(own.methods):
        notes.append("The invented outcomes have no days, so hazard ratios were left out.")
    checked = _settings(inherited | settings, study.targets)
    with open_executor(n_jobs, scheduler, follow_joblib=True) as executor:
        if isinstance(cdm, StudyData):
            data = cdm.for_study(study)
        else:
            data = extract_study(cdm, study, n_jobs=n_jobs, progress=progress)
        worlds = list(_worlds(executor, data, analysis, checked, notes))
        log_notes(notes)
        found = _simulate(executor, worlds, checked, checkpoint, progress or no_progress)
    return _results(checked, found, analysis, (*data.notes, *notes))


def plasmode(
    X: Any,
    treatment: Any,
    *,
    n_jobs: int | None = -1,
    checkpoint: Folder = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> PlasmodeResults:
    """As `run_plasmode`, for one comparison that is already a matrix and a 0/1 vector."""
    checked, matrix = _settings(settings, ["target"]), as_sparse(X)
    t = arrays.binary(treatment, "treatment", matrix.shape[0])
    require_both_arms(t)
    _require_persons(checked, len(t))
    order = canonical_order(fingerprints(matrix), t)
    with open_executor(n_jobs, scheduler, follow_joblib=True) as executor:
        world = World.of(("target", "comparator"), matrix[order], t[order], checked, DEFAULT_RISK)
        found = _simulate(executor, [world], checked, checkpoint, progress or no_progress)
    return _results(checked, found, MAIN, ())


def _results(
    settings: PlasmodeSettings, replicates: pd.DataFrame, analysis: str, notes: tuple[str, ...]
) -> PlasmodeResults:
    summary, replicates = (
        rows.assign(analysis=analysis) for rows in (summarise(replicates), replicates)
    )
    return PlasmodeResults(settings, summary, replicates, notes)


def _worlds(
    executor: Executor, data: StudyData, analysis: str, settings: PlasmodeSettings, notes: list[str]
) -> Iterator[World]:
    """It adds a note for each pair that cannot be compared."""
    for group in data.study.groups:
        batch = Batch(group, (analysis,))
        population = batch.population(data)
        _require_persons(settings, len(population), group)
        matrix, covariates = batch.covariates(data, executor.local)
        for arms in population.comparisons():
            own, keep = tidied(matrix, arms)
            try:
                require_comparable(own, covariates.iloc[keep], arms)
            except NotEstimable as reason:
                notes.append(
                    f"{group.listed or arms.pair.target} was not simulated: {reason.detail}."
                )
                continue
            names, risk = (arms.pair.target, arms.pair.comparator), _observed_risk(population, arms)
            yield World.of(names, own, arms.treatment, settings, risk, len(population))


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


def _require_persons(
    settings: PlasmodeSettings, available: int, group: ExposureGroup | None = None
) -> None:
    largest = max(settings.persons, default=available)
    cohort = f"the cohort of {group.listed}" if group and group.listed else "the cohort"
    if largest > available:
        raise DataError(f"persons: {cohort} has {available:,}, and not {largest:,}. Ask for fewer.")
    if settings.observed_treatment and largest > available / 2:
        raise DataError(
            f"With the observed treatment, samples of most of {cohort} all repeat its chance "
            f"imbalance, which then looks like bias. Ask for at most {available // 2:,} persons."
        )


def _observed_risk(population: StudyPopulation, arms: Arms) -> float:
    """That of the first yes/no outcome among the comparator's users, to two digits."""
    for name, outcome in population.cohorts.study.outcomes.items():
        if not outcome.value:
            followed = population.followed(arms, name)
            events, persons = arms.count(followed.event)[1], arms.count(followed.at_risk)[1]
            if 0 < (risk := float(f"{events / max(persons, 1):.2g}")) < 1:
                return risk
    return DEFAULT_RISK


def _simulate(
    executor: Executor,
    worlds: list[World],
    settings: PlasmodeSettings,
    folder: Folder,
    progress: Progress,
) -> pd.DataFrame:
    """`persons` counts all the new users of a group, so each of its pairs gets its part of them."""
    checkpoint, tasks = Checkpoint(None if folder is None else Path(folder), worlds, settings), {}
    for number, world in enumerate(worlds):
        shared = executor.share(world)
        for persons in settings.persons or [world.group_size]:
            size = max(round(len(world.treatment) * persons / world.group_size), 1)
            for repetition in range(settings.repetitions):
                tasks[number, persons, repetition] = shared, settings, persons, size, repetition
    waiting = [key for key in tasks if key not in checkpoint.done]
    done = len(tasks) - len(waiting)
    progress("Repetitions", done, len(tasks))
    finished = executor.map(replicate, [tasks[key] for key in waiting])
    for key, rows in zip(waiting, finished, strict=True):
        checkpoint.add({key: rows})
        progress("Repetitions", done := done + 1, len(tasks))
    return frame_of(
        [row for key in tasks for row in checkpoint.done[key]], columns_of(ReplicateRow)
    )
