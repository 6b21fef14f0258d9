"""The command line."""

import atexit
import gc
import io
import logging
import signal
import sys
from collections.abc import Sequence

from omop_dml.cli import commands
from omop_dml.cli.parser import make_parser
from omop_dml.errors import OmopDmlError, without_passwords


def start() -> int:
    """In a process of its own, where looking for garbage among the libraries takes a second."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    notes = _Notes()
    logger = logging.getLogger("omop_dml")
    logger.addHandler(notes)
    # So that `kill` also cancels a query, and removes what was half written.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.command(arguments)
    except BrokenPipeError:  # as when piped into head
        return 1
    except (OmopDmlError, OSError) as error:
        print(f"omop-dml: {without_passwords(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("omop-dml: interrupted.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
        logger.removeHandler(notes)
    for note in notes.messages:
        print(
            f"Note: {note}",
            file=sys.stderr if arguments.command is not commands.check else sys.stdout,
        )
    return 0


class _Notes(logging.Handler):
    """Held back until the end, where they are seen, and where an error stands alone."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
