"""Pooling the sites' curves of one estimate, by each model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COUNTS, MASKED
from omop_dml.network.pooling.balance import pooled_scores
from omop_dml.network.pooling.results import BAYESIAN, FIXED, RANDOM, PooledRow
from omop_dml.network.pooling.sites import has_no_curve_of_few, is_left_out_by_design
from omop_dml.results.rows import EstimateKey
from omop_dml.results.verdicts import INCONCLUSIVE, NOT_EVALUATED
from omop_dml.spec.synthesis import Synthesis
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.estimands import DIFFERENCES, POPULATIONS
from omop_dml.stats.synthesis.likelihood_profile import Curve
from omop_dml.stats.synthesis.meta_analysis import MetaAnalysis, Pooled

NO_SITE = "no_site"
Curves = Mapping[tuple[str, EstimateKey], Curve]  # by site and estimate


class Network:
    def __init__(self, sites: pd.DataFrame, curves: Curves, synthesis: Synthesis) -> None:
        """`sites` has each one's rows, for everyone or for one subgroup."""
        self.sites: dict[EstimateKey, list[Any]] = defaultdict(list)
        for row in sites.itertuples():
            self.sites[EstimateKey.of(row)].append(row)
        self._curves, self.synthesis = curves, synthesis
        self._pooled: dict[tuple[EstimateKey, tuple[str, ...]], list[PooledRow]] = {}

    def used(self, key: EstimateKey) -> dict[str, Any]:
        """The rows that are pooled, by site."""
        return {row.site: row for row in self.sites.get(key, ()) if not row.left_out}

    def rows(self, key: EstimateKey, like: EstimateKey | None = None) -> list[PooledRow]:
        """One for each model. With `like`, only of the sites that are pooled for that."""
        if key not in self.sites:
            return []
        allowed = self.used(like or key)
        used = {site: row for site, row in self.used(key).items() if site in allowed}
        if (known := (key, tuple(used))) not in self._pooled:
            self._pooled[known] = self._pool(key, list(used.values()))
        return self._pooled[known]

    def _pool(self, key: EstimateKey, used: list[Any]) -> list[PooledRow]:
        every, models = self.sites[key], models_for(key.estimand, self.synthesis)
        populations = (POPULATIONS[row.population] for row in used or every[:1])
        totals: dict[str, Any] = {name: _total(used, name) for name in COUNTS}
        is_open = any(row.balance_diagnostic == INCONCLUSIVE for row in used)
        own_checks = (name for row in used for name in row.own_checks_failed.split(", "))
        common = PooledRow(
            **key._asdict(),
            **totals,
            population=reduce(or_, populations).label,
            unit=every[0].unit,
            negative_control=every[0].negative_control,
            sites=len(used),
            sites_left_out=len(every) - len(used),
            balance_diagnostic=INCONCLUSIVE if is_open else NOT_EVALUATED,
            own_checks_failed=", ".join(dict.fromkeys(filter(None, own_checks))),
            **pooled_scores(used),
        )
        if any(map(_would_bias_the_rest, every)):
            detail = (
                "a large site has too few events in an arm, and the rest would be a biased part"
            )
            common = replace(
                common, status=MASKED, detail=detail, sites=0, sites_left_out=len(every)
            )
        elif not used:
            common = replace(common, status=NO_SITE, detail="every site was left out")
        elif len(used) == 1 and used[0].status == Status.OK:
            names = ("estimate", "se", "ci_lower", "ci_upper", "p")
            common = replace(common, **{name: getattr(used[0], name) for name in names})
        else:
            try:
                found = by_model(
                    [self._curves[row.site, key] for row in used], key.estimand, self.synthesis
                )
                return [replace(common, model=model, **vars(found[model])) for model in models]
            except NotEstimable as reason:
                common = replace(common, status=reason.status.value, detail=reason.detail)
        return [replace(common, model=model) for model in models]


def models_for(estimand: str, synthesis: Synthesis) -> list[str]:
    """The last gives the answer. The Bayesian model's priors are for log ratios."""
    models = (FIXED, RANDOM) if estimand in DIFFERENCES else (FIXED, RANDOM, BAYESIAN)
    return sorted(models, key=lambda model: model == synthesis.model)


def by_model(curves: Sequence[Curve], estimand: str, synthesis: Synthesis) -> dict[str, Pooled]:
    meta = MetaAnalysis(curves)
    fits: dict[str, Callable[[], Pooled]] = {
        FIXED: meta.fixed,
        RANDOM: meta.random,
        BAYESIAN: lambda: meta.bayesian(*synthesis.prior_sds),
    }
    return {model: fits[model]() for model in models_for(estimand, synthesis)}


def _total(rows: list[Any], name: str) -> int:
    """With a masked part it is negative, and means "fewer than"."""
    counts = np.array([getattr(row, name) for row in rows], int)
    return int(-abs(counts).sum() if (counts < 0).any() else counts.sum())


def _would_bias_the_rest(row: Any) -> bool:
    """Whether a site is missing because of how its events fell between the arms."""
    is_missing = row.status in (MASKED, Status.NO_EVENTS) and not is_left_out_by_design(row)
    return is_missing and has_no_curve_of_few(row)
