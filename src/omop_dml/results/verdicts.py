"""The diagnostics by name, and what each can say of an estimate."""

from typing import Any

PASS, FAIL, NOT_EVALUATED = "PASS", "FAIL", "NOT EVALUATED"
INCONCLUSIVE = "INCONCLUSIVE"  # the data cannot decide. It withholds nothing
# Each diagnostic of a site's estimate, and the column of its value.
DIAGNOSTICS = {"balance": "max_smd"} | {
    name: name for name in ("equipoise", "mdrr", "ease", "effective_sample_size", "model_fit")
}
# These are made only where a study asks for them.
OPTIONAL = {"shared_balance": "shared_max_smd", "generalizability": "generalizability_smd"}
DIAGNOSTICS |= OPTIONAL
POOLED_DIAGNOSTICS = {"balance": "max_smd"} | {
    name: name for name in ("mdrr", "ease", "i_squared", "tau")
}
# The verdicts on whether an estimate is sound by itself, however imprecise it may be.
VALIDITY = [f"{name}_diagnostic" for name in DIAGNOSTICS if name not in ("mdrr", "ease")]


def with_verdict(row: Any, wanted: str) -> list[str]:
    """The diagnostics that gave this row that verdict."""
    names = DIAGNOSTICS | POOLED_DIAGNOSTICS
    return [name for name in names if getattr(row, f"{name}_diagnostic", None) == wanted]


def failed(row: Any) -> list[str]:
    return with_verdict(row, FAIL)


def undecided(row: Any) -> list[str]:
    return with_verdict(row, INCONCLUSIVE)
