"""The size and the time of a report with many outcomes, for three pairs.

Each outcome is a pair of the synthetic hospital's null outcomes. Needs Chromium on the PATH.
"""

import argparse
import logging
import shutil
import tempfile
import time
from itertools import combinations, islice
from pathlib import Path

import pandas as pd
from intervals import EXAMPLE
from playwright.sync_api import sync_playwright

import omop_dml as od
from omop_dml.synth.vocabulary import NULL_OUTCOMES


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(cdm, outcomes, folder):
    pairs = islice(combinations(NULL_OUTCOMES[10:], 2), outcomes)
    listed = {f"outcome {k}": {"concepts": pair} for k, pair in enumerate(pairs, 1)}
    results, run = timed(od.run_study, cdm, EXAMPLE.model_copy(update={"outcomes": listed}))
    _, saving = timed(od.save_results, results, folder)
    _, rendering = timed(od.render_report, results)
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        _, opening = timed(page.goto, (folder / "report.html").as_uri())
    sizes = {path.name: path.stat().st_size / 1e6 for path in folder.iterdir()}
    return {
        "outcomes": outcomes,
        "run, s": run,
        "saving, s": saving,
        "of that the page, s": rendering,
        "opening, s": opening,
        "page, MB": sizes["report.html"],
        "folder, MB": sum(sizes.values()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=5000)
    parser.add_argument("--outcomes", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--out", type=Path, help="a folder in which to keep the results")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        od.write_cdm(path := Path(scratch, "cdm.duckdb"), od.make_hospital(given.persons).tables)
        out = (given.out or Path(scratch)).resolve()
        with od.connect(path) as cdm:
            rows = [measure(cdm, count, out / str(count)) for count in given.outcomes]
    print(pd.DataFrame(rows).round(1).to_string(index=False))
