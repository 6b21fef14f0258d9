"""Against published answers, and the output of OHDSI's own tools."""

import json

import duckdb
import numpy as np
import pytest
import support as s

import omop_dml as od
from omop_dml.cdm.tables import TABLES
from omop_dml.study.selection import Selection


def read(path):
    return duckdb.read_parquet(str(path)).df()


def key(shared, name):
    return json.loads((shared / "keys/statistics" / name).read_text())


@pytest.fixture(scope="module")
def key_tables(shared):
    return {name: read(shared / f"keys/cohorts/cdm/{name}.parquet") for name in TABLES}


def test_gibleed(shared):
    with od.connect(shared / "public/gibleed") as cdm:
        results = od.run_study(cdm, od.load_study(s.FIXTURES / "gibleed.yaml"))
    counts = ["target_subjects", "comparator_subjects", "target_outcomes", "comparator_outcomes"]
    assert results.estimates[counts].drop_duplicates().to_numpy().tolist() == [
        [1800, 830, 355, 124]
    ]
    assert (results.estimates.status == "ok").all()
    # The published adjusted hazard ratio is 1.13, and the crude odds ratio 1.40.
    ratios = results.estimates[results.estimates.estimand.str.endswith("log_or")]
    assert np.exp(ratios.estimate).between(0.9, 1.3).all()
    assert results.vocabulary_version == "v5.0 18-JAN-19"


def test_cohort_rules(shared, database):
    """CohortMethod's default keeps the same people; it differs only in their end dates."""
    rules, people = key(shared, "cohort_rules.json"), s.People()
    for p in rules["people"]:
        records = [
            ({"T": s.ALPHA, "C": s.BETA}[e["arm"]], s.day_of(e["start"])) for e in p["exposures"]
        ]
        period = s.day_of(p["observation_start"]), s.day_of(p["observation_end"])
        people.add(p["person"], *records, observed=[period])
    selection = Selection(database(people), s.study(population={"prior_observation_days": 365}))
    [arms], rows = selection.comparisons(), selection.users.rows
    found = zip(rows.person_id[arms.rows], arms.treatment, rows.index_date[arms.rows], strict=True)
    expected = rules["cohortmethod_output"]["keep first, truncate to second"]
    assert [(p, "CT"[int(t)], str(d)) for p, t, d in found] == [
        (row["person"], row["arm"], row["start"]) for row in expected
    ]


@pytest.mark.parametrize(
    ("case", "start", "horizon"), [("days_1_to_365", 1, 365), ("defaults", 0, 400)]
)
def test_risk_windows(shared, database, case, start, horizon):
    windows, people = key(shared, "risk_windows.json"), s.People()
    for p in windows["people"]:
        bleeds = [
            (s.BLEED, o["daysToEvent"]) for o in windows["outcomes"] if o["rowId"] == p["rowId"]
        ]
        drug = s.ALPHA if p["treatment"] else s.BETA
        people.add(p["rowId"], (drug, 0), *bleeds, observed=[(-1000, p["daysToObsEnd"])])
    study = s.study(follow_up={"start_day": start, "horizon_days": horizon})
    selection = Selection(database(people), study)
    [arms] = selection.comparisons()
    followed = selection.followed(arms, "bleed")
    table = np.column_stack(
        [selection.users.rows.person_id, followed.event, followed.day - start + 1]
    )
    found = {row: rest for row, *rest in table[followed.at_risk].tolist()}
    population = windows["expected"][case]["population"]
    expected = {p["rowId"]: [p["outcomeCount"] > 0, p["survivalTime"]] for p in population}
    if case == "defaults":  # CohortMethod stops with the drug, on day 90; we follow on
        expected[8] = [True, 201]
    assert found == expected


def test_feature_extraction(shared, database, key_tables):
    folder = shared / "keys/cohorts/features"
    cohort, expected = read(folder / "cohort.parquet"), read(folder / "expected.parquet")
    found = od.build_covariates(database(key_tables), cohort)
    analyses = [1, 2, 3, 6, 101, 301, 501, 601, 701, 801]
    entries, ids = found.matrix.tocoo(), found.covariates.covariate_id.to_numpy()
    ours = zip(cohort.row_id.to_numpy()[entries.row], ids[entries.col], entries.data, strict=True)
    expected = expected[(expected.covariate_id % 1000).isin(analyses) & (expected.value != 0)]
    theirs = expected[["row_id", "covariate_id", "value"]].itertuples(index=False, name=None)
    assert {entry for entry in ours if entry[1] % 1000 in analyses} == set(theirs)

    names = read(folder / "covariate_ref.parquet").merge(found.covariates, on="covariate_id")
    names = names[names.analysis_id_x.isin(analyses) & ~names.name.str.contains("Unknown concept")]
    assert len(names) > 5000
    assert (names.name.str[:200] == names.covariate_name.str[:200]).all()


class Unsupported(Exception):
    """The definition uses a part of ATLAS that the cohort model does not have."""


class Atlas:
    """Enough of a translation to show that the model and the compiler mean what ATLAS means."""

    DOMAINS = {  # noqa: RUF012
        "ConditionOccurrence": "Condition",
        "DrugExposure": "Drug",
        "ProcedureOccurrence": "Procedure",
        "Measurement": "Measurement",
        "Observation": "Observation",
        "DeviceExposure": "Device",
    }

    def __init__(self, given):
        self.sets = {s["id"]: s["expression"]["items"] for s in given["ConceptSets"]}
        primary, ending = given["PrimaryCriteria"], given.get("EndStrategy") or {}
        extras = [given.get("CensoringCriteria"), any((given.get("CensorWindow") or {}).values())]
        limited = given.get("AdditionalCriteria") and given["QualifiedLimit"]["Type"] != "All"
        self.refuse(*extras, limited, ending.get("CustomEra"))
        rules = [
            given.get("AdditionalCriteria"),
            *(r["expression"] for r in given["InclusionRules"]),
        ]
        offset = ending.get("DateOffset")
        self.refuse(offset and offset["Offset"] < 0)
        self.definition = od.CohortDefinition(
            entry=[self.records(c) for c in primary["CriteriaList"]],
            prior_observation_days=primary["ObservationWindow"]["PriorDays"],
            post_observation_days=primary["ObservationWindow"]["PostDays"],
            entry_limit=primary["PrimaryCriteriaLimit"]["Type"].lower(),
            inclusion=[self.group(rule) for rule in rules if rule],
            limit=given["ExpressionLimit"]["Type"].lower(),
            exit=offset and {"days": offset["Offset"], "anchor": offset["DateField"][:-4].lower()},
            collapse_days=given["CollapseSettings"]["EraPad"],
        )

    @staticmethod
    def refuse(*features):
        if any(features):
            raise Unsupported

    def records(self, criterion):
        [(domain, fields)] = criterion.items()
        others = [
            v for k, v in fields.items() if k not in ("CodesetId", "First", "CorrelatedCriteria")
        ]
        self.refuse(
            domain not in self.DOMAINS,
            any(v not in (False, None, []) or (v is not False and v == 0) for v in others),
        )
        items = [
            {
                "concept": item["concept"]["CONCEPT_ID"],
                "descendants": item.get("includeDescendants", False),
                "excluded": item.get("isExcluded", False),
                "mapped": item.get("includeMapped", False),
            }
            for item in self.sets.get(fields.get("CodesetId"), [])
        ]
        self.refuse(not items, any(item["concept"] == 0 for item in items))
        having = fields.get("CorrelatedCriteria")
        return {
            "items": items,
            "domain": self.DOMAINS[domain],
            "first": bool(fields.get("First")),
            "having": having and self.group(having),
        }

    def group(self, given):
        self.refuse(given.get("DemographicCriteriaList"))
        bounds = {"ALL": {}, "ANY": {"at_least": 1}}.get(given["Type"])
        return (bounds if bounds is not None else {given["Type"].lower(): given["Count"]}) | {
            "records": [self.count(c) for c in given.get("CriteriaList", [])],
            "groups": [self.group(g) for g in given.get("Groups", [])],
        }

    def count(self, given):
        window, occurrence = given["StartWindow"], given["Occurrence"]
        self.refuse(given.get("EndWindow"), given.get("RestrictVisit"), window.get("UseEventEnd"))
        self.refuse(occurrence.get("IsDistinct"))
        start, end = (
            b["Coeff"] * b["Days"] if b.get("Days") is not None else None
            for b in (window["Start"], window["End"])
        )
        self.refuse(
            start is None and window["Start"]["Coeff"] > 0,
            end is None and window["End"]["Coeff"] < 0,
        )
        self.refuse(None not in (start, end) and start > end)
        bounds = [("at_least", "at_most"), ("at_most",), ("at_least",)][occurrence["Type"]]
        return (
            self.records(given["Criteria"])
            | dict.fromkeys(bounds, occurrence["Count"])
            | {
                "window": {
                    "start": start,
                    "end": end,
                    "anchor": "end" if window.get("UseIndexEnd") else "start",
                    "outside_observation": bool(given.get("IgnoreObservationPeriod")),
                }
            }
        )


def test_atlas_definitions_map_onto_the_model(shared, database, key_tables):
    cdm, expected, compared = (
        database(key_tables),
        read(shared / "keys/cohorts/expected.parquet"),
        0,
    )
    for path in sorted((shared / "keys/cohorts/definitions").glob("*.json")):
        try:
            definition = Atlas(json.loads(path.read_bytes())).definition
        except Unsupported:
            continue
        found = od.build_cohort(cdm, definition)
        rows = expected.loc[expected.cohort_definition_id == int(path.stem), list(found)]
        assert found.to_numpy().tolist() == sorted(rows.to_numpy().tolist()), path.name
        compared += 1
    assert compared >= 20
