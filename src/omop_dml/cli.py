"""The command line. Each command imports what it needs, so that the others start quickly."""

import argparse
import io
import logging
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import omop_dml as od
from omop_dml.errors import DefinitionError, OmopDmlError, OutputError, without_passwords

Arguments = argparse.Namespace
INVENTED = "These data are invented. They say nothing about the real drugs."


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    notes = _Notes()
    logger = logging.getLogger("omop_dml")
    logger.addHandler(notes)
    try:
        arguments.command(arguments)
    except BrokenPipeError:  # as when piped into head
        return 1
    except (OmopDmlError, OSError) as error:
        print(f"omop-dml: {without_passwords(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("omop-dml: interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(notes)
    for note in notes.messages:
        print(f"Note: {note}", file=sys.stderr if arguments.command is not _check else sys.stdout)
    return 0


def _demo(arguments: Arguments) -> None:
    with _progress_bars(always=True) as progress:
        from omop_dml.demo import run_demo
        from omop_dml.report.terminal import estimate_tables

        results = run_demo(arguments.out, arguments.persons, arguments.seed, progress)
    _show(estimate_tables(results, unblind=True))  # the point here is to set each beside the truth
    print(f"{INVENTED}\nThe database, the study file and the results are in {arguments.out}")
    print(f"Open {arguments.out / 'report.html'} in a browser.")


def _run(arguments: Arguments) -> None:
    study = od.load_study(arguments.study)
    from omop_dml.report.files import RESULT_FILES, write_results
    from omop_dml.report.folder import staged_folder

    with _connect(arguments) as cdm, staged_folder(arguments.out, RESULT_FILES) as stage:
        with _progress_bars() as progress:
            results = od.run_study(cdm, study, n_jobs=arguments.jobs, progress=progress)
        write_results(results, stage, arguments.unblind)
    _show_results(results, arguments.out, arguments.unblind)


def _report(arguments: Arguments) -> None:
    from omop_dml.report.files import rewrite_report

    results = rewrite_report(arguments.results, arguments.unblind)
    _show_results(results, arguments.results, arguments.unblind)


def _show_results(results: "od.Results", folder: Path, unblind: bool) -> None:
    from omop_dml.report.terminal import estimate_tables

    _show(estimate_tables(results, unblind))
    print(f"The results, with risk differences and risk ratios, are in {folder}")
    print(f"The study's fingerprint is {results.study.short_fingerprint}.")
    if len(results.heterogeneity):
        print("Its heterogeneity.csv has the subgroups and effect modifiers.")
    print(f"Open {folder / 'report.html'} in a browser, for the diagnostics and plots.")
    if (results.summary(unblind=unblind)["estimate (95% CI)"] == "withheld").any():
        again = shlex.join(["omop-dml", "report", str(folder), "--unblind"])
        print(f"Estimates that failed a diagnostic are withheld. To see them: {again}")


def _pack(arguments: Arguments) -> None:
    study = od.load_study(arguments.study)
    od.pack_study(study, arguments.out, overwrite=arguments.overwrite)
    print(f"{arguments.out} holds the study and all its definitions. Send it to each site.")
    print(f"Its fingerprint is {study.short_fingerprint}.")


def _export(arguments: Arguments) -> None:
    from omop_dml.network.archive import page_of

    options = {"min_count": arguments.min_count, "exact_curves": arguments.exact_curves}
    bundle = od.make_bundle(od.load_results(arguments.results), arguments.site, **options)
    od.save_bundle(bundle, arguments.out)
    rows = bundle.estimates
    print(
        f"{arguments.out} has {(rows.status == 'ok').sum():,} of the {len(rows):,} estimates, and "
        f"{(rows.curve != '').sum():,} curves. Counts under {bundle.min_count} are masked."
    )
    if (rows.curve == "counts").any():
        print("Masked counts of events can be worked out from its exact curves.")
    print(f"Before you send it, show {page_of(arguments.out)} to your privacy officer.")


def _pool(arguments: Arguments) -> None:
    from omop_dml.network.report import POOLED, POOLED_FILES, left_out
    from omop_dml.report.folder import require_ours
    from omop_dml.report.terminal import summary_tables

    require_ours(arguments.out, POOLED_FILES, POOLED)
    results = od.pool(arguments.bundles, arguments.study and od.load_study(arguments.study))
    od.save_pooled(results, arguments.out, unblind=arguments.unblind)
    summary = results.summary(unblind=arguments.unblind)
    for (outcome, target), rows in summary.groupby(["outcome", "target"], sort=False):
        _show(summary_tables(rows))
        print("".join(f" {line}\n" for line in left_out(results, target, outcome)))
    print(f"The pooled results are in {arguments.out}")
    print(f"Open {arguments.out / 'report.html'} in a browser, for the plots by site.")
    if (summary["estimate (95% CI)"] == "withheld").any():
        print("Estimates that failed a diagnostic are withheld. To see them, add --unblind.")


def _plasmode(arguments: Arguments) -> None:
    study = od.load_study(arguments.study)
    from omop_dml.report.folder import require_ours
    from omop_dml.report.plasmode import PLASMODE, PLASMODE_FILES
    from omop_dml.report.terminal import plasmode_tables

    given = vars(arguments)
    settings = {key: given[key] for key in od.PlasmodeSettings.model_fields if key in given}
    if effects := [text.rpartition("=") for text in settings.pop("effect", [])]:
        settings["effect_of"] = {name: value for name, _, value in effects if name}
        if len(settings["effect_of"]) < sum(bool(name) for name, _, _ in effects):
            raise DefinitionError("effect: a target is given twice. Give each one a single effect.")
        if common := [value for name, _, value in effects if not name]:
            settings["effect"] = common
    require_ours(arguments.out, PLASMODE_FILES, PLASMODE)
    with _connect(arguments) as cdm, _progress_bars() as progress:
        running = {"n_jobs": arguments.jobs, "checkpoint": arguments.out, "progress": progress}
        results = od.run_plasmode(cdm, study, **running, **settings)
    od.save_plasmode(results, arguments.out)
    _show(plasmode_tables(results.summary))
    print(f"The tables, with every estimand, and their plot are in {arguments.out}")


def _check(arguments: Arguments) -> None:
    study = od.load_study(arguments.study)
    from omop_dml.report.terminal import check_tables

    with _connect(arguments) as cdm:
        _show(check_tables(od.check_study(cdm, study)))


def _cohort(arguments: Arguments) -> None:
    from omop_dml.definitions import load_definition
    from omop_dml.extract.cohort import look_up, rows_of
    from omop_dml.report.files import write_cohorts, write_inclusion_counts
    from omop_dml.report.folder import staged_private_file
    from omop_dml.study.selection import Selection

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
    with _connect(arguments) as cdm, ExitStack() as files:
        path, counts_path = (
            out and files.enter_context(staged_private_file(out, arguments.overwrite))
            for out in (arguments.out, arguments.inclusion_counts)
        )
        defined = look_up(cdm, [d for d in definitions if not isinstance(d, od.Study)])
        found = zip(defined, rows_of(defined), strict=True)
        for definition in definitions:
            if isinstance(definition, od.Study):
                cohorts += Selection(cdm, definition).cohorts().items()
                continue
            cohort, rows = next(found)
            cohorts.append((definition.name, rows))
            if counts_path:
                counts[len(cohorts)] = cohort.inclusion_counts()
        write_cohorts(cohorts, path)
        if counts_path:
            write_inclusion_counts(counts, counts_path)
    for number, (name, rows) in enumerate(cohorts, 1):
        print(f"{number}. {name}: {len(rows):,} rows, {rows.subject_id.nunique():,} persons")
    print(f"{arguments.out} lists persons. Keep it inside the hospital.")


def _describe(arguments: Arguments) -> None:
    from omop_dml.definitions import load_definition

    definition = load_definition(arguments.definition)
    if not isinstance(definition, od.Study):
        print(definition)
        return
    for place, wanted in definition.phenotypes.items():
        print(f"{place}: {wanted}\n")


def _sql(arguments: Arguments) -> None:
    from omop_dml.definitions import load_definition
    from omop_dml.study.review import review_sql

    schemas = arguments.cdm_schema, arguments.vocabulary_schema
    print(review_sql(load_definition(arguments.definition), arguments.dialect, *schemas), end="")


def _synth(arguments: Arguments) -> None:
    from omop_dml.synth.hospital import SYSTOLIC_EFFECTS
    from omop_dml.synth.patients import LOG_ODDS_RATIOS
    from omop_dml.synth.vocabulary import DRUGS, GI_BLEED, MM_HG, NULL_OUTCOMES, SYSTOLIC

    hospital = od.make_hospital(arguments.persons, arguments.seed)
    od.write_cdm(arguments.db, hospital.tables, arguments.cdm_schema)
    print(f"Wrote a synthetic hospital of {arguments.persons:,} persons. {INVENTED}")
    print(f"True log odds ratios for GI bleed ({GI_BLEED}) within a year, against methotrexate:")
    for name, effect in list(zip(DRUGS, LOG_ODDS_RATIOS, strict=True))[1:]:
        print(f"  {name}: {effect:+}")
    print(f"True changes in systolic blood pressure ({SYSTOLIC}), in mm Hg ({MM_HG}):")
    for name, effect in list(zip(DRUGS, SYSTOLIC_EFFECTS, strict=True))[1:]:
        print(f"  {name}: {effect:+}")
    print(f"No drug affects the outcomes {NULL_OUTCOMES[0]} to {NULL_OUTCOMES[-1]}.")


def _connect(arguments: Arguments) -> "od.Cdm":
    return od.connect(arguments.db, arguments.cdm_schema, arguments.vocabulary_schema)


def _show(tables: Iterable[Any]) -> None:
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() else 200)
    for table in tables:
        console.print(table, soft_wrap=not hasattr(table, "columns"))


@contextmanager
def _progress_bars(always: bool = False) -> Iterator[Callable[[str, int, int], None]]:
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


class _Notes(logging.Handler):
    """Held back until the end, where they are seen, and where an error stands alone."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {without_passwords(message)}. See {self.prog} --help.\n")


def _add_plasmode_options(command: argparse.ArgumentParser) -> None:
    """One that is not given is left out, so that its default stands in the settings alone."""
    group = command.add_argument_group(
        "simulation",
        "Each combination of persons, risk, effect and shared is a scenario. After an "
        "interruption, the same command goes on where it stopped.",
        argument_default=argparse.SUPPRESS,
    )
    for name, metavar, purpose in [
        ("persons", "N", "new users to draw, over all the exposures (default: all)"),
        ("risk", "P", "the risk on the reference, such as 0.05 (default: the first outcome's)"),
        ("effect", "[TARGET=]X", "the true conditional log odds ratio (default 0.2)"),
        ("shared", "S", "how much of the risk goes with treatment, 0 to 1 (default 0.25)"),
        ("methods", "NAME", "in place of the study's"),
        ("learners", "NAME", "in place of the study's"),
    ]:
        group.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=purpose)
    group.add_argument("--repetitions", metavar="N", help="of each scenario (default 200)")
    group.add_argument(
        "--risk-factors", metavar="N", help="covariates with an effect (default 500)"
    )
    group.add_argument("--seed", metavar="S", help="in place of the study's")
    group.add_argument(
        "--observed-treatment", action="store_true", help="keep each person's real drug"
    )


def _add_network_options(*commands: argparse.ArgumentParser) -> None:
    pack, export, pool = commands
    pack.add_argument("--out", type=Path, required=True, metavar="FILE", help=".yaml or .json")
    export.add_argument("--site", required=True, metavar="NAME", help="as the network knows it")
    export.add_argument("--out", type=Path, required=True, metavar="ZIP", help="the bundle")
    export.add_argument(
        "--min-count", type=int, default=5, metavar="N", help="mask counts under N (default 5)"
    )
    export.add_argument(
        "--exact-curves",
        action="store_true",
        help="also send the curves from which masked counts of events can be worked out",
    )
    pool.add_argument("bundles", type=Path, nargs="+", metavar="ZIP", help="one from each site")
    pool.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    pool.add_argument("--study", type=Path, metavar="FILE", help="accept only this study's bundles")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="omop-dml", description="Comparative studies on OMOP CDM databases.")
    parser.add_argument("--version", action="version", version=f"omop-dml {od.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[[Arguments], None], purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(function.__name__[1:], help=purpose, description=purpose)
        made.set_defaults(command=function)
        return made

    demo = command(_demo, "invent a hospital, run a study on it, and compare with the truth")
    run = command(_run, "run a study and write its results")
    report = command(_report, "show stored results again, and rewrite their report.html")
    check = command(_check, "show a study's concepts, records and attrition, without estimates")
    plasmode = command(_plasmode, "try the methods on a study's cohort, with invented outcomes")
    cohort = command(_cohort, "write the rows of cohort definitions, or of a study's arms")
    describe = command(
        _describe, "say in plain English what a cohort definition or a study asks for"
    )
    sql = command(_sql, "print the SQL of a study or cohort definition, for review")
    synth = command(_synth, "write a synthetic hospital with known effects into an empty database")
    pack = command(_pack, "write a study and all its definitions as one file, to send to sites")
    export = command(_export, "write the masked bundle of results that may leave a hospital")
    pool = command(_pool, "pool the sites' bundles, and calibrate on their pooled controls")

    for made in run, check, plasmode, pack:
        made.add_argument("study", type=Path, metavar="STUDY", help="a YAML or JSON study file")
    definition = "a cohort from ATLAS, one of our own, or a study"
    cohort.add_argument("definitions", type=Path, nargs="+", metavar="DEFINITION", help=definition)
    for made in describe, sql:
        made.add_argument("definition", type=Path, metavar="DEFINITION", help=definition)
    sql.add_argument(
        "--dialect",
        type=lambda name: "postgresql" if name.lower() == "postgres" else name.lower(),
        choices=["duckdb", "postgresql"],
        default="postgresql",
    )
    for made in run, check, plasmode, cohort:
        forms = "a DuckDB file, a folder or zip of CSV or Parquet tables, or a postgresql:// URL"
        made.add_argument("--db", help=f"{forms} (default: $OMOP_DML_DB)")
    synth.add_argument("--db", help="a new DuckDB file or a postgresql:// URL (or $OMOP_DML_DB)")
    for made in run, check, plasmode, cohort, sql, synth:
        made.add_argument("--cdm-schema", metavar="NAME", help="the schema of the clinical tables")
    for made in run, check, plasmode, cohort, sql:
        made.add_argument("--vocabulary-schema", metavar="NAME", help="if it is another schema")
    for made in demo, synth:
        made.add_argument("--persons", type=int, default=20_000, metavar="N", help="default 20000")
        made.add_argument("--seed", type=int, default=0, metavar="S", help="default 0")
    demo.add_argument("--out", type=Path, default="demo", metavar="DIR", help="default: demo")
    for made in run, plasmode:
        made.add_argument(
            "--out", type=Path, required=True, metavar="DIR", help="the results folder"
        )
        made.add_argument(
            "--jobs", type=int, default=-1, metavar="N", help="threads (default: all)"
        )
    for made in report, export:
        made.add_argument("results", type=Path, metavar="DIR", help="a results folder")
    _add_network_options(pack, export, pool)
    for made in run, report, pool:
        made.add_argument(
            "--unblind", action="store_true", help="also show estimates that failed a diagnostic"
        )
    _add_plasmode_options(plasmode)
    cohort.add_argument("--out", type=Path, required=True, metavar="FILE", help=".csv or .parquet")
    cohort.add_argument(
        "--inclusion-counts",
        type=Path,
        metavar="FILE",
        help="also write each inclusion rule's counts, as CSV",
    )
    for made in cohort, pack:
        made.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    return parser
