"""What is particular to Spark. CI runs this file, and `pytest -m spark` the shared suite too."""

import socket
from pathlib import Path

import pandas as pd
import pytest
import support as s

import omop_dml as od

pytestmark = pytest.mark.spark


def test_a_whole_study_over_spark_connect_equals_duckdbs(spark, cli):
    tables, study = od.make_hospital(1500, seed=3).tables, od.load_study(s.EXAMPLE_STUDY)
    value = {"systolic": {"concepts": [3004249], "value": {"unit": 8876}}}
    study = study.model_copy(update={"outcomes": study.outcomes | value})
    Path("study.json").write_text(study.model_dump_json())
    address = "--db", spark.url, "--cdm-schema", spark.load(tables)
    assert cli("run", "study.json", *address, "--out", "results")[0] == 0
    found, expected = od.load_results("results"), s.results_of(tables, study)
    for table in "estimates", "attrition", "balance":
        pd.testing.assert_frame_equal(
            getattr(found, table), getattr(expected, table), check_exact=True
        )
    assert (found.estimates.status == "ok").sum() > 50


def test_a_live_session_is_left_as_it_was(spark):
    people = (
        s.People().add(2**53 + 1, (s.ALPHA, 0), (s.COUGH, -2), (s.COUGH, -1)).add(-7, (s.ALPHA, 0))
    )
    tables = people.tables
    vocabulary = spark.load({name: tables.pop(name) for name in s.VOCABULARY})
    schema = spark.load(tables).replace("spark_catalog", "`spark_catalog`")
    twice = {"concepts": s.COUGH, "at_least": 2, "window": {"start": -5, "end": 0}}
    definition = od.CohortDefinition(entry={"concepts": s.ALPHA}, inclusion={"requires": twice})
    with od.connect(spark.session, schema, vocabulary) as cdm:
        cohort = od.build_cohort(cdm, definition)
        assert s.COUGH in od.build_covariates(cdm, cohort).covariates.concept_id.tolist()
        assert od.find_concepts(cdm, "${env:HOME} '").empty
    assert cohort.subject_id.tolist() == [2**53 + 1]
    assert not [table for table in spark.session.catalog.listTables() if table.isTemporary]


def test_bad_text_is_refused_even_where_spark_would_make_it_null(spark):
    schema = spark.load(s.People().add(1, (s.ALPHA, 0)).tables)
    spark.session.sql(f"DROP TABLE {schema}.death")
    spark.session.sql(
        f"CREATE VIEW {schema}.death AS SELECT 1 AS person_id, '01/02/03' AS death_date"
    )
    lenient = spark.session.newSession()
    lenient.conf.set("spark.sql.ansi.enabled", "false")
    with (
        od.connect(lenient, schema) as cdm,
        pytest.raises(od.DatabaseError, match=r"^DEATH\.death_date"),
    ):
        od.run_study(cdm, s.study())


def test_addresses_that_do_not_work(spark, cli):
    databricks = "token=sesame;x-databricks-cluster-id=0-a"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for options, message in [
            ([f"sc://127.0.0.1:{closed.getsockname()[1]}/;{databricks}"], "Connection refused"),
            (["sc://127.0.0.1/token=sesame"], "malformed"),
            ([spark.url, "--cdm-schema", "nowhere.cdm"], "No CDM table can be read"),
        ]:
            result = cli("concepts", "x", "--db", *options)
            s.assert_refused(result, message)
            assert "sesame" not in result[2]
    s.assert_refused(cli("synth", "--persons", 5, "--db", spark.url), "Spark is only read")
