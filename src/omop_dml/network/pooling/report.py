"""The folder of pooled results, with its page and forest plots."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omop_dml import __version__
from omop_dml.network.pooling.results import COLUMNS, DIAGNOSTICS, MODEL_NAMES, PooledResults
from omop_dml.report import prose
from omop_dml.report.files import REPORT
from omop_dml.report.html import render
from omop_dml.report.page import DIAGNOSTIC_TITLES
from omop_dml.report.plots.canvas import Plot, plain
from omop_dml.report.plots.effects import Line, forest
from omop_dml.results import summary
from omop_dml.results.comparison import chosen
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import Kind, staged_folder, write_manifest
from omop_dml.stats.estimands import DIFFERENCES

POOLED = Kind("manifest.json", "omop-dml pooled results")
POOLED_FILES = (*(f"{table}.csv" for table in COLUMNS), REPORT)


def save_pooled(
    results: PooledResults, folder: str | os.PathLike[str], *, unblind: bool = False
) -> None:
    """Write the tables and the report. Earlier ones are replaced, and nothing else is."""
    with staged_folder(Path(folder), POOLED_FILES, POOLED) as stage:
        for table in COLUMNS:
            write_csv(getattr(results, table), stage / f"{table}.csv")
        (stage / REPORT).write_text(_page(results, unblind), encoding="utf-8")
        about = {"format_version": 1, "package_version": __version__, "unblinded": unblind}
        about |= {"study_fingerprint": results.study.fingerprint, "notes": results.notes}
        write_manifest(stage, about | {"study": results.study.model_dump(mode="json")}, POOLED)


def plot_sites(
    results: PooledResults,
    target: str | None = None,
    outcome: str | None = None,
    *,
    unblind: bool = False,
) -> Plot:
    """A forest plot of one outcome in one comparison: for each method, the sites and their pool."""
    study = results.study
    target = chosen("target", target, study.targets)
    outcome = chosen("outcome", outcome, list(study.outcomes))
    pooled, sites = (results.about(table, target, outcome) for table in ("estimates", "sites"))
    sites = sites.assign(status=list(map(_site_status, sites.itertuples())))
    scales: dict[bool, list[Line]] = {}
    for (method, learner), rows in pooled.groupby(["method", "learner"], sort=False):
        first = next(rows.itertuples())
        own = sites[(sites.method == method) & (sites.learner == learner)]
        lines = scales.setdefault(first.estimand in DIFFERENCES, [])
        lines.append((f"{summary.method_label(first)}: {summary.estimand_label(first)}", None))
        lines += [(plain(row.site, 44), row) for row in own.itertuples()]
        if first.sites:
            lines += [(f"Pooled: {MODEL_NAMES[row.model]}", row) for row in rows.itertuples()]
    return forest(list(scales.values()), unblind)


def _site_status(row: Any) -> str:
    if row.left_out:
        return plain(f"left out: {row.left_out}", 46)
    return "ok" if row.status == "ok" else "pooled by its curve; few events"


def left_out(results: PooledResults, target: str, outcome: str) -> Iterator[str]:
    rows = results.about("sites", target, outcome)
    for (site, reason), own in rows[rows.left_out != ""].groupby(["site", "left_out"], sort=False):
        methods = ", ".join(map(summary.method_label, own.itertuples()))
        yield f"{site} was left out of {methods}: {reason}."


def _answer(results: PooledResults, target: str, outcome: str, unblind: bool) -> str:
    row = results.headline(target, outcome)
    text = prose.answer_of(row, results.study, unblind)
    if row.status != "ok":
        return text
    if row.sites == 1:
        return f"{text} It rests on one site alone."
    model = "Bayesian" if row.model == "bayesian" else "REML"
    return f"{text} It pools {row.sites} sites, with {model} random effects."


def _page(results: PooledResults, unblind: bool) -> str:
    study, limits = results.study, results.study.diagnostics
    ceilings = [limits.max_smd, limits.max_mdrr, limits.max_ease, limits.max_i_squared]
    return render(
        "pooled.html",
        results=results,
        study=study,
        version=__version__,
        unblind=unblind,
        parts=[(target, outcome) for outcome in study.outcomes for target in study.targets],
        diagnostics={
            name: (*DIAGNOSTIC_TITLES[name], column, ceiling)
            for (name, column), ceiling in zip(
                DIAGNOSTICS.items(), [*ceilings, limits.max_tau], strict=True
            )
        },
        models=MODEL_NAMES,
        answer=_answer,
        plot_sites=plot_sites,
        left_out=left_out,
    )
