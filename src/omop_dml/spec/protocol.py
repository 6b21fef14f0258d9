"""What a study keeps of the Strategus specification that it was read from."""

from typing import Annotated, Literal

from pydantic import Field

from omop_dml.spec.base import Id, Name, Number, OneOrMore, Spec

Check = Literal["balance", "shared_balance", "equipoise", "generalizability", "mdrr", "ease"]


class CovariateFilter(Spec):
    """Those with one of the ids, or of one of the analyses. With neither, all."""

    ids: OneOrMore[Id] = ()
    analyses: OneOrMore[Id] = ()


class ProtocolAnalysis(Spec):
    id: Annotated[int, Field(ge=0, lt=2**31)]
    description: str = ""
    checks: tuple[Check, ...] = ()  # those that decide whether an estimate is shown
    balance: CovariateFilter = CovariateFilter()
    shared_balance: CovariateFilter = CovariateFilter()
    ours: OneOrMore[Name] = ()  # the analyses that were added to stand beside it


class Protocol(Spec):
    version: Annotated[int, Field(ge=5, le=6)]  # of CohortMethod
    analyses: dict[Name, ProtocolAnalysis]
    balance_alpha: Number | None = Field(default=None, gt=0, lt=1)  # None is the plain rule
    notes: tuple[str, ...] = ()  # on what of the specification is not run as it is written
