"""What `omop-dml sql` prints, against what a run sends."""

import re
from contextlib import nullcontext

import duckdb
import pandas as pd
import psycopg
import pytest
import sqlparse
import support as s

import omop_dml as od
from omop_dml.cdm.tables import TABLES, VOCABULARY_TABLES
from omop_dml.check.sql_preview import preview_sql
from omop_dml.queries.purposes import purpose_of

NEVER = s.day_of("9999-12-31")
DIALECTS = {"duckdb": "duckdb", "postgres": "postgresql", "spark": "spark"}
MG_PER_DL = 71
WIDE_STUDY = s.study(
    indication={"concepts": s.COUGH},
    exposures={
        "alpha": {"codes": "SNOMED:387381009"},
        "beta": {"concepts": s.BETA},
        "gamma": {"cohort": {"entry": {"concepts": s.GAMMA}, "exit": {"days": 90}}},
    },
    reference=None,
    comparisons=[
        {"target": "alpha", "comparator": "beta", "nesting": {"concepts": s.SMOKER}},
        {"target": "gamma", "comparator": "beta", "population": {"in_both_arms": "keep_all"}},
    ],
    outcomes={
        "bleed": {"concepts": 29},
        "level": {"concepts": s.BLOOD_TEST, "value": {"unit": MG_PER_DL}},
    },
    negative_controls=[s.RASH],
    subgroups={"splinted": {"history": {"concepts": s.SPLINT}}, "asian": {"race": "asian"}},
    analyses={
        "one year": {},
        "on treatment": {"follow_up": {"risk_window": "on_treatment", "horizon_days": None}},
        "theirs": {"covariates": {"feature_extraction": s.FEATURE_EXTRACTION}},
    },
)


def hospital(last_day=1000, also=()):
    """It has every table that a study may read."""
    people = s.trial(300, drugs=(s.ALPHA, s.BETA, s.GAMMA))
    people.rows["observation_period"][0]["observation_period_end_date"] = s.DAY_0 + last_day
    measured = {"measurement_concept_id": s.BLOOD_TEST, "unit_concept_id": MG_PER_DL}
    people.row("measurement", 0, measurement_date=5, value_as_number=1.0, **measured)
    for table, values in also:
        people.row(table, 0, **values)
    clinical = TABLES.keys() - {*VOCABULARY_TABLES, "provider", "care_site"}
    empty = dict.fromkeys(sorted(clinical), pd.DataFrame({"person_id": []}))
    return empty | {"cdm_source": pd.DataFrame({"cdm_source_name": []})} | people.tables


ERAS = [
    (
        "drug_era",
        {"drug_concept_id": s.BYSTANDER, "drug_era_start_date": -9, "drug_era_end_date": 0},
    ),
    (
        "condition_era",
        {
            "condition_concept_id": s.COUGH,
            "condition_era_start_date": -9,
            "condition_era_end_date": 0,
        },
    ),
]
HOSPITALS = {"plain": {}, "with eras": {"also": ERAS}, "never ends": {"last_day": NEVER}}


def tables_in(statement):
    """Where a run has a concept set's ids, the printed statement has the vocabulary."""
    named = re.findall(r'(?:FROM|JOIN|,)\s+(?:[\w"]+\.)?"?(\w+)"?\s+AS\b', statement)
    return set(named) & set(TABLES) - set(VOCABULARY_TABLES)


@pytest.mark.parametrize("kind", HOSPITALS)
def test_every_query_of_a_run_is_listed(database, engine, monkeypatch, kind):
    cdm = database(hospital(**HOSPITALS[kind]))
    calls = [s.spy(monkeypatch, cdm, name) for name in ("fetch", "fetch_rows", "fetch_integers")]
    od.extract_study(cdm, WIDE_STUDY)
    sent = {purpose_of(query) for own in calls for (query,) in own}
    listed = " ".join(preview_sql(WIDE_STUDY, DIALECTS[engine]).replace("\n-- ", " ").split())
    assert len(sent) > 12
    assert [purpose for purpose in sent if " ".join(purpose.split()) not in listed] == []


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("kind", "indexed"), [("plain", True), ("with eras", False), ("never ends", False)]
)
def test_nothing_else_reaches_the_server(postgres, monkeypatch, kind, indexed):
    """Seen at the driver. Each statement gives the columns of a listed one, from no other table."""
    schema = postgres.load(hospital(**HOSPITALS[kind]))
    if not indexed:
        indexes = f"SELECT indexname FROM pg_indexes WHERE schemaname = '{schema}'"
        names = [f'{schema}."{name}"' for (name,) in postgres.execute(indexes)]
        postgres.execute(f"DROP INDEX {', '.join(names)}")
    seen, execute = [], psycopg.Cursor.execute

    def recorded(cursor, statement, *arguments, **options):
        execute(cursor, statement, *arguments, **options)
        seen.append((statement, [column.name for column in cursor.description or ()]))
        return cursor

    monkeypatch.setattr(psycopg.Cursor, "execute", recorded)
    with od.connect(postgres.reader, schema) as cdm:
        od.run_study(cdm, WIDE_STUDY)
    sent, seen = seen, []
    preview = preview_sql(WIDE_STUDY, "postgresql", schema)
    with psycopg.connect(postgres.reader) as connection:
        for statement in sqlparse.split(preview):
            connection.execute(statement)

    for statement, columns in sent:
        if not columns:
            assert statement.partition(" '")[0] in preview.replace("\n-- ", " ")
            continue
        alike = [tables_in(listed) for listed, own in seen if own == columns]
        assert any(tables_in(statement) <= tables for tables in alike), statement
    read = set().union(*(tables_in(statement) for statement, _ in sent))
    assert {"person", "measurement"} < read
    assert ("cdm_source" in read) == (kind == "never ends")


@pytest.mark.parametrize("dialect", DIALECTS.values())
def test_the_sql_folder_is_current(dialect):
    """To refresh: omop-dml sql src/omop_dml/synth/study.yaml --dialect NAME > sql/NAME.sql"""
    expected = preview_sql(od.load_study(s.DEMO_STUDY), dialect)
    assert (s.ROOT / f"sql/{dialect}.sql").read_text() == expected


def test_the_sql_for_review_runs_and_finds_the_same_people(engine, request, tmp_path):
    exposures = {
        "a\n; DROP TABLE person": {"codes": "SNOMED:387381009"},
        "beta": {"concepts": s.BETA, "codes": "X:o'\\%${env:HOME}"},
    }
    study = s.study(
        name="*/ x\rDROP TABLE person;", exposures=exposures, indication={"concepts": s.COUGH}
    )
    if engine == "postgres":
        server = request.getfixturevalue("postgres")
        address, connection = (
            (server.reader, server.load(hospital())),
            psycopg.connect(server.reader),
        )
    elif engine == "spark":
        server = request.getfixturevalue("spark")
        address, connection = (server.session, server.load(hospital())), nullcontext()
    else:
        address = tmp_path / "review.duckdb", "cdm"
        od.write_cdm(address[0], hospital(), "cdm")
        connection = duckdb.connect(address[0], read_only=True)
    with connection:
        answers = {
            text: server.session.sql(text).collect()
            if engine == "spark"
            else connection.execute(text).fetchall()
            for text in sqlparse.split(preview_sql(study, DIALECTS[engine], address[1]))
        }
    reviewed = next(rows for text, rows in answers.items() if "year_of_birth" in text)
    with od.connect(*address) as cdm:
        arms = s.arms_of(cdm, s.study())
    ran = [(person, k) for k, rows in enumerate(arms.values()) for person in rows.subject_id]
    assert sorted(row[:2] for row in reviewed) == sorted(ran)
    assert len(reviewed) > 200
