"""Errors that the user can mend. Each message says what happened and what to do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

# In a URL, or in one that lacks its scheme. A drive's letter is no user.
_URL_PASSWORD = re.compile(r"(://[^/\s:]*:).*@|((?<!\b[A-Za-z]):(?!//)|:(?![/\\]))\S+@")
_KEYWORD_PASSWORD = re.compile(r"((?:password|token)\s*=\s*)('[^']*'|\S+)", re.IGNORECASE)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def without_passwords(text: str) -> str:
    """Blank the password of any connection string that found its way into `text`."""
    return _KEYWORD_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1\2***@", text))


def printable(text: str) -> str:
    """Without the characters that a terminal would obey, but for the ends of lines."""
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text.replace("\t", " "))


@dataclass(frozen=True)
class Place:
    """Where something stands in a user's file, and what messages and tables call it."""

    path: tuple[str | int, ...]  # keys, and positions in lists
    label: str

    @classmethod
    def at(cls, *path: str | int) -> Self:
        return cls(path, ".".join(part for part in path if isinstance(part, str)))

    @property
    def section(self) -> str | int | None:
        return self.path[0] if self.path else None

    def __str__(self) -> str:
        return self.label


class Problem(NamedTuple):
    place: Place
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place.label else self.text


class OmopDmlError(Exception):
    """The base of every error that this package raises on purpose."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(without_passwords(message)))


class DefinitionError(OmopDmlError, ValueError):
    """A study or cohort definition cannot be read, or contradicts itself."""


class ConceptError(OmopDmlError):
    """A concept id or code does not fit this database's vocabulary."""

    problems: tuple[Problem, ...] = ()  # if they have places in a user's file

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        error = cls("\n".join(map(str, problems)))
        error.problems = tuple(problems)
        return error


class DatabaseError(OmopDmlError):
    """The database cannot be reached, or lacks something that the job needs."""


class ReadAgain(DatabaseError):
    """What has been read may not be of one moment."""


class ClusterError(OmopDmlError):
    """The Dask cluster cannot be reached, or cannot do the work."""


class OutputError(OmopDmlError):
    """Results cannot be written where they were asked for."""


class BundleError(OmopDmlError):
    """A site's bundle cannot be read, or does not belong with the others."""


class DataError(OmopDmlError, ValueError):
    """Arrays or settings passed from Python are unusable."""
