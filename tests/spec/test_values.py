"""An outcome that is a measurement's value."""

import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import expit
from support import ALPHA, BETA, BLOOD_TEST

import omop_dml as od

MG_DL, G_L = 71, 72


def measure(people, person, day, value, unit=MG_DL):
    people.rows["measurement"].append(
        {
            "person_id": person,
            "measurement_concept_id": BLOOD_TEST,
            "measurement_date": s.DAY_0 + day,
            "value_as_number": value,
            "unit_concept_id": unit,
        }
    )


def study(methods=("crude",), **value):
    outcome = {"concepts": [BLOOD_TEST], "value": {"unit": MG_DL} | value}
    return s.study(outcomes={"level": outcome}, methods=methods)


def measured(n=100):
    people = s.People()
    for person in range(n):
        people.add(person, (ALPHA if person % 2 else BETA, 0))
        measure(people, person, 100, 90.0 + person % 20)
    return people


def test_which_value_counts(database):
    records = [
        [(-30, 1), (0, 2), (30, 3), (200, 4), (201, 5)],  # the last of each period
        [(29, 1)],  # before the window
        [(50, 1), (50, 1), (50, 4)],  # a repeated row counts once
        [(50, 1), (60, 0.5, G_L)],  # converted
        [(50, 1), (60, 9999), (70, None), (80, np.inf)],  # none hides the usable one
        [(50, 1), (60, 7, 0)],  # a unit that is left out
        [(50, 1), (150, 2)],  # leaves on day 100
        [(50, 1), (150, 2)],  # dies on day 100
    ]
    people = s.People()
    for person, own in enumerate(records):
        ends = {6: {"observed": [(-400, 100)]}, 7: {"died": [100]}}.get(person, {})
        people.add(person, (ALPHA, 0), **ends)
        for record in own:
            measure(people, person, *record)
    wanted = study(from_day=30, to_day=200, max=500, other_units={G_L: 100, 0: None})
    population, _, notes = s.population_of(database(people), wanted)
    values = population.values("level")
    np.testing.assert_array_equal(values.outcome, [4, np.nan, 2.5, 50, 1, 1, 1, 1])
    np.testing.assert_array_equal(values.baseline, [2, *[np.nan] * 7])
    assert values.unit == "mg/dL"
    assert any("1 persons had a value out of range" in note for note in notes)


def test_a_few_stray_units_are_left_out_and_many_stop_the_run(database):
    people = measured()
    measure(people, 1, 200, 0.9, G_L)
    results = od.run_study(database(people), study())
    assert results.estimates.estimate.item() == pytest.approx(1)
    assert any("1 in 72 (g/L). Those values were not used" in note for note in results.notes)
    for person in range(10):
        measure(people, person, 200, 0.9, None)
    with pytest.raises(od.DataError, match=r"10 in 0 \(no unit\), 1 in 72 \(g/L\)\. Correct"):
        od.run_study(database(people), study())


def test_input_to_mend(database):
    people = measured()
    measure(people, 1, 200, 9999)
    cdm = database(people)
    with pytest.raises(od.DataError, match=r"may be placeholders. Set value.max"):
        od.run_study(cdm, study())
    with pytest.raises(od.ConceptError, match="is not a unit"):
        od.run_study(cdm, study(unit=s.RASH))
    with pytest.raises(od.ConceptError, match="Condition"):
        od.run_study(cdm, s.study(outcomes={"a": {"concepts": s.RASH, "value": {"unit": MG_DL}}}))
    with pytest.raises(od.ConceptError, match="Measurement"):
        od.run_study(cdm, s.study(outcomes={"a": {"concepts": BLOOD_TEST}}))


def test_rows_without_an_estimate(database):
    estimates = od.run_study(database(measured(18)), study(["aipw", "hd_dml"])).estimates
    assert set(estimates.status) == {"too_few_values"}
    estimates = od.run_study(database(measured()), study(["aipw", "hd_dml"])).estimates
    assert estimates.status.tolist() == ["ok", "not_applicable"]
    estimates = od.run_study(database(measured()), study(from_day=101)).estimates
    assert "only 0.0% of the comparator arm have a value" in estimates.detail.item()


def test_missing_values_are_weighted_for(database):
    """Alpha adds 10, and only for smokers. Smokers on alpha are seldom measured again."""
    rng, people, effects = np.random.default_rng(0), s.People(), []
    for person in range(4000):
        smoker, baseline = rng.random() < 0.5, rng.normal(100, 10)
        treated = rng.random() < expit((baseline - 100) / 15)
        people.add(person, (ALPHA if treated else BETA, 0), *[(s.SMOKER, -9)] * smoker)
        measure(people, person, -5, baseline)
        if rng.random() < (0.25 if smoker and treated else 0.9):
            measure(people, person, 90, baseline + 10 * smoker * treated + rng.normal(0, 3))
        effects.append(10 * smoker)
    methods = ["offset_dml", "aipw", "tmle", "interactive", "iptw", "crude"]
    rows = od.run_study(database(people), study(methods)).estimates.set_index("method")
    assert rows.index[0] == "partially_linear"
    assert set(zip(rows.estimand, rows.unit, strict=True)) == {("mean_difference", "mg/dL")}
    z = (rows.estimate - np.mean(effects)) / rows.se
    assert (z.drop("crude").abs() < 2.5).all(), z
    assert z["crude"] > 5
    assert rows.se["aipw"] < 0.25  # ignoring who is measured would give about 2.2, and not 5
    pd.testing.assert_series_equal(
        rows.target_subjects - rows.target_outcomes, rows.target_censored, check_names=False
    )
