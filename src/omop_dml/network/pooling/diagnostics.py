"""The verdicts on pooled estimates."""

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COUNTS, Bundle
from omop_dml.network.pooling.results import BAYESIAN, COLUMNS
from omop_dml.results.diagnostics import ALPHA, judged
from omop_dml.results.rows import METHOD
from omop_dml.results.tables import table
from omop_dml.results.verdicts import FAIL, NOT_EVALUATED, PASS
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.diagnostics.balance import chance_at_limit
from omop_dml.stats.diagnostics.power import STANDARD_ERRORS_TO_DETECT
from omop_dml.stats.effect import Z_95, Status
from omop_dml.stats.estimands import DIFFERENCES

MIN_EXPECTED_STEPS = 4  # of rounding, for a site's SMD to be pooled
LARGEST_EXPONENT = 700
_OF_A_SITE_ALONE = dict.fromkeys(["equipoise", "effective_sample_size", "model_fit"], np.nan)


def _width(rows: pd.DataFrame) -> pd.Series:
    """The standard error that the interval implies. With few sites, a t interval is far wider."""
    return (rows.ci_upper - rows.ci_lower) / 2 / Z_95


def for_calibration(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    counts = {name: rows[name].abs().astype(float) for name in COUNTS}
    return judged(rows.assign(se=_width(rows), **counts, **_OF_A_SITE_ALONE), limits)


def with_verdicts(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    is_ratio = ~rows.estimand.isin(DIFFERENCES)
    reach = np.exp(
        np.minimum(STANDARD_ERRORS_TO_DETECT * _width(rows).where(is_ratio), LARGEST_EXPONENT)
    )
    rows = judged(rows.assign(mdrr=reach, **_OF_A_SITE_ALONE), limits)
    # With a few sites, chance alone often puts I-squared over its threshold.
    unclear = (rows.i_squared >= limits.max_i_squared) & (rows.q_p > ALPHA)
    judged_by = {
        "i_squared": (
            rows.i_squared.mask(unclear | (rows.model == BAYESIAN)),
            limits.max_i_squared,
        ),
        "tau": (rows.tau.where(is_ratio), limits.max_tau),
    }
    for name, (values, limit) in judged_by.items():
        verdict = np.select([values.isna(), values < limit], [NOT_EVALUATED, PASS], FAIL)
        rows[f"{name}_diagnostic"] = verdict
        rows["unblind"] &= (verdict != FAIL) & (rows.status == Status.OK)
    return rows


def pooled_balance(bundles: list[Bundle], sites: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    """Each method's least balanced covariate. A site can be too small to show what all share."""
    given = sites[sites.status == "ok"].drop_duplicates(["site", *METHOD])
    persons = given[["target_subjects", "comparator_subjects"]].abs().astype(float)
    spread = (1 / persons).sum(axis=1) * persons.min(axis=1)
    given = given.assign(weight=given.effective_sample_size / spread)
    used = sites[(sites.left_out == "") & ~sites.negative_control]
    parts = []
    for bundle in bundles:
        own = given.loc[given.site == bundle.site, [*METHOD, "weight", "effective_sample_size"]]
        rows = bundle.balance.merge(own).dropna(subset=["smd_after", "weight"])
        # A site sends one outcome's, which stands for all that it is pooled for.
        pooled_for = used.loc[used.site == bundle.site, METHOD].drop_duplicates()
        rows = rows.drop(columns="outcome").merge(pooled_for)
        share = (rows.target_mean_after + rows.comparator_mean_after) / 2
        expected = np.minimum(share, abs(1 - share)) * rows.effective_sample_size
        parts.append(rows[expected >= MIN_EXPECTED_STEPS * bundle.min_count])
    rows = pd.concat(parts).assign(total=lambda rows: rows.weight * rows.smd_after)
    rows = rows.groupby([*METHOD, "covariate_id"], as_index=False)[["weight", "total"]].sum()
    rows["smd"] = rows.total / rows.weight
    p = chance_at_limit(rows.smd.to_numpy(), rows.weight.to_numpy() ** -0.5, limits.max_smd)
    groups = rows.assign(size=rows.smd.abs()).groupby(METHOD)["size"]
    rows = rows.assign(max_smd=groups.transform("max"), balance_p=p * groups.transform("size"))
    worst = rows.sort_values("balance_p", kind="stable").drop_duplicates(METHOD).sort_index()
    names = pd.concat(bundle.covariates for bundle in bundles).drop_duplicates(
        ["analysis", "covariate_id"]
    )
    worst = worst.merge(names).assign(balance_p=lambda rows: rows.balance_p.clip(upper=1))
    return table("balance", worst, COLUMNS)
