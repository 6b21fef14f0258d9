"""Running tasks on a Dask cluster."""

import secrets
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from omop_dml import __version__
from omop_dml.errors import ClusterError
from omop_dml.stats.threads import Map
from omop_dml.study.executor import Executor, Result, Tasks, in_worker

try:
    from distributed import Client, KilledWorker
except ImportError:
    raise ClusterError(
        "A Dask cluster needs an optional extra. In the project's folder, run: "
        "pip install '.[dask]'"
    ) from None

TIMEOUT = 10  # seconds, to reach the scheduler
WORKER_TIMEOUT = 120  # and for its first worker to start
TASKS_PER_THREAD = 4  # that wait on the cluster. More would pile their results up there


class _Cluster(Executor):
    def __init__(self, local: Map, client: Any) -> None:
        super().__init__(local, sum(client.nthreads().values()))
        self._client = client

    def share(self, value: Any) -> Any:
        [sent] = self._client.scatter([value], broadcast=True, hash=False)
        return sent

    def map(self, function: Callable[..., Result], tasks: Tasks) -> Iterator[Result]:
        running: deque[Any] = deque()
        for arguments in tasks:
            key = f"omop-dml-{secrets.token_hex(8)}"
            running.append(self._client.submit(in_worker, function, *arguments, key=key))
            if len(running) > TASKS_PER_THREAD * self.workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def within(self, n_tasks: int) -> Map:
        return map


@contextmanager
def open_cluster(local: Map, address: str) -> Iterator[Executor]:
    """Closing it takes the data off the workers."""
    try:
        client = Client(address, timeout=TIMEOUT, set_as_default=False, name="omop-dml")
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address!r}: {error}. Check the address, which is "
            "written like tcp://host:8786."
        ) from None
    try:
        _require_workers(client)
        yield _Cluster(local, client)
    except (CancelledError, KilledWorker, ConnectionError, TimeoutError) as error:
        raise ClusterError(
            f"The cluster lost a worker or its scheduler ({type(error).__name__}). See the "
            "workers' logs and memory, then run again: finished fits are kept."
        ) from None
    finally:
        client.close()


def _require_workers(client: Any) -> None:
    """Another release could give other numbers."""
    try:
        client.wait_for_workers(1, WORKER_TIMEOUT)
    except TimeoutError:
        raise ClusterError(
            "The Dask scheduler has no worker. Start some, then run again."
        ) from None

    def installed() -> str:  # within this function, so that it is sent as code and not as a name
        try:
            import omop_dml
        except ImportError:
            return "none"
        return omop_dml.__version__

    if others := set(client.run(installed).values()) - {__version__}:
        raise ClusterError(
            f"Every worker needs omop-dml {__version__}, and some have "
            f"{', '.join(sorted(others))}. Install it there, and restart them."
        )
