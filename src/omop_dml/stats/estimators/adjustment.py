"""Trimming, matching, stratifying or weighting by the propensity score. No outcome has a say."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, logit

from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.estimands import Among, EstimandPopulation
from omop_dml.stats.estimators.matching import UNMATCHED, match, stratify
from omop_dml.stats.estimators.weighting import check_overlap, plain_weights, weigh
from omop_dml.stats.methods import Nuisance
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARM_NAMES, ARMS, Sample, require_both_arms
from omop_dml.stats.score_use import Kind, ScoreUse

TRIMMED, MATCHED = "Trimmed by propensity score", "Matched on propensity score"
_BASES = {"all": [0, 1], "comparator": [0], "target": [1]}


@dataclass(frozen=True)
class Adjustment:
    rows: np.ndarray  # who is left
    weights: np.ndarray  # of the outcome model
    stratum: np.ndarray  # or matched set
    described_arms: list[int] = field(default_factory=lambda: _BASES["all"])  # whom it stands for
    steps: dict[str, np.ndarray] = field(default_factory=dict)  # of the attrition, with who is left
    report: dict[str, object] = field(default_factory=dict)  # fields of the effect

    def sizes(self, treatment: np.ndarray) -> np.ndarray:
        """`[stratum, arm]`"""
        cell = 2 * self.stratum + treatment.astype(int)
        return np.bincount(cell, self.weights, 2 * self.stratum.max(initial=0) + 2).reshape(-1, 2)

    def balancing(self, treatment: np.ndarray) -> np.ndarray:
        """The weights under which each stratum counts alike in both arms."""
        if len(sizes := self.sizes(treatment)) == 1:
            return self.weights
        wanted = sizes[:, self.described_arms].sum(axis=1) * sizes.all(axis=1)
        by_cell = wanted[:, None] / np.maximum(sizes, 1)
        return by_cell[self.stratum, treatment.astype(int)] * self.weights

    def among(self, rows: np.ndarray) -> "Adjustment":
        return replace(self, rows=self.rows & rows, weights=self.weights * rows)


def adjust(sample: Sample, models: Models, use: ScoreUse) -> Adjustment:
    """A subgroup keeps the matches that were made among everyone."""
    if use.kind is Kind.MATCHED and sample is not models.sample:
        return adjust(models.sample, models, use).among(sample.at_risk)
    t, rows = sample.treatment, sample.at_risk
    found = Adjustment(rows, sample.weight, np.zeros(len(t), int))
    if use.kind is Kind.CRUDE:
        return found
    score = propensity_log_odds(sample, models)
    if use.trims:
        kept = _untrimmed(score, t, rows, use)
        require_both_arms(t[kept])
        found = replace(found.among(kept), steps={TRIMMED: kept})
        sample = sample.among(kept)
    match use.kind:
        case Kind.IPTW:
            found = _weighted(found, sample, models, use)
        case Kind.MATCHED:
            found = _matched(found, sample, score, use, models.fitter.seed + models.fitter.repeat)
        case Kind.STRATIFIED:
            count, base, within = use.stratification
            stratum = stratify(score, found.rows & np.isin(t, _BASES[base]), count)
            stratum = stratum + count * sample.groups(within)
            found = replace(found, stratum=stratum, described_arms=_BASES[base])
    return _with_trimmed(found, t, rows, use) if use.trims else found


def propensity_log_odds(sample: Sample, models: Models) -> np.ndarray:
    check_overlap(sample, models)
    model = models[Nuisance.PROPENSITY]
    if model.coefficients is None:
        return model.closest
    # The solver's own rounding depends on the arm, and would split equal scores by it.
    design = models.fitter.comparison.design
    score = design.times(model.coefficients * design.scale)
    return score + (model.closest - score).mean()


def _untrimmed(score: np.ndarray, t: np.ndarray, rows: np.ndarray, use: ScoreUse) -> np.ndarray:
    rules, chance, share_treated = use.trimming, expit(score), t[rows].mean()
    kept = rows & (np.minimum(chance, 1 - chance) >= rules.score)
    if rules.common_support:
        arms = [score[rows & arm] for arm in t == ARMS]
        kept &= (score >= max(map(np.min, arms))) & (score <= min(map(np.max, arms)))
    require_both_arms(t[kept])
    if rules.share:
        # How well each person's drug was to be expected, or else the reverse.
        expected = score * (2 * t - 1) * (1 if rules.tails == "asymmetric" else -1)
        for arm in (t == ARMS) & kept:
            kept[arm] = expected[arm] >= np.quantile(expected[arm], rules.share)
    if rules.preference:
        preference = expit(score - logit(t[kept].mean()))
        kept &= (preference >= rules.preference[0]) & (preference <= rules.preference[1])
    if rules.max_weight:
        chances = np.array([1 - chance, chance])
        kept &= plain_weights(chances, t, share_treated, use.weighted_to) <= rules.max_weight
    return kept


def _weighted(found: Adjustment, sample: Sample, models: Models, use: ScoreUse) -> Adjustment:
    among = use.weighted_to
    weighted = weigh(sample, models, among, use.limits, closely=True, plain_scale=use.profile)
    return replace(
        found,
        rows=weighted.kept.at_risk,
        weights=weighted.weights,
        described_arms=_BASES["target" if among is Among.TREATED else "all"],
        report=weighted.report,
    )


def _matched(
    found: Adjustment, sample: Sample, score: np.ndarray, use: ScoreUse, seed: int
) -> Adjustment:
    rules, rows = use.matching, found.rows
    t, scale = sample.treatment[rows], rules.caliper_scale
    own = score[rows] if scale == "standardized_logit" else expit(score[rows])
    unit = 1 if scale == "propensity_score" else own.std(ddof=1)
    caliper = math.inf if rules.caliper is None else rules.caliper * unit
    arm = int(not (rules.reverse and t.mean() > 0.5))  # that of which a set has one person
    sets = np.full(len(rows), UNMATCHED)
    groups = sample.groups(rules.within)[rows]
    sets[rows] = match(own, 1.0 * (t == arm), caliper, seed, rules.max_ratio, groups)
    if not (matched := sets != UNMATCHED).any():
        raise NotEstimable(Status.NO_OVERLAP, "nobody has a match within the caliper")
    steps, stratum = found.steps | {MATCHED: matched}, np.unique(sets, return_inverse=True)[1]
    return replace(found.among(matched), stratum=stratum, described_arms=[arm], steps=steps)


def _with_trimmed(found: Adjustment, t: np.ndarray, rows: np.ndarray, use: ScoreUse) -> Adjustment:
    lost = rows & ~(found.rows if use.kind is Kind.IPTW else found.steps[TRIMMED])
    counts = {f"{arm}_trimmed": int(lost[t == k].sum()) for k, arm in enumerate(ARM_NAMES)}
    is_truncated = any(found.report.get(f"{arm}_truncated") for arm in ARM_NAMES)
    population = EstimandPopulation(use.among, bool(lost.any()), is_truncated)
    return replace(found, report=found.report | counts | {"population": population.label})
