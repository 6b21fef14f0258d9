"""The main job: read a study's data, fit its tasks, and put their results together."""

import logging
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from omop_dml.backends.base import Cdm
from omop_dml.extract.study import Progress, extract_study, no_progress
from omop_dml.extract.study_data import StudyData
from omop_dml.results.rows import every_task
from omop_dml.results.tables import Results
from omop_dml.spec.study import Study
from omop_dml.study import plan
from omop_dml.study.assembly import assemble
from omop_dml.study.checkpoint import Checkpoint
from omop_dml.study.executor import Executor, open_executor
from omop_dml.study.plan import Batch
from omop_dml.study.preparation import GroupCovariates
from omop_dml.study.task import TaskResult, fit_outcome, prepare_pair, with_simultaneous_intervals

log = logging.getLogger(__name__)
Folder = str | os.PathLike[str] | None


class _Piece(NamedTuple):
    """The tasks that are finished, and kept, together: their intervals hold together."""

    batch: Batch
    outcome: str


def run_study(
    cdm: Cdm,
    study: Study,
    *,
    n_jobs: int | None = -1,
    progress: Progress | None = None,
    checkpoint: Folder = None,
    scheduler: str | None = None,
) -> Results:
    """Estimate each comparison's effect on each outcome, in each analysis. It only reads.

    This is `extract_study` and then `fit_study`, which describes the options.
    """
    with open_executor(n_jobs, scheduler) as executor:  # first, in case the cluster is not there
        data = extract_study(cdm, study, n_jobs=n_jobs, progress=progress)
        return fit_on(executor, data, checkpoint, progress or no_progress)


def fit_study(
    data: StudyData,
    study: Study | None = None,
    *,
    n_jobs: int | None = -1,
    progress: Progress | None = None,
    checkpoint: Folder = None,
    scheduler: str | None = None,
) -> Results:
    """Fit the study that the data were read for, or a `study` that needs no other data.

    With a `checkpoint` folder, finished fits are kept there, and a later call on the same data goes
    on from them. With the address of a Dask `scheduler`, the fits run on its workers.
    """
    data = data if study is None else data.for_study(study)
    with open_executor(n_jobs, scheduler) as executor:
        return fit_on(executor, data, checkpoint, progress or no_progress)


def fit_on(executor: Executor, data: StudyData, folder: Folder, progress: Progress) -> Results:
    checkpoint = Checkpoint(None if folder is None else Path(folder), data, list[TaskResult])
    batches, outcomes = plan.batches(data), list(data.study.all_outcomes)
    names = {
        _Piece(batch, outcome): f"{i}-{j}"
        for i, batch in enumerate(batches)
        for j, outcome in enumerate(outcomes)
    }
    done = {piece: found for piece, name in names.items() if (found := checkpoint.load(name))}
    if done:
        resumed, total = sum(map(len, done.values())), len(every_task(data.study))
        log.warning(
            f"{resumed:,} of {total:,} tasks were finished by an earlier run on these data."
        )

    progress("Outcomes", len(done), len(names))
    waiting = [piece for piece in names if piece not in done]
    unfinished = list(dict.fromkeys(piece.batch for piece in waiting))
    shared = executor.share(data) if waiting else None
    for wave in plan.waves(unfinished, len(outcomes), executor.workers):
        pieces = [piece for piece in waiting if piece.batch in wave]
        for piece, results in zip(pieces, _fit_wave(executor, data, shared, pieces), strict=True):
            checkpoint.save(names[piece], results)
            done[piece] = results
            progress("Outcomes", len(done), len(names))
    return assemble(data, [result for results in done.values() for result in results])


def _fit_wave(
    executor: Executor, data: StudyData, shared: object, pieces: list[_Piece]
) -> Iterator[list[TaskResult]]:
    """`shared` stands for the data where the tasks run."""
    covariates = {
        batch: executor.share(
            GroupCovariates.of(batch.covariates(data, executor.local), batch.set_aside(data))
        )
        for batch in dict.fromkeys(piece.batch for piece in pieces)
    }
    of_events = (piece.batch for piece in pieces if piece.outcome not in data.cohorts.values)
    pairs = [
        (batch, pair) for batch in dict.fromkeys(of_events) for pair in batch.group.comparisons
    ]
    found = executor.map(prepare_pair, [(shared, b, covariates[b], pair) for b, pair in pairs])
    # Within a batch, a target has one comparator.
    prepared = {
        (b, pair.target): executor.share(one) for (b, pair), one in zip(pairs, found, strict=True)
    }

    jobs = [
        (shared, batch, covariates[batch], prepared.get((batch, pair.target)), pair, outcome)
        for batch, outcome in pieces
        for pair in batch.group.comparisons
    ]
    within = executor.within(len(jobs))
    fitted = executor.map(fit_outcome, [(*job, within) for job in jobs])
    for piece in pieces:
        of_pairs = islice(fitted, len(piece.batch.group.comparisons))
        yield with_simultaneous_intervals([task for tasks in of_pairs for task in tasks])
