"""The page that a site, a bundle and a network share: an overview, and each result on demand."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from omop_dml.report import controls, forests, markup, prose, tables
from omop_dml.report.blocks import Block, Search, Text, Tone
from omop_dml.report.covariates import Covariates
from omop_dml.report.evidence import Evidence, Source
from omop_dml.report.html import packed, render
from omop_dml.results import summary
from omop_dml.results.blinding import is_shown

# With more results, only the first few have their evidence in plain HTML. The rest is packed.
MAX_PLAIN, FEW_PLAIN = 20, 5
MAX_IN_FOREST = 30  # estimates, at the top of the page


class Part(NamedTuple):
    anchor: str
    title: str
    lead: Markup  # always in view
    plain: Markup  # either this
    packed: str  # or this


class Searches:
    """The lists of covariates that a page embeds. With many results, a comparison has one."""

    def __init__(self, source: Source) -> None:
        self._is_each = len(source.tasks) <= MAX_PLAIN
        self._found: dict[tuple[str, ...], Search] = {}
        self._names: dict[str, int] = {}
        self._lists: list[str] = []

    def of(self, task: Evidence, found: Covariates) -> list[Search]:
        key = task.key if self._is_each else task.key[:-1]
        if key not in self._found and len(found):
            caption = f"Search the {len(found):,} that are listed for {task.key.outcome}."
            self._found[key] = Search(len(self._lists), caption)
            self._lists.append(self._packed(task, found))
        return [self._found[key]] if key in self._found else []

    def _packed(self, task: Evidence, found: Covariates) -> str:
        """Figures are whole numbers of their last digit, and null where they may not be shown."""
        means = found.means[0] * np.where(found.is_share, 1000, 10)
        hidden = np.vstack([found.is_masked, [found.is_masked.any(axis=0)] * 2])
        figures = np.where(hidden, np.nan, np.vstack([means, found.smds * 100]).round())
        content = {
            "drugs": task.drugs,
            "names": [self._names.setdefault(name, len(self._names)) for name in found.names],
            "isShare": found.is_share.astype(int).tolist(),
            "figures": [[int(x) if x == x else None for x in own] for own in figures.tolist()],
        }
        return packed(json.dumps(content))

    def embedded(self) -> dict[str, str]:
        lists = {f"covariates-{k}": text for k, text in enumerate(self._lists)}
        return lists | {"covariate-names": packed(json.dumps(list(self._names)))}


def render_page(
    source: Source,
    evidence: Callable[[Evidence, Searches], Iterable[Block]],
    *,
    preface: Sequence[Block],
    findings: Sequence[Block] = (),
    sections: dict[str, Sequence[Block]],
    **values: Any,
) -> str:
    """`findings` follow the overview, and the `sections` end the page."""
    tasks, searches, study = source.tasks, Searches(source), source.study
    answers, plain = [], MAX_PLAIN if len(tasks) <= MAX_PLAIN else min(FEW_PLAIN, MAX_PLAIN)
    for k, task in enumerate(tasks):
        tone = Tone.ANSWER if is_shown(task.estimate(), False) else Tone.WARNING
        lead = [Text(prose.answer(task), tone)]
        answers.append(
            _part(f"part-{k + 1}", task.title, lead, evidence(task, searches), k < plain)
        )
    calibrations = [
        _part(
            f"controls-{k + 1}", summary.pair_label(own.rows[0], study), [], own.blocks(), k < plain
        )
        for k, own in enumerate(controls.controls_by_comparison(source).values())
    ]
    if source.unblind:
        warning = "This report is unblinded. It also shows the estimates that failed a diagnostic."
        preface = [*preface, Text(warning, Tone.WARNING)]
    if sum(len(task.answers) for task in tasks) <= MAX_IN_FOREST:
        findings = [*findings, forests.across_methods(tasks)]
    return render(
        "report.html",
        study=study,
        preface=markup.as_html(preface),
        overview=markup.table(tables.overview(tasks, [part.anchor for part in answers])),
        findings=markup.as_html(findings),
        answers=answers,
        calibrations=calibrations,
        sections={title: markup.as_html(blocks) for title, blocks in sections.items() if blocks},
        embedded=searches.embedded(),
        **values,
    )


def _part(
    anchor: str, title: str, lead: list[Text], blocks: Iterable[Block], is_plain: bool
) -> Part:
    if is_plain:
        return Part(anchor, title, markup.as_html(lead), markup.as_html(blocks), "")
    body = packed(markup.as_html(blocks, markup.COARSE_GRID))
    return Part(anchor, title, markup.as_html(lead), Markup(), body)
