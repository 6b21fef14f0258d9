"""What the report says is what was done."""

import html
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import support as s
from matplotlib.image import imread
from scipy.stats import chi2
from support import table_in, text_of

import omop_dml as od
from omop_dml.report import wording
from omop_dml.stats.methods import METHOD_NAMES

PLOTS = [getattr(od, name) for name in od.__all__ if re.match("plot_(?!plasmode)", name)]
CODE_NAMES = "no_events|mdrr|ease|followable|offset_dml|cox_matched|log_|negative_control|_arm"


@pytest.fixture(scope="module")
def named():
    return s.results_with_hostile_names()


@pytest.fixture(scope="module")
def matched():
    study = s.study(methods=["cox_matched", "iptw", "crude"], diagnostics={"max_smd": 0.3})
    return s.results_of(s.trial(900, drugs=(s.ALPHA, s.BETA, s.BETA)), study)


@pytest.mark.parametrize("plot", PLOTS, ids=lambda plot: plot.__name__)
@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_plot_saves_and_takes_a_method(named, plot, tmp_path):
    named = od.pool(od.make_bundle(named, "Site")) if plot is od.plot_sites else named
    figure = plot(named, method="offset_dml")
    for name in "plot.png", "plot.svg":
        figure.savefig(tmp_path / name)
    assert imread(tmp_path / "plot.png").std() > 0.02
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    with pytest.raises(od.DataError, match="The study has no"):
        plot(named, "nothing of the kind")
    with pytest.raises(od.DataError, match="The study has no method"):
        plot(named, method="tmle")


@pytest.mark.parametrize(
    ("across", "label"),
    [
        ("methods", "Hazard DML"),
        ("outcomes", "by IPTW"),
        ("analyses", "main, by IPTW"),
        ("subgroups", "Everyone"),
    ],
)
def test_forests(named, across, label):
    method = None if across == "methods" else "iptw"
    drawn = od.plot_forest(named, method=method, across=across)._repr_svg_()
    row = named.estimates.query("method == 'iptw'").iloc[0]
    assert label in drawn and f"{np.exp(row.estimate):.2f} ({np.exp(row.ci_lower):.2f} to" in drawn


def test_one_wide_interval_does_not_squeeze_the_rest(named):
    rows = named.estimates.copy()
    rows.loc[rows.method == "iptw", ["ci_lower", "ci_upper"]] = -9, 9
    limits = [
        od.plot_forest(one).axes[0].get_xlim() for one in (named, replace(named, estimates=rows))
    ]
    assert limits[0] == limits[1]


def test_the_answer_is_the_estimate(named):
    row, page = named.estimates.iloc[0], text_of(od.render_report(named))
    size, low, high = np.exp([row.estimate, row.ci_lower, row.ci_upper])
    assert f"were {size:.2f} times those on beta (95% interval {low:.2f} to {high:.2f})" in page
    assert f"{row.comparator_outcomes} events in {row.comparator_subjects} persons on beta" in page
    curves = named.incidence.groupby("arm").risk.last()
    weighted = named.estimates.query("method == 'iptw'").iloc[0]
    assert [*curves] == pytest.approx([weighted.comparator_risk, weighted.target_risk])
    assert f"{weighted.comparator_risk:.1%} on beta" in page
    age = od.table_one(named).set_index("name").loc["age in years"]
    assert (age.is_share, 40 < age.target_mean_before < 60) == (False, True)


def test_a_matched_answer_has_the_matched_persons_throughout(matched):
    row, page = matched.estimates.iloc[0], od.render_report(matched)
    pairs, everyone = str(row.target_subjects), str(matched.estimates.comparator_subjects.max())
    assert row.target_subjects == row.comparator_subjects < int(everyone) * 0.7
    assert [line[1] for line in table_in(page, "Events and rates")] == [pairs] * 2
    assert table_in(page, "Attrition")[-1][1::2] == [pairs] * 2
    assert table_in(page, "Table 1")[0][2::3] == [everyone, pairs]
    assert f"At risk {pairs} " in text_of(page) and f"At risk {everyone}" not in text_of(page)
    risks = [
        f"{count / int(pairs):.2%}" for count in (row.target_outcomes, row.comparator_outcomes)
    ]
    assert table_in(page, "Risks over time")[3][:3] == ["Risk by day 365", *risks]
    assert everyone in od.plot_incidence(matched, method="iptw")._repr_svg_()
    assert "Matched" not in od.plot_attrition(matched, method="iptw")._repr_svg_()


def test_rates_and_the_number_needed(matched):
    row, page = matched.estimates.iloc[0], od.render_report(matched)
    events, years = row.target_outcomes, row.target_days / 365.25
    rate = 1000 / years * np.r_[events, chi2.ppf([0.025, 0.975], [2 * events, 2 * events + 2]) / 2]
    assert table_in(page, "Events and rates")[0][4] == "{:.1f} ({:.1f} to {:.1f})".format(*rate)
    difference = (row.target_outcomes - row.comparator_outcomes) / row.target_subjects
    needed = (
        f"{np.ceil(1 / abs(difference) - 1e-6):.0f} to {'harm' if difference > 0 else 'benefit'}"
    )
    assert table_in(page, "Risks over time")[3][4].startswith(needed)


def test_a_covariate_has_one_unadjusted_difference_and_its_share_is_rounded_once():
    people = s.People()
    for k in range(2 * 1013):
        records = [(s.SMOKER, -5)] * (k // 2 < (124, 255)[k % 2]) + [(s.BLEED, 50)] * (k % 7 == 0)
        leaves = 20 if k < 300 and k % 3 == 0 else 999
        records += [(s.COUGH, -5)] * (k // 2 < 275)  # 27.147%, which 0.2715 would make 27.2%
        people.add(k, ((s.ALPHA, s.BETA)[k % 2], 0), *records, observed=[(-999, leaves)])
    results = s.results_of(people, s.study(methods=["crude", "cox_crude"]))
    assert (results.balance.smd_before == results.balance.smd_after).all()
    assert results.estimates.max_smd.nunique() == 1
    assert ["27.1%", "27.1%", "0.00"] in [
        line[1:4] for line in table_in(od.render_report(results), "Table 1")
    ]


def test_table_one_has_the_most_imbalanced_and_no_negative_share(named, tmp_path):
    smoking, sex = s.SMOKER * 1000 + 801, 8532001
    assert od.table_one(named, rows=[sex]).covariate_id.tolist()[:2] == [sex, smoking]
    (path := tmp_path / "rows.csv").write_text(
        f'My rows\nlabel,analysisId,covariateIds\nAge,2,\nOurs,1,"{sex},77001"\n'
    )
    found = od.table_one(named, rows=path)
    assert found.section.tolist()[:2] == ["Age", "Ours"] and 5 < found.target_sd_before[0] < 25
    assert found.target_subjects_before[0] == named.estimates.target_subjects[0]

    rows = named.balance.copy()
    rows.loc[rows.covariate_id == smoking, "target_mean_after"] = -0.11
    page = od.render_report(replace(named, balance=rows))
    assert "-11.0%" not in page and "negative weights" in page


def test_the_methods_paragraph_says_what_was_done():
    cohort = {"cohort": {"entry": {"concepts": s.ALPHA}}}
    settings = {
        "negative_controls": [s.RASH, s.COUGH],
        "weighting": {"trim": 0.45, "max_weight": 99},
    }
    settings |= {"exposures": {"alpha": cohort, "beta": {"concepts": s.BETA}}}
    without, trimmed = (
        od.methods_paragraph(s.results_of(s.trial(), s.study(methods=methods, **settings)))
        for methods in (["offset_dml"], ["offset_dml", "iptw_att"])
    )
    assert "No ratio was calibrated" in without and "systematic error" not in without
    assert "For alpha the index was a person's first entry into its cohort" in without
    assert "left out propensity" not in without and "capped" not in without + trimmed
    assert re.search("For IPTW for the treated we left out|no estimate: IPTW for", trimmed)


def test_the_controls_are_named_with_why_they_were_dropped(named):
    [line] = table_in(od.render_report(named), "Negative controls")
    name = s.VOCABULARY["concept"].set_index("concept_id").concept_name[s.RASH]
    assert line[0] == name and line[1] in wording.CONTROL_USES.values()


def test_blinding_and_unblinding(cli):
    od.write_cdm("cdm.duckdb", s.trial().tables)
    study = s.study(methods=["offset_dml"], diagnostics={"max_mdrr": 1.01})
    Path("study.json").write_text(study.model_dump_json())
    _, blind, _ = cli("run", "study.json", "--db", "cdm.duckdb", "--out", "results")
    row, page = od.load_results("results").estimates.iloc[0], Path("results/report.html")
    secret, first = f"{np.exp(row.ci_lower):.2f} to", page.read_text("utf-8")
    assert "omop-dml report results --unblind" in blind and secret not in blind + first
    assert f"{row.target_outcomes} and" not in blind
    assert table_in(first, "Events and rates")[0][2:] == ["", "", ""]
    assert (
        "withheld: by Offset-DML, there are too few events" in first
        and "Follow for longer" in first
    )
    for title in "Cumulative incidence", "Residual on residual", "Risks over time":
        assert f"{title}. Withheld" in text_of(first)
    assert not re.search(rf"\b({CODE_NAMES})", text_of(first).replace("release", ""))

    Path("cdm.duckdb").unlink()
    _, shown, _ = cli("report", "results", "--unblind")
    for text in shown, page.read_text("utf-8"):
        assert secret in text and "FAIL" in text
    assert "At risk" in page.read_text("utf-8")
    assert cli("report", "results")[1] == blind
    assert page.read_text("utf-8") == first

    page.write_text("my own notes")
    assert cli("report", "results")[0] == 2
    assert page.read_text() == "my own notes"


def test_a_first_method_without_an_estimate_gives_no_other_away():
    window, limits = {"horizon_days": 5000}, {"max_mdrr": 1.01}
    study = s.study(methods=["offset_dml", "hazard_dml"], follow_up=window, diagnostics=limits)
    results = s.results_of(s.trial().tables, study)
    assert results.estimates.status.tolist() == ["horizon_not_reached", "ok"]
    page = od.render_report(results)
    assert "The estimate is withheld" in page and "At risk" not in page
    assert "At risk" in od.render_report(results, unblind=True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_results_get_a_report(cli, version):
    shutil.copytree(s.FIXTURES / f"results-format-{version}", "old")
    code, out, _ = cli("report", "old")
    assert (code, "offset_dml" in out) == (0, True)
    assert "Offset-DML" in table_in(Path("old/report.html").read_text("utf-8"), "Estimates")[0][0]
    assert len(od.load_results("old").estimates)


@pytest.mark.parametrize(
    ("people", "reason"),
    [
        (s.People().add(1, (s.GAMMA, 0)), "nobody is in"),
        (s.People().add(1, (s.ALPHA, 0)).add(2, (s.BETA, 0)), "has the outcome"),
        (s.trial(200, also=lambda drug, rng: [(s.VITAMIN, 0)] * int(drug == s.BETA)), "gives the"),
    ],
)
def test_a_study_without_an_estimate_says_why(people, reason, tmp_path):
    study = s.study(methods=["offset_dml", "cox_matched"], negative_controls=[s.RASH])
    results = s.results_of(people.tables, study)
    page, bundle = od.render_report(results), od.make_bundle(results, "A")
    assert re.search(f"There is no estimate: .*{reason}", page)
    od.save_pooled(od.pool(bundle), tmp_path)
    for text in (
        page,
        od.render_bundle_report(bundle),
        (tmp_path / "report.html").read_text("utf-8"),
    ):
        assert "There is no estimate" in text
        assert not re.search(rf"\b({CODE_NAMES})", text_of(text))


def test_every_method_has_a_title():
    assert set(wording.METHODS) == set(METHOD_NAMES)


def test_a_check_in_a_notebook(tmp_path):
    od.write_cdm(tmp_path / "cdm.duckdb", s.trial(100).tables)
    with od.connect(tmp_path / "cdm.duckdb") as cdm:
        check = od.check_study(cdm, s.study(outcomes={s.HOSTILE: {"concepts": s.BLEED}}))
    shown = check._repr_html_()
    assert "<script>" not in shown and html.escape("<script>") in shown
    for text in shown, repr(check):
        assert "Attrition" in text and "Has a record of the exposure" in text


def test_many_outcomes_keep_a_short_csv_and_the_whole_balance(tmp_path, monkeypatch):
    monkeypatch.setattr("omop_dml.results.storage.MAX_BALANCE_IN_CSV", 10)
    outcomes = {f"bleed {k}": {"concepts": s.BLEED} for k in range(6)}
    results = s.results_of(s.trial(300), s.study(outcomes=outcomes, methods=["iptw"]))
    od.save_results(results, folder := tmp_path / "a [b]")
    s.assert_same_tables(od.load_results(folder), results)
    assert len((folder / "balance.csv").read_text().splitlines()) == 1 + 6 * 3
    first, last = (od.table_one(results, outcome=name) for name in ("bleed 0", "bleed 5"))
    assert first.equals(last)
