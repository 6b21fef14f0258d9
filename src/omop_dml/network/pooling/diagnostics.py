"""The verdicts on pooled estimates."""

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COUNTS
from omop_dml.network.pooling.results import BAYESIAN
from omop_dml.results.diagnostics import ALPHA, judged
from omop_dml.results.verdicts import FAIL, INCONCLUSIVE, NOT_EVALUATED, OPTIONAL, PASS
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.synthesis import Synthesis
from omop_dml.stats.diagnostics.power import STANDARD_ERRORS_TO_DETECT
from omop_dml.stats.effect import Z_95, Status
from omop_dml.stats.estimands import DIFFERENCES

LARGEST_EXPONENT = 700
_OF_A_SITE_ALONE = dict.fromkeys(
    ["equipoise", "equipoise_lower", "effective_sample_size", "model_fit", *OPTIONAL.values()],
    np.nan,
)


def _width(rows: pd.DataFrame) -> pd.Series:
    """The standard error that the interval implies. With few sites, a t interval is far wider."""
    return (rows.ci_upper - rows.ci_lower) / 2 / Z_95


def for_calibration(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    counts = {name: rows[name].abs().astype(float) for name in COUNTS}
    return judged(rows.assign(se=_width(rows), **counts, **_OF_A_SITE_ALONE), limits)


def with_verdicts(rows: pd.DataFrame, limits: Diagnostics, synthesis: Synthesis) -> pd.DataFrame:
    is_ratio = ~rows.estimand.isin(DIFFERENCES)
    reach = np.exp(
        np.minimum(STANDARD_ERRORS_TO_DETECT * _width(rows).where(is_ratio), LARGEST_EXPONENT)
    )
    of_sites = rows.balance_diagnostic
    rows = judged(rows.assign(mdrr=reach, **_OF_A_SITE_ALONE), limits)
    # What the sites could not decide stays open, unless they sent enough to pool.
    rows["balance_diagnostic"] = rows.balance_diagnostic.mask(
        rows.max_smd.isna() & (rows.balance_diagnostic != FAIL), of_sites
    )
    # With a few sites, chance alone often puts I-squared over its threshold. A specification's
    # threshold applies as it is written.
    unclear = (rows.q_p > ALPHA) & ("max_i_squared" not in synthesis.limits)
    judged_by = {
        "i_squared": (rows.i_squared.mask(rows.model == BAYESIAN), limits.max_i_squared, unclear),
        "tau": (rows.tau.where(is_ratio), limits.max_tau, False),
    }
    for name, (values, limit, is_unclear) in judged_by.items():
        cases = [values.isna(), values < limit, is_unclear]
        verdict = np.select(cases, [NOT_EVALUATED, PASS, INCONCLUSIVE], FAIL)
        rows[f"{name}_diagnostic"] = verdict
        rows["unblind"] &= (verdict != FAIL) & (rows.status == Status.OK)
    return rows
