import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import support as s

import omop_dml as od
from omop_dml.study import estimation

EVER = od.CovariateSettings(preset="ever")


def cohort(*rows):
    return pd.DataFrame(
        [(person, s.DAY_0 + day) for person, day in rows],
        columns=["subject_id", "cohort_start_date"],
    )


def by_row(found):
    ids = found.covariates.covariate_id.to_numpy()
    return [dict(zip(ids[row != 0], row[row != 0], strict=True)) for row in found.matrix.toarray()]


def test_ids_values_and_names(database):
    before = [s.GASTRIC_BLEED, s.BYSTANDER_TABLET, s.HIP_SURGERY, s.BLOOD_TEST, s.SMOKER, s.SPLINT]
    records = [(c, day) for c in before for day in (-5000, 0)] + [(s.RASH, 1), (0, -1), (777, -1)]
    found = od.build_covariates(database(s.People().add(1, *records)), cohort((1, 0)), EVER)
    indicators = [8532001, 11003, 2015006, 221101, 777101, 221209, 22209, 20209, 141301, 14409]
    indicators += [10409, 31501, 31599, 30599, 61601, 61699, 41701, 41799, 51801, 51899]
    assert sp.issparse(found.matrix)
    assert by_row(found) == [dict.fromkeys(indicators, 1) | {1002: 55}]
    described = found.covariates.set_index("covariate_id")
    assert described.loc[22209].tolist() == [
        "condition_occurrence group any time prior through 0 days relative to index: Bleed",
        22,
        209,
    ]
    assert described.name[[8532001, 11003]].tolist() == ["gender = FEMALE", "age group:  55 -  59"]


def test_rows_follow_the_cohort(database):
    people = s.People().add(2**53 + 1, (s.RASH, 5)).add(2**53, (s.COUGH, 0), born=None, gender=0)
    rows = cohort((2**53 + 1, 5), (2**53, 0), (2**53 + 1, 4), (404, 0), (2**53 + 1, 5))
    found = by_row(od.build_covariates(database(people), rows.set_axis([9, 7, 5, 3, 1]), EVER))
    assert [23101 in row for row in found] == [True, False, False, False, True]
    assert (found[1], found[3]) == ({2015006: 1, 24101: 1, 24209: 1}, {2015006: 1})


def test_an_empty_cohort(database):
    found = od.build_covariates(database(s.People().add(1)), cohort())
    assert found.matrix.shape == (0, len(found.covariates))


def test_exclusion_comes_before_the_roll_up(database):
    people = s.People().add(1, (s.ALPHA_VITAMIN_TABLET, 0)).add(2, (s.BYSTANDER, 0), (s.RASH, 0))
    settings = od.CovariateSettings(exclude=[s.ALPHA], domains=["Drug"])
    found = od.build_covariates(database(people), cohort((1, 0), (2, 0)), settings)
    events = [{key for key in row if key % 1000 > 100} for row in by_row(found)]
    assert events == [set(), {14301, 14409, 10409}]


def test_anything_on_record_can_be_excluded(database):
    """An id that the vocabulary lacks, a withdrawn concept, and one that must be mapped first."""
    cdm = database(
        s.People()
        .add(1, (777, 0), (212, 0), (s.GASTRIC_BLEED, 0), (s.COUGH, 0))
        .add(2, (s.ALPHA, 0))
    )
    settings = od.CovariateSettings(exclude=[777, 212, 29])
    found = od.build_covariates(cdm, cohort((1, 0)), settings).covariates
    assert set(found.concept_id[found.analysis_id > 100]) == {s.COUGH}
    notes = od.check_study(cdm, s.study(covariates=settings)).notes
    assert any(note.startswith("covariates.exclude: this vocabulary lacks 777.") for note in notes)


@pytest.mark.parametrize(
    "rows",
    [
        {"person": [1], "cohort_start_date": ["2015-06-15"]},
        {"subject_id": [1], "cohort_start_date": [None]},
        {"subject_id": [1], "cohort_start_date": ["01/02/2015"]},
        {"subject_id": [2.0**53], "cohort_start_date": ["2015-06-15"]},
    ],
)
def test_an_unusable_cohort(database, rows):
    with pytest.raises(od.DataError, match="cohort"):
        od.build_covariates(database(s.People().add(1)), pd.DataFrame(rows))


def test_nothing_forbidden_reaches_a_fit(database, monkeypatch):
    """Adding records that must be kept out leaves the fitted matrix exactly as it was."""

    def people(with_forbidden):
        built = s.trial(200, also=lambda drug, rng: [(drug, 0)])
        for person in range(1000, 1100):
            drug, extra = (s.ALPHA, [(s.ALPHA_TABLET, -3)]) if person % 2 else (s.BETA, [])
            extra += [(s.HIP_SURGERY, 1), (s.GASTRIC_BLEED, 0)] * (person % 3 == 0)
            built.add(person, (drug, 0), *extra * with_forbidden)
        return built

    fitted, real = [], estimation.Comparison
    monkeypatch.setattr(estimation, "Comparison", lambda X, *a: fitted.append(X) or real(X, *a))
    # The tablet is not in the exposure's set here, but it is still a descendant.
    exposures = {"alpha": {"concepts": s.ALPHA, "descendants": False}, "beta": {"concepts": s.BETA}}
    study = s.study(exposures=exposures, follow_up={"start_day": 0})
    without = od.run_study(database(people(False)), study).estimates
    clean = fitted[-1].toarray()
    counted = od.run_study(database(people(True)), study).estimates
    assert counted.target_outcomes[0] > without.target_outcomes[0]
    assert np.array_equal(fitted[-1].toarray(), clean)
