"""A Strategus specification, from the file to the coordinator."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import specifications as sp
import support as s

import omop_dml as od
from omop_dml.results.rows import every_task

BALANCE = {"computeSharedCovariateBalanceArgs": {}, "computeCovariateBalanceArgs": {}}
SYNTHESIS = {"evidenceSynthesisSource": {"sourceMethod": "CohortMethod"}, "alpha": 0.05}


def synthesis(*analyses, **thresholds):
    settings = {"evidenceSynthesisAnalysisList": analyses, "esDiagnosticThresholds": thresholds}
    return {"moduleSpecifications": [{"module": "EvidenceSynthesisModule", "settings": settings}]}


def test_from_the_file_to_the_coordinator(cli):
    analyses = sp.analysis(7), sp.analysis(12, **sp.MATCHING, **BALANCE)
    Path("study.json").write_text(json.dumps(sp.specification(*analyses)))
    for site in 0, 1:
        od.write_cdm(f"{site}.duckdb", s.trial(1500, site).tables)
        code, out, err = cli(
            "run", "study.json", "--with-dml", "--db", f"{site}.duckdb", "--out", f"r{site}"
        )
        assert (code, err.count("are not run: SelfControlledCaseSeries")) == (0, 1)
        assert cli("export", f"r{site}", "--site", f"site {site}", "--out", f"{site}.zip")[0] == 0
    assert "ours on the same persons" in out
    rows = pd.read_csv("r1/estimates.csv", dtype={"analysis": str}).query("outcome_id == 3")
    assert rows[["analysis", "method"]].to_numpy().tolist() == [
        ["7", "cox_crude"],
        *(["7 with DML", method] for method in ("hazard_dml", "offset_dml")),
        ["12", "cox_matched"],
        *(["12 with DML", method] for method in ("hazard_dml", "offset_dml")),
    ]
    assert set(zip(rows.target_id, rows.comparator_id, strict=True)) == {(1, 2)}
    crude, *adjusted = rows.itertuples()
    assert (crude.ci_lower > 0, crude.unblind, crude.own_checks_failed) == (True, True, "balance")
    assert all(row.ci_lower < 0 < row.ci_upper for row in adjusted)
    assert "It fails our own check of balance" in Path("r1/report.html").read_text("utf-8")

    with zipfile.ZipFile("1.zip") as bundle:
        names = (name for name in bundle.namelist() if re.match("c[mgd]|database", name))
        tables = {name[:-4]: pd.read_csv(bundle.open(name)) for name in names}
    assert {name for name, rows in tables.items() if rows.empty} <= {"cm_interaction_result"}
    result = tables["cm_result"].merge(tables["cm_target_comparator"]).merge(tables["cm_analysis"])
    assert result.filter(regex="subjects|days|outcomes").notna().all(axis=None)
    assert {7, 12} < set(result.analysis_id)
    assert set(result.outcome_id) == {sp.OUTCOME, sp.CONTROL}
    assert len(result.merge(tables["database_meta_data"]).merge(tables["cdm_source_info"])) == 12
    assert set(tables["cg_cohort_definition"].cohort_name) == {"Alpha", "Beta", "Bleed"}
    for name in "cm_kaplan_meier_dist", "cm_follow_up_dist", "cm_attrition", "cm_propensity_model":
        assert tables[name].notna().all(axis=None)
    steps = tables["cm_attrition"].groupby("analysis_id").description.last()
    assert (steps[7], steps[12]) == ("Have at least 1 days at risk", "Matched on propensity score")

    fixed = SYNTHESIS | {"attr_class": ["FixedEffectsMetaAnalysis", "EvidenceSynthesisAnalysis"]}
    Path("pool.json").write_text(json.dumps(synthesis(fixed, mdrrThreshold=1.5, sdmThreshold=None)))
    studies = "--study", "study.json", "--with-dml", "--study", "pool.json"
    assert cli("pool", "0.zip", "1.zip", *studies, "--out", "pooled")[0] == 0
    pooled = od.load_pooled("pooled")
    rows = pooled.estimates.query("method == 'cox_crude' and outcome == 'Bleed'")
    assert rows.model.tolist() == ["random", "bayesian", "fixed"]
    assert ((rows.mdrr_diagnostic == "FAIL") == (rows.mdrr >= 1.5)).all()
    assert re.search(
        "fails our own check of balance.*with a fixed effect",
        Path("pooled/report.html").read_text("utf-8"),
    )


def test_two_studies_of_our_own_share_no_id(tmp_path):
    ids = []
    for seed in 0, 1:
        bundle = od.make_bundle(s.results_of(s.trial(100), s.study(seed=seed)), "site")
        od.save_bundle(bundle, path := tmp_path / "site.zip")
        with zipfile.ZipFile(path) as archive:
            tables = [
                pd.read_csv(archive.open(f"cm_{name}.csv"))
                for name in ("result", "target_comparator")
            ]
        ids.append(
            {*pd.merge(*tables).filter(regex="(analysis|outcome|target|comparator)_id").iloc[0]}
        )
    assert len(ids[0] | ids[1]) == 10


def test_convert_check_sql_and_pack(cli):
    od.write_cdm("cdm.duckdb", s.trial(50).tables)
    subsets = [(1001, 1, [{"subsetType": "LimitSubsetOperator", "priorTime": 365}])]
    content = sp.specification(pairs=[sp.pair(target=1001)], subsets=subsets, version=6)
    study = sp.load(content)
    for command in "convert", "pack":
        assert cli(command, "specification.json", "--out", f"{command}.yaml")[0] == 0
        assert od.load_study(f"{command}.yaml") == study
    assert len(Path("convert.yaml").read_text()) < len(Path("pack.yaml").read_text()) / 2
    assert "Original cohorts" in cli("check", "specification.json", "--db", "cdm.duckdb")[1]
    assert "What judges each row" in cli("sql", "specification.json")[1]
    s.assert_refused(cli("pack", "pack.yaml", "--with-dml", "--out", "x.yaml"), "Strategus")


def test_each_pair_has_its_own_outcomes_and_exclusions(tmp_path):
    own = {"outcomeId": sp.OUTCOME, "riskWindowEnd": 90, "priorOutcomeLookback": 30}
    control = {
        "outcomeId": sp.CONTROL,
        "outcomeOfInterest": False,
        "trueEffectSize": 1,
        "riskWindowEnd": 5,
    }
    pairs = [sp.pair({"outcomeId": sp.OUTCOME}, control), sp.pair(own, target=2, comparator=1)]
    excluded = {"analysisId": [2, 1], "targetId": [2, None], "outcomeId": [None, sp.CONTROL]}
    content = sp.specification(
        sp.analysis(1), sp.analysis(2), pairs=pairs, analysesToExclude=excluded
    )
    study = sp.load(content, tmp_path)
    results = s.results_of(s.trial(400), study)
    rows = results.estimates
    assert len(every_task(study)) == len(rows)
    found = rows.assign(days=rows.target_possible_days / rows.target_subjects)
    assert found[["analysis", "target_id", "outcome_id", "days"]].to_numpy().tolist() == [
        ["1", 1, 3, 365],
        ["1", 2, 3, 90],
        ["2", 1, 3, 365],
        ["2", 1, 101, 365],
    ]
    od.save_bundle(od.make_bundle(results, "site"), tmp_path / "site.zip")
    od.save_pooled(od.pool([tmp_path / "site.zip"]), tmp_path / "pooled")
    assert "Beta against Alpha (2)" not in od.render_report(results)


def test_strata_that_the_model_ignores_are_called_crude(tmp_path, caplog):
    further = {"createPsArgs": {}, "stratifyByPsArgs": {}} | BALANCE
    study = sp.load(sp.specification(sp.analysis(**further)), tmp_path)
    assert "its strata adjust for nothing" in caplog.text
    row = s.results_of(s.trial(), study).estimates.iloc[0]
    assert (row.method, row.shared_balance_diagnostic, row.unblind) == ("cox_crude", "FAIL", False)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"model": {"useCovariates": True}}, "useCovariates"),
        ({"model": {"modelType": "poisson"}}, "modelType"),
        ({"model": {"bootstrapCi": True}}, "bootstrapCi"),
        ({"model": {"interactionCovariateIds": 1901}}, "interactionCovariateIds"),
        ({"model": {"stratified": True}}, "stratified model"),
        ({"studied": {"riskWindowStart": -30}}, "riskWindowStart"),
        ({"studied": {"newRule": 1}}, "newRule"),
        ({"loading": {"covariateSettings": [sp.COVARIATES] * 2}}, "covariateSettings"),
        ({"matchOnPsArgs": {}}, "createPsArgs"),
        (sp.MATCHING | {"matchOnPsArgs": {"matchColumns": "age"}}, "matchColumns"),
        (sp.MATCHING | {"createPsArgs": {"includeCovariateIds": 1}}, "includeCovariateIds"),
    ],
)
def test_what_could_change_a_number_is_refused_by_name(tmp_path, changes, name):
    with pytest.raises(od.DefinitionError, match=name):
        sp.load(sp.specification(sp.analysis(**changes)), tmp_path)


def places(value, path=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


@pytest.mark.parametrize("kind", [5, 6, "synthesis"])
def test_a_damaged_specification_gives_a_clear_error(tmp_path, kind):
    window = {"startDay": -9, "endDay": 0, "targetAnchor": "cohortStart"}
    operators = [{"subsetType": "CohortSubsetOperator", "cohortIds": [3], "startWindow": window}]
    operators += [{"subsetType": "LimitSubsetOperator", "calendarStartDate": "2001-01-01"}]
    table = {"covariateFilter": {"analysisId": [1, 3], "covariateIds": ["8532001,8507001", None]}}
    further = sp.MATCHING | {
        "trimByPsArgs": {"trimFraction": 0.1},
        "computeCovariateBalanceArgs": table,
    }
    outcomes = {"outcomeId": 3, "riskWindowEnd": 9}, {"outcomeId": 101, "trueEffectSize": 1}
    whole, read = synthesis(SYNTHESIS | {"priorSd": [2, 0.5]}, i2Threshold=0.4), od.load_synthesis
    if kind != "synthesis":
        whole = sp.specification(
            sp.analysis(1, kind, {"washoutPeriod": 9, "studyStartDate": "20010101"}, **further),
            pairs=[sp.pair(*outcomes, target=9, excludedCovariateConceptIds=[s.ALPHA])],
            subsets=[(9, 1, operators)],
            version=kind,
            analysesToExclude={"outcomeId": [101]},
        )
        resource = whole["sharedResources"][0]
        resource["subsetDefs"] = list(map(json.loads, resource["subsetDefs"]))
        read = lambda path: od.load_study(path, with_dml=True).fingerprint  # noqa: E731
    rng, every, path = np.random.default_rng(0), list(places(whole)), tmp_path / "damaged.json"
    damage = [None, "", "x", -1, 0, 9, 1.5, 1e30, "Inf", "NaN", True, [], [[]], [None], [1, 2], {}]
    damage += [{"a": 1}, [{"a": 1}], "{", '{"a": 1}', "\0", 10**30]
    refused = 0
    for _ in range(150 if kind == "synthesis" else 500):
        content = holder = json.loads(json.dumps(whole))
        *way, key = every[rng.integers(len(every))]
        for step in way:
            holder = holder[step]
        holder[key] = damage[rng.integers(len(damage))]
        if rng.random() < 0.1:
            del holder[key]
        path.write_text(json.dumps(content))
        try:
            read(path)
        except od.DefinitionError as error:
            refused += 1
            assert str(error).startswith(str(path)), error
    assert refused > 50


def test_an_outcome_keeps_its_own_window_beside_our_methods(tmp_path):
    start = {"riskWindowStart": 1, "startAnchor": "cohort start"}
    short = start | {"outcomeId": 3, "riskWindowEnd": 90, "endAnchor": "cohort start"}
    endless = start | {"outcomeId": 101, "riskWindowEnd": 0, "endAnchor": "cohort end"}
    study = sp.load(sp.specification(pairs=[sp.pair(short, endless)]), tmp_path, with_dml=True)
    found = {
        (key.analysis, key.outcome): (
            *analysis.methods,
            analysis.follow_up_of(study.outcomes[key.outcome]).horizon_days,
        )
        for key in every_task(study)
        if "DML" in key.analysis and (analysis := study.analysis(key.analysis))
    }
    assert found == {
        ("1 with DML", "Bleed"): ("hazard_dml", 90),
        ("1 with DML", "Rash"): ("hazard_dml", None),
        ("1 with DML, to a fixed day", "Bleed"): ("offset_dml", 90),
    }


def test_an_interaction_with_what_everybody_shares_has_no_term(tmp_path):
    people = s.People()
    for k in range(200):
        people.add(
            k, ((s.ALPHA, s.BETA)[k % 2], 0), *[(s.BLEED, 1 + k)] * (k % 3 == 0), gender=8532
        )
    analyses = sp.analysis(1), sp.analysis(2, model={"interactionCovariateIds": 8532001})
    plain, other = (
        s.results_of(people, sp.load(sp.specification(*analyses), tmp_path))
        .estimates.query("outcome == 'Bleed'")
        .estimate
    )
    assert plain == pytest.approx(other)


def test_a_synthesis_is_followed_as_it_is_written(tmp_path):
    study, bundles = sp.load(sp.specification(pairs=[sp.pair({"outcomeId": 3})]), tmp_path), []
    for site, events in enumerate([(60, 40), (40, 45), (50, 35)]):
        people = s.People()
        for k in range(600):
            bleeds = [(s.BLEED, 1 + k // 2)] * (k // 2 < events[k % 2])
            people.add(k, ((s.ALPHA, s.BETA)[k % 2], 0), *bleeds)
        bundles.append(od.make_bundle(s.results_of(people, study), f"S{site}"))

    def pooled(**source):
        analysis = {"evidenceSynthesisSource": source, "attr_class": "FixedEffectsMetaAnalysis"}
        (path := tmp_path / "pool.json").write_text(
            json.dumps(synthesis(analysis, i2Threshold=0.4))
        )
        return od.pool(bundles, synthesis=od.load_synthesis(path))

    ours, theirs = (
        next(found.estimates.query("model == 'fixed'").itertuples())
        for found in (od.pool(bundles), pooled())
    )
    assert ours.i_squared > 0.4 and ours.q_p > 0.05
    assert (ours.i_squared_diagnostic, theirs.i_squared_diagnostic) == ("INCONCLUSIVE", "FAIL")
    assert "list Typo, which no bundle has" in pooled(databaseIds=["S0", "S1", "Typo"]).notes[0]
    with pytest.raises(od.BundleError, match="analysisIds list 7"):
        pooled(analysisIds=[7])
