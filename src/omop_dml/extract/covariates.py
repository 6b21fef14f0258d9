"""The covariate matrix of any cohort."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from omop_dml.backends.base import Cdm
from omop_dml.errors import DataError, Place
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Request, resolve
from omop_dml.extract.covariate_matrix import covariate_matrix
from omop_dml.extract.history import read_history
from omop_dml.extract.vocabulary import with_descendants
from omop_dml.notes import log_notes
from omop_dml.spec.concepts import ConceptSet
from omop_dml.spec.covariates import CovariateSettings

COLUMNS = {"covariate_id": "int64", "name": "str", "concept_id": "int64", "analysis_id": "int64"}
MATRIX_THREADS = 2  # SciPy lets go of the interpreter while it works


@dataclass(frozen=True)
class Covariates:
    """`matrix` has a row for each cohort row, and a column for each row of `covariates`."""

    matrix: sp.csr_array
    covariates: pd.DataFrame

    def tidy(self) -> "Covariates":
        """Without the rare, constant and duplicate columns, as a study fits them."""
        from omop_dml.stats.design.tidy import informative_columns  # brings in numba

        keep = informative_columns(self.matrix.tocsc())
        return Covariates(self.matrix[:, keep], self.covariates.iloc[keep].reset_index(drop=True))


def exclusion_request(place: Place, ids: Sequence[int]) -> Request:
    return Request(place, ConceptSet(concepts=tuple(ids)), bare_ids=True, lenient=True)


def build_covariates(
    cdm: Cdm, cohort: pd.DataFrame, settings: CovariateSettings | None = None
) -> Covariates:
    """Covariates for each row's subject_id and cohort_start_date.

    Unlike a study, this cannot know the exposures: list them in `settings.exclude`.
    """
    settings = settings or CovariateSettings()
    rows = _cohort_rows(cohort)
    requests = {}
    if settings.exclude:
        requests["excluded"] = exclusion_request(
            Place.at("covariates", "exclude"), settings.exclude
        )
    excluded = resolve(cdm, requests).values()
    history, notes = read_history(cdm, rows, [settings])
    log_notes([*(note for found in excluded for note in found.notes), *notes])
    without = with_descendants(cdm, [concept for found in excluded for concept in found.roots])
    with ThreadPoolExecutor(MATRIX_THREADS) as pool:
        matrix, covariates = covariate_matrix(history, settings, without, pool.map)
    return Covariates(matrix.tocsr(), covariates[list(COLUMNS)])


def _cohort_rows(cohort: pd.DataFrame) -> CohortRows:
    columns = {str(name).lower(): values for name, values in cohort.items()}
    for name in "subject_id", "cohort_start_date":
        if name not in columns or columns[name].isna().any():
            raise DataError(f"The cohort needs a column {name}, with a value in every row.")
    ids, dates = columns["subject_id"], columns["cohort_start_date"]
    try:
        if ids.dtype.kind == "f" and not ((ids % 1 == 0) & (ids.abs() < 2**53)).all():
            raise ValueError("floats have lost digits of the ids")
        days = pd.to_datetime(dates.astype(str), format="ISO8601").dt.tz_localize(None)
        return CohortRows(ids.to_numpy(np.int64), days.to_numpy("datetime64[D]"))
    except (TypeError, ValueError):
        raise DataError(
            "The cohort's subject_id must be integers, and its cohort_start_date dates or text "
            "like 2020-12-31. Convert them."
        ) from None
