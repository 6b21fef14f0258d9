"""What the default covariates add, against the records themselves."""

import re

import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od

MG, MICROMOL, ABOVE, BELOW, INFUSION = 8840, 8749, 4172704, 4171756, 9202
PERSONS = 200


def columns(cdm, persons=PERSONS, **settings):
    """The persons who have each covariate, by its name."""
    cohort = pd.DataFrame({"subject_id": range(persons), "cohort_start_date": s.DAY_0})
    found = od.build_covariates(cdm, cohort, od.CovariateSettings(**settings))
    assert found.covariates.covariate_id.is_unique and found.covariates.name.is_unique
    by_column = found.matrix.T.toarray()
    assert np.isin(by_column[found.covariates.name != "age in years"], (0, 1)).all()
    sets = (set(np.flatnonzero(column).tolist()) for column in by_column)
    return dict(zip(found.covariates.name, sets, strict=True))


def measure(people, person, day, value, unit=MG, operator=0):
    people.row(
        "measurement",
        person,
        measurement_concept_id=s.BLOOD_TEST,
        measurement_date=day,
        value_as_number=value,
        unit_concept_id=unit,
        operator_concept_id=operator,
    )


def visit(people, person, day):
    people.row("visit_occurrence", person, visit_concept_id=INFUSION, visit_start_date=day)


def test_recency_and_frequency(database):
    rng, people = np.random.default_rng(0), s.People()
    edges = [-900, -366, -365, -200, -181, -180, -91, -90, -31, -30, -8, -7, -1, 0, 1, 30]
    days = [rng.choice(edges, rng.integers(0, 9)).tolist() for _ in range(PERSONS)]
    for person, own in enumerate(days):
        people.add(person, *((s.COUGH, day) for day in own))
    pattern = r"during day (-\d+) through 0 days .* index(?:, (\d+) times or more)?: Cough"
    checked = set()
    for name, persons in columns(database(people)).items():
        if match := re.search(pattern, name):
            first, times = int(match[1]), int(match[2] or 1)
            within = [{day for day in own if first <= day <= 0} for own in days]
            assert persons == {k for k, own in enumerate(within) if len(own) >= times}
            checked.add((first, times))
    assert checked >= {(-365, 1), (-90, 1), (-30, 1), (-7, 1), (-365, 2), (-365, 4)}


def test_a_column_that_repeats_another_gets_no_place(database):
    people = s.People()
    for person in range(PERSONS):
        people.add(person, *[(s.COUGH, -3)] * (person % 2))
    assert not [name for name in columns(database(people)) if "during day" in name]


def test_the_last_value_is_ranked_within_its_unit(database):
    people = s.People()
    for person in range(PERSONS):
        level, is_molar = person // 2, person % 2
        measure(people.add(person), person, -300, 1e6 - level)
        measure(people, person, -5, (level - 20) * (88.4 if is_molar else 0.01), MG - is_molar)
        measure(people, person, -2, np.nan)
        measure(people, person, 1, -level)
    found = columns(database(people))
    name = "measurement last value {} centile through 0 days relative to index: Blood test".format
    assert found[name("under the 10th")] == set(range(20))
    assert found[name("over the 80th")] == set(range(160, 200))


def test_a_bound_ranks_beyond_an_equal_value(database):
    people = s.People()
    for person in range(PERSONS):
        operator = BELOW if person < 40 else ABOVE if person >= 140 else 0
        measure(people.add(person), person, -5, 60, operator=operator)
    steps = [persons for name, persons in columns(database(people)).items() if "last value" in name]
    assert set(range(40)) in steps and set(range(140, 200)) in steps


def test_visits_value_concepts_race_history_and_totals(database):
    people = s.People()
    for person in range(PERSONS):
        people.add(person, observed=[(-400 - person, 10)])
        people.rows["person"][-1]["race_concept_id"] = 8515 if person < 30 else 8527
        for day in range(person // 20):
            visit(people, person, -1 - day)
        said = {"observation_concept_id": s.SMOKER, "value_as_concept_id": s.RASH + person % 2}
        people.row("observation", person, observation_date=-9, **said)
    found = columns(database(people))

    def one(*words):
        [persons] = [own for name, own in found.items() if all(w in name for w in words)]
        return persons

    assert one("visit_occurrence", "any time prior") == set(range(20, 200))
    assert one("visit records", "over the 80th") == set(range(160, 200))
    assert one("Smoker = Rash") == set(range(0, 200, 2))
    assert one("race", "8515") == set(range(30))
    assert one("length of history", "under the 5th") == set(range(10))


def test_nothing_after_the_index_day_counts(database):
    def people(later):
        built = s.trial(PERSONS)
        for person in range(PERSONS):
            measure(built, person, -5, person)
            visit(built, person, -person)
            for day in range(1, later * (person % 4)):
                measure(built, person, day, -person)
                visit(built, person, day)
                built.add(person + 1000 * day)
            built.rows["observation_period"][person]["observation_period_end_date"] += (
                later * person
            )
        return built

    assert columns(database(people(0))) == columns(database(people(2)))


def test_the_visit_that_gives_the_drug_is_no_confounder():
    """Alpha is infused at a visit, of a kind that everyone has had."""
    people = s.trial(1000)
    for record in people.rows["drug_exposure"]:
        visit(people, record["person_id"], -1 - record["person_id"] % 500)
        if record["drug_concept_id"] == s.ALPHA_TABLET:
            visit(people, record["person_id"], 0)
    results = s.results_of(people, s.study(methods="offset_dml"))
    [row] = results.estimates.itertuples()
    assert row.ci_lower < 0 < row.ci_upper and row.equipoise > 0.5
    assert any(str(INFUSION) in note for note in results.notes)


def test_refills_of_the_study_drug_reach_no_covariate(database):
    def people(refills):
        built = s.People()
        for person in range(PERSONS):
            own = [(s.ALPHA_TABLET, -day) for day in range(refills * (person % 7))]
            built.add(person, (s.BYSTANDER, -person), *own)
        return built

    found = [columns(database(people(k)), exclude=[s.ALPHA]) for k in (0, 3)]
    assert found[0] == found[1]


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_database_without_values_still_runs(database):
    cdm = database(s.trial(200), "ALTER TABLE measurement DROP COLUMN value_as_number")
    results = od.run_study(cdm, s.study(methods="iptw"))
    assert set(results.estimates.status) == {"ok"}
    assert any("value_as_number" in note for note in results.notes)


def test_each_table_is_scanned_once(cli):
    text = cli("sql", s.DEMO_STUDY)[1]
    for table in "MEASUREMENT", "VISIT_OCCURRENCE", "CONDITION_OCCURRENCE":
        assert text.count(f"The covariates from {table}.\n") == 1


def confounded_by(record, shares, persons=3000):
    """The sick have four times the risk, and make up these shares of alpha's and beta's users."""
    rng, people = np.random.default_rng(0), s.People()
    for person in range(persons):
        is_sick = rng.random() < shares[person % 2]
        bleeds = [(s.BLEED, 50)] * int(rng.random() < (0.2 if is_sick else 0.05))
        record(
            people.add(person, ((s.ALPHA, s.BETA)[person % 2], 0), *bleeds), person, is_sick, rng
        )
    return next(s.results_of(people, s.study(methods="aipw")).estimates.itertuples())


def stay(people, person, is_sick, rng):
    days = {"visit_start_date": -int(rng.integers(10, 25)), "visit_end_date": 3 if is_sick else -2}
    people.row("visit_occurrence", person, visit_concept_id=9201, **days)


def bedside_test(people, person, is_sick, rng):
    unit = 0 if rng.random() < (0.8 if is_sick else 0.1) else MG
    measure(people, person, -5, rng.normal(2.5 if is_sick else 1, 0.2), unit)


@pytest.mark.parametrize("record", [stay, bedside_test])
def test_a_stay_that_goes_on_and_a_value_without_its_unit(record):
    row = confounded_by(record, (0.55, 0.2))
    assert row.ci_lower < 0 < row.ci_upper


def test_a_confounder_is_not_taken_for_the_treatment():
    row = confounded_by(stay, (0.85, 0.09))
    assert row.status == "covariate_predicts_treatment" and "goes with the outcome" in row.detail


@pytest.mark.parametrize("day", [0, -5])
def test_a_test_that_one_drug_calls_for_fails_no_study(day):
    def screened(people, person, is_sick, rng):
        measure(people, person, -int(rng.integers(200, 900)), np.nan)
        if person % 2 == 0:
            measure(people, person, day, rng.random())

    row = confounded_by(screened, (0.3, 0.3), 1000)
    assert row.ci_lower < 0 < row.ci_upper and row.equipoise > 0.9
