"""A fingerprint is of what a study does, however its file is worded."""

import pickle
import random

import pydantic
import pytest
import support as s
import yaml

import omop_dml as od
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import Analysis
from omop_dml.stats.effect import NotEstimable, Status

ON_TREATMENT = {"risk_window": "on_treatment"}
PAIR = {"target": "alpha", "comparator": "beta"}


def bleed(**settings):
    return {"outcomes": {"bleed": {"concepts": [s.BLEED], **settings}}}


def pair(**settings):
    return {"reference": None, "comparisons": [PAIR | settings]}


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ({"follow_up": ON_TREATMENT}, {"follow_up": ON_TREATMENT | {"gap_days": 30}}),
        ({"follow_up": ON_TREATMENT}, {"follow_up": ON_TREATMENT | {"grace_days": 30}}),
        ({}, {"follow_up": {"horizon_days": 365, "censor_at_switch": False}, "seed": 0}),
        ({}, {"analyses": {"main": {}}}),
        ({}, bleed(follow_up={"horizon_days": 365}, prior_outcome={"exclude": True})),
        (pair(), pair(population={"prior_observation_days": 365}, covariates={"exclude": []})),
        ({"seed": 3}, {"analyses": {"main": {"seed": 3}}}),
        (
            {"analyses": {"a": {}, "b": {"seed": 1}}},
            {"analyses": {"b": {"seed": 1}, "a": {"seed": 0}}},
        ),
    ],
)
def test_other_words_for_the_same_study(short, long):
    assert s.study(**short).fingerprint == s.study(**long).fingerprint


DIFFERENT = [
    {},
    {"follow_up": ON_TREATMENT},
    {"follow_up": ON_TREATMENT | {"gap_days": 31}},
    {"follow_up": {"end_date": "2019-12-31"}},
    {"population": {"common_period": False, "sex": "female"}},
    {"population": {"common_period": False, "in_both_arms": "remove_all"}},
    {"population": {"common_period": False, "prior_outcome": {"exclude": False}}},
    {"analyses": {"first": {}}},
    {"analyses": {"first": {}, "second": {"follow_up": ON_TREATMENT}}},
    {"analyses": {"first": {}, "second": {"follow_up": ON_TREATMENT}}}
    | bleed(follow_up={"horizon_days": 9}),
    {"analyses": {"first": {}, "second": {"follow_up": {"horizon_days": 9}}}},
    {"analyses": {"first": {}, "second": {"follow_up": {"horizon_days": 9}}}}
    | bleed(follow_up={"horizon_days": 9}),
    {
        "follow_up": ON_TREATMENT | {"gap_days": 9},
        "analyses": {"itt": {"follow_up": {"risk_window": "intention_to_treat"}}},
    },
    {
        "covariates": {"feature_extraction": s.FEATURE_EXTRACTION},
        "analyses": {"first": {"covariates": {"exclude": [s.RASH]}}},
    },
    {"subgroups": {"asian": {"race": "asian"}}},
    bleed(follow_up={"start_day": 0}),
    bleed(prior_outcome={"lookback_days": 90}),
    pair(),
    pair(nesting={"concepts": s.COUGH}),
    pair(population={"min_age": 40}),
    pair(covariates={"exclude": [s.COUGH]}),
]


def test_any_other_setting_changes_it():
    assert len({s.study(**changes).fingerprint for changes in DIFFERENT}) == len(DIFFERENT)


def settings_in_force(study):
    return [
        (
            analysis.resolved().changed({"follow_up": {"extend_cohorts": None}}),
            fingerprint.in_force(study, analysis.follow_up),
            analysis.population_of(group.listed),
            fingerprint.in_force(study, analysis.follow_up_of(outcome)),
            analysis.prior_outcome_of(group.listed, outcome),
        )
        for analysis in study.every_analysis.values()
        for group in study.groups
        for outcome in study.outcomes.values()
    ]


@pytest.mark.parametrize("changes", DIFFERENT, ids=range(len(DIFFERENT)))
def test_a_packed_study_has_every_setting_and_the_same_ones(changes, tmp_path):
    study, path = s.study(**changes), tmp_path / "packed.yaml"
    od.pack_study(study, path)
    assert od.load_study(path).fingerprint == study.fingerprint
    assert settings_in_force(od.load_study(path)) == settings_in_force(study)
    written = fingerprint.flattened(yaml.safe_load(path.read_text()))
    every = set(fingerprint.flattened(Analysis().model_dump())) - {"covariates.feature_extraction"}
    assert every <= set(written)
    assert (written["follow_up.gap_days"] is not None) == study.follow_up.on_treatment


def random_window(rng):
    options = {
        "risk_window": ["on_treatment", "on_treatment", "intention_to_treat"],
        "gap_days": [0, 30, 90],
        "grace_days": [0, 30, 90],
        "censor_at_switch": [True, False],
        "horizon_days": [90, 365],
    }
    return {"follow_up": {k: rng.choice(v) for k, v in options.items() if rng.random() < 0.4}}


@pytest.mark.parametrize(
    "alpha", [{"concepts": s.ALPHA}, {"cohort": {"entry": {"concepts": 11}, "exit": {"days": 9}}}]
)
def test_equal_fingerprints_mean_equal_settings_and_survive_packing(alpha):
    rng, seen = random.Random(0), {}
    exposures = {"alpha": alpha, "beta": {"concepts": s.BETA}}
    for _ in range(600):
        analyses = {name: random_window(rng) for name in rng.choice([[], ["a"], ["a", "b"]])}
        try:
            windows = random_window(rng) | bleed(**random_window(rng))
            study = s.study(exposures=exposures, analyses=analyses, **windows)
        except pydantic.ValidationError:  # a gap by intention to treat
            continue
        packed = od.Study(**study.written_out())
        assert (packed, settings_in_force(packed)) == (study, settings_in_force(study))
        assert seen.setdefault(study.fingerprint, settings_in_force(study)) == settings_in_force(
            study
        )
    assert len(seen) > 100


def test_an_edit_of_a_packed_study_reaches_its_pairs_outcomes_and_analyses():
    parts = pair(population={"min_age": 30}) | bleed(follow_up={"horizon_days": 90})
    analyses = {"other": {"population": {"max_age": 70}, "follow_up": {"start_day": 2}}}
    packed = s.study(analyses=analyses, **parts).written_out()
    packed["population"]["sex"], packed["follow_up"]["end_date"] = "female", "2020-01-01"
    [(*_, population, window, _)] = settings_in_force(od.Study(**packed))
    assert (population.sex, population.min_age, population.max_age) == ("female", 30, 70)
    assert (window.end_date.year, window.start_day, window.horizon_days) == (2020, 2, 90)


def test_pairs_in_another_order_are_named_as_that():
    pairs = [PAIR, {"target": "beta", "comparator": "alpha"}]
    studies = (s.study(reference=None, comparisons=own) for own in (pairs, pairs[::-1]))
    found = fingerprint.differences(*map(fingerprint.resolved, studies))
    assert found == "the order of its comparisons"


def test_what_a_cluster_sends_can_be_pickled():
    reason = pickle.loads(pickle.dumps(NotEstimable(Status.NO_EVENTS, "nobody has it")))
    assert (reason.status, reason.detail) == (Status.NO_EVENTS, "nobody has it")
    for changes in DIFFERENT:
        assert pickle.loads(pickle.dumps(s.study(**changes))) == s.study(**changes)
