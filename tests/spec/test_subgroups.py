"""Subgroups at a site, in its bundle and over a network."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.special import expit
from scipy.stats import norm

import omop_dml as od

WOMAN, MAN = 8532, 8507
ASIAN, KOREAN, WHITE, HISPANIC, NOT_HISPANIC = 8515, 38003585, 8527, 38003563, 38003564
WOMEN = {"women": {"sex": "female"}}
LOG_OR = "estimand == 'marginal_log_or'"


def test_race_and_ethnicity(database):
    people = s.People()
    traits = [(ASIAN, HISPANIC), (KOREAN, NOT_HISPANIC), (WHITE, 0), (0, HISPANIC), (None, None)]
    for person, (race, ethnicity) in enumerate(traits):
        people.add(person, (s.ALPHA, 0))
        people.rows["person"][-1] |= {"race_concept_id": race, "ethnicity_concept_id": ethnicity}
    tables = people.tables
    tables["person"] = tables["person"].convert_dtypes()
    above = pd.DataFrame({"ancestor_concept_id": [ASIAN], "descendant_concept_id": [KOREAN]})
    tables["concept_ancestor"] = pd.concat([tables["concept_ancestor"], above]).convert_dtypes()
    subgroups = {
        "asian": {"race": "Asian"},
        "either": {"race": [KOREAN, "white"]},
        "both": {"race": "asian", "ethnicity": HISPANIC},
    }
    population, *_ = s.population_of(database(tables), s.study(subgroups=subgroups))
    found = population.subgroups(*population.comparisons())
    assert {name: np.flatnonzero(rows).tolist() for name, rows in found.items()} == {
        "asian": [0, 1],
        "not asian": [2],
        "either": [1, 2],
        "not either": [0],
        "both": [0],
        "not both": [1, 2],
    }


def site(seed, n=3000, in_women=0.0, in_men=0.0, women=0.5, risk=-1.5):
    rng, people = np.random.default_rng(seed), s.People()
    for k in range(n):
        is_woman, treated = rng.random() < women, rng.random() < 0.5
        bleeds = rng.random() < expit(risk + treated * (in_women if is_woman else in_men))
        records = [(s.ALPHA if treated else s.BETA, 0)] + [(s.BLEED, 50)] * int(bleeds)
        people.add(k, *records, gender=WOMAN if is_woman else MAN)
    return people


def test_the_test_of_interaction_is_that_of_two_tables():
    results = s.results_of(site(0, in_women=0.7), s.study(subgroups=WOMEN))
    rows = results.heterogeneity.query(LOG_OR).set_index("subgroup")
    events = rows[["target_outcomes", "comparator_outcomes"]].to_numpy()
    free = rows[["target_subjects", "comparator_subjects"]].to_numpy() - events
    difference = [1, -1] @ np.log(events / free) @ [1, -1]
    se = np.sqrt((1 / events + 1 / free).sum())
    assert rows.interaction_estimate.tolist() == pytest.approx([difference, -difference])
    assert rows.interaction_se.tolist() == pytest.approx([se, se], rel=1e-3)
    assert rows.interaction_p["women"] == pytest.approx(2 * norm.sf(difference / se), rel=0.05)
    assert rows.interaction_p["women"] < 0.001


def test_imbalance_that_cancels_overall_is_found_within():
    """Women who smoke get alpha, and men who smoke get beta."""
    rng, people = np.random.default_rng(0), s.People()
    for k in range(3000):
        is_woman, smokes = k % 2, rng.random() < 0.5
        treated = rng.random() < (0.7 if smokes == is_woman else 0.3)
        records = [(s.ALPHA if treated else s.BETA, 0)] + [(s.SMOKER, -5)] * smokes
        records += [(s.BLEED, 50)] * (rng.random() < 0.1 + 0.3 * smokes)
        people.add(k, *records, gender=WOMAN if is_woman else MAN)
    study = s.study(subgroups=WOMEN, methods=["iptw"])
    assert (s.results_of(people, study).heterogeneity.max_smd < 0.02).all()  # it finds the product
    results = s.results_of(people, study.model_copy(update={"learners": "lasso"}))
    assert results.estimates.unblind.all()
    within = results.heterogeneity
    assert (within.max_smd > 0.6).all()
    assert set(within.balance_diagnostic) == {"FAIL"}
    assert within.least_balanced.str.contains("Smoker").all()
    assert not within.unblind.any()
    sent = od.make_bundle(results, "site").heterogeneity
    assert sent.estimate.isna().all()
    assert set(od.pool(od.make_bundle(results, "site")).heterogeneity.status) == {"no_site"}


def test_power_and_effective_size_are_the_subgroups_own():
    rows = s.results_of(site(1, women=0.02, risk=0), s.study(subgroups=WOMEN)).heterogeneity
    rows = rows.query(LOG_OR).set_index("subgroup")
    assert rows.mdrr["women"] > 3 * rows.mdrr["not women"]
    assert rows.effective_sample_size["women"] < 30 < 1000 < rows.effective_sample_size["not women"]


def subgroup_files(people, path):
    study = s.study(subgroups=WOMEN, methods=["crude", "cox_crude"], diagnostics={"max_smd": 5})
    od.save_bundle(od.make_bundle(s.results_of(people, study), "site"), path)
    with zipfile.ZipFile(path) as archive:
        return pd.read_csv(io.BytesIO(archive.read("heterogeneity.csv")))


def test_a_few_events_in_a_subgroup_cannot_be_told_apart(tmp_path):
    """The target arm has 41 events in all, of which 1 to 3 are in women."""
    found = []
    for few in 1, 2, 3:
        people = s.People()
        for k in range(800):
            treated, is_woman, place = k % 2, k < 400, k % 400 // 2
            events = (few if is_woman else 41 - few) if treated else 30
            records = [(s.ALPHA if treated else s.BETA, 0)] + [(s.BLEED, 50)] * (place < events)
            people.add(k, *records, gender=WOMAN if is_woman else MAN)
        found.append(subgroup_files(people, tmp_path / "site.zip"))
    assert set(found[0].query("subgroup == 'women'").target_outcomes) == {-8}
    assert set(found[0].query("subgroup != 'women'").status) == {"ok"}
    for other in found[1:]:
        pd.testing.assert_frame_equal(*(x.query("subgroup == 'women'") for x in (found[0], other)))


def pooled_over(*sites):
    study = s.study(subgroups=WOMEN)
    results = [s.results_of(people, study) for people in sites]
    bundles = [od.make_bundle(one, str(k)) for k, one in enumerate(results)]
    rows = od.pool(bundles).heterogeneity.query(f"{LOG_OR} and model == 'fixed'")
    return rows.set_index("subgroup"), results, bundles


def test_pooling_weights_each_site_by_its_precision():
    pooled, results, _ = pooled_over(*(site(seed, in_women=0.7) for seed in range(3)))
    own = pd.concat(one.heterogeneity.query(LOG_OR) for one in results)
    for name, rows in own.groupby("subgroup"):
        for prefix in "", "interaction_":
            weight, se = rows[f"{prefix}se"] ** -2, pooled[f"{prefix}se"][name]
            assert se == pytest.approx(weight.sum() ** -0.5, rel=0.05)
            mean = np.average(rows[f"{prefix}estimate"], weights=weight)
            assert pooled[f"{prefix}estimate"][name] == pytest.approx(mean, abs=0.25 * se)
    assert pooled.interaction_p["women"] < 0.001


def test_a_difference_between_sites_is_no_interaction():
    """The drug is harmful at the site with most women, and to both sexes alike."""
    harmful = site(0, 5000, in_women=1, in_men=1, women=0.85)
    pooled, *_ = pooled_over(harmful, site(1, 5000, women=0.15))
    assert pooled.estimate["women"] - pooled.estimate["not women"] > 0.5
    assert pooled.interaction_p["women"] > 0.05


def test_pool_names_the_settings_that_differ():
    study = s.study(analyses={"a": {}, "b": {"seed": 1}})
    results = s.results_of(site(0, 200), study)
    changes = {"analyses": {"a": {}, "b": {"seed": 2}}, "subgroups": WOMEN}
    other = od.make_bundle(replace(results, study=study.model_copy(update=changes)), "other")
    with pytest.raises(od.BundleError) as refusal:
        od.pool([other], study)
    assert "subgroups.women (added), analyses.b.seed (2, not 1)." in str(refusal.value)
