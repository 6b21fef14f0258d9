"""Studies whose exposures, indication or outcomes are cohorts."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import support as s
import yaml
from support import ALPHA, BETA, BLEED, VITAMIN, atlas_cohort, atlas_rule, atlas_set

import omop_dml as od

METHODS = ["offset_dml", "aipw"]


def load(folder, files, **changes):
    """The files lie beside the study, and not where the command runs."""
    (folder / "study").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / "study" / name).write_text(json.dumps(content))
    keys = s.study(methods=METHODS).model_dump(mode="json") | changes
    (folder / "study/study.yaml").write_text(yaml.safe_dump(keys))
    return od.load_study(folder / "study/study.yaml")


@pytest.mark.parametrize("start_day", [0, 1])
def test_atlas_files_give_what_the_same_concepts_give(database, tmp_path, start_day):
    def also(drug, rng):
        return [(s.ARTHRITIS, int(rng.integers(-50, 10)))] + [(BLEED, 0)] * (rng.random() < 0.1)

    cdm, follow_up = database(s.trial(also=also)), {"start_day": start_day}
    files = {"a.json": atlas_cohort("DrugExposure", ALPHA), "b.json": atlas_set(BETA)}
    files["y.json"] = atlas_cohort("ConditionOccurrence", BLEED)
    files["i.json"] = atlas_cohort("ConditionOccurrence", s.ARTHRITIS)
    study = load(
        tmp_path,
        files,
        exposures={"alpha": {"atlas": "a.json"}, "beta": {"atlas": "b.json"}},
        outcomes={"bleed": {"atlas": "y.json"}},
        indication={"atlas": "i.json"},
        follow_up=follow_up,
    )
    found = od.run_study(cdm, study)
    plain = s.study(methods=METHODS, indication={"concepts": s.ARTHRITIS}, follow_up=follow_up)
    expected = od.run_study(cdm, plain)
    assert (found.estimates.status == "ok").all()
    pd.testing.assert_frame_equal(found.estimates, expected.estimates, check_exact=True)
    pd.testing.assert_frame_equal(found.attrition, expected.attrition)

    od.save_results(found, tmp_path / "results")
    for name in files:
        (tmp_path / "study" / name).unlink()
    assert od.load_results(tmp_path / "results").study == study


def test_which_drugs_are_kept_out(database, tmp_path):
    cdm, sets = (
        database(s.trial(50)),
        [atlas_set(c, number=c) for c in (VITAMIN, s.GAMMA, s.BYSTANDER)],
    )

    def kept_out(definition, *rules, **more):
        full = definition | {
            "InclusionRules": rules,
            "ConceptSets": definition["ConceptSets"] + sets,
        }
        exposures = {"alpha": {"atlas": "a.json"} | more, "beta": {"concepts": BETA}}
        rows = od.check_study(cdm, load(tmp_path, {"a.json": full}, exposures=exposures)).concepts
        return set(rows.query("kept_out and role == 'listed' and concept_id != @BETA").concept_id)

    drug, surgery = (
        atlas_cohort("DrugExposure", ALPHA),
        atlas_cohort("ProcedureOccurrence", s.SURGERY),
    )
    along, earlier = (
        atlas_rule("DrugExposure", VITAMIN),
        atlas_rule("DrugExposure", s.GAMMA, days=99),
    )
    never = atlas_rule("DrugExposure", s.BYSTANDER, at_least=0)
    assert kept_out(drug, along, earlier, never) == {ALPHA, VITAMIN}
    assert kept_out(drug | {"EndStrategy": {"CustomEra": {"DrugCodesetId": s.GAMMA}}}) == {
        ALPHA,
        s.GAMMA,
    }
    assert kept_out(surgery, along, earlier, never) == {s.SURGERY, VITAMIN}
    illness, nested = (
        atlas_cohort("ConditionOccurrence", s.ARTHRITIS),
        atlas_rule("Observation", None),
    )
    nested["expression"]["CriteriaList"][0]["Criteria"]["Observation"]["CorrelatedCriteria"] = (
        earlier["expression"]
    )
    assert kept_out(illness, nested, never) == {s.GAMMA}
    assert kept_out(illness, never) == {s.ARTHRITIS}
    assert kept_out(drug, along, drugs=[s.GAMMA]) == {s.GAMMA}
    with pytest.raises(od.DefinitionError, match="does not say what its treatment is"):
        kept_out(atlas_cohort("DrugExposure", ALPHA, CodesetId=None))


def test_a_set_of_source_concepts_keeps_their_standard_ones_out(database):
    people = s.trial()
    for row in people.rows["drug_exposure"]:
        if row["drug_concept_id"] == s.ALPHA_TABLET:
            row["drug_source_concept_id"] = 119
    by_source = od.CohortDefinition(
        concept_sets={"billed": {"items": [{"concept": 119}]}},
        entry={"domain": "Drug", "source_set": "billed"},
    )
    cdm, exposures = database(people), {"alpha": by_source, "beta": {"concepts": BETA}}
    found, expected = (
        od.run_study(cdm, s.study(**given)) for given in ({"exposures": exposures}, {})
    )
    pd.testing.assert_frame_equal(found.estimates, expected.estimates)


def test_what_an_outcome_requires_on_day_0_is_no_covariate(database):
    def bleeds(drug, rng):
        return [(s.GASTRIC_BLEED, 0), (s.SURGERY, 0)] * (rng.random() < 0.2)

    entry = {"concepts": s.SURGERY, "having": {"requires": {"concepts": BLEED, "window": [-3, 0]}}}
    study = s.study(outcomes={"y": {"cohort": {"entry": entry}}}, follow_up={"start_day": 0})
    rows = od.run_study(database(s.trial(also=bleeds)), study).estimates
    without = od.run_study(
        database(s.trial(also=lambda *given: bleeds(*given)[:0])), s.study()
    ).estimates
    assert rows.covariates[0] == without.covariates[0]
    with pytest.raises(ValueError, match=r"Set follow_up\.start_day to 1"):
        study.model_copy(update={"outcomes": {"y": od.CohortTable(table="cohort", id=1)}})


def test_a_cohort_table_in_a_folder(cli):
    od.write_cdm("cdm.duckdb", s.trial().tables)
    with duckdb.connect("cdm.duckdb") as connection:
        connection.execute("EXPORT DATABASE 'tables' (FORMAT csv)")
    Path("plain.json").write_text(s.study().model_dump_json())
    assert cli("cohort", "plain.json", "--db", "tables", "--out", "tables/users.csv")[0] == 0
    exposures = {
        name: {"cohort_table": {"table": "users", "id": k}, "drugs": drug}
        for k, name, drug in ((1, "alpha", ALPHA), (2, "beta", BETA))
    }
    Path("stored.json").write_text(s.study(exposures=exposures).model_dump_json())
    for name in "plain", "stored":
        assert cli("run", f"{name}.json", "--db", "tables", "--out", name)[0] == 0
    assert Path("plain/estimates.csv").read_text() == Path("stored/estimates.csv").read_text()
    assert "FROM users" in cli("sql", "stored.json")[1]
    with pytest.raises(ValueError, match="does not say what its treatment is"):
        s.study(exposures=exposures | {"beta": od.CohortTable(table="users", id=2)})


def test_na_in_a_text_file_is_no_value(tmp_path):
    people = s.People().add(1).add(2)
    for person, reason in (1, "Resolved"), (2, None):
        row = {"condition_concept_id": BLEED, "condition_start_date": 0, "stop_reason": reason}
        people.row("condition_occurrence", person, **row)
    for name, frame in people.tables.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False, na_rep="NA")
    where = {"stop_reason": {"like": "%adverse%", "negated": True}}
    definition = od.CohortDefinition(
        entry={"concepts": BLEED, "domain": "Condition", "where": where}
    )
    with od.connect(tmp_path) as cdm:
        assert od.build_cohort(cdm, definition).subject_id.tolist() == [1]


def test_the_commands(cli, tmp_path):
    od.write_cdm("cdm.duckdb", s.trial().tables)
    smokers = atlas_cohort("DrugExposure", ALPHA) | {
        "InclusionRules": [atlas_rule("Observation", 1, days=99)]
    }
    smokers["ConceptSets"].append(atlas_set(s.SMOKER, number=1))
    load(
        tmp_path,
        {"a.json": smokers},
        exposures={"alpha": {"atlas": "a.json"}, "beta": {"concepts": BETA}},
    )
    options = "--db", "cdm.duckdb", "--out", "rows.csv", "--inclusion-counts", "counts.csv"
    assert cli("cohort", "study/a.json", *options)[0] == 0
    rows, [counts] = pd.read_csv("rows.csv"), pd.read_csv("counts.csv").itertuples()
    assert 0 < len(rows) == counts.events_meeting_all_rules < counts.events_before_rules

    checked = " ".join(cli("check", "study/study.yaml", "--db", "cdm.duckdb")[1].split())
    assert "exposures.alpha, kept out of the covariates" in checked
    assert f"Of {counts.events_before_rules} events, {len(rows)} meet every rule" in checked
    assert "exposures.beta: A record of 12 with" in cli("describe", "study/study.yaml")[1]
    with duckdb.connect("cdm.duckdb", read_only=True) as connection:
        assert len(connection.sql(cli("sql", "study/a.json", "--dialect", "duckdb")[1])) == len(
            rows
        )


def test_feature_extractions_defaults_without_era_tables(database, tmp_path):
    cdm = database(
        s.trial(2000, also=lambda drug, rng: [(s.BYSTANDER_TABLET, -9, 9)] * (rng.random() < 0.5))
    )
    names = ["DrugGroupEraOverlapping", "DrugEraLongTerm", "ObservationLongTerm", "Chads2Vasc"]
    settings = dict.fromkeys(names, True)
    results = od.run_study(cdm, load(tmp_path, {"fe.json": settings}, covariates="fe.json"))
    assert (results.estimates.ci_lower < 0).all()
    assert set(results.estimates.covariates) == {3}  # the bystander, smoking and the score
    assert any("DRUG_ERA is empty or missing, so each record" in note for note in results.notes)
    with pytest.raises(od.DefinitionError, match="endDays is after the index day"):
        load(tmp_path, {"fe.json": settings | {"endDays": 1}}, covariates="fe.json")


def test_an_exposures_ingredient_does_not_return_as_an_era(database):
    people = s.trial()
    for row in people.rows["drug_exposure"]:
        ingredient = ALPHA if row["drug_concept_id"] == s.ALPHA_TABLET else BETA
        dates = {"drug_era_start_date": 0, "drug_era_end_date": 30}
        people.row("drug_era", row["person_id"], drug_concept_id=ingredient, **dates)
    study = s.study(
        exposures={"alpha": {"concepts": s.ALPHA_TABLET}, "beta": {"concepts": BETA}},
        covariates={"feature_extraction": {"DrugGroupEraShortTerm": True, "DemographicsAge": True}},
    )
    assert set(od.run_study(database(people), study).estimates.covariates) == {1}
