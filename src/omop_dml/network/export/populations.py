"""Who a site's persons are, as far as that may leave it: balance, overlap and incidence."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omop_dml.network.bundle import by_arm
from omop_dml.network.export.masking import STORED_PRECISION, Mask
from omop_dml.network.export.time_course import release_time_course
from omop_dml.results.blinding import has_failed_curves
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.rows import METHOD, TASK
from omop_dml.results.tables import Results, has_full_balance
from omop_dml.spec.covariates import INDEX_DATE, covariate_analysis_id
from omop_dml.spec.feature_extraction import ANALYSES, Form
from omop_dml.stats.effect import Status
from omop_dml.stats.follow_up.incidence import round_step
from omop_dml.stats.sample import ARM_NAMES

MAX_CURVE_DAYS = 12
LEAST_STEPS_DESCRIBED = 3  # an arm needs this many times the threshold in persons
DECIMALS = 6
MIN_SHARE_ALIKE = 0.95  # of the covariates, for two arms to be nearly the same persons
_TABLES = ("balance", "preference", "incidence", "follow_up", "propensity_model", "time_course")
LEAST_STEPS_IN_MODEL = (
    20  # a coefficient leaves if this many times the threshold have its covariate
)
# Dates of care, and amounts that so few may have that their mean gives one person's away.
_STAY_BEHIND = [
    INDEX_DATE,
    ANALYSES["DemographicsIndexYearMonth"].id,
    *(one.id for one in ANALYSES.values() if one.form in (Form.NUMBER, Form.CONCEPT_COUNT)),
]


class _Arm(NamedTuple):
    name: str
    drug: str
    mask: Mask
    persons: int

    def means(self, true: pd.Series, is_share: pd.Series) -> pd.Series:
        """By covariate id."""
        values, n = true.to_numpy(), self.persons
        shown = np.where(
            is_share[true.index], self.mask.shares(values, n), self.mask.values(values, n)
        )
        return pd.Series(shown.round(DECIMALS), true.index)


class _Described:
    """The arms so far. Two descriptions of groups that differ by a few persons would describe those
    few, so an arm that is nearly an earlier one is described as that was.
    """

    def __init__(self) -> None:
        self._by_drug: dict[str, list[tuple[int, pd.DataFrame]]] = defaultdict(list)

    def means(self, arm: _Arm, true: pd.Series, is_share: pd.Series) -> pd.Series:
        shown, threshold = arm.means(true, is_share), arm.mask.limit
        for persons, earlier in self._by_drug[arm.drug]:
            if abs(persons - arm.persons) >= threshold:
                continue
            earlier = earlier.reindex(true.index)
            # Other groups can be of one size by chance, and other exclusions change a covariate.
            gap = (earlier.true - true).abs() * arm.persons
            is_alike = gap < 2 * threshold + STORED_PRECISION * 2 * arm.persons
            if is_alike[is_share & gap.notna()].mean() >= MIN_SHARE_ALIKE:
                shown = shown.mask((is_alike | ~is_share) & gap.notna(), earlier.shown)
                break
        self._by_drug[arm.drug].append((arm.persons, pd.DataFrame({"true": true, "shown": shown})))
        return shown


def describe_populations(
    results: Results, mask: Mask, released: pd.DataFrame
) -> dict[str, list[pd.DataFrame]]:
    """A comparison's outcomes have nearly the same persons, so it is described for one of them."""
    by_comparison = defaultdict(list)
    for task in ComparisonResults.every(results):
        by_comparison[task.key.analysis, task.target, task.comparator].append(task)
    statuses = released.groupby(METHOD).status.agg(set)
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in _TABLES}
    described, exposures = _Described(), results.study.exposures
    # An exposure that is listed again under another name is the same drug.
    drug_of = {
        name: next(k for k in exposures if exposures[k] == one) for name, one in exposures.items()
    }
    for (_, target, comparator), tasks in by_comparison.items():
        drugs, usable = (drug_of[comparator], drug_of[target]), []
        for task in tasks:
            if not _can_be_described(persons := by_arm(task.at_risk, "subjects"), mask):
                continue
            arms = list(map(_Arm, ARM_NAMES, drugs, [mask] * 2, persons))
            if has_full_balance(results.study, task.key):
                usable.append((task, arms, list(_with_enough_events(task, mask))))
            parts["follow_up"] += _follow_up(task, mask)
            first = task.estimate()
            if statuses[*task.key, first.method, first.learner] == {Status.OK}:
                parts["incidence"] += _incidence(task, arms)
                parts["time_course"].append(release_time_course(task, mask))
        if usable:
            task, arms, weighted = max(usable, key=lambda one: len(one[2]))
            balance = list(_balance(task, arms, weighted, described))
            parts["balance"] += balance
            parts["propensity_model"].append(_propensity_model(task, arms, balance[0]))
            parts["preference"].append(_preference(task, arms))
    return parts


def _can_be_described(persons: np.ndarray, mask: Mask) -> bool:
    return min(mask.persons(n).shown for n in persons) >= LEAST_STEPS_DESCRIBED * mask.min_count


def _with_enough_events(task: ComparisonResults, mask: Mask) -> Iterator[Any]:
    """A method's weights go by the events, so they stay behind where those are few."""
    for row in task.estimates.itertuples():
        persons = by_arm(row, "subjects")
        has_enough = task.value or min(bounds.shown for bounds in mask.events_of(row)) > 0
        if row.status == Status.OK and has_enough and _can_be_described(persons, mask):
            yield row


def _balance(
    task: ComparisonResults, arms: list[_Arm], weighted: list[Any], described: _Described
) -> Iterator[pd.DataFrame]:
    rows = task["balance"].query("covariate_id != 0").set_index("covariate_id", drop=False)
    rows = rows[~covariate_analysis_id(rows.covariate_id).isin(_STAY_BEHIND)]
    first = task.described(rows.reset_index(drop=True).drop_duplicates("covariate_id"))
    first = first.set_index("covariate_id", drop=False)
    is_share = first.is_share.astype(bool)
    before = [described.means(arm, _of_enough_persons(first, arm), is_share) for arm in arms]
    shown = first.index[(before[0] > 0) | (before[1] > 0)]
    before, is_share = [means[shown] for means in before], is_share[shown]
    frame = first.loc[shown, [*TASK, "covariate_id"]].assign(method="", learner="")
    frame = frame.assign(**_columns(first.loc[shown], "before", before, is_share))

    for row in weighted:
        own = rows[(rows.method == row.method) & (rows.learner == row.learner)].loc[shown]
        after = []
        for arm, plain, persons in zip(arms, before, by_arm(row, "subjects"), strict=True):
            true = own[f"{arm.name}_mean_after"]
            is_weighted = row.learner and (true != own[f"{arm.name}_mean_before"]).any()
            sized = arm._replace(persons=persons)
            means = sized.means(true, is_share) if is_weighted else plain
            after.append(means.mask((plain < 0) | (plain == 1), plain))
        yield frame.assign(
            method=row.method, learner=row.learner, **_columns(own, "after", after, is_share)
        )
    if not weighted:
        yield frame


def _of_enough_persons(rows: pd.DataFrame, arm: _Arm) -> pd.Series:
    """A mean is over entries, and one person's many entries must not pass for many persons."""
    means, of_persons = rows[f"{arm.name}_mean_before"], rows[f"{arm.name}_mean_of_persons"]
    least = (arm.mask.limit - 0.5) / arm.persons
    is_usual = rows.is_share.astype(bool) & (1 - of_persons < least)
    return means.mask(of_persons < least, 0).mask(is_usual, 1)


def _columns(
    true: pd.DataFrame, when: str, means: list[pd.Series], is_share: pd.Series
) -> dict[str, pd.Series]:
    """The SMD is that of the masked means, and so adds nothing to them."""
    names, (low, high) = [f"{arm}_mean_{when}" for arm in ARM_NAMES], means
    spread = np.sqrt(((low * (1 - low) + high * (1 - high)) / 2).clip(lower=1e-12))
    for covariate in true.index[~is_share]:
        smd, (first, second) = true.loc[covariate, f"smd_{when}"], true.loc[covariate, names]
        spread[covariate] = float(f"{(second - first) / smd:.2g}") if smd else np.inf
    smd = ((high - low) / spread.replace(0, np.inf)).round(3).where((low >= 0) & (high >= 0)) + 0.0
    sds = {
        name: true[name].map(lambda sd: float(f"{sd:.2g}")).where(shown > 0)
        for name, shown in zip((f"{arm}_sd_{when}" for arm in ARM_NAMES), means, strict=True)
    }
    return dict(zip(names, means, strict=True)) | sds | {f"smd_{when}": smd}


def _preference(task: ComparisonResults, arms: list[_Arm]) -> pd.DataFrame:
    rows = task["preference"]
    for arm in arms:
        name = f"{arm.name}_share"
        rows = rows.assign(
            **{name: arm.mask.shares(rows[name].to_numpy(), arm.persons).round(DECIMALS)}
        )
    return rows


def _propensity_model(
    task: ComparisonResults, arms: list[_Arm], balance: pd.DataFrame
) -> pd.DataFrame:
    """The strongest of the common covariates. A rare one's coefficient could tell its counts."""
    shares = np.array([balance[f"{arm.name}_mean_before"] for arm in arms])
    persons = np.array([[arm.mask.persons(arm.persons).nominal] for arm in arms])
    is_common = (np.minimum(shares, abs(1 - shares)) * persons).min(
        axis=0
    ) >= LEAST_STEPS_IN_MODEL * arms[0].mask.min_count
    rows = task["predictors"].query("model == 'treatment'")
    rows = rows[rows.covariate_id.isin(balance.covariate_id[is_common])]
    return rows.assign(coefficient=[float(f"{value:.1g}") for value in rows.coefficient])


def _follow_up(task: ComparisonResults, mask: Mask) -> Iterator[pd.DataFrame]:
    """The centiles that have enough persons beyond them, to two figures or the whole window."""
    whole = (task.follow_up.horizon_days or 0) - task.follow_up.start_day + 1
    for row in task.estimates.itertuples():
        for arm, persons in zip(ARM_NAMES, by_arm(row, "subjects"), strict=True):
            rows = task["follow_up"]
            rows = rows[
                (rows.method == row.method) & (rows.learner == row.learner) & (rows.arm == arm)
            ]
            beyond = (
                np.minimum(rows.centile, 100 - rows.centile) / 100 * mask.persons(persons).shown
            )
            rows = rows[beyond >= mask.limit]
            coarse = [days if days == whole else int(float(f"{days:.2g}")) for days in rows.days]
            yield rows.assign(days=coarse)


def _incidence(task: ComparisonResults, arms: list[_Arm]) -> Iterator[pd.DataFrame]:
    """On a few round days. It goes only with the analysis's first adjusted estimate."""
    rows = task["incidence"]
    if rows.empty or has_failed_curves(task.estimates, rows):
        return
    is_round = rows.day % round_step(rows.day.max(), MAX_CURVE_DAYS) == 0
    rows = rows[is_round | (rows.day == task.follow_up.horizon_days)]
    for name, _, mask, n in arms:
        curve = rows[rows.arm == name]
        entries = max(n, curve.at_risk.max())
        at_risk = mask.shares(curve.at_risk.to_numpy() / entries, entries)
        at_risk *= mask.persons(entries).nominal
        risk = mask.shares(curve.risk.to_numpy(), n).round(DECIMALS)
        yield curve.assign(at_risk=at_risk.round(), risk=risk)
