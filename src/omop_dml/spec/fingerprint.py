"""A study in one plain form, however its file was worded: to send, store, hash and compare."""

import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from omop_dml.spec.analysis import MAIN, Analysis
from omop_dml.spec.base import first_few
from omop_dml.spec.follow_up import FollowUp

if TYPE_CHECKING:
    from omop_dml.spec.study import Study

Content = dict[str, Any]  # of a study file
MAX_DIFFERENCES_NAMED, MAX_VALUE_SHOWN = 12, 60


def written_out(study: "Study") -> Content:
    """The study's own settings in full. An analysis, a pair or an outcome has what it changes."""
    own = study.own_settings
    own = own.resolved() if study.analyses else _spelled_out(study, own)
    content: Content = {"name": study.name}
    content |= study.model_dump(mode="json", exclude={"analyses", *Analysis.model_fields})
    content |= own.model_dump(mode="json")
    content["analyses"] = {
        name: _spelled_out(study, study.analysis(name)).changes_from(own) for name in study.analyses
    }
    return content


def in_brief(study: "Study") -> Content:
    """Only what differs from the defaults, with the long definitions last."""
    definitions = ("comparisons", "outcomes", "exposures", "controls")
    content = study.model_dump(mode="json", exclude_defaults=True, exclude={"analyses"})
    own, analyses = study.own_settings, {}
    for name in study.analyses:
        analyses[name] = study.analysis(name).changes_from(own, exclude_defaults=True)
    content |= {"analyses": analyses} if analyses else {}
    return dict(
        sorted(
            content.items(),
            key=lambda item: (item[0] != "name", item[0] in definitions, item[0] == "protocol"),
        )
    )


def _spelled_out(study: "Study", analysis: Analysis) -> Analysis:
    """With no default left open, but for a grace or a switch that follows an outcome's window."""
    plain = analysis.resolved()
    following = "grace_days", "censor_at_switch"
    for left_open in (), following, (*following, "gap_days", "extend_cohorts"):
        window = {key: getattr(analysis.follow_up, key) for key in left_open}
        found = plain.changed({"follow_up": window})
        if all(
            in_force(study, found.follow_up_of(one)) == in_force(study, analysis.follow_up_of(one))
            for one in (study.outcomes | study.controls).values()
        ):
            break
    return found


def in_force(study: "Study", window: FollowUp) -> FollowUp:
    """Resolved, and without what concerns cohorts if no exposure is one."""
    has_cohort = any(exposure.is_cohort for exposure in study.exposures.values())
    return window.resolved().changed({} if has_cohort else {"extend_cohorts": None})


def resolved(study: "Study") -> Content:
    """Its definitions, and under each analysis's name all the settings that are in force there."""
    content = {k: v for k, v in written_out(study).items() if k not in Analysis.model_fields}
    del content["negative_control_names"]  # they only describe
    if study.protocol:
        del content["protocol"]["notes"]
    for pair in content["comparisons"]:
        del pair["population"]
        pair["covariates"]["exclude"] = sorted({*pair["covariates"]["exclude"]})
    for outcome in *content["outcomes"].values(), *content["controls"].values():
        del outcome["follow_up"], outcome["prior_outcome"]
    content["analyses"] = {
        name: analysis.resolved().model_dump(mode="json")
        | {"follow_up": in_force(study, analysis.follow_up).model_dump(mode="json")}
        | _exceptions(study, analysis)
        for name, analysis in study.every_analysis.items()
    }
    return content


def _exceptions(study: "Study", analysis: Analysis) -> Content:
    """By dotted keys, the settings that some pair or outcome has otherwise than its analysis."""
    found: Content = {}
    usual_window = in_force(study, analysis.follow_up)
    for pair in study.comparisons:
        changes = analysis.population_of(pair).changes_from(analysis.population)
        found |= flattened(changes, f"comparisons.{pair}.population.")
    priors = {analysis.population_of(group.listed).prior_outcome for group in study.groups}
    for name, outcome in (study.outcomes | study.controls).items():
        if not (outcome.follow_up or outcome.prior_outcome):
            continue
        changes = in_force(study, analysis.follow_up_of(outcome)).changes_from(usual_window)
        found |= flattened(changes, f"outcomes.{name}.follow_up.")
        for prior in priors:
            changes = prior.changed(outcome.prior_outcome).changes_from(prior)
            found |= flattened(changes, f"outcomes.{name}.prior_outcome.")
    return found


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def differences(found: Content, wanted: Content) -> str:
    """The settings in which two resolved studies differ, with both values where they are short."""
    if found.get("analyses", {}).keys() == wanted.get("analyses", {}).keys() == {MAIN}:
        found, wanted = (one | one["analyses"][MAIN] | {"analyses": {}} for one in (found, wanted))
    return first_few(list(_differences(found, wanted, ())), MAX_DIFFERENCES_NAMED)


def _differences(found: Any, wanted: Any, path: tuple[str, ...]) -> Iterator[str]:
    place = ".".join(path)
    if found == wanted:
        return
    if path == ("comparisons",):
        found, wanted = _by_pair(found), _by_pair(wanted)
        if found == wanted:
            yield "the order of its comparisons"
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in wanted | found:
            if key in found and key in wanted:
                yield from _differences(found[key], wanted[key], (*path, key))
            else:
                yield f"{'.'.join((*path, key))} ({'added' if key in found else 'missing'})"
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
