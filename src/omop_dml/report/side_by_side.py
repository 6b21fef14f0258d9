"""A specification's answers, each with ours beside it."""

import pandas as pd

from omop_dml.report import wording
from omop_dml.results import summary
from omop_dml.results.tables import Results

TITLE = "The specification's estimate, and ours on the same persons"
OUR_METHODS = {"hazard_dml": "hazard ratio", "offset_dml": "odds ratio"}


def side_by_side(results: Results, unblind: bool, for_readers: bool = False) -> pd.DataFrame:
    """Empty unless ours were added. `results` are those on show."""
    protocol, rows = results.study.protocol, []
    label, interval = (
        (wording.method, wording.interval)
        if for_readers
        else (summary.method_label, summary.interval)
    )
    written = {
        ours: name
        for name, one in (protocol.analyses if protocol else {}).items()
        for ours in one.ours
    }
    shown = summary.of_interest(results.estimates)
    shown = shown.assign(written=shown.analysis.replace(written))
    shown = shown[shown.written.isin(written.values())]
    for (outcome, target, comparator, name), own in shown.groupby(
        ["outcome", "target", "comparator", "written"], sort=False
    ):
        first, *ours = own.sort_values(
            "analysis", key=lambda names: names != name, kind="stable"
        ).itertuples()
        cells = {"outcome": outcome, "comparison": f"{target} against {comparator}"}
        cells |= {
            "analysis": f"{name}: {label(first)}",
            "as written": interval(first, unblind),
        }
        for row in (row for row in ours if row.method in OUR_METHODS):
            cells[f"{label(row)}, {OUR_METHODS[row.method]}"] = interval(row, unblind)
        rows.append(cells)
    return pd.DataFrame(rows).fillna("")
