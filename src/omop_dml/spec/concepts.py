"""Concept sets."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from omop_dml.spec.base import OneOrMore, Spec

Domain = Literal["Condition", "Drug", "Procedure", "Measurement", "Observation", "Device"]
DOMAINS: tuple[Domain, ...] = get_args(Domain)
EXPOSURE_DOMAINS: tuple[Domain, ...] = ("Drug",)
# A measurement is left out: its record says that a test was done, not what it found.
CLINICAL_DOMAINS: tuple[Domain, ...] = ("Condition", "Observation", "Procedure")


def _concept_id(given: Any) -> Any:
    if isinstance(given, str) and not given.strip().lstrip("+-").replace(".", "", 1).isdigit():
        raise ValueError(
            f"{given!r} is not a concept id. Write ids as concepts: [1305058, 964339], and "
            'vocabulary codes as codes: ["SNOMED:156370009"].'
        )
    return given


def _matched(concept_id: int) -> int:
    if concept_id == 0:
        raise ValueError("concept 0 stands for 'no matching concept'. Use a real concept id.")
    return concept_id


def _code(given: str) -> str:
    vocabulary, _, code = (part.strip() for part in given.partition(":"))
    if not (vocabulary and code):
        raise ValueError(f'{given!r} lacks its vocabulary. Write it like "SNOMED:156370009".')
    return f"{vocabulary}:{code}"


ConceptId = Annotated[
    int, Field(gt=-(2**63), lt=2**63), BeforeValidator(_concept_id), AfterValidator(_matched)
]
Code = Annotated[str, AfterValidator(_code)]


class ConceptItem(Spec):
    """One concept with its own flags, as in an ATLAS concept set."""

    concept: ConceptId
    descendants: bool = False
    excluded: bool = False
    mapped: bool = False  # also the concepts that map to it


class ConceptSet(Spec):
    """`concepts`, `codes` and `exclude` are checked and mapped; `items` are taken as they are."""

    concepts: OneOrMore[ConceptId] = ()
    codes: OneOrMore[Code] = ()
    descendants: bool = True
    exclude: OneOrMore[ConceptId] = ()
    items: tuple[ConceptItem, ...] = ()
    domain: OneOrMore[Domain] = ()  # by default, the domains of the listed concepts

    @model_validator(mode="after")
    def _lists_something(self) -> Self:
        if not (self.concepts or self.codes or self.items):
            raise ValueError("no concept is listed. Add some, as in {concepts: [192671]}.")
        if self.items and not self.domain:
            raise ValueError("items need a domain to be looked for in, as in domain: Condition.")
        return self

    @property
    def concept_set(self) -> "ConceptSet":
        """The set alone, without what a subclass adds to it."""
        return ConceptSet(**{name: getattr(self, name) for name in ConceptSet.model_fields})
