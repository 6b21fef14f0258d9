"""A site's report.html."""

from collections.abc import Iterator
from functools import partial

from omop_dml.notes import NOTES_FILE, condensed
from omop_dml.report import charts, forests, side_by_side, table_one, tables, time_tables
from omop_dml.report.blocks import Block, Row, Table, Text, Tone
from omop_dml.report.evidence import Evidence, Source
from omop_dml.report.layout import Searches, render_page
from omop_dml.report.methods_paragraph import methods_paragraph
from omop_dml.results import summary
from omop_dml.results.blinding import MIN_COUNT
from omop_dml.results.diagnostics import checks_made
from omop_dml.results.tables import Results


def render_report(results: Results, *, unblind: bool = False, exact_counts: bool = False) -> str:
    """The page. It withholds the estimates that failed a diagnostic, unless `unblind` is true, and
    masks counts from 1 to 4, unless `exact_counts` is.
    """
    results, study = results.on_show(unblind), results.study
    source, limits = (
        Source.of(results, unblind, 0 if exact_counts else MIN_COUNT),
        checks_made(study),
    )
    vocabulary = f", vocabulary {results.vocabulary_version}" * bool(results.vocabulary_version)
    notes = condensed(results.notes, NOTES_FILE)
    return render_page(
        source,
        partial(_evidence, limits),
        about=f"omop-dml {results.package_version}{vocabulary}, study {study.short_fingerprint}.",
        preface=[Text(stays_inside(source), Tone.WARNING)],
        findings=list(_side_by_side(results, unblind)),
        sections={
            "Notes": [Text(summary.without_small_counts(note, source.min_count)) for note in notes],
            "Methods": [
                *map(Text, methods_paragraph(results).split("\n\n")),
                tables.checks_explained(limits),
            ],
            "Concepts": [tables.concepts(results.concepts)],
        },
    )


def stays_inside(source: Source) -> str:
    counts = "It has exact counts, also small ones"
    if source.min_count:
        counts = (
            f"Counts from 1 to {source.min_count - 1} are masked, but others are exact, and small "
            "ones can be worked out from them"
        )
    return (
        f"This stays in the hospital. {counts}. For what may be shared, run omop-dml export, and "
        "then omop-dml report on its zip."
    )


def _side_by_side(results: Results, unblind: bool) -> Iterator[Table]:
    if len(both := side_by_side.side_by_side(results, unblind, for_readers=True)):
        rows = [Row(cells) for cells in both.itertuples(index=False)]
        yield Table(
            side_by_side.TITLE, [name[0].upper() + name[1:] for name in both], rows, text_columns=3
        )


def _evidence(limits: tables.Limits, task: Evidence, searches: Searches) -> Iterator[Block]:
    row = task.estimate()
    covariates = task.covariates(row)
    yield from tables.estimates(task, limits)
    if parts := list(tables.subgroups(task, limits)):
        yield from [forests.across_subgroups([task])] * bool(task.source.study.subgroups)
        yield from parts

    yield Text("The outcome", Tone.HEADING)
    yield time_tables.rates(task, row)
    yield from [] if task.is_of_values else [charts.incidence(task, row)]
    yield from [charts.residuals(task, None)] if task["residuals"] else []
    yield from time_tables.time_course(task, row)
    yield from time_tables.follow_up(task, row)

    yield Text("Who was compared", Tone.HEADING)
    yield tables.attrition(task, row)
    yield table_one.characteristics(task, row, covariates)
    yield from (charts.preference(task, row), charts.balance(task, row, covariates))
    yield table_one.least_balanced(task, row, covariates)
    yield from searches.of(task, covariates)
    yield from tables.predictors(task)
