"""The command line."""

import atexit
import gc
import io
import logging
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from omop_dml.cli import commands
from omop_dml.cli.parser import make_parser
from omop_dml.cli.process import require_address_space, stopping_cleanly
from omop_dml.errors import OmopDmlError, printable, without_passwords
from omop_dml.notes import NOTES_FILE, as_text, condensed


def start() -> int:
    """In a process of its own, where looking for garbage among the libraries takes a second."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.pop("MPLBACKEND", None)  # a notebook's, which this environment may lack
    notes = _Notes()
    logger = logging.getLogger("omop_dml")
    logger.addHandler(notes)
    try:
        require_address_space()
        with stopping_cleanly():
            arguments.command(arguments)
    except BrokenPipeError:  # as when piped into head
        return 1
    except (OmopDmlError, OSError) as error:
        return _stopped(str(error), 2)
    except MemoryError:
        return _stopped("Memory ran out. Free some, or try fewer threads, as with --jobs 1.", 2)
    except KeyboardInterrupt:
        return _stopped("interrupted.", 130)
    finally:
        logger.removeHandler(notes)
    _show_notes(list(dict.fromkeys(notes.messages)), arguments)
    return 0


def _stopped(reason: str, code: int) -> int:
    with suppress(OSError):  # the terminal may be gone
        print(f"omop-dml: {printable(without_passwords(reason))}", file=sys.stderr)
    return code


def _show_notes(notes: list[str], arguments: Namespace) -> None:
    where = ""
    if arguments.command is commands.run:
        where = str(arguments.out / NOTES_FILE)
    elif len(condensed(notes)) < len(notes):
        handle, where = tempfile.mkstemp(".txt", "omop-dml-notes-")
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(as_text(notes))
    stream = sys.stdout if arguments.command is commands.check else sys.stderr
    for note in condensed(notes, where):
        print(f"Note: {printable(note)}", file=stream)


class _Notes(logging.Handler):
    """Held back until the end, where they are seen, and where an error stands alone."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages += getattr(record, "notes", [record.getMessage()])
