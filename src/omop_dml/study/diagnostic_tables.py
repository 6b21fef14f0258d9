"""What a reviewer asks to see behind the estimates of one outcome in one comparison."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.diagnostics import balance_verdict
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.stats.design.tidy import MIN_PREVALENCE
from omop_dml.stats.diagnostics.balance import Balance
from omop_dml.stats.diagnostics.overlap import equipoise, preference_score
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimators.weighting import weigh
from omop_dml.stats.follow_up.incidence import curve_days, incidence
from omop_dml.stats.methods import METHODS
from omop_dml.stats.nuisance.cross_fitting import Models
from omop_dml.stats.sample import ARM_NAMES
from omop_dml.study.estimation import Found
from omop_dml.study.preparation import Prepared
from omop_dml.study.samples import Samples
from omop_dml.study.selection import Arms

Part = tuple[str, pd.DataFrame]  # of the results table with that name
PREFERENCE_BINS, PREDICTORS = 20, 15
RESIDUAL_BINS, MIN_IN_BIN = 20, 25


class DiagnosticTables:
    def __init__(
        self, limits: Diagnostics, arms: Arms, at_risk: np.ndarray, prepared: Prepared
    ) -> None:
        self.limits, self.arms, self.at_risk, self.prepared = limits, arms, at_risk, prepared
        self._after: dict[tuple[str, str], Balance] = {}
        self._figures: dict[tuple[str, str], dict[str, Any]] = {}
        self._has_both_arms = bool(arms.count(at_risk).all())
        self._preference = None
        if prepared.lasso and self._has_both_arms:
            log_odds = prepared.lasso.fit_propensity().closest
            self._preference = preference_score(log_odds, arms.treatment, np.ones(len(log_odds)))

    def of(self, method: str, learner: str, estimate: Estimate) -> dict[str, Any]:
        """The values of the diagnostics that need the persons' rows."""
        values: dict[str, Any] = {}
        if self._preference is not None:
            values["equipoise"] = equipoise(self._preference[self.at_risk])
        if estimate.implied is None:
            return values
        if (method, learner) not in self._after:
            self._after[method, learner] = self._balance(estimate.implied)
            self._figures[method, learner] = self._values(self._after[method, learner])
        return values | self._figures[method, learner]

    def parts(self, found: Found, samples: Samples | None) -> list[Part]:
        if not self._has_both_arms:
            return []
        before = self._balance(1.0 * self.at_risk)
        overall = [one for one in found if not (one[2].subgroup or one[2].term)]
        parts = [("balance", part) for part in self._balance_parts(before)]
        if self._preference is not None and samples is not None:
            parts += [("preference", self._preference_part(self._preference[self.at_risk]))]
            parts += [("predictors", part) for part in self._predictors(overall, before)]
            parts += [("residuals", part) for part in self._residuals(overall, samples)]
            with suppress(NotEstimable):
                parts += [("incidence", part) for part in self._incidence(samples)]
        return parts

    def balance_verdict(self, weights: np.ndarray) -> str:
        values = self._values(self._balance(weights))
        return balance_verdict(
            self.limits, *(values.get(k, np.nan) for k in ("max_smd", "balance_p"))
        )

    def _balance(self, weights: np.ndarray) -> Balance:
        scales, rows = self.prepared.scales, self.arms.rows
        over_all_users = (self.arms.treatment, weights)
        return scales.balance(
            *(np.bincount(rows, x, scales.matrix.shape[0]) for x in over_all_users)
        )

    def _values(self, balance: Balance) -> dict[str, Any]:
        values: dict[str, Any] = {"effective_sample_size": balance.effective_sizes.min()}
        varies = (balance.sds > 0).any(axis=0) | (balance.smd != 0)
        if not varies.any():
            return values
        p, names = balance.p(self.limits.max_smd), self.prepared.covariates.name
        worst = p.argmin() if self.limits.balance_alpha else abs(balance.smd).argmax()
        values |= {"max_smd": abs(balance.smd).max(), "balance_p": min(p.min() * varies.sum(), 1)}
        return values | {
            "least_balanced": f"'{names.iloc[worst]}' has an SMD of {balance.smd[worst]:+.2f}"
        }

    def _balance_parts(self, before: Balance) -> Iterator[pd.DataFrame]:
        """Real data have a hundred thousand rare covariates. Those in balance get no row."""
        sizes = before.effective_sizes
        shown = sizes @ abs(before.means) >= MIN_PREVALENCE * sizes.sum()
        for balance in before, *self._after.values():
            shown |= abs(balance.smd) >= self.limits.max_smd

        def columns(balance: Balance, when: str) -> dict[str, np.ndarray]:
            means = dict(zip((f"{arm}_mean" for arm in ARM_NAMES), balance.means, strict=True))
            rounded = {
                name: x[shown].round(4) for name, x in (means | {"smd": balance.smd}).items()
            }
            return {f"{name}_{when}": x + 0.0 for name, x in rounded.items()}  # and never -0.0

        frame = self.prepared.covariates[shown].assign(**columns(before, "before"))
        for (method, learner), after in self._after.items():
            yield frame.assign(method=method, learner=learner, **columns(after, "after"))
        if not self._after:
            yield frame.assign(method="", learner="")

    def _preference_part(self, score: np.ndarray) -> pd.DataFrame:
        edges, treatment = np.linspace(0, 1, PREFERENCE_BINS + 1), self.arms.treatment[self.at_risk]
        shares = {
            f"{name}_share": np.histogram(score[treatment == k], edges)[0] / np.sum(treatment == k)
            for k, name in enumerate(ARM_NAMES)
        }
        return pd.DataFrame({"score": ((edges[:-1] + edges[1:]) / 2).round(3)} | shares)

    def _predictors(self, found: Found, before: Balance) -> Iterator[pd.DataFrame]:
        assert self.prepared.lasso
        of_outcome = (e.risk_factors for _, _, e in found if e.risk_factors is not None)
        models = {"treatment": self.prepared.lasso.fit_propensity().coefficients}
        models["outcome"] = next(of_outcome, None)
        kept = self.prepared.kept
        spread = np.sqrt((before.sds**2).mean(axis=0) + before.means.var(axis=0))[kept]
        for model, slopes in models.items():
            if slopes is not None:
                importance = slopes * spread
                first = np.argsort(-abs(importance), kind="stable")[:PREDICTORS]
                first = first[importance[first] != 0]
                frame = self.prepared.covariates.iloc[kept[first]].assign(model=model)
                yield frame.assign(coefficient=slopes[first], importance=importance[first])

    def _residuals(self, found: Found, samples: Samples) -> Iterator[pd.DataFrame]:
        for method, learner, estimate in found:
            if estimate.residuals is None:
                continue
            weight = samples.of(METHODS[method].view).weight
            (x, y), weight = estimate.residuals[:, weight > 0], weight[weight > 0]
            count = min(RESIDUAL_BINS, len(x) // MIN_IN_BIN)
            if count < 2:
                continue
            # By rank, so that no bin is small.
            group = np.argsort(np.argsort(x, kind="stable")) * count // len(x)
            share = weight / np.bincount(group, weight)[group]
            means = np.bincount(group, share * y)
            columns = {"method": method, "learner": learner, "persons": np.bincount(group)}
            columns["treatment_residual"] = np.bincount(group, share * x)
            se = np.sqrt(np.bincount(group, (share * (y - means[group])) ** 2))
            yield pd.DataFrame(columns | {"outcome_residual": means, "se": se})

    def _incidence(self, samples: Samples) -> Iterator[pd.DataFrame]:
        if samples.times is None or not self.prepared.lasso:
            return
        day, sample = samples.for_curves()
        weights = sample.weight * weigh(sample, Models(self.prepared.lasso, sample)).weights
        verdict = self.balance_verdict(weights)
        days = curve_days(day[sample.outcome * weights > 0], int(day[sample.at_risk].max()))
        for k, arm in enumerate(ARM_NAMES):
            rows = sample.at_risk & (sample.treatment == k)
            curve = incidence(day[rows], sample.outcome[rows], weights[rows], days)
            at_risk = rows.sum() - np.searchsorted(np.sort(day[rows]), days)
            yield pd.DataFrame(curve).assign(
                arm=arm, day=days, at_risk=at_risk, balance_diagnostic=verdict
            )
