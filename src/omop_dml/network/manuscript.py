"""The parts of a paper, from a site's results or from pooled ones."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from omop_dml.errors import DataError
from omop_dml.network.pooling import report as pooled
from omop_dml.network.pooling.results import PooledResults
from omop_dml.report import charts, controls, forests, prose, table_one, tables, time_tables
from omop_dml.report.blocks import Block, Table, Text, Tone
from omop_dml.report.evidence import Evidence, Source
from omop_dml.report.methods_paragraph import methods_paragraph
from omop_dml.report.page import stays_inside
from omop_dml.report.plots.population import draw_attrition
from omop_dml.report.word import DOCUMENT, Drawing, write_parts
from omop_dml.results import summary
from omop_dml.results.blinding import MIN_COUNT
from omop_dml.results.diagnostics import checks_made
from omop_dml.results.folder import Kind, replacing_folder
from omop_dml.results.tables import Results
from omop_dml.spec.table_one import Rows, Section, sections_of

MANUSCRIPT = Kind("manifest.json", "omop-dml manuscript")
MAX_IN_FULL, MAX_IN_FOREST = 10, 60  # results


def save_manuscript(
    results: Results | PooledResults,
    folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    outcome: str | None = None,
    comparator: str | None = None,
    analysis: str | None = None,
    method: str | None = None,
    rows: Rows = None,
    unblind: bool = False,
    exact_counts: bool = False,
) -> None:
    """Write a Word file, its tables as CSV, and its figures as SVG and PNG.

    The names narrow it to some results. The first ten have all their parts, by `method` or else by
    the first adjusted one. `rows` are those of Table 1, as in `table_one`.
    """
    is_masked = isinstance(results, Results) and not exact_counts
    source, sections = Source.of(results, unblind, MIN_COUNT * is_masked), sections_of(rows)
    first = source.task(target, outcome, comparator, analysis)
    tasks = source.tasks_with(
        target=target, outcome=outcome, comparator=comparator, analysis=analysis
    )
    if not (tasks := [x for x in tasks if any(method in (None, row.method) for row in x.answers)]):
        first.estimate(method)
        raise DataError(f"None of those results has the method {method}. Name another.")
    about = {"study_fingerprint": results.study.fingerprint, "unblinded": unblind}
    with replacing_folder(Path(folder), [DOCUMENT], MANUSCRIPT, about) as stage:
        write_parts(results.study.name, _parts(results, tasks, method, sections), stage)


def _parts(
    results: Results | PooledResults,
    tasks: list[Evidence],
    method: str | None,
    sections: Sequence[Section],
) -> Iterator[Block | Drawing]:
    source, study = tasks[0].source, results.study
    if isinstance(results, Results):
        limits: tables.Limits = checks_made(study)
        paragraphs = methods_paragraph(results).split("\n\n")
        yield Text(stays_inside(source))
    else:
        limits, paragraphs = pooled.limits_of(results), list(pooled.paragraphs(results))
    if source.unblind:
        yield Text("This is unblinded. It also has the estimates that failed a diagnostic.")
    yield from (Text("Methods", Tone.HEADING), *map(Text, paragraphs))

    for task in tasks[:MAX_IN_FULL]:
        yield Text(task.title, Tone.HEADING)
        yield from _of_task(task, method, sections, limits)

    yield Text("All results", Tone.HEADING)
    if len(tasks) > MAX_IN_FULL:
        yield Text(
            f"The first {MAX_IN_FULL} of {len(tasks):,} have their parts above. For "
            "another's, name its outcome, target or analysis."
        )
    yield tables.overview(tasks, method=method)
    for start in range(0, len(tasks), MAX_IN_FOREST):
        own = tasks[start : start + MAX_IN_FOREST]
        yield forests.across_outcomes(own, method)
        if len({task.key.analysis for task in own}) > 1:
            yield forests.across_analyses(own, method)
    calibrations = controls.controls_by_comparison(source)
    for key in dict.fromkeys(task.key[:-1] for task in tasks[:MAX_IN_FULL]):
        if (found := calibrations.get(key)) and any(method in (None, x.method) for x in found.rows):
            yield Text(
                f"Negative controls: {summary.pair_label(found.rows[0], study)}", Tone.HEADING
            )
            yield from found.blocks(method)
    yield tables.checks_explained(limits)


def _of_task(
    task: Evidence, method: str | None, sections: Sequence[Section], limits: tables.Limits
) -> Iterator[Block | Drawing]:
    row, is_pooled = task.estimate(method), task.source.is_pooled
    covariates = task.covariates(row)
    yield Text(prose.answer(task, method))
    described = table_one.characteristics(task, row, covariates, sections)
    yield described._replace(title="Characteristics") if isinstance(described, Table) else described
    yield from tables.estimates(task, limits)
    yield pooled.rates_by_site(task, row) if is_pooled else time_tables.rates(task, row)
    yield from time_tables.follow_up(task, row)
    yield from time_tables.time_course(task, row)
    if parts := list(tables.subgroups(task, {})):
        yield from (*parts, forests.across_subgroups([task], method))
    if is_pooled:
        yield pooled.by_site(task, row.method)
        return
    yield tables.attrition(task, row)
    yield Drawing("Attrition", "The persons left after each rule.", draw_attrition(task, row))
    yield from [] if task.is_of_values else [charts.incidence(task, row)]
    yield from (charts.preference(task, row), charts.balance(task, row, covariates))
