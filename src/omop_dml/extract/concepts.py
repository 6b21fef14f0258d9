"""Checking the concepts that a user listed, and resolving each set to ids."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from omop_dml.backends.base import Cdm
from omop_dml.cdm.dialects.base import EXAMPLE_ID
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.errors import ConceptError, Place, Problem
from omop_dml.extract.snomed import looks_like_snomed
from omop_dml.extract.vocabulary import Concept, Vocabulary, is_usable, was_standard
from omop_dml.queries import vocabulary
from omop_dml.queries.records import Members
from omop_dml.spec.base import first_few
from omop_dml.spec.cohort import Listing
from omop_dml.spec.concepts import DOMAINS, ConceptItem, ConceptSet
from omop_dml.spec.outcomes import VALUE_DOMAINS, Outcome
from omop_dml.spec.sources import SOURCES

MAX_NAMED = 5
Key = TypeVar("Key")


class Request(NamedTuple):
    place: Place
    concept_set: ConceptSet
    # What it may hold, unless it names its own. None takes anything, and names no table.
    domains: tuple[str, ...] | None = DOMAINS
    bare_ids: bool = False  # the user's file has only ids here, and no place for `codes`
    # A list to keep out of the covariates may name whatever is in the records, fit or not.
    lenient: bool = False
    optional: bool = False  # if the vocabulary has no use for it, it is empty, with a note
    takes_compounds: bool = False
    maps_items: bool = True  # those that are no longer standard. Circe does not
    also_in: tuple[str, ...] = DOMAINS  # where its descendants are looked for


class Listed(NamedTuple):
    """What the user wrote, and a standard concept that it stands for."""

    given: str
    concept_id: int
    concept_name: str
    domain_id: str
    excluded: bool


class Part(NamedTuple):
    """Records of some concepts and, if any are given, with one of these value concepts."""

    domains: tuple[str, ...]
    ids: tuple[int, ...]
    values: tuple[int, ...] = ()


# A code that maps to several concepts, or to a concept and a value, is on record only where all
# its parts are, on one day.
Compound = tuple[Part, ...]


class _CompoundCode(NamedTuple):
    name: str
    parts: list[tuple[Concept, int | None]]  # each with its value
    item: ConceptItem

    @property
    def concepts(self) -> list[int]:
        return [c for concept, value in self.parts for c in (concept.concept_id, value) if c]


@dataclass(frozen=True)
class Resolved:
    domains: tuple[str, ...]
    ids: tuple[int, ...]
    roots: tuple[int, ...]  # the ids that were included by name, before descendants
    listed: tuple[Listed, ...]
    notes: tuple[str, ...]
    query: vocabulary.Query | None = None  # in a dry run, what would find the ids
    compounds: tuple[Compound, ...] = ()  # these count too

    @property
    def widened(self) -> Self:
        """With every concept that has a part in a compound."""
        parts = (c for compound in self.compounds for part in compound for c in part.ids)
        return replace(self, ids=tuple(sorted({*self.ids, *parts})), compounds=())

    @property
    def members(self) -> Members:
        return Members(self.domains, self.ids if self.query is None else self.query)


def resolve(cdm: Cdm, requests: Mapping[Key, Request]) -> dict[Key, Resolved]:
    """All problems come at once. The caller shows each set's notes."""
    if not requests:
        return {}
    maps_items = any(request.maps_items for request in requests.values())
    known = Vocabulary(cdm, [request.concept_set for request in requests.values()], maps_items)
    checked = {key: _Check(known, request) for key, request in requests.items()}
    _require_sound(cdm, checked.values())
    members = iter(_members(cdm, known, [s for check in checked.values() for s in check.sets]))
    if cdm.is_dry_run:
        return {key: assumed(cdm.layout, request) for key, request in requests.items()}
    found = {key: check.resolved(cdm.layout, members) for key, check in checked.items()}
    _require_sound(cdm, checked.values())
    return found


def _require_sound(cdm: Cdm, checks: Iterable["_Check"]) -> None:
    problems = [one for check in checks if not check.request.optional for one in check.problems]
    if problems and not cdm.is_dry_run:
        raise ConceptError.of(problems)


def _members(cdm: Cdm, known: Vocabulary, sets: list[list[ConceptItem]]) -> list[Part]:
    """Each set's concepts, and the domains of the standard ones among them."""
    numbers, ids, places = cdm.fetch_integers(vocabulary.members_with_domains(cdm.layout, sets))
    ends = np.bincount(numbers, minlength=len(sets)).cumsum()
    return [
        Part(
            tuple(DOMAINS[k] for k in np.unique(places[own]) if k >= 0),
            tuple(known.with_unlisted(np.unique(ids[own]).tolist(), items)),
        )
        for items, own in zip(sets, np.split(np.argsort(numbers), ends[:-1]), strict=True)
    ]


def assumed(layout: Layout, request: Request) -> Resolved:
    """Without a vocabulary, a set is looked for in every domain that it may be of."""
    wanted = request.concept_set
    listed = (*wanted.concepts, *(item.concept for item in wanted.items if not item.excluded))
    ids, domains = listed or (EXAMPLE_ID,), wanted.domain or request.domains or DOMAINS
    return Resolved(domains, ids, ids, (), (), vocabulary.standalone(layout, wanted))


def _named(concept: Concept) -> str:
    name = f" ({concept.concept_name})" if concept.concept_name else ""
    return f"{concept.concept_id}{name}"


def _together(code: _CompoundCode) -> str:
    parts = [
        _named(one) + (f" with the value {value}" if value else "") for one, value in code.parts
    ]
    return " and ".join(parts) + (" on one day" if len(parts) > 1 else "")


def _some(ids: list[int]) -> str:
    return first_few(list(map(str, ids)), MAX_NAMED)


def _as_code(concept: Concept) -> str:
    return f'codes: ["{concept.vocabulary_id}:{concept.concept_code}"]'


class _Check:
    def __init__(self, known: Vocabulary, request: Request) -> None:
        self.request = request
        self.known, self.place, self.wanted = known, request.place, request.concept_set
        self.takes_any, self.lenient = request.domains is None, request.lenient
        searched = self.wanted.domain or request.domains or ()
        self.allowed = [SOURCES[domain].holds for domain in searched]
        self.bare_ids = request.bare_ids
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.listed: list[Listed] = []
        self.items = list(self.wanted.items)
        self.compounds: list[_CompoundCode] = []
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

    @property
    def sets(self) -> list[list[ConceptItem]]:
        """Whose members `resolved` needs: its own, and one for each concept of each compound."""
        left_out = [item for item in self.items if item.excluded]
        return [self.items] + [
            [ConceptItem(concept=concept, descendants=code.item.descendants), *left_out]
            for code in self.compounds
            for concept in code.concepts
        ]

    def resolved(self, layout: Layout, members: Iterator[Part]) -> Resolved:
        own = next(members)
        compounds = [self._compound(code, members, own.ids) for code in self.compounds]
        if not own.ids and self.items and not (self.wanted.items or self.lenient):
            self._fail("exclude leaves nothing in the set. Exclude less.")
        if self.problems:
            reasons = (f"{self.place}: it is not used. {problem.text}" for problem in self.problems)
            return Resolved((), (), (), (), tuple(reasons))

        stored = {domain for domain in DOMAINS if EVENT_TABLES[domain].name in layout}
        found = {entry.domain_id for entry in self.listed if not entry.excluded}
        found &= stored if self.request.optional else {*DOMAINS}
        found |= stored & {*own.domains} & {*self.request.also_in}
        domains = tuple(d for d in SOURCES if d in (self.wanted.domain or found))
        if self.lenient:
            domains = tuple(d for d in DOMAINS if d in stored)
        elif self.request.optional:
            domains = tuple(d for d in domains if d in stored)
        roots = tuple(item.concept for item in self.items if not item.excluded)
        in_tables = (
            tuple(part._replace(domains=tuple(sorted(stored & {*part.domains}))) for part in parts)
            for parts in compounds
            if parts
        )
        notes = tuple(self.notes)
        return Resolved(domains, own.ids, roots, tuple(self.listed), notes, None, tuple(in_tables))

    def _compound(
        self, code: _CompoundCode, members: Iterator[Part], ids: tuple[int, ...]
    ) -> Compound:
        """It is empty where the rest of the set makes it needless."""
        parts = []
        for concept, value in code.parts:
            found = next(members)
            values = next(members).ids or (value,) if value else ()
            parts.append(Part((*found.domains, concept.domain_id), found.ids, values))
        inside = [value for concept, value in code.parts if concept.concept_id in ids]
        if not inside if code.item.excluded else inside:
            return ()
        if code.item.excluded or not self.request.takes_compounds:
            self._fail(
                f"{code.name} stands for {_together(code)}, and such a code cannot be "
                f"{'excluded' if code.item.excluded else 'used here'}. Put the standard concept "
                "that you mean in its place. In a cohort, require the other part on the same day."
            )
        return tuple(parts)

    def _add_items(self) -> None:
        """Their domains matter only where they say which tables to search."""
        by_id, items = self.known.by_id, self.wanted.items
        for item in (item for item in items if item.concept in by_id):
            concept = by_id[item.concept]
            if self._is_replaced(item):
                self._add(str(item.concept), concept, item)
                continue
            self._list(str(item.concept), concept, item.excluded)
            if not (item.excluded or self.wanted.domain):
                self._require_domain(str(item.concept), concept)
        if unknown := sorted({item.concept for item in items} - by_id.keys()):
            self.notes.append(f"{self.place}: this vocabulary lacks {_some(unknown)}.")
        unmapped = {e.concept_id for e in self.listed if not self._is_usable(e.concept_id)}
        if unmapped and self.request.maps_items:
            self.notes.append(
                f"{self.place}: {_some(sorted(unmapped))} is not standard, and was not mapped."
            )
        if items and not (self.wanted.domain or self.takes_any):
            usable = (self._is_usable(e.concept_id) for e in self.listed if not e.excluded)
            if not (any(usable) or self.wanted.concepts or self.wanted.codes):
                self._fail(
                    "none of its concepts is a standard one in this vocabulary, so no record holds "
                    "them. Check that the vocabulary is complete, or use standard concepts."
                )

    def _is_usable(self, listed: int) -> bool:
        """One that only a mapping led to is standard."""
        return listed not in self.known.by_id or is_usable(self.known.by_id[listed])

    def _is_replaced(self, item: ConceptItem) -> bool:
        """An exclusion that was merged into an included concept would take all of that out."""
        heirs = [concept.concept_id for concept in self.known.maps_to[item.concept]]
        concept = self.known.by_id[item.concept]
        # A cohort's set often lists source codes beside the standard concepts, for other criteria.
        is_meant = was_standard(concept) if self.takes_any else not is_usable(concept)
        if not (self.request.maps_items and heirs and is_meant):
            return False
        if not item.excluded:
            return True
        below = (c for heir in heirs if item.descendants for c in self.known.below[heir].tolist())
        included = {one.concept for one in self.wanted.items if not one.excluded}
        included |= {c.concept_id for one in included for c in self.known.maps_to[one]}
        return included.isdisjoint([*heirs, *below])

    def _item(self, concept: Concept, excluded: bool) -> ConceptItem:
        flags = {"descendants": self.wanted.descendants, "excluded": excluded}
        return ConceptItem(concept=concept.concept_id, **flags)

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
            self._add(str(number), concept, self._item(concept, excluded))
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
            self._add(given, concept, self._item(concept, excluded=False))
        if not matches:
            remedy = f"Did you mean {_as_code(others[0])}?" if others else "Check it, or remove it."
            self._fail(f"the code {given} is not in this vocabulary. {remedy}")

    def _add(self, given: str, concept: Concept, item: ConceptItem) -> None:
        standards = [concept] if is_usable(concept) else self.known.maps_to[concept.concept_id]
        if not standards and not self.lenient:
            self._fail(
                f"{_named(concept)} is not a standard concept and maps to none, so no record "
                "holds it. Use a standard concept from athena.ohdsi.org."
            )
        values: list[int | None] = [*self.known.maps_to_value[concept.concept_id]]
        parts = [
            (standard, value)
            for standard in standards
            for value in (values if values and standard.domain_id in VALUE_DOMAINS else [None])
        ]
        source = given if is_usable(concept) else f"non-standard {given} ({concept.concept_name})"
        code = _CompoundCode(source, parts, item)
        is_compound = len(code.concepts) > 1 and not self.lenient
        for standard in standards:
            self._list(given, standard, item.excluded)
            if not (item.excluded or self.lenient or is_compound):
                self._require_domain(given, standard)
        if standards and given != str(standards[0].concept_id):
            self.notes.append(f"{self.place}: {source} was mapped to {_together(code)}.")
        self.items.append(item)
        if is_compound:
            self.compounds.append(code)
        else:
            self.items += [item.model_copy(update={"concept": c.concept_id}) for c in standards]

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
