"""A paper's parts, from one site and from a network."""

import json
from dataclasses import replace
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od

STUDY = s.study(methods=["iptw"], diagnostics={"max_smd": 0.3})


@pytest.fixture(scope="module")
def sites():
    return [s.results_of(s.trial(n, seed), STUDY) for seed, n in enumerate([2500, 1500])]


@pytest.fixture(scope="module")
def pooled(sites):
    return od.pool(od.make_bundle(one, f"Site {k}") for k, one in enumerate(sites))


def table(folder, name):
    [path] = Path(folder).glob(f"table-*-{name}*.csv")
    return pd.read_csv(path, dtype="str", index_col=0)


def test_one_command_writes_every_part_and_replaces_only_its_own(cli):
    od.save_results(results := s.results_with_hostile_names(), "results")
    assert cli("manuscript", "results", "--out", "paper", "--method", "iptw")[0] == 0
    document, names = (
        docx.Document("paper/manuscript.docx"),
        {x.name for x in Path("paper").iterdir()},
    )
    figures = [sum(name.endswith(kind) for name in names) for kind in (".svg", ".png")]
    assert figures == [len(document.inline_shapes)] * 2 and figures[0] >= 6
    assert len(document.tables) == sum(name.endswith(".csv") for name in names)
    assert [cell.text for cell in document.tables[0].rows[1].cells][:2] == [
        "Persons",
        str(results.estimates.target_subjects[0]),
    ]
    ratio = np.exp(results.estimates.query("method == 'iptw'").estimate.iloc[0])
    assert f"{ratio:.2f} times" in "".join(x.text for x in document.paragraphs)

    Path("paper/mine.txt").write_text("mine")
    assert cli("manuscript", "results", "--out", "paper", "--method", "crude")[0] == 0
    listed = json.loads(Path("paper/manifest.json").read_text())
    assert {x.name for x in Path("paper").iterdir()} == {
        *listed["files"],
        "manifest.json",
        "mine.txt",
    }
    Path("paper/manuscript.docx").write_text("edited")
    s.assert_refused(cli("manuscript", "results", "--out", "paper"), "has been changed since")
    s.assert_refused(cli("manuscript", "results", "--out", "results"), "was not written by")
    s.assert_refused(cli("manuscript", "results", "--out", "x", "--method", "tmle"), "no method")


def test_a_network_s_table_one_is_that_of_all_its_persons(sites, pooled):
    own = [od.table_one(one).set_index("covariate_id") for one in sites]
    found = od.table_one(pooled).set_index("covariate_id")
    sizes = [one.target_subjects_before.iloc[0] for one in own]
    wanted = sum(one.target_mean_before * n for one, n in zip(own, sizes, strict=True)) / sum(sizes)
    both = found.index.intersection(wanted.dropna().index)
    assert len(both) > 8 and abs(found.target_subjects_before.iloc[0] - sum(sizes)) <= 6
    np.testing.assert_allclose(found.target_mean_before[both], wanted[both], atol=0.004, rtol=0.005)
    smoking, age = s.SMOKER * 1000 + 801, 1002
    assert found.smd_before[smoking] == pytest.approx(own[0].smd_before[smoking], abs=0.08)
    assert abs(found.smd_after[smoking]) < 0.03
    assert found.target_sd_before[age] == pytest.approx(own[0].target_sd_before[age], abs=1)


def test_a_network_s_risks_rates_and_periods(cli, sites, pooled):
    own = pd.concat(
        one.time_course.assign(n=one.estimates[:1].filter(like="_subjects").sum(axis=None))
        for one in sites
    )
    exact = od.pool(od.make_bundle(one, str(k), exact_counts=True) for k, one in enumerate(sites))
    for row in exact.time_course.itertuples():
        rows = own[(own.measure == row.measure) & (own.last_day == row.last_day)]
        weights = rows.se**-2 if row.measure == "log_hazard_ratio" else rows.n
        assert abs(row.estimate - np.average(rows.estimate, weights=weights)) < 0.25 * row.se
        assert row.se == pytest.approx(np.hypot(*(rows.se * weights / weights.sum())), rel=0.15)
    both = pooled.time_course.merge(exact.time_course, on=["measure", "last_day"])
    assert (abs(both.estimate_x - both.estimate_y) < both.se_x).all()
    assert set(pooled.time_course.measure) == {"risk", "days_lost", "log_hazard_ratio"}

    od.save_pooled(pooled, "pooled")
    assert cli("manuscript", "pooled", "--out", "paper")[0] == 0
    rates = table("paper", "events-and-rates").query("Drug == 'alpha'")
    assert rates.index.tolist() == ["Site 0", "Site 1", "All that are pooled"]
    events = sum(one.estimates.target_outcomes[0] for one in sites)
    assert abs(int(rates.Events.iloc[-1]) - events) <= 6
    assert len(table("paper", "risks-over-time")) >= 4 and len(table("paper", "follow-up")) == 4


def test_a_site_that_is_left_out_is_not_in_table_one(sites):
    rows = sites[1].estimates.assign(balance_diagnostic="FAIL", unblind=False)
    bundles = od.make_bundle(sites[0], "A"), od.make_bundle(replace(sites[1], estimates=rows), "B")
    persons = od.table_one(od.pool(bundles)).target_subjects_after.iloc[0]
    assert persons == bundles[0].estimates.target_subjects[0]


def test_pooled_hazards_are_not_tested_on_some_of_their_periods(pooled):
    periods = pooled.time_course.query("measure == 'log_hazard_ratio'")
    assert periods.first_day.min() > 1 and len(periods) > 1
    assert periods.proportional_hazards_p.isna().all()
