"""On synthetic hospitals: calibration under a hidden confounder, and verdicts without one."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd
from intervals import EXAMPLE, STUDY, run_on
from joblib import cpu_count

import omop_dml as od
from omop_dml.results.summary import of_interest
from omop_dml.results.verdicts import DIAGNOSTICS
from omop_dml.synth.vocabulary import NULL_OUTCOMES

EVENTS = {name: outcome for name, outcome in STUDY.outcomes.items() if not outcome.value}
CONTROLLED = EXAMPLE.model_copy(
    update={"outcomes": EVENTS, "negative_controls": NULL_OUTCOMES[-20:], "methods": "offset_dml"}
)
PLAIN = EXAMPLE.model_copy(
    update={"negative_controls": [], "methods": ["offset_dml", "aipw", "iptw", "crude"]}
)


def replicate(study, persons, hidden, seed):
    return of_interest(run_on(od.make_hospital(persons, seed, hidden), study))


def coverage(rows):
    figures = {
        prefix + "coverage": rows.truth.between(
            rows[f"{prefix}ci_lower"], rows[f"{prefix}ci_upper"]
        )
        for prefix in ("", "calibrated_")
    }
    figures |= {f"{p}bias": rows[f"{p}estimate"] - rows.truth for p in ("", "calibrated_")}
    figures |= {
        "calibrated": rows.calibrated_se.notna(),
        "ease_fails": rows.ease_diagnostic == "FAIL",
    }
    return pd.DataFrame(figures).groupby(rows.outcome).mean().round(3)


def failures(rows):
    rows = rows[rows.status == "ok"]
    fails = {name: rows[f"{name}_diagnostic"] == "FAIL" for name in DIAGNOSTICS}
    fails |= {
        f"balance {word}": rows.balance_diagnostic == word for word in ("INCONCLUSIVE", "PASS")
    }
    table = pd.DataFrame(fails).groupby(rows.method)
    return table.mean().round(3).assign(estimates=table.size())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=50)
    seeds = range(2000, 2000 + parser.parse_args().repetitions)
    settings = [(failures, PLAIN, persons, 0) for persons in (600, 2_000, 5_000)]
    settings += [(coverage, CONTROLLED, 8_000, 0.6)]
    with ProcessPoolExecutor(cpu_count()) as pool:
        for summary, study, persons, hidden in settings:
            rows = pd.concat(pool.map(partial(replicate, study, persons, hidden), seeds))
            table = summary(rows.reset_index(drop=True)).to_string()
            print(f"{persons:,} persons, hidden confounding {hidden}\n{table}\n", flush=True)
