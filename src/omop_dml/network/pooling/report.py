"""Pooled results as a page."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from omop_dml import __version__
from omop_dml.network.pooling.results import PooledResults
from omop_dml.report import forests, methods_paragraph, table_one, tables, time_tables, wording
from omop_dml.report.blocks import Absent, Block, Forest, Row, Table, Text, Tone
from omop_dml.report.evidence import ARMS, Evidence, Source
from omop_dml.report.forests import Entry
from omop_dml.report.layout import Searches, render_page
from omop_dml.stats.effect import Status


def render_pooled(results: PooledResults, unblind: bool) -> str:
    source, limits, count = Source.of(results, unblind), limits_of(results), len(results.bundles)
    return render_page(
        source,
        partial(_evidence, limits),
        about=f"Pooled from {count} site{'s' * (count > 1)} by omop-dml {__version__}, study "
        f"{results.study.short_fingerprint}.",
        preface=[],
        sections={
            "Notes": list(map(Text, results.notes)),
            "Sites": [_sites(results)],
            "Methods": [*map(Text, paragraphs(results)), tables.checks_explained(limits)],
            "Concepts": [tables.concepts(results.concepts)] if len(results.concepts) else [],
        },
    )


def limits_of(results: PooledResults) -> tables.Limits:
    limits = results.synthesis.diagnostics(results.study.diagnostics)
    ceilings = {"balance": limits.max_smd, "mdrr": limits.max_mdrr, "ease": limits.max_ease}
    ceilings |= {"i_squared": limits.max_i_squared, "tau": limits.max_tau}
    return {name: (ceiling, True) for name, ceiling in ceilings.items()}


def _evidence(limits: tables.Limits, task: Evidence, searches: Searches) -> Iterator[Block]:
    row = task.estimate()
    covariates = task.covariates(row)
    yield by_site(task)
    yield from tables.estimates(task, limits)
    alpha = task.source.study.diagnostics.balance_alpha or 0
    for one in (one for one in task["balance"] if one.balance_p <= alpha):
        yield Text(
            (
                f"Under {wording.method(one)}, {task.source.covariate_name(one)} has a pooled "
                f"SMD of {one.smd:+.2f}."
            ),
            Tone.QUIET,
        )
    if parts := list(tables.subgroups(task, limits)):
        yield from (forests.across_subgroups([task]), *parts)
    yield Text("The outcome", Tone.HEADING)
    yield rates_by_site(task, row)
    yield from time_tables.time_course(task, row)
    yield from time_tables.follow_up(task, row)
    yield Text("Who was compared", Tone.HEADING)
    yield table_one.characteristics(task, row, covariates)
    yield from [table_one.least_balanced(task, row, covariates)] if len(covariates) else []
    yield from searches.of(task, covariates)


def by_site(task: Evidence, method: str | None = None) -> Forest | Absent:
    """For each method, the sites and their pool."""
    entries = []
    for first in task.answers if method is None else [task.estimate(method)]:
        heading = f"{wording.method(first)}: {wording.estimand(first)}"
        entries += [
            Entry(heading, x.site, x, _in_place_of_estimate(x))
            for x in task.of_method("sites", first)
        ]
        entries += [
            Entry(
                heading,
                f"Pooled, {wording.MODELS[row.model]}",
                row,
                is_answer=row is task.estimate(method),
            )
            for row in task.of_method("estimates", first)
            if row.sites
        ]
    found = forests.forest("By site", entries, task.source.unblind)
    note = " A site's estimate that is withheld for lack of power is still pooled."
    return found._replace(caption=found.caption + note) if isinstance(found, Forest) else found


def _in_place_of_estimate(row: Any) -> str:
    if row.left_out:
        return f"left out: {wording.left_out(row.left_out)}"
    return "" if row.status == Status.OK else "few events; pooled by its curve"


def rates_by_site(task: Evidence, row: Any) -> Table:
    sites = task.of_method("sites", row)
    used = [one for one in sites if not one.left_out]
    whole = [one for one in used if one.status == Status.OK]
    groups = [(one.site + " (left out)" * bool(one.left_out), [one]) for one in sites]
    groups += [("All that are pooled", used)] * bool(used)
    groups += [("Those with no masked count", whole)] * (1 < len(whole) < len(used))
    lines = [
        Row([name, drug, *time_tables.rate_cells(task, own, arm)], is_answer=own is used)
        for name, own in groups
        for arm, drug in zip(ARMS, task.drugs, strict=True)
    ]
    caption = f"{time_tables.rate_caption(task, row)} They are as the sites rounded them."
    return Table(
        "Events and rates", ["Site", "Drug", *time_tables.RATE_HEADINGS], lines, caption, 2
    )


def _sites(results: PooledResults) -> Table:
    lines = [
        Row(
            [
                row.site,
                row.package_version,
                row.vocabulary_version,
                "exact" if row.exact_curves else "from their bounds",
                str(row.min_count),
            ]
        )
        for row in results.bundles.itertuples()
    ]
    headings = ["Site", "omop-dml", "Vocabulary", "Curves of masked counts", "Threshold for counts"]
    return Table("What each ran and sent", headings, lines, text_columns=4)


def paragraphs(results: PooledResults) -> Iterator[str]:
    """Each analysis's design, and then how the sites were pooled."""
    study, synthesis, rows, nulls = (
        results.study,
        results.synthesis,
        results.estimates,
        results.calibration,
    )
    for name, analysis in study.every_analysis.items():
        sentences = [f"Analysis “{name}”."] * study.names_analyses
        sentences += methods_paragraph.design(study, analysis, "at each site")
        sentences += methods_paragraph.methods_used(
            rows[(rows.analysis == name) & ~rows.negative_control], analysis, "pooled "
        )
        sentences += methods_paragraph.calibration(
            nulls[(nulls.analysis == name) & (nulls.model == synthesis.model)]
        )
        yield " ".join(sentences)
    pooled = "estimates with their errors" if synthesis.normal else "log-likelihood curves"
    mean_sd, spread_sd = synthesis.prior_sds
    yield (
        f"Each of {len(results.bundles)} sites ran the same study file. We pooled the "
        f"{pooled} of those "
        "that failed no check of validity, for each method and estimand on its own. A fixed effect "
        "adds them. Random effects were fitted by REML, with Knapp and Hartung's "
        "interval but never "
        "a smaller error than the usual one, and for ratios also by numerical integration under a "
        f"normal prior on the mean (SD {mean_sd:g}) and a half-normal one on the SD between sites "
        f"(scale {spread_sd:g}). A ratio's answer is that of {wording.MODELS[synthesis.model]}."
        + " The negative controls were pooled over the same sites as each outcome."
        * bool(len(nulls))
    )
