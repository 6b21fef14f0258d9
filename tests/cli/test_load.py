"""Folders of files: `load`, and the same folders as `--db`."""

import stat
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pytest
import support as s

import omop_dml as od

ATHENA = (
    "concept_id\tconcept_name\tdomain_id\tvocabulary_id\tconcept_class_id\tstandard_concept\t"
    "concept_code\tvalid_start_date\tvalid_end_date\tinvalid_reason\n"
)
NAMES = ['"Splint', "NA", '3" nail', "null", "it's, é", 'last"']


def athena(folder, extra=""):
    lines = (
        f"{k}\t{name}\tDevice\tSNOMED\tObject\tS\t00{k}\t19700101\t20991231\t{chr(13) * (k > 4)}\n"
        for k, name in enumerate(NAMES, 1)
    )
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "CONCEPT.csv").write_bytes((ATHENA + "".join(lines) + extra).encode())
    Path(folder, "CONCEPT_CPT4.csv").write_text(
        ATHENA + "99\t\tX\tCPT4\tX\tS\t1\t19700101\t20991231\t\n"
    )
    Path(folder, "CONCEPT_CLASS.csv").write_text(
        "concept_class_id\tconcept_class_name\nObject\tNA\n"
    )


@pytest.fixture
def target(writable_engine, request):
    """The options that name a new database, and a function that queries it."""
    if writable_engine == "duckdb":

        def ask(statement):
            with duckdb.connect("new.duckdb", read_only=True) as connection:
                return connection.execute(statement.format("main")).fetchall()

        return ["--db", "new.duckdb"], ask
    server = request.getfixturevalue("postgres")
    schema = next(server.schemas)
    return ["--db", server.owner, "--cdm-schema", schema], lambda text: server.execute(
        text.format(schema)
    )


def test_athenas_files(cli, target):
    options, ask = target
    athena("athena")
    code, out, _ = cli("load", "athena", *options)
    assert (code, "Loaded 7 rows into 2 tables" in out) == (0, True)
    rows = ask(
        "SELECT concept_name, concept_code, valid_end_date::text, invalid_reason FROM {}.concept"
    )
    assert rows == [(name, f"00{k}", "2099-12-31", None) for k, name in enumerate(NAMES, 1)]
    assert ask("SELECT * FROM {}.concept_class") == [("Object", "NA")]
    for db in options, ["--db", "athena"]:
        assert '3" nail' in cli("concepts", "nail", *db)[1]
    s.assert_refused(cli("load", "athena", *options), "already holds tables")
    assert ask("SELECT count(*) FROM {}.concept") == [(6,)]


@pytest.mark.parametrize(
    "line", ["7\tCut sh", "7\tA\ttab\tDevice\tSNOMED\tObject\tS\t7\t19700101\t20991231\tD\n"]
)
def test_a_line_with_the_wrong_fields_is_not_passed_over(cli, line):
    athena("athena", line)
    s.assert_refused(cli("load", "athena", "--db", "new.duckdb"), "CSV Error on Line: 8 of ")


def export(tables):
    """As several tools would write them, with the vocabulary apart."""
    for folder in "cdm/measurement", "cdm/vocabulary":
        Path(folder).mkdir(parents=True)
    for name, rows in tables.items():
        if name == "measurement":
            for k in range(2):
                duckdb.from_df(rows[k::2]).write_parquet(
                    f"cdm/{name}/part-{k}-a1f.c000.snappy.parquet"
                )
            Path("cdm/measurement/_SUCCESS").touch()
        elif name == "drug_exposure":
            style = {"sep": ";", "date_format": "%d.%m.%Y", "decimal": ",", "encoding": "utf-8-sig"}
            rows = rows.assign(quantity=1.5).rename(columns=str.upper)
            rows[:9].to_csv("cdm/DRUG_EXPOSURE.csv", index=False, lineterminator="\r\n", **style)
            rows[9:].iloc[:, ::-1].to_csv("cdm/DRUG_EXPOSURE_2.csv.gz", index=False, **style)
        elif name == "person":
            text = rows.assign(ward="A").to_csv(index=False)
            Path("cdm/person.txt").write_text(f"sep=,\nExport of persons\n\n{text},,,\n,,,\n")
        elif len(rows):
            folder = "cdm/vocabulary" if name in s.VOCABULARY else "cdm"
            rows.to_csv(f"{folder}/{name}.csv", index=False, na_rep="\\N" * (folder == "cdm"))
    Path("cdm/person_counts.csv").write_text("site,n\nA,3\n")


def test_an_export_gives_the_clean_results(cli, target):
    (options, ask), study = target, s.study(methods=["offset_dml"])
    tables = s.trial(200).add(2**53 + 1, (s.ALPHA, 0)).add(-(2**62), (s.BETA, 0)).tables
    export(tables)
    assert cli("load", "cdm", *options)[0] == 0
    assert ask("SELECT min(person_id), max(person_id), min(ward) FROM {}.person") == [
        (-(2**62), 2**53 + 1, "A")
    ]
    assert ask("SELECT DISTINCT quantity FROM {}.drug_exposure") == [(1.5,)]
    for address in ["cdm"], options[1::2]:
        with od.connect(*address) as cdm:
            found = od.run_study(cdm, study).estimates
        pd.testing.assert_frame_equal(
            found, s.results_of(tables, study).estimates, check_exact=True
        )
    assert "--cdm-schema" in options or stat.S_IMODE(Path("new.duckdb").stat().st_mode) == 0o600


def test_a_failed_load_leaves_nothing(cli, target):
    options, ask = target
    athena("athena")
    Path("cdm").mkdir()
    Path("cdm/visit_occurrence.csv").write_text("person_id,visit_start_date\n1,03/04/2020\n")
    s.assert_refused(
        cli("load", "athena", "cdm", *options), "VISIT_OCCURRENCE.visit_start_date needs a date"
    )
    assert sorted(path.name for path in Path().iterdir()) == ["athena", "cdm"]
    if "--cdm-schema" in options:
        assert ask("SELECT 1 FROM pg_namespace WHERE nspname = '{}'") == []
    Path("cdm/visit_occurrence.csv").write_text(
        "person_id,visit_start_date\n1,03/04/2020\n1,3/14/2020\n"
    )
    assert cli("load", "athena", "cdm", *options)[0] == 0
    assert ask("SELECT min(visit_start_date)::text FROM {}.visit_occurrence") == [("2020-03-04",)]


def test_what_load_refuses(cli):
    athena("one")
    athena("two")
    Path("mine.duckdb").write_text("mine")
    Path("empty").mkdir()
    s.assert_refused(
        cli("load", "one", "two", "--db", "new.duckdb"), "CONCEPT is in two, and also in one"
    )
    s.assert_refused(cli("load", ".", "--db", "new.duckdb"), "has tables in one and in two")
    s.assert_refused(cli("load", "empty", "--db", "new.duckdb"), "No CDM table is in empty")
    s.assert_refused(cli("load", "one", "--db", "mine.duckdb"), "Check that it is a DuckDB file")
    for k in 1, 2:
        Path(f"one/death_{k}.csv").write_text("person_id\n1\n")
    s.assert_refused(
        cli("load", "one", "--db", "new.duckdb"), "death_2.csv is a copy of death_1.csv"
    )
    assert Path("mine.duckdb").read_text() == "mine"
    assert not Path("new.duckdb").exists()


def written(files):
    for name, content in files.items():
        (path := Path("cdm", name)).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            duckdb.sql(content).write_parquet(str(path))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


DEATHS = "person_id,death_date\n1,2020-01-01\n"


@pytest.mark.parametrize(
    ("files", "column", "values"),
    [
        (
            {
                "death.csv": "cause_concept_id,cause_source_concept_id,cause_source_value,"
                "person_id\n,,,7\n"
            },
            "death.person_id",
            ["7"],
        ),
        (
            {
                "measurement.csv": "person_id,value_as_number\n1,7.5\n1,1.234\n",
                "drug_exposure.csv": "person_id;quantity\n1;0,5\n",
            },
            "measurement.value_as_number",
            ["7.5", "1.234"],
        ),
        (
            {"drug_exposure.csv": "person_id;quantity\n1;0,5\n1;1.234\n"},
            "drug_exposure.quantity",
            ["0.5", "1234.0"],
        ),
        (
            {
                f"specimen_{k}.parquet": f"SELECT 1 person_id, {x} quantity"
                for k, x in enumerate([1, "0.4e0"])
            },
            "specimen.quantity",
            ["1.0", "0.4"],
        ),
        (
            {
                "death.csv": "person_id,death_datetime\n1,12/31/2020 1:30 PM\n"
                "1,31-Dec-2020 00:00:01\n"
            },
            "death.death_datetime",
            ["2020-12-31 13:30:00", "2020-12-31 00:00:01"],
        ),
        (
            {
                "death.csv": "person_id,death_date\n1,infinity\n"
                "\ufeffperson_id,death_date\n2,20200101.0\n"
            },
            "death.death_date",
            ["9999-12-31", "2020-01-01"],
        ),
        ({"death.csv": "person_id,load_table_id\n1,ward\n"}, "death.load_table_id", ["ward"]),
        (
            {f"death_20240601_{k}.csv": f"person_id\n{k}\n" for k in (1, 2)},
            "death.person_id",
            ["1", "2"],
        ),
        (
            {"death.csv": DEATHS, "death.xlsx": "", "old/death.csv": DEATHS},
            "death.person_id",
            ["1"],
        ),
    ],
)
def test_files_that_could_be_misread(cli, files, column, values):
    written(files)
    assert cli("load", "cdm", "--db", "new.duckdb")[0] == 0
    with duckdb.connect("new.duckdb") as connection:
        rows = connection.sql(f"SELECT {column}::text FROM {column.partition('.')[0]}").fetchall()
    assert [value for (value,) in rows] == values


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"death.csv": "person_id,death_date,x\n1,15-JUN-15,D3 TAB 1000\n"}, "but holds 15-JUN-15"),
        ({"death.csv": "person_id\n9.007e+15\n"}, "a whole number in full"),
        ({"death.csv": "person_id\n9007199254740992.0\n"}, "a whole number in full"),
        (
            {
                "death.csv": "person_id;death_date\n1;01.02.2020\n",
                "note.csv": "note_id,note_date\n1,12/31/2020\n",
            },
            "but holds 01.02.2020",
        ),
        (
            {"death_1.parquet": "SELECT 1 person_id", "death_2.parquet": "SELECT 2 person_id, 0 x"},
            "The parts of DEATH differ in columns",
        ),
        ({"death.csv": DEATHS, "batch/death_2.csv": DEATHS}, "batch/death_2.csv may hold rows"),
        ({"death.csv": DEATHS, "person.xlsx": ""}, "person.xlsx may hold rows"),
        ({"death.csv": DEATHS, "death_b.csv": "2,2020-01-01\n"}, "but not a part's name"),
        ({"death.csv": DEATHS, "death 2.csv": DEATHS + "2,\n"}, "but not a part's name"),
        ({"death/death.csv": DEATHS, "death/death_old.csv": DEATHS}, "but not a part's name"),
        ({"death.csv": DEATHS, "death_202406.csv": DEATHS + "2,\n"}, "may be a later extract"),
        ({"death/a.parquet": "SELECT 1 person_id", "death/_delta_log/0.json": ""}, "a Delta table"),
        (
            {"death/data/a.parquet": "SELECT 1 person_id", "death/metadata/v2.metadata.json": ""},
            "an Iceberg table",
        ),
        (
            {f"death/snapshot_date={k}/a.parquet": f"SELECT {k} person_id" for k in (1, 2)},
            "may be of another extract",
        ),
        ({"death.csv.gz": b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 30}, "cannot be read"),
    ],
)
def test_files_that_are_refused(cli, files, message):
    written(files)
    s.assert_refused(cli("load", "cdm", "--db", "new.duckdb"), message)


@pytest.mark.postgres
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_server_with_another_encoding(cli, postgres, encoding):
    with psycopg.connect(postgres.owner, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {encoding} ENCODING {encoding} TEMPLATE template0")
    athena("athena")
    url = postgres.owner.removesuffix("postgres") + encoding.lower()
    assert cli("load", "athena", "--db", url)[0] == 0
    assert "it's, é" in cli("concepts", "it's", "--db", url)[1]


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_partitioned_table_keeps_its_partition_columns(cli, form):
    rows = (
        "FROM (VALUES (1, 7, 30), (1, 8, 30), (2, 8, NULL)) t(person_id, drug_concept_id, refills)"
    )
    Path("site=a").mkdir()
    options = f"FORMAT {form}, PARTITION_BY (drug_concept_id, refills)"
    duckdb.sql(f"COPY ({rows}) TO 'site=a/drug_exposure' ({options})")
    assert cli("load", "site=a", "--db", "new.duckdb")[0] == 0
    with duckdb.connect("new.duckdb") as connection:
        found = connection.sql("SELECT person_id, drug_concept_id, refills FROM drug_exposure")
        assert found.order("ALL").fetchall() == duckdb.sql(rows).fetchall()


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("ends", [["\r\n", "\n", "\r"], ["\n", "\r\n\r\n"], ["\n  \n"], ["\r"]])
def test_mixed_line_ends_and_blank_lines(cli, separator, ends):
    lines = ["person_id,death_date", *(f"{10 + k},2020-01-01" for k in range(9))]
    text = "".join(line + ends[k % len(ends)] for k, line in enumerate(lines))
    written({"death.csv": text.replace(",", separator)})
    assert cli("load", "cdm", "--db", "new.duckdb")[0] == 0
    with duckdb.connect("new.duckdb") as connection:
        assert connection.sql("FROM death").df().person_id.tolist() == [*range(10, 19)]
