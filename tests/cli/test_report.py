import base64
import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import support as s
from matplotlib.image import imread

import omop_dml as od

PLOTS = [getattr(od, name) for name in od.__all__ if re.match("plot_(?!plasmode)", name)]
NAME = "<script>document.title='run'</script>$\\x$ & 薬\a"


def figures(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,(.*?)" alt="(.*?)"', page)
    return {alt: words(base64.b64decode(code)) for code, alt in found}


def words(svg):
    return " ".join(" ".join(ElementTree.fromstring(svg).itertext()).split())


@pytest.fixture(scope="module")
def named():
    """With a hostile name for the study, a drug, an outcome, a subgroup and a concept."""
    tables = s.trial(800).tables
    concept = tables["concept"]
    names = concept.concept_name.mask(concept.concept_id.isin([s.SMOKER, s.BLEED]), NAME)
    study = s.study(
        name=NAME,
        exposures={NAME: {"concepts": [s.ALPHA]}, "beta": {"concepts": [s.BETA]}},
        outcomes={NAME: {"concepts": [s.BLEED]}},
        negative_controls=[s.RASH],
        methods=["offset_dml", "iptw", "partially_linear", "hazard_dml", "crude"],
        subgroups={NAME: {"min_age": 50}},
    )
    tables |= {"concept": concept.assign(concept_name=names)}
    return s.results_of(tables, study)


def test_the_page_in_a_browser(named, browse, tmp_path):
    od.save_results(named, tmp_path / "results")
    shot, path = tmp_path / "page.png", tmp_path / "results/report.html"
    page = browse(path, f"--screenshot={shot}", "--window-size=1100,900")
    assert "<script" not in page
    assert f"<h1>{html.escape(NAME, quote=False)}</h1>" in page
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import', page)
    drawn = figures(page)
    assert len(drawn) == 9
    assert "</script>$\\x$" in drawn["Strongest predictors"]
    assert imread(shot)[..., :3].std() > 0.05

    # The page allows no script, so a copy gets one that reports on the layout.
    probe = (
        "<script>onload = () => document.title = [document.body.scrollWidth - innerWidth,"
        " [...document.images].filter(image => image.naturalWidth).length]</script>"
    )
    copy = tmp_path / "copy.html"
    copy.write_text(re.sub("<meta http-equiv.*", probe, path.read_text("utf-8")), "utf-8")
    title = re.search("<title>(.*?)</title>", browse(copy, "--window-size=500,900"))[1]
    overflow, images = map(int, title.split(","))
    assert (overflow <= 0, images) == (True, 9)


@pytest.mark.parametrize("plot", PLOTS, ids=lambda plot: plot.__name__)
@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_plot_saves(named, plot, tmp_path):
    named = od.pool(od.make_bundle(named, "Site")) if plot is od.plot_sites else named
    figure = plot(named)
    for name in "plot.png", "plot.svg":
        figure.savefig(tmp_path / name)
    assert imread(tmp_path / "plot.png").std() > 0.02
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    with pytest.raises(od.DataError, match="The study has no"):
        plot(named, "nothing of the kind")


def test_the_answer_is_the_estimate(named):
    row = named.estimates.iloc[0]
    size, low, high = np.exp([row.estimate, row.ci_lower, row.ci_upper])
    claim = f"were {size:.2f} times those on beta (95% interval {low:.2f} to {high:.2f})"
    assert claim in od.render_report(named)
    curves = named.incidence.groupby("arm").risk.last()
    weighted = named.estimates.query("method == 'iptw'").iloc[0]
    assert [*curves] == pytest.approx([weighted.comparator_risk, weighted.target_risk])
    age = od.table_one(named).set_index("name").loc["age in years"]
    assert (age.is_share, 40 < age.target_mean_before < 60) == (False, True)


def test_blinding_and_unblinding(cli):
    od.write_cdm("cdm.duckdb", s.trial().tables)
    study = s.study(methods=["offset_dml"], diagnostics={"max_mdrr": 1.01})
    Path("study.json").write_text(study.model_dump_json())
    _, blind, _ = cli("run", "study.json", "--db", "cdm.duckdb", "--out", "results")
    row, page = od.load_results("results").estimates.iloc[0], Path("results/report.html")
    secrets = [f"{np.exp(row.ci_lower):.2f} to", f"{row.target_outcomes} and"]
    first = page.read_text("utf-8")
    assert "omop-dml report results --unblind" in blind
    for text in blind, first, *figures(first).values():
        assert not any(secret in text for secret in secrets)
    for title in "Cumulative incidence", "Residual on residual":
        assert "Withheld" in figures(first)[title]

    Path("cdm.duckdb").unlink()
    _, shown, _ = cli("report", "results", "--unblind")
    for text in shown, page.read_text("utf-8"):
        assert all(secret in text for secret in [*secrets, "FAIL"])
    assert "At risk" in figures(page.read_text("utf-8"))["Cumulative incidence"]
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
    assert "The estimate is withheld" in page
    assert "events in all" in page
    assert "Withheld" in figures(page)["Cumulative incidence"]
    assert "At risk" in figures(od.render_report(results, unblind=True))["Cumulative incidence"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_results_get_a_report(cli, version):
    shutil.copytree(s.FIXTURES / f"results-format-{version}", "old")
    code, out, _ = cli("report", "old")
    assert (code, "offset_dml" in out) == (0, True)
    assert "Forest plot" in figures(Path("old/report.html").read_text("utf-8"))
    assert len(od.load_results("old").estimates)


@pytest.mark.parametrize(
    ("people", "reason"),
    [
        (s.People().add(1, (s.GAMMA, 0)), "nobody is in"),
        (s.People().add(1, (s.ALPHA, 0)).add(2, (s.BETA, 0)), "has the outcome"),
        (s.trial(200, also=lambda drug, rng: [(s.VITAMIN, 0)] * int(drug == s.BETA)), "gives the"),
    ],
)
def test_a_study_without_an_estimate_says_why(people, reason):
    study = s.study(methods=["offset_dml", "cox_matched"], negative_controls=[s.RASH])
    page = od.render_report(s.results_of(people.tables, study))
    assert re.search(f"There is no estimate: .*{reason}", page)
