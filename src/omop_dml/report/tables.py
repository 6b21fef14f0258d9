"""The tables of estimates, and of who was compared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from omop_dml.report import wording
from omop_dml.report.blocks import Block, Cell, Row, Table, Text, Tone, figure
from omop_dml.report.evidence import ARMS, Evidence
from omop_dml.results import summary
from omop_dml.results.blinding import is_shown, shows_interaction
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, NOT_EVALUATED, PASS, POOLED_DIAGNOSTICS
from omop_dml.stats.effect import Status

Limits = Mapping[str, tuple[float, bool]]  # each diagnostic's, and whether it is a ceiling
_VALUES = DIAGNOSTICS | POOLED_DIAGNOSTICS
_ESTIMATE = Cell("Estimate", ["95% CI"])


def overview(
    tasks: Sequence[Evidence], anchors: Sequence[str] = (), method: str | None = None
) -> Table:
    """Each task's answer."""
    source, lines = tasks[0].source, []
    names = ["Outcome", "Comparison", *["Analysis"] * source.study.names_analyses, "Method"]
    for k, task in enumerate(tasks):
        has_it = any(row.method == method for row in task.answers)
        row = task.estimate(method if has_it else None)
        cells: list[str | Cell] = [Cell(row.outcome, link=anchors[k] if anchors else "")]
        cells += [" against ".join(task.drugs), *[row.analysis] * source.study.names_analyses]
        cells += [Cell(wording.method(row), [wording.ESTIMANDS[row.estimand]])]
        cells += [
            wording.interval(row, source.unblind),
            summary.calibrated_interval(row, source.unblind),
        ]
        lines.append(Row([*cells, verdict_cell(row)]))
    return Table(
        "Results", [*names, _ESTIMATE, "Calibrated", "Diagnostics"], lines, text_columns=len(names)
    )


def verdict_cell(row: Any) -> Cell:
    verdict, names = wording.verdict(row)
    own = wording.own_checks_failed(row)
    return Cell(
        "", [*[names] * bool(names), *[f"fails our own check of {own}"] * bool(own)], verdict
    )


def estimates(task: Evidence, limits: Limits) -> Iterator[Block]:
    answer, unblind, lines = task.estimate(), task.source.unblind, []
    for row in (
        x for x in task["estimates"] if x.status == Status.OK or any(x is y for y in task.answers)
    ):
        name, notes = wording.method(row), [wording.estimand(row)]
        if task.source.is_pooled:
            name += f", {wording.MODELS[row.model]}" * (row.status == Status.OK)
            notes.append(f"{row.sites} of {row.sites + row.sites_left_out} sites")
        notes += ["the answer"] * (row is answer)
        cells = Cell(name, notes), _estimate(row, unblind), *_diagnostics(row, limits)
        lines.append(Row(cells, row is answer))
    yield Table("Estimates", ["Method", _ESTIMATE, *_headings(limits)], lines)
    for remark in _remarks(task):
        remark = task.source.with_short_names(remark)
        yield Text(summary.without_small_counts(remark, task.source.min_count), Tone.QUIET)


def _headings(limits: Limits) -> Iterator[Cell]:
    for name, (threshold, is_ceiling) in limits.items():
        check = wording.CHECKS[name]
        limit = f"{'under' if is_ceiling else 'at least'} {figure(threshold, check.form)}"
        yield Cell(check.heading, [limit if math.isfinite(threshold) else "no limit"])


def _estimate(row: Any, unblind: bool) -> Cell:
    notes = []
    if is_shown(row, unblind):
        e_value = getattr(row, "e_value", math.nan)
        notes.append(
            f"p {summary.p_value(row.p)}" + f", E-value {figure(e_value, '{:.2f}')}" * (e_value > 0)
        )
        if calibrated := summary.calibrated_interval(row, unblind):
            notes += [
                f"calibrated {calibrated}",
                f"calibrated p {summary.p_value(row.calibrated_p)}",
            ]
        if not math.isnan(getattr(row, "prediction_lower", math.nan)):
            ends = (
                summary.number(row.estimand, x)
                for x in (row.prediction_lower, row.prediction_upper)
            )
            notes.append(f"at a further site {' to '.join(ends)}")
    return Cell(wording.interval(row, unblind), notes)


def _diagnostics(row: Any, limits: Limits) -> Iterator[Cell]:
    for name in limits:
        scores = (
            {"risk": row.risk_score_smd, "propensity": row.propensity_smd}
            if name == "balance"
            else {}
        )
        notes = [
            f"{words}\N{NO-BREAK SPACE}{smd:+z.2f}" for words, smd in scores.items() if smd == smd
        ]
        value = figure(getattr(row, _VALUES[name], math.nan), wording.CHECKS[name].form)
        verdict = getattr(row, f"{name}_diagnostic")
        yield Cell(value, notes, "" if verdict == NOT_EVALUATED else verdict)


def _remarks(task: Evidence) -> Iterator[str]:
    study, checks = task.source.study, task["diagnostics"]
    unbalanced = [x for x in checks if x.diagnostic.endswith("balance") and x.status == FAIL]
    methods: dict[str, dict[str, None]] = {}
    for row in (row for row in (*task.answers, *unbalanced) if row.detail):
        methods.setdefault(row.detail, {})[wording.method(row)] = None
    yield from (f"{', '.join(names)}: {detail}." for detail, names in methods.items())
    if ours := [x for x in checks if x.diagnostic.startswith("own_") and x.status != NOT_EVALUATED]:
        verdicts = {
            f"{wording.checks([x.diagnostic.removeprefix('own_')])} {x.status}": None for x in ours
        }
        yield (
            "The verdicts above are the specification's, and its balance goes by its own list of "
            f"covariates. Our own checks, which withhold nothing here: {', '.join(verdicts)}."
        )
    elif not (study.protocol or task.source.is_pooled) and any(
        getattr(row, "max_smd", 0) >= study.diagnostics.max_smd and row.balance_diagnostic == PASS
        for row in task.answers
    ):
        yield (
            "The release that made these results let an SMD over the threshold pass, if chance "
            "could account for it. Read such a PASS as INCONCLUSIVE."
        )


def subgroups(task: Evidence, limits: Limits) -> Iterator[Block]:
    unblind, other_sides = task.source.unblind, task.source.study.other_sides
    parts = {
        (row.subgroup, row.method, row.learner): row
        for row in task["heterogeneity"]
        if row.subgroup
    }
    lines = []
    for (name, method, learner), row in parts.items():
        other = parts.get((other_sides[name], method, learner))
        is_tested = other is not None and shows_interaction(row, other, unblind)
        notes = [f"{wording.method(row)}: {wording.estimand(row)}"]
        if task.source.is_pooled:
            notes.append(f"{row.sites} of {row.sites + row.sites_left_out} sites")
        elif row.balance_diagnostic == FAIL and row.least_balanced:
            notes.append(task.source.with_short_names(row.least_balanced))
        p = summary.p_value(row.interaction_p) if is_tested else ""
        lines.append(
            Row([Cell(name, notes), _estimate(row, unblind), p, *_diagnostics(row, limits)])
        )
    if lines:
        caption = (
            "The p of interaction tests whether the effect differs between a subgroup and its "
            "complement. A subgroup is also withheld if its method's overall estimate is."
        )
        yield Table(
            "Subgroups",
            ["Subgroup", _ESTIMATE, Cell("Interaction", ["p"]), *_headings(limits)],
            lines,
            caption,
        )
    if terms := [row for row in task["heterogeneity"] if getattr(row, "term", "")]:
        lines = [
            Row([x.term, Cell(wording.method(x), [wording.estimand(x)]), _estimate(x, unblind)])
            for x in terms
        ]
        caption = "The difference as a linear function of them, with age in decades over 50."
        yield Table(
            "Effect modifiers", ["Term", "Method", _ESTIMATE], lines, caption, text_columns=2
        )


def steps_of(task: Evidence, row: Any) -> list[Any]:
    """Of the attrition: everyone's, and then the method's own."""
    return task.shared("attrition") + task.of_method("attrition", row)


def attrition(task: Evidence, row: Any) -> Table:
    steps, count, lines = steps_of(task, row), task.source.count, []
    most = max(abs(getattr(steps[0], f"{arm}_subjects")) for arm in ARMS) or 1
    for earlier, step in zip([steps[0], *steps], steps, strict=False):
        cells: list[str | Cell] = [step.description]
        for arm, sign in zip(ARMS, (1, -1), strict=True):
            before, left = (getattr(one, f"{arm}_subjects") for one in (earlier, step))
            is_few = left < max(task.source.min_count, 1)
            cells.append(Cell(count(left), bar=0 if is_few else sign * round(left / most, 2)))
            cells.append(count(before - left) if before > left >= 0 else "")
        lines.append(Row(cells))
    headings = [
        text for drug in task.drugs for text in (Cell(drug, ["left"]), Cell(drug, ["removed"]))
    ]
    return Table("Attrition", ["Rule", *headings], lines)


def predictors(task: Evidence) -> Iterator[Table]:
    titles = {"treatment": f"starting {task.key.target}", "outcome": task.key.outcome}
    for model, words in titles.items():
        if rows := [row for row in task["predictors"] if row.model == model]:
            most = max(abs(row.importance) for row in rows)
            lines = [
                Row(
                    [
                        task.source.covariate_name(row),
                        Cell(f"{row.importance:+.2f}", bar=round(row.importance / most, 2)),
                    ]
                )
                for row in rows
            ]
            caption = (
                "Anything here that is part of a treatment or of the outcome belongs in "
                "covariates.exclude."
            )
            yield Table(
                f"Strongest predictors of {words}",
                ["Covariate", "Coefficient per SD"],
                lines,
                caption * (model == "treatment"),
            )


def checks_explained(limits: Limits) -> Table:
    lines = [
        Row([heading, wording.CHECKS[name].meaning])
        for name, heading in zip(limits, _headings(limits), strict=True)
    ]
    caption = (
        "An estimate that fails one is withheld. One is inconclusive where the data cannot decide, "
        "as when chance could account for an SMD over its threshold."
    )
    return Table(
        "What the diagnostics mean", ["Diagnostic", "Meaning"], lines, caption, text_columns=2
    )


def concepts(rows: Any) -> Table:
    lines = [
        Row(
            [
                row.concept_set.replace("_", " ", row.concept_set.startswith("negative")),
                row.concept_name + " (excluded)" * row.excluded,
                row.domain_id,
                str(row.concept_id),
            ]
        )
        for row in rows.drop(columns="analysis").drop_duplicates().itertuples()
    ]
    return Table(
        "What the study lists", ["Concept set", "Name", "Domain", "Id"], lines, text_columns=3
    )
