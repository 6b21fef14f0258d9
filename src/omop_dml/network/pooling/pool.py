"""Pooling the sites' curves, and then calibrating on the same sites' pooled controls."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.network.bundle import COUNTS, KEY, MASKED, METHOD, Bundle
from omop_dml.network.pooling.results import COLUMNS, MODELS, PooledResults
from omop_dml.network.pooling.sites import TOO_SMALL, Source, gather, site_estimates
from omop_dml.results.calibration import calibrate
from omop_dml.results.diagnostics import ALPHA, judged
from omop_dml.results.summary import DIAGNOSTICS, FAIL, NOT_EVALUATED, PASS
from omop_dml.results.tables import CALIBRATED, table
from omop_dml.spec.diagnostics import Diagnostics
from omop_dml.spec.study import Study
from omop_dml.stats.diagnostics.balance import chance_at_limit
from omop_dml.stats.diagnostics.power import STANDARD_ERRORS_TO_DETECT
from omop_dml.stats.effect import Z_95, NotEstimable, Status
from omop_dml.stats.estimands import DIFFERENCES, Estimand
from omop_dml.stats.methods import METHODS, method_for_events
from omop_dml.stats.synthesis.likelihood_profile import Curve
from omop_dml.stats.synthesis.meta_analysis import MetaAnalysis
from omop_dml.stats.threads import threads

log = logging.getLogger(__name__)
NO_SITE = "no_site"
MIN_EXPECTED_STEPS = 4  # of rounding, for a site's SMD to be pooled
Key = tuple[str, ...]
Row = dict[str, Any]


def pool(bundles: Iterable[Source], study: Study | None = None) -> PooledResults:
    """Pool bundles, or their files. With a `study`, they must be of that one."""
    found = gather(bundles, study)
    study, sites = study or found[0].study, site_estimates(found)
    network = _Network(found, sites)
    with threads(None):
        rows = _frame([row for key in network.keys for row in network.rows(key)])
    balance = _pooled_balance(found, sites, study.diagnostics)
    rows.update(rows[METHOD].merge(balance, "left")[["max_smd", "balance_p"]])

    nulls = list(_calibrate(rows, network, study)) if study.negative_controls else []
    notes = tuple(_notes(found))
    for note in notes:
        log.warning(note)
    about = [{name: getattr(bundle, name) for name in COLUMNS["bundles"]} for bundle in found]
    return PooledResults(
        study,
        table("estimates", _with_verdicts(rows, study.diagnostics), COLUMNS),
        table("sites", sites, COLUMNS),
        table("calibration", pd.concat(nulls, ignore_index=True) if nulls else [], COLUMNS),
        table("bundles", pd.DataFrame(about).fillna(""), COLUMNS),
        balance,
        notes,
    )


def _calibrate(rows: pd.DataFrame, network: "_Network", study: Study) -> Iterator[pd.DataFrame]:
    """Fills in the rows' calibrated columns, and gives the nulls."""
    for _, own in rows[~rows.negative_control].groupby(["target", "outcome"], sort=False):
        likes: dict[Key, Key] = {}  # for each ratio, the estimate whose sites its controls take
        for key in own[KEY].drop_duplicates().itertuples(index=False, name=None):
            # A measured value has no ratio, but shares the systematic error of its method's.
            method = method_for_events(key[3]) if key[-1] == Estimand.MEAN_DIFFERENCE else key[3]
            kinds = METHODS[method].of_events if key[-1] == Estimand.MEAN_DIFFERENCE else key[-1:]
            likes |= {(method, key[4], kind): key for kind in kinds if kind not in DIFFERENCES}
        controls = _frame(
            [
                control
                for analysis, key in likes.items()
                for name in study.control_outcomes
                for control in network.rows((*key[:2], name, *analysis), like=key)
            ]
        )
        for model, outcome in own.groupby("model", sort=False):
            both = pd.concat([outcome, controls[controls.model == model]], ignore_index=True)
            calibrated, null = calibrate(_for_calibration(both, study.diagnostics))
            columns = [*CALIBRATED, "ease", "ease_p"]
            rows.loc[outcome.index, columns] = calibrated[columns][: len(outcome)].to_numpy()
            yield null.assign(outcome=outcome.outcome.iloc[0], model=model)


def _frame(rows: list[Row]) -> pd.DataFrame:
    kinds = dict.fromkeys(DIAGNOSTICS.values(), float) | COLUMNS["estimates"]
    frame = pd.DataFrame(rows, columns=list(kinds))
    return frame.astype({name: kind for name, kind in kinds.items() if kind is float})


class _Network:
    def __init__(self, bundles: list[Bundle], sites: pd.DataFrame) -> None:
        self._sites: dict[Key, list[Any]] = {}
        for row in sites.itertuples():
            self._sites.setdefault(tuple(getattr(row, name) for name in KEY), []).append(row)
        self.keys = list(self._sites)
        self._curves = {}
        for bundle in bundles:
            points = bundle.curves[["effect", "log_likelihood", "gradient"]].to_numpy().T
            for key, rows in bundle.curves.groupby(KEY).indices.items():
                self._curves[bundle.site, key] = Curve(*points[:, rows])
        self._pooled: dict[tuple[Key, tuple[str, ...]], list[Row]] = {}

    def rows(self, key: Key, like: Key | None = None) -> list[Row]:
        """One for each model. With `like`, only of the sites that are pooled for that."""
        if key not in self._sites:
            return []
        allowed = {row.site for row in self._sites[like or key] if not row.left_out}
        used = [row for row in self._sites[key] if row.site in allowed and not row.left_out]
        if (known := (key, tuple(row.site for row in used))) not in self._pooled:
            self._pooled[known] = self._pool(key, used)
        return self._pooled[known]

    def _pool(self, key: Key, used: list[Any]) -> list[Row]:
        first, models = self._sites[key][0], MODELS[: 3 - (key[-1] in DIFFERENCES)]
        kinds = (kind for row in used or [first] for kind in row.population.split(", "))
        common: Row = dict(zip(KEY, key, strict=True))
        common["population"] = ", ".join(dict.fromkeys(kinds))
        common |= {"unit": first.unit, "negative_control": first.negative_control}
        common |= {"sites": len(used), "sites_left_out": len(self._sites[key]) - len(used)}
        for name in COUNTS:
            counts = np.array([getattr(row, name) for row in used], int)
            common[name] = abs(counts).sum() * (-1 if (counts < 0).any() else 1)
        return [
            common | {"model": model, "status": "ok", "detail": ""} | figures
            for model, figures in zip(models, self._figures(key, used), strict=False)
        ]

    def _figures(self, key: Key, used: list[Any]) -> list[Row]:
        lost = [row for row in self._sites[key] if row.left_out not in ("", TOO_SMALL)]
        statuses = {row.status for row in lost if key[-1] == Estimand.RISK_DIFFERENCE}
        if statuses & {MASKED, Status.NO_EVENTS}:
            detail = (
                "a large site has too few events in an arm, and the rest would be a biased part"
            )
            return [
                {
                    "status": MASKED,
                    "detail": detail,
                    "sites": 0,
                    "sites_left_out": len(self._sites[key]),
                }
            ] * len(MODELS)
        if not used:
            return [{"status": NO_SITE, "detail": "every site was left out"}] * len(MODELS)
        if len(used) == 1 and used[0].status == Status.OK:
            names = ("estimate", "se", "ci_lower", "ci_upper", "p")
            return [{name: getattr(used[0], name) for name in names}] * len(MODELS)
        try:
            meta = MetaAnalysis([self._curves[row.site, key] for row in used])
            found = [meta.fixed(), meta.random()]
            return list(map(asdict, found if key[-1] in DIFFERENCES else [*found, meta.bayesian()]))
        except NotEstimable as reason:
            return [{"status": reason.status.value, "detail": reason.detail}] * len(MODELS)


def _width(rows: pd.DataFrame) -> pd.Series:
    """The standard error that the interval implies. With few sites, a t interval is far wider."""
    return (rows.ci_upper - rows.ci_lower) / 2 / Z_95


def _for_calibration(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    counts = {name: rows[name].abs() for name in COUNTS}
    return judged(rows.assign(se=_width(rows), **counts), limits).astype({"negative_control": bool})


def _with_verdicts(rows: pd.DataFrame, limits: Diagnostics) -> pd.DataFrame:
    is_ratio = ~rows.estimand.isin(DIFFERENCES)
    reach = np.exp(np.minimum(STANDARD_ERRORS_TO_DETECT * _width(rows).where(is_ratio), 700))
    rows = judged(rows.assign(mdrr=reach), limits)
    # With a few sites, chance alone often puts I-squared over its threshold.
    unclear = (rows.i_squared >= limits.max_i_squared) & (rows.q_p > ALPHA)
    judged_by = {
        "i_squared": (
            rows.i_squared.mask(unclear | (rows.model == "bayesian")),
            limits.max_i_squared,
        ),
        "tau": (rows.tau.where(is_ratio), limits.max_tau),
    }
    for name, (values, limit) in judged_by.items():
        verdict = np.select([values.isna(), values < limit], [NOT_EVALUATED, PASS], FAIL)
        rows[f"{name}_diagnostic"] = verdict
        rows["unblind"] &= (verdict != FAIL) & (rows.status == Status.OK)
    return rows


def _pooled_balance(
    bundles: list[Bundle], sites: pd.DataFrame, limits: Diagnostics
) -> pd.DataFrame:
    """Each method's least balanced covariate. A site can be too small to show what all share."""
    given = sites[sites.status == "ok"].drop_duplicates(["site", *METHOD])
    persons = given[["target_subjects", "comparator_subjects"]].abs().astype(float)
    spread = (1 / persons).sum(axis=1) * persons.min(axis=1)
    given = given.assign(weight=given.effective_sample_size / spread)
    used = sites[(sites.left_out == "") & ~sites.negative_control]
    parts = []
    for bundle in bundles:
        own = given.loc[given.site == bundle.site, [*METHOD, "weight", "effective_sample_size"]]
        rows = bundle.balance.merge(own).dropna(subset=["smd_after", "weight"])
        # A site sends one outcome's, which stands for all that it is pooled for.
        pooled_for = used.loc[used.site == bundle.site, METHOD].drop_duplicates()
        rows = rows.drop(columns="outcome").merge(pooled_for)
        share = (rows.target_mean_after + rows.comparator_mean_after) / 2
        expected = np.minimum(share, abs(1 - share)) * rows.effective_sample_size
        parts.append(rows[expected >= MIN_EXPECTED_STEPS * bundle.min_count])
    rows = pd.concat(parts).assign(total=lambda rows: rows.weight * rows.smd_after)
    rows = rows.groupby([*METHOD, "covariate_id"], as_index=False)[["weight", "total"]].sum()
    rows["smd"] = rows.total / rows.weight
    p = chance_at_limit(rows.smd.to_numpy(), rows.weight.to_numpy() ** -0.5, limits.max_smd)
    groups = rows.assign(size=rows.smd.abs()).groupby(METHOD)["size"]
    rows = rows.assign(max_smd=groups.transform("max"), balance_p=p * groups.transform("size"))
    worst = rows.sort_values("balance_p", kind="stable").drop_duplicates(METHOD).sort_index()
    names = pd.concat(bundle.covariates for bundle in bundles).drop_duplicates("covariate_id")
    worst = worst.merge(names).assign(balance_p=lambda rows: rows.balance_p.clip(upper=1))
    return table("balance", worst, COLUMNS)


def _notes(bundles: list[Bundle]) -> Iterator[str]:
    if len(versions := sorted({bundle.package_version for bundle in bundles})) > 1:
        yield f"The sites ran different releases of omop-dml: {', '.join(versions)}."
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
