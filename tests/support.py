"""Small databases written in days from one index date, and simulated arrays."""

import html
import re
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit

import omop_dml as od
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.extract.study import CohortReader
from omop_dml.extract.study_population import populations
from omop_dml.results.tables import COLUMNS

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
DEMO_STUDY = ROOT / "src/omop_dml/synth/study.yaml"
EXAMPLE_STUDY = FIXTURES / "hospital.yaml"  # quicker: two null outcomes, and no controls
AS_0_4 = {"covariates": {"preset": "ever"}, "learners": ["lasso"]}
LASSO = {"treatment_learner": "lasso", "outcome_learner": "lasso"}
FEATURE_EXTRACTION = {
    "DemographicsGender": True,
    "ConditionGroupEraLongTerm": True,
    "DrugGroupEraShortTerm": True,
    "ObservationLongTerm": True,
    "CharlsonIndex": True,
}
ENGINES = [
    "duckdb",
    *(pytest.param(n, marks=getattr(pytest.mark, n)) for n in ("postgres", "spark")),
]
DAY_0 = np.datetime64("2015-06-15")

CLASS, ALPHA, BETA, GAMMA, BYSTANDER, VITAMIN = 10, 11, 12, 13, 14, 15
ALPHA_TABLET, ALPHA_BETA_TABLET, ALPHA_VITAMIN_TABLET, BYSTANDER_TABLET = 111, 112, 113, 141
DISORDER, ARTHRITIS, SEVERE_ARTHRITIS, BLEED, GASTRIC_BLEED, RASH, COUGH = (
    20,
    21,
    211,
    22,
    221,
    23,
    24,
)
BLEED_REPORT, SURGERY, HIP_SURGERY, BLOOD_TEST, SMOKER, SPLINT = 222, 30, 31, 41, 51, 61

VOCABULARY = {
    path.stem: pd.read_csv(path, keep_default_na=False, na_values="")
    for path in (FIXTURES / "vocabulary").glob("*.csv")
}
DOMAIN_OF = dict(VOCABULARY["concept"][["concept_id", "domain_id"]].to_numpy())


def day_of(date):
    return int((np.datetime64(date, "D") - DAY_0).astype(int))


class People:
    def __init__(self):
        self.rows = defaultdict(list)

    def add(self, person, *records, observed=((-1000, 1000),), born=1960, gender=8532, died=()):
        """A record is (concept, day), or (concept, day, end day)."""
        self.rows["person"].append(
            {"person_id": person, "year_of_birth": born, "gender_concept_id": gender}
        )
        for start, end in observed:
            self.rows["observation_period"].append(
                {
                    "person_id": person,
                    "observation_period_start_date": DAY_0 + start,
                    "observation_period_end_date": DAY_0 + end,
                }
            )
        for day in died:
            self.rows["death"].append({"person_id": person, "death_date": DAY_0 + day})
        for concept, day, *end in records:
            table = EVENT_TABLES[DOMAIN_OF.get(concept, "Condition")]
            row = {"person_id": person, table.concept: concept, table.start: DAY_0 + day}
            row[f"{table.name}_id"] = len(self.rows[table.name])
            self.rows[table.name].append(row | ({table.end: DAY_0 + end[0]} if end else {}))
        return self

    def row(self, table, person, **values):
        """Any row. Its dates are given as days."""
        dates = {name: DAY_0 + day for name, day in values.items() if name.endswith("_date")}
        self.rows[table].append({"person_id": person} | values | dates)
        return self

    @property
    def tables(self):
        empty = pd.DataFrame({"person_id": np.empty(0, int)})
        tables = dict.fromkeys(["death", *(t.name for t in EVENT_TABLES.values())], empty)
        tables |= {name: pd.DataFrame(rows) for name, rows in self.rows.items()}
        tables["person"] = tables["person"].astype({"year_of_birth": "Int64"})
        return tables | VOCABULARY


def atlas_set(*concepts, number=0, **flags):
    items = [{"concept": {"CONCEPT_ID": c}, "includeDescendants": True} | flags for c in concepts]
    return {"id": number, "name": f"Set {number}", "expression": {"items": items}}


def atlas_cohort(domain, *concepts, **fields):
    """Each person's first record, as ATLAS would export it."""
    return {
        "ConceptSets": [atlas_set(*concepts)],
        "PrimaryCriteria": {
            "CriteriaList": [{domain: {"CodesetId": 0} | fields}],
            "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
            "PrimaryCriteriaLimit": {"Type": "First"},
        },
    }


def atlas_rule(domain, number, at_least=1, days=0):
    window = {"Start": {"Days": days, "Coeff": -1}, "End": {"Days": 0, "Coeff": 1}}
    criterion = {"Criteria": {domain: {"CodesetId": number}}, "StartWindow": window}
    criterion["Occurrence"] = {"Type": 2 if at_least else 0, "Count": at_least}
    return {"name": f"On set {number}", "expression": {"Type": "ALL", "CriteriaList": [criterion]}}


def study(**changes):
    """Alpha against beta, for bleeds."""
    settings = {
        "name": "Test",
        "exposures": {"alpha": {"concepts": [ALPHA]}, "beta": {"concepts": [BETA]}},
        "reference": "beta",
        "outcomes": {"bleed": {"concepts": [BLEED]}},
        "population": {"common_period": False},
        "methods": ["crude"],
    }
    return od.Study(**settings | changes)


def trial(n=600, seed=0, drugs=(ALPHA, BETA), also=lambda drug, rng: ()):
    """Smokers are likelier to take the first drug, and to bleed. No drug has any effect."""
    rng, people = np.random.default_rng(seed), People()
    for person in range(n):
        smoker = rng.random() < 0.4
        drug = drugs[0] if rng.random() < 0.25 + 0.3 * smoker else rng.choice(drugs[1:])
        records = [(ALPHA_TABLET if drug == ALPHA else drug, 0), *also(drug, rng)] + [
            (SMOKER, -50)
        ] * smoker
        records += [(c, -9) for c in (COUGH, BLOOD_TEST, SPLINT) if rng.random() < 0.3]
        for outcome in BLEED, RASH:
            if rng.random() < 0.1 + 0.3 * smoker:
                records.append((outcome, int(rng.integers(1, 366))))
        people.add(person, *records, born=int(rng.integers(1940, 1990)))
    return people


def population_of(cdm, wanted):
    """That of a study which has only one. With it come its persons' ids, and the notes."""
    reader = CohortReader(cdm, wanted)
    [(_, population)] = populations(reader.cohorts)
    return population, reader.rows.person_id[population.starts], reader.notes


def arms_of(cdm, wanted):
    """Each arm's cohort rows, by its name."""
    return dict(CohortReader(cdm, wanted).cohort_rows())


def results_of(people, wanted):
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(Path(folder, "cdm.duckdb"), getattr(people, "tables", people))
        with od.connect(Path(folder, "cdm.duckdb")) as cdm:
            return od.run_study(cdm, wanted)


def assert_same_tables(found, wanted, **part):
    """To the last digit. With `part`, those rows of `found` are compared, whatever their names."""
    for name in COLUMNS:
        ours, theirs = getattr(found, name), getattr(wanted, name)
        if part and name in ("concepts", "covariate_ref"):  # which are of the whole study
            continue
        for column, value in part.items():
            ours, theirs = ours[ours[column] == value], theirs.assign(**{column: value})
        ours, theirs = (rows.reset_index(drop=True) for rows in (ours, theirs))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, check_dtype=False, obj=name)


def spy(monkeypatch, owner, name):
    """A list that gains the arguments of each call."""
    calls, real = [], getattr(owner, name)

    def recorded(*arguments, **options):
        calls.append(arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, recorded)
    return calls


def assert_refused(result, message):
    code, out, err = result
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 1


def claims(n, p, seed, theta=0.5, level=-1.8):
    """Sparse codes, some of them near copies, and age. Twenty codes confound."""
    rng = np.random.default_rng(seed)
    codes = rng.random((n, p)) < np.geomspace(0.3, 0.005, p) * rng.gamma(4, 0.25, (n, 1))
    codes[:, 1::7] = codes[:, 0::7][:, : len(range(1, p, 7))] & (rng.random((n, 1)) < 0.93)
    age = rng.normal(55, 12, n)
    shared = (codes[:, :20] - codes[:, :20].mean(0)) @ np.tile([0.5, 0.4, -0.3, 0.5], 5)
    treatment = rng.random(n) < expit(-0.5 + 0.8 * shared + (age - 55) / 40)
    outcome = rng.random(n) < expit(level + shared + (age - 55) / 30 + theta * treatment)
    return sp.csr_array(np.column_stack([codes, age])), treatment * 1.0, outcome * 1.0


HOSTILE = "<script>document.title='run'</script>$\\x$ & 薬\a"


@cache
def results_with_hostile_names():
    """Of the study, a drug, an outcome, a subgroup and a concept."""
    tables = trial(800).tables
    concept = tables["concept"]
    names = concept.concept_name.mask(concept.concept_id.isin([SMOKER, BLEED]), HOSTILE)
    wanted = study(
        name=HOSTILE,
        exposures={HOSTILE: {"concepts": [ALPHA]}, "beta": {"concepts": [BETA]}},
        outcomes={HOSTILE: {"concepts": [BLEED]}},
        negative_controls=[RASH],
        methods=["offset_dml", "iptw", "partially_linear", "hazard_dml", "crude"],
        subgroups={HOSTILE: {"min_age": 50}},
    )
    return results_of(tables | {"concept": concept.assign(concept_name=names)}, wanted)


def text_of(page):
    """What a reader sees, near enough."""
    body = re.sub(r"(?s)<(style|script)>.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def table_in(page, title):
    """The rows of a page's first table with that title."""
    body = re.search(rf"(?s)<b>{title}\.</b>.*?<tbody>(.*?)</tbody>", page)[1]
    return [
        list(map(text_of, re.findall("<t[dh][ >].*?</t[dh]>", row)))
        for row in body.split("</tr>")[:-1]
    ]
