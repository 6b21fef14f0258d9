"""Table 1: who the persons in each arm are, before and after adjustment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.report import wording
from omop_dml.report.blocks import NO_VALUE, Absent, Cell, Row, Table
from omop_dml.report.covariates import Covariates, since
from omop_dml.report.evidence import ARMS, Evidence, Reportable, Source
from omop_dml.spec.table_one import COMMONEST, STANDARD, Rows, Section, sections_of

TITLE, MOST_IMBALANCED, LEAST_BALANCED = "Table 1", 8, 10
IMBALANCED, MAX_MISSING_NAMED = "Most imbalanced before adjustment", 10
_RECORDS = {"conditions": (101, 299), "drugs": (301, 499), "procedures": (501, 599)}
_WHEN = ("before", "after")


def table_one(
    results: Reportable,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    rows: Rows = None,
) -> pd.DataFrame:
    """Of a site or of a network. Means are shares where `is_share`, and otherwise have an SD.

    `rows` are covariates' ids, or a CSV file of them, in place of the standard and the commonest.
    The most imbalanced are always there.
    """
    task = Source.of(results).task(target, outcome, comparator, analysis)
    found = task.covariates(task.estimate(method))
    lines = [
        (title, *line)
        for title, own in _chosen(found, sections_of(rows)).items()
        for line in own.items()
    ]
    frame = pd.DataFrame(lines, columns=["section", "place", "name"])
    own = frame.pop("place").to_numpy(int)
    frame["is_share"] = found.is_share[own]
    for k, when in enumerate(_WHEN):
        for arm, name in enumerate(ARMS):
            frame[f"{name}_mean_{when}"] = found.means[k, arm, own]
        frame[f"smd_{when}"] = found.smds[k, own]
    for k, when in enumerate(_WHEN):
        for arm, name in enumerate(ARMS):
            frame[f"{name}_sd_{when}"] = found.sds[k, arm, own]
            frame[f"{name}_subjects_{when}"] = found.persons[k][arm]
    return frame.assign(covariate_id=found.ids[own])


def _chosen(found: Covariates, sections: Sequence[Section]) -> dict[str, dict[int, str]]:
    """Each section's covariates: their positions and names."""
    chosen, kinds = dict[str, dict[Any, str]](), found.kinds
    for title, analyses, ids in sections:
        own = np.flatnonzero(np.isin(kinds, analyses) | np.isin(found.ids, ids))
        own = own[np.lexsort((found.ids[own], kinds[own]))]
        chosen[title] = {k: found.names[k] for k in own}
    for title, (first, last) in _RECORDS.items() if sections is STANDARD else ():
        if len(of_records := kinds[(kinds >= first) & (kinds <= last)]):
            own = np.flatnonzero(kinds == of_records.min())  # the longest window, ungrouped
            own = own[np.argsort(-found.means[0][:, own].sum(axis=0), kind="stable")[:COMMONEST]]
            title = f"Commonest {title}{since(found.start_days[own[0]])}"
            chosen[title] = {k: found.labels[k] for k in own}
    listed = {k for own in chosen.values() for k in own}
    worst = found.least_balanced(0, MOST_IMBALANCED)
    chosen[IMBALANCED] = {k: found.names[k] for k in worst if k not in listed}
    return {title: own for title, own in chosen.items() if own}


def characteristics(
    task: Evidence, row: Any, found: Covariates, sections: Sequence[Section] = STANDARD
) -> Table | Absent:
    if not len(found):
        return Absent(TITLE, "There are too few persons or events to describe.")
    counts = [text for own in found.persons for text in (*map(task.source.count, own), "")]
    lines = [Row(["Persons", *counts])]
    for title, own in _chosen(found, sections).items():
        lines += [Row([title]), *(found.row(k, name) for k, name in own.items())]
    choice = "OHDSI's standard ones that the study's covariates have, the commonest records,"
    choice = choice if sections is STANDARD else "those that were asked for,"
    caption = f"The rows are {choice} and the most imbalanced. A mean has its SD in brackets."
    absent = [
        k for one in sections if sections is not STANDARD for k in one.ids if k not in found.ids
    ]
    if absent:
        more = f" and {len(absent) - MAX_MISSING_NAMED} more" * (len(absent) > MAX_MISSING_NAMED)
        named = ", ".join(map(str, absent[:MAX_MISSING_NAMED]))
        caption += f" The balance table has no row for {named}{more}."
    return Table(
        TITLE, _headings(task, row), lines, f"{caption} {_on_weights(task, found)}".strip()
    )


def least_balanced(task: Evidence, row: Any, found: Covariates) -> Table | Absent:
    title = "Least balanced covariates"
    if not (worst := found.least_balanced(1, LEAST_BALANCED)):
        return Absent(title, f"{wording.method(row)} leaves no difference to show.")
    lines = [found.row(k, found.names[k]) for k in worst]
    caption = (
        f"After adjustment, of {len(found):,} that are listed. A concept's worst stands for it."
    )
    return Table(title, _headings(task, row), lines, caption)


def _headings(task: Evidence, row: Any) -> list[str | Cell]:
    stages = "before", f"under {wording.method(row)}"
    return [
        "Characteristic",
        *(Cell(name, [when]) for when in stages for name in (*task.drugs, "SMD")),
    ]


def _on_weights(task: Evidence, found: Covariates) -> str:
    applies = {
        (
            "It covers the pooled sites that had enough persons and events, for one outcome."
        ): task.source.is_pooled,
        f"A share is {NO_VALUE} where the method's negative weights put it outside 0 to 100%.": (
            found.has_signed_weights
        ),
    }
    return " ".join(text for text, is_so in applies.items() if is_so)
