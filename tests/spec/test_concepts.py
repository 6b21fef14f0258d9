import pytest
import support as s

import omop_dml as od
from omop_dml.errors import Place
from omop_dml.extract.concepts import Request, resolve


@pytest.fixture
def cdm(database):
    return database(
        s.People().add(1, (s.ALPHA_TABLET, 0), (s.ALPHA_TABLET, 9), (s.BLEED_REPORT, 5))
    )


def test_members(cdm):
    cases = [
        ({"concepts": [s.ARTHRITIS]}, {21, 211}),  # not the withdrawn descendant
        ({"concepts": [s.ARTHRITIS], "descendants": False}, {21}),
        ({"concepts": [s.CLASS], "exclude": [s.ALPHA]}, {10, 12, 14, 141}),
        ({"concepts": [s.BLEED, s.RASH], "exclude": [29]}, {23}),
        ({"concepts": [29]}, {29, 22, 221, 222}),  # not by the withdrawn mapping
        ({"codes": ["icd10cm: K92.2"]}, {29, 22, 221, 222}),
        ({"codes": ["SNOMED:156370009"], "concepts": [s.RASH]}, {21, 211, 23}),
        ({"items": [{"concept": 22, "mapped": True}], "domain": "Condition"}, {22, 29}),
    ]
    for given, ids in cases:
        [found] = resolve(cdm, {"x": Request(Place.at("x"), od.ConceptSet(**given))}).values()
        assert set(found.ids) == ids, given


def test_mapping_is_visible(cdm, caplog):
    exposures = {"alpha": {"codes": "SNOMED:387381009"}, "beta": {"concepts": s.BETA}}
    results = od.run_study(cdm, s.study(exposures=exposures, outcomes={"bleed": {"concepts": 29}}))
    for note in (
        "exposures.alpha: non-standard SNOMED:387381009 (Alpha substance) "
        "was mapped to 11 (Alpha).",
        "outcomes.bleed: non-standard 29 (Bleed as billed) was mapped to 22 (Bleed).",
    ):
        assert note in results.notes
        assert note in caplog.messages
    assert results.concepts.query("given == '29'").concept_id.tolist() == [s.BLEED]
    assert results.estimates.target_subjects[0] == 1


def test_errors(cdm):
    cases = [
        ({"concepts": 999}, "999 is not a concept id in this vocabulary. Check it"),
        ({"concepts": s.BLEED, "exclude": 999}, "999 is not a concept id"),
        ({"concepts": s.ALPHA}, r"11 \(Alpha\) is in the Drug domain, not Condition.*domain: Drug"),
        ({"concepts": s.BLOOD_TEST}, r"\(Blood test\) is in the Measurement domain"),
        ({"concepts": 119}, r"119 stands for 11 \(Alpha\), which is in the Drug domain"),
        ({"concepts": 212}, r"\(Withdrawn arthritis\) is not a standard concept and maps to none"),
        (
            {"concepts": 156370009},
            'SNOMED code of Arthritis. Use the concept id 21, or write codes: ."SNOMED:156370009"',
        ),
        ({"concepts": 387381009}, "SNOMED code of Alpha substance. Use the concept id 11"),
        ({"concepts": 10629311000119107}, "10629311000119107 .* looks like a SNOMED code"),
        ({"concepts": 33339001}, "both the concept id of Unrelated disorder.*SNOMED code of Cough"),
        ({"codes": "ICD10:K92.2"}, "Did you mean codes: ..ICD10CM:K92.2"),
        ({"codes": "SNOMED:x'); DROP TABLE person; --%s"}, "DROP TABLE person; --%s is not in"),
        ({"concepts": s.GASTRIC_BLEED, "exclude": s.BLEED}, "exclude leaves nothing"),
    ]
    for given, message in cases:
        with pytest.raises(od.ConceptError, match=f"^outcomes.y: .*{message}"):
            od.run_study(cdm, s.study(outcomes={"y": given}))


def test_all_problems_are_reported_together(cdm):
    exposures = {"alpha": {"concepts": s.BLEED}, "beta": {"concepts": 998}}
    with pytest.raises(od.ConceptError) as error:
        od.check_study(cdm, s.study(exposures=exposures, indication={"concepts": 999}))
    places = [line.partition(":")[0] for line in str(error.value).splitlines()]
    assert places == ["exposures.alpha", "exposures.beta", "indication"]


def test_codes_are_offered_only_where_they_can_be_written(cdm):
    excluding = {"y": {"concepts": s.DISORDER, "exclude": 156370009}}
    with pytest.raises(od.ConceptError, match=r"Use the concept id 21\.$"):
        od.check_study(cdm, s.study(outcomes=excluding))
    notes = od.check_study(cdm, s.study(negative_controls=156370009)).notes
    assert notes[0].endswith("Use the concept id 21.")
    notes = od.check_study(cdm, s.study(negative_controls=33339001)).notes
    assert "SNOMED code of Cough. It was taken for the concept id." in notes[0]


def test_an_exposure_inside_another(cdm):
    exposures = {"alpha": {"concepts": s.ALPHA}, "beta": {"concepts": s.CLASS}}
    with pytest.raises(od.ConceptError, match="exclude list of beta"):
        od.check_study(cdm, s.study(exposures=exposures))


def test_check_counts_records_and_names_problems(cdm):
    check = od.check_study(cdm, s.study(outcomes={"o": {"concepts": 22, "domain": "Condition"}}))
    rows = check.concepts.query("concept_set == 'exposures.alpha'").iloc[:, 1:].to_numpy().tolist()
    assert rows == [
        [11, "Alpha", "listed", 0, 0, True],
        [111, "Alpha tablet", "descendant", 2, 1, True],
    ]
    notes = "\n".join(check.notes)
    assert "exposures.beta: no record" in notes
    assert "some of its concepts are in Observation" in notes
    assert "MEASUREMENT is empty" in notes


@pytest.mark.parametrize(("domain", "events"), [([], 1), (["Condition"], 0)])
def test_domains_searched(cdm, domain, events):
    study = s.study(outcomes={"bleed": {"concepts": s.BLEED, "domain": domain}})
    assert od.run_study(cdm, study).estimates.target_outcomes[0] == events
