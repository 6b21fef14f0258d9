"""A whole specification as a study. A setting that could change a number is run, or refused."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from omop_dml.documents import Document
from omop_dml.spec.atlas.nodes import REQUIRED
from omop_dml.spec.base import Id, Number
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.strategus.analyses import SEX_COVARIATES, CmAnalysis, read_analysis
from omop_dml.spec.strategus.cohorts import Cohorts
from omop_dml.spec.strategus.fields import Fields, given
from omop_dml.spec.strategus.populations import nesting_of
from omop_dml.stats.settings import EXPANDED_LASSO

Content = dict[str, Any]
COHORT_METHOD, SYNTHESIS = "CohortMethodModule", "EvidenceSynthesisModule"
_RUN = (COHORT_METHOD, "CohortGeneratorModule")
_INHERITED = ("population", "follow_up", "covariates", "learners")
MAX_OUTCOMES_LISTED = 200_000  # over all pairs
# Each check's threshold: its key there and here, and its default in versions 5 and 6.
_THRESHOLDS = {
    "mdrr": ("mdrrThreshold", "max_mdrr", 10, 10),
    "ease": ("easeThreshold", "max_ease", 0.25, 0.25),
    "balance": ("sdmThreshold", "max_smd", 0.1, 0.1),
    "equipoise": ("equipoiseThreshold", "min_equipoise", 0.2, 0.2),
    "generalizability": ("generalizabilitySdmThreshold", "max_generalizability_smd", 1, 999),
}
_WINDOW_KEYS = (
    "priorOutcomeLookback",
    "riskWindowStart",
    "startAnchor",
    "riskWindowEnd",
    "endAnchor",
)


def is_specification(content: Content) -> bool:
    return "moduleSpecifications" in content


def modules_of(document: Document) -> dict[str, Fields]:
    found = {}
    for module in Fields(document.content, "", document).parts("moduleSpecifications"):
        name = module.take("module", str, REQUIRED)
        if name in found and name in (COHORT_METHOD, SYNTHESIS):
            raise module.error(f"{name} is given twice. Keep one in each file.")
        found[name] = (
            Fields(module.fields.get("settings", {}), name, document)
            if name in (COHORT_METHOD, SYNTHESIS)
            else module
        )
    return found


def translate(
    document: Document, with_dml: bool = False, cohort_table: str | None = None
) -> Content:
    modules = modules_of(document)
    if COHORT_METHOD not in modules:
        remedy = "Give it to pool." if SYNTHESIS in modules else "Run it with Strategus."
        raise document.error(f"it has no {COHORT_METHOD}, the one module that run takes. {remedy}")
    settings, version = modules[COHORT_METHOD], 5
    if "cmAnalysesSpecifications" in settings:
        with settings as outer:
            settings, version = outer.part("cmAnalysesSpecifications"), 6
    cohorts = Cohorts(Fields(document.content, "", document).parts("sharedResources"), cohort_table)
    with settings:
        listed = settings.parts("cmAnalysisList")
        version = (
            6 if any("createStudyPopulationArgs" in one.present for one in listed) else version
        )
        design = _Design(cohorts, [read_analysis(one, version) for one in listed], settings)
        for pair in settings.parts("targetComparatorOutcomesList"):
            design.add_pair(pair)
        design.exclude(settings)
        limits, unchecked, alpha = _thresholds(settings, version)
        # One model of treatment serves a pair's persons here, whichever of them an outcome leaves.
        settings.skip("refitPsForEveryOutcome", "refitPsForEveryStudyPopulation")
    notes = [*cohorts.notes(), *design.notes()]
    if skipped := [name.removesuffix("Module") for name in modules if name not in _RUN]:
        notes.insert(0, f"These modules of the specification are not run: {', '.join(skipped)}.")
    content = design.content(with_dml, unchecked) | {"diagnostics": limits}
    content["protocol"] |= {"version": version, "balance_alpha": alpha, "notes": notes}
    return content


def _thresholds(module: Fields, version: int) -> tuple[Content, set[str], float | None]:
    """And the checks whose threshold is null, and the balance test's alpha."""
    stated = module.fields.get("cmDiagnosticThresholds")
    nulls = (
        {key for key, value in stated.items() if value is None}
        if isinstance(stated, dict)
        else set()
    )
    limits: Content = {"systematic_error": "bayesian"}
    with module.part("cmDiagnosticThresholds") as thresholds:
        thresholds.skip("attritionFractionThreshold")  # CohortMethod no longer reads it
        for theirs, ours, *defaults in _THRESHOLDS.values():
            limits[ours] = thresholds.take(theirs, float, defaults[version == 6])
        alpha = thresholds.take("sdmAlpha", Number)
    unchecked = {name for name, (key, *_) in _THRESHOLDS.items() if key in nulls}
    return limits, unchecked | ({"shared_balance"} if "balance" in unchecked else set()), alpha


@dataclass(frozen=True)
class _Listed:
    """An outcome as a pair lists it. Pairs that differ in any of this have different outcomes."""

    id: int
    is_control: bool
    own_settings: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class _Pair:
    target: int
    comparator: int
    nesting: int | None
    excluded: tuple[int, ...]


class _Design:
    def __init__(self, cohorts: Cohorts, analyses: list[CmAnalysis], module: Fields) -> None:
        self._cohorts, self._module = cohorts, module
        self._analyses = {str(one.id): one for one in analyses}
        if not analyses or len(self._analyses) < len(analyses):
            raise module.error("it needs analyses, each with an id of its own.", "cmAnalysisList")
        if len({one.nesting for one in analyses}) > 1:
            raise module.error(
                "omop-dml nests a pair, and not an analysis. Move it to the pairs.",
                "nestingCohortId",
            )
        self._pairs: dict[_Pair, dict[_Listed, None]] = {}
        self._included: set[tuple[int, ...]] = set()
        self._excluded: list[Content] = []

    def add_pair(self, listed: Fields) -> None:
        with listed:
            target, comparator = (
                listed.take(key, Id, REQUIRED) for key in ("targetId", "comparatorId")
            )
            nesting = nesting_of(listed) or next(iter(self._analyses.values())).nesting
            excluded = tuple(sorted({*listed.ids("excludedCovariateConceptIds")} - {0}))
            self._included.add(tuple(sorted(listed.ids("includedCovariateConceptIds"))))
            outcomes = self._pairs.setdefault(_Pair(target, comparator, nesting, excluded), {})
            outcomes |= dict.fromkeys(map(self._outcome, listed.parts("outcomes")))
        if len(self._included) > 1:
            problem = "omop-dml takes one such list for all pairs. Split the file."
            raise listed.error(problem, "includedCovariateConceptIds")
        if len({one.id for one in outcomes}) < len(outcomes):
            raise listed.error("an outcome is listed twice, with different settings. Keep one.")
        if sum(map(len, self._pairs.values())) > MAX_OUTCOMES_LISTED:
            raise listed.error(
                f"the pairs list over {MAX_OUTCOMES_LISTED:,} outcomes. Split the file."
            )

    @staticmethod
    def _outcome(outcome: Fields) -> _Listed:
        with outcome:
            number = outcome.take("outcomeId", Id, REQUIRED)
            is_control = "trueEffectSize" in outcome
            outcome.refuse("trueEffectSize", Number, 1, "positive controls")
            own = {key: text for key in _WINDOW_KEYS if (text := outcome.take(key, str))}
            # CohortMethod gives any other outcome the settings of its analysis.
            is_of_interest = outcome.take("outcomeOfInterest", bool, True)
        return _Listed(number, is_control, tuple(own.items()) if is_of_interest else ())

    def exclude(self, module: Fields) -> None:
        """The table may be written by columns or by rows."""
        table = module.fields.get("analysesToExclude")
        if isinstance(table, dict):
            columns = Fields(table, "", module.document).fields
            lists = [one if isinstance(one, list) else [one] for one in columns.values()]
            if len({*map(len, lists)}) > 1:
                raise module.error(
                    "its columns differ in length. Export it again.", "analysesToExclude"
                )
            rows = zip(*lists, strict=True)
            module.fields["analysesToExclude"] = [
                dict(zip(columns, row, strict=True)) for row in rows
            ]
        keys = "analysisId", "targetId", "comparatorId", "nestingCohortId", "outcomeId"
        for row in module.parts("analysesToExclude"):
            with row:
                self._excluded += filter(None, [given(**{key: row.take(key, Id) for key in keys})])

    def notes(self) -> Iterator[str]:
        by_text: dict[str, list[str]] = {}
        for name, analysis in self._analyses.items():
            for text in analysis.notes:
                by_text.setdefault(text, []).append(name)
        return (f"Analysis {', '.join(names)}: {text}" for text, names in by_text.items())

    def content(self, with_dml: bool, unchecked: set[str]) -> Content:
        cohorts, module = self._cohorts, self._module
        listed = list(dict.fromkeys(one for own in self._pairs.values() for one in own))
        if all(one.is_control for one in listed):
            problem = "it needs a pair with an outcome that is no negative control."
            raise module.error(problem, "targetComparatorOutcomesList")
        outcomes = dict(
            zip(
                listed,
                _distinct([(cohorts.name(o.id, o.is_control), o.id) for o in listed]),
                strict=True,
            )
        )
        arms, exposures = self._arms()
        defined = {
            name: cohorts.phenotype(one.id, module, one.is_control) | self._own_settings(one)
            for one, name in outcomes.items()
        }
        horizons = {
            name: one["follow_up"]["horizon_days"]
            for name, one in defined.items()
            if "horizon_days" in one["follow_up"]
        }
        analyses, protocol = self._named_analyses(with_dml, unchecked, {*horizons.values()})
        interactions = {
            k
            for one in self._analyses.values()
            for k in one.settings["outcome_model"]["interactions"]
        }
        first = next(iter(arms.values()))
        return {
            "name": " against ".join(name[:200] for name in first)
            + (", and further pairs" if len(arms) > 1 else ""),
            "exposures": {
                name: cohorts.phenotype(number, module) for name, number in exposures.items()
            },
            "comparisons": [self._comparison(pair, *names) for pair, names in arms.items()],
            "outcomes": {
                name: defined[name] for one, name in outcomes.items() if not one.is_control
            },
            "controls": {name: defined[name] for one, name in outcomes.items() if one.is_control},
            # The others then read as changes to the first.
            **{key: next(iter(analyses.values()))[key] for key in _INHERITED},
            "analyses": analyses,
            "skip": [*self._skipped(arms, outcomes, protocol), *_without_odds(analyses, horizons)],
            "subgroups": {
                SEX_COVARIATES[k]: {"sex": SEX_COVARIATES[k]} for k in sorted(interactions)
            },
            "protocol": {"analyses": protocol},
        }

    def _arms(self) -> tuple[dict[_Pair, tuple[str, str]], dict[str, int]]:
        """A pair that is listed again, with another nesting or list, has its target renamed."""
        ids = list(dict.fromkeys(n for pair in self._pairs for n in (pair.target, pair.comparator)))
        names = dict(zip(ids, _distinct([(self._cohorts.name(n), n) for n in ids]), strict=True))
        arms, seen = {}, Counter[tuple[int, int]]()
        exposures = {name: number for number, name in names.items()}
        for pair in self._pairs:
            seen[pair.target, pair.comparator] += 1
            target, times = names[pair.target], seen[pair.target, pair.comparator]
            target += f" (listing {times})" if times > 1 else ""
            arms[pair], exposures[target] = (target, names[pair.comparator]), pair.target
        return arms, exposures

    def _comparison(self, pair: _Pair, target: str, comparator: str) -> Content:
        descendants = {one.excludes_descendants for one in self._analyses.values()}
        if pair.excluded and len(descendants) > 1:
            problem = (
                "omop-dml reads a pair's excluded concepts one way in all analyses. Split the file."
            )
            raise self._module.error(problem, "addDescendantsToExclude")
        return given(
            target=target,
            comparator=comparator,
            nesting=pair.nesting and self._cohorts.phenotype(pair.nesting, self._module),
            covariates={"exclude": pair.excluded, "descendants": all(descendants)},
        )

    def _own_settings(self, outcome: _Listed) -> Content:
        """The changes that give the outcome its window in every analysis."""
        own = Fields(dict(outcome.own_settings), f"outcome {outcome.id}", self._module.document)
        found: Content = {"follow_up": {}, "prior_outcome": {}}
        wanted, usual = [], []
        for analysis in self._analyses.values() if outcome.own_settings else ():
            window = analysis.window.changed(Fields(own.fields, own.place, own.document))
            wanted.append(window.follow_up(analysis.max_days))
            usual.append(analysis.window.follow_up(analysis.max_days))
            found["follow_up"] |= {k: v for k, v in wanted[-1].items() if v != usual[-1][k]}
            if "priorOutcomeLookback" in own:
                found["prior_outcome"] = window.prior_outcome
        if any(
            one | found["follow_up"] != result for one, result in zip(usual, wanted, strict=True)
        ):
            raise own.error(
                "its own risk window means something else in each analysis. Give it both ends and "
                "both anchors."
            )
        return found

    def _named_analyses(
        self, with_dml: bool, unchecked: set[str], own_horizons: set[int | None]
    ) -> tuple[Content, Content]:
        analyses: Content = {}
        protocol, [included] = {}, self._included
        for name, analysis in self._analyses.items():
            settings = dict(analysis.settings)
            if included:
                covariates, key = (
                    settings["covariates"]["feature_extraction"],
                    "includedCovariateConceptIds",
                )
                own = Fields({key: covariates.get(key)}, f"analysis {name}", self._module.document)
                settings["covariates"] = {
                    "feature_extraction": covariates | {key: [*own.ids(key), *included]}
                }
            ours = dict(_with_dml(name, analysis, own_horizons, self._module)) if with_dml else {}
            analyses |= {name: settings} | ours
            checks = [check for check in analysis.protocol["checks"] if check not in unchecked]
            protocol[name] = analysis.protocol | {"checks": checks, "ours": list(ours)}
        return analyses, protocol

    def _skipped(
        self, arms: dict[_Pair, tuple[str, str]], outcomes: dict[_Listed, str], protocol: Content
    ) -> Iterator[Content]:
        for pair, (target, comparator) in arms.items():
            names = {"target": target, "comparator": comparator}
            if lacking := [name for one, name in outcomes.items() if one not in self._pairs[pair]]:
                yield names | {"outcome": lacking}
            ids = {
                "targetId": pair.target,
                "comparatorId": pair.comparator,
                "nestingCohortId": pair.nesting,
            }
            for row in self._excluded:
                if any(row.get(key, number) != number for key, number in ids.items()):
                    continue
                chosen = [
                    name for one, name in outcomes.items() if row.get("outcomeId", one.id) == one.id
                ]
                analyses = [
                    each
                    for name, one in protocol.items()
                    if row.get("analysisId", one["id"]) == one["id"]
                    for each in (name, *one["ours"])
                ]
                if chosen and analyses:
                    yield names | {
                        "analysis": analyses,
                        "outcome": chosen if "outcomeId" in row else [],
                    }


def _with_dml(
    name: str, analysis: CmAnalysis, own_horizons: set[int | None], module: Fields
) -> Iterator[tuple[str, Content]]:
    """The same persons and days, with our covariates and methods. `own_horizons` are those of the
    outcomes that have their own.
    """
    chosen = analysis.settings["covariates"]["feature_extraction"]
    key = "excludedCovariateConceptIds"
    excluded = Fields({key: chosen.get(key)}, f"analysis {name}", module.document).ids(key)
    settings = {key: analysis.settings[key] for key in ("population", "follow_up")}
    settings |= {
        "covariates": {"preset": "detailed", "exclude": [c for c in excluded if c]},
        "learners": [EXPANDED_LASSO],
    }
    window = settings["follow_up"]
    if None not in {window["horizon_days"], *own_horizons}:
        yield f"{name} with DML", settings | {"methods": ["hazard_dml", "offset_dml"]}
        return
    yield f"{name} with DML", settings | {"methods": ["hazard_dml"]}
    # An odds ratio is of the risks by one day.
    if (horizon := window["horizon_days"]) is None:
        horizon = max(window["start_day"] - 1, 0) + (FollowUp().horizon_days or 0)
    changes = {"methods": ["offset_dml"], "follow_up": window | {"horizon_days": horizon}}
    end = f"day {horizon}" if own_horizons <= {horizon, None} else "a fixed day"
    yield f"{name} with DML, to {end}", settings | changes


def _without_odds(analyses: Content, own_horizons: dict[str, int | None]) -> Iterator[Content]:
    """An outcome whose own time at risk has no fixed end gets no odds ratio of ours."""
    endless = [name for name, horizon in own_horizons.items() if horizon is None]
    of_odds = [name for name, one in analyses.items() if one["methods"] == ["offset_dml"]]
    if endless and of_odds:
        yield {"analysis": of_odds, "outcome": endless}


def _distinct(named: list[tuple[str, int]]) -> list[str]:
    """Names that repeat gain their ids, and then a count."""
    times = Counter(name for name, _ in named)
    names, seen = [], Counter[str]()
    for name, number in named:
        name += f" ({number})" if times[name] > 1 else ""
        seen[name] += 1
        names.append(name + (f", variant {seen[name]}" if seen[name] > 1 else ""))
    return names
