"""A covariate matrix with its names, in one file that scipy.sparse.load_npz also reads."""

import json
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.atomic_write import staged_file
from omop_dml.errors import OutputError
from omop_dml.extract.covariates import COLUMNS, Covariates

FORMAT, FORMAT_VERSION = "omop-dml covariates", 1


def save_covariates(
    found: Covariates, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """The file has a row for each person, so only its owner may read it."""
    matrix = found.matrix.tocsr()
    about = {"format": FORMAT, "format_version": FORMAT_VERSION}
    text = json.dumps(about | {"covariates": found.covariates[list(COLUMNS)].to_dict("list")})
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    with (
        staged_file(Path(path), overwrite, "overwrite=True", private=True) as stage,
        stage.open("wb") as file,
    ):
        np.savez(
            file, format=b"csr", _is_array=True, about=np.frombuffer(text.encode(), "u1"), **arrays
        )


def load_covariates(path: str | os.PathLike[str]) -> Covariates:
    """Read what `save_covariates` wrote."""
    try:
        with Path(path).open("rb") as file:
            about = json.loads(np.load(file)["about"].tobytes())
        if about["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{path} was written by a newer omop-dml. Upgrade to read it.")
        matrix, covariates = sp.load_npz(path), pd.DataFrame(about["covariates"]).astype(COLUMNS)
        matrix.check_format()
    except OSError as error:
        raise OutputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (EOFError, LookupError, ValueError, zipfile.BadZipFile, zlib.error):
        raise OutputError(
            f"{path} is damaged, or is not from save_covariates. Save it again."
        ) from None
    return Covariates(matrix, covariates)
