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
from omop_dml.stats.estimands import Estimand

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

    bounds = list(map(mask.persons, by_arm(source, "subjects")))
    persons = [one.shown or -mask.limit for one in bounds]
    counts, own_events = arm_columns("subjects", persons), by_arm(source, "outcomes")
    if min(persons) < 0:
        return replace(masked, **counts)
    is_value = row.estimand == Estimand.MEAN_DIFFERENCE
    found = map(mask.persons, own_events) if is_value else map(mask.events, own_events, bounds)
    events = arm_columns("outcomes", (one.shown or -mask.limit for one in found))
    if min(events.values()) < 0:
        return replace(masked, **counts, **events)

    verdicts = {name: getattr(source, name) for name in (*VALIDITY, "ease_diagnostic")}
    row = replace(row, **counts, **verdicts)
    if FAIL in verdicts.values():
        return replace(row, status=FAILED)
    if row.status != Status.OK:
        return row
    row = with_estimate(replace(row, **events), source, mask)
    row = with_power(row, by_arm(row, "subjects"), by_arm(row, "outcomes"), limits)
    return replace(row, unblind=row.unblind and overall.unblind)
