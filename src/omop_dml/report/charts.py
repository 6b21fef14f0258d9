"""The figures of one task's evidence, and of a comparison's negative controls."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omop_dml.report import wording
from omop_dml.report.axes import linear_axis, ratio_axis
from omop_dml.report.blocks import COMPARATOR, GREY, TARGET, Absent, Axis, Chart, Series, Shape
from omop_dml.report.covariates import Covariates
from omop_dml.report.evidence import ARMS, Evidence
from omop_dml.results import summary
from omop_dml.results.tables import has_full_balance
from omop_dml.stats.diagnostics.overlap import EQUIPOISE
from omop_dml.stats.effect import Z_95
from omop_dml.stats.follow_up.incidence import round_step

COLOURS, MAX_DAY_TICKS, LARGEST_SMD = (TARGET, COMPARATOR), 6, 5
WITHHELD = "Withheld, since a diagnostic failed."


def _series(
    shape: Shape, x: Any, y: Any, colour: str, label: str = "", names: Sequence[str] = ()
) -> Series:
    return Series(shape, np.asarray(x, float), np.asarray(y, float), colour, label, names)


def _column(rows: Sequence[Any], name: str) -> np.ndarray:
    return np.array([getattr(row, name) for row in rows], float)


def preference(task: Evidence, row: Any) -> Chart | Absent:
    if not (rows := task["preference"]):
        return Absent("Overlap", "No propensity score could be fitted.")
    edges = np.linspace(0, 1, len(rows) + 1).repeat(2)
    caption = (
        f"The chance of {task.key.target}, had the arms been of one size. Persons in the grey band "
        "could well have had either drug."
    )
    series, adjusted = [], task.of_method("method_preference", row)
    for arm, drug, colour in zip(ARMS, task.drugs, COLOURS, strict=True):
        before, after = (
            np.r_[0, _column(own, f"{arm}_share").repeat(2), 0] for own in (rows, adjusted)
        )
        series += [
            _series(Shape.AREA, edges, before, colour),
            _series(Shape.LINE, edges, before, colour, drug),
        ]
        series += [_series(Shape.DASHES, edges, after, colour)] if adjusted else []
    caption += f" The dashed lines are under {wording.method(row)}." * bool(adjusted)
    y = linear_axis("Share of the arm", [one.y.max() for one in series], is_share=True)
    band = _series(Shape.AREA, np.repeat(EQUIPOISE, 2), [0, y.high, y.high, 0], GREY)
    return Chart("Overlap", caption, linear_axis("Preference score", [1]), y, [band, *series])


def balance(task: Evidence, row: Any, found: Covariates) -> Chart | Absent:
    label, known = wording.method(row), np.isfinite(found.smds).all(axis=0)
    if not known.any():
        return Absent("Balance", f"{label} has no weights under which to measure balance.")
    study = task.source.study
    points, limit = abs(found.smds[:, known]).clip(max=LARGEST_SMD), study.diagnostics.max_smd
    x = linear_axis("Standardised difference before", [points.max(), min(2 * limit, LARGEST_SMD)])
    series = [
        _series(Shape.LINE, [0, x.high], [0, x.high], GREY),
        _series(Shape.DASHES, [0, x.high], [min(limit, x.high)] * 2, GREY),
        _series(Shape.POINTS, points[0], points[1], COMPARATOR, names=found.names[known].tolist()),
    ]
    kind = "" if has_full_balance(study, task.key) else " commonest and least balanced"
    caption = (
        f"The {known.sum():,}{kind} covariates. {label} should bring each under the dashed line."
    )
    return Chart("Balance", caption, x, x._replace(label="After"), series)


def weighting(task: Evidence, row: Any, is_own: bool) -> str:
    """Whom the curves are of, and all that is read from them."""
    if not (is_own or task.source.study.protocol_of(task.key.analysis)):
        return "Had everyone taken each drug, by IPTW."
    return f"Of the persons whom {wording.method(row)} compares." if row.learner else "Unadjusted."


def incidence(task: Evidence, row: Any) -> Chart | Absent:
    title, own = "Cumulative incidence", task.of_method("method_incidence", row)
    if not (rows := own or task["incidence"]):
        return Absent(
            title, "There are no curves: they need events, and arms that can be weighted."
        )
    if all(math.isnan(one.risk) for one in rows):
        return Absent(title, WITHHELD)
    last = max(rows[-1].day, 1)
    step, series, at_risk = round_step(last + 1, MAX_DAY_TICKS), [], []
    for arm, drug, colour in zip(ARMS, task.drugs, COLOURS, strict=True):
        curve = [one for one in rows if one.arm == arm]
        days, risk, low, high = (_column(curve, x) for x in ("day", "risk", "ci_lower", "ci_upper"))
        series.append(_series(Shape.AREA, np.r_[days, days[::-1]], np.r_[high, low[::-1]], colour))
        series.append(_series(Shape.LINE, days, risk, colour, drug))
        counts = {one.day: task.source.count(one.at_risk) for one in curve if one.day % step == 0}
        at_risk.append((colour, counts))
    x = Axis("Days from the start of treatment", 0, last, {day: f"{day:,}" for day in counts})
    y = linear_axis(title, [one.y.max() for one in series], is_share=True)
    caption = (
        f"{weighting(task, row, bool(own))} Dropout is weighted for, death competes, and the "
        "bands are pointwise."
    )
    return Chart(title, caption, x, y, series, at_risk)


def residuals(task: Evidence, row: Any | None) -> Chart | Absent:
    """Without a `row`, of the first method that has any."""
    title = "Residual on residual"
    row = row or next(iter(task["residuals"]), None)
    if not (rows := task.of_method("residuals", row) if row else []):
        return Absent(title, "This needs Offset-DML, Hazard DML or partially linear DML.")
    x, y, se = (_column(rows, name) for name in ("treatment_residual", "outcome_residual", "se"))
    if np.isnan(y).all():
        return Absent(title, WITHHELD)
    bars, ends = np.array([y - Z_95 * se, y + Z_95 * se, y * np.nan]), np.array([x.min(), x.max()])
    names = [f"{one.persons:,} persons" for one in rows]
    series = [
        _series(Shape.LINE, ends, [0, 0], GREY),
        _series(Shape.LINE, x.repeat(3), bars.T.ravel(), COMPARATOR),
        _series(Shape.LINE, ends, np.polyval(np.polyfit(x, y, 1), ends), TARGET),
        _series(Shape.POINTS, x, y, COMPARATOR, names=names),
    ]
    caption = (
        f"What the covariates leave unexplained of each, by {wording.method(row)}, in {len(rows)} "
        "bins. A slope is an effect."
    )
    axes = linear_axis("Treatment residual", x), linear_axis("Outcome residual", bars.ravel())
    return Chart(title, caption, *axes, series)


def calibration(
    first: Any, null: Any | None, controls: dict[str, Any], outcomes: list[Any]
) -> Chart:
    """`first` is any row of the method, and `controls` are those that are used, by their names."""
    rows = [*outcomes, *controls.values()]
    estimates, errors = _column(rows, "estimate"), _column(rows, "se")
    kind = wording.capital(wording.ESTIMANDS[first.estimand])
    x = ratio_axis(f"{kind}, by {wording.method(first)}", 1.1 * estimates)
    y = linear_axis("Standard error", [0.05, *1.1 * errors])
    se, series = np.linspace(0, y.high, 30), []
    for side in -1, 1:
        series.append(_series(Shape.DASHES, side * Z_95 * se, se, GREY))
        if null and not math.isnan(null.mean):
            edge = null.mean + side * Z_95 * np.sqrt(se**2 + null.sd**2 + null.mean_se**2)
            outside = np.r_[edge, [side * x.high] * 2].clip(x.low, x.high)
            series.append(_series(Shape.AREA, outside, np.r_[se, y.high, 0], TARGET))
    names = [
        f"{name}: {summary.interval(row, True)}"
        for name, row in zip([*(row.outcome for row in outcomes), *controls], rows, strict=True)
    ]
    for shape, own, colour, label in (
        (Shape.DIAMONDS, slice(len(outcomes)), TARGET, "outcomes"),
        (
            Shape.POINTS,
            slice(len(outcomes), None),
            COMPARATOR,
            f"{len(controls)} negative controls",
        ),
    ):
        if names[own]:
            series.append(_series(shape, estimates[own], errors[own], colour, label, names[own]))
    caption = (
        "A point below the dashed lines has p under 0.05, and one in the shaded area "
        "has that after "
        "calibration."
    )
    return Chart("Calibration", caption, x, y, series)
