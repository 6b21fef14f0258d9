"""A reader's words for the names that the study file and the tables use."""

from typing import Any, NamedTuple

from omop_dml.results import summary
from omop_dml.results.blinding import WITHHELD, is_shown
from omop_dml.results.verdicts import (
    FAIL,
    INCONCLUSIVE,
    NOT_EVALUATED,
    PASS,
    failed,
    undecided,
    with_verdict,
)
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import POPULATIONS, Among, Estimand
from omop_dml.stats.score_use import Kind
from omop_dml.stats.settings import EXPANDED_LASSO, LASSO

_USES = {kind: kind.value for kind in Kind} | {Kind.CRUDE: "unadjusted", Kind.IPTW: "weighted"}
METHODS = {
    "offset_dml": "Offset-DML",
    "offset_dml_paper": "Offset-DML as published",
    "offset_dml_paper_no_crossfit": "Offset-DML without cross-fitting",
    "hd_dml": "High-dimensional DML",
    "iptw": "IPTW",
    "stabilized_iptw": "Stabilised IPTW",
    "iptw_att": "IPTW for the treated",
    "overlap_weights": "Overlap weights",
    "aipw": "AIPW",
    "aipw_att": "AIPW for the treated",
    "tmle": "TMLE",
    "interactive": "Interactive DML",
    "interactive_att": "Interactive DML for the treated",
    "partially_linear": "Partially linear DML",
    "partially_linear_iv_type": "Partially linear DML (IV type)",
    "hazard_dml": "Hazard DML",
    "crude": "Unadjusted",
    **{f"cox_{kind}": f"Cox ({words})" for kind, words in _USES.items()},
    **{f"logistic_{kind}": f"Logistic ({words})" for kind, words in _USES.items()},
}
MODELS = {
    "fixed": "fixed effect",
    "random": "REML random effects",
    "bayesian": "Bayesian random effects",
}
ESTIMANDS = {
    Estimand.CONDITIONAL_LOG_OR.value: "conditional odds ratio",
    Estimand.MARGINAL_LOG_OR.value: "marginal odds ratio",
    Estimand.LOG_HAZARD_RATIO.value: "hazard ratio",
    Estimand.LOG_RISK_RATIO.value: "risk ratio",
    Estimand.RISK_DIFFERENCE.value: "risk difference",
    Estimand.MEAN_DIFFERENCE.value: "mean difference",
}
_AMONG = {
    Among.TREATED: "in the target's users",
    Among.OVERLAP: "in those who could have had either drug",
    Among.MATCHED: "in the matched",
}
_STATUSES = {
    Status.EMPTY_ARM.value: "nobody in an arm",
    Status.NO_EVENTS.value: "no events in an arm",
    Status.ONLY_EVENTS.value: "everybody in an arm had it",
    Status.HORIZON_NOT_REACHED.value: "too little follow-up",
    Status.COVARIATE_PREDICTS_TREATMENT.value: "a covariate gives the drug away",
    Status.NO_SOLUTION.value: "too few data",
    "no_site": "no site could be pooled",
    "masked": "a count is masked",
    "failed_diagnostics": WITHHELD,
}
CONTROL_USES = {
    "used": "used",
    "without_estimate": "dropped: no estimate",
    "too_few_events": "dropped: too few events",
    "extreme": "dropped: an extreme estimate",
    "failed_diagnostics": "dropped: failed a diagnostic",
}


class Check(NamedTuple):
    name: str
    heading: str  # of its value
    form: str
    meaning: str
    failure: str
    harm: str
    remedy: str
    doubt: str = ""  # what an inconclusive one cannot show


CHECKS = {
    "balance": Check(
        "balance",
        "Largest SMD",
        "{:.2f}",
        "The largest standardised mean difference (SMD) between the arms in any covariate, after "
        "adjustment. Those of the predicted risk and of the propensity score sum them up.",
        "the arms differ in their covariates",
        "Those differences could pass for an effect.",
        "Look at the least balanced covariates. Exclude any that is part of a treatment, or "
        "compare more alike persons.",
        "the arms are alike in every covariate",
    ),
    "equipoise": Check(
        "equipoise",
        "Equipoise",
        "{:.0%}",
        "The share of persons who could well have been given either drug.",
        "too few persons could have been given either drug",
        "The estimate would rest on the models, and not on persons who are alike.",
        "Look at the strongest predictors of treatment. Choose a closer comparator, or a narrower "
        "indication.",
        "enough persons could have been given either drug",
    ),
    "mdrr": Check(
        "power",
        "Detectable ratio",
        "{:.2f}",
        "The smallest ratio that so many events would find with 80% power.",
        "there are too few events to find even a large effect",
        "Chance would decide the estimate.",
        "Follow for longer, widen the outcome, or pool with other sites.",
        "even a large effect would have been found",
    ),
    "ease": Check(
        "systematic error",
        "Systematic error",
        "{:.2f}",
        "How far the negative controls' log ratios lie from zero, beyond chance.",
        "the negative controls show too much systematic error",
        "The same bias is likely in this outcome.",
        "Look at the controls that lie far out. Drop any that a drug does affect, or choose a "
        "closer comparator.",
        "the systematic error is small",
    ),
    "effective_sample_size": Check(
        "effective size",
        "Effective size",
        "{:,.0f}",
        "How many equally weighted persons the smaller arm is worth.",
        "the weights rest on too few persons",
        "One or two of them could decide the estimate.",
        "Trim, use overlap weights, or study more persons.",
    ),
    "model_fit": Check(
        "model fit",
        "Model fit",
        "{:.1%}",
        "What the worse of the method's models explains, in persons whom it was not fitted to.",
        "a model predicts worse than no model at all",
        "It adjusts for noise.",
        "Use the default learner, or study more persons.",
    ),
    "shared_balance": Check(
        "shared balance",
        "Shared SMD",
        "{:.2f}",
        "The largest SMD after adjustment, before any outcome has removed persons.",
        "the arms still differ in their covariates, whatever the outcome",
        "Those differences could pass for an effect.",
        "Look at the least balanced covariates, and compare more alike persons.",
    ),
    "generalizability": Check(
        "generalizability",
        "Generalizability",
        "{:.2f}",
        "The largest SMD between the persons analysed and those whom they should stand for.",
        "the persons analysed are unlike those whom the estimate should stand for",
        "It may not hold for them.",
        "Leave fewer out, or weight instead of matching.",
    ),
    "i_squared": Check(
        "agreement of sites",
        "I\N{SUPERSCRIPT TWO}",
        "{:.0%}",
        "The share of the differences between the sites' estimates that is not chance.",
        "the sites disagree by more than chance",
        "One number would describe none of them.",
        "Compare the sites' populations and coding, and report them apart.",
        "the sites agree",
    ),
    "tau": Check(
        "spread of sites",
        "SD between sites",
        "{:.2f}",
        "The standard deviation of the true log ratio from site to site.",
        "the effect differs too much between the sites",
        "One number would describe none of them.",
        "Compare the sites' populations and coding, and report them apart.",
    ),
}


def listing(items: list[str], mark: str = ",") -> str:
    last = " and " if mark == "," else f"{mark} and "
    return last.join(filter(None, [f"{mark} ".join(items[:-1]), *items[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def method(row: Any) -> str:
    name = METHODS.get(row.method, row.method)
    is_usual = row.learner in ("", EXPANDED_LASSO, LASSO)
    return str(name if is_usual else f"{name}, with {row.learner.replace('_', ' ')}")


def population(row: Any) -> list[str]:
    """How it differs from everyone."""
    found = POPULATIONS[row.population]
    applies = {
        _AMONG.get(found.among, ""): found.among in _AMONG,
        "trimmed": found.trimmed,
        "with capped weights": found.truncated,
        "in those who could be followed to the horizon": found.adequate_follow_up,
    }
    return [words for words, is_so in applies.items() if is_so]


def estimand(row: Any) -> str:
    label = ESTIMANDS[row.estimand] + (f" in {row.unit}" if row.unit else "")
    return ", ".join([label, *population(row)])


def status(name: str) -> str:
    return _STATUSES.get(name, name.replace("_", " "))


def interval(row: Any, unblind: bool) -> str:
    return summary.interval(row, unblind) if row.status == Status.OK else status(row.status)


def checks(names: list[str]) -> str:
    return listing([CHECKS[name].name for name in names])


def own_checks_failed(row: Any) -> str:
    """Ours, where a specification's decide."""
    names = filter(None, getattr(row, "own_checks_failed", "").split(", "))
    return checks([name.replace(" ", "_") for name in names])


def verdict(row: Any) -> tuple[str, str]:
    """And the diagnostics that gave it."""
    if names := failed(row):
        return FAIL, checks(names)
    if row.status != Status.OK:
        return NOT_EVALUATED, ""
    if not row.unblind:
        return FAIL, "with the answer"
    if names := undecided(row):
        return INCONCLUSIVE, checks(names)
    return PASS if with_verdict(row, PASS) and is_shown(row, False) else NOT_EVALUATED, ""


def left_out(reason: str) -> str:
    """Why a site is not pooled."""
    if not reason.startswith("failed "):
        return reason
    return f"failed on {checks(reason.removeprefix('failed ').split(', '))}"
