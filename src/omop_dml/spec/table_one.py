"""The rows of Table 1: OHDSI's standard ones, or a user's."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from omop_dml.documents import ROWS, TABLE_SUFFIXES, Document
from omop_dml.errors import DefinitionError
from omop_dml.spec.covariates import ANALYSIS_IDS, covariate_analysis_id

Rows = str | os.PathLike[str] | Iterable[int] | None
COMMONEST, MAX_ID_DIGITS = 6, 18  # the first is of each kind of record
_IDS = ("covariateid", "analysisid")  # headings, without case, marks or a plural


class Section(NamedTuple):
    title: str
    analyses: tuple[int, ...] = ()  # all the covariates of these
    ids: tuple[int, ...] = ()


def _groups(title: str, analyses: tuple[int, ...], concepts: str) -> Section:
    ids = (int(concept) * ANALYSIS_IDS + k for concept in concepts.split() for k in analyses)
    return Section(title, ids=tuple(ids))


# The concepts are those of FeatureExtraction's Table1Specs.csv. They are groups, so only rolled-up
# covariates stand for them: those of the last year, or of all history.
_CONDITIONS, _DRUGS = (210, 209), (410, 409)
STANDARD = (
    Section("Demographics", (1, 2, 3, 4, 5)),
    Section("Scores and values", (0, 901, 902, 903, 904, 926)),  # an outcome's baseline value has 0
    _groups(
        "Medical history",
        _CONDITIONS,
        """4006969 438409 4212540 255573 201606 4182210 440383 201820 318800 192671 439727 432867
        316866 4104000 433736 80180 255848 140168 4030518 80809 435783 4279309 81893 81902 197494
        4134440""",
    ),
    _groups(
        "Cardiovascular disease",
        _CONDITIONS,
        "313217 381591 317576 321588 316139 4185932 321052 440417 444247",
    ),
    _groups(
        "Neoplasms",
        _CONDITIONS,
        "4044013 432571 40481902 443392 4112853 4180790 443388 197508 200962",
    ),
    _groups(
        "Medication",
        _DRUGS,
        """21601782 21602796 21604686 21604389 21603932 21601387 21602028 21600960 21601664 21601744
        21601461 21600046 21603248 21600712 21603890 21601853 21604254 21604489 21604752""",
    ),
)


def is_standard(ids: Any) -> Any:
    """Of a Series of covariate ids."""
    listed = ids.isin([k for section in STANDARD for k in section.ids])
    kinds = [k for section in STANDARD for k in section.analyses]
    return (listed | covariate_analysis_id(ids).isin(kinds)).to_numpy()


def sections_of(rows: Rows) -> tuple[Section, ...]:
    """From covariates' ids, or from a file like FeatureExtraction's."""
    if rows is None or (isinstance(rows, str) and rows == "standard"):
        return STANDARD
    if not isinstance(rows, str | os.PathLike):
        return (Section("Chosen characteristics", ids=tuple(map(int, rows))),)
    if Path(rows).suffix.lower() not in TABLE_SUFFIXES:
        raise DefinitionError(f"{rows} is not a CSV file. Save the rows of Table 1 as one.")
    document = Document(Path(rows))
    cells = document.content[ROWS]
    headings = ([re.sub(r"[\W_]", "", x).lower().removesuffix("s") for x in row] for row in cells)
    start, names = next(((k, h) for k, h in enumerate(headings, 1) if {*h} & {*_IDS}), (0, []))
    if not (names and (lines := cells[start:])):  # a title may stand above the headings
        raise document.error("it lists no rows. Give it the columns label and covariateIds.")
    if any(any(line[len(names) :]) for line in lines):
        raise document.error("a row has more cells than headings. Put a list of ids in quotes.")
    sections: dict[str, Section] = {}
    for row in (dict(zip(names, line, strict=False)) for line in lines):
        ids, analyses = (_ids(row.get(key, ""), document) for key in _IDS)
        title = row.get("label") or "Chosen characteristics"
        _, earlier_analyses, earlier_ids = sections.get(title, Section(title))
        analyses = () if ids else analyses
        sections[title] = Section(title, earlier_analyses + analyses, earlier_ids + ids)
    return tuple(sections.values())


def _ids(cell: str, document: Document) -> tuple[int, ...]:
    words = [word.removesuffix(".0") for word in re.findall(r"[^,;\s]+", cell) if word != "NA"]
    for word in words:
        if not (word.isdecimal() and len(word) <= MAX_ID_DIGITS):
            raise document.error(f"{word!r:.40} is not an id. Write each in full, in digits.")
    return tuple(map(int, words))
