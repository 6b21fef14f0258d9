"""The verdicts of a Strategus specification's own checks, which decide in place of ours."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.rows import DiagnosticRow
from omop_dml.results.verdicts import DIAGNOSTICS, FAIL, NOT_EVALUATED, OPTIONAL, PASS
from omop_dml.spec.study import Study

Thresholds = Mapping[str, tuple[float, bool]]  # each with whether a value must stay under it
_VALUES = DIAGNOSTICS | {"balance": "protocol_max_smd"}
_CHANCES = {"balance": "protocol_balance_p", "shared_balance": "shared_balance_p"}
OWN = "own_"  # before the name of a check of ours, in the table `diagnostics`


def judged_by_protocol(rows: pd.DataFrame, study: Study, thresholds: Thresholds) -> pd.DataFrame:
    """`rows` have our own verdicts. The specification's know no INCONCLUSIVE."""
    if not study.protocol:
        return rows
    rows, alpha = rows.copy(), study.protocol.balance_alpha
    for analysis, protocol in study.protocol.analyses.items():
        own = rows[rows.analysis == analysis]
        verdicts = pd.DataFrame(NOT_EVALUATED, own.index, list(DIAGNOSTICS))
        for name in protocol.checks:
            values, (threshold, is_ceiling) = own[_VALUES[name]], thresholds[name]
            passes = (values < threshold) == is_ceiling
            if alpha and name in _CHANCES:
                passes = own[_CHANCES[name]] > alpha
            verdicts[name] = np.select([values.isna(), passes], [NOT_EVALUATED, PASS], FAIL)
        ours = own[[f"{name}_diagnostic" for name in DIAGNOSTICS]].to_numpy() == FAIL
        ours &= (verdicts.to_numpy() != FAIL) & [name not in OPTIONAL for name in DIAGNOSTICS]
        failed = [", ".join(verdicts.columns[one]).replace("_", " ") for one in ours]
        rows.loc[own.index, "own_checks_failed"] = failed
        rows.loc[own.index, "unblind"] = (verdicts != FAIL).all(axis=1)
        rows.loc[own.index, verdicts.columns + "_diagnostic"] = verdicts.to_numpy()
    return rows


def beside_ours(ours: DiagnosticRow, row: Any, study: Study) -> Iterator[DiagnosticRow]:
    """The rows of the table `diagnostics` for one check. `row` has the verdicts that decide."""
    name, protocol = ours.diagnostic, study.protocol_of(ours.analysis)
    if not protocol:
        yield ours
        return
    status, value, detail = getattr(row, f"{name}_diagnostic"), getattr(row, _VALUES[name]), ""
    if name not in protocol.checks:
        detail = "the specification has no such check"
    elif status == FAIL and name in _CHANCES:
        detail = f"the specification's {name.replace('_', ' ')} has a largest SMD of {value:.3f}"
    yield replace(ours, status=status, value=value, detail=detail)
    if name not in OPTIONAL:
        yield replace(ours, diagnostic=OWN + name)
