"""Reading ATLAS's and FeatureExtraction's JSON."""

import json
import time

import pytest
from support import atlas_cohort, atlas_rule, atlas_set

import omop_dml as od

COHORT = atlas_cohort("DrugExposure", 11) | {"InclusionRules": [atlas_rule("Measurement", 0)]}


@pytest.fixture
def save(tmp_path):
    def save(content, name="cohort.json"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "wrapped",
    [
        {"id": 3, "name": "Users", "createdBy": {"login": "x"}, "expression": COHORT},
        {"name": "Users", "expressionType": "SIMPLE_EXPRESSION", "expression": json.dumps(COHORT)},
        {"cohortId": 3, "cohortName": "Users", "cohortDefinition": json.dumps(COHORT)},
        [{"cohortName": "Users", "sql": "SELECT 1", "json": json.dumps(COHORT)}],
        COHORT | {"Title": "Users", "cdmVersionRange": ">=5.0.0", "EndStrategy": {}, "New": None},
    ],
)
def test_wrappers(save, wrapped):
    assert od.load_cohort(save(wrapped)) == od.load_cohort(save(COHORT, "Users.json"))


def test_an_exported_concept_set(save):
    exported = atlas_set(22, includeMapped=True)
    for content in exported, exported["expression"]:
        [entry] = od.load_cohort(save(content)).entry
        assert [dict(item) for item in entry.items] == [
            {"concept": 22, "descendants": True, "excluded": False, "mapped": True}
        ]


def objects(value, place=""):
    if isinstance(value, dict):
        yield place, value
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        yield from objects(item, f"{place}[{key}]" if isinstance(key, int) else f"{place}.{key}")


def test_an_unknown_field_is_refused_wherever_it_could_matter(save):
    age = {"Age": {"Op": "gt", "Value": 1}, "DateAdjustment": {}, "GenderCS": {"CodesetId": 0}}
    full = json.loads(json.dumps(COHORT | atlas_cohort("DrugExposure", 11, **age)))
    full |= {"EndStrategy": {"DateOffset": {}}, "CollapseSettings": {}, "CensorWindow": {}}
    ignored = []
    for place, node in list(objects(full)):
        node["Surprise"] = False
        try:
            od.load_cohort(save(full))
            ignored.append(place)
        except od.DefinitionError as error:
            assert f"{place}.Surprise: this field is not known".lstrip(".") in str(error)
        del node["Surprise"]
    assert ignored == [".ConceptSets[0]", ".ConceptSets[0].expression.items[0].concept"]


@pytest.mark.parametrize(
    ("domain", "fields", "message"),
    [
        ("Episode", {}, r"CriteriaList\[0\]\.Episode: this field is not known"),
        ("LocationRegion", {}, "LocationRegion: CDM 5.3 and 5.4 do not hold"),
        ("DrugExposure", {"DoseUnit": [{"CONCEPT_ID": 1}]}, "DoseUnit: CDM 5.3"),
        ("Measurement", {"OccurrenceEndDate": {}}, "OccurrenceEndDate: this field is not known"),
        (
            "Measurement",
            {"ValueAsNumber": {"Op": "bt", "Value": 1}},
            "Extent: this field is required",
        ),
        ("Measurement", {"ValueAsNumber": {"Op": "near", "Value": 1}}, "'near' is not known"),
        ("Measurement", {"ValueAsNumber": {"Op": "gt", "Value": "1,5"}}, "Value: .*'1,5'"),
        ("Measurement", {"ValueAsNumber": {"Op": "gt", "Value": float("nan")}}, "finite"),
        ("Death", {"OccurrenceStartDate": {"Op": "gt", "Value": "01-02-03"}}, "not a date"),
        ("Death", {"Gender": {"CONCEPT_ID": 1}}, "Gender: a list"),
        ("Death", {"CodesetId": True}, "CodesetId: .*integer"),
    ],
)
def test_what_cannot_be_run_is_named(save, domain, fields, message):
    with pytest.raises(od.DefinitionError, match=message):
        od.load_cohort(save(atlas_cohort(domain, 11, **fields)))


def test_bounds_are_rounded_as_circe_does(save):
    fields = {"Age": {"Op": "gte", "Value": 17.9}, "Quantity": {"Op": "!eq", "Value": 0.00005}}
    where = od.load_cohort(save(atlas_cohort("DrugExposure", 11, **fields))).entry[0].where
    assert (where["age"][0].bounds, where["quantity"][0].bounds) == (
        {"min": 17},
        {"min": 1e-4, "max": 1e-4},
    )


def test_a_note_says_where_circe_would_differ(save):
    fields = {"OccurrenceEndDate": {"Op": "lt", "Value": "2020-1-1"}}
    definition = od.load_cohort(save(atlas_cohort("DrugExposure", 11, **fields)))
    assert list(definition.entry[0].where) == ["end_date"]
    assert definition.notes == (
        "DrugExposure.OccurrenceEndDate is applied as written. Circe tests the start date.",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" " * 25_000_001, "over 25,000,000 bytes"),
        ('{"Groups": [' * 30 + "]}" * 30, "nested over 50"),
        ({"expression": "[" * 1_000_000}, "nested over 50"),
        ({"expression": {"name": "x"}}, "neither PrimaryCriteria nor"),
        ([COHORT, COHORT], "a file of its own"),
        (COHORT | {"ConceptSets": [atlas_set(1), atlas_set(2)]}, "two concept sets have the id 0"),
    ],
    ids=["size", "depth", "depth within text", "no cohort", "several", "one id twice"],
)
def test_files_that_are_refused(save, content, message):
    path, start = save(content), time.process_time()
    with pytest.raises(od.DefinitionError, match=message):
        od.load_cohort(path)
    assert time.process_time() - start < 5


def test_a_name_cannot_pass_for_a_rule(save):
    text = str(od.load_cohort(save({"name": "A\nIt needs nothing.", "expression": COHORT})))
    assert text.splitlines()[0] == "A It needs nothing."
    assert "1. On set 0: at least 1 measurement of 'Set 0', starting at the event's start" in text


def test_feature_extraction_settings_as_r_saves_them(save):
    plain = {"DemographicsAge": True, "excludedCovariateConceptIds": [5], "endDays": -1}
    expected = od.load_covariate_settings(save(plain))
    assert [wanted.name for wanted in expected.wanted()] == ["DemographicsAge"]
    attributes = {"attr_class": "covariateSettings", "attr_fun": "getDbDefaultCovariateData"}
    for content in [
        plain | attributes | {"temporal": False, "Hfrs": False, "excludedCovariateConceptIds": 5},
        {"useDemographicsAge": [True], "excludedCovariateConceptIds": [5], "endDays": [-1]},
        [plain | {"includedCovariateIds": {}, "includedCovariateConceptIds": None}],
        json.loads(expected.model_dump_json()),
    ]:
        assert od.load_covariate_settings(save(content)) == expected


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"endDays": None}, "end_days: .*integer"),
        ({"CareSiteId": True}, "no analysis 'CareSiteId'"),
        ({"VisitCountAnyTimePrior": True}, "no analysis 'VisitCountAnyTimePrior'"),
        ({"DemographicsPostObservationTime": True}, "Time counts days after the index"),
        ({"useDemographicsTimeInCohort": True}, "DemographicsTimeInCohort counts days after"),
        ({"temporal": True}, "temporal covariates are not available"),
        ({"analyses": [{"analysisId": 1}]}, "detailed covariate settings"),
        ({"attr_fun": "getDbCohortBasedCovariatesData"}, "builder 'getDbCohortBased"),
        ({"longTermStartDay": -1}, "Did you mean 'longTermStartDays'"),
        ({"longTermStartDay": 0}, "Did you mean 'longTermStartDays'"),
        ({"longTermStartDays": 365}, "MeasurementLongTerm starts after endDays"),
        ({"MeasurementLongTerm": False}, "no analysis is turned on"),
    ],
)
def test_settings_that_are_refused(save, extra, message):
    with pytest.raises(od.DefinitionError, match=message):
        od.load_covariate_settings(save({"MeasurementLongTerm": True} | extra))
