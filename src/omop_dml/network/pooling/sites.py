"""Which bundles may be pooled, and which of their estimates."""

import os
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.errors import BundleError
from omop_dml.network.archive import load_bundle
from omop_dml.network.bundle import FAILED, MASKED, Bundle, by_arm
from omop_dml.network.export.masking import rounding_reach
from omop_dml.results import migration
from omop_dml.results.rows import ESTIMATE, TASK
from omop_dml.results.verdicts import failed
from omop_dml.spec import fingerprint
from omop_dml.spec.study import Study
from omop_dml.spec.synthesis import Synthesis
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import Estimand

Source = Bundle | str | os.PathLike[str]
MAX_SITES = 500
MIN_TASKS_NEAR, NEAR = 2, 0.5  # in standard errors
NOT_LISTED = "the specification does not list it"
TOO_SMALL = "too few events for a difference"
SUBGROUP_TOO_SMALL = "too few events in the subgroup"
# The events that a site's smaller arm must expect, in multiples of its threshold.
EXPECTED_STEPS, EXPECTED_STEPS_IN_SUBGROUP = 2, 3
_REASONS = {
    MASKED: "too few events, and masked",
    Status.EMPTY_ARM: "nobody in an arm",
    Status.NO_EVENTS: "no events in an arm",
    Status.COVARIATE_PREDICTS_TREATMENT: "a covariate gives the treatment away",
}


def gather(sources: Iterable[Source], study: Study | None) -> list[Bundle]:
    """In order of their sites' names. Without a `study`, theirs is that of most of them."""
    sources = [sources] if isinstance(sources, Bundle | str | os.PathLike) else list(sources)
    if not 0 < len(sources) <= MAX_SITES:
        raise BundleError(f"Give 1 to {MAX_SITES} bundles to pool; got {len(sources)}.")
    named = [
        (f"The bundle of {source.site!r}", source)
        if isinstance(source, Bundle)
        else (str(source), load_bundle(source))
        for source in sources
    ]
    prints = [bundle.study.fingerprint for _, bundle in named]
    if study and study.fingerprint not in prints:  # its file may be older than our defaults
        earlier = migration.with_earlier_defaults(study)
        study = earlier if earlier.fingerprint in prints else study
    wanted = study or named[prints.index(max(prints, key=prints.count))][1].study
    wanted_print = wanted.fingerprint
    for (name, bundle), own_print in zip(named, prints, strict=True):
        if own_print != wanted_print:
            settings = map(fingerprint.resolved, (bundle.study, wanted))
            raise BundleError(
                f"{name} is from another study: its fingerprint is "
                f"{bundle.study.short_fingerprint}, not {wanted.short_fingerprint}, and it differs "
                f"in {fingerprint.differences(*settings)}. Leave it out, or have the site run the "
                "same file."
            )
    for (first, one), (second, other) in combinations(named, 2):
        if one.site.casefold() == other.site.casefold():
            raise BundleError(f"{first} and {second} are both from {one.site!r}. Give only one.")
        if _are_of_one_database(one, other):
            raise BundleError(
                f"{first} and {second} have the same counts, so one site is given twice, as "
                f"{one.site!r} and {other.site!r}. Give only one."
            )
    return sorted((bundle for _, bundle in named), key=lambda bundle: bundle.site.casefold())


def _are_of_one_database(one: Bundle, other: Bundle) -> bool:
    """All that both show is equal, and that is more than chance. Under different rules it can only
    be near, and then several outcomes' estimates must be near too.
    """
    is_one_rule = (one.min_count, one.exact_counts) == (other.min_count, other.exact_counts)
    reaches = (0 if b.exact_counts else rounding_reach(b.min_count) for b in (one, other))
    reach = 0 if is_one_rule else sum(reaches)
    for table in "attrition", "estimates":
        frames = [
            getattr(bundle, table).sort_values(TASK, kind="stable") for bundle in (one, other)
        ]
        if len(frames[0]) != len(frames[1]):
            return False
        left, right = (
            frame.filter(regex="_subjects|_outcomes").to_numpy(float, na_value=-1)
            for frame in frames
        )
        shown = (left >= 0) & (right >= 0)
        if (abs(left - right) > reach)[shown].any():
            return False
    both = one.estimates.merge(other.estimates, on=ESTIMATE).dropna(subset=["se_x", "se_y"])
    gaps = abs(both.estimate_x - both.estimate_y) / both[["se_x", "se_y"]].max(axis=1)
    if reach:
        return len(both.groupby(TASK)) >= MIN_TASKS_NEAR and bool((gaps <= NEAR).all())
    is_exact = one.exact_counts and other.exact_counts
    return len(set(left[shown]) - {0}) >= 3 and bool(is_exact or (len(gaps) and not gaps.any()))


def site_rows(bundles: list[Bundle], table: str, synthesis: Synthesis) -> pd.DataFrame:
    """Every site's rows of that table, with the reason in `left_out` if one is not pooled."""
    frames = []
    for bundle in bundles:
        rows = getattr(bundle, table)
        reasons = [
            _not_wanted(row, bundle.site, synthesis) or _reason(row, bundle.min_count)
            for row in rows.itertuples()
        ]
        frames.append(rows.assign(site=bundle.site, left_out=reasons))
    return pd.concat(frames, ignore_index=True).astype({"left_out": "str"})


def has_no_curve_of_few(row: Any) -> bool:
    """A risk difference and a subgroup's estimate send nothing when an arm has few events."""
    is_of_events = row.estimand != Estimand.MEAN_DIFFERENCE
    return row.estimand == Estimand.RISK_DIFFERENCE or (is_of_events and hasattr(row, "subgroup"))


def is_left_out_by_design(row: Any) -> bool:
    """And so whatever its events were."""
    return row.left_out in (TOO_SMALL, SUBGROUP_TOO_SMALL, NOT_LISTED)


def _not_wanted(row: Any, site: str, synthesis: Synthesis) -> str:
    analysis = synthesis.analyses and row.analysis not in synthesis.analyses
    if analysis or (synthesis.sites and site not in synthesis.sites):
        return NOT_LISTED
    return (
        "too few events, and masked" if synthesis.normal and row.curve and pd.isna(row.se) else ""
    )


def _reason(row: Any, min_count: int) -> str:
    if row.status == FAILED:
        return f"failed {', '.join(failed(row))}"
    if has_no_curve_of_few(row):
        is_subgroup, is_counted = hasattr(row, "subgroup"), not pd.isna(row.target_outcomes)
        steps = EXPECTED_STEPS_IN_SUBGROUP if is_subgroup else EXPECTED_STEPS
        if is_counted and _expects_fewer(row, steps * min_count, min_count):
            return SUBGROUP_TOO_SMALL if is_subgroup else TOO_SMALL
        if row.status == MASKED and not is_counted:  # its persons are too few
            return SUBGROUP_TOO_SMALL if is_subgroup else TOO_SMALL
    return "" if row.curve else _REASONS.get(row.status, row.status.replace("_", " "))


def _expects_fewer(row: Any, events_needed: int, min_count: int) -> bool:
    """Of the smaller arm, with no effect. It says whether masking was likely: going by whether that
    happened would keep only the lucky sites.
    """
    persons, events = abs(by_arm(row, "subjects")), by_arm(row, "outcomes")
    is_few = (events < 0) & (-events < 2 * min_count)  # and not a bound near the arm's size
    events = np.where(is_few, -events / 2, abs(events))
    return bool(events.sum() * persons.min() < events_needed * persons.sum())
