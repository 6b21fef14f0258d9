"""Random untidy databases, against the rules written out person by person."""

import numpy as np
import pytest
import support as s

import omop_dml as od
from omop_dml.study.selection import Selection

ARMS = {
    "alpha": {s.ALPHA, s.ALPHA_TABLET, s.ALPHA_BETA_TABLET, s.ALPHA_VITAMIN_TABLET},
    "beta": {s.BETA, s.ALPHA_BETA_TABLET},
    "gamma": {s.GAMMA},
}
CONCEPTS = [*sorted(set.union(*ARMS.values())), s.BETA, s.GAMMA, s.ARTHRITIS, s.SEVERE_ARTHRITIS]
CONCEPTS += [s.ARTHRITIS, s.BLEED, s.GASTRIC_BLEED, s.BYSTANDER_TABLET, s.HIP_SURGERY, 0, 777]


def random_people(rng):
    """Days are drawn from a short range, so that every kind of tie happens."""
    people = {}
    for k in range(1500):
        people[2**53 + k if k % 2 else -k] = {
            "records": [(rng.choice(CONCEPTS), rng.integers(-8, 9)) for _ in range(rng.poisson(5))],
            "observed": [sorted(rng.integers(-20, 21, 2)) for _ in range(rng.integers(4))],
            "born": None if rng.random() < 0.05 else rng.integers(1990, 1999),
            "died": list(rng.integers(-5, 15, rng.poisson(0.3))),
        }
    return people


def first(person, concepts):
    return min((day for concept, day in person["records"] if concept in concepts), default=np.inf)


def new_user(person):
    starts = {arm: first(person, concepts) for arm, concepts in ARMS.items()}
    index = min(starts.values())
    arms = [arm for arm in ARMS if starts[arm] == index]
    if len(arms) > 1:
        return None
    begin = end = index
    seen = False
    for _ in person["observed"]:
        for a, b in person["observed"]:
            if a <= end and b >= begin:
                begin, end, seen = min(a, begin), max(b, end), True
    indicated = first(person, {s.ARTHRITIS, s.SEVERE_ARTHRITIS}) <= index
    if seen and index - begin >= 2 and indicated and 2015 - (person["born"] or 9999) >= 18:
        return {"arm": arms[0], "index": index, "end": end}
    return None


def fate(person, user, start_day):
    bleed = first(person, {s.BLEED, s.GASTRIC_BLEED})
    death = min(person["died"], default=np.inf)
    if min(bleed, death, user["end"]) < user["index"] + start_day:
        return None
    for day in range(user["index"] + start_day, user["index"] + 7):
        if day > user["end"]:
            return "censored"
        if day in (bleed, death):
            return "event" if day == bleed else "died"
    return "free"


@pytest.mark.parametrize("seed", range(3))
def test_population_and_history(database, seed):
    people, built = random_people(np.random.default_rng(seed)), s.People()
    for key, person in people.items():
        built.add(key, *person["records"], **{k: person[k] for k in ("observed", "born", "died")})
    cdm = database(built)
    study = s.study(
        exposures={arm: {"concepts": min(concepts)} for arm, concepts in ARMS.items()},
        indication={"concepts": s.ARTHRITIS},
        population={"prior_observation_days": 2, "min_age": 18},
        follow_up={"start_day": seed, "horizon_days": 6},
    )
    users = {key: user for key, person in people.items() if (user := new_user(person))}

    selection = Selection(cdm, study)
    for arms in selection.comparisons():
        days = [
            [u["index"] for u in users.values() if u["arm"] == a] for a in (arms.target, "beta")
        ]
        expected = {
            key: (user["arm"] != "beta", fate(people[key], user, seed))
            for key, user in users.items()
            if user["arm"] in (arms.target, "beta")
            and max(map(min, days)) <= user["index"] <= min(map(max, days))
        }
        followed = selection.followed(arms, "bleed")
        fates = np.select([~followed.at_risk, followed.event, followed.censored], [0, 1, 2], 3)
        codes = {None: 0, "event": 1, "censored": 2, "died": 3, "free": 3}
        found = zip(selection.users.rows.person_id[arms.rows], arms.treatment, fates, strict=True)
        assert set(found) == {(key, t, codes[end]) for key, (t, end) in expected.items()}
        assert len(expected) > 20

    cohort = selection.cohorts()["alpha"]
    matrix, covariates = vars(od.build_covariates(cdm, cohort)).values()
    plain = covariates.analysis_id.isin([101, 301, 501]).to_numpy()
    for row, key in zip(matrix.toarray(), cohort.subject_id, strict=True):
        before = {c for c, day in people[key]["records"] if c and day <= users[key]["index"]}
        assert set(covariates.concept_id[plain & (row == 1)]) == before
