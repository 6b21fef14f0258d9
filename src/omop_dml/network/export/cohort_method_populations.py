"""CohortMethod's tables on the persons of a comparison, from a bundle's own."""

import numpy as np
import pandas as pd

from omop_dml.network.bundle import Bundle
from omop_dml.results.blinding import LIKE_THE_CURVES
from omop_dml.results.rows import COMPARISON, METHOD, TASK
from omop_dml.stats.effect import Z_95
from omop_dml.stats.sample import ARM_NAMES

_DAYS = {0: "min", 10: "p_10", 25: "p_25", 50: "median", 75: "p_75", 90: "p_90", 100: "max"}


def population_tables(bundle: Bundle, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """`rows` has each method's ids, and its counts of persons."""
    owners = rows.drop(columns=[f"{arm}_subjects" for arm in ARM_NAMES])
    adjusted, balance = owners[owners.learner != ""], _balance(bundle, rows)
    scores, bins = bundle.preference.merge(adjusted), bundle.preference.score.nunique()
    densities = {f"{arm}_density": bins * scores[f"{arm}_share"].clip(0) for arm in ARM_NAMES}
    of_protocol = [name for name in bundle.study.analysis_names if bundle.study.protocol_of(name)]
    has_curves = owners.method.isin(LIKE_THE_CURVES) | owners.analysis.isin(of_protocol)
    return {
        "attrition": _attrition(bundle, owners),
        "covariate_balance": balance,
        "shared_covariate_balance": balance,
        "preference_score_dist": scores.assign(preference_score=scores.score, **densities),
        "propensity_model": bundle.propensity_model.merge(adjusted, on=[*COMPARISON, "outcome"]),
        "kaplan_meier_dist": _survival(bundle).merge(owners[has_curves]),
        "follow_up_dist": _follow_up(bundle).merge(owners),
    }


def _attrition(bundle: Bundle, owners: pd.DataFrame) -> pd.DataFrame:
    is_shared = bundle.attrition.method == ""
    shared = bundle.attrition[is_shared].drop(columns=["method", "learner"])
    steps = pd.concat([shared.merge(owners), bundle.attrition[~is_shared].merge(owners)])
    return pd.concat(
        steps.assign(
            sequence_number=steps.step,
            subjects=steps[f"{arm}_subjects"],
            exposure_id=steps[f"{arm}_id"],
        )
        for arm in reversed(ARM_NAMES)
    )


def _balance(bundle: Bundle, rows: pd.DataFrame) -> pd.DataFrame:
    balance = bundle.balance.merge(rows)
    sizes = abs(balance[[f"{arm}_subjects" for arm in ARM_NAMES]].to_numpy(float))
    for when in "before", "after":
        smd, means = balance[f"smd_{when}"], balance[[f"{arm}_mean_{when}" for arm in ARM_NAMES]]
        within = (smd.abs() < bundle.study.diagnostics.max_smd).astype("Int64").mask(smd.isna())
        sign = np.where((means < 0).any(axis=1), -1, 1)  # with a masked part, it is a bound
        mean = sign * (abs(means.to_numpy()) * sizes).sum(axis=1) / sizes.sum(axis=1).clip(1)
        found = {"std_diff": smd, "balanced": within, "mean": mean.round(4)}
        found["std_diff_var"] = (1 / sizes.clip(1)).sum(axis=1).round(6)
        balance = balance.assign(**{f"{name}_{when}": values for name, values in found.items()})
    for prefix, name in (
        ("target_", "target"),
        ("comparator_", "comparator"),
        ("", "target_comparator"),
    ):
        shares = balance[[f"{prefix}mean_before", f"{prefix}mean_after"]]
        shares = shares.where((shares > 0) & (shares < 1))
        spread = np.sqrt((shares * (1 - shares)).mean(axis=1))
        balance[f"{name}_std_diff"] = ((shares.iloc[:, 0] - shares.iloc[:, 1]) / spread).round(3)
    return balance


def _survival(bundle: Bundle) -> pd.DataFrame:
    """The days on which neither arm's figures are masked. The limits are Peto's."""
    rows = bundle.incidence
    rows = rows.assign(survival=1 - rows.risk.mask((rows.day == 0) & (rows.risk < 0), 0))
    rows = rows[(rows.survival <= 1) & (rows.at_risk > 0)]
    reach = Z_95 * rows.survival * np.sqrt((1 - rows.survival) / rows.at_risk)
    limits = {"survival_lb": rows.survival - reach, "survival_ub": rows.survival + reach}
    rows = rows.assign(**{name: x.clip(0, 1).round(4) for name, x in limits.items()})
    arms = [
        rows[rows.arm == arm]
        .set_index([*TASK, "day"])[["survival", *limits, "at_risk"]]
        .add_prefix(f"{arm}_")
        for arm in ARM_NAMES
    ]
    return pd.concat(arms, axis=1, join="inner").reset_index().rename(columns={"day": "time_day"})


def _follow_up(bundle: Bundle) -> pd.DataFrame:
    """Where a centile is too near one person to leave, the nearest that did stands for it."""
    found: dict[tuple[str, ...], dict[str, object]] = {}
    for (*key, arm), rows in bundle.follow_up.groupby([*METHOD, "arm"], sort=False):
        days = np.interp(list(_DAYS), rows.centile, rows.days).astype(int)
        own = found.setdefault(tuple(key), dict(zip(METHOD, key, strict=True)))
        own |= {f"{arm}_{name}_days": x for name, x in zip(_DAYS.values(), days, strict=True)}
        own[f"{arm}_min_date"] = f"{rows.index_year.min()}-01-01"
        own[f"{arm}_max_date"] = f"{rows.index_year.max()}-12-31"
    whole = [row for row in found.values() if all(f"{arm}_min_date" in row for arm in ARM_NAMES)]
    return pd.DataFrame(whole) if whole else bundle.follow_up[METHOD][:0]
