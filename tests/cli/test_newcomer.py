"""What a new user does: install, run the demo, and follow the docs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT

import omop_dml as od

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(cli, *pages):
    """`sh` blocks are run, and files are saved under the name that precedes them."""
    namespace, n_run = {}, 0
    for page in pages:
        text = (ROOT / f"docs/{page}.md").read_text()
        for block in re.finditer(r"```(sh|yaml|json|python)\n(.*?)```", text, re.DOTALL):
            language, code = block.groups()
            n_run += 1
            if language == "python":
                exec(code, namespace)
            elif language in ("yaml", "json"):
                names = re.findall(r"`([\w-]+\.(?:yaml|json))`", text[: block.start()])
                Path(["example.yaml", *names][-1]).write_text(code)
            else:
                for line in filter(None, os.path.expandvars(code).splitlines()):
                    exit_code, _, error = cli(*shlex.split(line.partition(" > ")[0])[1:])
                    assert exit_code == 0, error
    return n_run


@pytest.mark.postgres
def test_the_network_tutorial(cli, postgres, monkeypatch):
    monkeypatch.setenv("SOUTH_DB", postgres.owner)
    assert follow(cli, "network") >= 5
    sites = pd.read_csv("pooled/sites.csv").query("outcome == 'gi_bleed'").set_index("site")
    assert sites.query("method == 'offset_dml'").left_out.isna().all()
    assert set(sites.left_out.dropna()) <= {"failed balance"}
    assert set(sites.curve["Island Clinic"]) == {"bounds"}
    pooled = pd.read_csv("pooled/estimates.csv").query("outcome == 'gi_bleed'")
    assert set(pooled.query("method == 'offset_dml'").sites) == {3}
    for row in pooled.query("method == 'offset_dml'").itertuples():
        assert row.calibrated_ci_lower < -0.1 < row.calibrated_ci_upper
    assert "It pools 3 sites" in Path("pooled/report.html").read_text("utf-8")
    with zipfile.ZipFile("south.zip") as bundle:
        text = b"".join(map(bundle.read, bundle.namelist())).decode()
    assert not re.search(rf"postgres|{postgres.host[-8:]}", text)
    assert set(re.findall(r"\d{4}-(\d\d-\d\d)", text)) == {"01-01", "12-31"}  # whole years


def test_the_examples_in_the_docs(cli):
    pages = """tutorial databases study-file comparisons running diagnostics report cohorts atlas
        covariates plasmode python estimators strategus"""
    shutil.copy(ROOT / "fixtures/specification.json", ".")
    assert follow(cli, *pages.split()) >= 20
    assert od.load_study("example.yaml").targets == ["sulfasalazine"]
    assert (od.load_results("results").estimates.status == "ok").all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_ci_runs_the_readmes_test_command():
    [command] = [line for line in PAGES[0].read_text().splitlines() if "/pytest" in line]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_the_demo_runs_from_a_wheel_in_a_read_only_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")

    for package in (tmp_path / "site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # unlike a mode, this stops root too

    def python(*arguments, home=tmp_path / "home"):
        folders = {"PYTHONPATH": tmp_path / "site", "HOME": home, "XDG_CACHE_HOME": home}
        environment = os.environ | {name: str(folder) for name, folder in folders.items()}
        environment.pop("NUMBA_CACHE_DIR", None)
        line = [sys.executable, *arguments]
        return subprocess.run(line, cwd=tmp_path, env=environment, text=True, capture_output=True)

    assert str(tmp_path) in python("-c", "import omop_dml; print(omop_dml.__file__)").stdout
    cached = []
    for _ in range(2):  # the second run replaces the first one's files
        demo = python("-m", "omop_dml", "demo", "--out", "demo", "--persons", "4000")
        assert demo.returncode == 0, demo.stderr
        cached.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("home/**/*.nbc")})
    assert cached[0] == cached[1] != {}
    script = (
        "import omop_dml as od; print(od.covariate_balance([[0], [1]] * 2, [0, 0, 1, 1]).smd[0])"
    )
    assert python("-c", script, home=wheel).stdout == "0.0\n"  # with nowhere to write at all
    assert "invented" in demo.stdout
    assert re.search(r"offset_dml +conditional OR +\d\.\d\d \(.*\) +1\.22", demo.stdout)
    assert "Outcomes" in demo.stderr
    truth = pd.read_csv(tmp_path / "demo/truth.csv")
    assert len(od.load_results(tmp_path / "demo").estimates.merge(truth)) == 3 * 11 * 10
