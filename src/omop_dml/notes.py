"""What a run has to say, in few enough lines to be read."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable

from omop_dml.errors import printable

log = logging.getLogger(__name__)
MAX_OF_A_KIND, MAX_KINDS = 5, 50
NOTES_FILE = "omop-dml-notes.txt"
# What differs between notes of one kind: the place, names, and words with a digit in them.
_PARTICULARS = re.compile(r"^.*?: |\((?:[^()]|\([^()]*\))*\)|'[^']*'|[^\s\d]*\d\S*|\b(and|more)\b")


def condensed(notes: Iterable[str], where: str = "") -> list[str]:
    """Many of one kind become one line. `where` says where they all are."""
    kinds = defaultdict(list)
    for note in dict.fromkeys(notes):
        kinds[re.sub(r"\W+", " ", _PARTICULARS.sub("", note)).strip()].append(note)
    place = f", in {where}" if where else ""
    lines = []
    for own in list(kinds.values())[:MAX_KINDS]:
        more = f"{own[0]} There are {len(own) - 1:,} more like this{place}."
        lines += own if len(own) <= MAX_OF_A_KIND else [more]
    if rest := sum(map(len, list(kinds.values())[MAX_KINDS:])):
        lines.append(f"There are {rest:,} further notes{place}.")
    return lines


def as_text(notes: Iterable[str]) -> str:
    return "".join(f"{printable(note)}\n" for note in notes)


def log_notes(notes: Iterable[str]) -> None:
    """The first record also has them all, as `notes`."""
    every = list(notes)
    for k, line in enumerate(condensed(every)):
        log.warning(printable(line), extra={"notes": [] if k else every})
