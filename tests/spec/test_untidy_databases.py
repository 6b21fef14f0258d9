"""Faults of real databases: the same result as a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od

NEVER = s.day_of("9999-12-31")


def notes_of(cdm, study=None):
    return "\n".join(od.check_study(cdm, study or s.study()).notes)


def last_days(cdm, study):
    return [s.day_of(day) for day in s.arms_of(cdm, study)["alpha"].cohort_end_date]


@pytest.mark.parametrize("never", ["9999-12-31", "2099-12-31", "infinity"])
@pytest.mark.parametrize(
    ("released", "horizon", "last_day"),
    [(200, 365, 200), (200, None, 200), (None, 365, 365), (None, None, 150), (-5, 365, 90)],
)
def test_a_period_without_an_end(engine, database, never, released, horizon, last_day):
    people = (
        s.People().add(1, (s.ALPHA, 0)).add(2, (s.BETA, 0), (s.RASH, 150), observed=[(-400, 90)])
    )
    source = pd.DataFrame({"source_release_date": [s.DAY_0 + (released or 0)]})
    tables = people.tables | ({"cdm_source": source} if released else {})
    change = (
        f"UPDATE observation_period SET observation_period_end_date = '{never}' WHERE person_id = 1"
    )
    study = s.study(follow_up={"horizon_days": horizon})
    if (engine, never) == ("spark", "infinity"):
        change = change.replace(never, "9999-12-31")  # it has no such date
    with database(tables, change) as cdm:
        assert last_days(cdm, study) == [last_day]
        assert "placeholder date" in notes_of(cdm, study)
        rows = od.build_cohort(cdm, od.CohortDefinition(entry={"concepts": s.ALPHA}))
    assert str(rows.cohort_end_date[0])[:10] == never.replace("infinity", "9999-12-31")


def test_one_index_after_the_release_moves_nobody_elses_end(database):
    people = s.People()
    for person, day in enumerate([0, 0, 101]):
        people.add(person, (s.ALPHA, day), observed=[(-400, NEVER)])
    source = pd.DataFrame({"source_release_date": [s.DAY_0 + 100]})
    assert last_days(database(people.tables | {"cdm_source": source}), s.study()) == [100, 100, 101]


def test_placeholders_in_drug_records(database):
    people = s.People().add(2, (s.ALPHA, NEVER), observed=[(-400, NEVER)]).add(1)
    drug = {"drug_concept_id": s.ALPHA, "drug_exposure_start_date": 0, "days_supply": 20}
    people.row("drug_exposure", 1, drug_exposure_end_date=NEVER, **drug)
    study = s.study(follow_up={"risk_window": "on_treatment", "grace_days": 0})
    assert last_days(database(people), study) == [19]


@pytest.mark.parametrize(("kind", "person"), [("float8", 2**53 + 1), ("float4", 2**24 + 1)])
def test_ids_that_a_float_has_rounded(database, kind, person):
    people = s.People().add(person, (s.ALPHA, 0)).add(person - 1, (s.BETA, 0))
    with (
        database(people, f"ALTER TABLE drug_exposure ALTER person_id TYPE {kind}") as cdm,
        pytest.raises(
            od.DatabaseError, match=r"^DRUG_EXPOSURE.person_id is stored as .* lost digits"
        ),
    ):
        od.extract_study(cdm, s.study())


def test_the_hour_of_the_index_does_not_matter(database):
    people = s.People().add(1, (s.ALPHA, 0), (s.ARTHRITIS, 0), (s.BLEED, 365))
    changes = [("drug_exposure", "drug_exposure", 9), ("condition_occurrence", "condition", 14)]
    statement = "; ".join(
        f"ALTER TABLE {table} ALTER {name}_start_date TYPE timestamp "
        f"USING {name}_start_date + interval '{hour} hours'"
        for table, name, hour in changes
    )
    with database(people, statement) as cdm:
        results = od.run_study(cdm, s.study(indication={"concepts": s.ARTHRITIS}))
    assert (results.estimates.target_subjects[0], results.estimates.target_outcomes[0]) == (1, 1)


def test_cdm_5_3_with_only_the_columns_that_are_used(database):
    tables = s.trial(100).tables
    changes = ["DROP TABLE vocabulary", "ALTER TABLE drug_exposure DROP days_supply"]
    changes += [
        f"ALTER TABLE procedure_occurrence DROP procedure_end_{c}" for c in ("date", "datetime")
    ]
    changes += ["ALTER TABLE condition_occurrence DROP condition_source_concept_id"]
    changes += ["ALTER TABLE concept_ancestor DROP min_levels_of_separation"]
    with database(tables, "; ".join(changes)) as cdm:
        assert len(od.check_study(cdm, s.study()).nearby)
        found = od.run_study(cdm, s.study()).estimates
    pd.testing.assert_frame_equal(found, od.run_study(database(tables), s.study()).estimates)


def test_an_empty_table_of_drugs_stops_the_run(database):
    with pytest.raises(od.DatabaseError, match="DRUG_EXPOSURE is empty, and exposures"):
        od.run_study(database(s.People().add(1, (s.BLEED, 0))), s.study())


def covariates(cdm, analyses):
    cohort = pd.DataFrame({"subject_id": [1], "cohort_start_date": [s.DAY_0]})
    settings = od.CovariateSettings(feature_extraction={"analyses": analyses})
    return od.build_covariates(cdm, cohort, settings).covariates.covariate_id.tolist()


def test_ancestors_without_self_rows(database):
    tables = s.People().add(1, (s.BETA, -3), (s.ALPHA_TABLET, -3)).tables
    bare = tables["concept_ancestor"].query("ancestor_concept_id != descendant_concept_id")
    analyses = ["DrugEraLongTerm", "DrugGroupEraLongTerm"]
    clean, untidy = database(tables), database(tables | {"concept_ancestor": bare})
    assert covariates(untidy, analyses) == covariates(clean, analyses)
    assert s.BETA * 1000 + 410 in covariates(untidy, analyses)
    assert "does not list each concept under itself" in notes_of(untidy)


def test_a_drug_without_an_ingredient(database):
    tables = s.People().add(1, (s.ALPHA_TABLET, -3), (s.ALPHA, 0), (s.BETA, 5)).tables
    linked = tables["concept_ancestor"].query(f"descendant_concept_id != {s.ALPHA_TABLET}")
    cdm = database(tables | {"concept_ancestor": linked})
    assert s.ALPHA_TABLET * 1000 + 402 in covariates(cdm, ["DrugEraLongTerm"])
    check = od.check_study(cdm, s.study())
    assert "1 of the 3 records of DRUG_EXPOSURE are of a standard drug without" in "".join(
        check.notes
    )
    [row] = check.nearby.itertuples()
    assert (row.concept_set, row.concept_id, row.relation) == (
        "exposures.alpha",
        s.ALPHA_TABLET,
        "has its name",
    )


def test_a_concept_that_only_the_records_have(database, caplog):
    people = s.People().add(1, (s.ALPHA, 0), (777, 5)).add(2, (s.BETA, 0))
    results = od.run_study(database(people), s.study(outcomes={"x": {"concepts": [777]}}))
    assert results.estimates.target_outcomes[0] == 1
    assert "this vocabulary lacks 777" in caplog.text
    with pytest.raises(od.ConceptError, match="778 is not a concept id"):
        od.run_study(database(people), s.study(outcomes={"x": {"concepts": [778]}}))


def test_a_site_that_codes_the_disease_just_outside_the_set(database):
    people = s.People().add(1, (s.ALPHA, 0), (s.BLEED, -5), (s.BLEED, -4), (s.RASH, -1))
    people.add(2, (s.BETA, 0))
    for concept, source in (0, 29), (29, 29):
        row = {"condition_concept_id": concept, "condition_source_concept_id": source}
        people.row("condition_occurrence", 2, condition_start_date=-1, **row)
    people.row("observation", 2, observation_concept_id=s.BLEED, observation_date=-1)
    cdm, bleed = database(people), {"bleed": {"concepts": s.BLEED, "domain": "Condition"}}
    check = od.check_study(cdm, s.study(indication={"concepts": s.GASTRIC_BLEED}, outcomes=bleed))
    assert check.attrition.target_subjects.iloc[-1] == 0
    assert "indication: no new user has it" in "".join(check.notes)
    near = {tuple(row) for row in check.nearby.drop(columns="concept_name").to_numpy()}
    assert {
        ("indication", s.BLEED, "broader", 3),
        ("indication", s.RASH, "related", 1),
        ("outcomes.bleed", s.BLEED, "in the set, but recorded under Observation", 1),
        ("outcomes.bleed", 29, "maps to the set", 1),
        ("outcomes.bleed", 29, "source of records with concept 0", 1),
    } <= near


def test_check_counts_what_is_amiss(database):
    people = s.People().add(1, (s.ALPHA, 0), (0, -1), (777, 9), died=[5, 7], born=None)
    people.add(2, (s.BETA, 0), observed=[(-400, 9), (0, 20), (30, 25)], born=0).add(2, observed=[])
    people.row("death", 3).row(
        "observation_period", 3, observation_period_start_date=0, observation_period_end_date=0
    )
    notes = notes_of(database(people))
    for text in [
        "1 rows of PERSON repeat",
        "1 persons have no usable year of birth",
        "1 observation periods overlap",
        "1 observation periods lack a date or end before",
        "1 rows of DEATH repeat",
        "1 records of DEATH have no death_date",
        "1 observation periods are of somebody who is not in PERSON",
        "1 records of CONDITION_OCCURRENCE are dated after death",
        "1 of the 2 records of CONDITION_OCCURRENCE have concept 0",
        "the vocabulary lacks, and so belong to no group. The commonest is 777.",
        "MEASUREMENT is empty or missing",
    ]:
        assert text in notes


@pytest.mark.postgres
def test_check_names_missing_indexes(postgres):
    schema = postgres.load(s.trial(50).tables)
    with od.connect(postgres.reader, schema) as cdm:
        assert "index" not in notes_of(cdm)
    postgres.execute(
        f"SET search_path = {schema}; DROP INDEX drug_exposure_drug_concept_id_idx; "
        "ALTER TABLE measurement ALTER person_id TYPE numeric"
    )
    with od.connect(postgres.reader, schema) as cdm:
        notes = notes_of(cdm)
    assert "DRUG_EXPOSURE has no index on drug_concept_id," in notes
    assert "MEASUREMENT.person_id is stored as numeric, so its index is of no use" in notes


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("BLEED gastric", [(s.GASTRIC_BLEED, 2, 2)]),
        ("bleed", [(s.BLEED, 1, 3), (s.GASTRIC_BLEED, 2, 2)]),
        ("29", [(29, 0, 3)]),
        ("snomed: 387381009", [(119, 0, 1)]),
        ("%", []),
        ("'; DROP TABLE person; --", []),
    ],
)
def test_finding_concepts(database, text, found):
    people = s.People().add(1, (s.BLEED, 0), *[(s.GASTRIC_BLEED, 1)] * 2, (s.ALPHA_TABLET, 0))
    rows = od.find_concepts(database(people), text)[["concept_id", "records", "with_descendants"]]
    assert np.array_equal(rows[: max(len(found), 1)], np.reshape(found, (-1, 3)))
