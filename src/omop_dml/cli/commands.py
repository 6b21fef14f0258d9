"""What each command does. Each imports what it needs, so that the others start quickly."""

import argparse
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import omop_dml as od
from omop_dml.atomic_write import require_writable, staged_file
from omop_dml.errors import ConceptError, DefinitionError, OutputError, printable
from omop_dml.notes import log_notes

Arguments = argparse.Namespace
Progress = Callable[[str, int, int], None]
KEEP_INSIDE = "has a row for each new user. Keep it inside the hospital."
INVENTED = "These data are invented. They say nothing about the real drugs."


def demo(arguments: Arguments) -> None:
    with _progress_bars(always=True) as progress:
        from omop_dml.demo import run_demo
        from omop_dml.report.terminal import estimate_tables

        results = run_demo(arguments.out, arguments.persons, arguments.seed, progress)
    _show(estimate_tables(results, unblind=True))  # the point here is to set each beside the truth
    _say(f"{INVENTED}\nThe database, the study file and the results are in {arguments.out}")
    _say(f"Open {arguments.out / 'report.html'} in a browser.")


def run(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    from omop_dml.report.files import RESULT_FILES
    from omop_dml.results.folder import RESULTS, require_ours
    from omop_dml.study.executor import open_executor
    from omop_dml.study.run import fit_on

    if saved := arguments.save_data:
        if arguments.data:
            raise OutputError("--data names data that are saved already. Leave out --save-data.")
        out = arguments.out.resolve()
        if saved.resolve() in (out, *(out / name for name in (*RESULT_FILES, RESULTS.manifest))):
            raise OutputError(f"The results need the name {saved}. Give --save-data another.")
    with _progress_bars() as progress, open_executor(arguments.jobs, arguments.scheduler) as fits:
        # The database is closed before the fitting, and opened before any folder is made.
        with _source(arguments) as source:
            require_ours(arguments.out, RESULT_FILES, RESULTS)
            data = _study_data(source, study, arguments.save_data, arguments.jobs, progress)
        results = fit_on(fits, data, arguments.out, progress)
    od.save_results(results, arguments.out, unblind=arguments.unblind)
    _show_results(results, arguments.out, arguments.unblind)
    if arguments.save_data:
        _say(f"{arguments.save_data} {KEEP_INSIDE}")


def extract(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    with _connect_for_study(arguments) as cdm, _progress_bars() as progress:
        _study_data(cdm, study, arguments.out, arguments.jobs, progress)
    options = ["--with-dml"] * arguments.with_dml
    options += ["--cohort-table", arguments.cohort_table] if arguments.cohort_table else []
    fit = shlex.join(
        ["omop-dml", "run", str(arguments.study), *options, "--data", str(arguments.out)]
    )
    _say(f"{arguments.out} {KEEP_INSIDE}\nTo fit the study without the database: {fit} --out DIR")


def _study_data(
    source: "od.Cdm | od.StudyData",
    study: "od.Study",
    save_as: Path | None,
    jobs: int,
    progress: Progress,
) -> "od.StudyData":
    from omop_dml.results.saved_study_data import require_replaceable

    if save_as:
        require_replaceable(save_as)
    if isinstance(source, od.StudyData):
        data = source.for_study(study)
        log_notes(data.notes)
    else:
        data = od.extract_study(source, study, n_jobs=jobs, progress=progress)
    if save_as:
        od.save_study_data(data, save_as)
    return data


def report(arguments: Arguments) -> None:
    from omop_dml.report.files import rewrite_report

    if arguments.results.suffix.lower() == ".zip" and not arguments.results.is_dir():
        from omop_dml.network.shared_report import write_bundle_report

        page = write_bundle_report(arguments.results, arguments.unblind)
        _say(f"Open {page} in a browser. It may be shared wherever the zip may.")
        return
    results = rewrite_report(arguments.results, arguments.unblind, arguments.exact_counts)
    _show_results(results, arguments.results, arguments.unblind)


def manuscript(arguments: Arguments) -> None:
    from omop_dml.network.pooling.storage import POOLED
    from omop_dml.report.word import DOCUMENT
    from omop_dml.results.folder import read_manifest

    load = od.load_pooled if read_manifest(arguments.results, POOLED) else od.load_results
    keys = (
        "target",
        "outcome",
        "comparator",
        "analysis",
        "method",
        "rows",
        "unblind",
        "exact_counts",
    )
    options = {key: getattr(arguments, key) for key in keys}
    od.save_manuscript(load(arguments.results), arguments.out, **options)
    _say(f"Open {arguments.out / DOCUMENT}. Its tables and figures are beside it.")


def _show_results(results: "od.Results", folder: Path, unblind: bool) -> None:
    from omop_dml.report.terminal import estimate_tables

    _show(estimate_tables(results, unblind))
    _say(f"The results, with risk differences and risk ratios, are in {folder}")
    _say(f"The study's fingerprint is {results.study.short_fingerprint}.")
    if len(results.heterogeneity):
        _say("Its heterogeneity.csv has the subgroups and effect modifiers.")
    _say(f"Open {folder / 'report.html'} in a browser, for the diagnostics and plots.")
    if (results.summary(unblind=unblind)["estimate (95% CI)"] == "withheld").any():
        again = shlex.join(["omop-dml", "report", str(folder), "--unblind"])
        _say(f"Estimates that failed a diagnostic are withheld. To see them: {again}")


def pack(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    od.pack_study(study, arguments.out, overwrite=arguments.overwrite)
    _say(f"{arguments.out} holds the study and all its definitions. Send it to each site.")
    _say(f"Its fingerprint is {study.short_fingerprint}.")


def convert(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    od.write_study(study, arguments.out, overwrite=arguments.overwrite)
    _say(f"{arguments.out} is the same study, with the fingerprint {study.short_fingerprint}.")


def export(arguments: Arguments) -> None:
    from omop_dml.network.export.writing import page_of

    options = {key: vars(arguments)[key] for key in ("min_count", "exact_counts", "exact_curves")}
    bundle = od.make_bundle(od.load_results(arguments.results), arguments.site, **options)
    od.save_bundle(bundle, arguments.out)
    rows = bundle.estimates
    _say(
        f"{arguments.out} has {(rows.status == 'ok').sum():,} of the {len(rows):,} estimates, and "
        f"{(rows.curve != '').sum():,} curves."
    )
    if bundle.exact_counts:
        _say(f"Counts under {bundle.min_count} are masked. Subtracting the others can give them.")
    else:
        _say(f"Every count is rounded to a multiple of {bundle.min_count}, and small ones masked.")
    if len(subgroups := bundle.heterogeneity):
        given = (subgroups.status == "ok").sum()
        _say(f"It also has {given:,} of the {len(subgroups):,} in subgroups.")
    if (rows.curve == "counts").any():
        _say("Masked counts of events can be worked out from its exact curves.")
    _say(f"Before you send it, show {page_of(arguments.out)} to your privacy officer.")


def pool(arguments: Arguments) -> None:
    from omop_dml.definitions import load_for_pooling
    from omop_dml.network.pooling.storage import POOLED, POOLED_FILES
    from omop_dml.network.pooling.terminal import pooled_tables
    from omop_dml.results.folder import require_ours

    require_ours(arguments.out, POOLED_FILES, POOLED)
    given = [load_for_pooling(path, **_of_specification(arguments)) for path in arguments.study]
    studies, syntheses = [one for one, _ in given if one], [one for _, one in given if one]
    if len(studies) > 1 or len(syntheses) > 1:
        raise DefinitionError("--study takes one study, and one evidence-synthesis specification.")
    results = od.pool(arguments.bundles, *studies, synthesis=next(iter(syntheses), None))
    od.save_pooled(results, arguments.out, unblind=arguments.unblind)
    _show(pooled_tables(results, arguments.unblind))
    summary = results.summary(unblind=arguments.unblind)
    _say(f"The pooled results are in {arguments.out}")
    _say(f"Open {arguments.out / 'report.html'} in a browser, for the plots by site.")
    if len(results.heterogeneity):
        _say("It also has the subgroups, as does heterogeneity.csv.")
    if (summary["estimate (95% CI)"] == "withheld").any():
        _say("Estimates that failed a diagnostic are withheld. To see them, add --unblind.")


def plasmode(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    from omop_dml.report.plasmode import PLASMODE, PLASMODE_FILES
    from omop_dml.report.terminal import plasmode_tables
    from omop_dml.results.folder import require_ours

    given = vars(arguments)
    settings = {key: given[key] for key in od.PlasmodeSettings.model_fields if key in given}
    if effects := [text.rpartition("=") for text in settings.pop("effect", [])]:
        settings["effect_of"] = {name: value for name, _, value in effects if name}
        if len(settings["effect_of"]) < sum(bool(name) for name, _, _ in effects):
            raise DefinitionError("effect: a target is given twice. Give each one a single effect.")
        if common := [value for name, _, value in effects if not name]:
            settings["effect"] = common
    require_ours(arguments.out, PLASMODE_FILES, PLASMODE)
    with _source(arguments) as source, _progress_bars() as progress:
        results = od.run_plasmode(
            source,
            study,
            analysis=arguments.analysis,
            n_jobs=arguments.jobs,
            checkpoint=arguments.out,
            scheduler=arguments.scheduler,
            progress=progress,
            **settings,
        )
    od.save_plasmode(results, arguments.out)
    _show(plasmode_tables(results.summary))
    _say(f"The tables, with every estimand, and their plot are in {arguments.out}")


def check(arguments: Arguments) -> None:
    study = od.load_study(arguments.study, **_of_specification(arguments))
    from omop_dml.report.terminal import check_tables

    with _connect_for_study(arguments) as cdm:
        _show(check_tables(od.check_study(cdm, study)))


def concepts(arguments: Arguments) -> None:
    from omop_dml.backends.address import open_with
    from omop_dml.report.terminal import concept_table

    text, schemas = " ".join(arguments.text), (arguments.cdm_schema, arguments.vocabulary_schema)
    with open_with(["concept"], arguments.db, *schemas) as cdm:
        found = od.find_concepts(cdm, text, arguments.domain or ())
    if found.empty:
        _say(f"No concept has {text!r} as its id or code, or those words in its name or a synonym.")
        return
    _show([concept_table(found[: max(arguments.limit, 1)])])
    if len(found) > arguments.limit:
        _say("There are more. Add a word or --domain, or raise --limit.")


def load(arguments: Arguments) -> None:
    schemas = arguments.cdm_schema, arguments.vocabulary_schema
    counts = od.load_cdm(arguments.folders, arguments.db, *schemas)
    for table, rows in counts.items():
        _say(f"{rows:>15,}  {table.upper()}")
    _say(f"Loaded {sum(counts.values()):,} rows into {len(counts)} tables.")


def cohort(arguments: Arguments) -> None:
    from omop_dml.definitions import load_definition
    from omop_dml.extract.cohort import look_up_aloud, rows_of
    from omop_dml.extract.study import CohortReader
    from omop_dml.results.cohort_files import write_cohorts, write_inclusion_counts

    if arguments.out.suffix.lower() not in (".csv", ".parquet"):
        raise OutputError(f"{arguments.out} names no format. End it in .csv or .parquet.")
    if (
        arguments.inclusion_counts
        and arguments.inclusion_counts.resolve() == arguments.out.resolve()
    ):
        raise OutputError("--out and --inclusion-counts name one file. Give each its own.")
    definitions = [load_definition(path) for path in arguments.definitions]
    cohorts: list[tuple[str, Any]] = []
    counts = {}
    outputs = [out for out in (arguments.out, arguments.inclusion_counts) if out]
    with _connect(arguments) as cdm:
        for out in outputs:
            require_writable(out, arguments.overwrite)
        defined = look_up_aloud(cdm, [d for d in definitions if not isinstance(d, od.Study)])
        found = zip(defined, rows_of(defined), strict=True)
        for definition in definitions:
            if isinstance(definition, od.Study):
                reader = cdm.consistently(partial(CohortReader, cdm, definition))
                log_notes(reader.notes)
                cohorts += reader.cohort_rows()
                continue
            cohort, rows = next(found)
            cohorts.append((definition.name, rows))
            if arguments.inclusion_counts:
                counts[len(cohorts)] = cohort.inclusion_counts()
    with ExitStack() as files:
        stages = [
            files.enter_context(staged_file(out, arguments.overwrite, private=True))
            for out in outputs
        ]
        write_cohorts(cohorts, stages[0])
        if arguments.inclusion_counts:
            write_inclusion_counts(counts, stages[1])
    for number, (name, rows) in enumerate(cohorts, 1):
        _say(f"{number}. {name}: {len(rows):,} rows, {rows.subject_id.nunique():,} persons")
    _say(f"{arguments.out} lists persons. Keep it inside the hospital.")


def describe(arguments: Arguments) -> None:
    from omop_dml.definitions import load_definition

    definition = load_definition(arguments.definition, **_of_specification(arguments))
    if not isinstance(definition, od.Study):
        _say(definition)
        return
    for place, wanted in definition.phenotypes.items():
        _say(f"{place}: {wanted}\n")
    if definition.comparisons:
        _say(f"Its comparisons are {'; '.join(map(str, definition.comparisons))}.")
    if definition.names_analyses:
        _say(f"Its analyses are {'; '.join(definition.analysis_names)}.")


def sql(arguments: Arguments) -> None:
    from omop_dml.check.sql_preview import preview_sql
    from omop_dml.definitions import load_definition

    schemas = arguments.cdm_schema, arguments.vocabulary_schema
    print(
        preview_sql(
            load_definition(arguments.definition, **_of_specification(arguments)),
            arguments.dialect,
            *schemas,
        ),
        end="",
    )


def synth(arguments: Arguments) -> None:
    from omop_dml.synth.hospital import SYSTOLIC_EFFECTS
    from omop_dml.synth.patients import LOG_ODDS_RATIOS
    from omop_dml.synth.vocabulary import DRUGS, GI_BLEED, MM_HG, NULL_OUTCOMES, SYSTOLIC

    hospital = od.make_hospital(arguments.persons, arguments.seed)
    od.write_cdm(arguments.db, hospital.tables, arguments.cdm_schema)
    _say(f"Wrote a synthetic hospital of {arguments.persons:,} persons. {INVENTED}")
    _say(f"True log odds ratios for GI bleed ({GI_BLEED}) within a year, against methotrexate:")
    for name, effect in list(zip(DRUGS, LOG_ODDS_RATIOS, strict=True))[1:]:
        _say(f"  {name}: {effect:+}")
    _say(f"True changes in systolic blood pressure ({SYSTOLIC}), in mm Hg ({MM_HG}):")
    for name, effect in list(zip(DRUGS, SYSTOLIC_EFFECTS, strict=True))[1:]:
        _say(f"  {name}: {effect:+}")
    _say(f"No drug affects the outcomes {NULL_OUTCOMES[0]} to {NULL_OUTCOMES[-1]}.")


def _of_specification(arguments: Arguments) -> dict[str, Any]:
    return {"with_dml": arguments.with_dml, "cohort_table": arguments.cohort_table}


def _connect(arguments: Arguments) -> "od.Cdm":
    from omop_dml.backends.address import open_with
    from omop_dml.cdm.tables import REQUIRED_TABLES
    from omop_dml.stats.threads import thread_count

    schemas = arguments.cdm_schema, arguments.vocabulary_schema
    return open_with(REQUIRED_TABLES, arguments.db, *schemas, threads=thread_count(arguments.jobs))


def _source(arguments: Arguments) -> "AbstractContextManager[od.Cdm | od.StudyData]":
    if arguments.data:
        return nullcontext(od.load_study_data(arguments.data))
    return _connect_for_study(arguments)


@contextmanager
def _connect_for_study(arguments: Arguments) -> Iterator["od.Cdm"]:
    from omop_dml.documents import Document

    try:
        with _connect(arguments) as cdm:
            yield cdm
    except ConceptError as error:
        if not error.problems:
            raise
        raise ConceptError(Document(arguments.study).located(error.problems)) from None


def _show(tables: Iterable[Any]) -> None:
    from rich.console import Console
    from rich.segment import Segments

    console = Console(width=None if sys.stdout.isatty() else 200)
    for table in tables:
        is_text = not hasattr(table, "columns")
        options = console.options.update(no_wrap=is_text, overflow="ignore" if is_text else None)
        parts = console.render(table, options)
        safe = Segments(part._replace(text=printable(part.text)) for part in parts)
        console.print(safe, crop=False)


def _say(text: object) -> None:
    """Names from a vocabulary or a file may hold characters that a terminal would obey."""
    print(printable(str(text)))


@contextmanager
def _progress_bars(always: bool = False) -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    console, tasks = Console(stderr=True), {}
    with Progress(*columns, console=console, disable=not (always or console.is_terminal)) as bars:

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)

        yield update
