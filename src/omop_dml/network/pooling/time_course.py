"""Risks by several horizons and hazard ratios by period, over a network."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import Bundle, by_arm
from omop_dml.network.pooling.results import COLUMNS
from omop_dml.results import summary
from omop_dml.results.blinding import first_adjusted
from omop_dml.results.rows import HAZARD_RATIO, NO_END, TASK, TaskKey
from omop_dml.results.tables import table
from omop_dml.spec.follow_up import FollowUp
from omop_dml.stats.follow_up.time_course import equality_p

# A site keeps back a span with few events. The rest would be a lucky part, unless they are most.
MIN_SHARE_SENT = 0.9


def pooled_time_course(bundles: list[Bundle], sites: pd.DataFrame) -> pd.DataFrame:
    """Over the sites that are pooled for each task's first adjusted method."""
    sent = defaultdict(list)
    for bundle in bundles:
        for row in bundle.time_course.itertuples():
            sent[TaskKey.of(row)].append((bundle.site, row))
    rows = []
    for key, own in summary.of_interest(sites[sites.left_out == ""]).groupby(TASK, sort=False):
        used = list(own.itertuples())
        first = first_adjusted(used)
        persons = {
            row.site: abs(by_arm(row, "subjects")).sum()
            for row in used
            if (row.method, row.learner) == (first.method, first.learner)
        }
        study = bundles[0].study
        window = study.analysis(first.analysis).follow_up_of(study.outcomes[first.outcome])
        rows += _with_test(list(_spans(sent[TaskKey(*key)], persons)), window)
    return table("time_course", pd.DataFrame(rows), COLUMNS)


def _spans(sent: list[tuple[str, Any]], persons: dict[str, int]) -> Iterator[dict[str, Any]]:
    by_span = defaultdict(list)
    names = (*TASK, "method", "learner", "measure", "first_day", "last_day")
    for site, row in sent:
        if site in persons:
            by_span[tuple(getattr(row, name) for name in names)].append((persons[site], row))
    for span, found in sorted(by_span.items()):
        sizes, rows = np.array([size for size, _ in found]), [row for _, row in found]
        if sizes.sum() >= MIN_SHARE_SENT * sum(persons.values()):
            yield (
                dict(zip(names, span, strict=True)) | _figures(rows, sizes) | {"sites": len(rows)}
            )


def _figures(rows: list[Any], sizes: np.ndarray) -> dict[str, float]:
    """Ratios count by their precision, and risks by the sites' persons."""
    is_ratio = rows[0].measure == HAZARD_RATIO
    weights = np.array([row.se**-2 for row in rows]) if is_ratio else sizes
    weights, found = weights / weights.sum(), {}
    for value, se in (
        ("estimate", "se"),
        ("target_value", "target_se"),
        ("comparator_value", "comparator_se"),
    ):
        found[value] = weights @ [getattr(row, value) for row in rows]
        found[se] = math.hypot(*(weights * [getattr(row, se) for row in rows]))
    return found


def _with_test(rows: list[dict[str, Any]], window: FollowUp) -> list[dict[str, Any]]:
    """Only if the periods cover all the follow-up."""
    periods = [row for row in rows if row["measure"] == HAZARD_RATIO]
    days = sum(row["last_day"] - row["first_day"] + 1 for row in periods)
    if (
        days
        != (NO_END if window.horizon_days is None else window.horizon_days) - window.start_day + 1
    ):
        return rows
    p = equality_p(*(np.array([row[name] for row in periods]) for name in ("estimate", "se")))
    return [row | {"proportional_hazards_p": p} if row in periods else row for row in rows]
