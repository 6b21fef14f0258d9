"""Who a site's persons are, as far as that may leave it: balance, overlap and incidence."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omop_dml.network.bundle import METHOD
from omop_dml.network.export.estimates import by_arm
from omop_dml.network.export.masking import Mask, of_pairs, persons_by_arm
from omop_dml.report.table_one import VALUED_ANALYSES
from omop_dml.results.comparison import ComparisonResults
from omop_dml.results.summary import FAIL
from omop_dml.results.tables import Results
from omop_dml.stats.estimands import Among
from omop_dml.stats.follow_up.incidence import round_step
from omop_dml.stats.sample import ARM_NAMES

MAX_CURVE_DAYS = 12
_WITH_LEVELS = (1, 3, 4, 5, 6, 7)  # the analyses in which a person has one covariate at most


class _Arm(NamedTuple):
    name: str
    mask: Mask
    persons: int

    def means(self, true: pd.Series) -> pd.Series:
        """By covariate id."""
        analysis, values, n = true.index.to_numpy() % 1000, true.to_numpy(), self.persons
        is_value = np.isin(analysis, VALUED_ANALYSES)
        shown = np.where(is_value, self.mask.values(values, n), self.mask.shares(values, n))
        for own in analysis == np.reshape(_WITH_LEVELS, (-1, 1)):
            shown[own] = self.mask.levels(values[own], n)
        return pd.Series(shown.round(6), true.index)


def describe_populations(
    results: Results, masks: Mapping[str, Mask], released: pd.DataFrame
) -> dict[str, list[pd.DataFrame]]:
    """Two groups that differ by a few persons would describe those few. So a comparison is
    described for one outcome only, and a reference that is nearly an earlier one as that one was.
    """
    study, references = results.study, dict[int, pd.Series]()
    parts: dict[str, list[pd.DataFrame]] = {"balance": [], "preference": [], "incidence": []}
    for target in study.targets:
        usable, own = [], [masks[study.reference], masks[target]]
        for focus in (ComparisonResults(results, target, outcome) for outcome in study.outcomes):
            persons = by_arm(focus["attrition"].iloc[-1 - bool(focus.value)], "subjects")
            if min(bounds.low for bounds in persons_by_arm(own, persons)) >= 2 * own[0].min_count:
                arms = list(map(_Arm, ARM_NAMES, own, persons))
                usable.append((focus, arms, list(_with_enough_events(focus, own))))
                parts["incidence"] += _incidence(focus, arms, released)
        if usable:
            focus, arms, weighted = max(usable, key=lambda one: len(one[2]))
            parts["balance"] += _balance(focus, arms, weighted, references)
            parts["preference"].append(_preference(focus, arms))
    return parts


def _with_enough_events(focus: ComparisonResults, masks: list[Mask]) -> Iterator[Any]:
    """A method's weights go by the events, so they stay behind where those are few."""
    least = masks[0].min_count
    for row in focus.estimates.itertuples():
        persons = persons_by_arm(masks, by_arm(row, "subjects"), row.population == Among.MATCHED)
        events = map(masks[0].events, by_arm(row, "outcomes"), persons)
        has_enough = focus.value or min(bounds.low for bounds in events) >= least
        if row.status == "ok" and has_enough and min(one.low for one in persons) >= 2 * least:
            yield row


def _balance(
    focus: ComparisonResults,
    arms: list[_Arm],
    weighted: list[Any],
    references: dict[int, pd.Series],
) -> Iterator[pd.DataFrame]:
    rows = focus["balance"].query("covariate_id != 0").set_index("covariate_id", drop=False)
    first = rows.drop_duplicates("covariate_id")
    before = [arm.means(first[f"{arm.name}_mean_before"]) for arm in arms]
    reference = arms[0]
    alike = (n for n in references if abs(n - reference.persons) < reference.mask.min_count)
    earlier = references.setdefault(next(alike, reference.persons), before[0])
    before[0] = earlier.reindex(
        first.index, fill_value=-round(reference.mask.step(reference.persons), 6)
    )
    shown = first.index[(before[0] > 0) | (before[1] > 0)]
    before = [means[shown] for means in before]
    frame = first.loc[shown, [*METHOD[:3], "covariate_id"]]
    frame = frame.assign(method="", learner="", **_columns(first.loc[shown], "before", before))

    for row in weighted:
        own = rows[(rows.method == row.method) & (rows.learner == row.learner)].loc[shown]
        after = []
        for arm, plain, persons in zip(arms, before, by_arm(row, "subjects"), strict=True):
            true = own[f"{arm.name}_mean_after"]
            is_weighted = row.learner and (true != own[f"{arm.name}_mean_before"]).any()
            sized = arm._replace(persons=persons)
            if row.population == Among.MATCHED:
                sized = sized._replace(mask=of_pairs([one.mask for one in arms], persons))
            means = sized.means(true) if is_weighted else plain
            after.append(means.mask((plain < 0) | (plain == 1), plain))
        yield frame.assign(method=row.method, learner=row.learner, **_columns(own, "after", after))
    if not weighted:
        yield frame


def _columns(true: pd.DataFrame, when: str, means: list[pd.Series]) -> dict[str, pd.Series]:
    """The SMD is that of the masked means, and so adds nothing to them."""
    names, (low, high) = [f"{arm}_mean_{when}" for arm in ARM_NAMES], means
    spread = np.sqrt(((low * (1 - low) + high * (1 - high)) / 2).clip(lower=1e-12))
    for covariate in true.index[np.isin(true.index % 1000, VALUED_ANALYSES)]:
        smd, (first, second) = true.loc[covariate, f"smd_{when}"], true.loc[covariate, names]
        spread[covariate] = float(f"{(second - first) / smd:.2g}") if smd else np.inf
    smd = ((high - low) / spread.replace(0, np.inf)).round(3).where((low >= 0) & (high >= 0)) + 0.0
    return dict(zip(names, means, strict=True)) | {f"smd_{when}": smd}


def _preference(focus: ComparisonResults, arms: list[_Arm]) -> pd.DataFrame:
    rows = focus["preference"]
    for arm in arms:
        name = f"{arm.name}_share"
        rows = rows.assign(**{name: arm.mask.levels(rows[name].to_numpy(), arm.persons).round(6)})
    return rows


def _incidence(
    focus: ComparisonResults, arms: list[_Arm], released: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """On a few round days, and only beside the study's first adjusted estimate."""
    rows, first = focus["incidence"], focus.estimate()
    own = released.merge(pd.DataFrame([{name: getattr(first, name) for name in METHOD}]))
    if rows.empty or (rows.balance_diagnostic == FAIL).any() or (own.status != "ok").any():
        return
    is_round = rows.day % round_step(rows.day.max(), MAX_CURVE_DAYS) == 0
    rows = rows[is_round | (rows.day == focus.results.study.follow_up.horizon_days)]
    for name, mask, n in arms:
        curve = rows[rows.arm == name]
        at_risk = mask.shares(curve.at_risk.to_numpy() / n, n) * mask.persons(n).nominal
        risk = mask.shares(curve.risk.to_numpy(), n).round(6)
        yield curve.assign(at_risk=at_risk.round(), risk=risk)
