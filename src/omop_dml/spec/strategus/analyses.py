"""One of CohortMethod's analyses, as the settings of one of ours."""

from dataclasses import dataclass, field
from typing import Any

from omop_dml.spec.atlas.nodes import REQUIRED
from omop_dml.spec.base import Days, Id, Number
from omop_dml.spec.concepts import SEXES
from omop_dml.spec.covariates import ANALYSIS_IDS
from omop_dml.spec.strategus.fields import NO_LIMIT, Fields, given
from omop_dml.spec.strategus.populations import RiskWindow, follow_up_of, nesting_of, steps_of
from omop_dml.stats.score_use import Kind
from omop_dml.stats.settings import LASSO, MATCHES

Content = dict[str, Any]
SEX_COVARIATES = {concept * ANALYSIS_IDS + 1: sex for sex, concept in SEXES.items()}
_SCALES = {
    "standardized logit": "standardized_logit",
    "standardized": "standardized",
    "propensity score": "propensity_score",
}
_ESTIMATORS = {"att": "treated", "ate": "everyone", "ato": "overlap"}
_MATCHING = ("matchOnPsArgs", "matchOnPsAndCovariatesArgs")
_STRATIFYING = ("stratifyByPsArgs", "stratifyByPsAndCovariatesArgs")
# Of Cyclops's fitting and of how long that takes. Our lasso has its own way to all of them.
_OF_THE_SOLVER = (
    "prior",
    "control",
    "maxCohortSizeForFitting",
    "errorOnHighCorrelation",
    "stopOnError",
)


@dataclass
class CmAnalysis:
    """`settings` are the keys of one of our analyses, and `protocol` those of its checks."""

    id: int
    settings: Content
    protocol: Content
    window: RiskWindow
    max_days: int
    nesting: int | None
    excludes_descendants: bool
    notes: list[str] = field(default_factory=list)


def read_analysis(analysis: Fields, version: int) -> CmAnalysis:
    with analysis:
        number = analysis.take("analysisId", Id, REQUIRED)
        protocol = {"id": number, "description": analysis.take("description", str, "")}
        analysis.refuse_any("targetType", "pairs with several kinds of target")
        analysis.refuse_any("comparatorType", "pairs with several kinds of comparator")
        key = "createStudyPopulationArgs" if version == 6 else "createStudyPopArgs"
        with analysis.part("getDbCohortMethodDataArgs") as loading, analysis.part(key) as studied:
            steps = steps_of(version, loading, studied)
            end_date = next((s["last_index_date"] for s in steps if "last_index_date" in s), None)
            window = RiskWindow().changed(studied)
            max_days = studied.take("maxDaysAtRisk", Days, NO_LIMIT)
            excludes = studied.take("removeSubjectsWithPriorOutcome", bool, True)
            prior = window.prior_outcome | {"exclude": excludes, "within_observation": True}
            covariates = _covariates(loading)
            settings = {
                "population": {"steps": steps, "prior_outcome": prior},
                "follow_up": window.follow_up(max_days) | follow_up_of(version, studied, end_date),
                "covariates": {"feature_extraction": covariates},
            }
            notes, nesting = list[str](), nesting_of(loading)
            if size := loading.take("maxCohortSize", int, 0):
                notes.append(
                    f"maxCohortSize would sample {size:,} of each cohort. Everyone is used."
                )
        has_score = "createPsArgs" in analysis.present
        settings |= _estimation(analysis, version, notes)
        protocol |= _checks(analysis, has_score)
    descendants = str(covariates.get("addDescendantsToExclude")).lower() in ("true", "['true']")
    return CmAnalysis(number, settings, protocol, window, max_days, nesting, descendants, notes)


def _covariates(loading: Fields) -> Content:
    found = loading.fields.pop("covariateSettings", None)
    if isinstance(found, list) and len(found) == 1:
        [found] = found
    if not isinstance(found, dict):
        problem = "one set of FeatureExtraction's plain settings is needed here, and no other."
        raise loading.error(f"{problem} Ask for a file with one.", "covariateSettings")
    return found


def _estimation(analysis: Fields, version: int, notes: list[str]) -> Content:
    if "fitOutcomeModelArgs" not in analysis.present:
        raise analysis.error("it fits no outcome model. Add one, or remove the analysis.")
    with analysis.part("createPsArgs") as score:
        score.skip(*_OF_THE_SOLVER)
        population = score.choice("estimator", _ESTIMATORS, "att")
        for key in "excludeCovariateIds", "includeCovariateIds":
            score.refuse_any(key, "a propensity model on only some of the covariates")
    with analysis.part("fitOutcomeModelArgs") as model:
        model.skip("prior", "control", "profileGrid", "profileBounds", "bootstrapReplicates")
        model.skip("excludeCovariateIds", "includeCovariateIds")  # they go with useCovariates
        model.refuse("useCovariates", bool, False, "outcome models with covariates")
        model.refuse("bootstrapCi", bool, False, "bootstrap intervals")
        kinds = {"cox": "cox", "logistic": "logistic"}
        family = model.choice("modelType", kinds, "cox" if version == 6 else "logistic")
        is_conditional = model.take("stratified", bool, False)
        is_weighted = model.take("inversePtWeighting", bool, False)
        interactions = model.ids("interactionCovariateIds")
        if not {*interactions} <= SEX_COVARIATES.keys() or len(interactions) > 1:
            problem = "omop-dml runs an interaction with sex alone. Use a subgroup for another."
            raise model.error(problem, "interactionCovariateIds")
    uses = {
        Kind.MATCHED: _matching(analysis, is_conditional),
        Kind.STRATIFIED: _stratification(analysis, version),
        Kind.IPTW: {} if is_weighted else None,
    }
    trimming, used = _trimming(analysis, version), [k for k, one in uses.items() if one is not None]
    if len(used) > 1 or (is_conditional and used in ([], [Kind.IPTW])):
        raise analysis.error(
            "omop-dml runs one of matching, strata and weights in an analysis, and a stratified "
            "model needs one of the first two. Split the analysis."
        )
    if used == [Kind.STRATIFIED] and not is_conditional:
        notes.append(
            "its outcome model has stratified: false, so its strata adjust for nothing. The "
            "estimate is unadjusted, here as in CohortMethod. Tell the study's coordinator."
        )
        used = []
    [kind] = used or [Kind.TRIMMED if trimming else Kind.CRUDE]
    if kind is not Kind.CRUDE and "createPsArgs" not in analysis.present:
        raise analysis.error("it uses a propensity score, and fits none. Add createPsArgs.")
    cap = None
    if "truncateIptwArgs" in analysis.present:
        with analysis.part("truncateIptwArgs") as truncation:
            cap = truncation.take("maxWeight", Number, 10)
    return given(
        methods=[f"{family}_{kind}"],
        learners=[LASSO],
        matching=uses[Kind.MATCHED],
        stratification=uses[Kind.STRATIFIED] if kind is Kind.STRATIFIED else None,
        trimming=trimming or None,
        weighting={"population": population, "max_weight": cap}
        if is_weighted or trimming
        else None,
        outcome_model={"interval": "profile", "interactions": interactions},
    )


def _the_one(analysis: Fields, keys: tuple[str, ...]) -> Fields | None:
    present = [key for key in keys if key in analysis.present]
    if len(present) > 1:
        raise analysis.error(f"it stands beside {present[0]}. Keep one.", present[1])
    return analysis.part(present[0]) if present else None


def _within(settings: Fields, key: str) -> list[int]:
    for columns in "stratificationColumns", "matchColumns":
        settings.refuse_any(columns, "matching or strata by the columns of a population")
    return settings.ids("covariateIds") + settings.ids(key)


def _matching(analysis: Fields, is_conditional: bool) -> Content | None:
    if (settings := _the_one(analysis, _MATCHING)) is None:
        return None
    with settings:
        caliper, ratio = settings.take("caliper", Number, 0.2), settings.take("maxRatio", Days, 1)
        return {
            "caliper": caliper if caliper > 0 else None,
            "caliper_scale": settings.choice("caliperScale", _SCALES, "standardized logit"),
            "max_ratio": min(ratio or MATCHES.most, MATCHES.most),
            "reverse": settings.take("allowReverseMatch", bool, False),
            "within": _within(settings, "matchCovariateIds"),
            "conditional": None if is_conditional == (ratio != 1) else is_conditional,
        }


def _stratification(analysis: Fields, version: int) -> Content | None:
    if (settings := _the_one(analysis, _STRATIFYING)) is None:
        return None
    with settings:
        bases = {name: name for name in ("all", "target", "comparator")}
        return {
            "strata": settings.take("numberOfStrata", int, 10 if version == 6 else 5),
            "base": settings.choice("baseSelection", bases, "all"),
            "within": _within(settings, "stratificationCovariateIds"),
        }


def _trimming(analysis: Fields, version: int) -> Content:
    found: Content = {}
    if "trimByPsArgs" in analysis.present:
        with analysis.part("trimByPsArgs") as settings:
            fraction = settings.take("trimFraction", Number, 0.05 if version == 5 else None)
            kinds = {
                "symmetric": {"score": fraction},
                "asymmetric": {"share": fraction, "common_support": version == 6},
                "reverse asymmetric": {
                    "share": fraction,
                    "common_support": True,
                    "tails": "reverse_asymmetric",
                },
            }
            by_fraction = settings.choice(
                "trimMethod", kinds, "symmetric" if version == 6 else "asymmetric"
            )
            found |= by_fraction if fraction is not None else {}
            bounds = list(settings.values("equipoiseBounds", Number))
            found |= given(preference=bounds, max_weight=settings.take("maxWeight", Number))
    if "trimByPsToEquipoiseArgs" in analysis.present:
        with analysis.part("trimByPsToEquipoiseArgs") as settings:
            found["preference"] = settings.values("bounds", Number) or (0.3, 0.7)
    if "trimByIptwArgs" in analysis.present:
        with analysis.part("trimByIptwArgs") as settings:
            found["max_weight"] = settings.take("maxWeight", Number, 10)
    return found


def _checks(analysis: Fields, has_score: bool) -> Content:
    found: Content = {"checks": ["mdrr", "ease", *["equipoise"] * has_score]}
    for key, name in (
        ("computeCovariateBalanceArgs", "balance"),
        ("computeSharedCovariateBalanceArgs", "shared_balance"),
    ):
        if key not in analysis.present:
            continue
        with analysis.part(key) as settings:
            settings.skip("maxCohortSize", "threshold", "alpha")  # the last two only label rows
            settings.refuse_any("subgroupCovariateId", "balance within a subgroup alone")
            found[name] = _covariate_filter(settings)
        found["checks"] += [name, *["generalizability"] * (name == "shared_balance")]
    return found


def _covariate_filter(settings: Fields) -> Content:
    """A list of ids, or the specification of a Table 1."""
    table = settings.fields.get("covariateFilter")
    if isinstance(table, dict):
        columns = [table.get(key) for key in ("analysisId", "covariateIds")]
        analyses, ids = (one if isinstance(one, list) else [one] for one in columns)
        if len(analyses) != len(ids):
            raise settings.error(
                "its columns differ in length. Export it again.", "covariateFilter"
            )
        rows = [{"analysisId": a, "covariateIds": i} for a, i in zip(analyses, ids, strict=True)]
        settings.fields["covariateFilter"] = rows
    elif not (isinstance(table, list) and isinstance(table[0], dict)):
        return {"ids": settings.ids("covariateFilter")}
    found: Content = {"ids": [], "analyses": []}
    for row in settings.parts("covariateFilter"):
        if isinstance(listed := row.fields.get("covariateIds"), str):
            row.fields["covariateIds"] = listed.replace(";", ",").split(",")
        found["ids"] += (own := row.ids("covariateIds"))
        found["analyses"] += [] if own else row.ids("analysisId")
    return found
