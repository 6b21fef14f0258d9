"""Every method, declared once: its name, its description, its function and the models it needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from omop_dml.stats import estimators
from omop_dml.stats.estimands import OF_RISKS, Among, Estimand
from omop_dml.stats.score_use import Kind, ScoreUse
from omop_dml.stats.settings import EXPANDED_LASSO, LASSO

_CONDITIONAL = (Estimand.CONDITIONAL_LOG_OR,)
_MARGINAL = (Estimand.MARGINAL_LOG_OR,)
_DIFFERENCE = (Estimand.RISK_DIFFERENCE,)
_HAZARD = (Estimand.LOG_HAZARD_RATIO,)
_DIFFERENCE_FIRST = (Estimand.RISK_DIFFERENCE, Estimand.MARGINAL_LOG_OR, Estimand.LOG_RISK_RATIO)


class Nuisance(Enum):
    PROPENSITY = auto()  # e(X) = P(T = 1 | X)
    NON_CASE_PROPENSITY = auto()  # m(X) = P(T = 1 | Y = 0, X)
    PERSON_TIME_PROPENSITY = auto()  # the target's share of the time at risk, given X
    OUTCOME = auto()  # E(Y | T, X), in one model
    HAZARD = auto()  # its logarithm given T and X, but for the baseline's
    OUTCOME_BY_ARM = auto()  # the same, with a model for each arm
    OUTCOME_MEAN = auto()  # E(Y | X)
    UPTAKE_BY_ARM = auto()  # P(treatment taken | instrument, X)
    PAPER_NON_CASE_PROPENSITY = auto()  # these two have glmnet's penalty scale
    PAPER_OUTCOME = auto()

    @property
    def of_treatment(self) -> bool:
        return self in (
            Nuisance.PROPENSITY,
            Nuisance.NON_CASE_PROPENSITY,
            Nuisance.PERSON_TIME_PROPENSITY,
            Nuisance.PAPER_NON_CASE_PROPENSITY,
        )

    @property
    def is_the_papers(self) -> bool:
        return self in (Nuisance.PAPER_NON_CASE_PROPENSITY, Nuisance.PAPER_OUTCOME)


class View(Enum):
    """How a method takes follow-up."""

    CRUDE_RISK = auto()  # events by the horizon; censoring weights go by the arm alone
    RISK = auto()  # the same, with weights that go by the covariates too
    HAZARD = auto()  # the days themselves
    CONDITIONAL_HAZARD = auto()  # the same, and what predicts dropout


@dataclass(frozen=True)
class Method:
    """Two that differ only in their description are equal, and are worked out once."""

    description: str = field(compare=False)  # for a methods section; see `words`
    function: Callable[[], Callable[..., Any]]  # gives it, so that it is loaded only when used
    of_events: tuple[Estimand, ...]  # its estimands for a yes/no outcome
    needs: tuple[Nuisance, ...] = ()
    among: Among = Among.EVERYONE
    takes_limits: bool = False  # on its weights
    view: View = View.RISK
    options: tuple[tuple[str, Any], ...] = ()  # those that have been set
    for_values: str | None = None  # the method that takes its place for a measured value

    def score(self, sample: Any, models: Any) -> list[Any]:
        """An `Estimate` for each estimand, from a `Sample` and its `Models`."""
        return list(self.function()(sample, models, **dict(self.options)))

    @property
    def takes_values(self) -> bool:
        return self.of_events not in (_CONDITIONAL, _MARGINAL, _HAZARD)

    @property
    def needs_times(self) -> bool:
        return self.of_events == _HAZARD

    @property
    def takes_modifiers(self) -> bool:
        return self.takes_values and bool(self.needs)

    def learner_for(self, name: str) -> str:
        """The paper's estimators keep its plain lasso."""
        is_the_papers = any(nuisance.is_the_papers for nuisance in self.needs)
        return LASSO if is_the_papers and name == EXPANDED_LASSO else name

    def estimands(self, binary: bool) -> tuple[Estimand, ...]:
        return self.of_events if binary else (Estimand.MEAN_DIFFERENCE,)

    def given(self, **options: Any) -> "Method":
        return replace(self, options=tuple((dict(self.options) | options).items()))

    def for_population(self, among: Among) -> "Method":
        return replace(self.given(among=among), among=among)

    @property
    def use(self) -> ScoreUse | None:
        """Of a model on the arm alone."""
        return dict(self.options).get("use")

    @property
    def words(self) -> str:
        return self.use.describing(self.description) if self.use else self.description

    def using(self, use: ScoreUse) -> "Method":
        odds = _CONDITIONAL if use.is_conditional else _MARGINAL
        return replace(
            self.given(use=use),
            of_events=self.of_events if self.needs_times else odds,
            needs=() if use.kind is Kind.CRUDE else (Nuisance.PROPENSITY,),
            among=use.among,
        )

    def configured(self, use: ScoreUse) -> "Method":
        """With a study's settings. Their `kind` is the method's own."""
        if self.use:
            return self.using(use._replace(kind=self.use.kind))
        return self.given(limits=use.limits) if self.takes_limits else self


def _for_the_treated(method: Method) -> Method:
    description = f"{method.description} for the treated"
    return replace(method.for_population(Among.TREATED), description=description)


def _on_the_arm(
    prefix: str, model: str, function: Callable[[], Any], of_events: tuple[Estimand, ...]
) -> dict[str, Method]:
    """An outcome model, after each use of the propensity score."""
    plain = Method(model, function, of_events, view=View.HAZARD)
    return {f"{prefix}_{kind}": plain.using(ScoreUse(kind)) for kind in Kind}


_paper = Method(
    "Offset-DML as Du et al. (2025) have it",
    lambda: estimators.paper.offset_dml_paper,
    _CONDITIONAL,
    (Nuisance.PAPER_NON_CASE_PROPENSITY, Nuisance.PAPER_OUTCOME),
)
_iptw = Method(
    "inverse probability of treatment weighting",
    lambda: estimators.weighting.iptw,
    OF_RISKS,
    (Nuisance.PROPENSITY,),
    takes_limits=True,
)
_aipw = Method(
    "augmented inverse probability weighting",
    lambda: estimators.augmented.aipw,
    OF_RISKS,
    (Nuisance.PROPENSITY, Nuisance.OUTCOME),
)
_interactive = Method(
    "the interactive regression model",
    lambda: estimators.augmented.interactive,
    _DIFFERENCE_FIRST,
    (Nuisance.PROPENSITY, Nuisance.OUTCOME_BY_ARM),
)
_linear = Method(
    "the partially linear model",
    lambda: estimators.partially_linear.partially_linear,
    _DIFFERENCE,
    (Nuisance.PROPENSITY, Nuisance.OUTCOME_MEAN),
    Among.OVERLAP,
)

METHODS = {
    "offset_dml": Method(
        "Offset double machine learning (Offset-DML), for a conditional odds ratio",
        lambda: estimators.offset_dml.offset_dml,
        _CONDITIONAL,
        (Nuisance.NON_CASE_PROPENSITY, Nuisance.OUTCOME),
        for_values="partially_linear",
    ),
    "offset_dml_paper": _paper,
    "offset_dml_paper_no_crossfit": replace(
        _paper.given(cross_fit=False), description="Du et al.'s Offset-DML without cross-fitting"
    ),
    "hd_dml": Method(
        "the high-dimensional DML of Liu, Zhang and Zhou (2021)",
        lambda: estimators.paper.hd_dml,
        _CONDITIONAL,
        (Nuisance.PAPER_OUTCOME,),
    ),
    "iptw": _iptw,
    # Stabilising cannot change a mean within an arm.
    "stabilized_iptw": replace(_iptw, description=f"stabilised {_iptw.description}"),
    "iptw_att": _for_the_treated(_iptw),
    "overlap_weights": replace(
        _iptw.for_population(Among.OVERLAP), description="overlap weighting", takes_limits=False
    ),
    "aipw": _aipw,
    "aipw_att": _for_the_treated(_aipw),
    "tmle": Method(
        "targeted maximum likelihood", lambda: estimators.augmented.tmle, OF_RISKS, _aipw.needs
    ),
    "interactive": _interactive,
    "interactive_att": _for_the_treated(_interactive),
    "partially_linear": _linear,
    "partially_linear_iv_type": replace(
        _linear.given(iv_type=True), description=f"{_linear.description} with an IV-type score"
    ),
    "crude": Method(
        "an unadjusted comparison",
        lambda: estimators.weighting.crude,
        OF_RISKS,
        view=View.CRUDE_RISK,
    ),
    **_on_the_arm("cox", "Cox model", lambda: estimators.arm_models.cox_on_arm, _HAZARD),
    **_on_the_arm(
        "logistic", "logistic model", lambda: estimators.arm_models.logistic_on_arm, _MARGINAL
    ),
    "hazard_dml": Method(
        "double machine learning for a conditional hazard ratio",
        lambda: estimators.hazards.hazard_dml,
        _HAZARD,
        (Nuisance.PERSON_TIME_PROPENSITY, Nuisance.HAZARD),
        view=View.CONDITIONAL_HAZARD,
    ),
}
METHOD_NAMES = tuple(METHODS)

# A study has no way to name an instrument, so this one is for arrays alone.
COMPLIER_EFFECT = Method(
    "the effect among compliers",
    lambda: estimators.augmented.complier_effect,
    _DIFFERENCE,
    (Nuisance.PROPENSITY, Nuisance.UPTAKE_BY_ARM, Nuisance.OUTCOME_BY_ARM),
    Among.COMPLIERS,
)


def method_for_events(name: str) -> str:
    """The method that `name` stands in for, if it does. Its negative controls are that one's."""
    return next((own for own, method in METHODS.items() if method.for_values == name), name)
