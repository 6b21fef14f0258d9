"""Balance over a network. A site can be too small to show an imbalance that all of them share."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import Bundle, by_arm
from omop_dml.network.pooling.results import COLUMNS, PooledBalanceRow
from omop_dml.results.rows import METHOD
from omop_dml.results.tables import table
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.diagnostics.balance import chance_at_limit, chance_of_leftover
from omop_dml.stats.effect import Status

MIN_EXPECTED_STEPS = 4  # of rounding, for a site's SMD to be pooled
# A site sends the balance of one outcome, which stands for all that it is pooled for.
_WEIGHTING = [name for name in METHOD if name != "outcome"]


def pooled_balance(bundles: list[Bundle], sites: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    """The least balanced covariate of each method and outcome, over the sites of its estimate."""
    sent = pd.concat(_usable_smds(bundle, sites[sites.site == bundle.site]) for bundle in bundles)
    used = sites[(sites.left_out == "") & ~sites.negative_control]
    covariates = pd.concat(bundle.covariates for bundle in bundles)
    names = covariates.groupby(["analysis", "covariate_id"]).name.first()
    rows = table("balance", _least_balanced(sent, used, names, limits), COLUMNS)
    return rows.sort_values(METHOD, ignore_index=True)


def pooled_scores(used: list[Any]) -> dict[str, Any]:
    """Each site has scores of its own, and an imbalance that they share adds up."""

    def pooled(column: str) -> tuple[float, float]:
        sent = [row for row in used if not math.isnan(getattr(row, column, math.nan))]
        if not (weights := list(map(_precision, sent))):
            return math.nan, math.nan
        return float(np.average([getattr(row, column) for row in sent], weights=weights)), sum(
            weights
        ) ** -0.5

    found: dict[str, Any] = {}
    for score, before in ("risk_score", pooled("risk_score_smd_before")[0]), ("propensity", 1):
        smd, error = pooled(f"{score}_smd")
        if not math.isnan(smd):
            found |= {f"{score}_smd": smd, f"{score}_p": chance_of_leftover(smd, error, before)}
    return found


def _precision(row: Any) -> float:
    """Of an SMD under a site's weights."""
    entries = by_arm(row, "entries")
    return float(row.effective_sample_size / ((1 / entries).sum() * entries.min()))


def _usable_smds(bundle: Bundle, estimates: pd.DataFrame) -> pd.DataFrame:
    """Those of common covariates, each with its inverse variance as `weight`."""
    given = estimates[estimates.status == Status.OK].drop_duplicates(METHOD)
    given = given.assign(weight=np.array(list(map(_precision, given.itertuples())), float))
    rows = bundle.balance.merge(given[[*METHOD, "site", "weight", "effective_sample_size"]])
    rows = rows.dropna(subset=["smd_after", "weight"])
    share = (rows.target_mean_after + rows.comparator_mean_after) / 2
    expected = np.minimum(share, abs(1 - share)) * rows.effective_sample_size
    rows = rows[expected >= MIN_EXPECTED_STEPS * bundle.min_count]
    rows = rows.assign(total=rows.weight * rows.smd_after)
    return rows[[*_WEIGHTING, "site", "covariate_id", "weight", "total"]]


def _least_balanced(
    sent: pd.DataFrame, used: pd.DataFrame, names: pd.Series, limits: Diagnostics
) -> Iterator[PooledBalanceRow]:
    positions = sent.groupby(_WEIGHTING).indices
    for key, estimates in used.groupby(_WEIGHTING):
        own, weighting = sent.iloc[positions.get(key, [])], dict(zip(_WEIGHTING, key, strict=True))
        outcomes_of = defaultdict(list)  # most outcomes have the same sites
        for outcome, sites in estimates.groupby("outcome").site:
            outcomes_of[frozenset(sites)].append(outcome)
        for sites, outcomes in outcomes_of.items():
            sums = own[own.site.isin(sites)].groupby("covariate_id")[["weight", "total"]].sum()
            if sums.empty:
                continue
            smd = (sums.total / sums.weight).to_numpy()
            p = chance_at_limit(smd, sums.weight.to_numpy() ** -0.5, limits.max_smd) * len(sums)
            worst = p.argmin()
            for outcome in outcomes:
                yield PooledBalanceRow(
                    **weighting,
                    outcome=outcome,
                    covariate_id=sums.index[worst],
                    name=names.get((weighting["analysis"], sums.index[worst]), ""),
                    smd=smd[worst],
                    max_smd=abs(smd).max(),
                    balance_p=min(p[worst], 1),
                )
