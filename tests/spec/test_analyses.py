"""Named variations of a study, and outcomes with settings of their own."""

from collections import Counter

import pytest
import support as s
from sqlalchemy.sql import visitors

import omop_dml as od
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.spec.fingerprint import in_force
from omop_dml.stats.solvers.lasso.fit_batch import FitBatch

EVERYONE = {"common_period": False}
ANALYSES = {
    "one year": {},
    "short": {"follow_up": {"start_day": 0, "horizon_days": 200}},
    "on treatment": {"follow_up": {"risk_window": "on_treatment", "grace_days": 300}},
    "young": {"population": EVERYONE | {"max_age": 60}},
    "with earlier": {"population": EVERYONE | {"prior_outcome": {"exclude": False}}},
    "conditions": {"covariates": {"domains": ["Condition"]}},
    "theirs": {"covariates": {"feature_extraction": s.FEATURE_EXTRACTION, "exclude": [s.COUGH]}},
    "trimmed": {"weighting": {"trim": 0.38}, "methods": ["iptw", "cox_iptw"]},
    "other folds": {"seed": 4, "cross_fitting": {"folds": 3}},
}


def untidy(drug, rng):
    bleeds = [(s.BLEED, day) for day in (-400, -20, 0) if rng.random() < 0.04]
    return bleeds + [(drug, 25, 80)] * (rng.random() < 0.5)


@pytest.fixture(scope="module")
def people():
    return s.trial(900, drugs=(s.ALPHA, s.BETA, s.GAMMA), also=untidy)


def three_drugs(**changes):
    drugs = {"alpha": s.ALPHA, "beta": s.BETA, "gamma": s.GAMMA}
    settings = {
        "exposures": {name: {"concepts": drug} for name, drug in drugs.items()},
        "methods": ["offset_dml", "aipw", "cox_iptw"],
        "negative_controls": [s.RASH],
        "subgroups": {"older": {"min_age": 50}},
    }
    return s.study(**settings | changes)


def test_each_analysis_is_the_study_with_its_settings(database, people):
    cdm = database(people)
    together = od.run_study(cdm, three_drugs(analyses=ANALYSES))
    for name, changes in ANALYSES.items():
        s.assert_same_tables(together, od.run_study(cdm, three_drugs(**changes)), analysis=name)
    weighted = together.estimates.query("method == 'cox_iptw' and outcome == 'bleed'")
    assert weighted.groupby("analysis").estimate.first().nunique() == len(ANALYSES)


def test_an_analysis_changes_only_what_it_names():
    study = s.study(
        population={"min_age": 18, "prior_outcome": {"lookback_days": 90}},
        analyses={"women": {"population": {"sex": "female", "prior_outcome": {"exclude": True}}}},
    )
    found = study.analysis("women").population
    assert (found.min_age, found.sex, found.prior_outcome.lookback_days) == (18, "female", 90)


ON_TREATMENT = {"risk_window": "on_treatment"}


@pytest.mark.parametrize(
    ("own", "changes"),
    [
        (ON_TREATMENT, {"gap_days": 90}),
        (ON_TREATMENT | {"gap_days": 0, "grace_days": 0}, {"gap_days": 90}),
        (ON_TREATMENT | {"gap_days": 30, "grace_days": 30}, {"gap_days": 90}),
        ({}, ON_TREATMENT),
        ({"censor_at_switch": False}, ON_TREATMENT),
        (ON_TREATMENT, {"risk_window": "intention_to_treat"}),
        (ON_TREATMENT | {"censor_at_switch": True}, {"risk_window": "intention_to_treat"}),
    ],
)
def test_what_the_study_gives_is_inherited_even_if_it_is_the_default(own, changes):
    separate = od.FollowUp(**own | changes).resolved()
    by_analysis = s.study(follow_up=own, analyses={"main": {"follow_up": changes}})
    by_outcome = s.study(follow_up=own, outcomes={"bleed": {"concepts": 1, "follow_up": changes}})
    for given in by_analysis, by_outcome:
        for study in given, od.Study(**given.written_out()):
            window = study.analysis("main").follow_up_of(study.outcomes["bleed"])
            assert in_force(study, window) == in_force(study, separate)


def test_a_gap_that_an_analysis_dropped_is_asked_for():
    settings = {
        "follow_up": ON_TREATMENT | {"gap_days": 60},
        "analyses": {"itt": {"follow_up": {"risk_window": "intention_to_treat"}}},
    }
    with pytest.raises(ValueError, match="gap_days could be the study's or the default"):
        s.study(outcomes={"bleed": {"concepts": 1, "follow_up": ON_TREATMENT}}, **settings)
    s.study(outcomes={"bleed": {"concepts": 1, "follow_up": settings["follow_up"]}}, **settings)


def test_an_outcome_that_overrules_says_so(people):
    keep = {"population": {"prior_outcome": {"exclude": False}}}
    own = {"prior_outcome": {"exclude": True}, "follow_up": {"horizon_days": 90}}
    outcomes = {"bleed": {"concepts": s.BLEED} | own}
    analyses = {"main": {}, "long": {"follow_up": {"horizon_days": 700}}, "keep": keep}
    notes = s.results_of(people, s.study(outcomes=outcomes, analyses=analyses)).notes
    assert [note for note in notes if "keeps its own" in note] == [
        "outcomes.bleed keeps its own horizon_days in the analysis 'long', which sets another.",
        "outcomes.bleed keeps its own exclude in the analysis 'keep', which sets another.",
    ]
    pair = {"target": "alpha", "comparator": "beta"} | keep
    results = s.results_of(people, s.study(outcomes=outcomes, reference=None, comparisons=pair))
    assert "keeps its own exclude in alpha against beta" in " ".join(results.notes)
    assert "For bleed, we required no earlier record" in od.methods_paragraph(results)


def scans(cdm, study, monkeypatch):
    """How often each event table is named in the queries that are run."""
    with monkeypatch.context() as patch:
        calls = [s.spy(patch, cdm, name) for name in ("fetch", "fetch_rows", "fetch_integers")]
        od.extract_study(cdm, study)
    queries = {id(query): query for own in calls for (query,) in own}
    names = {table.name for table in EVENT_TABLES.values()}
    aliases = (
        alias
        for query in queries.values()
        for alias in {part for part in visitors.iterate(query) if hasattr(part, "element")}
    )
    return Counter(name for a in aliases if (name := getattr(a.element, "name", None)) in names)


def test_more_pairs_analyses_and_outcomes_scan_no_more(database, people, monkeypatch):
    cdm, names = database(people), ["alpha", "beta", "gamma"]
    pairs = [{"target": a, "comparator": b} for a in names for b in names if a != b]
    outcomes = {f"outcome {k}": {"concepts": [s.BLEED, s.RASH][k % 2]} for k in range(60)}
    analyses = {name: ANALYSES[name] for name in ("on treatment", "short", "young")}
    many = three_drugs(reference=None, comparisons=pairs, outcomes=outcomes, analyses=analyses)
    one = three_drugs(reference=None, comparisons=pairs[:1], **ANALYSES["on treatment"])
    od.extract_study(cdm, one)  # a connection asks only once whether a table has a row
    assert scans(cdm, many, monkeypatch) == scans(cdm, one, monkeypatch)
    assert scans(cdm, one, monkeypatch)["drug_exposure"] == 3  # starts, treatment, covariates


def test_a_model_that_analyses_share_is_fitted_once(database, people, monkeypatch):
    cdm, fits = database(people), s.spy(monkeypatch, FitBatch, "__init__")

    def count(**changes):
        fits.clear()
        od.run_study(cdm, three_drugs(**changes))
        return len(fits)

    varied = {"a": {}, "b": {"weighting": {"max_weight": 3}}, "c": {"methods": ["offset_dml"]}}
    assert count(analyses=varied) == count() > 0
    windows = {str(days): {"follow_up": {"horizon_days": days}} for days in (100, 200, 365)}
    # Each window has an outcome model of its own, for the risk score, and they share the rest.
    alone, one_pair = count(methods=["iptw"]), 2
    assert count(analyses=windows, methods=["iptw"]) == alone + 2 * (alone - 2 * one_pair)


def test_an_outcome_with_its_own_window_and_look_back(database, people):
    cdm, own = database(people), {"start_day": 5, "horizon_days": 120}
    outcomes = {
        "bleed": {"concepts": s.BLEED},
        "early": {"concepts": s.BLEED, "follow_up": own, "prior_outcome": {"lookback_days": 30}},
    }
    together = od.run_study(cdm, three_drugs(outcomes=outcomes, negative_controls=[])).estimates
    as_early = {"follow_up": own, "population": EVERYONE | {"prior_outcome": {"lookback_days": 30}}}
    for name, changes in ("bleed", {}), ("early", as_early):
        alone = od.run_study(cdm, three_drugs(negative_controls=[], **changes)).estimates
        ours = together[together.outcome == name].reset_index(drop=True)
        assert ours.assign(outcome="bleed").equals(alone)


@pytest.mark.parametrize(
    ("prior", "fates"),
    [
        ({}, "----E"),
        ({"lookback_days": 30}, "F---E"),
        ({"lookback_days": 0}, "FFE-E"),
        ({"exclude": False}, "FFEFE"),
    ],
)
def test_persons_with_a_prior_outcome(database, prior, fates):
    """Each is left out (-), stays free of the outcome (F), or has the event (E) on day 40."""
    people = s.People()
    for person, days in enumerate([[-31], [-30], [-900, -1, 40], [0], [40, 41]]):
        people.add(person, (s.ALPHA, 0), *((s.BLEED, day) for day in days))
    study = s.study(population=EVERYONE | {"prior_outcome": prior})
    population, *_ = s.population_of(database(people), study)
    followed = population.followed(*population.comparisons(), "bleed")
    assert "".join("-FE"[k] for k in 1 * followed.at_risk + followed.event) == fates
    assert set(followed.day[followed.event]) == {40}


def test_follow_up_ends_on_a_date(database):
    people = s.People()
    for person, (index, bleed) in enumerate(
        [(0, 100), (0, 101), (-400, 50), (99, 500), (100, 500)]
    ):
        people.add(person, (s.ALPHA, index), (s.BLEED, bleed))
    study = s.study(follow_up={"end_date": str(s.DAY_0 + 100)})
    population, *_ = s.population_of(database(people), study)
    followed = population.followed(*population.comparisons(), "bleed")
    assert followed.at_risk.tolist() == [True, True, True, True, False]
    assert followed.event.tolist() == [True, False, False, False, False]
    assert followed.censored.tolist() == [False, True, False, True, False]
    assert followed.day[:4].tolist() == [100, 100, 365, 1]
