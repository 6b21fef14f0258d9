"""What may be shown of an estimate that failed a diagnostic, and of all that would give it away.

That is decided here, once. The terminal, the pages and the plots are given only what is left.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.rows import HAZARD_RATIO, METHOD, TASK
from omop_dml.results.verdicts import FAIL
from omop_dml.stats.effect import Status

WITHHELD = "withheld"
EVENTS, ALL_EVENTS = ["target_outcomes", "comparator_outcomes"], "outcomes"
CRUDE, LIKE_THE_CURVES = "crude", ("iptw", "stabilized_iptw", "cox_iptw")
MIN_COUNT = 5  # smaller ones are masked in a report
_OF_THE_EFFECT = (
    "(calibrated_|simultaneous_|interaction_)?(estimate|se|ci_lower|ci_upper|p)"
    "|(target|comparator)_(risk|mean)|prediction_.*|(e|robustness)_value.*|confounding_scale"
)


def is_shown(row: Any, unblind: bool) -> bool:
    return bool(row.status == Status.OK and (row.unblind or unblind))


def headline(rows: pd.DataFrame) -> Any:
    """Of one task: the first adjusted method that has an estimate, whether or not that passed."""
    return first_adjusted(rows.itertuples())


def first_adjusted(rows: Iterable[Any]) -> Any:
    return min(rows, key=lambda row: (not row.learner, row.status not in (Status.OK, WITHHELD)))


def is_withheld(rows: pd.DataFrame) -> pd.Series:
    """A negative control's estimate answers nothing, and is always shown."""
    return (rows.status == Status.OK) & ~rows.unblind & ~rows.negative_control


def without_effects(rows: pd.DataFrame) -> pd.DataFrame:
    """With no figure of an estimate that is withheld."""
    figures, withheld = rows.filter(regex=f"^({_OF_THE_EFFECT})$"), is_withheld(rows)
    return rows.assign(**{name: values.mask(withheld) for name, values in figures.items()})


def has_failed_curves(estimates: pd.DataFrame, incidence: pd.DataFrame) -> bool:
    """Of one task. The curves end at `iptw`'s risks, so they go with it, and with their weights."""
    is_like = estimates.method.isin(LIKE_THE_CURVES)
    return bool(
        (incidence.balance_diagnostic == FAIL).any() or is_withheld(estimates)[is_like].any()
    )


def blinded_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Those of a site's results that blinding changes. To blind them again changes nothing."""
    rows = tables["estimates"]
    if ALL_EVENTS in rows:
        return {}
    given = rows[rows.status == Status.OK]
    answers = given.sort_values("learner", key=lambda name: name == "", kind="stable")
    answers = answers.drop_duplicates(TASK)
    unanswered = answers[is_withheld(answers)]
    # One arm's events, as a neighbouring comparison has them, would give the other's.
    arms = ["target", "comparator"]
    hidden = unanswered.melt("outcome", arms)[["outcome", "value"]].rename(columns={"value": "arm"})
    is_hidden = np.logical_or(*(among(rows.assign(arm=rows[arm]), hidden) for arm in arms))
    is_hidden &= (rows.estimand != "mean_difference").to_numpy()
    # A crude estimate follows from the counts, so it is shown wherever they are.
    follows = (rows.method == CRUDE) & ~is_hidden & (rows[EVENTS].min(axis=1) >= MIN_COUNT)
    follows &= rows.estimand != "mean_difference"
    shown = rows.assign(unblind=rows.unblind | follows, **{ALL_EVENTS: rows[EVENTS].sum(axis=1)})
    counts = {name: rows[name].astype("Int64").mask(is_hidden) for name in EVENTS}

    incidence, residuals, failed = tables["incidence"], tables["residuals"], rows[is_withheld(rows)]
    no_curves = [
        unanswered,
        failed[failed.method.isin(LIKE_THE_CURVES)],
        incidence[incidence.balance_diagnostic == FAIL],
    ]
    without_curves = pd.concat(part[TASK] for part in no_curves).assign(method="", learner="")
    # A method's own curves go with its estimate, and an unadjusted one's tell each arm's events.
    is_told = (
        is_withheld(shown) | among(rows, unanswered[TASK]) | (is_hidden & (rows.learner == ""))
    )
    without_curves = pd.concat([without_curves, rows.loc[is_told, METHOD]])
    curves = {
        name: without_figures(own, among(own, without_curves))
        for name in ("method_incidence", "time_course")
        for own in [tables[name]]
    }
    # The unadjusted hazard ratios by period would tell an unadjusted Cox model's.
    course = curves["time_course"]
    unadjusted = shown.loc[is_withheld(shown) & (shown.learner == ""), TASK]
    is_plain = (course.method == CRUDE) & (course.measure == HAZARD_RATIO)
    curves["time_course"] = course[~(is_plain & among(course, unadjusted))]
    is_gone = among(residuals, failed[METHOD])
    return {
        "estimates": without_effects(shown).assign(**counts),
        "heterogeneity": without_effects(tables["heterogeneity"]),
        "incidence": without_figures(
            incidence, among(incidence.assign(method="", learner=""), without_curves)
        ),
        **curves,
        "residuals": residuals.assign(outcome_residual=residuals.outcome_residual.mask(is_gone)),
        "few_events": tables["few_events"][:0],
    }


def without_figures(rows: pd.DataFrame, is_withheld: np.ndarray) -> pd.DataFrame:
    """Of curves, or of what is read from them."""
    figures = rows.select_dtypes(float)
    return rows.assign(**{name: values.mask(is_withheld) for name, values in figures.items()})


def among(rows: pd.DataFrame, keys: pd.DataFrame) -> np.ndarray:
    """Whether each row has the values of one of the keys."""
    return np.asarray(
        pd.MultiIndex.from_frame(rows[list(keys)]).isin(pd.MultiIndex.from_frame(keys))
    )


def shows_interaction(row: Any, other_side: Any, unblind: bool) -> bool:
    """With one side's estimate, the test would give away the other's."""
    return is_shown(row, unblind) and is_shown(other_side, unblind)
