import numpy as np
import pydantic
import pytest
import support as s

import omop_dml as od
from omop_dml.check.sql_preview import preview_sql

ON_TREATMENT = {"risk_window": "on_treatment"}


def last_days(cdm, window, **changes):
    study = s.study(follow_up=window, **changes)
    population, _, notes = s.population_of(cdm, study)
    return population.last_day(study.follow_up, None).tolist(), notes


def prescribe(people, person, drug, start, end=None, supply=None):
    dates = {"drug_exposure_start_date": start}
    dates |= {} if end is None else {"drug_exposure_end_date": end}
    people.row("drug_exposure", person, drug_concept_id=drug, days_supply=supply, **dates)


@pytest.mark.parametrize("seed", range(3))
def test_against_a_calendar(database, seed):
    rng, people, expected = np.random.default_rng(seed), s.People(), []
    gap, grace, switch = [(0, 0, True), (20, 7, True), (10, 40, False)][seed]
    for person in range(80):
        own, other = rng.permutation([s.ALPHA, s.BETA]).tolist()
        observed, covered = int(rng.integers(50, 300)), set()
        people.add(person, observed=[(-400, observed)])
        for start in [0, *rng.integers(0, 150, rng.integers(0, 9)).tolist()]:
            end = rng.choice([None, start - 3, start, start + 9, start + 29])
            supply = rng.choice([None, -5, 0, 14])
            prescribe(people, person, own, start, end, supply)
            if end is None or end < start:
                end = start + 13 if supply == 14 else start
            covered.update(range(start, end + 1))
        stop = min(d for d in covered if not covered & set(range(d + 1, d + gap + 2)))
        expected.append(min(stop + grace, observed))
        if rng.random() < 0.4:
            prescribe(people, person, other, day := int(rng.integers(1, 200)))
            expected[-1] = min(expected[-1], day - 1 if switch else np.inf)
    window = ON_TREATMENT | {"gap_days": gap, "grace_days": grace, "censor_at_switch": switch}
    assert last_days(database(people), window)[0] == expected


def test_records_without_a_usable_end_are_counted(database):
    people = s.People().add(1).add(2, (s.BETA, 0, 9))
    for record in (0, 29, 99), (30, None, 30), (60, None, None), (70, 5, 10), (500, 5, 0):
        prescribe(people, 1, s.ALPHA_TABLET, *record)
    days, notes = last_days(database(people), ON_TREATMENT)
    assert days == [79 + 30, 9 + 30]
    [note] = [note for note in notes if "records" in note]
    assert note == (
        "exposures.alpha: of its new users' 5 records, 2 have no end and 2 end before they start. "
        "Of those, 2 were taken to last for their days_supply, and 2 for one day."
    )


def test_intention_to_treat_may_still_end_at_a_switch(database):
    cdm = database(s.People().add(1, (s.ALPHA, 0), (s.BETA, 50)).add(2, (s.BETA, 0)))
    assert last_days(cdm, {})[0] == [1000, 1000]
    assert last_days(cdm, {"censor_at_switch": True})[0] == [49, 1000]


def test_a_cohorts_rows_are_its_treatment(database):
    people = s.People().add(1, (s.ALPHA, 0, 5), (s.ALPHA, 120), (s.ALPHA, 400))
    cohort = {"entry": {"concepts": [s.ALPHA]}, "entry_limit": "all", "limit": "all"}
    cohort["exit"] = {"days": 100}
    exposures = {"alpha": {"cohort": cohort}, "beta": {"concepts": [s.BETA]}}
    cdm = database(people.add(2, (s.BETA, 0, 9)))
    assert last_days(cdm, ON_TREATMENT, exposures=exposures)[0] == [100, 9 + 30]
    graced = ON_TREATMENT | {"grace_days": 30}
    assert last_days(cdm, graced, exposures=exposures)[0] == [220 + 30, 9 + 30]


def test_a_cohort_without_an_exit_has_no_end_of_treatment():
    exposures = {
        "alpha": {"cohort": {"entry": {"concepts": s.ALPHA}}},
        "beta": {"concepts": s.BETA},
    }
    with pytest.raises(pydantic.ValidationError, match="give it an exit"):
        s.study(exposures=exposures, follow_up=ON_TREATMENT)


def test_a_gap_needs_a_treatment():
    with pytest.raises(pydantic.ValidationError, match="Add risk_window: on_treatment"):
        od.FollowUp(grace_days=30)


def test_the_statement_is_there_for_review():
    assert "days_supply" in preview_sql(s.study(follow_up=ON_TREATMENT), "postgresql")


@pytest.mark.parametrize("horizon", [365, None])
def test_the_suggested_horizon_works(database, horizon):
    people = s.trial(also=lambda drug, rng: [(drug, 0, int(rng.integers(60, 200)))])
    cdm, methods = database(people), ["offset_dml", "crude", "hazard_dml", "cox_iptw"]

    def run(days):
        study = s.study(methods=methods, follow_up=ON_TREATMENT | {"horizon_days": days})
        return od.run_study(cdm, study).estimates.drop_duplicates("method")

    rows = run(horizon)
    assert rows.status.tolist() == ["horizon_not_reached"] * 2 + ["ok"] * 2
    suggested = int(rows.detail.iloc[0].split("horizon_days to ")[1].split(",")[0])
    assert 140 < suggested < 180
    assert set(run(suggested).status) == {"ok"}


def test_data_that_end_while_a_new_drug_is_taking_off(tmp_path):
    """The last year's starters can have an event, but none is known to have had none."""
    rng, people = np.random.default_rng(0), s.People()
    for person in range(6000):
        drug = rng.choice([s.ALPHA, s.BETA])
        start = int(1200 * rng.random() ** (0.4 if drug == s.ALPHA else 1))
        bleeds = [(s.BLEED, start + int(rng.integers(1, 366)))] * (rng.random() < 0.2)
        people.add(person, (drug, start), *bleeds, observed=[(-400, 1200)])
    od.write_cdm(tmp_path / "cdm.duckdb", people.tables)
    with od.connect(tmp_path / "cdm.duckdb") as cdm:
        rows = od.run_study(cdm, s.study(methods=["offset_dml", "aipw", "iptw"])).estimates
    assert (rows.estimate.abs() < 2.5 * rows.se).all()
    assert rows[["target_risk", "comparator_risk"]].stack().dropna().between(0.17, 0.23).all()
    assert rows.detail.str.contains("could hardly reach the horizon").all()
    assert set(rows.population) == {"everyone, followable"}
    assert set(rows.target_subjects + rows.comparator_subjects) == {6000}
