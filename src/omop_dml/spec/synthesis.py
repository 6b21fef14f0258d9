"""How sites are pooled, where a coordinator has said so."""

from typing import Annotated, Literal

from pydantic import Field

from omop_dml.spec.base import Name, Number, OneOrMore, Spec
from omop_dml.spec.diagnostics import Ceiling, Diagnostics

PriorSd = Annotated[Number, Field(gt=0.01, le=4)]
Limit = Annotated[Ceiling, Field(gt=0)]


class Synthesis(Spec):
    model: Literal["fixed", "random", "bayesian"] = "bayesian"  # that gives the answer
    prior_sds: tuple[PriorSd, PriorSd] = (2.0, 0.5)  # of the mean, and of the SD between sites
    normal: bool = False  # pool estimates and errors, and not curves
    sites: OneOrMore[Name] = ()  # only these, if any
    analyses: OneOrMore[Name] = ()
    # These take the place of the study's.
    limits: dict[Literal["max_mdrr", "max_ease", "max_i_squared", "max_tau", "max_smd"], Limit] = (
        Field(default={})
    )

    def diagnostics(self, of_study: Diagnostics) -> Diagnostics:
        return of_study.model_copy(update={str(key): x for key, x in self.limits.items()})
