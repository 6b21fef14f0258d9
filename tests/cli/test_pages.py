"""The pages in a browser: their interactions, on a telephone, and on paper."""

import io
import re

import pytest
import support as s
from pypdf import PdfReader

import omop_dml as od
from omop_dml.report import layout


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("pages"), s.results_with_hostile_names()
    od.save_results(results, folder / "site")
    od.save_pooled(od.pool(bundle := od.make_bundle(results, "Site")), folder / "pooled")
    od.save_bundle(bundle, folder / "privacy.zip")
    (folder / "shared.html").write_text(od.render_bundle_report(bundle), "utf-8")

    outcomes = {name: {"concepts": s.BLEED} for name in ("bleed", "also a bleed")}
    analyses = {"year": {}, "short": {"follow_up": {"horizon_days": 5}}}
    many = s.results_of(s.trial(), s.study(outcomes=outcomes, analyses=analyses, methods=["iptw"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "MAX_PLAIN", 1)
        (folder / "many.html").write_text(od.render_report(many), "utf-8")
    found = {name: folder / f"{name}.html" for name in ("privacy", "shared", "many")}
    return found | {name: folder / name / "report.html" for name in ("site", "pooled")}


def test_a_name_stays_text_and_nothing_is_fetched(pages, visit):
    for name in "site", "pooled", "shared":
        page = visit(pages[name])
        assert page.text_content("h1") == s.HOSTILE and page.title() != "run"
        assert page.locator("script").count() == 1
        assert not re.search(r'(src|href)="(?!#)|url\(|@import', pages[name].read_text("utf-8"))


def test_the_overview_is_filtered_with_the_answers(pages, visit):
    page = visit(pages["many"])
    rows, answers = page.locator("#results tbody tr:visible"), page.locator("[id^=part]:visible")
    assert rows.count() == answers.count() == 4
    page.get_by_label("Filter").fill("ALSO")
    assert rows.count() == answers.count() == 2
    page.get_by_label("Analysis").select_option("year")
    assert answers.locator("> h3").all_text_contents() == [
        "also a bleed: alpha against beta (year)"
    ]
    assert "1 of 4" in page.text_content("#filters")


def test_evidence_comes_on_demand(pages, visit):
    page = visit(pages["many"])
    assert page.locator("#part-3 table").count() == 0
    page.locator("#results a").nth(2).click()
    page.locator("#part-3 figure", has_text="Table 1").wait_for()
    tables = (page.locator(f"#part-{k} figure", has_text="Table 1").text_content() for k in (1, 3))
    assert len(set(tables)) == 1  # the two outcomes are the same


def test_without_the_script_it_still_reads(pages, visit):
    page = visit(pages["many"], java_script_enabled=False)
    assert page.locator(".answer:visible, section .warning:visible").count() == 4
    page.locator("#part-1 summary").click()
    assert page.locator("#part-1 figure", has_text="Table 1").is_visible()
    assert not page.locator("input:visible").count()


def test_any_covariate_is_found_with_the_figures_of_table_one(pages, visit):
    page = visit(pages["site"])
    page.get_by_label("Covariate").fill("script observation")
    (found := page.locator(".search tbody tr").first).wait_for()
    name, *figures = found.locator("td").all_text_contents()
    row = page.locator("figure", has_text="Table 1").locator("tr", has_text="(observation)").first
    listed = row.locator("td").all_text_contents()
    assert name.startswith(s.HOSTILE) and figures == [*listed[1:4], listed[6]]


def test_a_point_is_named_on_hover(pages, visit):
    page = visit(pages["site"])
    points = page.locator("[aria-label=Balance] circle")
    points.filter(has_text="script").last.hover(force=True)
    assert page.text_content("#tip:visible") in points.all_text_contents()


@pytest.mark.parametrize("name", ["site", "pooled", "shared", "privacy"])
def test_it_fits_a_telephone(pages, visit, name):
    page = visit(pages[name], viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    heights = page.locator(".ticks span").evaluate_all("all => all.map(x => x.offsetHeight)")
    assert name == "privacy" or min(heights) >= 12
    hints = """all => all.filter(x => x.scrollWidth > x.clientWidth)
        .map(x => getComputedStyle(x).backgroundImage + getComputedStyle(x, '::before').content)"""
    assert all("gradient" in hint for hint in page.locator(".scroll").evaluate_all(hints))


@pytest.mark.parametrize("name", ["site", "pooled", "shared", "privacy"])
def test_every_column_is_printed_on_a4(pages, visit, name):
    page = visit(pages[name], viewport={"width": 688, "height": 900})  # A4 within its margins
    page.evaluate("document.querySelectorAll('details').forEach(x => x.open = false)")
    printed = PdfReader(io.BytesIO(page.pdf(format="A4")))
    text = re.sub(r"\s", "", "".join(sheet.extract_text() for sheet in printed.pages))
    headings = page.locator("thead th").evaluate_all(
        "all => all.map(x => x.firstChild?.textContent)"
    )
    words = {
        word
        for heading in filter(None, headings)
        if "script" not in heading
        for word in heading.split()
    }
    assert len(words) >= 3 and [word for word in words if word not in text] == []
    assert name in ("shared", "privacy") or "exposures.beta" in text
    page.emulate_media(media="print")
    edges = page.locator("th").evaluate_all("all => all.map(x => x.getBoundingClientRect().right)")
    assert max(edges) <= 689
