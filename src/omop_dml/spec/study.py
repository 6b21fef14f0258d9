"""The study: who is compared with whom, on what, and how."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from omop_dml.documents import NO_FILES, TABLE_SUFFIXES, Document, SettingError, reason
from omop_dml.errors import Place
from omop_dml.spec import fingerprint
from omop_dml.spec.analysis import MAIN, Analysis, Comparison, ExposureGroup, Skipped
from omop_dml.spec.base import DISTINCT, Name, OneOrMore, suggestion
from omop_dml.spec.concept_lists import named_controls
from omop_dml.spec.concepts import ConceptId
from omop_dml.spec.covariates import covariate_analysis_id
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.follow_up import FollowUp
from omop_dml.spec.outcomes import Outcome, Subgroup, complement
from omop_dml.spec.phenotypes import Exposure, Phenotype
from omop_dml.spec.protocol import Protocol, ProtocolAnalysis
from omop_dml.spec.settings import Changes, changes_to
from omop_dml.stats.estimands import INTERCEPT

AGE = "age"  # the one effect modifier that is not a subgroup
MAX_SUBGROUPS, MAX_COMPARISONS, MAX_ANALYSES = 50, 1000, 100
CONTROL_SECTIONS = ("negative_controls", "controls")
SHORT_FINGERPRINT = 12  # characters


class Study(Analysis):
    """Its keys are those of a study file. Two studies are equal if their fingerprints are."""

    name: Name
    indication: Phenotype | None = None
    exposures: dict[Name, Exposure] = Field(min_length=2)
    reference: Name | None = None
    comparisons: OneOrMore[Comparison] = Field((), max_length=MAX_COMPARISONS)
    outcomes: dict[Name, Outcome] = Field(min_length=1)
    negative_controls: Annotated[OneOrMore[ConceptId], DISTINCT] = ()
    negative_control_names: dict[ConceptId, Name] = Field(default={})
    controls: dict[Name, Outcome] = Field(default={})  # further negative ones, defined in full
    analyses: dict[Name, Annotated[Changes, changes_to(Analysis)]] = Field(
        {}, max_length=MAX_ANALYSES
    )
    skip: OneOrMore[Skipped] = ()
    diagnostics: Diagnostics = Diagnostics()
    protocol: Protocol | None = None
    subgroups: dict[Name, Subgroup] = Field({}, max_length=MAX_SUBGROUPS)
    effect_modifiers: Annotated[OneOrMore[Name], DISTINCT] = ()

    @classmethod
    def _expanded(cls, given: Any, info: ValidationInfo) -> Any:
        file = given.get("negative_controls") if isinstance(given, dict) else None
        if not (isinstance(file, str | Path) and Path(file).suffix.lower() in TABLE_SUFFIXES):
            return given
        controls = named_controls(Document.named(file, info))
        names = {concept: name for concept, name in controls.items() if name}
        return {"negative_control_names": names} | given | {"negative_controls": list(controls)}

    @model_validator(mode="after")
    def _compares_its_exposures(self) -> Self:
        if not (self.reference or self.comparisons):
            remedy = "Add it, or list pairs under comparisons."
            raise SettingError(Place.at("reference"), f"this key is required. {remedy}")
        if self.reference and self.comparisons:
            remedy = "Remove one, and list every pair under comparisons if you keep that."
            raise SettingError(Place.at("reference"), f"it stands beside comparisons. {remedy}")
        named = {Place.at("reference"): self.reference} if self.reference else {}
        seen = set()
        for k, pair in enumerate(self.comparisons):
            named[Place.at("comparisons", k, "target")] = pair.target
            named[Place.at("comparisons", k, "comparator")] = pair.comparator
            if (pair.target, pair.comparator) in seen:
                raise SettingError(
                    Place.at("comparisons", k),
                    f"{pair} is listed twice. To compare them in two populations, use analyses, "
                    "or list an exposure again under another name.",
                )
            seen.add((pair.target, pair.comparator))
        for place, name in named.items():
            if name not in self.exposures:
                remedy = suggestion(name, self.exposures)
                raise SettingError(place, f"{name!r} is not one of the exposures. {remedy}")
        return self

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if taken := self.outcomes.keys() & self.control_outcomes.keys():
            raise SettingError(
                Place.at("outcomes", min(taken)),
                f"{min(taken)!r} is the name of a negative control. Rename it.",
            )
        for name, control in self.controls.items():
            if control.value or name in map(_control_name, self.negative_controls):
                problem = "a negative control is an event, with a name of its own. Change it."
                raise SettingError(Place.at("controls", name), problem)
        self._require_known_skips()
        for name in self.protocol.analyses if self.protocol else ():
            if not {name, *self._protocol_analyses[name].ours} <= {*self.analysis_names}:
                problem = "it names an analysis that the study lacks. Remove it there too."
                raise SettingError(Place.at("protocol", "analyses", name), problem)
        if taken := self.subgroups.keys() & {AGE, INTERCEPT, *map(complement, self.subgroups)}:
            raise SettingError(
                Place.at("subgroups", min(taken)),
                f"the results use {min(taken)!r} already. Rename that subgroup.",
            )
        for name in self.effect_modifiers:
            if name != AGE and name not in self.subgroups:
                remedy = suggestion(name, [AGE, *self.subgroups])
                raise SettingError(
                    Place.at("effect_modifiers"),
                    f"{name!r} is neither age nor a subgroup. {remedy}",
                )
        return self

    def _require_known_skips(self) -> None:
        known = {"analysis": self.analysis_names, "outcome": list(self.all_outcomes)}
        for k, rule in enumerate(self.skip):
            for key, names in rule:
                choices = known.get(key, list(self.exposures))
                for name in {*names}.difference(choices):
                    problem = f"the study has no {name!r}. {suggestion(name, choices)}"
                    raise SettingError(Place.at("skip", k, key), problem)
        tasks = product(self.analysis_names, self.pairs, self.outcomes)
        if self.skip and not any(self.runs(*task) for task in tasks):
            raise SettingError(Place.at("skip"), "it leaves no outcome to estimate. Skip less.")

    @model_validator(mode="after")
    def _each_analysis_can_be_run(self) -> Self:
        for name, exposure in self.exposures.items():
            if exposure.hides_its_drugs and not self.protocol:  # whose pairs list their own
                raise SettingError(
                    Place.at("exposures", name),
                    "this cohort does not say what its treatment is, and that must be kept out of "
                    "the covariates. List its concepts, as in drugs: [1305058].",
                )
        for name in self.analysis_names:
            with _blaming(Place.at("analyses", name)):
                analysis = self.analysis(name)
            within = f"in the analysis {name!r}, " if self.analyses else ""
            if (settings := analysis.covariates.feature_extraction) and settings.end_days > 0:
                raise SettingError(
                    Place.at("covariates"),
                    f"{within}endDays is after the index day, so the drugs' own effects would be "
                    "adjusted away. Set it to 0 or less.",
                )
            for group in self.groups:
                with _blaming(group.place("population"), within):
                    self._require_one_population(analysis, group.listed)
            for outcome_name, outcome in (self.outcomes | self.controls).items():
                with _blaming(self.outcome_places[outcome_name], within):
                    _require_window(outcome, analysis.follow_up_of(outcome), bool(self.protocol))
                    self._require_one_end_of_treatment(analysis, outcome)
            with _blaming(Place.at("analyses", name) if self.analyses else Place.at()):
                _require_named_covariates(analysis)
            if any(window.on_treatment for window in self.windows(analysis)):
                self._require_ends_of_treatment()
        for name in self.compared_exposures if self.reads_every_entry else ():
            if not self.exposures[name].is_cohort:
                raise SettingError(
                    Place.at("exposures", name),
                    "steps, in_cohort, cohort_end and censor_at_next_entry go by the rows of a "
                    "cohort. Make it one.",
                )
        return self

    def _require_one_population(self, analysis: Analysis, pair: Comparison | None) -> None:
        """Whichever won, the results would bear the name of the other."""
        if not (pair and pair.population):
            return
        own, varied, paired = (
            fingerprint.flattened(population.model_dump())
            for population in (self.population, analysis.population, analysis.population_of(pair))
        )
        for key in own:
            if own[key] != varied[key] != paired[key]:
                raise ValueError(f"{key} is set by the pair and by the analysis. Set it in one.")

    def _require_one_end_of_treatment(self, analysis: Analysis, outcome: Outcome) -> None:
        """An analysis by intention to treat has no gap or grace to hand on to the outcome."""
        if not outcome.follow_up:
            return
        own, used = self.follow_up.resolved(), analysis.follow_up_of(outcome).resolved()
        if own.on_treatment and used.on_treatment and not analysis.follow_up.on_treatment:
            for key in "gap_days", "grace_days":
                if key not in outcome.follow_up and getattr(own, key) != getattr(used, key):
                    raise ValueError(
                        f"its {key} could be the study's or the default. Give it here."
                    )

    def _require_ends_of_treatment(self) -> None:
        for name in self.compared_exposures:
            if (cohort := self.exposures[name].cohort) and not cohort.exit:
                raise SettingError(
                    Place.at("exposures", name),
                    "its cohort lasts to the end of observation, so the drug would never stop. For "
                    "on_treatment, give it an exit such as a drug era's end.",
                )

    @property
    def analysis_names(self) -> list[str]:
        return list(self.analyses or [MAIN])

    @property
    def names_analyses(self) -> bool:
        return self.analysis_names != [MAIN]

    def analysis(self, name: str) -> Analysis:
        """The study's own settings, with that analysis's changes."""
        if name not in self._analyses:
            changes = self.analyses[name] if self.analyses else {}
            self._analyses[name] = self.own_settings.changed(changes)
        return self._analyses[name]

    @cached_property
    def _analyses(self) -> dict[str, Analysis]:
        return {}

    @property
    def _protocol_analyses(self) -> dict[str, ProtocolAnalysis]:
        return self.protocol.analyses if self.protocol else {}

    def protocol_of(self, analysis: str) -> ProtocolAnalysis | None:
        """If a specification's own checks judge that analysis."""
        return self._protocol_analyses.get(analysis)

    def runs(self, analysis: str, pair: Comparison, outcome: str) -> bool:
        task = analysis, pair.target, pair.comparator, outcome
        return not any(
            all(name in names or not names for name, (_, names) in zip(task, rule, strict=True))
            for rule in self.skip
        )

    @property
    def reads_every_entry(self) -> bool:
        """Of the exposures' cohorts, and not only each person's first start."""
        return any(
            any(analysis.population_of(group.listed).steps for group in self.groups)
            or any(window.needs_entries for window in self.windows(analysis))
            for analysis in self.every_analysis.values()
        )

    @property
    def own_settings(self) -> Analysis:
        return Analysis(**{key: getattr(self, key) for key in Analysis.model_fields})

    @property
    def every_analysis(self) -> dict[str, Analysis]:
        return {name: self.analysis(name) for name in self.analysis_names}

    def windows(self, analysis: Analysis) -> list[FollowUp]:
        """The analysis's own follow-up, and each other one that an outcome has in it."""
        of_outcomes = (analysis.follow_up_of(outcome) for outcome in self.all_outcomes.values())
        return list(dict.fromkeys([analysis.follow_up, *of_outcomes]))

    @property
    def groups(self) -> list[ExposureGroup]:
        if self.reference:
            others = (name for name in self.exposures if name != self.reference)
            pairs = tuple(Comparison(target=name, comparator=self.reference) for name in others)
            return [ExposureGroup(0, tuple(self.exposures), pairs, None)]
        return [
            ExposureGroup(k, (pair.target, pair.comparator), (pair,), pair)
            for k, pair in enumerate(self.comparisons)
        ]

    @property
    def pairs(self) -> list[Comparison]:
        """Its comparisons, whether they are listed or follow from a `reference`."""
        return [pair for group in self.groups for pair in group.comparisons]

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(pair.target for pair in self.pairs))

    @property
    def compared_exposures(self) -> list[str]:
        compared = {name for group in self.groups for name in group.exposures}
        return [name for name in self.exposures if name in compared]

    @property
    def control_outcomes(self) -> dict[str, Outcome]:
        return self._listed_controls | self.controls

    @cached_property
    def _listed_controls(self) -> dict[str, Outcome]:
        return {_control_name(c): Outcome(concepts=(c,)) for c in self.negative_controls}

    @property
    def all_outcomes(self) -> dict[str, Outcome]:
        return self.outcomes | self.control_outcomes

    @property
    def other_sides(self) -> dict[str, str]:
        """For each subgroup its complement, and for each complement its subgroup."""
        pairs = [(name, complement(name)) for name in self.subgroups]
        return {one: other for pair in pairs for one, other in (pair, pair[::-1])}

    @property
    def outcome_places(self) -> dict[str, Place]:
        places = {name: Place.at("outcomes", name) for name in self.outcomes}
        for k, name in enumerate(self._listed_controls):
            label = f"negative_controls.{self.negative_controls[k]}"
            places[name] = Place(("negative_controls", k), label)
        return places | {name: Place.at("controls", name) for name in self.controls}

    @property
    def phenotypes(self) -> dict[Place, Phenotype]:
        """All that it looks for, by its place in the study's file."""
        found: dict[Place, Phenotype | None] = {
            Place.at("exposures", name): exposure for name, exposure in self.exposures.items()
        }
        found[Place.at("indication")] = self.indication
        found |= {g.place("nesting"): g.listed.nesting for g in self.groups if g.listed}
        found |= dict(zip(self.outcome_places.values(), self.all_outcomes.values(), strict=True))
        found |= {Place.at("subgroups", name): s.history for name, s in self.subgroups.items()}
        return {place: wanted for place, wanted in found.items() if wanted}

    def written_out(self) -> dict[str, Any]:
        """As JSON's values, with no setting left to a default. It reads back as an equal study."""
        return fingerprint.written_out(self)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of its definitions, and of each analysis's settings however they were given."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint.digest(fingerprint.resolved(self))

    @property
    def short_fingerprint(self) -> str:
        return self.fingerprint[:SHORT_FINGERPRINT]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.fingerprint == other.fingerprint


def stored_study(content: dict[str, Any]) -> Study:
    """From what `written_out` gave. Before 0.6.0 that had no preset, as there was only one."""
    covariates = {"preset": "ever"} | content.get("covariates", {})
    return Study.model_validate(content | {"covariates": covariates}, context=NO_FILES)


@contextmanager
def _blaming(place: Place, preface: str = "") -> Iterator[None]:
    """For settings that are each sound, and do not go together."""
    try:
        yield
    except ValueError as error:
        text = reason(error.errors()[0]) if isinstance(error, ValidationError) else str(error)
        raise SettingError(place, preface + text) from None


def _control_name(concept: int) -> str:
    return f"negative_control_{concept}"


def _require_named_covariates(analysis: Analysis) -> None:
    """One that is never built would be 0 for everyone, and match nobody on anything."""
    built = {number for wanted in analysis.covariates.wanted() for number in wanted.ids}
    for covariate in analysis.named_covariates:
        if covariate_analysis_id(covariate) not in built:
            raise ValueError(
                f"covariate {covariate} is not among those that the covariate settings make. Give "
                "a covariate's id, such as 8532001 for female sex."
            )


def _require_window(outcome: Outcome, follow_up: FollowUp, is_as_written: bool) -> None:
    if outcome.value:
        if follow_up.anchor != "index":
            raise ValueError("a value's days count from the index. Give it anchor: index.")
        first, last = outcome.value.window(follow_up)
        if last is not None and last < first:
            raise ValueError(
                f"its window from day {first} to day {last} is empty. Set value.from_day and "
                "value.to_day."
            )
    if outcome.cohort_table and follow_up.start_day == 0 and not is_as_written:
        raise ValueError(
            "a table does not say which records make the outcome, so those of day 0 would be "
            "covariates too. Set follow_up.start_day to 1."
        )
