"""FeatureExtraction's analyses that the keys do not cover, and saving a matrix."""

import stat

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import support as s
from support import BLOOD_TEST, RASH

import omop_dml as od
from omop_dml.spec.feature_extraction import ANALYSES


def build(cdm, persons, *analyses, exclude=(), **settings):
    cohort = pd.DataFrame({"subject_id": persons, "cohort_start_date": s.DAY_0})
    chosen = dict.fromkeys(analyses, True) | settings
    return od.build_covariates(
        cdm, cohort, od.CovariateSettings(feature_extraction=chosen, exclude=exclude)
    )


def by_id(found):
    return dict(zip(found.covariates.covariate_id, found.matrix.toarray().T.tolist(), strict=True))


def era(people, person, concept, start, end, kind="condition"):
    dates = {f"{kind}_era_start_date": start, f"{kind}_era_end_date": end}
    people.row(f"{kind}_era", person, **{f"{kind}_concept_id": concept}, **dates)


def test_windows_of_eras(database):
    people = s.People()
    for person, (start, end) in enumerate(
        [(-400, -181), (-400, -180), (-180, -1), (-400, 0), (1, 9)]
    ):
        era(people.add(person), person, s.BYSTANDER, start, end, "drug")
    terms = ["MediumTerm", "Overlapping", "StartMediumTerm"]
    found = build(
        database(people), range(5), *(f"Drug{g}Era{t}" for t in terms for g in ("", "Group"))
    )
    expected = {3: [0, 1, 1, 1, 0], 5: [0, 0, 0, 1, 0], 7: [0, 0, 1, 0, 0]}
    assert by_id(found) == {
        concept * 1000 + first + k: column
        for concept, first in ((s.BYSTANDER, 400), (s.BYSTANDER, 408), (s.CLASS, 408))
        for k, column in expected.items()
    }


def test_occurrences_stand_in_for_eras_as_their_ingredients(database):
    people = (
        s.People().add(1, (s.ALPHA_VITAMIN_TABLET, -40, -30)).add(2, (s.ALPHA_TABLET, -40, -31))
    )
    without = database(people)
    for person, concept, end in (1, s.ALPHA, -30), (1, s.VITAMIN, -30), (2, s.ALPHA, -31):
        era(people, person, concept, -40, end, "drug")
    with_eras, analyses = database(people), ("DrugGroupEraLongTerm", "DrugEraShortTerm")
    for lists in {}, {"excludedCovariateConceptIds": [11]}, {"includedCovariateConceptIds": [11]}:
        found, expected = (
            by_id(build(cdm, [1, 2], *analyses, **lists)) for cdm in (without, with_eras)
        )
        assert found == expected != {}


def test_further_windows_cost_no_further_scan(database, monkeypatch):
    people = s.People().add(1, (RASH, 0), (BLOOD_TEST, 0), (s.ALPHA, 0))
    for kind in "condition", "drug":
        era(people, 1, RASH, 0, 0, kind)
    cdm, scanned = database(people), []
    real = cdm.fetch_integers
    monkeypatch.setattr(
        cdm, "fetch_integers", lambda q: scanned.append(q.selected_columns.keys()[0]) or real(q)
    )
    build(cdm, [1], *ANALYSES)
    assert scanned.count("row_id") == 8  # six kinds of record, and two of era


def test_value_concepts(database):
    people = s.People().add(1).add(2)
    for person, value in (1, RASH), (2, 0), (2, None):
        row = {"measurement_concept_id": BLOOD_TEST, "value_as_concept_id": value}
        people.row("measurement", person, measurement_date=-1, **row)
    found = build(database(people), [1, 2], "MeasurementValueAsConceptLongTerm")
    hashed = (41 * 2654435769 // 4096 & 1048575) * 4194304 + (23 * 2654435769 // 1024 & 4194303)
    assert by_id(found) == {hashed * 1000 + 714: [1, 0]}
    assert found.covariates.name.item().endswith("relative to index: Blood test = Rash")


def test_scores(database):
    """Concepts stand under the scores' own ancestors, or are mapped to from ICD-9-CM codes."""
    people = (
        s.People().add(1, born=1940).add(2, born=1950, gender=8507).add(3, born=1951, gender=8507)
    )
    for person, concept, day in (
        (1, RASH, 0),
        (1, s.COUGH, -9),
        (1, s.BLEED, -9),
        (2, s.COUGH, -9),
        (3, RASH, 1),
    ):
        era(people, person, concept, day, day)
    tables = people.tables
    below = [
        (316139, RASH),
        (201820, s.COUGH),
        (201820, s.BLEED),
        (195771, s.COUGH),
        (373503, s.BLEED),
    ]
    codes = [
        (901, "428.0", RASH),
        (902, "440.1", s.COUGH),
        (903, "250.40", s.COUGH),
        (904, "435", s.BLEED),
    ]
    added = {
        "concept_ancestor": [
            {"ancestor_concept_id": a, "descendant_concept_id": d} for a, d in below
        ],
        "concept": [
            {"concept_id": c, "concept_code": code, "vocabulary_id": "ICD9CM"}
            for c, code, _ in codes
        ],
        "concept_relationship": [
            {"concept_id_1": c, "concept_id_2": to, "relationship_id": "Maps to"}
            for c, _, to in codes
        ],
    }
    cdm = database(
        tables
        | {name: pd.concat([tables[name], pd.DataFrame(rows)]) for name, rows in added.items()}
    )
    scores = "CharlsonIndex", "Dcsi", "Chads2", "Chads2Vasc"
    expected = {1901: [2, 1, 0], 1902: [3, 1, 0], 1903: [3, 1, 0], 1904: [7, 1, 0]}
    assert by_id(build(cdm, [1, 2, 3], *scores, excludedCovariateConceptIds=[RASH])) == expected
    assert by_id(build(cdm, [1, 2, 3], "CharlsonIndex", exclude=[RASH])) == {1901: [1, 1, 0]}


def test_include_lists(database):
    cdm = database(s.People().add(1, (s.GASTRIC_BLEED, 0), (RASH, 0)))
    analyses = "ConditionOccurrenceShortTerm", "DemographicsGender", "DemographicsAge"

    def ids(**settings):
        return set(by_id(build(cdm, [1], *analyses, **settings)))

    assert ids() == {8532001, 1002, 221104, 23104}
    assert ids(includedCovariateConceptIds=[s.BLEED, RASH]) == {1002, 23104}
    assert ids(includedCovariateConceptIds=[s.BLEED], addDescendantsToInclude=True) == {
        1002,
        221104,
    }
    assert ids(includedCovariateIds=[23104, 8532001]) == {23104, 8532001}
    assert ids(includedCovariateIds=[5]) == set()


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_matrix_is_saved_with_its_names(database, tmp_path):
    found, path = build(database(s.trial(30)), range(30), *ANALYSES), tmp_path / "matrix.npz"
    found.covariates.loc[0, "name"] = "NA\n=é🙂"
    od.save_covariates(found, path)
    loaded = od.load_covariates(path)
    pd.testing.assert_frame_equal(loaded.covariates, found.covariates)
    for matrix in loaded.matrix, sp.load_npz(path):
        assert (type(matrix), matrix.dtype) == (sp.csr_array, np.float32)
        assert (matrix != found.matrix).nnz == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(od.OutputError, match="overwrite=True"):
        od.save_covariates(found, path)
    for damaged in path.read_bytes()[:-99], b"", b"text":
        path.write_bytes(damaged)
        with pytest.raises(od.OutputError, match="damaged"):
            od.load_covariates(path)


def test_a_stored_matrix_of_format_1_opens():
    found = od.load_covariates(s.FIXTURES / "covariates-format-1.npz")
    assert by_id(found) == {8532001: [1, 0], 1002: [55, 0], 23104: [0, 1]}
