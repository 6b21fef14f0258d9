"""Public data with published estimates: NHEFS, RHC, the bonus trial and 401(k) eligibility."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import LASSO

import omop_dml as od

LOGISTIC = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
COLUMNS = {
    "nhefs": ("qsmk", "death"),
    "rhc": ("rhc", "death_d30"),
    "bonus": ("bonus", "weeks"),
    "k401": ("e401", "net_tfa"),
}


@pytest.fixture
def keys(shared):
    return shared / "keys/statistics"


def load(keys, name):
    """The whole table, and X, treatment and outcome."""
    data, (treatment, outcome) = pd.read_csv(keys / f"{name}.csv"), COLUMNS[name]
    X = data.drop(columns=[treatment, outcome, "wt82_71", "fold"], errors="ignore")
    if name == "nhefs":
        X = pd.get_dummies(X, columns=["education", "exercise", "active"], drop_first=True)
        X = X.join(X[["age", "smokeintensity", "smokeyrs", "wt71"]].pow(2).add_suffix("_squared"))
    return data, (X, data[treatment], np.log(data.weeks) if name == "bonus" else data[outcome])


def expected(keys, kind, name):
    return json.loads((keys / f"{kind}_expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["nhefs", "rhc"])
@pytest.mark.parametrize(
    ("population", "label"), [("everyone", "ate"), ("treated", "att"), ("overlap", "ato")]
)
def test_weighting(keys, name, population, label):
    fit = od.IPTW(treatment_learner=LOGISTIC, population=population).fit(*load(keys, name)[1])
    key = expected(keys, "iptw", name)["computed"][label]
    ratio, difference = fit.effects_["marginal_log_or"], fit.effects_["risk_difference"]
    assert (ratio.estimate, ratio.se) == pytest.approx((key["log_or"], key["robust_se"]), 1e-5)
    assert (difference.estimate, difference.se) == pytest.approx(
        (key["risk_difference"], key["risk_difference_robust_se"]), 1e-5
    )
    if population == "everyone":
        extremes = fit.weights_.min(), fit.weights_.max()
        assert extremes == pytest.approx((key["weight_min"], key["weight_max"]), 1e-5)


def test_weight_gain(keys):
    data, (X, treatment, _) = load(keys, "nhefs")
    effect = od.IPTW(treatment_learner=LOGISTIC).fit(X, treatment, data.wt82_71).effect_
    key = expected(keys, "iptw", "nhefs")["computed"]["weight_gain_ate"]
    assert effect.estimand == "mean_difference"
    assert (effect.estimate, effect.se) == pytest.approx(
        (key["difference"], key["robust_se"]), 1e-5
    )


def test_published_aipw(keys):
    model = od.Interactive(treatment_learner=LOGISTIC, outcome_learner=LOGISTIC, cross_fit=False)
    effect, key = (
        model.fit(*load(keys, "rhc")[1]).effect_,
        expected(keys, "iptw", "rhc")["published"],
    )
    assert effect.estimate == pytest.approx(key["aipw_risk_difference"], abs=1e-6)
    limits = key["aipw_lb"], key["aipw_ub"]
    assert (effect.ci_lower, effect.ci_upper) == pytest.approx(limits, abs=1e-5)


@pytest.mark.parametrize("name", ["nhefs", "rhc"])
def test_the_lasso_agrees_with_classical_models(keys, name):
    arrays, key = load(keys, name)[1], expected(keys, "iptw", name)["computed"]
    conditional, ate = key["conditional_logistic"], key["ate"]
    effect = od.OffsetDML(**LASSO).fit(*arrays).effect_
    assert effect.estimate == pytest.approx(conditional["log_or"], abs=conditional["se"] / 3)
    assert effect.se == pytest.approx(conditional["se"], rel=0.1)
    for estimator in od.AIPW, od.TMLE:
        effect = estimator(**LASSO).fit(*arrays).effect_
        assert effect.estimate == pytest.approx(ate["log_or"], abs=ate["robust_se"] / 2)


@pytest.mark.parametrize("name", ["bonus", "k401", "rhc"])
@pytest.mark.parametrize(
    ("estimator", "label"),
    [(od.PartiallyLinear, "plr_partialling_out"), (od.Interactive, "irm_ate")],
)
def test_double_machine_learning(keys, name, estimator, label):
    (data, arrays), key = load(keys, name), expected(keys, "dml", name)["computed"][label]
    outcome_learner = LOGISTIC if (name, label) == ("rhc", "irm_ate") else LinearRegression()
    model = estimator(treatment_learner=LOGISTIC, outcome_learner=outcome_learner)
    effect = model.fit(*arrays, folds=data.fold).effect_
    assert (effect.estimate, effect.se) == pytest.approx((key["coef"], key["se"]), 1e-4)


@pytest.mark.parametrize(
    ("estimator", "model"), [(od.PartiallyLinear, "plr"), (od.Interactive, "irm")]
)
@pytest.mark.parametrize(("learner", "label"), [("lasso", "lasso"), ("random_forest", "forest")])
def test_the_bonus_trial_with_random_folds(keys, estimator, model, learner, label):
    key = expected(keys, "dml", "bonus")["published_random_folds"][f"{model}_{label}"]
    fit = estimator(treatment_learner=learner, outcome_learner=learner).fit(*load(keys, "bonus")[1])
    assert fit.effect_.estimate == pytest.approx(key["coef"], abs=key["se"] / 3)
    assert fit.effect_.se == pytest.approx(key["se"], rel=0.03)


@pytest.mark.parametrize("estimator", [od.OffsetDML, od.PaperOffsetDML, od.HDDML])
def test_the_logistic_partially_linear_model(keys, estimator):
    key = expected(keys, "dml", "rhc")["computed_random_folds"]["lplr_log_odds"]
    effect = estimator(**LASSO).fit(*load(keys, "rhc")[1]).effect_  # additive, as theirs is
    assert effect.estimate == pytest.approx(key["coef"], abs=key["se"] / 4)
    assert effect.se == pytest.approx(key["se"], rel=0.05)


@pytest.mark.parametrize("row", range(4))
def test_each_estimand_in_a_whole_population(keys, row):
    key = pd.read_csv(keys / "estimand_population.csv").iloc[row]
    x, t, y = cells = np.indices((2, 2, 2)).reshape(3, -1)
    treated, risk = np.where(x, 0.6, 0.1), expit(2 * x - 3 + key.true_conditional_log_or * t)
    shares = np.where(t, treated, 1 - treated) * np.where(y, risk, 1 - risk) / 2
    x, t, y = np.repeat(cells, np.round(100_000 * shares).astype(int), axis=1)
    for estimator, truth in {
        od.OffsetDML: key.orthogonal_score_root,
        od.HDDML: key.orthogonal_score_root,
        od.PaperOffsetDML: key.offset_with_intercept,
        od.IPTW: key.marginal_log_or,
        od.AIPW: key.marginal_log_or,
        od.TMLE: key.marginal_log_or,
    }.items():
        effect = estimator().fit(x[:, None], t, y).effect_
        assert effect.estimate == pytest.approx(truth, abs=0.004), estimator


def test_the_effect_on_the_treated_in_the_acic_competition(shared):
    """Every fourth data set. A plain lasso has an error of 0.19, and covers 39%."""
    covariates, responses = (
        duckdb.read_parquet(str(shared / f"public/acic2016/{name}.parquet")).df()
        for name in ("covariates", "responses")
    )
    X, errors, covered = pd.get_dummies(covariates), [], []
    for _, data in list(responses.groupby("setting"))[::4]:
        effect = od.AIPW(population="treated").fit(X, data.treated, data.outcome).effect_
        truth = data.effect[data.treated].mean()
        errors.append((effect.estimate - truth) / data.outcome.std())
        covered.append(effect.ci_lower < truth < effect.ci_upper)
    assert np.sqrt(np.mean(np.square(errors))) <= 0.018 and np.mean(covered) >= 0.9
