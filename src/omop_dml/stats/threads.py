"""Threads that cannot change a result."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from omop_dml.errors import DataError

Map = Callable[..., Iterable[Any]]
_native_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: None is one, -1 is every core, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise DataError(f"n_jobs must be a number of threads, or -1 for all cores; got {n_jobs!r}.")
    if n_jobs > 0:
        return n_jobs
    from joblib import cpu_count  # it knows of containers' quotas, and is slow to import

    return max(cpu_count() + 1 + n_jobs, 1)


class _OneBlasThread:
    """BLAS's sums depend on how many threads it has. The limit is the whole process's, so it is
    lifted only when the last of several tasks has finished.
    """

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _native_pools().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Map]:
    """A `map` over whole tasks."""
    count = thread_count(n_jobs)
    with one_blas_thread:
        pool = ThreadPoolExecutor(count)
        try:
            yield pool.map if count > 1 else map
        finally:
            pool.shutdown(cancel_futures=True)
