"""The numbers by which OHDSI's tables know a study's cohorts, pairs and analyses."""

import json
import zlib
from collections.abc import Iterable, Iterator

import pandas as pd
from sklearn.utils import murmurhash3_32

from omop_dml.spec.phenotypes import Phenotype
from omop_dml.spec.study import Study
from omop_dml.stats.methods import METHODS

# Ours lie above ATLAS's ids and the standard concepts', and below those of a site's own concepts.
FIRST_ID, N_IDS = 10**9, 10**9
PAIR = "target_comparator_id"


def _drawn(study: Study, names: Iterable[tuple[str, ...]]) -> Iterator[int]:
    """They go by the fingerprint, so that two studies can share a results schema."""
    taken: set[int] = set()
    for name in names:
        number = FIRST_ID + zlib.crc32(json.dumps([study.fingerprint, *name]).encode()) % N_IDS
        while number in taken:
            number += 1
        taken.add(number)
        yield number


def cohort_ids(study: Study) -> pd.DataFrame:
    """A cohort keeps the `id` that its file gives it, and a listed control has its concept's."""
    named: dict[tuple[str, ...], Phenotype | None] = {}
    named |= {("exposure", name): study.exposures[name] for name in sorted(study.exposures)}
    defined = study.outcomes | study.controls
    named |= {("outcome", name): defined[name] for name in sorted(defined)}
    named["indication", "indication"] = study.indication
    named |= {("nesting", str(pair)): pair.nesting for pair in study.comparisons}
    rows = [
        (drawn if one.id is None else one.id, *key)
        for (key, one), drawn in zip(named.items(), _drawn(study, named), strict=True)
        if one
    ]
    listed = (item for item in study.control_outcomes.items() if item[0] not in study.controls)
    rows += [(control.concepts[0], "outcome", name) for name, control in listed]
    return pd.DataFrame(rows, columns=["cohort_id", "role", "name"])


def pair_ids(study: Study) -> pd.DataFrame:
    """A pair's is the hash that CohortMethod 6 takes, so that its sites have the same."""
    ids = {(row.role, row.name): row.cohort_id for row in cohort_ids(study).itertuples()}
    rows, taken = [], set()
    for pair in study.pairs:
        nesting = ids.get(("nesting", str(pair)), ids.get(("indication", "indication")))
        target, comparator = ids["exposure", pair.target], ids["exposure", pair.comparator]
        text = f"{target} {comparator} {'NA' if nesting is None else nesting}"
        number = murmurhash3_32(text, positive=True) - 2**31
        while number in taken:  # the same cohorts, with other exclusions
            number += 1
        taken.add(number)
        rows.append((pair.target, pair.comparator, target, comparator, nesting, number))
    columns = ["target", "comparator", "target_id", "comparator_id", "nesting_cohort_id", PAIR]
    return pd.DataFrame(rows, columns=columns).astype({"nesting_cohort_id": "Int64"})


def analysis_ids(study: Study) -> pd.DataFrame:
    """One for each method and learner. The first of a specification's analysis has its id."""
    keys = [
        (name, method, learner if METHODS[method].needs else "")
        for name, analysis in sorted(study.every_analysis.items())
        for method in analysis.methods
        for learner in analysis.learners_of(METHODS[method])
    ]
    rows = pd.DataFrame(keys, columns=["analysis", "method", "learner"])
    rows["analysis_id"] = list(_drawn(study, keys))
    for first in rows.drop_duplicates("analysis").itertuples():
        if protocol := study.protocol_of(first.analysis):
            rows.loc[first.Index, "analysis_id"] = protocol.id
    return rows
