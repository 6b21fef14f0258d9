"""Where a study's fits and a simulation's repetitions run: on threads, or on a cluster.

A task is a module's function and its arguments. Its result does not depend on where it ran.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from omop_dml.stats.threads import Map, one_blas_thread, thread_count, threads

Result = TypeVar("Result")
Tasks = Sequence[tuple[Any, ...]]  # each one's arguments
TASKS_PER_WORKER = 4  # that are given out at once, where results come back only in batches


class Executor:
    """On this machine's threads. It is also the base of the others."""

    def __init__(self, local: Map, workers: int) -> None:
        self.local = local  # a `map` for the work that stays in this process
        self.workers = workers

    def share(self, value: Any) -> Any:
        """What to pass to tasks in place of a large value, so that it is sent only once."""
        return value

    def map(self, function: Callable[..., Result], tasks: Tasks) -> Iterator[Result]:
        """The results in order, each as soon as it and those before it are done."""
        apply = self.local if len(tasks) > 1 else map
        return iter(apply(lambda arguments: function(*arguments), tasks))

    def within(self, n_tasks: int) -> Map:
        """The `map` that each of so many tasks may use. A lone one gets all the threads."""
        return self.local if n_tasks == 1 else map


class _Joblib(Executor):
    """On the backend that the caller has chosen with `joblib.parallel_config`."""

    def __init__(self, local: Map, parallel: Any) -> None:
        from joblib import effective_n_jobs

        super().__init__(local, effective_n_jobs(parallel.n_jobs))
        self._parallel = parallel

    def map(self, function: Callable[..., Result], tasks: Tasks) -> Iterator[Result]:
        from joblib import delayed

        task, step = delayed(partial(in_worker, function)), TASKS_PER_WORKER * self.workers
        for start in range(0, len(tasks), step):
            yield from self._parallel(task(*arguments) for arguments in tasks[start : start + step])

    def within(self, n_tasks: int) -> Map:
        return map


def in_worker(function: Callable[..., Result], *arguments: Any) -> Result:
    with one_blas_thread:
        return function(*arguments)


@contextmanager
def open_executor(
    n_jobs: int | None, scheduler: str | None = None, *, follow_joblib: bool = False
) -> Iterator[Executor]:
    """`scheduler` is the address of a Dask cluster's. `n_jobs` limits this machine's threads."""
    with threads(n_jobs) as local:
        if scheduler is not None:
            from omop_dml.study.cluster import open_cluster

            with open_cluster(local, scheduler) as cluster:
                yield cluster
        elif follow_joblib and _joblib_is_configured():
            from joblib import Parallel

            with Parallel(n_jobs, prefer="threads") as parallel:
                yield _Joblib(local, parallel)
        else:
            yield Executor(local, thread_count(n_jobs))


def _joblib_is_configured() -> bool:
    from joblib.parallel import get_active_backend

    backend, _ = get_active_backend(prefer="threads")
    return not getattr(backend, "uses_threads", False)
