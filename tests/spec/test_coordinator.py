"""A coordinator who bounds every overlap of a bundle's groups, by integer programming.

Beta is the comparator of two pairs. Each of its users has or lacks each trait, and each number that
the bundle gives of them is a sum over those kinds of person.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import support as s
from scipy.optimize import LinearConstraint, milp

import omop_dml as od
from omop_dml.network.export import masking

TRAITS = ["in_second_pair", "old", "woman", "bled_before", "bleed", "rash", "matched"]
KINDS = pd.DataFrame(product([False, True], repeat=len(TRAITS)), columns=TRAITS)
OVERLAPS = [
    {trait: value for trait, value in zip(TRAITS, values, strict=True) if value is not None}
    for values in product([None, False, True], repeat=len(TRAITS))
]
STUDY = s.study(
    exposures={name: {"concepts": getattr(s, name.upper())} for name in ("alpha", "beta", "gamma")},
    reference=None,
    comparisons=[{"target": name, "comparator": "beta"} for name in ("alpha", "gamma")],
    outcomes={
        "bleed": {"concepts": s.BLEED},
        "rash": {"concepts": s.RASH},
        "either": {"concepts": [s.BLEED, s.RASH]},
    },
    analyses={"main": {}, "old": {"population": {"min_age": 40}}},
    subgroups={"women": {"sex": "female"}},
    methods=["crude", "cox_matched"],
    covariates={"preset": "ever"},
    diagnostics={"max_smd": 5},
)


@pytest.fixture(autouse=True)
def zeros_are_shown(monkeypatch):
    """As in a study with fewer populations. That tells the coordinator more."""
    monkeypatch.setattr(masking, "WHOLE_AND_THREE_PARTS", np.inf)


def members(**traits):
    return np.logical_and.reduce([KINDS.old | True, *(KINDS[k] == v for k, v in traits.items())])


MEMBERS = np.array([members(**overlap) for overlap in OVERLAPS], int)


def results_of(users, alphas):
    """`users` has beta's. An earlier record of gamma keeps one out of the second pair."""
    people = s.People()
    for k, one in enumerate(users.itertuples()):
        records = [(s.GAMMA, -900)] * (not one.in_second_pair) + [(s.BLEED, -9)] * one.bled_before
        records += [(s.BLEED, 20)] * one.bleed + [(s.RASH, 30)] * one.rash
        traits = {"born": 1950 if one.old else 1990, "gender": 8532 if one.woman else 8507}
        people.add(k, (s.BETA, 0), *records, **traits)
    for k in range(alphas + 150):
        events = [(s.BLEED, 25)] * (k % 5 == 0) + [(s.RASH, 35)] * (k % 7 == 0)
        drug = s.ALPHA if k < alphas else s.GAMMA
        people.add(1000 + k, (drug, 0), *events, born=1950, gender=(8532, 8507)[k % 2])
    return s.results_of(people, STUDY)


def facts(bundle):
    """Each group of beta's users, with the count that is shown of it."""
    attrition = bundle.attrition.query("method == ''")  # a method's own steps end at its counts

    def eligible(row):
        traits = {"in_second_pair": True} if row.target == "gamma" else {}
        return members(**traits | ({"old": True} if row.analysis == "old" else {}))

    def at_risk(row):
        return eligible(row) & (members() if row.outcome == "rash" else members(bled_before=False))

    for _, steps in attrition.groupby(["analysis", "target", "outcome"]):
        first, *_, before_outcome, _, last = steps.itertuples()
        yield members(), first.comparator_subjects
        yield eligible(last), before_outcome.comparator_subjects
        yield at_risk(last), last.comparator_subjects
    for row in pd.concat([bundle.estimates.assign(subgroup=""), bundle.heterogeneity]).itertuples():
        group = at_risk(row) & (members(woman=row.subgroup == "women") | (not row.subgroup))
        if row.method == "cox_matched":  # each task matches anew, so one stands for them all
            if (row.analysis, row.target, row.outcome, row.subgroup) != (
                "main",
                "alpha",
                "rash",
                "",
            ):
                continue
            group &= members(matched=True)
        events = (KINDS.bleed | KINDS.rash if row.outcome == "either" else KINDS[row.outcome]).array
        for own, count in (
            (group, row.comparator_subjects),
            (group & events, row.comparator_outcomes),
        ):
            if not pd.isna(count):
                # A subgroup's masked count, and a bound near the arm's size, may be zero.
                yield np.asarray(own, bool), count, bool(row.subgroup or count < -8)
    # Nearly equal arms are described as the first was, so the others add nothing.
    for row in bundle.balance.query("covariate_id == 8532001")[:1].itertuples():
        steps = attrition.merge(pd.DataFrame([row])[["analysis", "target", "outcome"]])
        share, persons = row.comparator_mean_before, steps.comparator_subjects.iloc[-1]
        is_rest = share > 0.5
        if 0 < share < 1:
            yield at_risk(row) & members(woman=not is_rest), round(abs(is_rest - share) * persons)


class Coordinator:
    def __init__(self, bundle, reach):
        """`reach` is the most by which a count that is shown may be off."""
        rows = []
        for group, count, *may_be_zero in facts(bundle):
            bounds = (count - reach, count + reach) if count else (0, 0)
            rows.append((group, *((not any(may_be_zero), -count - 1) if count < 0 else bounds)))
        groups, lows, highs = map(np.array, zip(*rows, strict=True))
        self._known = LinearConstraint(groups.astype(float), lows, highs)

    def _solution(self, aim):
        found = milp(aim, constraints=self._known, integrality=np.ones(len(aim)))
        assert found.success  # so the bundle's own account of its bounds is true
        return found.x.round()

    def bounds(self, **traits):
        own = 1.0 * members(**traits)
        return own @ self._solution(own), own @ self._solution(-own)

    def confined(self):
        """Each possible database clears all the overlaps that it puts outside 1 to 4."""
        is_open = np.ones(len(OVERLAPS), bool)
        for k, sign in product(range(len(OVERLAPS)), (1, -1)):
            if is_open[k]:
                counts = MEMBERS @ self._solution(sign * MEMBERS[k])
                is_open &= (counts >= 1) & (counts <= 4)
        return [OVERLAPS[k] for k in np.flatnonzero(is_open)]


def test_the_four_subtractions_work_only_on_exact_counts():
    k = np.arange(200)
    users = pd.DataFrame(
        {
            "in_second_pair": ~((k < 2) | ((k >= 100) & (k < 105))),
            "old": k < 170,
            "woman": k % 2 == 0,
            "bled_before": (k >= 160) & (k < 173),
            "bleed": k < 13,
            "rash": (k >= 13) & (k < 17),
        }
    )
    results = results_of(users, alphas=196)
    exact = Coordinator(od.make_bundle(results, "A", exact_counts=True), 0)
    assert exact.bounds(in_second_pair=False, bled_before=False, bleed=True) == (2, 2)
    assert exact.bounds(bled_before=False, rash=True) == (4, 4)
    assert exact.bounds(old=False, bled_before=True) == (3, 3)
    assert Coordinator(od.make_bundle(results, "A"), 3).confined() == []

    alike = users.assign(in_second_pair=True, old=True, bled_before=False, rash=k % 3 == 0)
    results = results_of(alike, alphas=196)
    exact = Coordinator(od.make_bundle(results, "A", exact_counts=True), 0)
    assert exact.bounds(matched=False) == (4, 4)
    assert np.ptp(exact.bounds(matched=False, rash=True)) == 0
    assert Coordinator(od.make_bundle(results, "A"), 3).confined() == []


@pytest.mark.parametrize("seed", range(6))
def test_no_overlap_can_be_confined(seed):
    rng = np.random.default_rng(seed)
    persons, shares = (
        rng.integers(120, 300),
        [0.985, 0.98, 0.5, 0.015, 0.3, rng.choice([0.02, 0.2])],
    )
    users = pd.DataFrame(rng.random((persons, 6)) < shares, columns=TRAITS[:6])
    results = results_of(users, alphas=persons - rng.integers(1, 5))
    assert Coordinator(od.make_bundle(results, "A", exact_counts=True), 0).confined()
    bundle = od.make_bundle(results, "A")
    assert Coordinator(bundle, 3).confined() == []

    crude = bundle.estimates.query("method == 'crude' and estimand == 'log_risk_ratio' and se > 0")
    risks = [
        crude[f"{arm}_outcomes"] / crude[f"{arm}_subjects"] for arm in ("target", "comparator")
    ]
    assert len(crude) and np.allclose(
        crude.estimate, np.log((risks[0] / risks[1]).astype(float)), atol=0.0051
    )
