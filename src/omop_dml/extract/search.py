"""Finding concepts by name or code, with their numbers of records."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.errors import ConceptError
from omop_dml.queries import profile, vocabulary

MAX_MATCHES, MAX_TEXT = 2000, 500
SHORTEST_MISSPELT, MIN_LIKENESS, MAX_CANDIDATES = 5, 0.8, 20_000
_TOTALS = ["concept_id", "source", "records", "domain"]


def count_records(cdm: Cdm, ids: Iterable[int] | None = None) -> pd.DataFrame:
    """Of these concepts or of all, with the `domain` of the table that has them."""
    ids, rows = ids if ids is None else list(ids), []
    for domain in (domain for domain, table in EVENT_TABLES.items() if table.name in cdm.layout):
        found = cdm.fetch_rows(profile.concept_totals(cdm.layout, domain, ids))
        rows += [(*row, domain) for row in sorted(found)]
    return pd.DataFrame(rows, columns=_TOTALS).astype(dict.fromkeys(_TOTALS[:3], "int64"))


def find_concepts(cdm: Cdm, text: str, domains: Sequence[str] | str = ()) -> pd.DataFrame:
    """Concepts with that id or code, or with all its words in their name or a synonym. If there is
    none, near spellings count. An exact match comes first, then standard ones, by their records. Of
    very many, the 2,000 shortest names are kept.
    """
    text, domains = text.strip(), [domains] if isinstance(domains, str) else domains
    if not (0 < len(text) <= MAX_TEXT and text.isprintable()):
        raise ConceptError(
            f"Give a name, a code or an id, of 1 to {MAX_TEXT} printable characters."
        )
    words = text.lower().split()
    whole = [[word] for word in words]
    found = cdm.fetch(profile.matching_concepts(cdm.layout, text, whole, domains, MAX_MATCHES))
    if found.empty:
        pieces = list(map(_halves, words))
        near = cdm.fetch(
            profile.matching_concepts(cdm.layout, text, pieces, domains, MAX_CANDIDATES)
        )
        found = near.loc[[_nearly_has(name, words) for name in near.matched]][:MAX_MATCHES]
    found = found.drop_duplicates("concept_id").fillna("").astype({"concept_id": "int64"})
    ids = found.concept_id.tolist()
    maps = cdm.fetch(vocabulary.standard_equivalents(cdm.layout, ids))
    maps = maps[maps.source_id != maps.concept_id]
    # What a study that listed each would find: it, what it maps to, and their descendants.
    heads = pd.DataFrame(
        {"root": [*ids, *maps.source_id], "head": [*ids, *maps.concept_id]}, dtype="int64"
    )
    above, below = cdm.fetch_integers(vocabulary.lineage(cdm.layout, heads["head"].tolist()))
    pairs = {"head": np.r_[above, heads["head"]], "concept_id": np.r_[below, heads["head"]]}
    family = heads.merge(pd.DataFrame(pairs)).drop_duplicates(["root", "concept_id"])
    own = count_records(cdm, family.concept_id).groupby("concept_id").records.sum()
    total = family.concept_id.map(own).groupby(family.root).sum()
    maps_to = maps.groupby("source_id").concept_id.agg(lambda c: " ".join(map(str, sorted({*c}))))
    found = found.assign(
        maps_to=[maps_to.get(concept, "") for concept in ids],
        records=own.reindex(ids, fill_value=0).to_numpy("int64"),
        with_descendants=total.reindex(ids, fill_value=0).to_numpy("int64"),
        is_standard=(found.standard_concept != "") & (total.reindex(ids).to_numpy() > 0),
        is_exact=(found["rank"] == 0) | (found.matched.str.lower() == text.lower()),
    )
    order = ["is_exact", "is_standard", "with_descendants"]
    found = found.sort_values(order, ascending=False, kind="stable", ignore_index=True)
    return found.drop(columns=["rank", "matched", "is_exact", "is_standard"])


def _halves(word: str) -> list[str]:
    """One slip of the pen leaves one of them whole."""
    middle = len(word) // 2
    return [word[:middle], word[middle + 1 :]] if len(word) >= SHORTEST_MISSPELT else [word]


def _nearly_has(name: str, words: Sequence[str]) -> bool:
    own = re.findall(r"\w+", name := name.lower())
    return all(word in name or get_close_matches(word, own, 1, MIN_LIKENESS) for word in words)
