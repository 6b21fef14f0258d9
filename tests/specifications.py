"""Small Strategus specifications, as R would write them."""

import json
from pathlib import Path

import support as s

import omop_dml as od

TARGET, COMPARATOR, OUTCOME, CONTROL = 1, 2, 3, 101
COVARIATES = {"DemographicsGender": True, "ObservationLongTerm": True, "temporal": False}
COVARIATES |= {"addDescendantsToExclude": True, "attr_fun": "getDbDefaultCovariateData"}
MATCHING = {"createPsArgs": {"estimator": "att"}, "matchOnPsArgs": {"maxRatio": 1}}


def analysis(number=1, version=5, loading=(), studied=(), model=(), **further):
    key = "createStudyPopulationArgs" if version == 6 else "createStudyPopArgs"
    window = {"riskWindowStart": 1, "riskWindowEnd": 365, "endAnchor": "cohort start"}
    return {
        "analysisId": number,
        "description": f"Analysis {number}",
        "getDbCohortMethodDataArgs": {"covariateSettings": COVARIATES, "studyEndDate": ""}
        | dict(loading),
        key: window | dict(studied),
        "fitOutcomeModelArgs": {"modelType": "cox"} | dict(model),
        "attr_class": "cmAnalysis",
    } | further


def pair(*outcomes, target=TARGET, comparator=COMPARATOR, **further):
    control = {"outcomeId": CONTROL, "outcomeOfInterest": False, "trueEffectSize": 1}
    listed = list(outcomes) or [{"outcomeId": OUTCOME, "trueEffectSize": None}, control]
    return {"targetId": target, "comparatorId": comparator, "outcomes": listed} | further


def specification(*analyses, pairs=None, version=5, subsets=(), **further):
    """`subsets` are each an id, its parent's, and its operators."""
    cohorts = {
        TARGET: ("Alpha", "DrugExposure", s.ALPHA),
        COMPARATOR: ("Beta", "DrugExposure", s.BETA),
        OUTCOME: ("Bleed", "ConditionOccurrence", s.BLEED),
    }
    defined = [
        {"cohortId": k, "cohortName": name, "cohortDefinition": json.dumps(s.atlas_cohort(*entry))}
        for k, (name, *entry) in cohorts.items()
    ]
    definitions = [
        json.dumps({"name": f"part {k}", "definitionId": k, "subsetOperators": operators})
        for k, _, operators in subsets
    ]
    parts = [{"cohortId": k, "subsetId": k, "targetCohortId": parent} for k, parent, _ in subsets]
    control = {"cohortId": str(CONTROL), "cohortName": "Rash", "outcomeConceptId": f"  {s.RASH}"}
    controls = {"negativeControlOutcomeCohortSet": [control], "occurrenceType": "first"}
    settings = {
        "cmAnalysisList": list(analyses) or [analysis(version=version)],
        "targetComparatorOutcomesList": pairs or [pair()],
        "cmDiagnosticThresholds": {"mdrrThreshold": "Inf"},
    } | further
    settings = {"cmAnalysesSpecifications": settings} if version == 6 else settings
    return {
        "sharedResources": [
            {"cohortDefinitions": defined, "subsetDefs": definitions, "cohortSubsets": parts},
            {"negativeControlOutcomes": controls | {"detectOnDescendants": True}},
        ],
        "moduleSpecifications": [
            {"module": "CohortGeneratorModule", "settings": {}},
            {"module": "SelfControlledCaseSeriesModule", "settings": {"anything": [1]}},
            {"module": "CohortMethodModule", "settings": settings},
        ],
    }


def load(content, folder=".", **options):
    path = Path(folder, "specification.json")
    path.write_text(json.dumps(content))
    return od.load_study(path, **options)
