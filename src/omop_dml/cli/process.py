"""Signals and limits of the process."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from omop_dml.errors import OmopDmlError

MIN_ADDRESS_SPACE = 2_500_000  # kB, as ulimit counts


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """`kill` and a closed terminal act as Ctrl-C does, which cancels a query and removes what was
    half written. Under nohup, a closed terminal is still ignored.
    """

    def stop(*_: Any) -> None:
        for number in before:  # a hang-up comes twice, and the second would cut the tidying short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    numbers = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGQUIT"))
    heeded = [n for n in numbers if n and signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def require_address_space() -> None:
    """With less, the numerical libraries abort as they load, or try again for ever."""
    with suppress(ImportError):
        import resource

        for option, kind in ("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA):
            if 0 <= (limit := resource.getrlimit(kind)[0] // 1024) < MIN_ADDRESS_SPACE:
                raise OmopDmlError(
                    f"ulimit {option} allows {limit:,} kB of memory, which is too little for the "
                    f"numerical libraries. Raise it to {MIN_ADDRESS_SPACE:,} or more."
                )
