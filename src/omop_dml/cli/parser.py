"""The commands' names and options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import omop_dml as od
from omop_dml.cli import commands
from omop_dml.errors import without_passwords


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


def _add_network_options(*parsers: argparse.ArgumentParser) -> None:
    pack, export, pool = parsers
    pack.add_argument("--out", type=Path, required=True, metavar="FILE", help=".yaml or .json")
    export.add_argument("--site", required=True, metavar="NAME", help="as the network knows it")
    export.add_argument("--out", type=Path, required=True, metavar="ZIP", help="the bundle")
    export.add_argument(
        "--min-count",
        type=int,
        default=5,
        metavar="N",
        help="round counts to multiples of N, and mask small ones (default 5)",
    )
    export.add_argument(
        "--exact-counts",
        action="store_true",
        help="only mask counts under N, as OHDSI does; subtracting the others can give small ones",
    )
    export.add_argument(
        "--exact-curves",
        action="store_true",
        help="also send the curves from which masked counts of events can be worked out",
    )
    pool.add_argument("bundles", type=Path, nargs="+", metavar="ZIP", help="one from each site")
    pool.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    pool.add_argument(
        "--study",
        "--synthesis",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="accept only this study's bundles; or pool as this Strategus specification says",
    )


def _add_manuscript_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "results", type=Path, metavar="DIR", help="a site's results, or pooled ones"
    )
    command.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder to write"
    )
    for name in "outcome", "target", "comparator", "analysis":
        command.add_argument(f"--{name}", metavar="NAME", help=f"only this {name}'s results")
    command.add_argument("--method", metavar="NAME", help="default: the first adjusted one")
    command.add_argument(
        "--rows", metavar="CSV", help="the covariates of Table 1; default: OHDSI's standard ones"
    )


def _add_specification_options(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("for a Strategus specification")
    group.add_argument(
        "--with-dml", action="store_true", help="add hazard_dml and offset_dml beside each analysis"
    )
    group.add_argument(
        "--cohort-table", metavar="NAME", help="read its cohorts from this table, and build none"
    )


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="omop-dml", description="Comparative studies on OMOP CDM databases.")
    parser.add_argument("--version", action="version", version=f"omop-dml {od.__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        function: Callable[[commands.Arguments], None], purpose: str
    ) -> argparse.ArgumentParser:
        made = choices.add_parser(function.__name__, help=purpose, description=purpose)
        made.set_defaults(command=function)
        return made

    demo = command(
        commands.demo, "invent a hospital, run a study on it, and compare with the truth"
    )
    run = command(commands.run, "run a study and write its results")
    extract = command(
        commands.extract, "save a study's data, so that it can be fitted without the database"
    )
    report = command(commands.report, "show stored results again, and rewrite their report.html")
    manuscript = command(commands.manuscript, "write a paper's tables and figures, and a Word file")
    _add_manuscript_options(manuscript)
    check = command(
        commands.check, "show a study's concepts, records and attrition, without estimates"
    )
    plasmode = command(
        commands.plasmode, "try the methods on a study's cohort, with invented outcomes"
    )
    cohort = command(commands.cohort, "write the rows of cohort definitions, or of a study's arms")
    describe = command(
        commands.describe, "say in plain English what a cohort definition or a study asks for"
    )
    sql = command(commands.sql, "print the SQL of a study or cohort definition, for review")
    synth = command(
        commands.synth, "write a synthetic hospital with known effects into an empty database"
    )
    load = command(commands.load, "load CSV, Parquet and Athena files into a new database")
    concepts = command(commands.concepts, "find concepts by name or code, with their records")
    pack = command(
        commands.pack, "write a study and all its definitions as one file, to send to sites"
    )
    export = command(
        commands.export, "write the masked bundle of results that may leave a hospital"
    )
    pool = command(commands.pool, "pool the sites' bundles, and calibrate on their pooled controls")

    convert = command(commands.convert, "write a Strategus specification as a study file of ours")
    convert.add_argument("--out", type=Path, required=True, metavar="FILE", help=".yaml or .json")

    for made in run, extract, check, plasmode, pack, convert:
        kinds = "a YAML or JSON study file, or a Strategus specification"
        made.add_argument("study", type=Path, metavar="STUDY", help=kinds)
    for made in run, extract, check, plasmode, pack, convert, describe, sql, pool:
        _add_specification_options(made)
    definition = "a cohort from ATLAS, one of our own, or a study"
    cohort.add_argument("definitions", type=Path, nargs="+", metavar="DEFINITION", help=definition)
    for made in describe, sql:
        made.add_argument("definition", type=Path, metavar="DEFINITION", help=definition)
    sql.add_argument(
        "--dialect",
        type=lambda name: "postgresql" if name.lower() == "postgres" else name.lower(),
        choices=["duckdb", "postgresql", "spark"],
        default="postgresql",
    )
    for made in run, extract, check, plasmode, cohort, concepts:
        source = made.add_mutually_exclusive_group()
        forms = "a DuckDB file, a folder or zip of CSV or Parquet, or a postgresql:// or sc:// URL"
        source.add_argument("--db", help=f"{forms} (default: $OMOP_DML_DB)")
        if made in (run, plasmode):
            saved = "the study's saved data, in place of the database"
            source.add_argument("--data", type=Path, metavar="FILE", help=saved)
    for made in synth, load:
        made.add_argument("--db", help="a new DuckDB file or a postgresql:// URL (or $OMOP_DML_DB)")
    load.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help="or a zip of tables")
    concepts.add_argument(
        "text", nargs="+", metavar="TEXT", help="words of a name, a code or an id"
    )
    concepts.add_argument("--domain", action="append", metavar="NAME", help="such as Drug")
    concepts.add_argument("--limit", type=int, default=25, metavar="N", help="default 25")
    for made in run, extract, check, plasmode, cohort, sql, synth, load, concepts:
        made.add_argument("--cdm-schema", metavar="NAME", help="the schema of the clinical tables")
    for made in run, extract, check, plasmode, cohort, sql, load, concepts:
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
            "--scheduler",
            metavar="ADDRESS",
            help="fit on this Dask cluster, which is sent the data",
        )
    for made in run, extract, check, plasmode, cohort:
        made.add_argument(
            "--jobs", type=int, default=-1, metavar="N", help="threads at most (default: all cores)"
        )
    run.add_argument(
        "--save-data", type=Path, metavar="FILE", help="also save the study's data, as extract does"
    )
    extract.add_argument("--out", type=Path, required=True, metavar="FILE", help="such as data.zip")
    plasmode.add_argument("--analysis", metavar="NAME", help="default: the study's first")
    export.add_argument("results", type=Path, metavar="DIR", help="a results folder")
    report.add_argument(
        "results",
        type=Path,
        metavar="DIR",
        help="a results folder; or a zip from export, for a page to share",
    )
    for made in report, manuscript:
        made.add_argument(
            "--exact-counts", action="store_true", help="do not mask a folder's counts from 1 to 4"
        )
    _add_network_options(pack, export, pool)
    for made in run, report, pool, manuscript:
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
    for made in cohort, pack, convert:
        made.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    return parser
