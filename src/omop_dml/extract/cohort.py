"""Building the cohort that a definition describes, or reading one that a site has stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.layout import Layout
from omop_dml.errors import ConceptError, DatabaseError, Place, Problem
from omop_dml.extract.concepts import Request, Resolved, resolve
from omop_dml.notes import log_notes
from omop_dml.queries import cohort as queries
from omop_dml.queries.criteria import LINKED, domains_of
from omop_dml.queries.purposes import described
from omop_dml.queries.records import stored_cohort
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.cohort import CohortDefinition, CohortTable, ConceptKey, Records
from omop_dml.spec.concepts import DOMAINS
from omop_dml.spec.sources import SOURCES

INCLUSION_COLUMNS = {"rule_sequence": int, "name": str} | dict.fromkeys(
    [
        *("events_meeting_rule", "events_failing_only_this_rule"),
        *("events_before_rules", "events_meeting_all_rules"),
    ],
    int,
)


def look_up(
    cdm: Cdm,
    definitions: Sequence[CohortDefinition],
    places: Sequence[Place] = (),
    as_written: bool = False,
) -> list["Cohort"]:
    """The vocabulary is searched once for them all.

    With `places` they are a study's, and what they mean counts for more than Circe's very rows.
    `as_written` keeps their ends where Circe has them all the same.
    """
    in_study = bool(places)
    places = places or [Place((), definition.name) for definition in definitions]
    requests: dict[tuple[int, ConceptKey], Request] = {}
    for number, (definition, place) in enumerate(zip(definitions, places, strict=True)):
        of_sources = {part.source_set for part in definition.parts() if isinstance(part, Records)}
        for k, key in enumerate(definition.concept_keys(), 1):
            maps = in_study and key not in of_sources
            if isinstance(key, str):
                within = replace(place, label=f"{place}, '{key}'")
                wanted = definition.concept_sets[key]
                requests[number, key] = Request(within, wanted, None, maps_items=maps)
            else:
                within = replace(place, label=f"{place}, concept set {k}")
                requests[number, key] = Request(within, key, maps_items=maps)
    sets: list[dict[ConceptKey, Resolved]] = [{} for _ in definitions]
    for (number, key), found in resolve(cdm, requests).items():
        sets[number][key] = found
    return [
        Cohort(cdm, *parts, as_written) for parts in zip(definitions, places, sets, strict=True)
    ]


def look_up_aloud(cdm: Cdm, definitions: Sequence[CohortDefinition]) -> list["Cohort"]:
    """As `look_up`, for cohorts that belong to no study, which would keep their notes."""
    cohorts = look_up(cdm, definitions)
    log_notes(note for cohort in cohorts for note in cohort.notes)
    return cohorts


class Cohort:
    """A definition with its concept sets looked up in one database."""

    def __init__(
        self,
        cdm: Cdm,
        definition: CohortDefinition,
        place: Place,
        sets: dict[ConceptKey, Resolved],
        as_written: bool,
    ) -> None:
        self.cdm, self.definition, self.place, self.sets = cdm, definition, place, sets
        self._members = {key: one.members for key, one in self.sets.items()}

        parts = [part for part in definition.parts() if isinstance(part, Records)]
        for key in self.sets if place.path else ():
            moved = self._moved_to(key, [part for part in parts if part.concept_key == key])
            self._members[key] = replace(self._members[key], moved_to=moved)
        linked = {LINKED[name][0] for part in parts for name in part.where if name in LINKED}
        empty = sorted(table for table in self._tables(parts) | linked if not cdm.has_rows(table))
        notes = [
            f"{place}: {note}"
            for note in dict.fromkeys([*definition.notes, *self._misplaced(parts)])
        ]
        notes += [
            f"{place}: {name.upper()} is empty or missing, so nothing matches there."
            for name in empty
        ]
        self.notes = [*(note for one in self.sets.values() for note in one.notes), *notes]
        # Exports leave out empty tables. Without any for its entry, though, nobody could be found.
        entries = self._tables(list(definition.entry))
        needed = entries if entries.isdisjoint(cdm.layout.tables) else set()
        self._layout = replace(
            cdm.layout, read_as_empty=cdm.layout.read_as_empty | {*empty} - needed
        )
        if place.path:
            self._layout = self._as_a_study_reads(
                self._layout, None if as_written else place.section
            )

    def _moved_to(self, key: ConceptKey, users: list[Records]) -> tuple[str, ...]:
        """The domains that a set's concepts were mapped into, and that no criterion searches."""
        mapped = (one for one in self.sets[key].listed if one.given != str(one.concept_id))
        searched = {SOURCES[domain].holds for part in users for domain in part.domain}
        moved = {one.domain_id for one in mapped if not one.excluded} & {*DOMAINS} - searched
        moved = {domain for domain in moved if self.cdm.has_rows(SOURCES[domain].name)}
        if not searched & {*DOMAINS}:
            return ()
        for domain, part in product(sorted(moved), users):
            if lacking := sorted(a for a in part.attributes if not SOURCES[domain].has(a)):
                problem = (
                    f"a concept of it now maps to the {domain} domain, whose records have no "
                    f"{lacking[0]}. Replace that concept, and add a criterion for {domain}."
                )
                raise ConceptError.of([Problem(self.place, problem)])
        return tuple(sorted(moved))

    def _as_a_study_reads(self, layout: Layout, role: object) -> Layout:
        filters = [one for part in self.definition.parts() for one in part.where.get("gender", ())]
        named = {c for one in filters for c in one.concepts or ()}
        named |= {c for one in filters if one.set for c in self.sets[one.set].ids}
        return layout.read_with(
            sexes=tuple(pair for pair in layout.reading.sexes if pair[0] not in named),
            strict_bounds=True,
            observed_until_death=role in ("outcomes", "controls"),
            exit_outlasts_observation=role == "exposures",
        )

    @property
    def enters_on_death(self) -> bool:
        return any("Death" in part.domain for part in self.definition.entry)

    def domains(self, records: Records) -> tuple[str, ...]:
        return domains_of(records, self._members)

    def _misplaced(self, parts: list[Records]) -> Iterator[str]:
        for part in parts:
            listed = self.sets[part.set].listed if part.set else ()
            found = {entry.domain_id for entry in listed if not entry.excluded}
            searched = {SOURCES[domain].holds for domain in self.domains(part)}
            if found and None not in searched and found.isdisjoint(searched):
                yield (
                    f"'{part.set}' is looked for in {', '.join(part.domain)}, but its concepts are "
                    f"in {', '.join(sorted(found))}."
                )

    def _tables(self, parts: list[Records]) -> set[str]:
        return {SOURCES[domain].name for part in parts for domain in self.domains(part)}

    def query(self) -> Query:
        query = queries.cohort(self._layout, self.definition, self._members)
        return described(query, f"The cohort of {self.place}.")

    def inclusion_counts(self) -> pd.DataFrame:
        rules, rows = self.definition.inclusion, []
        if rules:
            query = queries.inclusion_counts(self._layout, self.definition, self._members)
            patterns = self.cdm.fetch(query).to_numpy("int64")
            events, met = patterns[:, 0], patterns[:, 1:]
            failed = len(rules) - met.sum(axis=1)
            for k, rule in enumerate(rules):
                counts = met[:, k], (failed == 1) & (met[:, k] == 0), failed >= 0, failed == 0
                rows.append((k, rule.name or f"Rule {k + 1}", *(events @ n for n in counts)))
        return pd.DataFrame(rows, columns=list(INCLUSION_COLUMNS)).astype(INCLUSION_COLUMNS)


def rows_of(cohorts: Sequence[Cohort]) -> Iterator[pd.DataFrame]:
    if cohorts:
        yield from cohorts[0].cdm.each(lambda one: _sorted(one.cdm.fetch(one.query())), cohorts)


def build_cohort(cdm: Cdm, definition: CohortDefinition | CohortTable) -> pd.DataFrame:
    """subject_id, cohort_start_date and cohort_end_date, sorted in that order."""
    if isinstance(definition, CohortDefinition):
        return build_cohorts(cdm, [definition])[0]
    table, number = definition.table, definition.id
    rows = cdm.fetch(stored_cohort(cdm.with_cohort_table(table), table, number))
    if rows.empty and not definition.may_be_empty:
        raise DatabaseError(
            f"{table} has no row with the cohort_definition_id {number}. Check the id, and that "
            "the cohort has been generated."
        )
    if rows[["subject_id", "cohort_start_date"]].isna().any(axis=None):
        raise DatabaseError(f"{table} has rows without a subject or a start date. Remove them.")
    return _sorted(rows)


def build_cohorts(cdm: Cdm, definitions: Iterable[CohortDefinition]) -> list[pd.DataFrame]:
    """As `build_cohort` for each, but sooner."""
    return list(rows_of(look_up_aloud(cdm, list(definitions))))


def count_inclusion(cdm: Cdm, definition: CohortDefinition) -> pd.DataFrame:
    """For each inclusion rule, how many events meet it, and how many fail that one alone."""
    return look_up_aloud(cdm, [definition])[0].inclusion_counts()


def _sorted(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {name: values.to_numpy() for name, values in rows.items()}
    columns["subject_id"] = rows.subject_id.to_numpy(np.int64)
    order = np.lexsort([values.view(np.int64) for values in columns.values()][::-1])
    return pd.DataFrame({name: values[order] for name, values in columns.items()})
