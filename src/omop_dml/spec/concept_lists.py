"""Lists of concepts in CSV files: ATLAS's export of a concept set, and negative controls."""

import re
from itertools import chain, repeat
from typing import Any

from omop_dml.documents import ROWS, Document

# Headings, without case, spaces or marks. Where a file has several, the first here counts.
_IDS = ("conceptid", "outcomeconceptid", "concept", "outcomeid", "negativecontrol", "id")
_NAMES = ("conceptname", "outcomeconceptname", "outcomename", "cohortname", "name")
_FLAGS = {
    "descendants": ("descendants", "includedescendants"),
    "excluded": ("exclude", "excluded", "isexcluded"),
    "mapped": ("mapped", "includemapped"),
}
_YES, _NO = {"true", "yes", "y", "1"}, {"false", "no", "n", "0", ""}


def concept_set_items(document: Document) -> list[dict[str, Any]]:
    """A file without the flags, such as includedConcepts.csv, lists every concept itself."""
    rows, column = _rows_and_id_column(document)
    if len({row.get("conceptsetid") for row in rows}) > 1:
        raise document.error("it holds several concept sets. Export each on its own.")

    def flag(row: dict[str, str], headings: tuple[str, ...]) -> bool:
        text = next((row[name] for name in headings if name in row), "")
        if text.lower() not in _YES | _NO:
            raise document.error(
                f"{text!r} under {headings[0]} is neither true nor false. Mend it."
            )
        return text.lower() in _YES

    return [
        {"concept": row[column]} | {key: flag(row, names) for key, names in _FLAGS.items()}
        for row in rows
    ]


def named_controls(document: Document) -> dict[str, str]:
    """Each id with its name, which may be empty."""
    rows, column = _rows_and_id_column(document)
    if any(row.get("type", "").lower() == "exposure" for row in rows):
        raise document.error("it has controls of the type exposure. Keep only the outcomes.")
    items = zip(rows, concept_set_items(document), strict=True)
    return {
        row[column]: next((row[name] for name in _NAMES if name in row), "")
        for row, item in items
        if not item["excluded"]
    }


def _rows_and_id_column(document: Document) -> tuple[list[dict[str, str]], str]:
    cells = document.content[ROWS]
    if cells and cells[0][0].isdecimal() and not any(map(str.isdecimal, cells[0][1:])):
        cells = [["id", "name"], *cells]
    headings = ([re.sub(r"[\W_]", "", cell).lower() for cell in row] for row in cells)
    start, names = next(((k, h) for k, h in enumerate(headings, 1) if {*h} & {*_IDS}), (0, []))
    if not (names and cells[start:]):  # a title may stand above the headings
        raise document.error("it lists no concept. Give it a column concept_id, with ids under it.")
    rows = [dict(zip(names, chain(row, repeat("")), strict=False)) for row in cells[start:]]
    column = next(name for name in _IDS if name in names)
    if len(rows) > 2 and all(row[column] == str(k) for k, row in enumerate(rows, 1)):
        raise document.error(f"{column} only numbers the rows. Head the concepts' ids concept_id.")
    for text in (row[column] for row in rows):
        if not text.removesuffix(".0").isdecimal():
            raise document.error(f"{text!r} is not a concept id. Write each in full, in digits.")
    return [row | {column: row[column].removesuffix(".0")} for row in rows], column
