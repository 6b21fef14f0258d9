"""Tables as CSV files that a spreadsheet can open safely, and that read back exactly."""

from pathlib import Path
from typing import IO, Any

import pandas as pd

_PARSERS = {
    str: lambda text: text.str.removeprefix("'"),
    bool: lambda text: text == "True",
    int: lambda text: text.astype("int64"),
    "Int64": lambda text: text.mask(text == "").astype("Int64"),
    float: lambda text: text.replace("", "nan").astype(float),
}


def write_csv(frame: pd.DataFrame, path: Path, missing: str = "") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    guarded = {
        name: values.str.replace(r"^(?=\s*[=+\-@]|['\t\r])", "'", regex=True)
        for name, values in frame.select_dtypes("str").items()
    }
    frame.assign(**guarded).to_csv(path, index=False, lineterminator="\r\n", na_rep=missing)


def read_csv(source: Path | IO[bytes]) -> pd.DataFrame:
    """As text, or an outcome named NA or 007 would not come back as it went."""
    return pd.read_csv(source, dtype="str", na_filter=False)


def with_types(text: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    return text.assign(**{name: _PARSERS[kind](text[name]) for name, kind in columns.items()})
