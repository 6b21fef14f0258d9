"""What pooling gives back."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from omop_dml.network import bundle
from omop_dml.results import summary
from omop_dml.results.tables import CALIBRATED, typed
from omop_dml.results.tables import COLUMNS as OF_RESULTS
from omop_dml.spec.study import Study

MODELS = ("fixed", "random", "bayesian")
MODEL_NAMES = dict(zip(MODELS, ("Fixed effect", "Random, REML", "Random, Bayesian"), strict=True))
DIAGNOSTICS = {"balance": "max_smd"} | {name: name for name in ("mdrr", "ease", "i_squared", "tau")}
COLUMNS = {
    "estimates": bundle.FIRST_COLUMNS
    | bundle.COUNTS
    | typed(str, "status detail model learner population unit")
    | typed(bool, "negative_control")
    | typed(int, "sites sites_left_out")
    | typed(float, "prediction_lower prediction_upper q q_p")
    | dict.fromkeys([*CALIBRATED, *DIAGNOSTICS.values(), "balance_p", "ease_p"], float)
    | {f"{name}_diagnostic": str for name in DIAGNOSTICS}
    | typed(bool, "unblind"),
    "sites": typed(str, "site left_out") | bundle.COLUMNS["estimates"],
    "calibration": typed(str, "outcome model") | OF_RESULTS["calibration"],
    "bundles": typed(str, "site package_version vocabulary_version")
    | typed(int, "min_count")
    | typed(bool, "exact_curves"),
    "balance": dict.fromkeys(bundle.METHOD, str)
    | typed(int, "covariate_id")
    | typed(str, "name")
    | typed(float, "smd max_smd balance_p"),
}


@dataclass(frozen=True, repr=False)
class PooledResults:
    """The columns are described in docs/network.md."""

    study: Study
    estimates: pd.DataFrame
    sites: pd.DataFrame
    calibration: pd.DataFrame
    bundles: pd.DataFrame
    balance: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self, *, unblind: bool = False) -> pd.DataFrame:
        """The estimates as people read them. One that failed a diagnostic is withheld."""
        rows = summary.of_interest(self.estimates)
        frame = summary.summarise(rows, unblind).drop(columns="diagnostics")
        frame.insert(4, "model", rows.model.to_numpy())
        frame.insert(5, "sites", rows.sites.to_numpy())
        return frame.assign(diagnostics=[summary.verdict(row) for row in rows.itertuples()])

    def __repr__(self) -> str:
        return f"Pooled results of {self.study.name!r}\n{self.summary().to_string(index=False)}"

    def about(self, table: str, target: str, outcome: str) -> pd.DataFrame:
        """Of one outcome in one comparison, each method's main estimand."""
        rows = getattr(self, table)
        return summary.of_interest(rows[(rows.target == target) & (rows.outcome == outcome)])

    def headline(self, target: str, outcome: str) -> Any:
        """By the first adjusted method with an estimate, and its last model: one that lets the
        effect differ by site.
        """
        rows = self.about("estimates", target, outcome)
        return summary.headline(rows.drop_duplicates(["method", "learner"], keep="last"))
