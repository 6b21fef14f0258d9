"""Tables as CSV files that a spreadsheet can open safely, and that read back exactly."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"^(?=\s*[=+\-@]|['\t\r])")
_FIGURE = re.compile(r"[+-]\d+(\.\d+)?%?")


def write_csv(
    frame: pd.DataFrame, path: Path, missing: str = "", for_spreadsheets: bool = False
) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text.

    A file `for_spreadsheets` has the mark by which Excel knows UTF-8, and its signed figures as
    they are.
    """
    cell = _figure_or_cell if for_spreadsheets else _cell
    columns = [_by_value(values, cell, missing) for _, values in frame.items()]
    with path.open("w", encoding="utf-8-sig" if for_spreadsheets else "utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, frame.columns))
        writer.writerows(zip(*columns, strict=True))


def read_csv(source: Path | IO[bytes], columns: dict[str, Any]) -> pd.DataFrame:
    """With the types given, or an outcome named NA or 007 would not come back as it went."""
    gaps = {name: [""] for name, kind in columns.items() if kind in (float, "Int64")}
    frame = pd.read_csv(source, dtype=columns, keep_default_na=False, na_values=gaps)
    for name, values in frame.select_dtypes("str").items():
        frame[name] = pd.array(_by_value(values, lambda text: text.removeprefix("'"), ""), "str")
    return frame


def _by_value(values: pd.Series, change: Callable[[Any], str], missing: str) -> np.ndarray:
    """Most values repeat, and each is changed once."""
    codes, distinct = pd.factorize(values)
    return np.array([*map(change, distinct.tolist()), missing], object)[codes]


def _figure_or_cell(text: str) -> str:
    return text if _FIGURE.fullmatch(text) else _cell(text)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _FORMULA.sub("'", value)
    return str(value.date() if isinstance(value, pd.Timestamp) else value)
