"""Table 1: who the persons in each arm are, before and after adjustment."""

import pandas as pd

from omop_dml.results.comparison import ComparisonResults, name_parts
from omop_dml.results.tables import Results

COMMONEST = 6
_DEMOGRAPHICS, _SCORES = range(1, 6), range(901, 905)  # analysis ids, as are the next
VALUED_ANALYSES = (2, *_SCORES)
_RECORDS = {"Conditions": range(101, 300), "Drugs": range(301, 500), "Procedures": range(501, 600)}


def table_one(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
) -> pd.DataFrame:
    """Demographics, scores and the commonest records. Means are shares where `is_share`."""
    rows = ComparisonResults(results, target, outcome).balance(method)
    analysis = rows.covariate_id % 1000
    ordered = rows.assign(analysis=analysis).sort_values(["analysis", "covariate_id"])
    sections = {
        "Demographics": ordered[ordered.analysis.isin(_DEMOGRAPHICS)],
        "Scores and values": ordered[ordered.analysis.isin([0, *_SCORES])],
    }
    for title, ids in _RECORDS.items():
        own = rows[analysis == analysis[analysis.isin(ids)].min()]  # the longest window, ungrouped
        commonest = (own.target_mean_before + own.comparator_mean_before).nlargest(COMMONEST)
        if len(own):
            _, comma, window = name_parts(own.name.iloc[0])[1].partition(",")
            sections[f"Commonest {title.lower()}{comma}{window}"] = own.loc[commonest.index]
    table = pd.concat([part.assign(section=title) for title, part in sections.items()])
    is_value = (table.covariate_id % 1000).isin(VALUED_ANALYSES)
    is_value |= (table.covariate_id == 0) & table.name.str.endswith(" at baseline")
    table = table.assign(name=[name_parts(name)[0] for name in table.name], is_share=~is_value)
    figures = [name for name in rows if name.endswith(("_before", "_after"))]
    return table[["section", "name", "is_share", *figures]].reset_index(drop=True)
