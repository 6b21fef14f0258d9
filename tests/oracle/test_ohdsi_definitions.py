"""ATLAS cohorts against Circe's rows, and covariates against FeatureExtraction's."""

import zipfile

import duckdb
import pandas as pd
import pytest
import support as s

import omop_dml as od
from omop_dml.cdm.tables import TABLES
from omop_dml.check.sql_preview import preview_sql
from omop_dml.extract.cohort import look_up, rows_of


def read(path):
    return duckdb.read_parquet(str(path)).df()


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "keys/cohorts"


@pytest.fixture(scope="module", params=s.ENGINES)
def cdm(request, folder, tmp_path_factory):
    tables = {name: read(folder / f"cdm/{name}.parquet") for name in TABLES}
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        address = server.reader, server.load(tables)
    elif request.param == "spark":
        server = request.getfixturevalue("spark")
        address = server.session, server.load(tables)
    else:
        address = [tmp_path_factory.mktemp("keys") / "cdm.duckdb"]
        od.write_cdm(*address, tables)
    with od.connect(*address) as opened:
        yield opened


def test_circes_rows_and_inclusion_counts(folder, cdm):
    paths = sorted((folder / "definitions").glob("*.json"))
    keys = read(folder / "expected.parquet"), pd.read_csv(folder / "inclusion_counts.csv")
    assert len(paths) == 181
    paths = paths[:: 5 if type(cdm).__name__ == "SparkCdm" else 1]  # where each takes seconds
    for path, cohort in zip(paths, look_up(cdm, [*map(od.load_cohort, paths)]), strict=True):
        for key, found in zip(keys, (*rows_of([cohort]), cohort.inclusion_counts()), strict=True):
            columns = [name for name in found if name != "name"]
            expected = key.loc[key.cohort_definition_id == int(path.stem), columns]
            assert found[columns].to_numpy().tolist() == sorted(expected.to_numpy().tolist()), path


@pytest.mark.parametrize("cdm", ["duckdb"], indirect=True)
def test_the_phenotype_library(shared, cdm, tmp_path):
    with zipfile.ZipFile(shared / "public/phenotype-library.zip") as archive:
        archive.extractall(tmp_path)
    definitions = [od.load_cohort(path) for path in sorted(tmp_path.glob("*.json"))]
    assert len(definitions) == 1100
    for definition in definitions:
        assert od.CohortDefinition.model_validate_json(definition.model_dump_json()) == definition
        assert "An event is any of these" in str(definition)
    cohorts = od.build_cohorts(cdm, definitions)
    assert all((rows.cohort_start_date <= rows.cohort_end_date).all() for rows in cohorts)
    assert sum(len(rows) > 0 for rows in cohorts) > 181


def test_the_sql_for_review_gives_the_same_rows(folder):
    paths = sorted((folder / "definitions").glob("9000[01]*.json"))[::2]
    own = (
        {"entry": {"codes": "SNOMED:X2000000900", "domain": "Condition"}},
        {"entry": {"concepts": 1900000011}},
    )
    definitions = [*map(od.load_cohort, paths), *(od.CohortDefinition(**keys) for keys in own)]
    with od.connect(folder / "cdm") as cdm, duckdb.connect() as connection:
        for name in TABLES:
            connection.read_parquet(str(folder / f"cdm/{name}.parquet")).create_view(name)
        for definition in definitions:
            found = connection.sql(preview_sql(definition, "duckdb")).df().to_numpy().tolist()
            assert sorted(found) == od.build_cohort(cdm, definition).to_numpy().tolist() != []


def entries(found, cohort):
    cells, ids = found.matrix.tocoo(), found.covariates.covariate_id.to_numpy()
    rows = cohort.row_id.to_numpy()[cells.row]
    return sorted(zip(rows.tolist(), ids[cells.col].tolist(), cells.data.tolist(), strict=True))


def as_entries(expected):
    """A sparse matrix holds no zero, though FeatureExtraction writes an age of 0."""
    return sorted(expected[expected.value != 0].itertuples(index=False, name=None))


@pytest.mark.parametrize("variant", ["", "_excluding"])
def test_feature_extractions_covariates(folder, cdm, variant):
    cohort = read(folder / "features/cohort.parquet")
    settings = od.load_covariate_settings(folder / f"features/settings{variant}.json")
    found = od.build_covariates(cdm, cohort, settings)
    assert entries(found, cohort) == as_entries(
        read(folder / f"features/expected{variant}.parquet")
    )
    if not variant:
        columns = ["covariate_id", "covariate_name", "concept_id", "analysis_id"]
        names = read(folder / "features/covariate_ref.parquet")[columns]
        assert sorted(found.covariates.to_numpy().tolist()) == sorted(names.to_numpy().tolist())


def test_our_default_covariates_agree_where_they_share_an_analysis(folder, cdm):
    cohort, expected = (
        read(folder / f"features/{name}.parquet") for name in ("cohort", "expected")
    )
    shared = [1, 2, 3, 6, 101, 301, 501, 601, 701, 801]
    ours = [e for e in entries(od.build_covariates(cdm, cohort), cohort) if e[1] % 1000 in shared]
    assert ours == as_entries(expected[(expected.covariate_id % 1000).isin(shared)])
