"""A study in one plain form, however its file was worded: to send, store, hash and compare."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any

from omop_dml.spec.analysis import MAIN, Analysis
from omop_dml.spec.settings import Changes, Settings

if TYPE_CHECKING:
    from omop_dml.spec.study import Study

Content = dict[str, Any]  # of a study file
MAX_DIFFERENCES_NAMED, MAX_VALUE_SHOWN = 12, 60


def written_out(study: "Study") -> Content:
    """The study's own settings in full, and in full each section that an analysis changes."""
    own = study.own_settings.resolved().model_dump(mode="json")
    content: Content = {"name": study.name}
    content |= study.model_dump(mode="json", exclude=set(own)) | own
    content["analyses"] = content.pop("analyses")  # last, as they change what comes before
    analyses = study.every_analysis
    for name, analysis in analyses.items():
        sections = analysis.resolved().model_dump(mode="json")
        content["analyses"][name] = {k: v for k, v in sections.items() if v != own[k]}
    if content["analyses"] == {MAIN: {}}:
        content["analyses"] = {}

    populations = [analysis.population for analysis in analyses.values()]
    for pair, written in zip(study.comparisons, content["comparisons"], strict=True):
        written["population"] = _plain_changes(populations, pair.population)
        written["covariates"]["exclude"] = sorted({*pair.covariates.exclude})

    windows = [analysis.follow_up for analysis in analyses.values()]
    prior_outcomes = [
        analysis.population_of(group.listed).prior_outcome
        for analysis in analyses.values()
        for group in study.groups
    ]
    for name, outcome in study.outcomes.items():
        written = content["outcomes"][name]
        written["follow_up"] = _plain_changes(windows, outcome.follow_up)
        written["prior_outcome"] = _plain_changes(prior_outcomes, outcome.prior_outcome)

    # A cohort's defaults belong to its language, which is ATLAS's, and are no settings of ours.
    for place, wanted in study.phenotypes.items():
        if wanted.cohort:
            written = reduce(getitem, place.path, content)  # type: ignore[arg-type]
            written = written["history"] if place.section == "subgroups" else written
            written["cohort"] = wanted.cohort.model_dump(mode="json", exclude_defaults=True)
    return content


def _plain_changes(bases: Sequence[Settings], changes: Changes) -> Content:
    """Nothing if they change none of the bases, and otherwise every value that all then share."""
    if not changes:
        return {}
    changed = [base.changed(changes).resolved() for base in bases]
    if changed == [base.resolved() for base in bases]:
        return {}
    return _shared([one.model_dump(mode="json") for one in changed])


def _shared(versions: list[Content]) -> Content:
    shared = {}
    for key, value in versions[0].items():
        values = [version[key] for version in versions]
        if isinstance(value, dict):
            shared[key] = _shared(values)
        elif values.count(value) == len(values):
            shared[key] = value
    return shared


def resolved(content: Content) -> Content:
    """A written-out study, with its settings under each analysis and nowhere else."""
    own = {key: value for key, value in content.items() if key in Analysis.model_fields}
    analyses = {name: own | changes for name, changes in content["analyses"].items()}
    definitions = {key: value for key, value in content.items() if key not in own}
    return definitions | {"analyses": analyses or {MAIN: own}}


def of(content: Content) -> str:
    """The fingerprint of a written-out study."""
    return digest(resolved(content))


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def differences(found: Content, wanted: Content) -> str:
    """The settings in which two resolved studies differ, with both values where they are short."""
    if found.get("analyses", {}).keys() == wanted.get("analyses", {}).keys() == {MAIN}:
        found, wanted = (one | one["analyses"][MAIN] | {"analyses": {}} for one in (found, wanted))
    named = list(_differences(found, wanted, ()))
    more = len(named) - MAX_DIFFERENCES_NAMED
    return ", ".join(named[:MAX_DIFFERENCES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _differences(found: Any, wanted: Any, path: tuple[str, ...]) -> Iterator[str]:
    place = ".".join(path)
    if found == wanted:
        return
    if path == ("comparisons",) and _by_pair(found) != _by_pair(wanted):
        found, wanted = _by_pair(found), _by_pair(wanted)
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in wanted | found:
            if key in found and key in wanted:
                yield from _differences(found[key], wanted[key], (*path, key))
            else:
                yield f"{place}.{key} ({'added' if key in found else 'missing'})"
        return
    values = [json.dumps(value, ensure_ascii=False) for value in (found, wanted)]
    is_short = max(map(len, values)) <= MAX_VALUE_SHOWN
    yield f"{place} ({values[0]}, not {values[1]})" if is_short else place


def _by_pair(comparisons: list[Content]) -> Content:
    return {f"{pair['target']} against {pair['comparator']}": pair for pair in comparisons}


def flattened(content: Content, prefix: str = "") -> Content:
    """By dotted keys."""
    flat: Content = {}
    for key, value in content.items():
        flat |= (
            flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat
