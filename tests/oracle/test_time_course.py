"""Risks by horizon, restricted means and hazards by period, against statsmodels and simulation."""

import numpy as np
import pytest
import support as s
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from omop_dml.stats.follow_up.time_course import proportional_hazards_p
from omop_dml.stats.solvers.cox import RiskSets


def test_unadjusted_figures_are_kaplan_meier_s_and_cox_s():
    rng, people = np.random.default_rng(0), s.People()
    t = np.arange(1500) % 2
    happens, leaves = (np.ceil(rng.exponential(mean, len(t))) for mean in (900 - 400 * t, 1200))
    for k in range(len(t)):
        bleed = [(s.BLEED, int(happens[k]))] * int(happens[k] <= leaves[k])
        people.add(k, ((s.BETA, s.ALPHA)[t[k]], 0), *bleed, observed=[(-999, int(leaves[k]))])
    study = s.study(methods=["crude"], follow_up={"observation_end": "recorded"})
    rows = s.results_of(people, study).time_course.query("method == 'crude'")
    day, event = np.minimum(happens, leaves).clip(max=365), happens <= np.minimum(leaves, 365)

    curve = SurvfuncRight(day[t == 1], event[t == 1])
    place = np.searchsorted(curve.surv_times, np.arange(366), "right")
    survival, errors = np.r_[1, curve.surv_prob][place], np.r_[0, curve.surv_prob_se][place]
    risks = rows[rows.measure == "risk"]
    assert risks.last_day.tolist() == [30, 90, 180, 365]
    np.testing.assert_allclose(risks.target_value, 1 - survival[risks.last_day], atol=1e-6)
    np.testing.assert_allclose(risks.target_se, errors[risks.last_day], rtol=0.05)
    [lost] = rows[rows.measure == "days_lost"].target_value
    assert 365 - lost == pytest.approx(survival[:365].sum())

    for row in rows[rows.measure == "log_hazard_ratio"].itertuples():
        own = day >= row.first_day
        fit = PHReg(day[own], t[own, None], (event & (day <= row.last_day))[own]).fit()
        assert row.estimate == pytest.approx(fit.params[0], abs=1e-5)
        assert row.se == pytest.approx(fit.bse[0], rel=0.02)


@pytest.mark.parametrize(("shape", "low", "high"), [(1, 0.02, 0.08), (0.6, 0.8, 1)])
def test_the_check_of_proportional_hazards_holds_its_level_and_has_power(shape, low, high):
    rng, found = np.random.default_rng(1), []
    for _ in range(400):
        t = 1.0 * (rng.random(1000) < 0.4)
        day = np.ceil((1200 - 400 * t) * rng.weibull(np.where(t, shape, 1)))
        sets = RiskSets(day.clip(max=365), 1.0 * (day <= 365), rng.lognormal(0, 0.5, len(t)))
        found.append(proportional_hazards_p(sets, t, [30, 90, 180, 365]) < 0.05)
    assert low <= np.mean(found) <= high


def test_the_periods_cover_follow_up_that_the_curves_do_not_reach():
    rng, people = np.random.default_rng(2), s.People()
    for k in range(1500):
        happens, leaves = np.ceil(rng.exponential([3000, 600]))
        if k % 2 and happens > 500:  # from then on, alpha's hazard is six times as high
            happens = 500 + np.ceil((happens - 500) / 6)
        bleed = [(s.BLEED, int(happens))] * int(happens <= leaves)
        people.add(k, ((s.BETA, s.ALPHA)[k % 2], 0), *bleed, observed=[(-999, int(leaves))])
    window = {"horizon_days": None, "observation_end": "recorded"}
    results = s.results_of(people, s.study(methods=["cox_iptw"], follow_up=window))
    periods = results.time_course.query("measure == 'log_hazard_ratio'")
    assert results.incidence.day.max() < 500
    assert periods.target_outcomes.sum() == results.estimates.target_outcomes[0]
    assert periods.proportional_hazards_p.max() < 0.001
