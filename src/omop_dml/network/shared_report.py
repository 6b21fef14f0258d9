"""A site's report from its bundle alone, which may go wherever the bundle may."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from omop_dml.atomic_write import staged_file
from omop_dml.errors import OutputError
from omop_dml.network.archive import load_bundle
from omop_dml.network.bundle import FAILED, MASKED, Bundle
from omop_dml.network.export.masking import Mask
from omop_dml.report import prose
from omop_dml.report.html import MAX_ILLUSTRATED, render
from omop_dml.report.plots.canvas import Plot, own_style, plain
from omop_dml.report.plots.effects import forest
from omop_dml.results import blinding, summary
from omop_dml.results.comparison import rows_of
from omop_dml.results.rows import TaskKey, tasks_of_interest
from omop_dml.results.verdicts import failed
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.stats.estimands import DIFFERENCES

LEAST_BALANCED, LAST_DEMOGRAPHIC = 10, 5
SIGN = "<!--omop-dml report of a bundle-->"
_LABELS = {MASKED: "masked", FAILED: blinding.WITHHELD}


@dataclass
class _Task:
    key: TaskKey
    estimates: pd.DataFrame
    attrition: pd.DataFrame
    balance: pd.DataFrame

    @property
    def headline(self) -> Any:
        """The first adjusted method, also if its estimate stayed behind."""
        return min(self.estimates.itertuples(), key=lambda row: not row.learner)

    @property
    def characteristics(self) -> pd.DataFrame:
        """The demographics, and those that differed most."""
        first = self.headline
        own = self.balance[
            (self.balance.method == first.method) & (self.balance.learner == first.learner)
        ]
        rows = (
            own
            if len(own)
            else self.balance.drop_duplicates("covariate_id").assign(smd_after=float("nan"))
        )
        kind = covariate_analysis_id(rows.covariate_id)
        rows = rows.assign(
            kind=kind,
            is_share=rows[["target_mean_before", "comparator_mean_before"]].max(axis=1) <= 1,
        )
        others = rows[kind > LAST_DEMOGRAPHIC]
        worst = others.loc[others.smd_before.abs().nlargest(LEAST_BALANCED).index]
        return pd.concat(
            [rows[kind <= LAST_DEMOGRAPHIC].sort_values(["kind", "covariate_id"]), worst]
        )

    def plot(self, unblind: bool) -> Plot:
        scales = self.estimates.groupby(self.estimates.estimand.isin(DIFFERENCES))
        lines = [
            [(plain(summary.method_label(row), 50), row) for row in rows.itertuples()]
            for _, rows in scales
        ]
        return forest(list(lines), unblind)


def _detail(row: Any) -> str:
    if row.status == FAILED:
        return f"it failed on {prose.listing(failed(row))}, and stayed at the site"
    reasons = {MASKED: "a count is too small to leave the site", "ok": ""}
    return reasons.get(row.status, row.status.replace("_", " "))


@own_style()
def render_bundle_report(bundle: Bundle, *, unblind: bool = False) -> str:
    """A page with a site's estimates, counts and characteristics, as they may leave it."""
    rows, study = summary.of_interest(bundle.estimates), bundle.study
    rows = rows.assign(detail=list(map(_detail, rows.itertuples())))
    rows = (rows if unblind else blinding.without_effects(rows)).replace({"status": _LABELS})
    balance = bundle.balance.merge(bundle.covariates)
    tasks = [
        _Task(key, *(rows_of(table, key) for table in (rows, bundle.attrition, balance)))
        for key in tasks_of_interest(study)
    ]

    def answer(task: _Task) -> str:
        window = study.analysis(task.key.analysis).follow_up_of(study.outcomes[task.key.outcome])
        return prose.answer_of(task.headline, window, unblind)

    answers = [task.headline for task in tasks]
    withheld = [
        row
        for row in answers
        if row.status in ("ok", blinding.WITHHELD)
        and not (unblind or blinding.is_shown(row, unblind))
    ]
    return render(
        "shared.html",
        sign=SIGN,
        bundle=bundle,
        study=study,
        mask=Mask.of_bundle(bundle),
        tasks=tasks,
        answer=answer,
        unblind=unblind,
        illustrated=MAX_ILLUSTRATED,
        hidden={(row.outcome, arm) for row in withheld for arm in (row.target, row.comparator)},
    )


def write_bundle_report(zip_path: Path, unblind: bool) -> Path:
    """Beside the zip. It replaces only such a page."""
    text = render_bundle_report(load_bundle(zip_path), unblind=unblind)
    path = zip_path.with_name(f"{zip_path.stem}-report.html")
    if path.exists() and not (path.is_file() and SIGN.encode() in path.read_bytes()):
        raise OutputError(f"{path} exists, and is no report of a bundle. Move it.")
    with staged_file(path, overwrite=True) as stage:
        stage.write_text(text, encoding="utf-8")
    return path
