"""Confounders that "ever had the code" misses, from the database to the estimate.

The drugs are equal. In each world one recorded thing, or a mixture, raises both the chance of the
target and the risk, by 0.7 in log odds per standard deviation.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.special import expit

import omop_dml as od
from omop_dml.spec.sources import SOURCES

TARGET, COMPARATOR, OUTCOME, DIAGNOSIS, COMMON, LAB, CLEARANCE, HISTORY_OF = range(1, 9)
FIRST_CODE, N_CODES, ADMISSION, CLINIC, GREATER_THAN = 100, 300, 9201, 9202, 4172704
CODE_DOMAINS = np.resize(["Condition", "Drug", "Procedure"], N_CODES)
DOMAINS = {TARGET: "Drug", COMPARATOR: "Drug", LAB: "Measurement", CLEARANCE: "Measurement"}
DOMAINS |= dict.fromkeys([OUTCOME, DIAGNOSIS, COMMON], "Condition") | {HISTORY_OF: "Observation"}
DOMAINS |= {ADMISSION: "Visit", CLINIC: "Visit"} | dict(enumerate(CODE_DOMAINS, FIRST_CODE))
STUDY = od.Study(
    name="Equal drugs",
    exposures={"target": {"concepts": [TARGET]}, "comparator": {"concepts": [COMPARATOR]}},
    reference="comparator",
    outcomes={"event": {"concepts": [OUTCOME]}},
    methods=["offset_dml", "aipw", "hazard_dml", "iptw", "crude"],
)
OF_THE_NOTE = ["recency", "frequency", "last value", "admission", "calendar time", "pairs", "U"]
FURTHER = ["bounded value", "value concept", "visits", "drugs", "race", "history"]
WORLDS = {name: [name] for name in (*OF_THE_NOTE, *FURTHER)} | {
    "mixture of four": ["recency", "frequency", "last value", "admission"],
    "mixture of all": [*OF_THE_NOTE, *FURTHER],
    "codes alone": ["codes"],
    "none": [],
}


class Database:
    """It has every kind of record, whichever of them confound."""

    def __init__(self, n, rng):
        self.n, self.rng, self.parts, self.causes = n, rng, defaultdict(list), {}
        self.index = np.datetime64("2018-01-01") + rng.integers(0, 4 * 365, n)
        self.history, self.race = rng.integers(730, 4000, n), rng.choice([8515, 8527], n)
        upheaval = (self.index >= np.datetime64("2020-03-20")) & (
            self.index.astype("M8[Y]") == np.datetime64("2020")
        )
        self.causes |= {
            "calendar time": upheaval,
            "race": self.race == 8515,
            "history": self.history,
        }
        self._add_codes()
        self._add_diagnoses_and_visits()
        self._add_values()

    def add(self, concept, who, first_day, last_day=None, **columns):
        day = (
            first_day if last_day is None else self.rng.integers(first_day, last_day + 1, len(who))
        )
        table = SOURCES[DOMAINS[concept]]
        rows = {"person_id": who, table.concept: concept, table.start: self.index[who] + day}
        self.parts[table.name].append(pd.DataFrame(rows | columns))

    def _some(self, share):
        return self.rng.random(self.n) < share

    def _add_codes(self):
        contact = self.rng.lognormal(0, 0.5, self.n)
        has = np.array([self._some(p * contact) for p in np.geomspace(0.3, 0.005, N_CODES)])
        for k, own in enumerate(has):
            self.add(FIRST_CODE + k, np.flatnonzero(own), -730, 0)
        self.causes["codes"] = self.rng.normal(0.2, 1, N_CODES // 5) @ has[::5]
        self.causes["pairs"] = (has[0:12:2] & has[1:12:2]).sum(axis=0)
        self.causes["U"] = standardised(np.sqrt(has.sum(axis=0))) ** 2
        self.causes["drugs"] = np.log1p(has[CODE_DOMAINS == "Drug"].sum(axis=0))

    def _add_diagnoses_and_visits(self):
        everyone, recent, admitted = np.arange(self.n), self._some(0.25), self._some(0.2)
        self.add(DIAGNOSIS, np.flatnonzero(self._some(0.6)), -730, -45)
        self.add(DIAGNOSIS, np.flatnonzero(recent), -30, 0)
        self.add(ADMISSION, np.flatnonzero(admitted), -365, 0)
        self.causes |= {"recency": recent, "admission": admitted}
        for name, concept in ("frequency", COMMON), ("visits", CLINIC):
            times = 1 + self.rng.poisson(self.rng.lognormal(1.2, 0.8, self.n))
            self.add(concept, np.repeat(everyone, times), -365, 0)
            self.causes[name] = np.log(times)

    def _add_values(self):
        everyone, rng = np.arange(self.n), self.rng
        for days in (-730, -200), (-199, 0):
            level, is_molar = rng.standard_normal(self.n), self._some(0.4)
            value = np.round(np.exp(0.3 * level) * np.where(is_molar, 88.4, 1), 2)
            unit = np.where(is_molar, 8749, 8840)
            self.add(LAB, everyone, *days, value_as_number=value, unit_concept_id=unit)
        clearance = rng.normal(70, 20, self.n).round()
        is_bounded = (clearance > 60) & self._some(0.7)  # most laboratories say only "> 60"
        reported = {
            "value_as_number": np.where(is_bounded, 60, clearance),
            "operator_concept_id": np.where(is_bounded, GREATER_THAN, 0),
        }
        self.add(CLEARANCE, everyone, -365, 0, **reported)
        past = rng.choice([DIAGNOSIS, COMMON], self.n, p=[0.3, 0.7])
        self.add(HISTORY_OF, everyone, -730, 0, value_as_concept_id=past)
        self.causes |= {"last value": level, "value concept": past == DIAGNOSIS}
        self.causes["bounded value"] = -np.minimum(clearance, 61)

    def tables(self, confounders):
        rng, everyone = self.rng, np.arange(self.n)
        score = 0.7 * standardised(
            sum((standardised(self.causes[c]) for c in confounders), np.zeros(self.n))
        )
        treated = self._some(expit(score - 0.4))
        self.add(TARGET, np.flatnonzero(treated), 0)
        self.add(COMPARATOR, np.flatnonzero(~treated), 0)
        self.add(OUTCOME, np.flatnonzero(self._some(expit(score - 2.3))), 1, 365)
        person = {"year_of_birth": rng.integers(1940, 1990, self.n), "race_concept_id": self.race}
        person["gender_concept_id"] = rng.choice([8507, 8532], self.n)
        period = {
            "observation_period_start_date": self.index - self.history,
            "observation_period_end_date": self.index + 400,
        }
        concept = pd.DataFrame({"concept_id": list(DOMAINS), "domain_id": list(DOMAINS.values())})
        concept = concept.assign(
            concept_name="Concept " + concept.concept_id.astype(str),
            vocabulary_id="Invented",
            concept_class_id="Ingredient",
            standard_concept="S",
            concept_code=concept.concept_id.astype(str),
        )
        selves = {f"{kind}_concept_id": list(DOMAINS) for kind in ("ancestor", "descendant")}
        return {name: pd.concat(parts) for name, parts in self.parts.items()} | {
            "person": pd.DataFrame({"person_id": everyone} | person),
            "observation_period": pd.DataFrame({"person_id": everyone} | period),
            "concept": concept,
            "concept_ancestor": pd.DataFrame(selves),
        }


def standardised(values):
    return (values - np.mean(values)) / (np.std(values) or 1)


def replicate(study, persons, world, seed):
    rng = np.random.default_rng([seed, list(WORLDS).index(world)])
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(Path(folder, "cdm.duckdb"), Database(persons, rng).tables(WORLDS[world]))
        with od.connect(Path(folder, "cdm.duckdb")) as cdm:
            rows = od.run_study(cdm, study, n_jobs=1).estimates
    return rows[rows.estimand.str.endswith(("log_or", "log_hazard_ratio"))]


def summary(rows):
    figures = {"bias": rows.estimate, "se": rows.se, "coverage": rows.p > 0.05}
    figures |= {word: rows.balance_diagnostic == word for word in ("PASS", "FAIL")}
    return pd.DataFrame(figures).groupby([rows.analysis, rows.method], sort=False).mean().round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--persons", type=int, default=10_000)
    parser.add_argument("--repetitions", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--with-ever", action="store_true", help="also with the paper's covariates")
    options = parser.parse_args()
    ever = {"covariates": {"preset": "ever"}, "learners": ["lasso"]}
    analyses = {"default": {}} | ({"ever": ever} if options.with_ever else {})
    study = STUDY.model_copy(update={"analyses": analyses})
    seeds = range(options.seed, options.seed + options.repetitions)
    with ProcessPoolExecutor(
        cpu_count(), initializer=partial(logging.disable, logging.WARNING)
    ) as pool:
        for world in options.worlds:
            runs = pool.map(partial(replicate, study, options.persons, world), seeds)
            print(f"{world}\n{summary(pd.concat(runs, ignore_index=True))}\n", flush=True)
