"""The table from which an export makes the curves of comparisons with few events."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.results.rows import EstimateRow, SparseCountRow, TaskKey
from omop_dml.results.tables import MAX_MIN_COUNT, OF_EVENTS, table
from omop_dml.results.verdicts import NOT_EVALUATED
from omop_dml.spec.estimation import Estimation
from omop_dml.stats.effect import NotEstimable, Status
from omop_dml.stats.estimators.sparse_counts import FEW, RareOutcomeWeights, count_events
from omop_dml.stats.methods import Nuisance, View
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import ARM_NAMES
from omop_dml.study.diagnostic_tables import DiagnosticTables
from omop_dml.study.estimation import Fitters
from omop_dml.study.samples import Samples


def sparse_counts(
    settings: Estimation,
    estimates: list[EstimateRow],
    samples: Samples,
    fitters: Fitters,
    diagnostics: DiagnosticTables | None,
) -> pd.DataFrame:
    """For one task: a row for each method and learner that may need one. Without `diagnostics`,
    their weights are not judged.
    """
    wanted = dict.fromkeys((row.method, row.learner) for row in estimates if _may_be_masked(row))
    rows, figures = [], dict[Any, dict[str, Any]]()
    methods = settings.configured_methods()
    for name, learner in wanted:
        method, sample, fitter = methods[name], samples.of(View.HAZARD), fitters.lasso
        if Nuisance.PROPENSITY in method.needs:
            fitter = fitters.by_learner[learner][0]
        weighting = RareOutcomeWeights.of(method)
        # With no horizon, a risk makes no allowance for unequal follow-up.
        has_horizon = samples.followed.window.horizon_days is not None
        is_timed = method.needs_times or (has_horizon and not method.use)
        last_day = np.where(is_timed, samples.followed.last_possible_day, np.inf)
        with suppress(NotEstimable):
            if (same := (weighting, id(fitter), is_timed)) not in figures:
                weights, odds = weighting.weights(sample, Models(fitter, sample))
                counts = count_events(sample, weights, odds, last_day)
                verdict = NOT_EVALUATED
                if diagnostics and counts.outcomes.min() < FEW:
                    verdict = diagnostics.balance_verdict(weights)
                figures[same] = {"balance_diagnostic": verdict} | {
                    f"{arm}_{field}": values[k]
                    for field, values in counts._asdict().items()
                    for k, arm in enumerate(ARM_NAMES)
                }
            key = TaskKey.of(estimates[0])._asdict()
            rows.append(SparseCountRow(**key, method=name, learner=learner, **figures[same]))
    return table("few_events", rows) if rows else pd.DataFrame()


def _may_be_masked(row: EstimateRow) -> bool:
    is_few = min(row.target_outcomes, row.comparator_outcomes) < MAX_MIN_COUNT
    return row.is_overall and row.status in OF_EVENTS and (row.status != Status.OK or is_few)
