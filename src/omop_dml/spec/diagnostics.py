"""What an estimate must pass to be shown."""

import math
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from omop_dml.spec.base import Number, Spec

# It may be infinite, which JSON has no number for.
Ceiling = Annotated[
    float, PlainSerializer(lambda x: x if x < math.inf else "inf", when_used="json")
]


class Diagnostics(Spec):
    max_smd: Ceiling = Field(default=0.1, gt=0)
    # None fails any difference beyond max_smd, though it be chance.
    balance_alpha: Number | None = Field(default=0.05, gt=0, lt=1)
    min_equipoise: Number = Field(default=0.2, ge=0, le=1)
    max_mdrr: Ceiling = Field(default=10.0, gt=1)
    max_ease: Ceiling = Field(default=0.25, gt=0)
    systematic_error: Literal["maximum_likelihood", "bayesian"] = "maximum_likelihood"
    max_generalizability_smd: Ceiling | None = Field(default=None, gt=0)
    min_effective_sample_size: Number = Field(default=10.0, ge=0)
    min_model_fit: Number = Field(default=-0.1, lt=1)
    # These two are for pooled estimates.
    max_i_squared: Number = Field(default=0.4, gt=0, le=1)
    max_tau: Ceiling = Field(default=round(math.log(2), 4), gt=0)
