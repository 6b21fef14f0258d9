"""From a site's results to its bundle."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.errors import DataError
from omop_dml.network.bundle import COLUMNS, METHOD, MIN_COUNT, Bundle
from omop_dml.network.estimates import by_arm, release_estimates
from omop_dml.network.masking import Mask
from omop_dml.report.focus import Focus
from omop_dml.report.table_one import VALUED_ANALYSES
from omop_dml.stats.incidence import round_step
from omop_dml.stats.sample import ARM_NAMES
from omop_dml.study.few_events import MAX_MIN_COUNT
from omop_dml.study.results import Results, table
from omop_dml.study.summary import FAIL

MAX_SITE_NAME, MAX_CURVE_DAYS = 100, 12
_SUBJECTS = ["target_subjects", "comparator_subjects"]
_WITH_LEVELS = (1, 3, 4, 5, 6, 7)  # the analyses in which a person has one covariate at most


def make_bundle(
    results: Results, site: str, *, min_count: int = MIN_COUNT, exact_curves: bool = False
) -> Bundle:
    """The part of the results that may leave a hospital, with counts under `min_count` masked.

    With `exact_curves`, those counts can be worked out from the curves.
    """
    site = " ".join(str(site).split())
    if not (0 < len(site) <= MAX_SITE_NAME and site.isprintable()):
        raise DataError(f"The site needs a name of 1 to {MAX_SITE_NAME} printable characters.")
    if not (isinstance(min_count, Integral) and MIN_COUNT <= min_count <= MAX_MIN_COUNT):
        raise DataError(
            f"The smallest count to show must be from {MIN_COUNT} to {MAX_MIN_COUNT}; got "
            f"{min_count!r}. It can be raised, but not lowered."
        )
    study = results.study
    attrition = results.attrition[results.attrition.outcome.isin(study.outcomes)]
    mask = Mask(int(min_count), _persons(results, attrition))
    estimates, curves = release_estimates(results, mask, exact_curves)
    shown = {name: [mask.persons(n).shown for n in attrition[name]] for name in _SUBJECTS}

    parts: dict[str, list[pd.DataFrame]] = {"balance": [], "preference": [], "incidence": []}
    for focus in (Focus(results, t, o) for o in study.outcomes for t in study.targets):
        persons = by_arm(focus["attrition"].iloc[-1 - bool(focus.value)], "subjects")
        if min(mask.persons(n).low for n in persons) >= 2 * min_count:
            parts["balance"] += _balance(focus, mask, persons)
            parts["preference"].append(_preference(focus, mask, persons))
            parts["incidence"] += _incidence(focus, mask, persons, estimates)
    tables = {name: _joined(name, frames) for name, frames in parts.items()}
    covariates = results.balance.drop_duplicates("covariate_id").sort_values("covariate_id")
    return Bundle(
        *(site, study, int(min_count), bool(exact_curves)),
        *(results.package_version, results.vocabulary_version, estimates, curves),
        attrition=_joined("attrition", [attrition.assign(**shown)]),
        covariates=_joined(
            "covariates", [covariates[covariates.covariate_id.isin(tables["balance"].covariate_id)]]
        ),
        concepts=results.concepts,
        **tables,
    )


def _joined(name: str, frames: list[pd.DataFrame]) -> pd.DataFrame:
    return table(name, pd.concat(frames, ignore_index=True) if frames else [], COLUMNS)


def _persons(results: Results, attrition: pd.DataFrame) -> Iterator[int]:
    """Every count of persons, beginning with those whom the estimates are about."""
    estimates = results.estimates
    outcomes = estimates[~estimates.negative_control]
    for frame in outcomes, attrition, results.few_events, estimates:
        yield from frame[_SUBJECTS].to_numpy().ravel()
    measured = outcomes[outcomes.estimand == "mean_difference"]
    yield from measured[["target_outcomes", "comparator_outcomes"]].to_numpy().ravel()


def _balance(focus: Focus, mask: Mask, persons: np.ndarray) -> Iterator[pd.DataFrame]:
    """A method's weights go by the events, so they stay behind where those are few."""
    rows = focus["balance"]
    rows = rows[rows.covariate_id != 0]  # a baseline value's
    if rows.empty:
        return
    first = rows.drop_duplicates("covariate_id").set_index("covariate_id", drop=False)
    before = _masked_means(first, "before", mask, persons)
    first = first.assign(**before)
    first = first[(first.target_mean_before > 0) | (first.comparator_mean_before > 0)]
    first = first.drop(columns=["target_mean_after", "comparator_mean_after", "smd_after"])

    weighted = False
    for row in focus.estimates.itertuples():
        own = rows[(rows.method == row.method) & (rows.learner == row.learner)]
        subjects, events = by_arm(row, "subjects"), by_arm(row, "outcomes")
        bounds = list(map(mask.persons, subjects))
        fewest = min(mask.events(*arm).low for arm in zip(events, bounds, strict=True))
        if own.empty or (fewest < mask.min_count and not focus.value):
            continue
        if min(arm.low for arm in bounds) < 2 * mask.min_count:
            continue
        own = own.set_index("covariate_id", drop=False).loc[first.index]
        after = _masked_means(own, "after", mask, subjects, first)
        weighted = True
        yield first.assign(method=row.method, learner=row.learner, **after)
    if not weighted:
        yield first.assign(method="", learner="")


def _masked_means(
    rows: pd.DataFrame, when: str, mask: Mask, persons: np.ndarray, before: Any = None
) -> dict[str, np.ndarray]:
    """The SMD is that of the masked means, and so adds nothing to them."""
    analysis = (rows.covariate_id % 1000).to_numpy()
    is_value, means = np.isin(analysis, VALUED_ANALYSES), []
    for arm, n in zip(ARM_NAMES, persons, strict=True):
        true = rows[f"{arm}_mean_{when}"].to_numpy()
        shown = np.where(is_value, mask.means(true, n), mask.shares(true, n))
        for own in analysis == np.reshape(_WITH_LEVELS, (-1, 1)):
            shown[own] = mask.levels(true[own], n)
        if before is not None:
            earlier = before[f"{arm}_mean_before"].to_numpy()
            shown = np.where((earlier == 1) & ~is_value, 1, shown)
            shown = np.where(earlier < 0, -mask.step(n), shown)
        means.append(shown.round(6))
    low, high = means
    spread = np.sqrt(np.maximum((low * (1 - low) + high * (1 - high)) / 2, 1e-12))
    smd = np.where(is_value, rows[f"smd_{when}"].round(2), ((high - low) / spread).round(3))
    return {f"{arm}_mean_{when}": x for arm, x in zip(ARM_NAMES, means, strict=True)} | {
        f"smd_{when}": np.where(np.minimum(low, high) < 0, np.nan, smd + 0.0)
    }


def _preference(focus: Focus, mask: Mask, persons: np.ndarray) -> pd.DataFrame:
    rows = focus["preference"]
    for arm, n in zip(ARM_NAMES, persons, strict=True):
        name = f"{arm}_share"
        rows = rows.assign(**{name: mask.levels(rows[name].to_numpy(), n).round(6)})
    return rows


def _incidence(
    focus: Focus, mask: Mask, persons: np.ndarray, released: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """On a few round days, and only beside the study's first adjusted estimate."""
    rows, first = focus["incidence"], focus.estimate()
    own = released.merge(pd.DataFrame([{name: getattr(first, name) for name in METHOD}]))
    if rows.empty or (rows.balance_diagnostic == FAIL).any() or (own.status != "ok").any():
        return
    is_round = rows.day % round_step(rows.day.max(), MAX_CURVE_DAYS) == 0
    rows = rows[is_round | (rows.day == focus.results.study.follow_up.horizon_days)]
    for arm, n in zip(ARM_NAMES, persons, strict=True):
        curve = rows[rows.arm == arm]
        at_risk = mask.shares(curve.at_risk.to_numpy() / n, n) * mask.persons(n).middle
        risk = mask.shares(curve.risk.to_numpy(), n).round(6)
        yield curve.assign(at_risk=at_risk.round(), risk=risk)
