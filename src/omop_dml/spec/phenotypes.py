"""What a study looks for: the records of a concept set, or the starts of a cohort."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from pydantic import ValidationInfo, model_validator

from omop_dml.spec.base import OneOrMore
from omop_dml.spec.cohort import CohortDefinition, CohortTable, Group, Records
from omop_dml.spec.concepts import ConceptId, ConceptSet
from omop_dml.spec.english import concept_list
from omop_dml.spec.sources import SOURCES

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
        return [part for part in self.cohort.entry if _names_concepts(part)] if self.cohort else []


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
        """The drugs of its entry and its era, and those that it requires from the index day on.

        If no drug is an entry, then all that it requires; and if none, its entry of any domain.
        """
        if self.drugs or self.cohort is None:
            return []

        def is_drug(part: Records) -> bool:
            return _names_concepts(part) and any(SOURCES[d].holds == "Drug" for d in domains(part))

        cohort = self.cohort
        entry = list(filter(is_drug, cohort.entry))
        rules = [*(part.having for part in cohort.entry), cohort.qualifying, *cohort.inclusion]
        required = [count for rule in rules if rule for count in _required(rule, bool(entry))]
        treatment = [*entry, *filter(is_drug, required)] or super().own_records(domains)
        return treatment + ([cohort.exit.era] if cohort.exit and cohort.exit.era else [])


def _names_concepts(records: Records) -> bool:
    return bool(records.set or records.source_set or records.lists_concepts)


def _required(group: Group, from_index: bool) -> Iterator[Records]:
    if group.at_most == 0:
        return
    for count in group.requires:
        starts = [window.start for window in count.window if isinstance(window.start, int)]
        if count.bounds[0] and (not from_index or max(starts, default=-1) >= 0):
            yield count
    for inner in group.groups:
        yield from _required(inner, from_index)
