"""An evidence-synthesis specification, as the settings of pooling."""

import math
from typing import Any

from omop_dml.documents import Document
from omop_dml.spec.base import Number
from omop_dml.spec.strategus.fields import Fields, given
from omop_dml.spec.strategus.specification import SYNTHESIS, modules_of

_MODELS = {
    "FixedEffectsMetaAnalysis": "fixed",
    "RandomEffectsMetaAnalysis": "random",
    "BayesianMetaAnalysis": "bayesian",
}
_IS_NORMAL = {"normal": True, "adaptive grid": False, "grid with gradients": False}
_LIMITS = {
    "mdrrThreshold": "max_mdrr",
    "easeThreshold": "max_ease",
    "i2Threshold": "max_i_squared",
    "tauThreshold": "max_tau",
    "sdmThreshold": "max_smd",
}


def translate(document: Document) -> tuple[dict[str, Any], list[str]]:
    """And notes on what is not run."""
    if SYNTHESIS not in (modules := modules_of(document)):
        raise document.error(f"it has no {SYNTHESIS}. Give the coordinator's file for pooling.")
    found, skipped = [], []
    with modules[SYNTHESIS] as module:
        for analysis in module.parts("evidenceSynthesisAnalysisList"):
            source = analysis.part("evidenceSynthesisSource")
            if (method := source.take("sourceMethod", str, "CohortMethod")) == "CohortMethod":
                found.append(_analysis(analysis, source))
            else:
                skipped.append(method)
        with module.part("esDiagnosticThresholds") as thresholds:
            thresholds.skip("sdmAlpha")
            # One that is null is no check.
            limits = (
                dict.fromkeys(_LIMITS.values(), math.inf)
                if thresholds.present
                else {"max_smd": math.inf}
            )
            limits |= given(**{ours: thresholds.take(key, float) for key, ours in _LIMITS.items()})
    if not found:
        raise document.error("none of its analyses pools CohortMethod's results. Add one.")
    # All three models are worked out, so analyses may differ in that.
    last = max(found, key=lambda one: list(_MODELS.values()).index(one["model"]))
    if len({repr(one["sites"] + one["analyses"]) for one in found}) > 1 or any(
        one != last for one in found if one["model"] == last["model"]
    ):
        raise document.error("its analyses pool in different ways. Save each in a file of its own.")
    notes = [f"Its analyses of {', '.join(dict.fromkeys(skipped))} are not run."] if skipped else []
    if "max_i_squared" in limits:
        limits["max_i_squared"] = min(limits["max_i_squared"], 1)
    return last | {"limits": limits}, notes


def _analysis(analysis: Fields, source: Fields) -> dict[str, Any]:
    usual = "bayesian" if "priorSd" in analysis else "random"
    model = next((ours for name, ours in _MODELS.items() if name in analysis.classes), usual)
    with analysis, source:
        analysis.skip("chainLength", "burnIn", "subSampleFrequency", "seed", "df")  # of the sampler
        analysis.skip("evidenceSynthesisAnalysisId", "evidenceSynthesisDescription")
        analysis.refuse("alpha", Number, 0.05, "intervals other than 95%")
        analysis.refuse("robust", bool, False, "a t distribution between the sites")
        analysis.refuse("controlType", str, "outcome", "calibration on control exposures")
        return given(prior_sds=list(analysis.values("priorSd", Number))) | {
            "model": model,
            "normal": source.choice("likelihoodApproximation", _IS_NORMAL, "adaptive grid"),
            "sites": source.values("databaseIds", str),
            "analyses": tuple(map(str, source.ids("analysisIds"))),
        }
