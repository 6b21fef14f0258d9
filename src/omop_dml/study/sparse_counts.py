"""The table from which an export makes the curves of comparisons with few events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.summary import NOT_EVALUATED
from omop_dml.results.tables import MAX_MIN_COUNT, OF_EVENTS
from omop_dml.spec.study import Study
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.estimators.sparse_counts import FEW, RareOutcomeWeights, count_events
from omop_dml.stats.methods import METHODS, Nuisance, View
from omop_dml.stats.nuisance.cross_fitting import Models
from omop_dml.stats.sample import ARM_NAMES
from omop_dml.study.diagnostic_tables import DiagnosticTables, Part
from omop_dml.study.samples import Samples


def few_events(
    study: Study, estimates: list[dict[str, Any]], samples: Samples, evidence: DiagnosticTables
) -> Iterator[Part]:
    """For one outcome in one comparison: a row for each method and learner that may need one."""
    wanted = dict.fromkeys(
        (row["method"], row["learner"])
        for row in estimates
        if not (row["subgroup"] or row["term"])
        and row["status"] in OF_EVENTS
        and (row["status"] != Status.OK or _fewest(row) < MAX_MIN_COUNT)
    )
    rows, found, prepared = [], {}, evidence.prepared
    for name, learner in wanted:
        assert prepared.lasso and isinstance(prepared.fitters, dict)
        method, sample = METHODS[name], samples.of(View.HAZARD)
        fitter = prepared.lasso
        if Nuisance.PROPENSITY in method.needs:
            fitter = prepared.fitters[learner][0]
        weighting = RareOutcomeWeights.of(method, study.limits, study.matching.caliper)
        # With no horizon, a risk makes no allowance for unequal follow-up.
        is_timed = method.needs_times or study.follow_up.horizon_days is not None
        last_day = np.where(is_timed, samples.followed.last_possible_day, np.inf)
        with suppress(NotEstimable):
            if (key := (weighting, id(fitter), is_timed)) not in found:
                weights, odds = weighting.weights(sample, Models(fitter, sample))
                counts = count_events(sample, weights, odds, last_day)
                is_few = counts.outcomes.min() < FEW
                verdict = evidence.balance_verdict(weights) if is_few else NOT_EVALUATED
                found[key] = {"balance_diagnostic": verdict} | {
                    f"{arm}_{field}": values[k]
                    for field, values in counts._asdict().items()
                    for k, arm in enumerate(ARM_NAMES)
                }
            rows.append({"method": name, "learner": learner} | found[key])
    if rows:
        yield "few_events", pd.DataFrame(rows)


def _fewest(row: dict[str, Any]) -> int:
    return int(min(row[f"{arm}_outcomes"] for arm in ARM_NAMES))
