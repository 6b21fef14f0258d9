"""What pooling gives back."""

from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from omop_dml.network import bundle
from omop_dml.results import blinding, summary
from omop_dml.results.rows import (
    ESTIMATE,
    NONE,
    TASK,
    BalanceRow,
    CalibrationRow,
    EffectRow,
    TaskRow,
    TimeCourseRow,
    columns_of,
)
from omop_dml.results.tables import INTERACTION, table
from omop_dml.results.verdicts import FAIL, NOT_EVALUATED
from omop_dml.spec.study import Study
from omop_dml.spec.synthesis import Synthesis

FIXED, RANDOM, BAYESIAN = "fixed", "random", "bayesian"


@dataclass(frozen=True, kw_only=True)
class PooledRow(EffectRow):
    target_subjects: int | None
    comparator_subjects: int | None
    target_outcomes: int | None
    comparator_outcomes: int | None
    status: str = "ok"
    detail: str = ""
    model: str = ""
    learner: str
    population: str
    unit: str
    negative_control: bool
    sites: int
    sites_left_out: int
    prediction_lower: float = NONE
    prediction_upper: float = NONE
    q: float = NONE
    q_p: float = NONE
    calibrated_estimate: float = NONE
    calibrated_se: float = NONE
    calibrated_ci_lower: float = NONE
    calibrated_ci_upper: float = NONE
    calibrated_p: float = NONE
    max_smd: float = NONE
    mdrr: float = NONE
    ease: float = NONE
    i_squared: float = NONE
    tau: float = NONE
    balance_p: float = NONE
    ease_p: float = NONE
    balance_diagnostic: str = NOT_EVALUATED
    mdrr_diagnostic: str = NOT_EVALUATED
    ease_diagnostic: str = NOT_EVALUATED
    i_squared_diagnostic: str = NOT_EVALUATED
    tau_diagnostic: str = NOT_EVALUATED
    unblind: bool = False
    risk_score_smd: float = NONE
    risk_score_p: float = NONE
    propensity_smd: float = NONE
    propensity_p: float = NONE
    ease_upper: float = NONE
    own_checks_failed: str = ""
    # Only the table `heterogeneity` has the rest.
    subgroup: str = ""
    interaction_estimate: float = NONE
    interaction_se: float = NONE
    interaction_p: float = NONE


@dataclass(frozen=True, kw_only=True)
class PooledBalanceRow(TaskRow):
    method: str
    learner: str
    covariate_id: int
    name: str
    smd: float
    max_smd: float
    balance_p: float


@dataclass(frozen=True, kw_only=True)
class BundleRow:
    site: str
    package_version: str
    vocabulary_version: str
    min_count: int
    exact_curves: bool


@dataclass(frozen=True, kw_only=True)
class CharacteristicRow(BalanceRow):
    """The sites describe a comparison for one of its outcomes, so this has none."""

    label: str
    source: str
    start_day: float
    is_share: bool
    sites: int
    target_subjects_before: int
    comparator_subjects_before: int
    target_subjects_after: int
    comparator_subjects_after: int


_OF_A_SITE = ("outcome", "target_mean_of_persons", "comparator_mean_of_persons")
_SITE = {"site": str, "left_out": str}
COLUMNS = {
    "estimates": columns_of(PooledRow, without=("subgroup", *INTERACTION)),
    "sites": _SITE | bundle.COLUMNS["estimates"],
    "calibration": {"outcome": str, "model": str} | columns_of(CalibrationRow),
    "bundles": columns_of(BundleRow),
    "balance": columns_of(PooledBalanceRow),
    "heterogeneity": {"subgroup": str} | columns_of(PooledRow),
    "heterogeneity_sites": _SITE | bundle.COLUMNS["heterogeneity"],
    "characteristics": columns_of(CharacteristicRow, without=_OF_A_SITE),
    "time_course": {"sites": int} | columns_of(TimeCourseRow, without=tuple(bundle.COUNTS)),
    "follow_up": {"site": str} | bundle.COLUMNS["follow_up"],
    "concepts": bundle.COLUMNS["concepts"],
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
    heterogeneity: pd.DataFrame
    heterogeneity_sites: pd.DataFrame
    synthesis: Synthesis = field(default_factory=Synthesis)
    characteristics: pd.DataFrame = field(
        default_factory=partial(table, "characteristics", [], COLUMNS)
    )
    time_course: pd.DataFrame = field(default_factory=partial(table, "time_course", [], COLUMNS))
    follow_up: pd.DataFrame = field(default_factory=partial(table, "follow_up", [], COLUMNS))
    concepts: pd.DataFrame = field(default_factory=partial(table, "concepts", [], COLUMNS))

    def summary(self, *, unblind: bool = False) -> pd.DataFrame:
        """The estimates as people read them. One that failed a diagnostic is withheld."""
        rows = summary.of_interest(self.on_show(unblind).estimates)
        return summarise(rows, unblind, self.study.names_analyses)

    def on_show(self, unblind: bool = False) -> "PooledResults":
        """All that a view may have. Where the answer's model is withheld, so are the other models
        and the sites' own estimates, which would give it away. A single site's is the pooled one.
        """
        if unblind:
            return self
        pooled, sites = self.estimates, self.sites
        weak = sites.loc[blinding.is_withheld(sites) & (sites.left_out == ""), ESTIMATE]
        is_weak = (pooled.sites == 1) & blinding.among(pooled, weak)
        pooled = pooled.assign(
            mdrr_diagnostic=pooled.mdrr_diagnostic.mask(is_weak, FAIL),
            unblind=pooled.unblind & ~is_weak,
        )
        answers = pooled.drop_duplicates(ESTIMATE, keep="last")
        withheld = answers.loc[blinding.is_withheld(answers), ESTIMATE]

        def blinded(rows: pd.DataFrame) -> pd.DataFrame:
            is_kept = rows.unblind & ~blinding.among(rows, withheld)
            return blinding.without_effects(rows.assign(unblind=is_kept))

        course, is_adjusted = self.time_course, answers.learner != ""
        is_answer = is_adjusted | ~blinding.among(answers, answers.loc[is_adjusted, TASK])
        return replace(
            self,
            time_course=blinding.without_figures(
                course, blinding.among(course, withheld.loc[is_answer[withheld.index], TASK])
            ),
            estimates=blinded(pooled),
            sites=blinded(sites),
            heterogeneity=blinded(self.heterogeneity),
            heterogeneity_sites=blinded(self.heterogeneity_sites),
        )

    def __repr__(self) -> str:
        return f"Pooled results of {self.study.name!r}\n{self.summary().to_string(index=False)}"


def summarise(rows: pd.DataFrame, unblind: bool, with_analysis: bool) -> pd.DataFrame:
    frame = summary.summarise(rows, unblind, with_analysis)
    after_method = list(frame).index("method") + 1
    frame.insert(after_method, "model", rows.model.to_numpy())
    frame.insert(after_method + 1, "sites", rows.sites.to_numpy())
    return frame
