"""Concepts that mean more, less or other than the one id that they seem to."""

import pandas as pd
import pytest
import support as s

import omop_dml as od
from omop_dml.notes import condensed

BOTH, PAST_BLEED, HISTORY_OF, OLD_RASH, OLD_MILD_BLEED, RETIRED, LOW_COUNT, OLD_LOW = range(
    901, 909
)
WOMAN, MAN, OWN_FEMALE, DEAD, ABOVE = 1585840, 45880669, 2000000001, 4306655, 4172704
ADDED = [
    (BOTH, "Rash with cough", "Condition", "ICD10CM", None, "R21.5"),
    (PAST_BLEED, "History of bleed", "Observation", "ICD10CM", None, "Z87.1"),
    (HISTORY_OF, "History of event", "Observation", "OMOP", "S", "h"),
    (OLD_RASH, "Old rash", "Condition", "SNOMED", None, "o1"),
    (OLD_MILD_BLEED, "Mild bleed", "Condition", "SNOMED", None, "o2"),
    (OLD_LOW, "Low count", "Condition", "SNOMED", None, "o4"),
    (RETIRED, "Retired", "Condition", "SNOMED", None, "o3"),
    (LOW_COUNT, "Count low", "Measurement", "SNOMED", "S", "m"),
    (WOMAN, "Gender Identity: Woman", "Observation", "PPI", None, "w"),
    (DEAD, "Death", "Observation", "SNOMED", "S", "d"),
]
MAPS = [
    *((BOTH, s.RASH, "Maps to"), (BOTH, s.COUGH, "Maps to"), (OLD_RASH, s.RASH, "Maps to")),
    *((PAST_BLEED, HISTORY_OF, "Maps to"), (PAST_BLEED, s.BLEED, "Maps to value")),
    *((OLD_MILD_BLEED, s.BLEED, "Maps to"), (OWN_FEMALE, 8532, "Maps to")),
    (OLD_LOW, LOW_COUNT, "Maps to"),
]


def tables(people):
    added = {
        "concept": pd.DataFrame(
            ADDED,
            columns=[
                *("concept_id", "concept_name", "domain_id", "vocabulary_id"),
                *("standard_concept", "concept_code"),
            ],
        ),
        "concept_relationship": pd.DataFrame(
            MAPS, columns=["concept_id_1", "concept_id_2", "relationship_id"]
        ),
        "concept_ancestor": pd.DataFrame(
            {"ancestor_concept_id": [s.BLEED], "descendant_concept_id": [LOW_COUNT]}
        ),
    }
    return people.tables | {name: pd.concat([s.VOCABULARY[name], added[name]]) for name in added}


@pytest.fixture
def cdm(database):
    """Each of alpha's users has an event on a day of their own, a power of two."""
    people = s.People().add(0, (s.BETA, 0))
    people.add(1, (s.ALPHA, 0), (s.RASH, 1), (s.COUGH, 1))
    people.add(2, (s.ALPHA, 0), (s.RASH, 2), (s.COUGH, 3))
    for person, value in (4, s.GASTRIC_BLEED), (8, s.RASH):
        said = {"observation_concept_id": HISTORY_OF, "value_as_concept_id": value}
        people.add(person, (s.ALPHA, 0)).row("observation", person, observation_date=person, **said)
    people.add(16, (s.ALPHA, 0), (s.BLEED, 16)).add(32, (s.ALPHA, 0)).add(
        64, (s.ALPHA, 0), died=[64]
    )
    people.row("measurement", 32, measurement_concept_id=LOW_COUNT, measurement_date=32)
    return database(tables(people))


def persons_with(cdm, outcome):
    population, ids, _ = s.population_of(cdm, s.study(outcomes={"o": outcome}))
    [arms] = population.comparisons()
    return ids[arms.rows][population.followed(arms, "o").event].tolist()


def items(*included, excluded=()):
    flags = [(c, False) for c in included] + [(c, True) for c in excluded]
    return [{"concept": c, "descendants": True, "excluded": flag} for c, flag in flags]


def test_what_each_kind_of_concept_finds(cdm):
    assert persons_with(cdm, {"codes": "ICD10CM:R21.5"}) == [1]
    assert persons_with(cdm, {"concepts": [BOTH, s.RASH]}) == [1, 2]
    assert persons_with(cdm, {"codes": "ICD10CM:Z87.1"}) == [4]
    assert persons_with(cdm, {"concepts": s.BLEED}) == [16, 32]
    assert persons_with(cdm, {"concepts": s.BLEED, "domain": "Condition"}) == [16]
    assert persons_with(cdm, {"concepts": [s.RASH, DEAD]}) == [1, 2, 64]


def test_items_that_are_no_longer_standard(cdm):
    assert persons_with(cdm, {"items": items(s.BLEED, OLD_RASH)}) == [1, 2, 16, 32]
    assert persons_with(cdm, {"items": items(s.DISORDER, excluded=[OLD_MILD_BLEED])}) == [1, 2]
    assert persons_with(cdm, {"items": items(s.BLEED, excluded=[OLD_MILD_BLEED])}) == [16, 32]
    cohort = od.CohortDefinition(
        concept_sets={"a": {"items": items(s.BLEED, OLD_RASH)}},
        entry={"set": "a", "domain": "Condition"},
    )
    assert persons_with(cdm, cohort) == [1, 2, 16]
    assert od.build_cohort(cdm, cohort).subject_id.tolist() == [16]  # as Circe has it
    moved = cohort.model_copy(update={"concept_sets": {"a": {"items": items(s.RASH, OLD_LOW)}}})
    assert persons_with(cdm, moved) == [1, 2, 32]
    assert persons_with(cdm, {"items": items(s.BLEED, BOTH)}) == [1, 16, 32]


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"cohort": {"entry": {"concepts": BOTH}}}, "such a code cannot be used here"),
        ({"concepts": s.RASH, "exclude": BOTH}, "such a code cannot be excluded"),
        ({"cohort": {"entry": {"concepts": DEAD}}}, "deaths are in the table DEATH"),
    ],
)
def test_what_cannot_be_found_rightly_is_refused(cdm, outcome, message):
    with pytest.raises(od.ConceptError, match=message):
        persons_with(cdm, outcome)


def test_stale_controls_stop_nothing_and_count_once(cdm):
    controls = [RETIRED, 999, LOW_COUNT, OLD_RASH, s.RASH, 71]
    results = od.run_study(cdm, s.study(negative_controls=controls))
    rows = results.estimates[results.estimates.negative_control].drop_duplicates("outcome")
    assert rows.target_outcomes.tolist() == [0, 0, 1, 0, 2, 0]
    assert sum("it is not used" in note for note in results.notes) == 4


def test_other_concepts_for_the_sexes(database):
    people = s.People()
    for person, gender in enumerate([8532, WOMAN, OWN_FEMALE, 8507, MAN, 8551]):
        people.add(person, (s.ALPHA, 0), gender=gender)
    cdm = database(tables(people))

    def admitted(**changes):
        return s.arms_of(cdm, s.study(**changes))["alpha"].subject_id.tolist()

    def of_gender(concept):
        entry = {"concepts": s.ALPHA, "where": {"gender": {"concepts": concept}}, "domain": "Drug"}
        return {"alpha": {"cohort": {"entry": entry}}, "beta": {"concepts": s.BETA}}

    assert admitted(population={"sex": "female"}) == [0, 1, 2]
    assert admitted(population={"sex": "male"}) == [3, 4]
    assert admitted(exposures=of_gender(8532)) == [0, 1, 2]
    assert admitted(exposures=of_gender(WOMAN)) == [1]


@pytest.mark.parametrize("number", [60.0, None])
def test_results_that_are_only_a_bound(database, number):
    people = s.People()
    for person in range(120):
        value, operator = (number, ABOVE) if person > 60 else (1.0 * person, 0)
        result = {"value_as_number": value, "operator_concept_id": operator, "unit_concept_id": 71}
        people.add(person, ((s.ALPHA, s.BETA)[person % 2], 0))
        people.row("measurement", person, measurement_concept_id=41, measurement_date=9, **result)
    low = {"concepts": 41, "domain": "Measurement", "where": {"value": {"max": 60}}}
    outcomes = {"mean": {"concepts": 41, "value": {"unit": 71}}, "low": {"cohort": {"entry": low}}}
    rows = od.run_study(database(people), s.study(outcomes=outcomes)).estimates
    mean, event = rows.drop_duplicates("outcome").itertuples()
    assert mean.status == "values_only_bounded" and "59 of 120" in mean.detail
    assert event.target_outcomes + event.comparator_outcomes == 61


def test_concepts_are_found_by_synonyms_and_near_spellings(database):
    synonyms = pd.DataFrame({"concept_id": [221], "concept_synonym_name": ["GI haemorrhage"]})
    cdm = database(s.People().add(1).tables | {"concept_synonym": synonyms})
    for text in "gi haemorrhage", "GI hemorrhage", "gastirc bleed":
        assert od.find_concepts(cdm, text).concept_id.tolist() == [s.GASTRIC_BLEED]
    assert od.find_concepts(cdm, "gastronomy").empty


def test_many_notes_of_one_kind_become_one_line():
    mapped = [
        f"outcomes.o{k % 7}: non-standard ICD10CM:K{k}.1 (A (b) {'c' * k}) was mapped to {k} (D)."
        for k in range(300)
    ]
    lines = condensed(["DEATH is empty.", *mapped], "notes.txt")
    assert lines == ["DEATH is empty.", f"{mapped[0]} There are 299 more like this, in notes.txt."]
