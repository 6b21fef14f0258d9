"""Pooling, against metafor, EvidenceSynthesis and plain integration."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import nbinom, norm, t
from statsmodels.duration.hazard_regression import PHReg

import omop_dml as od
from omop_dml.stats.synthesis.likelihood_profile import (
    curve_of_bounds,
    curve_of_counts,
    curve_of_estimate,
)


def figures(found):
    return [found.estimate, found.se, found.ci_lower, found.ci_upper, found.p]


@pytest.mark.parametrize("case", ["bcg", "three_sites_agree", "three_sites_differ"])
def test_metafor(shared, case):
    sites = pd.read_csv(shared / "keys/statistics/meta_inputs.csv").query("case == @case")
    keys = pd.read_csv(shared / "keys/statistics/meta_expected.csv").query("case == @case")
    keys = keys.set_index(["method", "test"])
    meta = od.MetaAnalysis(list(map(od.Curve.normal, sites.log_rr, sites.se)))
    for found, key in (meta.fixed(), ("EE", "z")), (meta.random(floor=False), ("REML", "knha")):
        want = keys.loc[key]
        assert figures(found) == pytest.approx(list(want["log_rr":"p"]), abs=1e-5)
        assert [found.q, 100 * found.i_squared] == pytest.approx(
            [want.q, want.i2_percent], abs=1e-5
        )
    found, plain = meta.random(), keys.loc["REML", "z"]
    assert found.tau**2 == pytest.approx(want.tau2, abs=1e-5)
    assert found.se == pytest.approx(max(want.se, plain.se), abs=1e-5)
    reach = t.ppf(0.975, len(sites) - 1) * np.sqrt(found.se**2 + want.tau2)
    assert found.prediction_upper == pytest.approx(want.log_rr + reach, abs=1e-4)


@pytest.mark.parametrize("case", ["legend_all_sites", "legend_three_sites"])
def test_real_profiles(shared, case):
    want = json.loads((shared / "keys/statistics/profiles_expected.json").read_text())[case]
    points = pd.read_csv(shared / "keys/statistics/profiles_legend.csv")
    curves = []
    for site in want.get("sites", points.site.unique()):
        values = points[points.site == site].groupby("log_rr").log_likelihood.first()
        x, y = values.index.to_numpy(), values.to_numpy()
        curves.append(od.Curve(x, y, np.gradient(y, x)))
    found = od.MetaAnalysis(curves).fixed()
    assert [found.estimate, found.ci_lower, found.ci_upper] == pytest.approx(
        np.log([want["rr"], want["lb"], want["ub"]]), abs=0.02
    )


def test_a_site_without_events_in_an_arm(shared):
    key = json.loads((shared / "keys/statistics/profiles_expected.json").read_text())
    key = key["zero_event_site"]
    theirs = [
        od.Curve(*rows[["point", "value", "derivative"]].to_numpy().T)
        for _, rows in pd.DataFrame(key["profiles"]).groupby("site")
    ]
    ours = [
        curve_of_counts(
            "log_risk_ratio",
            *(np.array([site[f"comparator_{x}"], site[f"target_{x}"]]) for x in ("events", "days")),
        )
        for site in key["counts"]
    ]
    for curves, want in (theirs, key["hermite"]), (ours, key["exact"]):
        found = od.MetaAnalysis(curves).fixed()
        assert [found.estimate, found.ci_lower, found.ci_upper] == pytest.approx(
            [want["logRr"], *np.log([want["lb"], want["ub"]])], abs=2e-3
        )


@pytest.mark.parametrize("kind", ["sparse", "precise", "outlier"])
def test_the_bayesian_model_against_plain_integration(kind):
    """On a grid, with each site's integral in closed form or by a dense sum."""
    mu, tau = np.linspace(-6, 6, 2401), np.linspace(0.002, 3.998, 1000)[:, None]
    if kind == "sparse":
        counts = [(3, 0), (5, 3), (4, 7), (0, 1)]
        curves = [curve_of_counts("log_risk_ratio", np.array(y), np.full(2, 1e6)) for y in counts]
        mu, tau = mu[::4], np.linspace(0.01, 2.99, 150)[:, None]
        z = np.linspace(-6, 6, 121)[:, None, None]
        share, weight = expit(mu + tau * z), norm.pdf(z)
        log_joint = sum(np.log((weight * (1 - share) ** a * share**b).sum(0)) for a, b in counts)
    else:
        sites = [(0.1, 0.02), (0.13, 0.015), (0.05, 0.3), (0.11, 0.04)]
        sites += [(2.5, 0.02), *[(0.1, 0.01)] * 12] * (kind == "outlier")
        curves = [od.Curve.normal(*site) for site in sites]
        log_joint = sum(norm.logpdf(x, mu, np.hypot(se, tau)) for x, se in sites)
    joint = np.exp(log_joint - log_joint.max()) * norm.pdf(mu, 0, 2) * norm.pdf(tau, 0, 0.5)
    joint /= joint.sum()

    def quantile(grid, mass, share):
        return np.interp(share, mass.cumsum() - mass / 2, grid.ravel())

    found = od.MetaAnalysis(curves).bayesian()
    assert [found.ci_lower, found.estimate, found.ci_upper] == pytest.approx(
        quantile(mu, joint.sum(0), [0.025, 0.5, 0.975]), abs=0.01 * found.se + 5e-4
    )
    assert found.tau == pytest.approx(quantile(tau, joint.sum(1), 0.5), rel=0.02)
    assert np.sum(joint * norm.cdf(found.prediction_upper, mu, tau)) == pytest.approx(
        0.975, abs=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_an_estimates_curve_is_close_to_the_partial_likelihood(seed):
    rng = np.random.default_rng(seed)
    treated = (rng.random(1500) < 0.2) * 1.0
    time, end = rng.exponential(30 / np.exp(0.4 * treated)), rng.exponential(1 - treated / 2)
    model = PHReg(np.minimum(time, end), treated[:, None], time < end)
    fit, events = model.fit(), np.bincount(treated.astype(int), time < end)
    persons = np.bincount(treated.astype(int))
    curve = curve_of_estimate("log_hazard_ratio", fit.params[0], fit.bse[0], events, persons)
    exact = np.array([model.loglike(np.array([x])) for x in curve.points])
    near = exact > exact.max() - 4
    assert curve.values[near] == pytest.approx(exact[near] - exact.max(), rel=0.03, abs=0.01)


@pytest.mark.parametrize("large", [0, 1])
def test_the_curve_of_bounds_is_the_chance_of_those_bounds(large):
    """Given 30 events in one arm, the other's are negative binomial."""
    curve = curve_of_bounds("log_risk_ratio", large, 30, 1e-9, 6.0, 5, others=range(1, 5))
    ratio = np.exp(curve.points * (1 - 2 * large))
    exact = np.log(nbinom.pmf(np.arange(1, 5)[:, None], 30, 30 / (30 + 6 * ratio)).sum(axis=0))
    assert curve.values - curve.values.max() == pytest.approx(exact - exact.max(), abs=1e-3)


def test_curves_without_a_peak_give_no_estimate():
    curves = [curve_of_counts("log_risk_ratio", np.array([k, 0]), np.full(2, 1e3)) for k in (3, 9)]
    for model in "fixed", "random", "bayesian":
        with pytest.raises(od.DataError, match="no event at any site"):
            getattr(od.MetaAnalysis(curves), model)()
