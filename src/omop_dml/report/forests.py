"""Estimates side by side: across methods, outcomes, analyses, subgroups or sites."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from omop_dml.report import wording
from omop_dml.report.axes import linear_axis, ratio_axis
from omop_dml.report.blocks import COMPARATOR, INK, TARGET, Absent, Axis, Forest, Interval, Line
from omop_dml.report.evidence import Evidence
from omop_dml.results import summary
from omop_dml.results.blinding import WITHHELD, is_shown
from omop_dml.results.verdicts import failed, undecided
from omop_dml.stats.estimands import DIFFERENCES, Estimand

WIDEST = 3  # times the usual width; a wider interval runs off the scale, and does not squeeze it
TITLE = "Forest plot"


class Entry(NamedTuple):
    heading: str
    label: str
    row: Any
    text: str = ""  # in place of the estimate
    is_answer: bool = False


def across_methods(tasks: Sequence[Evidence], method: str | None = None) -> Forest | Absent:
    entries = [
        Entry(task.title, wording.method(row), row, is_answer=row is task.estimate())
        for task in tasks
        for row in task.answers
        if method is None or row.method == task.estimate(method).method
    ]
    return forest(TITLE, entries, tasks[0].source.unblind)


def across_outcomes(tasks: Sequence[Evidence], method: str | None = None) -> Forest | Absent:
    entries = [
        Entry(
            f"{summary.pair_label(row, task.source.study)}, by {wording.method(row)}",
            row.outcome,
            row,
        )
        for task, row in _estimates(tasks, method)
    ]
    return forest("Across outcomes", entries, tasks[0].source.unblind)


def across_analyses(tasks: Sequence[Evidence], method: str | None = None) -> Forest | Absent:
    entries = [
        Entry(
            f"{row.outcome}: {row.target} against {row.comparator}",
            f"{row.analysis}, by {wording.method(row)}",
            row,
        )
        for _, row in _estimates(tasks, method)
    ]
    return forest("Across analyses", entries, tasks[0].source.unblind)


def across_subgroups(tasks: Sequence[Evidence], method: str | None = None) -> Forest | Absent:
    entries = []
    for task, overall in _estimates(tasks, method):
        parts = {
            row.subgroup: row for row in task.of_method("heterogeneity", overall) if row.subgroup
        }
        heading = f"{task.title}, by {wording.method(overall)}"
        entries += [Entry(heading, "Everyone", overall, is_answer=True)] * bool(parts)
        entries += [Entry(heading, name, row) for name, row in parts.items()]
    return forest("Across subgroups", entries, tasks[0].source.unblind)


ACROSS = {
    "methods": across_methods,
    "outcomes": across_outcomes,
    "analyses": across_analyses,
    "subgroups": across_subgroups,
}


def _estimates(tasks: Sequence[Evidence], method: str | None) -> list[tuple[Evidence, Any]]:
    """Analyses need not share their methods. If none has that one, the first says so."""
    own = [task for task in tasks if any(method in (None, row.method) for row in task.answers)]
    return [(task, task.estimate(method)) for task in own or tasks]


def forest(title: str, entries: Iterable[Entry], unblind: bool) -> Forest | Absent:
    """Ratios share a panel, and each kind of difference has its own."""
    scales: dict[tuple[str, ...], dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        row = entry.row
        scales[(row.estimand, row.unit) * (row.estimand in DIFFERENCES)][entry.heading].append(
            entry
        )
    if not scales:
        return Absent(title, "The study has nothing of the kind.")
    panels = []
    for groups in scales.values():
        lines = [
            line
            for heading, own in groups.items()
            for line in [*[Line(heading)] * bool(heading), *(_line(one, unblind) for one in own)]
        ]
        panels.append((_axis([one.row for own in groups.values() for one in own], lines), lines))
    drawn = [(axis, one) for axis, lines in panels for line in lines for one in line.intervals]
    applies = {
        "Left of the line, the outcome is lower on the first drug than on the second.": True,
        "Blue is calibrated on the negative controls.": any(
            x.colour == COMPARATOR for _, x in drawn
        ),
        "The answer is shaded.": any(line.is_answer for _, lines in panels for line in lines),
        "Orange failed a diagnostic.": any(x.colour == TARGET for _, x in drawn),
        "A hollow mark has an inconclusive diagnostic.": any(x.is_hollow for _, x in drawn),
        "An arrow runs off the scale.": any(
            x.low < axis.low or x.high > axis.high for axis, x in drawn
        ),
    }
    return Forest(title, " ".join(text for text, is_so in applies.items() if is_so), panels)


def _line(entry: Entry, unblind: bool) -> Line:
    row, text = entry.row, entry.text or wording.interval(entry.row, unblind)
    line = Line(entry.label, text, is_answer=entry.is_answer, is_pooled=hasattr(row, "model"))
    if entry.text or not is_shown(row, unblind):
        reasons = wording.checks(failed(row)) if text == WITHHELD else ""
        return line._replace(text=f"{text}: {reasons}" if reasons else text)
    colour, is_hollow = TARGET if failed(row) else INK, bool(undecided(row))
    intervals = [Interval(row.ci_lower, row.estimate, row.ci_upper, colour, is_hollow)]
    if calibrated := summary.calibrated_interval(row, unblind):
        ends = row.calibrated_ci_lower, row.calibrated_estimate, row.calibrated_ci_upper
        intervals.append(Interval(*ends, COMPARATOR, is_hollow))
    return line._replace(intervals=intervals, calibrated=calibrated)


def _axis(rows: list[Any], lines: list[Line]) -> Axis:
    intervals = [one for line in lines for one in line.intervals]
    usual = median_low([one.high - one.low for one in intervals] or [0])
    ends = [x for one in intervals if one.high - one.low <= WIDEST * usual for x in one[:3]]
    ends += [one.estimate for line in lines if line.is_answer for one in line.intervals]
    ends = [x for x in ends if math.isfinite(x)]
    kinds = dict.fromkeys(wording.ESTIMANDS[row.estimand].split()[-2] for row in rows)
    if rows[0].estimand not in DIFFERENCES:
        return ratio_axis(wording.capital(f"{' or '.join(kinds)} ratio"), ends)
    label = wording.ESTIMANDS[rows[0].estimand] + (f", {rows[0].unit}" if rows[0].unit else "")
    return linear_axis(wording.capital(label), ends, rows[0].estimand == Estimand.RISK_DIFFERENCE)
