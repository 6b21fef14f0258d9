"""Threads that cannot change a result."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

from joblib import cpu_count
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
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Map]:
    """A `map` over whole tasks. BLAS gets one thread, as its sums depend on how many it has."""
    count = thread_count(n_jobs)
    with _native_pools().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(count)
        try:
            yield pool.map if count > 1 else map
        finally:
            pool.shutdown(cancel_futures=True)
