"""Pooling the sites' curves, and then calibrating on the same sites' pooled controls."""

import logging
from collections.abc import Iterable, Iterator

import pandas as pd

from omop_dml.errors import BundleError
from omop_dml.network.bundle import Bundle
from omop_dml.network.pooling.balance import pooled_balance
from omop_dml.network.pooling.characteristics import pooled_characteristics
from omop_dml.network.pooling.diagnostics import for_calibration, with_verdicts
from omop_dml.network.pooling.network import Curves, Network
from omop_dml.network.pooling.results import COLUMNS, BundleRow, PooledResults
from omop_dml.network.pooling.sites import Source, gather, site_rows
from omop_dml.network.pooling.subgroups import pool_subgroups
from omop_dml.network.pooling.time_course import pooled_time_course
from omop_dml.results.calibration import calibrate
from omop_dml.results.rows import ESTIMATE, METHOD, TASK, EstimateKey
from omop_dml.results.tables import CALIBRATED, EASE, joined, table
from omop_dml.spec.base import first_few
from omop_dml.spec.study import Study
from omop_dml.spec.synthesis import Synthesis
from omop_dml.stats.estimands import DIFFERENCES, Estimand
from omop_dml.stats.methods import METHODS, method_for_events
from omop_dml.stats.synthesis.likelihood_profile import Curve
from omop_dml.stats.threads import one_blas_thread

log = logging.getLogger(__name__)
MAX_NAMED = 10


def pool(
    bundles: Iterable[Source], study: Study | None = None, *, synthesis: Synthesis | None = None
) -> PooledResults:
    """Pool bundles, or their files. With a `study`, they must be of that one. A `synthesis` from
    `load_synthesis` gives the model, the priors and the thresholds.
    """
    found, synthesis = gather(bundles, study), synthesis or Synthesis()
    study = study if study and study == found[0].study else found[0].study
    limits, absent = synthesis.diagnostics(study.diagnostics), list(_absent(found, synthesis))
    sites, subgroups = (
        site_rows(found, name, synthesis) for name in ("estimates", "heterogeneity")
    )
    network = Network(sites, _curves(found, synthesis.normal), synthesis)
    with one_blas_thread:
        pooled = [row for key in network.sites for row in network.rows(key)]
        rows = table("estimates", pooled, COLUMNS)
        balance = pooled_balance(found, sites, limits)
        rows.update(rows[METHOD].merge(balance, "left")[["max_smd", "balance_p"]])
        nulls = joined("calibration", _calibrate(rows, network, study), COLUMNS)
        estimates = table("estimates", with_verdicts(rows, limits, synthesis), COLUMNS)
        heterogeneity = pool_subgroups(subgroups, estimates, nulls, study, synthesis)
    wanted = [one for one in found if one.site in (synthesis.sites or [one.site])]
    notes = (*absent, *_notes(found))
    for note in notes:
        log.warning(note)
    return PooledResults(
        study=study,
        estimates=estimates,
        sites=table("sites", sites, COLUMNS),
        calibration=nulls,
        bundles=table("bundles", map(_about, found), COLUMNS),
        balance=balance,
        notes=notes,
        heterogeneity=heterogeneity,
        heterogeneity_sites=table("heterogeneity_sites", subgroups, COLUMNS),
        synthesis=synthesis,
        characteristics=pooled_characteristics(found, sites),
        time_course=pooled_time_course(found, sites),
        follow_up=joined("follow_up", (b.follow_up.assign(site=b.site) for b in wanted), COLUMNS),
        concepts=joined("concepts", (b.concepts for b in found), COLUMNS).drop_duplicates(
            ["analysis", "concept_set", "concept_id"], ignore_index=True
        ),
    )


def _curves(bundles: list[Bundle], normal: bool) -> Curves:
    curves = {}
    for bundle in bundles:
        points = bundle.curves[["effect", "log_likelihood", "gradient"]].to_numpy().T
        for key, rows in bundle.curves.groupby(ESTIMATE).indices.items():
            curves[bundle.site, EstimateKey(*key)] = Curve(*points[:, rows])
        for row in bundle.estimates.dropna(subset="se").itertuples() if normal else ():
            curves[bundle.site, EstimateKey.of(row)] = Curve.normal(row.estimate, row.se)
    return curves


def _calibrate(rows: pd.DataFrame, network: Network, study: Study) -> Iterator[pd.DataFrame]:
    """Fills in the rows' calibrated columns, and gives the nulls."""
    if not (control_names := list(study.control_outcomes)):
        return
    limits = network.synthesis.diagnostics(study.diagnostics)
    for _, own in rows[~rows.negative_control].groupby(TASK, sort=False):
        keys = dict.fromkeys(map(EstimateKey.of, own.itertuples()))
        # Each ratio's controls are pooled over the sites of the estimate that they calibrate.
        likes = {ratio: key for key in keys for ratio in _ratios_for(key)}
        pooled = [
            control
            for ratio, key in likes.items()
            for name in control_names
            for control in network.rows(ratio._replace(outcome=name), like=key)
        ]
        controls = table("estimates", pooled, COLUMNS)
        for model, outcome in own.groupby("model", sort=False):
            both = pd.concat([outcome, controls[controls.model == model]], ignore_index=True)
            calibrated, null = calibrate(for_calibration(both, limits), limits)
            columns = [*CALIBRATED, *EASE]
            rows.loc[outcome.index, columns] = calibrated[columns][: len(outcome)].to_numpy()
            yield null.assign(outcome=outcome.outcome.iloc[0], model=model)


def _ratios_for(key: EstimateKey) -> list[EstimateKey]:
    """A measured value has no ratio, but shares the systematic error of its method's."""
    if key.estimand != Estimand.MEAN_DIFFERENCE:
        return [] if key.estimand in DIFFERENCES else [key]
    method = method_for_events(key.method)
    ratios = (kind for kind in METHODS[method].of_events if kind not in DIFFERENCES)
    return [key._replace(method=method, estimand=kind) for kind in ratios]


def _about(bundle: Bundle) -> BundleRow:
    return BundleRow(
        site=bundle.site,
        package_version=bundle.package_version,
        vocabulary_version=bundle.vocabulary_version or "",
        min_count=bundle.min_count,
        exact_curves=bundle.exact_curves,
    )


def _absent(bundles: list[Bundle], synthesis: Synthesis) -> Iterator[str]:
    """Notes on what the specification lists and no bundle has."""
    for key, listed, known in (
        ("databaseIds", synthesis.sites, [bundle.site for bundle in bundles]),
        ("analysisIds", synthesis.analyses, bundles[0].study.analysis_names),
    ):
        if missing := [name for name in listed if name not in known]:
            names = first_few(missing, MAX_NAMED)
            text = f"The specification's {key} list {names}, which no bundle has."
            if len(missing) == len(listed):
                raise BundleError(f"{text} List some of {first_few(known, MAX_NAMED)}.")
            yield text


def _notes(bundles: list[Bundle]) -> Iterator[str]:
    if len(versions := sorted({bundle.package_version for bundle in bundles})) > 1:
        yield f"The sites ran different releases of omop-dml: {', '.join(versions)}."
    for bundle in bundles:
        if bundle.study.subgroups and bundle.heterogeneity.empty:
            yield (
                f"{bundle.site} sent no subgroups, as its results are from before omop-dml 0.5.0. "
                "To pool them too, have it run the study again."
            )
    meanings = pd.concat(bundle.concepts.assign(site=bundle.site) for bundle in bundles)
    for place, rows in meanings.groupby("concept_set", sort=False):
        sets = rows.groupby("site").concept_id.agg(frozenset)
        sets = sets.reindex([bundle.site for bundle in bundles], fill_value=frozenset())
        if sets.nunique() > 1:
            others = ", ".join(sets.index[sets != max(sets, key=list(sets).count)])
            yield (
                f"{place} stands for other standard concepts at {others} than elsewhere. Compare "
                "the bundles' concepts.csv."
            )
