"""What an estimate must pass to be shown."""

from typing import Annotated

from pydantic import Field

from omop_dml.spec.base import Spec

Finite = Annotated[float, Field(allow_inf_nan=False)]


class Diagnostics(Spec):
    max_smd: Finite = Field(default=0.1, gt=0)
    # None fails any difference beyond max_smd, though it be chance.
    balance_alpha: Finite | None = Field(default=0.05, gt=0, lt=1)
    min_equipoise: Finite = Field(default=0.2, ge=0, le=1)
    max_mdrr: Finite = Field(default=10.0, gt=1)
    max_ease: Finite = Field(default=0.25, gt=0)
    min_effective_sample_size: Finite = Field(default=10.0, ge=0)
    min_model_fit: Finite = Field(default=-0.1, lt=1)
