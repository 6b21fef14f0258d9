"""A site's report from its bundle alone, which may go wherever the bundle may."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from omop_dml.atomic_write import staged_file
from omop_dml.errors import OutputError
from omop_dml.network.archive import load_bundle
from omop_dml.network.bundle import FAILED, MASKED, Bundle
from omop_dml.network.export.masking import Mask
from omop_dml.report import table_one, tables, time_tables, wording
from omop_dml.report.blocks import Block, Cell, Row, Table, Text
from omop_dml.report.evidence import Evidence, Source
from omop_dml.report.layout import Searches, render_page
from omop_dml.report.methods_paragraph import design
from omop_dml.results import blinding, summary
from omop_dml.results.tables import table
from omop_dml.stats.effect import Status

SIGN = "<!--omop-dml report of a bundle-->"


def render_bundle_report(bundle: Bundle, *, unblind: bool = False) -> str:
    """A page with a site's estimates, counts and characteristics, as they may leave it."""
    rows, study = bundle.estimates, bundle.study
    rows = rows.assign(detail=list(map(_detail, rows.status)))
    rows = (rows if unblind else blinding.without_effects(rows)).replace(
        {"status": {FAILED: blinding.WITHHELD}}
    )
    shown = {
        "estimates": rows,
        "covariate_ref": bundle.covariates,
        "calibration": table("calibration", []),
    }
    limit = Mask.of_bundle(bundle).limit
    counts = (
        f"Counts are rounded to a multiple of {bundle.min_count}, and those under {limit} "
        "are masked. "
        "An estimate can differ a little from the site's own."
    )
    if bundle.exact_counts:
        counts = (
            f"Counts under {limit} are masked. The others are exact, and subtracting them can "
            "give a small one."
        )
    return render_page(
        Source(study, vars(bundle) | shown, unblind),
        _evidence,
        sign=Markup(SIGN),
        about=(
            f"At {bundle.site}. omop-dml {bundle.package_version}, study {study.short_fingerprint}."
        ),
        preface=[
            Text(
                "This page is made from the site's export alone, so it may be shared "
                f"wherever that may. {counts}"
            )
        ],
        sections={
            "Design": [Text(" ".join(design(study, one))) for one in study.every_analysis.values()]
        },
    )


def _detail(status: str) -> str:
    reasons = {MASKED: "a count is too small to leave the site", Status.OK: "", FAILED: ""}
    return reasons.get(status, wording.status(status))


def _evidence(task: Evidence, searches: Searches) -> Iterator[Block]:
    row, unblind = task.estimate(), task.source.unblind
    headings: list[str | Cell] = [
        "Method",
        Cell("Estimate", ["95% CI"]),
        "Calibrated",
        "Diagnostics",
    ]
    yield Table(
        "Estimates", headings, [_estimate(one, unblind, one is row) for one in task.answers]
    )
    yield time_tables.rates(task, row)
    yield from time_tables.time_course(task, row) if blinding.is_shown(row, unblind) else ()
    yield from time_tables.follow_up(task, row)
    yield tables.attrition(task, row)
    if len(covariates := task.covariates(row)):
        yield table_one.characteristics(task, row, covariates)
        yield from searches.of(task, covariates)


def _estimate(row: Any, unblind: bool, is_answer: bool) -> Row:
    intervals = wording.interval(row, unblind), summary.calibrated_interval(row, unblind)
    return Row(
        [Cell(wording.method(row), [wording.estimand(row)]), *intervals, tables.verdict_cell(row)],
        is_answer,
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
