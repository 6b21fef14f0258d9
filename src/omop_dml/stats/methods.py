"""The estimators by name, with the nuisance models that each one needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from omop_dml.stats.effect import Among, Estimand, Estimate
from omop_dml.stats.nuisances import Nuisance
from omop_dml.stats.scores import augmented, hazards, paper, weighting
from omop_dml.stats.scores.contrasts import OF_RISKS
from omop_dml.stats.scores.offset_dml import offset_dml
from omop_dml.stats.scores.partially_linear import partially_linear

_CONDITIONAL, _DIFFERENCE = (Estimand.CONDITIONAL_LOG_OR,), (Estimand.RISK_DIFFERENCE,)
_HAZARD = (Estimand.LOG_HAZARD_RATIO,)
_DIFFERENCE_FIRST = (Estimand.RISK_DIFFERENCE, Estimand.MARGINAL_LOG_OR, Estimand.LOG_RISK_RATIO)


class View(Enum):
    """How a method takes follow-up."""

    CRUDE_RISK = auto()  # events by the horizon; censoring weights go by the arm alone
    RISK = auto()  # the same, with weights that go by the covariates too
    HAZARD = auto()  # the days themselves
    CONDITIONAL_HAZARD = auto()  # the same, and what predicts dropout


@dataclass(frozen=True)
class Method:
    score: Callable[..., list[Estimate]]  # of a sample and its models
    of_events: tuple[Estimand, ...]  # its estimands for a yes/no outcome
    needs: tuple[Nuisance, ...] = ()
    among: Among = Among.EVERYONE
    settings: tuple[str, ...] = ()  # the score's options that a study can set
    view: View = View.RISK

    @property
    def takes_values(self) -> bool:
        return self.of_events not in (_CONDITIONAL, _HAZARD)

    @property
    def needs_times(self) -> bool:
        return self.of_events == _HAZARD

    @property
    def takes_modifiers(self) -> bool:
        return self.takes_values and bool(self.needs)

    def estimands(self, binary: bool) -> tuple[Estimand, ...]:
        return self.of_events if binary else (Estimand.MEAN_DIFFERENCE,)

    def given(self, **options: object) -> "Method":
        return replace(self, score=partial(self.score, **options))

    def for_population(self, among: Among) -> "Method":
        return replace(self.given(among=among), among=among)

    def configured(self, **settings: object) -> "Method":
        own = {name: settings[name] for name in self.settings}
        return self.given(**own) if own else self


_paper = Method(
    paper.offset_dml_paper,
    _CONDITIONAL,
    (Nuisance.PAPER_NON_CASE_PROPENSITY, Nuisance.PAPER_OUTCOME),
)
_iptw = Method(weighting.iptw, OF_RISKS, (Nuisance.PROPENSITY,), settings=("limits",))
_aipw = Method(augmented.aipw, OF_RISKS, (Nuisance.PROPENSITY, Nuisance.OUTCOME))
_interactive = Method(
    augmented.interactive, _DIFFERENCE_FIRST, (Nuisance.PROPENSITY, Nuisance.OUTCOME_BY_ARM)
)
_linear = Method(
    partially_linear, _DIFFERENCE, (Nuisance.PROPENSITY, Nuisance.OUTCOME_MEAN), Among.OVERLAP
)
_cox = Method(hazards.cox_crude, _HAZARD, (Nuisance.PROPENSITY,), view=View.HAZARD)

METHODS = {
    "offset_dml": Method(
        offset_dml, _CONDITIONAL, (Nuisance.NON_CASE_PROPENSITY, Nuisance.OUTCOME)
    ),
    "offset_dml_paper": _paper,
    "offset_dml_paper_no_crossfit": _paper.given(cross_fit=False),
    "hd_dml": Method(paper.hd_dml, _CONDITIONAL, (Nuisance.PAPER_OUTCOME,)),
    "iptw": _iptw,
    "stabilized_iptw": _iptw,  # stabilising cannot change a mean within an arm
    "iptw_att": _iptw.for_population(Among.TREATED),
    "overlap_weights": replace(_iptw.for_population(Among.OVERLAP), settings=()),
    "aipw": _aipw,
    "aipw_att": _aipw.for_population(Among.TREATED),
    "tmle": replace(_aipw, score=augmented.tmle),
    "interactive": _interactive,
    "interactive_att": _interactive.for_population(Among.TREATED),
    "partially_linear": _linear,
    "partially_linear_iv_type": _linear.given(iv_type=True),
    "crude": Method(weighting.crude, OF_RISKS, view=View.CRUDE_RISK),
    "cox_crude": replace(_cox, needs=()),
    "cox_iptw": replace(_cox, score=hazards.cox_iptw, settings=("limits",)),
    "cox_matched": replace(
        _cox, score=hazards.cox_matched, among=Among.MATCHED, settings=("caliper",)
    ),
    "cox_stratified": replace(_cox, score=hazards.cox_stratified, settings=("strata",)),
    "hazard_dml": Method(
        hazards.hazard_dml,
        _HAZARD,
        (Nuisance.PERSON_TIME_PROPENSITY, Nuisance.HAZARD),
        view=View.CONDITIONAL_HAZARD,
    ),
}
# A study has no way to name an instrument.
COMPLIER_EFFECT = Method(
    augmented.complier_effect,
    _DIFFERENCE,
    (Nuisance.PROPENSITY, Nuisance.UPTAKE_BY_ARM, Nuisance.OUTCOME_BY_ARM),
    Among.COMPLIERS,
)
