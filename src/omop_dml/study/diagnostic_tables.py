"""What a reviewer asks to see behind the estimates of one outcome in one comparison."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from omop_dml.extract.study_population import Arms
from omop_dml.results.diagnostics import balance_verdict
from omop_dml.results.verdicts import NOT_EVALUATED
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.table_one import COMMONEST, is_standard
from omop_dml.stats.design.tidy import MIN_PREVALENCE
from omop_dml.stats.diagnostics.balance import Balance, chance_of_leftover, score_smd
from omop_dml.stats.diagnostics.overlap import equipoise, least_equipoise, preference_score
from omop_dml.stats.effect import Estimate, NotEstimable
from omop_dml.stats.estimands import POPULATIONS, Among
from omop_dml.stats.methods import METHODS, Method
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.sample import ARM_NAMES, ARMS
from omop_dml.study.adjusted_populations import largest_move
from omop_dml.study.curves import Curves
from omop_dml.study.estimation import MethodEstimate
from omop_dml.study.preparation import GroupCovariates
from omop_dml.study.risk_scores import RiskScores
from omop_dml.study.samples import Samples

PREFERENCE_BINS, PREDICTORS = 20, 15
ABRIDGED_WORST = 15  # an abridged balance table has the rows of Table 1, and each method's worst
RESIDUAL_BINS, MIN_IN_BIN = 20, 25
MEAN_DECIMALS, SMD_DECIMALS = 7, 6  # so many that a table which rounds them again is not misled


class DiagnosticValues(NamedTuple):
    """Those that need the persons' rows."""

    max_smd: float = math.nan
    balance_p: float = math.nan
    least_balanced: str = ""
    effective_sample_size: float = math.nan
    equipoise: float = math.nan
    risk_score_smd: float = math.nan
    risk_score_smd_before: float = math.nan
    risk_score_p: float = math.nan
    propensity_smd: float = math.nan
    propensity_p: float = math.nan
    equipoise_lower: float = math.nan
    generalizability_smd: float = math.nan


class DiagnosticTables:
    def __init__(
        self,
        limits: Diagnostics,
        arms: Arms,
        at_risk: np.ndarray,
        covariates: GroupCovariates,
        kept: np.ndarray,
        lasso: Fitter | None,
        risk_scores: RiskScores | None,
    ) -> None:
        """`kept` are the columns that were fitted. Without a `lasso`, nothing could be."""
        self.limits, self.arms, self.at_risk = limits, arms, at_risk
        self._covariates, self._balance = (
            covariates.block.covariates,
            partial(covariates.balance, arms),
        )
        self._kept, self._lasso, self._risk_scores = kept, lasso, risk_scores
        self._after: dict[tuple[str, str], Balance] = {}  # of the overall estimates
        self._values: dict[tuple[str, str, str], DiagnosticValues] = {}
        self._lower_limits: dict[str, float] = {}  # of equipoise, by subgroup
        self._has_both_arms = bool(arms.count(at_risk).all())

    def of(
        self, method: str, learner: str, estimate: Estimate, members: np.ndarray
    ) -> DiagnosticValues:
        """`members` are the persons of the estimate's subgroup. A term has no values of its own."""
        if estimate.term:
            return DiagnosticValues()
        if (key := (method, learner, estimate.subgroup)) not in self._values:
            values = DiagnosticValues()
            if estimate.implied is not None:
                rows, implied = members & self.at_risk, estimate.implied
                # An unadjusted method's differences are those before adjustment, dropout or not.
                weights = implied if METHODS[method].needs else 1.0 * rows
                balance = self._balance(weights)
                values = self._of_weights(weights, balance, METHODS[method], rows)
                arms = implied * (self.arms.treatment == ARMS)
                sizes = arms.sum(axis=1) ** 2 / (arms**2).sum(axis=1)
                values = values._replace(effective_sample_size=float(sizes.min()))
                if self.limits.max_generalizability_smd:
                    moved = self._largest_move(estimate, balance, rows)
                    values = values._replace(generalizability_smd=moved)
                if estimate.is_overall:
                    self._after[method, learner] = balance
            among = members if estimate.subgroup else np.ones(len(members), bool)
            if len(preference := self._preference(among)):
                share, least = (
                    equipoise(preference),
                    self._least_equipoise(estimate.subgroup, among),
                )
                values = values._replace(equipoise=share, equipoise_lower=min(share, least))
            self._values[key] = values
        return self._values[key]

    def tables(
        self,
        found: list[MethodEstimate],
        samples: Samples | None,
        full_balance: bool,
        curve_weights: np.ndarray | None,
        curves_by_method: Mapping[tuple[str, str], Curves],
    ) -> dict[str, list[pd.DataFrame]]:
        """The task's parts of the results tables, by their names. `curve_weights` take the place
        of IPTW's in the incidence curves.
        """
        if not self._has_both_arms:
            return {}
        before = self._balance(1.0 * self.at_risk)
        listed = self._listed(before, full_balance)
        parts = {"balance": list(self._balance_parts(before, listed))}
        if self._lasso and samples is not None:
            overall = [one for one in found if one.estimate.is_overall]
            score = self._preference(np.ones(len(self.at_risk), bool))
            treatment = self.arms.treatment[self.at_risk]
            parts["preference"] = [_preference_part(score, treatment, np.ones(len(score)))]
            parts["predictors"] = list(self._predictors(overall, before))
            parts["residuals"] = list(self._residuals(overall, samples))
            if samples.times:
                parts |= self._curves(samples, curve_weights, curves_by_method, not full_balance)
        for part in parts.get("predictors", ()):
            listed[part.index] = True
        return parts | {"covariate_ref": [self._covariates[listed]]}

    def balance_verdict(self, weights: np.ndarray, method: Method | None = None) -> str:
        """Without the `method` that they are like, by the covariates alone."""
        return balance_verdict(
            self.limits, self._of_weights(weights, self._balance(weights), method, self.at_risk)
        )

    def _of_weights(
        self, weights: np.ndarray, balance: Balance, method: Method | None, members: np.ndarray
    ) -> DiagnosticValues:
        values = self._of_balance(balance)
        if not (method and self._risk_scores and self._lasso):
            return values
        treatment, propensity = self.arms.treatment, self._lasso.fit_propensity()
        # Any adjustment is fitted to this very score's data, and overshoots on it by far.
        if not method.needs and propensity.explained > 0:
            smd, error = score_smd(propensity.out_of_fold, treatment, weights)
            values = values._replace(
                propensity_smd=smd, propensity_p=chance_of_leftover(smd, error, 1)
            )
        if (score := self._risk_scores.of(method.view)) is None:
            return values
        smd, error = score_smd(score, treatment, weights)
        before, _ = score_smd(score, treatment, 1.0 * members)
        p = chance_of_leftover(smd, error, before)
        return values._replace(risk_score_smd=smd, risk_score_smd_before=before, risk_score_p=p)

    def _least_equipoise(self, subgroup: str, among: np.ndarray) -> float:
        assert self._lasso
        if subgroup not in self._lower_limits:
            log_odds, found = self._lasso.fit_propensity().out_of_fold, 0.0
            with suppress(NotEstimable):
                found = least_equipoise(log_odds, self.arms.treatment, among & self.at_risk)
            self._lower_limits[subgroup] = found
        return self._lower_limits[subgroup]

    def _preference(self, among: np.ndarray) -> np.ndarray:
        """Of those at risk among these persons, had these persons' arms been of one size."""
        if not (self._lasso and self.arms.count(among & self.at_risk).all()):
            return np.empty(0)
        log_odds = self._lasso.fit_propensity().closest
        return preference_score(log_odds, self.arms.treatment, 1.0 * among)[among & self.at_risk]

    def _largest_move(self, estimate: Estimate, after: Balance, rows: np.ndarray) -> float:
        assert estimate.implied is not None
        is_of_treated = POPULATIONS[estimate.effect.population].among in (
            Among.TREATED,
            Among.MATCHED,
        )
        before, arms = self._balance(1.0 * rows), [1] if is_of_treated else [0, 1]
        return largest_move(before, after, self.arms.treatment, rows, estimate.implied, arms)

    def _of_balance(self, balance: Balance) -> DiagnosticValues:
        effective_size = float(balance.effective_sizes.min())
        varies = (balance.sds > 0).any(axis=0) | (balance.smd != 0)
        if not varies.any():
            return DiagnosticValues(effective_sample_size=effective_size)
        p = balance.p(self.limits.max_smd)
        worst = p.argmin() if self.limits.balance_alpha else abs(balance.smd).argmax()
        name = self._covariates.name.iloc[worst]
        return DiagnosticValues(
            max_smd=float(abs(balance.smd).max()),
            balance_p=float(min(p.min() * varies.sum(), 1)),
            least_balanced=f"'{name}' has an SMD of {balance.smd[worst]:+.2f}",
            effective_sample_size=effective_size,
        )

    def _listed(self, before: Balance, in_full: bool) -> np.ndarray:
        """Real data have a hundred thousand rare covariates. Those in balance get no row."""
        ids, sizes = self._covariates.covariate_id, before.effective_sizes
        shares = pd.Series(sizes @ abs(before.means) / sizes.sum(), ids.index)
        listed = (shares >= MIN_PREVALENCE).to_numpy()
        if not in_full:
            plain = shares[~self._covariates.is_detail].groupby(self._covariates.analysis_id)
            ranks = plain.rank(method="first", ascending=False).reindex(ids.index)
            listed = listed & (ranks <= COMMONEST).to_numpy()
        listed = listed | ((shares > 0).to_numpy() & is_standard(ids))
        for balance in before, *self._after.values():
            sizes = abs(balance.smd)
            if in_full:
                listed |= sizes >= self.limits.max_smd
            else:
                worst = np.argsort(-sizes, kind="stable")[:ABRIDGED_WORST]
                listed[worst[sizes[worst] > 0]] = True
        return listed

    def _balance_parts(self, before: Balance, listed: np.ndarray) -> Iterator[pd.DataFrame]:
        def columns(balance: Balance, when: str) -> dict[str, np.ndarray]:
            figures = {"smd": balance.smd[listed].round(SMD_DECIMALS)}
            for arm, means, sds in zip(ARM_NAMES, balance.means, balance.sds, strict=True):
                figures[f"{arm}_mean"] = means[listed].round(MEAN_DECIMALS)
                figures[f"{arm}_sd"] = np.where(is_share, np.nan, sds[listed].round(SMD_DECIMALS))
            # Adding zero turns -0.0 into 0.0.
            return {f"{name}_{when}": values + 0.0 for name, values in figures.items()}

        is_share = self._covariates.is_share.to_numpy(bool)[listed]
        frame = self._covariates.loc[listed, ["covariate_id", "name"]]
        frame = frame.assign(**columns(before, "before"))
        if (shares := self.arms.shares_of_person(self.at_risk)) is not None:
            of_persons = columns(self._balance(shares), "of_persons")
            frame = frame.assign(**{k: x for k, x in of_persons.items() if "_mean_" in k})
        for (method, learner), after in self._after.items():
            yield frame.assign(method=method, learner=learner, **columns(after, "after"))
        if not self._after:
            yield frame.assign(method="", learner="")

    def _predictors(self, found: list[MethodEstimate], before: Balance) -> Iterator[pd.DataFrame]:
        assert self._lasso
        of_outcome = (e.risk_factors for _, _, e in found if e.risk_factors is not None)
        models = {"treatment": self._lasso.fit_propensity().coefficients}
        models["outcome"] = next(of_outcome, None)
        kept = self._kept
        spread = np.sqrt((before.sds**2).mean(axis=0) + before.means.var(axis=0))[kept]
        for model, slopes in models.items():
            if slopes is not None:
                slopes = slopes[: len(kept)]  # the derived columns have no names
                importance = slopes * spread
                first = np.argsort(-abs(importance), kind="stable")[:PREDICTORS]
                first = first[importance[first] != 0]
                frame = self._covariates.iloc[kept[first]].assign(model=model)
                yield frame.assign(coefficient=slopes[first], importance=importance[first])

    def _residuals(self, found: list[MethodEstimate], samples: Samples) -> Iterator[pd.DataFrame]:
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

    def _curves(
        self,
        samples: Samples,
        given: np.ndarray | None,
        by_method: Mapping[tuple[str, str], Curves],
        coarse: bool,
    ) -> dict[str, list[pd.DataFrame]]:
        assert self._lasso
        parts = defaultdict(list)
        with suppress(NotEstimable):
            if given is None:
                curves = Curves.weighted(samples, self._lasso)
                verdict = self.balance_verdict(curves.weights, METHODS["iptw"])
            else:
                curves, verdict = Curves.given(samples, given), NOT_EVALUATED
            parts["incidence"].append(curves.incidence(coarse).assign(balance_diagnostic=verdict))
            parts["time_course"].append(curves.time_course().assign(method="", learner=""))
        log_odds, t = self._lasso.fit_propensity().closest, self.arms.treatment
        for (method, learner), curves in by_method.items():
            own = {"method": method, "learner": learner}
            parts["method_incidence"].append(curves.incidence(coarse).assign(**own))
            parts["time_course"].append(curves.time_course().assign(**own))
            if learner:
                score = preference_score(log_odds, t, np.ones(len(t)))
                part = _preference_part(score, t, curves.balancing)
                parts["method_preference"].append(part.assign(**own))
        return parts


def _preference_part(score: np.ndarray, treatment: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    edges, shares = np.linspace(0, 1, PREFERENCE_BINS + 1), {}
    for name, arm in zip(ARM_NAMES, treatment == ARMS, strict=True):
        found, _ = np.histogram(score[arm], edges, weights=weights[arm])
        shares[f"{name}_share"] = found / weights[arm].sum()
    return pd.DataFrame({"score": ((edges[:-1] + edges[1:]) / 2).round(3)} | shares)
