"""What a study looks for: the records of a concept set, or the starts of a cohort."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from pydantic import ValidationInfo, model_validator

from omop_dml.spec.base import OneOrMore
from omop_dml.spec.cohort import CohortDefinition, CohortTable, Count, Records
from omop_dml.spec.concepts import ConceptId, ConceptSet
from omop_dml.spec.english import concept_list
from omop_dml.spec.sources import SOURCES

TREATMENTS = {"Drug", "Procedure", "Device"}
Domains = Callable[[Records], tuple[str, ...]]  # which only a vocabulary may know


class Phenotype(ConceptSet):
    cohort: CohortDefinition | None = None
    cohort_table: CohortTable | None = None

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, CohortDefinition | CohortTable):
            return {"cohort_table" if isinstance(given, CohortTable) else "cohort": given}
        return super()._expanded(given, info)

    def _stands_without_concepts(self) -> bool:
        return self.is_cohort

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.is_cohort:
            self._require_alone("a cohort")
            if self.domain or (self.cohort and self.cohort_table):
                raise ValueError("a cohort stands alone. Remove domain, or the other cohort.")
        return self

    @property
    def is_cohort(self) -> bool:
        return bool(self.cohort or self.cohort_table)

    def __str__(self) -> str:
        return str(self.cohort or self.cohort_table or f"A record of {concept_list(self, {})}.")

    def own_records(self, domains: Domains) -> list[Records]:
        """Of a cohort: the records that are the thing itself, and so must be no covariates."""
        if self.cohort is None:
            return []
        reaching = (c for c in _required(self.cohort) if min(_edges(c, "end"), default=0) >= 0)
        return list(filter(_names_concepts, [*self.cohort.entry, *reaching]))


class Exposure(Phenotype):
    drugs: OneOrMore[ConceptId] = ()  # of a cohort, in place of those found in its definition

    @model_validator(mode="after")
    def _names_its_drugs(self) -> Self:
        if self.drugs and not self.is_cohort:
            raise ValueError("drugs goes with a cohort. List these under concepts.")
        if self.is_cohort and not (
            self.drugs or self.own_records(lambda part: part.domain or ("Drug",))
        ):
            raise ValueError(
                "this cohort does not say what its treatment is, and that must be kept out of "
                "the covariates. List its concepts, as in drugs: [1305058]."
            )
        return self

    def own_records(self, domains: Domains) -> list[Records]:
        """The treatments of its entry and its era, and the drugs required from the index day on.

        If no entry is a treatment, then all that it requires; and if none, its entry itself.
        """
        if self.drugs or self.cohort is None:
            return []

        def of(kinds: set[str], parts: Iterable[Records]) -> list[Records]:
            named = filter(_names_concepts, parts)
            return [part for part in named if kinds & {SOURCES[d].holds for d in domains(part)}]

        cohort, required = self.cohort, list(_required(self.cohort))
        if found := of(TREATMENTS, cohort.entry):
            found += of({"Drug"}, (c for c in required if max(_edges(c, "start"), default=-1) >= 0))
        found = found or of(TREATMENTS, required) or list(filter(_names_concepts, cohort.entry))
        return found + ([cohort.exit.era] if cohort.exit and cohort.exit.era else [])


def _names_concepts(records: Records) -> bool:
    return bool(records.set or records.source_set or records.lists_concepts)


def _edges(count: Count, which: str) -> list[int]:
    return [day for window in count.window if isinstance(day := getattr(window, which), int)]


def _required(cohort: CohortDefinition) -> Iterator[Count]:
    """The criteria that ask for a record, and not for the lack of one."""
    groups = [*(part.having for part in cohort.entry), cohort.qualifying, *cohort.inclusion]
    for group in groups:
        if group and group.at_most != 0:
            counts = [count for count in group.requires if count.bounds[0]]
            groups += [*group.groups, *(count.having for count in counts)]
            yield from counts
