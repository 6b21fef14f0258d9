"""What a site sends back."""

from dataclasses import dataclass
from numbers import Integral

import pandas as pd

from omop_dml.errors import DataError
from omop_dml.results.summary import DIAGNOSTICS
from omop_dml.results.tables import ABOUT, CALIBRATED, MAX_MIN_COUNT, typed
from omop_dml.results.tables import COLUMNS as OF_RESULTS
from omop_dml.spec.study import Study

MIN_COUNT, MAX_SITE_NAME = 5, 100
METHOD = ["target", "comparator", "outcome", "method", "learner"]
KEY = [*METHOD, "estimand"]  # of an estimate
MASKED, FAILED = "masked", "failed_diagnostics"  # statuses that only a bundle has
OF_ESTIMATE, OF_BOUNDS, OF_COUNTS = "estimate", "bounds", "counts"  # what a curve was made from

FIRST_COLUMNS = dict(list(OF_RESULTS["estimates"].items())[:10])
COUNTS = typed("Int64", "target_subjects comparator_subjects target_outcomes comparator_outcomes")
COLUMNS = {
    "estimates": FIRST_COLUMNS
    | COUNTS
    | typed(str, "status curve learner population unit")
    | typed(bool, "negative_control")
    | typed("Int64", "target_days comparator_days")
    | dict.fromkeys(CALIBRATED, float)
    | typed(float, "equipoise mdrr ease effective_sample_size")
    | {f"{name}_diagnostic": str for name in DIAGNOSTICS}
    | typed(bool, "unblind"),
    "curves": dict.fromkeys(KEY, str) | typed(float, "effect log_likelihood gradient"),
    "attrition": OF_RESULTS["attrition"],
    "balance": {name: kind for name, kind in OF_RESULTS["balance"].items() if name != "name"},
    "covariates": typed(int, "covariate_id") | typed(str, "name"),
    "preference": OF_RESULTS["preference"],
    "incidence": ABOUT | typed(str, "arm") | typed(int, "day at_risk") | typed(float, "risk"),
    "concepts": OF_RESULTS["concepts"],
}


def check_settings(site: str, min_count: int) -> None:
    if not (0 < len(site) <= MAX_SITE_NAME and site.isprintable()):
        raise DataError(f"The site needs a name of 1 to {MAX_SITE_NAME} printable characters.")
    if not (isinstance(min_count, Integral) and MIN_COUNT <= min_count <= MAX_MIN_COUNT):
        raise DataError(
            f"The smallest count to show must be from {MIN_COUNT} to {MAX_MIN_COUNT}; got "
            f"{min_count!r}. It can be raised, but not lowered."
        )


@dataclass(frozen=True, repr=False)
class Bundle:
    """Masked aggregates. The tables are described in docs/privacy.md."""

    site: str
    study: Study
    min_count: int
    exact_curves: bool
    package_version: str
    vocabulary_version: str | None
    estimates: pd.DataFrame
    curves: pd.DataFrame
    attrition: pd.DataFrame
    balance: pd.DataFrame
    covariates: pd.DataFrame
    preference: pd.DataFrame
    incidence: pd.DataFrame
    concepts: pd.DataFrame

    def __repr__(self) -> str:
        return f"Bundle of {self.study.name!r} from {self.site!r}"
