"""Checking the concepts that a user listed, and resolving each set to ids."""

from collections import defaultdict, namedtuple
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.cdm.dialects.base import EXAMPLE_ID
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.search import count_records
from omop_dml.extract.snomed import looks_like_snomed
from omop_dml.queries import vocabulary
from omop_dml.queries.records import Members
from omop_dml.spec.base import first_few
from omop_dml.spec.cohort import Listing
from omop_dml.spec.concepts import DOMAINS, ConceptItem, ConceptSet
from omop_dml.spec.outcomes import Outcome
from omop_dml.spec.sources import SOURCES

MAX_NAMED = 5
Key = TypeVar("Key")
Concept = Any  # one of these two
_Concept = namedtuple("_Concept", vocabulary.DESCRIPTION)  # type: ignore[misc]
_Mapped = namedtuple("_Mapped", ["source_id", *vocabulary.DESCRIPTION])  # type: ignore[misc]


class Request(NamedTuple):
    place: Place
    concept_set: ConceptSet
    # What it may hold, unless it names its own. None takes anything, and names no table.
    domains: tuple[str, ...] | None = DOMAINS
    bare_ids: bool = False  # the user's file has only ids here, and no place for `codes`
    # A list to keep out of the covariates may name whatever is in the records, fit or not.
    lenient: bool = False


class Listed(NamedTuple):
    """What the user wrote, and a standard concept that it stands for."""

    given: str
    concept_id: int
    concept_name: str
    domain_id: str
    excluded: bool


@dataclass(frozen=True)
class Resolved:
    domains: tuple[str, ...]
    ids: tuple[int, ...]
    roots: tuple[int, ...]  # the ids that were included by name, before descendants
    listed: tuple[Listed, ...]
    notes: tuple[str, ...]
    query: vocabulary.Query | None = None  # in a dry run, what would find the ids

    @property
    def members(self) -> Members:
        return Members(self.domains, self.ids if self.query is None else self.query)


def resolve(cdm: Cdm, requests: Mapping[Key, Request]) -> dict[Key, Resolved]:
    """All problems come at once. The caller shows each set's notes."""
    if not requests:
        return {}
    known = _Vocabulary(cdm, [request.concept_set for request in requests.values()])
    checked = {key: _Check(known, request) for key, request in requests.items()}
    problems = [problem for check in checked.values() for problem in check.problems]
    if problems and not cdm.is_dry_run:
        raise ConceptError.of(problems)
    items = [check.items for check in checked.values()]
    numbers, ids = cdm.fetch_integers(vocabulary.members(cdm.layout, items))
    if cdm.is_dry_run:
        return {key: assumed(cdm.layout, request) for key, request in requests.items()}
    ends = np.bincount(numbers, minlength=len(items)).cumsum()
    members = np.split(ids[np.lexsort([ids, numbers])], ends[:-1])
    return {
        key: check.resolved(cdm, known.with_unlisted(own.tolist(), check.items))
        for (key, check), own in zip(checked.items(), members, strict=True)
    }


def assumed(layout: Layout, request: Request) -> Resolved:
    """Without a vocabulary, a set is looked for in every domain that it may be of."""
    wanted = request.concept_set
    listed = (*wanted.concepts, *(item.concept for item in wanted.items if not item.excluded))
    ids, domains = listed or (EXAMPLE_ID,), wanted.domain or request.domains or DOMAINS
    return Resolved(domains, ids, ids, (), (), vocabulary.standalone(layout, wanted))


def descendants(cdm: Cdm, lists: Mapping[Key, Collection[int]]) -> dict[Key, np.ndarray]:
    """What CONCEPT_ANCESTOR has under each list of ids, from one statement."""
    if not lists:
        return {}
    every_id = {concept for ids in lists.values() for concept in ids}
    above, below = cdm.fetch_integers(vocabulary.lineage(cdm.layout, every_id))
    return {key: np.unique(below[np.isin(above, list(ids))]) for key, ids in lists.items()}


def with_descendants(cdm: Cdm, ids: Iterable[int]) -> set[int]:
    ids = set(ids)
    return ids.union(descendants(cdm, {None: ids})[None].tolist())


def describe(cdm: Cdm, ids: Iterable[int]) -> dict[int, Concept]:
    return {c.concept_id: c for c in _rows(cdm, vocabulary.concepts(cdm.layout, ids))}


def _rows(cdm: Cdm, query: vocabulary.Query) -> list[Concept]:
    kind = _Mapped if "source_id" in query.selected_columns else _Concept
    return sorted({kind(*("" if x is None else x for x in row)) for row in cdm.fetch_rows(query)})


def _named(concept: Concept) -> str:
    name = f" ({concept.concept_name})" if concept.concept_name else ""
    return f"{concept.concept_id}{name}"


def _some(ids: list[int]) -> str:
    return first_few(list(map(str, ids)), MAX_NAMED)


def _as_code(concept: Concept) -> str:
    return f'codes: ["{concept.vocabulary_id}:{concept.concept_code}"]'


class _Vocabulary:
    """Everything that the sets mention, fetched in up to three queries however many they are."""

    def __init__(self, cdm: Cdm, sets: Sequence[ConceptSet]) -> None:
        ids = {i for s in sets for i in (*s.concepts, *s.exclude)}
        of_items = {item.concept for s in sets for item in s.items}
        self.by_id = describe(cdm, ids | of_items)
        codes = {code.partition(":")[2] for s in sets for code in s.codes} | set(map(str, ids))
        self.by_code: dict[str, list[Concept]] = defaultdict(list)
        coded = (
            _rows(cdm, vocabulary.concepts_with_codes(cdm.layout, sorted(codes))) if codes else []
        )
        for concept in coded:
            self.by_code[concept.concept_code].append(concept)
        found = [*(self.by_id[i] for i in ids & self.by_id.keys()), *coded]
        sources = [c.concept_id for c in found if not _is_usable(c)]
        mapped = _rows(cdm, vocabulary.standard_equivalents(cdm.layout, sources)) if sources else []

        absent = {i for i in ids - self.by_id.keys() if not self.by_code[str(i)]}
        absent |= {concept.concept_id for concept in mapped if not _is_usable(concept)}
        # Circe finds nothing for an item that the vocabulary lacks, but never runs without one.
        if of_items - self.by_id.keys() and not cdm.has_rows("concept_ancestor"):
            absent |= of_items - self.by_id.keys() - {0}
        recorded = count_records(cdm, absent).sort_values("records").itertuples() if absent else ()
        self.unlisted = {
            row.concept_id: _Concept(row.concept_id, "", row.domain, "", "", "S", "")  # type: ignore[call-arg]
            for row in recorded
        }
        self.by_id |= self.unlisted
        self.maps_to: dict[int, list[Concept]] = defaultdict(list)
        for concept in mapped:
            if _is_usable(standard := self.unlisted.get(concept.concept_id, concept)):
                self.maps_to[concept.source_id].append(standard)

    def with_unlisted(self, ids: list[int], items: Sequence[ConceptItem]) -> list[int]:
        """And those of the items that records hold, though the vocabulary does not."""
        own = [item for item in items if item.concept in self.unlisted]
        added = {item.concept for item in own} - {item.concept for item in own if item.excluded}
        return sorted({*ids} | added) if added else ids


def _is_usable(concept: Concept) -> bool:
    """Standard concepts are in the records, and classification concepts are above them."""
    return concept.standard_concept in ("S", "C")


class _Check:
    def __init__(self, known: _Vocabulary, request: Request) -> None:
        self.known, self.place, self.wanted = known, request.place, request.concept_set
        self.takes_any, self.lenient = request.domains is None, request.lenient
        searched = self.wanted.domain or request.domains or ()
        self.allowed = [SOURCES[domain].holds for domain in searched]
        self.bare_ids = request.bare_ids
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.listed: list[Listed] = []
        self.items = list(self.wanted.items)
        for concept_id in dict.fromkeys(self.wanted.concepts):
            self._add_id(concept_id, excluded=False)
        for code in dict.fromkeys(self.wanted.codes):
            self._add_code(code)
        for concept_id in dict.fromkeys(self.wanted.exclude):
            self._add_id(concept_id, excluded=True)
        self._add_items()
        if unlisted := sorted({item.concept for item in self.items} & known.unlisted.keys()):
            self.notes.append(
                f"{self.place}: this vocabulary lacks {_some(unlisted)}. Records that hold such an "
                "id are found, but not those of its descendants."
            )

    def resolved(self, cdm: Cdm, ids: list[int]) -> Resolved:
        found = {entry.domain_id for entry in self.listed if not entry.excluded}
        domains = tuple(d for d in SOURCES if d in (self.wanted.domain or found & {*DOMAINS}))
        if self.lenient:
            domains = tuple(d for d in DOMAINS if EVENT_TABLES[d].name in cdm.layout)
        elif not ids and self.items and not self.wanted.items:
            problem = Problem(self.place, "exclude leaves nothing in the set. Exclude less.")
            raise ConceptError.of([problem])
        roots = tuple(item.concept for item in self.items if not item.excluded)
        return Resolved(domains, tuple(ids), roots, tuple(self.listed), tuple(self.notes))

    def _add_items(self) -> None:
        """They are not mapped. Their domains matter only where they say which tables to search."""
        by_id, items = self.known.by_id, self.wanted.items
        for item in (item for item in items if item.concept in by_id):
            self._list(str(item.concept), by_id[item.concept], item.excluded)
            if not (item.excluded or self.wanted.domain):
                self._require_domain(str(item.concept), by_id[item.concept])
        if unknown := sorted({item.concept for item in items} - by_id.keys()):
            self.notes.append(f"{self.place}: this vocabulary lacks {_some(unknown)}.")
        if items and not (self.wanted.domain or self.takes_any):
            usable = (
                _is_usable(by_id[e.concept_id])
                for e in self.listed
                if e.concept_id in by_id and not e.excluded
            )
            if not (any(usable) or self.wanted.concepts or self.wanted.codes):
                self._fail(
                    "none of its concepts is a standard one in this vocabulary, so no record holds "
                    "them. Check that the vocabulary is complete, or use standard concepts."
                )

    def _require_domain(self, given: str, concept: Concept) -> None:
        if not (self.takes_any or None in self.allowed or concept.domain_id in self.allowed):
            self._fail(self._wrong_domain(given, concept))

    def _fail(self, problem: str) -> None:
        self.problems.append(Problem(self.place, problem))

    def _add_id(self, number: int, excluded: bool) -> None:
        concept = self.known.by_id.get(number)
        coded = [c for c in self.known.by_code[str(number)] if c.concept_id != number]
        snomed = [c for c in coded if c.vocabulary_id == "SNOMED"]
        takes_codes = not (excluded or self.bare_ids)
        if concept and snomed:
            doubt = (
                f"{number} is both the concept id of {concept.concept_name} ({concept.domain_id}) "
                f"and the SNOMED code of {snomed[0].concept_name}."
            )
            if takes_codes:
                first, second = _as_code(concept), _as_code(snomed[0])
                return self._fail(
                    f"{doubt} Write {first} for the first, or {second} for the second."
                )
            self.notes.append(f"{self.place}: {doubt} It was taken for the concept id.")
        if concept:
            self._add(str(number), concept, excluded)
        elif coded:
            meant = (snomed or coded)[0]
            standard = (self.known.maps_to[meant.concept_id] or [meant])[0]
            self._fail(
                f"{number} is not a concept id but the {meant.vocabulary_id} code of "
                f"{meant.concept_name}. Use the concept id {standard.concept_id}"
                + (f", or write {_as_code(meant)}." if takes_codes else ".")
            )
        elif self.lenient:
            self.notes.append(f"{self.place}: {number} is not in this vocabulary. Check the id.")
            self.items.append(ConceptItem(concept=number))
        elif looks_like_snomed(number):
            self._fail(
                f"{number} is not a concept id in this vocabulary. It looks like a SNOMED code, "
                "but one that the vocabulary lacks. Find its concept id at athena.ohdsi.org."
            )
        else:
            self._fail(
                f"{number} is not a concept id in this vocabulary. Check it at athena.ohdsi.org, "
                "and that this database's vocabulary is complete."
            )

    def _add_code(self, given: str) -> None:
        name, _, code = given.partition(":")
        others = self.known.by_code[code]
        matches = [c for c in others if c.vocabulary_id.lower() == name.lower()]
        for concept in matches:
            self._add(given, concept, excluded=False)
        if not matches:
            remedy = f"Did you mean {_as_code(others[0])}?" if others else "Check it, or remove it."
            self._fail(f"the code {given} is not in this vocabulary. {remedy}")

    def _add(self, given: str, concept: Concept, excluded: bool) -> None:
        standards = [concept] if _is_usable(concept) else self.known.maps_to[concept.concept_id]
        if not standards and not self.lenient:
            self._fail(
                f"{_named(concept)} is not a standard concept and maps to none, so no record "
                "holds it. Use a standard concept from athena.ohdsi.org."
            )
        for standard in standards:
            if not (excluded or self.lenient):
                self._require_domain(given, standard)
            if given != str(standard.concept_id):
                source = (
                    given
                    if standard is concept
                    else f"non-standard {given} ({concept.concept_name})"
                )
                self.notes.append(f"{self.place}: {source} was mapped to {_named(standard)}.")
            self._list(given, standard, excluded)
        self.items += [
            ConceptItem(
                concept=c.concept_id, descendants=self.wanted.descendants, excluded=excluded
            )
            for c in (concept, *standards)
        ]

    def _list(self, given: str, concept: Concept, excluded: bool) -> None:
        entry = Listed(given, concept.concept_id, concept.concept_name, concept.domain_id, excluded)
        self.listed.append(entry)

    def _wrong_domain(self, given: str, concept: Concept) -> str:
        subject = _named(concept)
        if given != str(concept.concept_id):
            subject = f"{given} stands for {subject}, which"
        remedy = "Check the id"
        nameable = SOURCES if isinstance(self.wanted, Listing) else DOMAINS
        if concept.domain_id in nameable and not self.bare_ids:
            remedy += f", or add domain: {concept.domain_id} to the set if you do mean it"
        if concept.domain_id == "Measurement" and isinstance(self.wanted, Outcome):
            remedy += ". To compare what was measured, add value: {unit: ID}"
        if given.isdigit() and looks_like_snomed(int(given)):
            remedy += ". It also looks like a SNOMED code, which is not a concept id"
        wanted = " or ".join(map(str, dict.fromkeys(self.allowed)))
        return f"{subject} is in the {concept.domain_id} domain, not {wanted}. {remedy}."
