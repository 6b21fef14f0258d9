"""What may be shown of an estimate that failed a diagnostic, and of all that would give it away."""

from typing import Any

import pandas as pd

from omop_dml.results.verdicts import FAIL
from omop_dml.stats.effect import Status

WITHHELD = "withheld"


def is_shown(row: Any, unblind: bool) -> bool:
    return bool(row.status == Status.OK and (row.unblind or unblind))


def headline(rows: pd.DataFrame) -> Any:
    """Of one task: the first adjusted method that has an estimate, whether or not that passed."""
    return min(rows.itertuples(), key=lambda row: (not row.learner, row.status != Status.OK))


def withholds_events(estimates: pd.DataFrame, unblind: bool) -> bool:
    """Whether one task's events by arm are withheld."""
    given = estimates[estimates.status == Status.OK]
    return bool(len(given)) and not is_shown(headline(given), unblind)


def withholds_curves(estimates: pd.DataFrame, incidence: pd.DataFrame, unblind: bool) -> bool:
    """They go with the events, and with the balance under their own weights."""
    is_unbalanced = bool((incidence.balance_diagnostic == FAIL).any())
    return withholds_events(estimates, unblind) or (is_unbalanced and not unblind)


def withholds_residuals(own_estimates: pd.DataFrame, unblind: bool) -> bool:
    return not (unblind or own_estimates.unblind.all())


def shows_interaction(row: Any, other_side: Any, unblind: bool) -> bool:
    """With one side's estimate, the test would give away the other's."""
    return is_shown(row, unblind) and is_shown(other_side, unblind)
