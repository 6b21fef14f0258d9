"""How effects are estimated: what a study and a plasmode simulation have in common."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from omop_dml.spec.base import DISTINCT, OneOrMore, Spec, suggestion

METHOD_NAMES = (
    *("offset_dml", "offset_dml_paper", "offset_dml_paper_no_crossfit", "hd_dml"),
    *("iptw", "stabilized_iptw", "iptw_att", "overlap_weights"),
    *("aipw", "aipw_att", "tmle", "interactive", "interactive_att"),
    *("partially_linear", "partially_linear_iv_type", "crude"),
    *("cox_crude", "cox_iptw", "cox_matched", "cox_stratified", "hazard_dml"),
)
LEARNER_NAMES = ("lasso", "random_forest", "gradient_boosting")


def _one_of(kind: str, names: tuple[str, ...]) -> Callable[[str], str]:
    def known(name: str) -> str:
        if name not in names:
            raise ValueError(f"this release has no {kind} {name!r}. {suggestion(name, names)}")
        return name

    return known


Method = Annotated[str, AfterValidator(_one_of("method", METHOD_NAMES))]
Learner = Annotated[str, AfterValidator(_one_of("learner", LEARNER_NAMES))]


class CrossFitting(Spec):
    folds: int = Field(default=5, ge=3, le=20)
    repeats: int = Field(default=1, ge=1, le=1000)


class Weighting(Spec):
    trim: float = Field(default=0.0, ge=0, lt=0.5)
    max_weight: float | None = Field(default=None, gt=1, allow_inf_nan=False)


class Matching(Spec):
    caliper: float = Field(default=0.2, gt=0, allow_inf_nan=False)


class Stratification(Spec):
    strata: int = Field(default=10, ge=2, le=100)


class Estimation(Spec):
    methods: Annotated[OneOrMore[Method], DISTINCT] = Field(
        ("offset_dml", "aipw", "iptw"), min_length=1
    )
    learners: Annotated[OneOrMore[Learner], DISTINCT] = Field(("lasso",), min_length=1)
    cross_fitting: CrossFitting = CrossFitting()
    weighting: Weighting = Weighting()
    matching: Matching = Matching()
    stratification: Stratification = Stratification()
    seed: int = Field(0, ge=0, lt=2**63)
