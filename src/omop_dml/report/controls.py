"""The negative controls of one comparison: which were used, and what they show."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from omop_dml.report import charts, wording
from omop_dml.report.blocks import Absent, Block, Chart, Row, Table, figure
from omop_dml.report.evidence import Source
from omop_dml.results import summary
from omop_dml.results.blinding import first_adjusted, is_shown
from omop_dml.results.calibration import NULL, USED, uses
from omop_dml.results.comparison import chosen
from omop_dml.results.rows import COMPARISON, TASK
from omop_dml.results.verdicts import NOT_EVALUATED, VALIDITY
from omop_dml.stats.estimands import DIFFERENCES

NONE = Absent("Calibration", "There are no negative controls with a ratio by that method.")


@dataclass(frozen=True)
class Controls:
    source: Source
    rows: list[Any]  # each method's ratio, for the controls and the outcomes
    nulls: dict[tuple[str, ...], Any]

    def _of_method(self, method: str | None) -> tuple[Any, list[Any]]:
        rows = self.rows
        if method is not None:
            chosen("method", method, list(dict.fromkeys(row.method for row in rows)))
            rows = [row for row in rows if row.method == method]
        first = first_adjusted(sorted(rows, key=lambda row: row.negative_control))
        return first, [
            row for row in rows if (row.method, row.learner) == (first.method, first.learner)
        ]

    def _null(self, row: Any) -> Any:
        return self.nulls.get(tuple(getattr(row, name) for name in NULL))

    def chart(self, method: str | None = None) -> Chart | Absent:
        first, rows = self._of_method(method)
        if not (used := [row for row in rows if row.negative_control and row.use == USED]):
            return Absent(NONE.title, f"No negative control was usable by {wording.method(first)}.")
        named: dict[str, Any] = {}
        for row in used:  # two concepts may have one name
            name = self.source.outcome_name(row.outcome)
            named[f"{name} ({len(named) + 1})" if name in named else name] = row
        outcomes = [x for x in rows if not x.negative_control and is_shown(x, self.source.unblind)]
        return charts.calibration(first, self._null(first), named, outcomes)

    def blocks(self, method: str | None = None) -> Iterator[Block]:
        first, rows = self._of_method(method)
        yield self.chart(method)
        count, lines = self.source.count, []
        for row in (row for row in rows if row.negative_control):
            use = wording.CONTROL_USES[row.use]
            use += f" ({wording.verdict(row)[1]})" * (row.use == "failed_diagnostics")
            events = count(row.target_outcomes), count(row.comparator_outcomes)
            name = self.source.outcome_name(row.outcome)
            lines.append(Row([name, use, *events, wording.interval(row, True)]))
        events = (f"Events on {first.target}", f"Events on {first.comparator}")
        headings = ["Negative control", "In the calibration", *events, "Estimate (95% CI)"]
        caption = f"By {wording.method(first)}. No drug should affect these outcomes."
        yield Table("Negative controls", headings, lines, caption, text_columns=2)

        nulls = {wording.method(row): null for row in self.rows if (null := self._null(row))}
        lines = [
            Row(
                [
                    name,
                    f"{null.used} of {null.controls}",
                    *(figure(x, "{:z.2f}") for x in (null.mean, null.sd, null.ease)),
                ]
            )
            for name, null in nulls.items()
        ]
        headings = ["Method", "Controls used", "Mean log ratio", "SD", "Systematic error"]
        yield Table("Systematic error", headings, lines)


def controls_by_comparison(source: Source) -> dict[tuple[str, ...], Controls]:
    """Pooled ones are by the answer's model, and have the null of the first outcome."""
    if not source.study.control_outcomes:
        return {}
    rows, nulls = source.tables["estimates"], source.tables["calibration"]
    rows = summary.main_estimands(rows[~rows.estimand.isin(DIFFERENCES)], TASK)
    rows = rows.drop_duplicates([*TASK, "method", "learner"], keep="last")
    if source.is_pooled:
        nulls = nulls[nulls.model.isin(rows.model)].drop_duplicates(NULL)
    counts = rows.filter(regex="_(subjects|outcomes)$").abs().astype(float)
    judged = rows.assign(**counts, **{name: rows.get(name, NOT_EVALUATED) for name in VALIDITY})
    by_null = {tuple(getattr(row, name) for name in NULL): row for row in nulls.itertuples()}
    found = defaultdict(list)
    for row in rows.assign(use=uses(judged) if len(rows) else pd.NA).itertuples():
        found[tuple(getattr(row, name) for name in COMPARISON)].append(row)
    return {
        key: Controls(source, own, by_null)
        for key, own in found.items()
        if any(row.negative_control for row in own)
    }
