"""Sites that give the sex by other concepts than the two standard ones, as All of Us does."""

from omop_dml.backends.base import Cdm
from omop_dml.extract.vocabulary import describe
from omop_dml.queries import vocabulary
from omop_dml.queries.records import sex_concepts
from omop_dml.spec.concepts import SEXES

MALE, FEMALE = SEXES["male"], SEXES["female"]
_NAMES = dict.fromkeys(["male", "man", "m"], MALE) | dict.fromkeys(["female", "woman", "f"], FEMALE)
_OF_LOINC = {45880669: MALE, 45878463: FEMALE}  # a small vocabulary may lack them


def with_standard_sexes(cdm: Cdm) -> tuple[Cdm, list[str]]:
    """The database as if it had the standard concepts, and a note on each that stood for one."""
    others = {concept for (concept,) in cdm.fetch_rows(sex_concepts(cdm.layout))} - {MALE, FEMALE}
    if not others:
        return cdm, []
    sexes = {concept: _OF_LOINC[concept] for concept in others & _OF_LOINC.keys()}
    for concept, one in describe(cdm, others).items():
        if (answer := one.concept_name.rpartition(":")[2].strip().lower()) in _NAMES:
            sexes[concept] = _NAMES[answer]
    for source, standard, *_ in cdm.fetch_rows(vocabulary.standard_equivalents(cdm.layout, others)):
        if standard in (MALE, FEMALE):
            sexes.setdefault(source, standard)
    words, pairs = {concept: sex for sex, concept in SEXES.items()}, tuple(sorted(sexes.items()))
    notes = [f"PERSON: the concept {own} was taken for {words[usual]}." for own, usual in pairs]
    return cdm.with_layout(cdm.layout.read_with(sexes=pairs)), notes
