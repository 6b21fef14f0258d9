import logging

import duckdb
import pandas as pd
import pytest
import support as s
from support import ALPHA, BLEED, RASH

import omop_dml as od


def rows(cdm, **definition):
    cohort = od.build_cohort(cdm, od.CohortDefinition(**definition))
    return [(p, s.day_of(a), s.day_of(b)) for p, a, b in cohort.itertuples(index=False)]


def test_entry_exit_and_collapse(database):
    records = (ALPHA, -200), (ALPHA, 0, 10), (ALPHA, 10, 20), (ALPHA, 21, 30), (ALPHA, 90, 150)
    cdm, entry = database(s.People().add(1, *records, observed=[(-100, 100)])), {"concepts": ALPHA}
    while_on = {"days": 0, "anchor": "end"}
    assert rows(cdm, entry=entry) == [(1, 0, 100)]
    assert rows(cdm, entry=entry, exit=while_on) == [(1, 0, 20), (1, 21, 30), (1, 90, 100)]
    assert rows(cdm, entry=entry, exit=while_on, collapse_days=1) == [(1, 0, 30), (1, 90, 100)]
    assert rows(cdm, entry=entry, exit={"days": 3}, limit="last") == [(1, 90, 93)]
    assert rows(cdm, entry=entry, prior_observation_days=101, entry_limit="first") == [(1, 10, 100)]
    assert rows(cdm, entry=entry, post_observation_days=11, entry_limit="last") == [(1, 21, 100)]
    assert rows(cdm, entry=entry | {"first": True}) == []  # the first ever was not observed


def test_inclusion(database):
    people = s.People()
    people.add(1, (ALPHA, 0), (BLEED, -30), (BLEED, 0), born=1997)
    people.add(2, (ALPHA, 0), (BLEED, -31), (RASH, 5), born=1998)
    people.add(3, (ALPHA, 0), (BLEED, -1001), born=None)
    cdm = database(people)

    def who(**group):
        return [row[0] for row in rows(cdm, entry={"concepts": ALPHA}, inclusion=group)]

    recent, rash = {"concepts": BLEED, "window": {"start": -30, "end": 0}}, {"concepts": RASH}
    assert who(records=recent) == who(records=recent | {"at_least": 2}) == [1]
    assert who(records=recent | {"at_most": 0}) == [2, 3]
    assert who(records={"concepts": BLEED}) == [1, 2]
    assert who(records={"concepts": BLEED, "window": {"outside_observation": True}}) == [1, 2, 3]
    assert who(records=[recent, rash]) == []
    assert who(records=[recent, rash], at_least=1) == [1, 2]
    assert who(groups={"records": [recent, rash], "at_most": 0}) == [3]
    assert who(records={"concepts": BLEED, "having": {"records": rash}}) == [2]
    assert (who(min_age=18), who(max_age=17), who()) == ([1], [2], [1, 2, 3])


def test_requires_and_excludes(database):
    people = s.People().add(1, (ALPHA, 0), (BLEED, -9)).add(2, (ALPHA, 0), (RASH, -9), (RASH, -8))
    cdm, users = (
        database(people.add(3, (ALPHA, 0), (RASH, -9))),
        od.CohortDefinition(entry={"concepts": ALPHA}),
    )
    spared = users.excludes("No bleed", concepts=[BLEED], window=(-365, 0))
    twice = spared.requires(concepts=[RASH], window=(None, -1), at_least=2)
    once = users.excludes(concepts=[RASH], at_least=2)
    found = [
        rows.subject_id.tolist() for rows in od.build_cohorts(cdm, [users, spared, twice, once])
    ]
    assert found == [[1, 2, 3], [2, 3], [2], [1, 3]]
    assert od.count_inclusion(cdm, twice).to_numpy().tolist() == [
        [0, "No bleed", 2, 0, 3, 1],
        [1, "Rule 2", 1, 1, 3, 1],
    ]
    assert "1. No bleed: no record of [22 with descendants], starting from 365 days before" in str(
        twice
    )


def test_an_era_and_censoring(database):
    records = (ALPHA, 0, 30), (s.ALPHA_TABLET, 60, 90), (ALPHA, 121, 150)
    cdm = database(s.People().add(1, *records).add(2, *records, (BLEED, 70)))
    settings = {"entry": {"concepts": ALPHA, "first": True}, "censoring": {"concepts": BLEED}}
    era = {"era": {"concepts": ALPHA}, "gap_days": 30}
    assert rows(cdm, **settings, exit=era) == [(1, 0, 90), (2, 0, 70)]
    assert rows(cdm, **settings, exit=era | {"days": 1}) == [(1, 0, 151), (2, 0, 70)]
    assert rows(cdm, **settings, exit=era | {"days_supply": 5}) == [(1, 0, 5), (2, 0, 5)]


@pytest.mark.parametrize("limit", ["entry_limit", "qualifying_limit", "limit"])
@pytest.mark.parametrize("which", ["first", "last"])
def test_on_one_day_the_lowest_row_id_wins_and_then_the_first_end(database, limit, which):
    people = s.People().add(1).add(2)
    for person, row_id, end in (1, 5, 10), (1, 4, 30), (1, 6, 20), (2, 7, 9), (2, 7, 8):
        dates = {"drug_exposure_start_date": 0, "drug_exposure_end_date": end}
        people.row("drug_exposure", person, drug_exposure_id=row_id, drug_concept_id=ALPHA, **dates)
    settings = {"entry": {"concepts": ALPHA}, "exit": {"days": 0, "anchor": "end"}, limit: which}
    assert rows(database(people), **settings) == [(1, 0, 30), (2, 0, 8)]


def test_overlapping_periods_and_repeated_persons_count_nothing_twice(database):
    people = s.People().add(1, (ALPHA, 0), (BLEED, -5), (RASH, -5), observed=[(-50, 9), (-40, 9)])
    cdm = database(people.add(1, observed=[]))
    bleed = {
        "concepts": BLEED,
        "where": {"age": {"min": 18}},
        "having": {"requires": {"concepts": RASH}},
    }
    for at_least, expected in (1, [(1, 0, 9)]), (2, []):
        rule = {"requires": bleed | {"at_least": at_least}}
        assert rows(cdm, entry={"concepts": ALPHA}, inclusion=rule) == expected


def test_a_missing_value_passes_no_filter_and_text_stays_text(database):
    people, hostile = s.People(), "x'); -- \\ 100%s :a $1 !"
    for person, text in enumerate([None, "plain", hostile]):
        people.add(person).row(
            "observation",
            person,
            observation_concept_id=s.SMOKER,
            observation_date=0,
            value_as_string=text,
        )
    cdm = database(people)

    def who(test):
        entry = {"concepts": s.SMOKER, "domain": "Observation", "where": {"value_text": test}}
        return [row[0] for row in rows(cdm, entry=entry)]

    assert (who({"like": hostile}), who({"like": hostile, "negated": True})) == ([2], [1])
    assert (who({"like": "pl_i%"}), who({"like": "PLAIN"})) == ([1], [])
    assert (who(True), who(False)) == ([1, 2], [0])


def test_a_visit_without_an_end_gives_no_row_that_needs_one(database):
    people = s.People().add(1).add(2)
    people.row("visit_occurrence", 1, visit_start_date=0, visit_end_date=3)
    people.row("visit_occurrence", 2, visit_start_date=0)
    entry = {"domain": "Visit", "all_concepts": True}
    assert rows(database(people), entry=entry, exit={"days": 0, "anchor": "end"}) == [(1, 0, 3)]


def test_linked_tables(database, caplog):
    people = (
        s.People()
        .add(1)
        .add(2)
        .row("visit_occurrence", 1, visit_occurrence_id=5, visit_concept_id=9)
    )
    for person, visit in (1, {"visit_occurrence_id": 5}), (2, {}):
        people.row(
            "condition_occurrence",
            person,
            condition_concept_id=RASH,
            condition_start_date=0,
            **visit,
        )
    cdm, entry = database(people), {"concepts": RASH, "domain": "Condition"}
    for where, expected in (
        ({"visit": True}, [1]),
        ({"visit": False}, [2]),
        ({"specialty": True}, []),
    ):
        assert [row[0] for row in rows(cdm, entry=entry | {"where": where})] == expected
    assert "PROVIDER is empty or missing" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exit": {"era": {"concepts": BLEED, "domain": "Condition"}}}, "an era is of drug"),
        ({"exit": {"gap_days": 3}}, "give days, or an era"),
        ({"inclusion": {"requires": {"concepts": BLEED}, "at_least": 2}}, "move them inside"),
        ({"entry": {"source_set": "a", "domain": "Drug", "exclude": 1}}, "go with concepts"),
        ({"entry": {"set": "a", "domain": "Drug"}}, "concept_sets has no 'a'"),
        ({"entry": {"domain": "Drug"}}, "no concept is listed"),
        ({"entry": {"concepts": 1, "where": {"value": {"min": 1}}}}, "needs a domain"),
        ({"entry": {"concepts": 1, "domain": "Drug", "where": {"value": {}}}}, "have no value"),
        ({"entry": {"concepts": 1, "where": {"start_date": {"min": 20200101}}}}, "dates like"),
    ],
)
def test_slips_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        od.CohortDefinition(**{"entry": {"concepts": ALPHA}} | keys)


def test_missing_tables(database, caplog):
    cdm, eras = database(s.People().add(1, (ALPHA, 0))), {"concepts": ALPHA, "domain": "DrugEra"}
    with caplog.at_level(logging.WARNING):
        assert rows(cdm, entry=[{"concepts": ALPHA}, eras]) == [(1, 0, 1000)]
    assert "DRUG_ERA is empty or missing, so nothing matches there" in caplog.text
    with pytest.raises(od.DatabaseError, match="DRUG_ERA is needed"):
        rows(cdm, entry=eras)


def test_the_largest_definitions_that_are_allowed(database):
    cdm, entry = database(s.People().add(1, (ALPHA, 0), (RASH, 0))), {"concepts": ALPHA}
    wide = [{"requires": {"concepts": RASH, "window": [-k, 0]}} for k in range(120)]
    assert rows(cdm, entry=entry, inclusion=wide) == [(1, 0, 1000)]
    with pytest.raises(ValueError, match="over 500 criteria"):
        od.CohortDefinition(entry=entry, inclusion=wide * 3)
    for _ in range(10):
        entry = {"concepts": ALPHA, "first": True, "having": {"requires": entry | {"at_most": 5}}}
    assert rows(cdm, entry=entry) == [(1, 0, 1000)]
    with pytest.raises(ValueError, match="within one another over 10"):
        od.CohortDefinition(entry={"concepts": ALPHA, "having": {"requires": entry}})


def test_a_cohort_table(writable_engine, request, tmp_path):
    tables = s.People().add(1).tables
    made = """CREATE SCHEMA "My Results"; CREATE TABLE "My Results"."Our Cohorts" AS SELECT * FROM
        (VALUES (7, 9007199254740993, DATE '2020-01-02', DATE '2020-01-03'),
            (8, 1, DATE '2020-01-01', NULL))
        t (cohort_definition_id, "SUBJECT_ID", cohort_start_date, cohort_end_date)"""
    if writable_engine == "postgres":
        server = request.getfixturevalue("postgres")
        server.execute(made)
        address = server.reader, server.load(tables)
    else:
        address = [tmp_path / "cdm.duckdb"]
        od.write_cdm(*address, tables)
        with duckdb.connect(*address) as connection:
            connection.execute(made)
    with od.connect(*address) as cdm:
        found = od.build_cohort(cdm, od.CohortTable(table="my results.our cohorts", id=7))
        assert found.iloc[0].tolist() == [2**53 + 1, *pd.to_datetime(["2020-01-02", "2020-01-03"])]
        with pytest.raises(od.DatabaseError, match="no row with the cohort_definition_id 9"):
            od.build_cohort(cdm, od.CohortTable(table="My Results.Our Cohorts", id=9))
        with pytest.raises(od.DatabaseError, match=r"Did you mean My Results\.Our Cohorts"):
            od.build_cohort(cdm, od.CohortTable(table="Our Cohorts", id=7))
