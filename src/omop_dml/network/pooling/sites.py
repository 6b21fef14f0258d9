"""Which bundles may be pooled, and which of their estimates."""

import os
from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from omop_dml.errors import BundleError
from omop_dml.network.archive import load_bundle
from omop_dml.network.bundle import FAILED, MASKED, Bundle
from omop_dml.results.summary import failed
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import Estimand

Source = Bundle | str | os.PathLike[str]
MAX_SITES = 500
TOO_SMALL = "too few events for a difference"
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
    wanted = study or named[prints.index(max(prints, key=prints.count))][1].study
    for name, bundle in named:
        if bundle.study.fingerprint != wanted.fingerprint:
            differing = [key for key, value in wanted if value != getattr(bundle.study, key)]
            raise BundleError(
                f"{name} is from another study: its fingerprint is "
                f"{bundle.study.short_fingerprint}, not {wanted.short_fingerprint}, and it differs "
                f"in {', '.join(differing)}. Leave it out, or have the site run the same file."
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
    """Whatever their thresholds: all that both show is equal, and that is more than chance."""
    for table in "attrition", "estimates":
        frames = [getattr(bundle, table) for bundle in (one, other)]
        if len(frames[0]) != len(frames[1]):
            return False
        left, right = (
            frame.sort_values(["target", "outcome"], kind="stable")
            .filter(regex="_subjects|_outcomes")
            .to_numpy(float, na_value=-1)
            for frame in frames
        )
        shown = (left >= 0) & (right >= 0)
        if (left != right)[shown].any():
            return False
    return len(set(left[shown]) - {0}) >= 3


def site_estimates(bundles: list[Bundle]) -> pd.DataFrame:
    """Every site's rows, with the reason in `left_out` if one is not pooled."""
    frames = [
        bundle.estimates.assign(site=bundle.site, left_out=list(_reasons(bundle)))
        for bundle in bundles
    ]
    return pd.concat(frames, ignore_index=True).astype({"left_out": "str"})


def _reasons(bundle: Bundle) -> Iterator[str]:
    for row in bundle.estimates.itertuples():
        if row.status == FAILED:
            yield f"failed {', '.join(failed(row))}"
        elif row.estimand == Estimand.RISK_DIFFERENCE and _is_too_small(row, bundle.min_count):
            yield TOO_SMALL
        else:
            yield "" if row.curve else _REASONS.get(row.status, row.status.replace("_", " "))


def _is_too_small(row: pd.Series, min_count: int) -> bool:
    """Whether masking was likely. Going by whether it happened would keep only the lucky sites."""
    if pd.isna(row.target_outcomes):
        return False
    persons = np.abs([row.target_subjects, row.comparator_subjects])
    events = np.array([row.target_outcomes, row.comparator_outcomes])
    events = np.where(events == -min_count, min_count / 2, abs(events))
    return bool(events.sum() * persons.min() < 2 * min_count * persons.sum())
