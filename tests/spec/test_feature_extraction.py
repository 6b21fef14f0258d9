"""FeatureExtraction's analyses that the keys do not cover, and saving a matrix."""

import stat

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import support as s
from support import BLOOD_TEST, RASH

import omop_dml as od
from omop_dml.extract.frailty import TENTHS
from omop_dml.spec.feature_extraction import ANALYSES

INPATIENT, OUTPATIENT, WARD, MG_DL, G_L = 9201, 9202, 8717, 71, 72
TERMS = {"LongTerm": -365, "MediumTerm": -180, "ShortTerm": -30}
# Each analysis that counts different concepts: its first id, its table and the columns' prefix.
DISTINCT = {
    "Condition": (905, "condition_era", "condition"),
    "Ingredient": (908, "drug_era", "drug"),
    "Procedure": (911, "procedure_occurrence", "procedure"),
    "Measurement": (914, "measurement", "measurement"),
    "Observation": (917, "observation", "observation"),
}
AMOUNTS = [
    name
    for name in ANALYSES
    if "Count" in name or (name.startswith("MeasurementValue") and "Concept" not in name)
]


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


def visit(people, person, concept, start, end=None):
    dates = {"visit_start_date": start} | ({} if end is None else {"visit_end_date": end})
    people.row("visit_occurrence", person, visit_concept_id=concept, **dates)


def measure(people, person, day, value, unit=MG_DL, concept=BLOOD_TEST, **more):
    row = {"measurement_concept_id": concept, "value_as_number": value, "unit_concept_id": unit}
    people.row("measurement", person, measurement_date=day, **row, **more)


def with_visit_kinds(tables):
    pairs = [(INPATIENT, INPATIENT), (INPATIENT, WARD), (262, WARD), (OUTPATIENT, OUTPATIENT)]
    added = pd.DataFrame(pairs, columns=["ancestor_concept_id", "descendant_concept_id"])
    return tables | {"concept_ancestor": pd.concat([tables["concept_ancestor"], added])}


def indexes(engine, tables):
    """With these, Postgres is sent another form of the scan."""
    statements = (f"CREATE INDEX ON {table} (person_id);" for table in tables)
    return "".join(statements) if engine == "postgres" else ""


def with_codes(people, *codes):
    """Each is a vocabulary, a code in it, and the concept that it maps to."""
    rows = pd.DataFrame(codes, columns=["vocabulary_id", "concept_code", "concept_id_2"])
    rows = rows.assign(concept_id=rows.index + 900, concept_id_1=rows.index + 900)
    added = {
        "concept": rows[["concept_id", "vocabulary_id", "concept_code"]],
        "concept_relationship": rows.filter(like="concept_id_").assign(relationship_id="Maps to"),
    }
    tables = people.tables
    return tables | {name: pd.concat([tables[name], more]) for name, more in added.items()}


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
    visit(people, 1, OUTPATIENT, 0, 0)
    cdm, scanned = database(people), []
    real = cdm.fetch_integers
    monkeypatch.setattr(
        cdm, "fetch_integers", lambda q: scanned.append(q.selected_columns.keys()[0]) or real(q)
    )
    build(cdm, [1], *ANALYSES)
    assert scanned.count("row_id") == 10  # seven kinds of record, two of era, and the periods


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


def test_visits_count_in_each_window_that_they_overlap(database):
    people = s.People().add(1).add(2).add(3)
    for start, end in (-400, -366), (-400, -365), (-40, -31), (-40, -30), (0, 9), (1, 2):
        visit(people, 1, INPATIENT, start, end)
    for concept, end in (OUTPATIENT, -5), (OUTPATIENT, -5), (OUTPATIENT, None), (0, -5):
        visit(people, 2, concept, -5, end)
    visit(people, 2, INPATIENT, -200, -199)
    cdm, terms = database(people), ("LongTerm", "ShortTerm")
    analyses = [f"Visit{kind}Count{term}" for kind in ("", "Concept") for term in terms]
    found = build(cdm, [1, 2, 3], *analyses)
    assert by_id(found) == {
        1920: [4, 3, 0],
        1922: [2, 2, 0],
        9201923: [4, 1, 0],
        9202923: [0, 2, 0],
        9201925: [2, 0, 0],
        9202925: [0, 2, 0],
    }
    name = (
        "visit_occurrence concept count during day -365 through 0 concept_count relative to index"
    )
    assert list(found.covariates.name[[0, 2]]) == [name, f"{name}: Unknown concept 9201"]
    fewer = build(cdm, [1, 2, 3], *analyses, excludedCovariateConceptIds=[INPATIENT])
    assert by_id(fewer) == {k: [0, 2, 0] for k in (1920, 1922, 9202923, 9202925)}


def test_different_ingredients_are_counted_without_the_excluded(database):
    drugs = (s.ALPHA_VITAMIN_TABLET, -40, -30), (s.ALPHA_TABLET, -9), (s.BYSTANDER, -99, -31)
    cdm = database(s.People().add(1, *drugs).add(2, (s.ALPHA, 0), (s.BETA, 1)))
    analyses = "DistinctIngredientCountLongTerm", "DistinctIngredientCountShortTerm"
    found = build(cdm, [1, 2], *analyses)
    assert by_id(found) == {1908: [3, 1], 1910: [2, 1]}
    assert found.covariates.name[1] == (
        "drug_era distinct concept count during day -30 through 0 concept_count relative to index"
    )
    assert by_id(build(cdm, [1, 2], *analyses, exclude=[s.ALPHA])) == {1908: [2, 0], 1910: [1, 0]}


def test_the_last_measured_value(database):
    records = [
        [(-40, 9), (-31, 7), (1, 8)],  # the last by the index day
        [(0, 5), (0, -3), (0, 1e30)],  # of one day, the lowest
        [(-2, 1, G_L), (-2, 6), (-3, 2, 0)],  # but first, the lowest unit
        [(-9, 4), (-8, None), (-7, 3, None)],  # it needs a number and a unit
        [(-9, 4), (-8, 2.5, 0)],  # which may be 0
        [(-9, 4), (-8, 0)],  # a zero is a number
        [(-9, 250, 1000 + MG_DL)],  # only three digits of the unit are in the id
    ]
    people = s.People()
    for person, own in enumerate(records):
        people.add(person)
        for record in own:
            measure(people, person, *record)
    cdm, analyses = database(people), ["MeasurementValueAnyTimePrior", "MeasurementValueShortTerm"]
    found, without_unit = build(cdm, range(7), *analyses), [0, 0, 0, 0, 2.5, 0, 0]
    assert by_id(found) == {
        41000705: without_unit,
        41071705: [7, -3, 6, 4, 0, 0, 250],
        41000708: without_unit,
        41071708: [0, -3, 6, 4, 0, 0, 250],
    }
    assert found.matrix.data.all() and set(found.covariates.concept_id) == {BLOOD_TEST}
    window = "through 0 days relative to index: Blood test"
    assert list(found.covariates.name[[0, 3]]) == [
        f"measurement value during any time prior {window} (Unknown unit)",
        f"measurement value during day -30 {window} (milligram per deciliter)",
    ]
    listed = build(cdm, range(7), *analyses, includedCovariateIds=[41072708])
    assert by_id(listed) == {41072708: [0, 0, 1, 0, 0, 0, 0]}
    assert by_id(build(cdm, range(7), *analyses, exclude=[BLOOD_TEST])) == {}
    assert by_id(build(cdm, [99], *analyses)) == {}


def test_values_of_any_size_and_age_keep_their_digits(database):
    values, people = [1e-20, -0.001, 5.7, 1, 16_777_215, -9.9e29, np.inf], s.People()
    for person, value in enumerate(values):
        measure(people.add(person), person, -60_000, value)
    found = by_id(build(database(people), range(7), "MeasurementValueAnyTimePrior"))
    np.testing.assert_allclose(found[41071705], [*values[:-1], 0], rtol=1e-7)


def busy(n, seed=0):
    """A trial whose persons also have eras, visits and values, many on the edge of a window."""
    rng, people = np.random.default_rng(seed), s.trial(n)
    days = [-400, -366, -365, -181, -180, -31, -30, -8, -7, -6, 0, 1]
    for person in np.repeat(range(n), 5):
        starts = iter(rng.choice(days, 8).tolist())
        for kind, concepts in ("condition", [0, s.COUGH, s.ARTHRITIS]), ("drug", [11, 12, 14, 15]):
            start = next(starts)
            era(people, person, rng.choice(concepts), start, start + rng.integers(2), kind)
        start, kind = next(starts), rng.choice([0, INPATIENT, OUTPATIENT])
        visit(people, person, kind, start, start + rng.integers(2))
        for kind, concepts in ("procedure", [0, 30, 31]), ("observation", [0, 51, 52]):
            row = {f"{kind}_concept_id": rng.choice(concepts), f"{kind}_date": next(starts)}
            people.row(DISTINCT[kind.title()][1], person, **row)
        row = {"condition_concept_id": s.COUGH, "condition_start_date": next(starts)}
        people.row("condition_occurrence", person, **row)
        for day in starts:
            value = rng.choice([None, *rng.normal(5, 4, 5).round(1)])
            unit, concept = rng.choice([None, 0, MG_DL, G_L]), rng.choice([0, BLOOD_TEST, 42])
            more = {"range_low": 3, "range_high": 6, "value_as_concept_id": rng.choice([0, RASH])}
            measure(people, person, day, value, unit, concept, **more)
    return people


def plain_amounts(tables, n, end_day=0, without=()):
    """The counts and values by covariate id, with pandas alone."""

    def within(table, prefix, start_day):
        rows = tables[table].rename(columns={f"{prefix}_concept_id": "concept"})
        stem = table.removesuffix("_occurrence")
        edges = [f"{stem}_date"] * 2
        if edges[0] not in rows:
            edges = [f"{stem}_start_date", f"{stem}_end_date"]
        first, last = ((rows[edge] - s.DAY_0).dt.days for edge in edges)
        return rows[(first <= end_day) & (last >= start_day) & ~rows.concept.isin([0, *without])]

    found = {}
    for k, start_day in enumerate(TERMS.values()):
        for number, table, prefix in DISTINCT.values():
            rows = within(table, prefix, start_day)
            found[1000 + number + k] = rows.groupby("person_id").concept.nunique()
        visits = within("visit_occurrence", "visit", start_day)
        found[1920 + k] = visits.person_id.value_counts()
        for concept, own in visits.groupby("concept"):
            found[concept * 1000 + 923 + k] = own.person_id.value_counts()
    for number, start_day in enumerate([-np.inf, *TERMS.values()], 705):
        order = ["measurement_date", "unit_concept_id", "value_as_number"]
        rows = within("measurement", "measurement", start_day).dropna(subset=order)
        rows = rows.sort_values(order, ascending=[False, True, True])
        last = rows.drop_duplicates(["person_id", "concept"]).set_index("person_id")
        for (concept, unit), own in last.groupby(["concept", "unit_concept_id"]):
            found[concept * 10**6 + int(unit) * 1000 + number] = own.value_as_number
    frame = pd.DataFrame(found, range(n), dtype=float)
    return frame.fillna(0).sort_index(axis=1)


@pytest.mark.parametrize("indexed", [(), ("measurement", "visit_occurrence")])
def test_counts_and_values_are_those_of_plain_pandas(database, engine, indexed):
    """Alone, and where other analyses split the records of the same scan further."""
    tables = busy(60).tables
    cdm = database(tables, indexes(engine, indexed))
    for analyses, end_day, without in (
        (AMOUNTS, 0, []),
        ([name for name in AMOUNTS if "AnyTime" not in name], -7, [s.ALPHA, 42, 30, INPATIENT]),
        (ANALYSES, 0, []),
    ):
        found = build(
            cdm, range(60), *analyses, endDays=end_day, excludedCovariateConceptIds=without
        )
        numbers = [ANALYSES[name].id for name in AMOUNTS if name in analyses]
        ours, theirs = pd.DataFrame(by_id(found)), plain_amounts(tables, 60, end_day, without)
        ours, theirs = (x.loc[:, (x.columns % 1000).isin(numbers)] for x in (ours, theirs))
        pd.testing.assert_frame_equal(ours.sort_index(axis=1), theirs, rtol=2e-7, atol=0)


def test_frailty_score(database, caplog):
    people = s.People().add(1, (RASH, -900), (s.COUGH, 0), (s.BLEED, -1))
    people.add(2, (s.COUGH, -5), (s.GASTRIC_BLEED, -5), (s.ARTHRITIS, -5), (RASH, 1))
    codes = [("F00.1", RASH), ("F00.9", s.COUGH), ("R50", s.COUGH), ("K92.2", s.BLEED)]
    cdm = database(
        with_codes(people, *(("ICD10", *code) for code in codes), ("ICD10CM", "G81", s.ARTHRITIS))
    )
    found = build(cdm, [1, 2], "Hfrs")
    assert by_id(found) == {1926: pytest.approx([7.1 + 0.1 + 0.8, 7.1 + 0.1])}
    assert found.covariates.name.item() == "Hospital Frailty Risk Score (hfrs)"
    assert by_id(build(cdm, [1, 2], "Hfrs", exclude=[s.COUGH])) == {1926: pytest.approx([7.9, 0])}
    assert len(TENTHS) == 109 and "ICD10" not in caplog.text
    assert by_id(build(database(people), [1, 2], "Hfrs")) == {}
    assert "Load the vocabulary ICD10" in caplog.text


def test_prior_observation_and_the_month_of_the_index(database):
    periods = [[(-900, -500), (-20, 0)], [(0, 5)], [(-9, -1)], [(-70, 5), (-60, 9)]]
    people = s.People()
    for person, observed in enumerate(periods):
        people.add(person, observed=observed)
    analyses = "DemographicsPriorObservationTime", "DemographicsIndexYearMonth"
    found = build(database(people), range(4), *analyses)
    assert by_id(found) == {1008: [20, 0, 0, 70], 201506011: [1, 1, 1, 1]}
    names = ["observation time (days) prior to index", "index year and month: 201506"]
    assert list(found.covariates.name) == names


@pytest.mark.parametrize("indexed", [(), ("condition_occurrence", "visit_occurrence")])
def test_conditions_that_start_during_a_stay(database, engine, caplog, indexed):
    people = s.People().add(1, (RASH, -31), (RASH, -1)).add(2, (RASH, 0))
    people.add(3, (RASH, -3), (RASH, 1))
    stem = "ConditionOccurrencePrimaryInpatient"
    assert by_id(build(database(people), [1, 2, 3], f"{stem}ShortTerm")) == {}
    assert f"{stem} gives no covariates" in caplog.text
    caplog.clear()

    for person, *stay in (
        *[(1, INPATIENT, -40, -31), (1, INPATIENT, -31, -2), (1, OUTPATIENT, -1, -1)],
        *[(2, WARD, 0, 5), (3, INPATIENT, -2, 5), (3, INPATIENT, -9)],
    ):
        visit(people, person, *stay)
    cdm = database(with_visit_kinds(people.tables), indexes(engine, indexed))
    found = build(cdm, [1, 2, 3], f"{stem}AnyTimePrior", "ConditionOccurrenceShortTerm")
    assert by_id(found) == {23104: [1, 1, 1], 23105: [1, 1, 0]}
    assert found.covariates.name[1].endswith("relative to index: Rash (inpatient)")
    assert by_id(build(cdm, [1, 2, 3], f"{stem}ShortTerm")) == {23108: [0, 1, 0]}
    assert stem not in caplog.text


def test_a_study_with_counts_and_values_is_saved_fitted_and_exported(database, tmp_path):
    n, others = 400, ["Hfrs", "DemographicsPriorObservationTime", "DemographicsIndexYearMonth"]
    people = busy(n)
    chosen = dict.fromkeys([*AMOUNTS, *others, "ConditionOccurrencePrimaryInpatientLongTerm"], True)
    ends = {"today": 0, "last_week": -7}
    analyses = {
        name: {"covariates": {"feature_extraction": chosen | {"endDays": day}, "exclude": [31]}}
        for name, day in ends.items()
    }
    analyses["usual"] = {"covariates": {"preset": "detailed"}, "methods": ["iptw"]}
    methods = {"methods": ["offset_dml", "iptw"], "learners": ["lasso"]}
    cdm = database(with_visit_kinds(with_codes(people, ("ICD10", "M19", s.ARTHRITIS))))
    od.save_study_data(od.extract_study(cdm, s.study(analyses=analyses, **methods)), tmp_path / "d")
    results = od.fit_study(od.load_study_data(tmp_path / "d"))
    assert set(results.estimates.status) == {"ok"}

    # The study's drugs and its excluded concept are in no count.
    drugs = people.tables["drug_exposure"].set_index("person_id").drug_concept_id
    for name, day in ends.items():
        plain = plain_amounts(people.tables, n, day, [s.ALPHA, s.BETA, 31])
        own = results.balance[results.balance.analysis == name].drop_duplicates("covariate_id")
        means = own.set_index("covariate_id").target_mean_before[plain.columns]
        np.testing.assert_allclose(means, plain[drugs != s.BETA].mean(), rtol=1e-4)
    is_share = results.covariate_ref.set_index("covariate_id").is_share
    assert not is_share[[*plain.columns, 1926]].any() and is_share[[24106]].all()

    # Sharing their scans changes nothing for the usual covariates.
    alone = od.run_study(cdm, s.study(methods=["iptw"], learners=["lasso"]))
    s.assert_same_tables(results, alone, analysis="usual")

    od.save_bundle(od.make_bundle(results, "site"), tmp_path / "site.zip")
    sent = od.load_bundle(tmp_path / "site.zip").balance.query("analysis == 'today'")
    sent = sent.drop_duplicates("covariate_id").set_index("covariate_id").target_mean_before
    assert not (sent.index % 1000).isin([11, *range(705, 709), *range(923, 926)]).any()
    ids = [1908, 1920]
    true = plain_amounts(people.tables, n, 0, [s.ALPHA, s.BETA])[drugs != s.BETA].mean()
    np.testing.assert_allclose(sent[ids], true[ids], rtol=0.05)  # they are rounded


def test_counts_of_visits_tell_two_sets_of_domains_apart():
    def resolved(analysis, **more):
        return od.CovariateSettings(feature_extraction={analysis: True}, **more).resolved()

    assert "Visit" in resolved("VisitCountLongTerm").domains
    assert "Visit" not in resolved("MeasurementLongTerm").domains
    assert not resolved("VisitCountLongTerm", domains=["Drug"]).wanted()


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
