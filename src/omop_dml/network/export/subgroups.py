"""Which of a site's estimates in subgroups leave it."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd

from omop_dml.network.bundle import COLUMNS, FAILED, MASKED, ReleasedRow, arm_columns, by_arm
from omop_dml.network.export.figures import with_estimate, with_power
from omop_dml.network.export.masking import Mask
from omop_dml.results.rows import EstimateKey
from omop_dml.results.tables import OF_EVENTS, Results, table
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, VALIDITY
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.effect import Status

log = logging.getLogger(__name__)


def release_subgroups(results: Results, overall: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """A bundle's table `heterogeneity`. `overall` is its table `estimates`."""
    released = {EstimateKey.of(row): row for row in overall.itertuples()}
    sources = results.heterogeneity[results.heterogeneity.subgroup != ""]
    if len(sources) and sources[list(DIAGNOSTICS.values())].isna().all(axis=None):
        log.warning(
            "The subgroups stay behind, as the release that made these results did not diagnose "
            "them. To send them, run the study again."
        )
        sources = sources[:0]
    rows = (
        _release(source, released[EstimateKey.of(source)], mask, results.study.diagnostics)
        for source in sources.itertuples()
    )
    return table("heterogeneity", rows, COLUMNS)


def _release(source: Any, overall: Any, mask: Mask, limits: Diagnostics) -> ReleasedRow:
    """A row with a masked count says nothing else, as even its status would narrow that count."""
    row = replace(ReleasedRow.without_figures(source), subgroup=source.subgroup)
    masked = replace(row, status=MASKED, population=overall.population)
    if overall.status == FAILED or overall.status not in (*OF_EVENTS, MASKED):
        verdicts = {name: getattr(overall, name) for name in (*VALIDITY, "ease_diagnostic")}
        return replace(masked, status=overall.status, **verdicts)

    if min(by_arm(overall, "subjects")) < 0:
        return masked

    counts: dict[str, Any] = {}
    for name in "subjects", "entries":
        shown = (mask.persons(count).shown or -mask.limit for count in by_arm(source, name))
        counts |= arm_columns(name, shown)
        if min(counts.values()) < 0:
            return replace(masked, **counts)
    events = arm_columns("outcomes", (one.shown or -mask.limit for one in mask.events_of(source)))
    if min(events.values()) < 0:
        return replace(masked, **counts, **events)

    verdicts = {name: getattr(source, name) for name in (*VALIDITY, "ease_diagnostic")}
    row = replace(row, **counts, **verdicts)
    if FAIL in verdicts.values():
        return replace(row, status=FAILED)
    if row.status != Status.OK:
        return row
    row = with_estimate(replace(row, **events), source, mask)
    row = with_power(row, limits)
    return replace(row, unblind=row.unblind and overall.unblind)
