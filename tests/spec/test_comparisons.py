"""Listed pairs, each with its own population."""

import numpy as np
import pydantic
import pytest
import support as s

import omop_dml as od

DRUGS = {"alpha": s.ALPHA, "beta": s.BETA, "gamma": s.GAMMA}
EXPOSURES = {name: {"concepts": drug} for name, drug in DRUGS.items()}
METHODS = ["offset_dml", "cox_matched", "hazard_dml"]
PAIRS = [
    {"target": "alpha", "comparator": "beta"},
    {"target": "gamma", "comparator": "beta", "population": {"min_age": 35}},
    {"target": "gamma", "comparator": "alpha", "covariates": {"exclude": [s.SMOKER]}},
    {"target": "beta", "comparator": "alpha", "nesting": {"concepts": s.COUGH}},
]


def listing(*pairs, **changes):
    return s.study(exposures=EXPOSURES, reference=None, comparisons=pairs, **changes)


def with_other_drugs(drug, rng):
    """Some took another of the three before, or go on to one."""
    other = rng.choice([one for one in DRUGS.values() if one != drug])
    return [(other, int(rng.integers(-200, 200)))] * (rng.random() < 0.3)


@pytest.fixture(scope="module")
def people():
    return s.trial(1500, drugs=tuple(DRUGS.values()), also=with_other_drugs)


def test_each_pair_is_the_study_of_its_two_exposures(database, people):
    cdm = database(people)
    shared = {
        "methods": METHODS,
        "negative_controls": [s.RASH],
        "follow_up": {"censor_at_switch": True},
    }
    together = od.run_study(cdm, listing(*PAIRS, **shared))
    assert set(together.estimates.status) == {"ok"}
    for pair in PAIRS:
        target, comparator = pair["target"], pair["comparator"]
        part = {"target": target, "comparator": comparator}
        s.assert_same_tables(together, od.run_study(cdm, listing(pair, **shared)), **part)

        alone = s.study(
            exposures={name: EXPOSURES[name] for name in (target, comparator)},
            reference=comparator,
            indication=pair.get("nesting"),
            population={"common_period": False} | pair.get("population", {}),
            covariates=pair.get("covariates", {}),
            **shared,
        )
        ours = together.estimates.query("target == @target and comparator == @comparator")
        assert ours.reset_index(drop=True).equals(od.run_study(cdm, alone).estimates)


def test_a_third_drug_is_a_covariate_and_excludes_nobody(people):
    results = s.results_of(people, listing(*PAIRS[:3], methods=["iptw"]))
    names = results.balance.groupby(["target", "comparator"]).name.agg(" ".join)
    assert ["Gamma" in text for text in names] == [True, False, False]
    assert ["Smoker" in text for text in names] == [True, False, True]


def members(cdm, study):
    return {name: rows.subject_id.tolist() for name, rows in s.arms_of(cdm, study).items()}


def test_a_nesting_cohort_must_cover_the_index_day(database):
    people = s.People()
    for person, day in enumerate([-31, -30, 0, 1]):
        people.add(person, (s.ALPHA, 0), (s.COUGH, day))
    people.add(4, (s.ALPHA, 0), (s.COUGH, -300), (s.COUGH, -5)).add(5, (s.ALPHA, 0))
    cdm = database(people.add(6, (s.BETA, 0), (s.COUGH, -1)))
    month = {"entry": {"concepts": s.COUGH}, "limit": "all", "exit": {"days": 30}}
    for nesting, kept in ({"cohort": month}, [1, 2, 4]), ({"concepts": s.COUGH}, [0, 1, 2, 4]):
        study = listing(PAIRS[0] | {"nesting": nesting})
        assert list(members(cdm, study).values()) == [kept, [6]]


@pytest.mark.parametrize(
    ("rule", "on_alpha", "on_beta"),
    [
        ("keep_first", [1, 3], [2, 4]),
        ("remove_all", [1], [2]),
        ("keep_all", [1, 3, 4, 5], [2, 3, 4, 5]),
    ],
)
def test_persons_in_both_arms(database, rule, on_alpha, on_beta):
    people = s.People().add(1, (s.ALPHA, 0)).add(2, (s.BETA, 0))
    people.add(3, (s.ALPHA, 0), (s.BETA, 50)).add(4, (s.ALPHA, 50), (s.BETA, 0))
    people.add(5, (s.ALPHA, 0), (s.BETA, 0))
    study = s.study(population={"in_both_arms": rule, "common_period": False})
    assert members(database(people), study) == {"alpha": on_alpha, "beta": on_beta}


def test_one_who_is_in_both_arms_has_two_indexes_and_two_histories(database):
    people = s.People().add(1, (s.ALPHA, 0), (s.BLEED, 20), (s.BETA, 50), (s.ALPHA, 80))
    population = {"in_both_arms": "keep_all", "common_period": False}
    study = s.study(population=population, follow_up={"censor_at_switch": True})
    found, *_ = s.population_of(database(people), study)
    followed = found.followed(*found.comparisons(), "bleed")
    assert followed.at_risk.tolist() == followed.event.tolist() == [True, False]
    assert found.last_day(study.follow_up, None).tolist() == [49, 29]


@pytest.mark.parametrize(("sex", "kept"), [("female", [1]), ("Male", [2]), (None, [1, 2, 3])])
def test_a_population_of_one_sex(database, sex, kept):
    people = s.People()
    for person, gender in enumerate([8532, 8507, 0], 1):
        people.add(person, (s.ALPHA, 0), gender=gender)
    study = s.study(population={"sex": sex, "common_period": False})
    assert members(database(people), study)["alpha"] == kept


def test_a_placeholder_is_read_alike_beside_another_pair(database):
    """The other pair's persons are observed for longer, which says nothing about these."""
    people, never = s.People(), s.day_of("9999-12-31")
    for person in range(60):
        drug = list(DRUGS.values())[person % 3]
        late = 900 * (drug == s.GAMMA)
        people.add(
            person,
            (drug, late),
            (s.COUGH, late + person),
            observed=[(-900, never if person < 6 else 100 + 2 * late)],
        )
    cdm, window = database(people), {"follow_up": {"horizon_days": None}, "methods": ["cox_crude"]}
    alone, beside = (s.arms_of(cdm, listing(*pairs, **window)) for pairs in (PAIRS[:1], PAIRS[:2]))
    for name, rows in alone.items():
        np.testing.assert_array_equal(rows.cohort_end_date, beside[name].cohort_end_date)


def test_a_drug_under_two_names_gives_no_small_group_away():
    people = s.trial(400).add(999, (s.ALPHA, 0), born=2005)
    adults = {"target": "adults", "comparator": "beta", "population": {"min_age": 18}}
    exposures = EXPOSURES | {"adults": EXPOSURES["alpha"]}
    study = s.study(exposures=exposures, reference=None, comparisons=[PAIRS[0], adults])
    results = s.results_of(people, study)
    assert np.ptp(results.estimates.target_subjects) == 1
    bundle = od.make_bundle(results, "site")
    shown = np.concatenate([bundle.estimates.target_subjects, bundle.attrition.target_subjects])
    assert len(set(shown[shown > 0])) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"comparisons": [PAIRS[0], PAIRS[0]]}, "listed twice"),
        ({"comparisons": [{"target": "alpha", "comparator": "alpha"}]}, "compared with itself"),
        ({"comparisons": [{"target": "alpah", "comparator": "beta"}]}, "Did you mean 'alpha'"),
        ({"comparisons": [PAIRS[0] | {"population": {"minage": 4}}]}, "min_age"),
        ({"comparisons": []}, "list pairs under comparisons"),
        ({"comparisons": PAIRS, "reference": "beta"}, "beside comparisons"),
        ({"comparisons": PAIRS, "population": {"max_age": 30}}, "min_age"),
        (
            {"comparisons": PAIRS, "analyses": {"old": {"population": {"min_age": 65}}}},
            "min_age is set by the pair and by the analysis",
        ),
    ],
)
def test_pairs_that_make_no_sense(changes, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        s.study(**{"exposures": EXPOSURES, "reference": None} | changes)
