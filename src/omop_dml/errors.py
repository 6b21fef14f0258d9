"""Errors that the user can mend. Each message says what happened and what to do."""

import re

_URL_PASSWORD = re.compile(r"(:)(?!//|\s).*@")
_KEYWORD_PASSWORD = re.compile(r"((?:password|token)\s*=\s*)('[^']*'|\S+)", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """Blank the password of any connection string that found its way into `text`."""
    return _KEYWORD_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


class OmopDmlError(Exception):
    """The base of every error that this package raises on purpose."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class DefinitionError(OmopDmlError, ValueError):
    """A study or cohort definition cannot be read, or contradicts itself."""


class ConceptError(OmopDmlError):
    """A concept id or code does not fit this database's vocabulary."""


class DatabaseError(OmopDmlError):
    """The database cannot be reached, or lacks something that the job needs."""


class OutputError(OmopDmlError):
    """Results cannot be written where they were asked for."""


class BundleError(OmopDmlError):
    """A site's bundle cannot be read, or does not belong with the others."""


class DataError(OmopDmlError, ValueError):
    """Arrays or settings passed from Python are unusable."""
