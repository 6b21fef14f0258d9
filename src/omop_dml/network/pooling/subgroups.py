"""Pooling the sites' subgroups, and the differences between each and its complement."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from omop_dml.network.bundle import by_arm
from omop_dml.network.pooling.diagnostics import for_calibration, with_verdicts
from omop_dml.network.pooling.network import Network, by_model
from omop_dml.network.pooling.results import COLUMNS, PooledRow
from omop_dml.results.calibration import with_calibration
from omop_dml.results.rows import ESTIMATE, EstimateKey
from omop_dml.results.tables import CALIBRATED, EASE, table
from omop_dml.spec.study import Study
from omop_dml.spec.synthesis import Synthesis
from omop_dml.stats.effect import Status
from omop_dml.stats.synthesis.likelihood_profile import Curve, curve_of_estimate


def pool_subgroups(
    sites: pd.DataFrame,
    overall: pd.DataFrame,
    nulls: pd.DataFrame,
    study: Study,
    synthesis: Synthesis,
) -> pd.DataFrame:
    """As at a site, they take the overall systematic error, and are withheld with that estimate."""
    rows = table("heterogeneity", _rows(sites, study, synthesis), COLUMNS)
    limits = synthesis.diagnostics(study.diagnostics)
    for (outcome, model), own in rows.groupby(["outcome", "model"], sort=False):
        own_nulls = nulls[(nulls.outcome == outcome) & (nulls.model == model)]
        calibrated = with_calibration(for_calibration(own, limits), own_nulls)
        rows.loc[own.index, CALIBRATED] = calibrated[CALIBRATED]
    own_overall = rows[[*ESTIMATE, "model"]].merge(overall, "left")
    rows = rows.assign(**own_overall[EASE])
    rows = with_verdicts(rows, limits, synthesis)
    overall_failed = (own_overall.status == Status.OK) & ~own_overall.unblind
    return table("heterogeneity", rows.assign(unblind=rows.unblind & ~overall_failed), COLUMNS)


def _rows(sites: pd.DataFrame, study: Study, synthesis: Synthesis) -> Iterator[PooledRow]:
    networks = {
        name: _network(sites[sites.subgroup == name], synthesis) for name in study.other_sides
    }
    for name, network in networks.items():
        for key in network.sites:
            differences = _differences(network, networks[study.other_sides[name]], key)
            tests = by_model(differences, key.estimand, synthesis) if differences else {}
            for row in network.rows(key):
                row = replace(row, subgroup=name)
                if test := tests.get(row.model):
                    row = replace(
                        row,
                        interaction_estimate=test.estimate,
                        interaction_se=test.se,
                        interaction_p=test.p,
                    )
                yield row


def _network(sites: pd.DataFrame, synthesis: Synthesis) -> Network:
    """A subgroup's curve follows from its estimate and its counts, so it is not sent."""
    curves = {
        (row.site, EstimateKey.of(row)): curve_of_estimate(
            row.estimand, row.estimate, row.se, by_arm(row, "outcomes"), by_arm(row, "entries")
        )
        for row in sites[sites.left_out == ""].itertuples()
    }
    return Network(sites, curves, synthesis)


def _differences(inside: Network, outside: Network, key: EstimateKey) -> list[Curve]:
    """Within each site that has both sides. Between the pooled sides, a difference of the sites'
    effects would pass for one of the subgroups'.
    """
    if not all(row.status == Status.OK for side in (inside, outside) for row in side.rows(key)):
        return []
    others = outside.used(key)
    return [
        Curve.normal(row.estimate - others[site].estimate, np.hypot(row.se, others[site].se))
        for site, row in inside.used(key).items()
        if site in others
    ]
