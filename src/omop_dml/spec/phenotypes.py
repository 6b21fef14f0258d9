"""What a study looks for: the records of a concept set, or the starts of a cohort."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import PlainSerializer, ValidationInfo, model_validator

from omop_dml.spec.base import Date, Days, Id, Offset, OneOrMore, Spec
from omop_dml.spec.cohort import Anchor, CohortDefinition, CohortTable, Count, Records
from omop_dml.spec.concepts import ConceptId, ConceptSet
from omop_dml.spec.english import concept_list
from omop_dml.spec.sources import SOURCES

TREATMENTS = {"Drug", "Procedure", "Device"}
Domains = Callable[[Records], tuple[str, ...]]  # which only a vocabulary may know


class Overlap(Spec):
    """Where a row of another cohort must lie, in days from one of this cohort's. Ends count."""

    start: Offset | None = None
    end: Offset | None = None
    anchor: Anchor = "start"  # this row's day that it counts from
    of: Anchor = "start"  # the other row's day that must lie in it
    negate: bool = False


class Subset(Spec):
    """Which of a cohort's rows stay, as in CohortGenerator. The keys apply in this order."""

    pick: Literal["first", "last"] | None = None  # of each person's rows
    prior_observation_days: Days = 0
    post_observation_days: Days = 0
    keep: Literal["first", "last"] | None = None  # of those that are left
    min_days: Days = 0  # from a row's start to its end
    max_days: Days | None = None
    first_index_date: Date | None = None
    last_index_date: Date | None = None
    min_age: Days | None = None  # the start's year minus that of birth
    max_age: Days | None = None
    gender: OneOrMore[Id] = ()
    race: OneOrMore[Id] = ()
    ethnicity: OneOrMore[Id] = ()
    cohorts: OneOrMore["Phenotype"] = ()
    needs: Literal["any", "all"] = "all"  # of those cohorts, with one row in every window
    windows: OneOrMore[Overlap] = ()
    negate: bool = False  # keep the rows that the three keys above would remove

    @model_validator(mode="after")
    def _compares_with_cohorts(self) -> Self:
        if not all(other.is_cohort for other in self.cohorts):
            raise ValueError("each of cohorts needs a cohort or a cohort_table.")
        if (self.windows or self.negate) and not self.cohorts:
            raise ValueError("windows and negate go with cohorts. List those.")
        return self


def _without_defaults(cohort: CohortDefinition) -> dict[str, Any]:
    """They belong to its language, which is ATLAS's, and are no settings of ours."""
    return cohort.model_dump(mode="json", exclude_defaults=True)


class Phenotype(ConceptSet):
    cohort: Annotated[CohortDefinition, PlainSerializer(_without_defaults)] | None = None
    cohort_table: CohortTable | None = None
    subsets: OneOrMore[Subset] = ()  # of the cohort, one after the other
    id: Id | None = None  # by which results and OHDSI's tables know it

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
        elif self.subsets:
            raise ValueError("subsets are of a cohort. Give one in place of the concepts.")
        return self

    @property
    def is_cohort(self) -> bool:
        return bool(self.cohort or self.cohort_table)

    def __str__(self) -> str:
        text = str(self.cohort or self.cohort_table or f"A record of {concept_list(self, {})}.")
        return "\n".join([text, *map(subset_words, self.subsets)])

    def whole_cohorts(self) -> Iterator[CohortDefinition | CohortTable]:
        """Its own, and then those that its subsets compare it with."""
        yield from filter(None, [self.cohort, self.cohort_table])
        for other in (other for subset in self.subsets for other in subset.cohorts):
            yield from other.whole_cohorts()

    def own_records(self, domains: Domains) -> list[Records]:
        """Of a cohort: the records that are the thing itself, and so must be no covariates."""
        if self.cohort is None:
            return []
        reaching = (c for c in _required(self.cohort) if min(_edges(c, "end"), default=0) >= 0)
        return list(filter(_names_concepts, [*self.cohort.entry, *reaching]))


class Exposure(Phenotype):
    drugs: OneOrMore[ConceptId] = ()  # of a cohort, in place of those found in its definition

    @model_validator(mode="after")
    def _has_a_cohort_for_drugs(self) -> Self:
        if self.drugs and not self.is_cohort:
            raise ValueError("drugs goes with a cohort. List these under concepts.")
        return self

    @property
    def hides_its_drugs(self) -> bool:
        named = self.drugs or self.own_records(lambda part: part.domain or ("Drug",))
        return self.is_cohort and not named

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


def subset_words(subset: Subset) -> str:
    rules = subset.model_dump(mode="json", exclude_defaults=True, exclude={"cohorts"})
    others = [one.cohort.name if one.cohort else str(one.cohort_table) for one in subset.cohorts]
    listed = (f"{key}: {value}" for key, value in (rules | {"cohorts": others}).items() if value)
    return f"Then the subset with {'; '.join(listed) or 'every row'}."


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
