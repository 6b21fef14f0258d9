"""Against published answers, and the output of OHDSI's own tools."""

import json

import numpy as np
import pytest
import support as s

import omop_dml as od
from omop_dml.study.selection import Selection


def key(shared, name):
    return json.loads((shared / "keys/statistics" / name).read_text())


def test_gibleed(shared):
    with od.connect(shared / "public/gibleed") as cdm:
        results = od.run_study(cdm, od.load_study(s.FIXTURES / "gibleed.yaml"))
    counts = ["target_subjects", "comparator_subjects", "target_outcomes", "comparator_outcomes"]
    assert results.estimates[counts].drop_duplicates().to_numpy().tolist() == [
        [1800, 830, 355, 124]
    ]
    assert (results.estimates.status == "ok").all()
    # The published adjusted hazard ratio is 1.13, and the crude odds ratio 1.40.
    ratios = results.estimates[results.estimates.estimand.str.endswith("log_or")]
    assert np.exp(ratios.estimate).between(0.9, 1.3).all()
    assert results.vocabulary_version == "v5.0 18-JAN-19"


def test_cohort_rules(shared, database):
    """CohortMethod's default keeps the same people; it differs only in their end dates."""
    rules, people = key(shared, "cohort_rules.json"), s.People()
    for p in rules["people"]:
        records = [
            ({"T": s.ALPHA, "C": s.BETA}[e["arm"]], s.day_of(e["start"])) for e in p["exposures"]
        ]
        period = s.day_of(p["observation_start"]), s.day_of(p["observation_end"])
        people.add(p["person"], *records, observed=[period])
    selection = Selection(database(people), s.study(population={"prior_observation_days": 365}))
    [arms], rows = selection.comparisons(), selection.users.rows
    found = zip(rows.person_id[arms.rows], arms.treatment, rows.index_date[arms.rows], strict=True)
    expected = rules["cohortmethod_output"]["keep first, truncate to second"]
    assert [(p, "CT"[int(t)], str(d)) for p, t, d in found] == [
        (row["person"], row["arm"], row["start"]) for row in expected
    ]


@pytest.mark.parametrize(
    ("case", "start", "horizon"), [("days_1_to_365", 1, 365), ("defaults", 0, 400)]
)
def test_risk_windows(shared, database, case, start, horizon):
    windows, people = key(shared, "risk_windows.json"), s.People()
    for p in windows["people"]:
        bleeds = [
            (s.BLEED, o["daysToEvent"]) for o in windows["outcomes"] if o["rowId"] == p["rowId"]
        ]
        drug = s.ALPHA if p["treatment"] else s.BETA
        people.add(p["rowId"], (drug, 0), *bleeds, observed=[(-1000, p["daysToObsEnd"])])
    study = s.study(follow_up={"start_day": start, "horizon_days": horizon})
    selection = Selection(database(people), study)
    [arms] = selection.comparisons()
    followed = selection.followed(arms, "bleed")
    table = np.column_stack(
        [selection.users.rows.person_id, followed.event, followed.day - start + 1]
    )
    found = {row: rest for row, *rest in table[followed.at_risk].tolist()}
    population = windows["expected"][case]["population"]
    expected = {p["rowId"]: [p["outcomeCount"] > 0, p["survivalTime"]] for p in population}
    if case == "defaults":  # CohortMethod stops with the drug, on day 90; we follow on
        expected[8] = [True, 201]
    assert found == expected
