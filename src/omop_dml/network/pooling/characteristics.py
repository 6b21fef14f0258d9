"""Table 1 of a network, from the shares and means that the sites sent."""

import numpy as np
import pandas as pd

from omop_dml.network.bundle import Bundle
from omop_dml.network.export.masking import Mask
from omop_dml.network.pooling.results import COLUMNS
from omop_dml.results.rows import COMPARISON, METHOD, TASK, TaskKey
from omop_dml.results.tables import has_full_balance, joined
from omop_dml.stats.design.tidy import MIN_PREVALENCE
from omop_dml.stats.sample import ARM_NAMES

_WEIGHTING = [*COMPARISON, "method", "learner"]
# What the masked shares may leave open of a pooled one: so much of it, or else of all persons.
RELATIVE_DOUBT, ABSOLUTE_DOUBT = 0.1, 0.005
DECIMALS = 6


def pooled_characteristics(bundles: list[Bundle], sites: pd.DataFrame) -> pd.DataFrame:
    """Before adjustment, each site counts by its persons in the arm. After it, a site has one
    weight in both arms, so that differences between the sites do not pass for imbalance.
    """
    sent = pd.concat(map(_described, bundles), ignore_index=True)
    sent = sent.merge(sites.loc[sites.left_out == "", [*METHOD, "site"]].drop_duplicates())
    names = pd.concat(bundle.covariates for bundle in bundles)
    names = names.drop_duplicates(["analysis", "covariate_id"])
    parts = (
        _pooled(rows, names[names.analysis == key[0]]).assign(
            **dict(zip(_WEIGHTING, key, strict=True))
        )
        for key, rows in sent.groupby(_WEIGHTING, sort=False)
    )
    return joined("characteristics", parts, COLUMNS)


def _described(bundle: Bundle) -> pd.DataFrame:
    """Its balance, with its persons and the largest share that it would not have shown."""
    counts = [f"{arm}_subjects" for arm in ARM_NAMES]
    steps = bundle.attrition[bundle.attrition.method == ""]
    is_value = steps.outcome.map(lambda name: bundle.study.outcomes[name].value is not None)
    before = steps[steps.groupby(TASK).cumcount(ascending=False) == is_value][[*TASK, *counts]]
    after = bundle.estimates.drop_duplicates(METHOD)[[*METHOD, *counts]]
    persons = before.merge(after, on=TASK, suffixes=("_before", "_after"))
    is_full = [has_full_balance(bundle.study, TaskKey.of(row)) for row in persons.itertuples()]
    persons = persons[np.array(is_full, bool)]
    for arm in ARM_NAMES:
        masked = Mask.of_bundle(bundle).limit / persons[f"{arm}_subjects_before"].clip(1)
        persons[f"{arm}_unseen"] = np.maximum(masked, MIN_PREVALENCE)
    return bundle.balance.merge(persons).assign(site=bundle.site)


def _pooled(rows: pd.DataFrame, names: pd.DataFrame) -> pd.DataFrame:
    sites = rows.drop_duplicates("site")
    found = names.merge(rows[["covariate_id"]].drop_duplicates())
    place = (
        pd.Index(sites.site).get_indexer(rows.site),
        pd.Index(found.covariate_id).get_indexer(rows.covariate_id),
    )
    is_share, is_known = found.is_share.to_numpy(), np.ones(len(found), bool)

    def by_site(column: str) -> np.ndarray:
        """`[site, covariate]`"""
        values = np.full((len(sites), len(found)), np.nan)
        values[place] = rows[column]
        return values

    for when in "before", "after":
        persons = sites[[f"{arm}_subjects_{when}" for arm in ARM_NAMES]].to_numpy(float).T
        weights = persons if when == "before" else np.array([persons.sum(axis=0)] * 2)
        means, variances = [], []
        for arm, own, weight in zip(
            ARM_NAMES, persons, weights / weights.sum(1)[:, None], strict=True
        ):
            sent = by_site(f"{arm}_mean_{when}")
            doubt = ~(sent >= 0) * sites[[f"{arm}_unseen"]].to_numpy() / 2
            sent = np.where(doubt > 0, np.where(is_share, doubt, np.nan), sent)
            mean = weight @ sent
            is_known &= weight @ doubt <= np.maximum(RELATIVE_DOUBT * mean, ABSOLUTE_DOUBT)
            spread = weight @ (by_site(f"{arm}_sd_{when}") ** 2 + (sent - mean) ** 2)
            means.append(mean)
            variances.append(np.where(is_share, mean * (1 - mean), spread))
            found[f"{arm}_mean_{when}"], found[f"{arm}_subjects_{when}"] = mean, own.sum()
            found[f"{arm}_sd_{when}"] = np.where(is_share, np.nan, np.sqrt(spread))
        spread = np.sqrt(np.maximum(np.mean(variances, axis=0), 1e-12))
        found[f"smd_{when}"] = (means[1] - means[0]) / spread
    return found[is_known].assign(sites=len(sites)).round(DECIMALS)
