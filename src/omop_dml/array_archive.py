"""Typed values that hold arrays, as a zip of JSON and NumPy files. Reading one runs no code.

A dataclass can be stored if its arrays are annotated as `Array`, `Sparse` or `Table`.
"""

import hashlib
import json
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

HEADER, CONTENT = "format.json", "content.json"
# What reading a file that is cut short, changed or of another kind can raise.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)
_adapter = cache(TypeAdapter)


def _store_array(values: np.ndarray, info: Any) -> int:
    info.context.append(values)
    return len(info.context) - 1


def _fetch_array(number: int, info: Any) -> np.ndarray:
    with info.context.open(f"{number}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _store_sparse(matrix: sp.csc_array, info: Any) -> dict[str, Any]:
    parts = (matrix.data, matrix.indices, matrix.indptr)
    return {"shape": list(map(int, matrix.shape)), "parts": [_store_array(x, info) for x in parts]}


def _fetch_sparse(stored: dict[str, Any], info: Any) -> sp.csc_array:
    matrix = sp.csc_array(tuple(_fetch_array(k, info) for k in stored["parts"]), stored["shape"])
    matrix.check_format()
    return matrix


def _store_table(frame: pd.DataFrame, info: Any) -> list[dict[str, Any]]:
    """Text repeats, so a column of it is stored as codes."""
    columns = []
    for name, values in frame.items():
        column: dict[str, Any] = {"name": name, "dtype": str(values.dtype)}
        if not isinstance(values.dtype, np.dtype):
            codes, distinct = pd.factorize(values)
            column["distinct"], values = distinct.tolist(), codes.astype(np.int32)
        columns.append(column | {"values": _store_array(np.asarray(values), info)})
    return columns


def _fetch_table(columns: list[dict[str, Any]], info: Any) -> pd.DataFrame:
    found = {}
    for column in columns:
        values = _fetch_array(column["values"], info)
        if "distinct" in column:
            values = pd.array(column["distinct"], column["dtype"]).take(values, allow_fill=True)
        found[column["name"]] = values
    return pd.DataFrame(found)


Array = Annotated[np.ndarray, PlainValidator(_fetch_array), PlainSerializer(_store_array)]
Sparse = Annotated[sp.csc_array, PlainValidator(_fetch_sparse), PlainSerializer(_store_sparse)]
Table = Annotated[pd.DataFrame, PlainValidator(_fetch_table), PlainSerializer(_store_table)]


class Format(NamedTuple):
    name: str
    version: int


def _taken_apart(value: Any, kind: Any) -> tuple[str, list[np.ndarray]]:
    arrays: list[np.ndarray] = []
    content = _adapter(kind).dump_python(value, mode="json", context=arrays)
    return json.dumps(content), arrays


def write(path: Path, value: Any, kind: Any, declared: Format) -> None:
    text, arrays = _taken_apart(value, kind)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(HEADER, json.dumps(declared._asdict()))
        archive.writestr(CONTENT, text, zipfile.ZIP_DEFLATED, 1)
        for number, values in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, values, allow_pickle=False)


def format_of(path: Path) -> Format:
    with zipfile.ZipFile(path) as archive:
        return Format(**json.loads(archive.read(HEADER)))


def read(path: Path, kind: Any) -> Any:
    with zipfile.ZipFile(path) as archive:
        return _adapter(kind).validate_python(json.loads(archive.read(CONTENT)), context=archive)


def digest(value: Any, kind: Any) -> str:
    """A SHA-256 of all that `write` would store."""
    text, arrays = _taken_apart(value, kind)
    total = hashlib.sha256(text.encode())
    for values in arrays:
        total.update(f"{values.dtype.str}{values.shape}".encode())
        total.update(np.ascontiguousarray(values).view(np.uint8).data)
    return total.hexdigest()
