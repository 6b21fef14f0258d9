"""Concept sets."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

from omop_dml.documents import Document
from omop_dml.spec import atlas
from omop_dml.spec.base import Id, OneOrMore, Spec

Domain = Literal["Condition", "Drug", "Procedure", "Measurement", "Observation", "Device"]
DOMAINS: tuple[Domain, ...] = get_args(Domain)
SEXES = {"male": 8507, "female": 8532}
DEATH_CONCEPTS = frozenset({4306655, 434489, 4216643})  # Death, Dead and Patient died
RACES = {
    "american indian or alaska native": 8657,
    "asian": 8515,
    "black": 8516,
    "native hawaiian or other pacific islander": 8557,
    "white": 8527,
}
ETHNICITIES = {"hispanic": 38003563, "not hispanic": 38003564}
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


ConceptId = Annotated[Id, BeforeValidator(_concept_id), AfterValidator(_matched)]
Code = Annotated[str, AfterValidator(_code)]


class ConceptItem(Spec):
    """One concept with its own flags, as in an ATLAS concept set."""

    concept: Id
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

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        if type(given) is ConceptSet:  # where a subclass is wanted
            return dict(given)
        if not (isinstance(given, dict) and "atlas" in given):
            return given
        document = Document.named(given["atlas"], info)
        found = atlas.translate(document)
        if not found.keys() <= cls.model_fields.keys():
            raise document.error("it defines a cohort, and a concept set is needed here.")
        for key in (found.keys() | {"descendants"}) & given.keys():
            raise ValueError(f"{key} cannot stand beside atlas. Set that in ATLAS, or remove it.")
        return {key: value for key, value in given.items() if key != "atlas"} | found

    @model_validator(mode="after")
    def _lists_something(self) -> Self:
        if not (self.lists_concepts or self._stands_without_concepts()):
            raise ValueError("no concept is listed. Add some, as in {concepts: [192671]}.")
        return self

    def _stands_without_concepts(self) -> bool:
        return False

    @property
    def lists_concepts(self) -> bool:
        return bool(self.concepts or self.codes or self.items)

    def _require_alone(self, key: str) -> None:
        if self.lists_concepts or self.exclude:
            raise ValueError(f"it has both {key} and concepts of its own. Keep one of the two.")


class NamedSet(ConceptSet):
    """One of a cohort definition's sets. As in ATLAS it may be empty, and then matches nothing."""

    def _stands_without_concepts(self) -> bool:
        return True
