"""The tables of time: person-years and rates, follow-up, risks by horizon and hazards by period."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from scipy.special import gammaincinv

from omop_dml.report import charts, wording
from omop_dml.report.blocks import NO_VALUE, Absent, Block, Cell, Row, Table
from omop_dml.report.covariates import MASKED
from omop_dml.report.evidence import ARMS, Evidence
from omop_dml.results import summary
from omop_dml.results.rows import DAYS_LOST, HAZARD_RATIO, NO_END, RISK
from omop_dml.stats.effect import Z_95
from omop_dml.stats.estimands import Estimand

DAYS_IN_YEAR, PER, ALPHA = 365.25, 1000, 0.05
CENTILES = {10: "10th centile", 25: "25th", 50: "Median", 75: "75th", 90: "90th"}
RATE_HEADINGS = ("Persons", "Events", "Person-years", Cell("Per 1,000 years", ["95% CI"]))
_HIDDEN = "The events of each drug are withheld, as they would give an estimate away."


def rate_cells(task: Evidence, rows: Sequence[Any], arm: str) -> list[str]:
    """Under `RATE_HEADINGS`, summed over some sites' estimates. A negative count is a bound."""
    persons, events, days = (
        [getattr(row, f"{arm}_{name}") for row in rows] for name in ("subjects", "outcomes", "days")
    )
    if not task.shows_events or any(map(pd.isna, events)):
        return [_total(task, persons), "", "", ""]
    cells = [_total(task, persons), _total(task, events)]
    if task.is_of_values or any(pd.isna(x) or x <= 0 for x in days):
        return [*cells, "", ""]
    count, years = sum(events), sum(days) / DAYS_IN_YEAR
    if min(events) < 0 or 0 < count < task.source.min_count:
        return [*cells, f"{years:,.0f}", MASKED]
    # Garwood's exact limits.
    ends = gammaincinv(count, ALPHA / 2) if count else 0, gammaincinv(count + 1, 1 - ALPHA / 2)
    return [
        *cells,
        f"{years:,.0f}",
        "{:,.1f} ({:,.1f} to {:,.1f})".format(*(PER * x / years for x in (count, *ends))),
    ]


def _total(task: Evidence, counts: list[Any]) -> str:
    known, bounds = sum(x for x in counts if x > 0), [-x - 1 for x in counts if x < 0]
    if len(counts) == 1 or not bounds:
        return task.source.count(sum(counts))
    return f"{known:,} to {known + sum(bounds):,}"


def rate_caption(task: Evidence, row: Any) -> str:
    if task.is_of_values:
        return "An event is to have a value."
    whose = f"Of the persons in the estimate by {wording.method(row)}, without its weights."
    return whose if task.shows_events else f"{whose} {_HIDDEN}"


def rates(task: Evidence, row: Any) -> Table:
    lines = [
        Row([drug, *rate_cells(task, [row], arm)])
        for arm, drug in zip(ARMS, task.drugs, strict=True)
    ]
    return Table("Events and rates", ["Drug", *RATE_HEADINGS], lines, rate_caption(task, row))


def follow_up(task: Evidence, row: Any) -> Iterator[Table]:
    days: dict[tuple[str, ...], dict[int, int]] = {}
    drugs = dict(zip(ARMS, task.drugs, strict=True))
    for one in sorted(
        task.of_method("follow_up", row), key=lambda x: (getattr(x, "site", ""), x.arm != ARMS[0])
    ):
        site = [one.site] if task.source.is_pooled else []
        own = days.setdefault((*site, drugs[one.arm]), {})
        if not 0 < getattr(row, f"{one.arm}_subjects") < task.source.min_count:
            own[one.centile] = one.days
    lines = [
        Row([*names, *(f"{own[k]:,}" if k in own else MASKED for k in CENTILES)])
        for names, own in days.items()
    ]
    names = [*["Site"] * task.source.is_pooled, "Drug"]
    caption = "The days for which persons would have been followed, had they had no event."
    caption += " Sites give two figures." * task.source.is_pooled
    if lines:
        yield Table("Follow-up", [*names, *CENTILES.values()], lines, caption, len(names))


def time_course(task: Evidence, row: Any) -> Iterator[Block]:
    own = task.of_method("time_course", row)
    if not (rows := own or task.shared("time_course")):
        if task.source.is_pooled and not task.is_of_values:
            reason = "Sites send them for their first adjusted method, and only with enough events."
            yield Absent("Risks over time", reason)
        return
    if all(math.isnan(one.estimate) for one in rows):
        yield Absent("Risks over time", charts.WITHHELD)
        return
    caption = charts.weighting(task, row, bool(own))
    if task.source.is_pooled:
        caption += " Each row pools, as a fixed effect, sites with at least 90% of the persons."
        caption += " A span with few events has no row."
    lines = [_risk(task, one) for one in rows if one.measure == RISK]
    lines += [_mean_time(task, one) for one in rows if one.measure == DAYS_LOST]
    headings: list[str | Cell] = [
        "Measure",
        *task.drugs,
        Cell("Difference", ["95% CI"]),
        Cell("Number needed", ["95% CI"]),
    ]
    if lines:
        about = (
            f"{caption} Days without the outcome are the restricted mean survival time, in which "
            "a death is no outcome."
        )
        yield Table("Risks over time", headings, lines, about)
    if periods := [one for one in rows if one.measure == HAZARD_RATIO]:
        lines = [Row([_days(x), _hazard_ratio(task, x)]) for x in periods]
        about = f"{caption} {_proportionality(task, periods)}"
        yield Table(
            "Hazard ratios by period", ["Days", Cell("Hazard ratio", ["95% CI"])], lines, about
        )


def _has_few_events(task: Evidence, row: Any) -> bool:
    return any(0 < getattr(row, f"{arm}_outcomes", 0) < task.source.min_count for arm in ARMS)


def _ends(row: Any) -> tuple[float, float, float]:
    return row.estimate, row.estimate - Z_95 * row.se, row.estimate + Z_95 * row.se


def _risk(task: Evidence, row: Any) -> Row:
    label = f"Risk by day {row.last_day:,}"
    if _has_few_events(task, row):
        return Row([label, *[MASKED] * 3, ""])
    risks = [f"{getattr(row, f'{arm}_value'):.2%}" for arm in ARMS]
    if not (row.target_se and row.comparator_se):  # an arm without events shows no error
        return Row([label, *risks, NO_VALUE, NO_VALUE])
    difference = summary.with_interval(Estimand.RISK_DIFFERENCE, *_ends(row))
    return Row([label, *risks, difference, _number_needed(*_ends(row))])


def _number_needed(difference: float, low: float, high: float) -> Cell:
    """An interval that holds no difference runs through infinity, as Altman (1998) writes it."""

    def words(x: float) -> str:
        return (
            f"{math.ceil(1 / abs(x)):,} to {'harm' if x > 0 else 'benefit'}"
            if x
            else "\N{INFINITY}"
        )

    ends = (
        [words(low), "\N{INFINITY}", words(high)] if low < 0 < high else [words(low), words(high)]
    )
    return Cell(words(difference), [" \N{EN DASH} ".join(ends)])


def _mean_time(task: Evidence, row: Any) -> Row:
    days = row.last_day - row.first_day + 1
    label = f"Days without the outcome, of {days:,}"
    if _has_few_events(task, row):
        return Row([label, *[MASKED] * 3, ""])
    means = [f"{days - getattr(row, f'{arm}_value'):,.1f}" for arm in ARMS]
    if not (row.target_se and row.comparator_se):
        return Row([label, *means, NO_VALUE, ""])
    difference, high, low = (-x for x in _ends(row))
    return Row([label, *means, f"{difference:+z.1f} ({low:+z.1f} to {high:+z.1f})", ""])


def _hazard_ratio(task: Evidence, row: Any) -> str:
    if math.isnan(row.estimate) or _has_few_events(task, row):
        return "too few events"
    return summary.with_interval(Estimand.LOG_HAZARD_RATIO, *_ends(row))


def _days(row: Any) -> str:
    return f"{row.first_day:,} " + ("on" if row.last_day == NO_END else f"to {row.last_day:,}")


def _proportionality(task: Evidence, periods: list[Any]) -> str:
    if (p := getattr(periods[0], "proportional_hazards_p", None)) is None:  # a bundle has no test
        return ""
    if math.isnan(p):
        needs = "all the periods" if task.source.is_pooled else "events in two periods"
        return f"The test of proportional hazards cannot be made, as it needs {needs}."
    finding = (
        "so one hazard ratio is only their average"
        if p < ALPHA
        else "which does not speak against it"
    )
    return (
        "The test of proportional hazards, that the periods share one ratio, has p "
        f"{summary.p_value(p)}, {finding}."
    )
