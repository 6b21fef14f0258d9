"""The test of whether an effect differs between a subgroup and its complement."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr

from omop_dml.results.rows import ESTIMATE


def with_interactions(rows: pd.DataFrame, other_sides: Mapping[str, str]) -> pd.DataFrame:
    """Each side's estimate minus the other's. The two share no person, so their errors add."""
    keys = [*ESTIMATE, "subgroup"]
    sides = rows.loc[rows.subgroup != "", [*keys, "estimate", "se"]]
    other = rows[keys].assign(subgroup=[other_sides.get(name, "") for name in rows.subgroup])
    other = other.astype({"subgroup": "str"}).merge(sides, "left")
    difference = rows.estimate.to_numpy() - other.estimate.to_numpy()
    se = np.hypot(rows.se.to_numpy(), other.se.to_numpy())
    p = 2 * ndtr(-abs(difference) / se)
    return rows.assign(interaction_estimate=difference, interaction_se=se, interaction_p=p)
