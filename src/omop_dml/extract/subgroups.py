"""Who is in each of a study's subgroups."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.population import age_at_index
from omop_dml.extract.record_days import DAY_AFTER_INDEX, RecordDays
from omop_dml.extract.vocabulary import descendants, describe
from omop_dml.spec.concepts import ETHNICITIES, RACES, SEXES
from omop_dml.spec.outcomes import Subgroup

# The rules that list concepts: each one's domain, and the concepts that small vocabularies lack.
_TRAITS = {"race": ("Race", RACES), "ethnicity": ("Ethnicity", ETHNICITIES)}


def person_columns(subgroups: Mapping[str, Subgroup]) -> list[str]:
    """Race and ethnicity are read only if a subgroup asks for them."""
    asked = [trait for trait in _TRAITS if any(getattr(s, trait) for s in subgroups.values())]
    return [f"{trait}_concept_id" for trait in ("gender", *asked)]


def memberships(
    cdm: Cdm,
    starts: pd.DataFrame,
    subgroups: Mapping[str, Subgroup],
    histories: Mapping[str, RecordDays],
) -> dict[str, np.ndarray]:
    """1 in the subgroup and 0 outside it; NaN where something unknown leaves it open."""
    age = pd.array(age_at_index(starts), "Float64")
    gender = starts.gender_concept_id.to_numpy(np.int64, na_value=0)
    by_trait = [_trait_verdicts(cdm, starts, subgroups, trait) for trait in _TRAITS]
    found = {}
    for name, rules in subgroups.items():
        inside = pd.array(np.ones(len(starts), bool), "boolean")
        if rules.sex:
            inside &= _verdicts(gender, [SEXES[rules.sex]], known=list(SEXES.values()))
        if rules.min_age is not None:
            inside &= age >= rules.min_age
        if rules.max_age is not None:
            inside &= age <= rules.max_age
        if rules.history:
            inside &= histories[name].any_before(DAY_AFTER_INDEX)
        for verdicts in by_trait:
            inside &= verdicts.get(name, True)
        found[name] = inside.to_numpy(float, na_value=np.nan)
    return found


def _trait_verdicts(
    cdm: Cdm, starts: pd.DataFrame, subgroups: Mapping[str, Subgroup], trait: str
) -> dict[str, pd.arrays.BooleanArray]:
    """Sites write "unknown" and "declined" in many ways, and none is a standard race."""
    listed = {name: ids for name, rules in subgroups.items() if (ids := getattr(rules, trait))}
    if not listed:
        return {}
    domain, usual = _TRAITS[trait]
    recorded = starts[f"{trait}_concept_id"].to_numpy(np.int64, na_value=0)
    held = set(np.unique(recorded).tolist())
    concepts = describe(cdm, held.union(*listed.values()))
    known = {
        c for c, one in concepts.items() if one.standard_concept == "S" and domain in one.domain_id
    }
    known.update(usual.values())
    problems = [
        Problem(
            Place.at("subgroups", name, trait),
            f"{concept} is no standard {trait} in this vocabulary, and no new user has it. Check "
            f"the id, or use a name: {', '.join(usual)}.",
        )
        for name, ids in listed.items()
        for concept in ids
        if concept not in known | held
    ]
    if problems and not cdm.is_dry_run:
        raise ConceptError.of(problems)
    return {
        name: _verdicts(recorded, [*listed[name], *below.tolist()], list(known))
        for name, below in descendants(cdm, listed).items()
    }


def _verdicts(recorded: np.ndarray, wanted: list[int], known: list[int]) -> pd.arrays.BooleanArray:
    is_wanted = np.isin(recorded, wanted)
    return pd.arrays.BooleanArray(is_wanted, mask=~(is_wanted | np.isin(recorded, known)))
