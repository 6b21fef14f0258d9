"""The plasmode grid of Du et al. (2025), on a synthetic hospital of their cohort's size."""

import argparse
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import omop_dml as od

GRID = {
    "persons": [5_000, 10_000, 20_000],
    "risk": [0.05, 0.1, 0.2],
    "effect_of": {"sulfasalazine": -0.1, "leflunomide": 0.2, "hydroxychloroquine": 0.1},
    "methods": [
        *("iptw", "stabilized_iptw", "offset_dml_paper", "offset_dml_paper_no_crossfit"),
        *("hd_dml", "offset_dml"),
    ],
    "observed_treatment": True,
}
HOSPITAL = 165_000  # of whom about 149,000 are new users
MEASURES = ["mean_absolute_error", "empirical_se", "rmse", "coverage", "convergence"]


def show(summary):
    rows = summary[summary.estimand.str.endswith("log_or")]
    rows = rows.assign(absolute_bias=rows.bias.abs())
    for by in ["method"], ["persons", "method"], ["target", "method"], ["risk", "method"]:
        means = rows.groupby(by, sort=False)[["absolute_bias", *MEASURES]].mean()
        print(means.round(3).to_string(), end="\n\n")
    worst = {"absolute_bias": "max", "coverage": "min", "convergence": "min"}
    print(f"The worst scenario\n{rows.groupby('method', sort=False).agg(worst).round(3)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=200)
    parser.add_argument("--shared", type=float, default=0, help="0 is the paper's design")
    parser.add_argument("--out", type=Path, help="a folder for the full tables and the plot")
    options = parser.parse_args()
    study, start = od.load_study(files("omop_dml.synth") / "study.yaml"), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(Path(folder, "cdm.duckdb"), od.make_hospital(HOSPITAL, seed=31).tables)
        with od.connect(Path(folder, "cdm.duckdb")) as cdm:
            varied = {"shared": options.shared, "repetitions": options.repetitions}
            results = od.run_plasmode(cdm, study, **GRID, **varied)
    print(f"{(time.perf_counter() - start) / 60:.1f} minutes\n")
    show(results.summary)
    if options.out:
        od.save_plasmode(results, options.out)
