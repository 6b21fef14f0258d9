"""Records on which a plain reading of follow-up gives a confident wrong number."""

import math

import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od
from omop_dml.spec.look_ahead import look_ahead

DEATH = {"cohort": {"entry": {"domain": "Death"}}}


def first_row(cdm, **changes):
    results = od.run_study(cdm, s.study(**changes))
    return next(results.estimates.itertuples()), " ".join(results.notes)


def events(row):
    return row.target_outcomes, row.comparator_outcomes


def seen_at_intervals(end_of):
    """A tenth bleed on each drug. Alpha's users are seen seldom, and beta's monthly."""
    rng, people = np.random.default_rng(0), s.People()
    for person in range(1200):
        drug, usual_gap = (s.ALPHA, 500) if person % 2 else (s.BETA, 30)
        stay, days = rng.integers(400, 800), np.cumsum(rng.geometric(1 / usual_gap, 40))
        records = [(drug, 0), *((s.COUGH, int(day)) for day in days[days < stay])]
        records += [(s.BLEED, int(rng.integers(1, 366)))] * (person % 20 < 2)
        last = max(day for _, day in records)
        people.add(person, *records, observed=[(-400, end_of(last, int(stay), rng))])
    return people


@pytest.mark.parametrize(
    "end_of",
    [
        lambda last, stay, rng: last,
        lambda last, stay, rng: last + 60,
        lambda last, stay, rng: last + int(rng.choice([0, 29, 89])),
        lambda last, stay, rng: last + int(rng.integers(5, 90)),
        lambda last, stay, rng: s.day_of((s.DAY_0 + last).astype("M8[M]") + 1) - 1,
    ],
    ids=["at once", "after a buffer", "with the supply", "with any supply", "with the month"],
)
def test_observation_that_ends_at_the_last_record(database, end_of):
    cdm = database(seen_at_intervals(end_of))
    row, notes = first_row(cdm)
    assert (row.target_risk, row.comparator_risk) == pytest.approx((0.1, 0.1))
    assert "365 days have passed without any record" in notes
    assert first_row(cdm, follow_up={"observation_end": "recorded"})[0].estimate > 0.3


def test_an_export_says_which_rule_was_used():
    results = s.results_of(seen_at_intervals(lambda last, stay, rng: last), s.study())
    assert (
        "365 days without a record" in od.make_bundle(results, "A").attrition.description.iloc[-1]
    )


def test_enrolment_is_not_taken_for_that(database):
    cdm = database(seen_at_intervals(lambda last, stay, rng: int(rng.integers(1, stay))))
    row, notes = first_row(cdm)
    assert row.target_censored > 100 and "without any record" not in notes


def test_an_arm_whose_periods_end_otherwise_keeps_them(database):
    people = seen_at_intervals(lambda last, stay, rng: last)
    for period in people.rows["observation_period"][::2]:  # beta's, who leave at any time
        period["observation_period_end_date"] = s.DAY_0 + 1 + period["person_id"] * 37 % 730
    row, notes = first_row(database(people))
    assert row.target_censored == 0 and row.comparator_censored > 200
    assert "For users of beta it does not" in notes


@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("known_for", [9999, 60])
def test_a_registry_s_deaths_of_those_who_merely_left(database, known_for):
    rng, people = np.random.default_rng(0), s.People()
    for person in range(6000):
        drug, usual_stay = (s.ALPHA, 200) if person % 2 else (s.BETA, 3000)
        stay, life = (1 + int(rng.exponential(mean)) for mean in (usual_stay, 1500))
        died = [life] * (life < min(stay + known_for, 2000))
        people.add(person, (drug, 0), observed=[(-400, min(stay, life, 2000))], died=died)
    row, _ = first_row(database(people), outcomes={"death": DEATH})
    assert row.ci_lower < 0 < row.ci_upper


@pytest.mark.parametrize("engine", ["duckdb"])
def test_any_outcome_cohort_has_the_events_of_the_grace(database):
    people = s.People()
    for person in range(20):
        drug, end = (s.ALPHA, 90) if person % 2 else (s.BETA, 100)
        people.add(person, (drug, 0), (s.BLEED, 100), observed=[(-400, end)], died=[100])
    stored = (
        "CREATE TABLE cohort AS SELECT 1 AS cohort_definition_id, person_id AS subject_id, "
        "death_date AS cohort_start_date, death_date AS cohort_end_date "
        "FROM death WHERE person_id % 2 = 0"
    )
    cdm = database(people, stored)
    for outcome in (
        {"cohort": {"entry": {"concepts": s.BLEED}}},
        {"cohort_table": {"table": "cohort", "id": 1}},
    ):
        assert events(first_row(cdm, outcomes={"o": outcome})[0]) == (10, 10)


def test_the_first_long_silence_ends_follow_up(database):
    people = s.People().add(1, (s.ALPHA, 0), (s.COUGH, 100), (s.RASH, 200), (s.COUGH, 301))
    people.add(2, (s.ALPHA, 0), (s.COUGH, 101), observed=[(-400, 101)])
    people.add(3, (s.ALPHA, 0), observed=[(-400, 0)], died=[40])
    people.add(4, (s.BETA, 900), observed=[(-400, 900)])
    window = {"observation_end": "contact", "days_without_contact": 100}
    arms = s.arms_of(database(people), s.study(follow_up=window))
    assert list(map(s.day_of, arms["alpha"].cohort_end_date)) == [300, 100, 40]
    assert list(map(s.day_of, arms["beta"].cohort_end_date)) == [900]  # the end of the data


@pytest.mark.parametrize("outcome", [DEATH, {"concepts": 4306655}], ids=["cohort", "concept"])
def test_deaths_soon_after_observation_ends(database, outcome):
    people = s.People()
    for person in range(200):
        drug, lag = (s.ALPHA, person // 2 % 4 * 30) if person % 2 else (s.BETA, 0)
        died = [100 + person] if person < 40 else []
        people.add(person, (drug, 0), observed=[(-400, died[0] - lag if died else 500)], died=died)
    dead = pd.DataFrame(
        [{"concept_id": 4306655, "domain_id": "Observation", "standard_concept": "S"}]
    )
    cdm = database(people.tables | {"concept": pd.concat([s.VOCABULARY["concept"], dead])})
    row, notes = first_row(cdm, outcomes={"death": outcome})
    assert events(row) == (20, 20) and row.estimate == pytest.approx(0)
    assert "15 new users died within 90 days" in notes
    row, _ = first_row(cdm, outcomes={"death": outcome}, follow_up={"death_grace_days": 30})
    assert events(row) == (10, 20)


def entering(**keys):
    return {"entry": {"concepts": s.ALPHA, "first": True}} | keys


def requiring(**count):
    return entering(inclusion={"requires": {"concepts": s.ALPHA} | count})


@pytest.mark.parametrize(
    ("cohort", "days"),
    [
        (entering(), 0),
        (entering(post_observation_days=1), 0),
        (entering(post_observation_days=30), 29),
        (entering(limit="last"), 0),
        ({"entry": {"concepts": s.ALPHA}, "entry_limit": "last"}, math.inf),
        (requiring(window=[None, 0]), 0),
        (requiring(window=[1, 180]), 180),
        (requiring(), math.inf),
        (requiring(same_visit=True), 0),
        (requiring(window={"start": 0, "end": 0, "anchor": "end"}), math.inf),
        (requiring(window=[{"end": 0}, {"start": 0, "of": "end"}]), 0),
        (requiring(window=[{"end": 0}, {"start": 90, "of": "end"}]), 89),
        (requiring(window=[-9, -5], having={"requires": {"concepts": 14, "window": [0, 20]}}), 15),
        (entering(inclusion={"excludes": {"concepts": s.BETA, "window": [0, 7]}}), 7),
        ({"entry": {"concepts": 11, "domain": "DrugEra", "where": {"length": {"min": 60}}}}, 60),
        (requiring(window=[0, 0], domain="DrugEra", where={"length": {"min": 180}}), 180),
        (requiring(window=[-365, 0], domain="DrugEra", where={"length": {"min": 30}}), 0),
        ({"entry": {"concepts": 11, "domain": "Drug", "where": {"length": {"min": 60}}}}, 0),
    ],
)
def test_how_far_a_cohort_looks_ahead(cohort, days):
    assert look_ahead(od.CohortDefinition(**cohort)).days == days


def refillers():
    """A fifth die on each drug, and those who live to day 150 get a refill."""
    people = s.People()
    for person in range(800):
        drug, day = (s.ALPHA, s.BETA)[person % 2], 2 + person // 2 * 4 if person < 160 else 900
        records = [(drug, 0), *[(drug, 150)] * (day > 150)]
        people.add(person, *records, observed=[(-400, day)], died=[day] * (day < 900))
    return people.add(900, (s.ALPHA, 0), (s.ALPHA, 150), died=[-20])


def test_immortal_time_is_refused_and_a_landmark_mends_it(database):
    exposures = {"alpha": {"cohort": requiring(window=[1, 180])}, "beta": {"concepts": s.BETA}}
    cdm, design = database(refillers()), {"exposures": exposures, "outcomes": {"death": DEATH}}
    with pytest.raises(od.ConceptError, match=r"immortal time.*start_day to 181"):
        first_row(cdm, **design)
    assert first_row(cdm, **design, follow_up={"start_day": 181})[0].estimate == pytest.approx(0)
    assert first_row(cdm, **design, follow_up={"allow_immortal_time": True})[0].ci_upper < 0


@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("least", [1, 2])
def test_immortal_time_in_a_stored_cohort(database, least):
    stored = (
        "CREATE TABLE cohort AS SELECT 1 AS cohort_definition_id, person_id AS subject_id, "
        "min(drug_exposure_start_date) AS cohort_start_date, cohort_start_date AS cohort_end_date "
        f"FROM drug_exposure WHERE drug_concept_id = {s.ALPHA} "
        f"GROUP BY 2 HAVING count(*) >= {least}"
    )
    alpha = {"cohort_table": {"table": "cohort", "id": 1}, "drugs": s.ALPHA}
    design = {"exposures": {"alpha": alpha, "beta": {"concepts": s.BETA}}, "outcomes": {"d": DEATH}}
    cdm = database(refillers(), stored)
    if least == 1:
        assert events(first_row(cdm, **design)[0]) == (80, 80)
    else:
        with pytest.raises(od.ConceptError, match="hardly anybody in this table dies or leaves"):
            first_row(cdm, **design)


def new_users(drug, other, **keys):
    rule = {"excludes": {"concepts": other, "window": [None, 0]}}
    return {"cohort": {"entry": {"concepts": drug, "first": True}, "inclusion": rule} | keys}


def last_days(cdm, exposures, **window):
    arms = s.arms_of(cdm, s.study(exposures=exposures, follow_up=window))
    return [s.day_of(day) for rows in arms.values() for day in rows.cohort_end_date]


def test_a_switch_that_the_other_cohort_would_not_admit(database):
    people = s.People().add(1, (s.ALPHA, 0), (s.BETA, 60)).add(2, (s.ALPHA, 0), (s.ALPHA, 60))
    people.add(3, (s.BETA, 0), (s.ALPHA_TABLET, 10))
    exposures = {"alpha": new_users(s.ALPHA, s.BETA), "beta": new_users(s.BETA, s.ALPHA)}
    assert last_days(database(people), exposures, censor_at_switch=True) == [59, 365, 9]


def test_a_drug_that_both_cohorts_have_is_no_switch(database):
    def added_to_gamma(drug):
        rule = {"requires": {"concepts": drug, "window": [0, 0]}}
        return {"cohort": {"entry": {"concepts": s.GAMMA, "first": True}, "inclusion": rule}}

    people = s.People().add(1, (s.GAMMA, 0), (s.ALPHA, 0), (s.GAMMA, 30), (s.BETA, 90))
    people.add(2, (s.GAMMA, 0), (s.BETA, 0), (s.GAMMA, 30))
    exposures = {"alpha": added_to_gamma(s.ALPHA), "beta": added_to_gamma(s.BETA)}
    assert last_days(database(people), exposures, censor_at_switch=True) == [89, 365]


def test_a_cohort_s_own_exit_gets_no_further_grace(database, tmp_path):
    people = s.People().add(1, (s.ALPHA, 0)).add(2, (s.BETA, 0, 50))
    people.add(3, (s.ALPHA, 0), observed=[(-400, 10)], died=[20])
    cdm, on_treatment = database(people), {"risk_window": "on_treatment"}
    alpha = new_users(s.ALPHA, s.BETA, exit={"days": 50})
    exposures = {"alpha": alpha, "beta": {"concepts": s.BETA}}
    assert last_days(cdm, exposures, **on_treatment) == [50, 20, 80]
    assert last_days(cdm, exposures, **on_treatment, grace_days=30) == [80, 20, 80]

    study = s.study(exposures=exposures, follow_up=on_treatment)
    od.pack_study(study, tmp_path / "packed.yaml")
    packed = od.load_study(tmp_path / "packed.yaml")
    assert packed == study and not packed.follow_up.extends_cohorts
    assert study != s.study(exposures=exposures, follow_up=on_treatment | {"grace_days": 30})
