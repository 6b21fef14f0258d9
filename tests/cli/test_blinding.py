"""No view changes when only what is withheld does, so none can hold it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import support as s

import omop_dml as od

STUDY = s.study(
    exposures={name: {"concepts": getattr(s, name.upper())} for name in ("alpha", "beta", "gamma")},
    methods=["offset_dml", "iptw", "crude"],
    subgroups={"older": {"min_age": 50}},
)
FIGURES = "estimate$|^se$|ci_|^p$|_risk$|^risk$|_value|outcome_residual"


@pytest.fixture(scope="module")
def results():
    return s.results_of(s.trial(1500, drugs=(s.ALPHA, s.BETA, s.GAMMA)), STUDY)


def failing(results, query):
    changed = {}
    for name in "estimates", "heterogeneity":
        rows = getattr(results, name).copy()
        rows.loc[rows.eval(query), ["model_fit_diagnostic", "unblind"]] = "FAIL", False
        changed[name] = rows
    return replace(results, **changed)


def altered(rows, query, columns=FIGURES):
    rows, own = rows.copy(), rows.eval(query)
    figures = rows.filter(regex=columns).select_dtypes("number").columns
    rows.loc[own, figures] = (rows.loc[own, figures] * 0.8).astype(rows.dtypes[figures])
    return rows


def views(cli, results, *options):
    od.save_results(results, "results")
    terminal = cli("report", "results", *options)[1]
    return terminal, Path("results/report.html").read_text(), repr(results), results._repr_html_()


def test_a_withheld_answer_and_its_neighbour_s_events(cli, results):
    first = failing(results, own := "target == 'alpha'")
    tables = (
        "estimates",
        "heterogeneity",
        "incidence",
        "residuals",
        "time_course",
        "method_incidence",
    )
    second = replace(first, **{name: altered(getattr(first, name), own) for name in tables})
    second.estimates["comparator_outcomes"] += 7
    second.estimates["target_outcomes"] -= 7
    assert views(cli, first) == views(cli, second)
    assert views(cli, first, "--unblind")[:2] != views(cli, second, "--unblind")[:2]


def test_a_withheld_iptw_takes_the_curves_with_it(cli, results):
    first = failing(results, own := "method == 'iptw'")
    tables = {name: altered(getattr(first, name), own) for name in ("estimates", "heterogeneity")}
    second = replace(first, **tables, incidence=altered(first.incidence, "day > 0"))
    second = replace(second, time_course=altered(first.time_course, "method == ''"))
    assert views(cli, first) == views(cli, second)


def test_a_crude_estimate_is_shown_with_the_counts_and_is_never_the_answer(results):
    crude = results.summary().query("method == 'crude' and target == 'alpha'").iloc[0]
    assert crude.diagnostics == "FAIL: balance" and crude.estimand.endswith("unadjusted")
    assert re.match(r"\d", crude["estimate (95% CI)"])
    answers = re.findall(r'<p class="answer.*?</p>', od.render_report(results))
    assert len(answers) == 2 and all("by Offset-DML" in answer for answer in answers)


def test_the_only_site_s_line_is_withheld_with_the_pooled_one(cli, results):
    pooled = od.pool([od.make_bundle(results, "A")])
    rows = pooled.estimates.assign(balance_diagnostic="FAIL", unblind=False)
    first = replace(pooled, estimates=rows)
    tables = ("estimates", "sites", "heterogeneity", "heterogeneity_sites", "time_course")
    second = replace(first, **{name: altered(getattr(first, name), "se > 0") for name in tables})
    for name, one in ("first", first), ("second", second):
        od.save_pooled(one, name)
    assert Path("first/report.html").read_text() == Path("second/report.html").read_text()
    assert repr(first) == repr(second)


def test_a_site_s_report_masks_small_counts_and_its_bundle_s_may_be_shared(cli):
    people = s.People()
    for k in range(100):
        people.add(
            k, (s.ALPHA if k % 2 else s.BETA, 0), *[(s.BLEED, 9)] * (k < 6 or k in (6, 8, 10))
        )
    stored = {"cohort_table": {"table": "ward_7.cohort", "id": 1}}
    results = s.results_of(people, s.study())
    od.save_results(replace(results, study=s.study(indication=stored)), "results")
    page = Path("results/report.html")
    assert (
        "under 5 events in 50 persons on alpha, and 6" in page.read_text()
        and "stays in the hospital" in page.read_text()
    )
    assert "adjusted risks" not in page.read_text()
    cli("report", "results", "--exact-counts")
    assert "3 events in 50 persons on alpha, and 6" in page.read_text()

    cli("export", "results", "--site", "A", "--out", "a.zip")
    assert all(
        text in Path("a.html").read_text() for text in ("ward_7.cohort", "a.zip", "about 50")
    )
    assert cli("report", "a.zip")[0] == cli("report", "a.zip")[0] == 0
    assert "under 8" in Path("a-report.html").read_text()
    Path("a-report.html").write_text("mine")
    s.assert_refused(cli("report", "a.zip"), "a-report.html exists")


def test_an_answer_that_stayed_at_the_site_hides_its_arms_events_in_the_shared_page(cli, results):
    failed = failing(results, "target == 'gamma' and method == 'offset_dml'")
    pages = []
    for bundle in od.make_bundle(failed, "A"), od.make_bundle(results, "A"):
        od.save_bundle(bundle, "a.zip")
        assert cli("report", "a.zip")[0] == 0
        pages.append(Path("a-report.html").read_text())
    row = next(bundle.estimates.query("target == 'gamma' and method == 'crude'").itertuples())
    cells = f"<td>{row.target_subjects}</td><td>{row.target_outcomes}</td>"
    assert [cells in page for page in pages] == [False, True]


def test_unadjusted_tables_of_time_go_with_a_withheld_unadjusted_estimate():
    people = s.trial(1500)
    own = s.results_of(people, s.study(methods=["iptw", "crude", "cox_crude"])).on_show()
    assert set(own.time_course.dropna(subset="estimate").query("method == 'crude'").measure) == {
        "risk",
        "days_lost",
    }

    study = s.study(methods=["cox_crude"], diagnostics={"max_smd": 5})
    pooled = od.pool([od.make_bundle(s.results_of(people, study), "A")])
    failed = replace(pooled, estimates=pooled.estimates.assign(unblind=False))
    assert pooled.on_show().time_course.estimate.notna().any()
    assert failed.on_show().time_course.estimate.isna().all()
