"""Random untidy databases, against the rules written out person by person."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import support as s

import omop_dml as od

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
        people[2**53 + k if k % 2 else -k] = person = {
            "records": [(rng.choice(CONCEPTS), rng.integers(-8, 9)) for _ in range(rng.poisson(5))],
            "observed": [sorted(rng.integers(-20, 21, 2)) for _ in range(rng.integers(4))],
            "born": None if rng.random() < 0.05 else rng.integers(1990, 1999),
            "died": list(rng.integers(-5, 15, rng.poisson(0.3))),
        }
        person["records"] += person["records"][: rng.integers(2)]
        if rng.random() < 0.1:
            person["observed"].append([rng.integers(-20, 21), s.day_of("9999-12-31")])
    return people


def untidied(tables, rng):
    """Changes that must make no difference."""
    tables = {name: rows for name, rows in tables.items() if len(rows)}
    for name, rows in tables.items():
        rows = pd.concat([rows, rows.sample(frac=0.1, random_state=rng)])
        tables[name] = rows.sample(frac=1, random_state=rng).assign(
            **{f"{name}_id": 1}
            if f"{name}_id" in rows and "person_id" in rows and name != "person"
            else {}
        )
    tables["person"] = tables["person"].fillna({"year_of_birth": rng.choice([0, 9999])})
    tables["concept"] = tables["concept"].fillna({"invalid_reason": "", "standard_concept": ""})
    alive = tables["person"][["person_id"]][:300]
    nevers = np.resize(np.array(["1900-01-01", "9999-12-31"], "datetime64[s]"), 300)
    tables["death"] = pd.concat([tables["death"], alive.assign(death_date=nevers)])
    if rng.random() < 0.5:
        tables["concept_ancestor"] = tables["concept_ancestor"].query(
            "ancestor_concept_id != descendant_concept_id"
        )
    return tables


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
    end = death if user["end"] < death <= user["end"] + 90 else user["end"]
    if min(bleed, death, end) < user["index"] + start_day:
        return None
    for day in range(user["index"] + start_day, user["index"] + 7):
        if day > end:
            return "censored"
        if day in (bleed, death):
            return "event" if day == bleed else "died"
    return "free"


@pytest.fixture(params=["files", *s.ENGINES])
def stored_untidily(request, tmp_path):
    """As views with names in any case, ids as decimals and dates with a time of day. Or as text."""
    opened = []

    def store(tables, rng):
        statements = ['CREATE SCHEMA "Untidy {}"']
        for name, rows in tables.items():
            cells = []
            for column in rows:
                forms = {
                    "person_id": ["", "::numeric(20)", "::text"],
                    "concept_id": ["", "::float8"],
                }
                forms["_date"] = ["", f" + interval '{rng.integers(24)} hours'", "::text"]
                form = next((rng.choice(v) for k, v in forms.items() if column.endswith(k)), "")
                cells.append(f'{column}{form} AS "{rng.choice([column.upper(), column.title()])}"')
            view = f'"Untidy {{}}"."{name.title()}" AS SELECT {", ".join(cells)} FROM {{}}.{name}'
            statements.append(f"CREATE VIEW {view}")
        script = "; ".join(statements)
        if request.param == "postgres":
            server = request.getfixturevalue("postgres")
            schema = server.load(tables)
            server.execute(script.replace("{}", schema))
            opened.append(od.connect(server.reader, f"untidy {schema}"))
        elif request.param != "files":
            od.write_cdm(tmp_path / "cdm.duckdb", tables, "plain")
            with duckdb.connect(tmp_path / "cdm.duckdb") as connection:
                connection.execute(script.replace("{}", "plain"))
            address = tmp_path / "cdm.duckdb", "Untidy plain"
            if request.param == "spark":
                server = request.getfixturevalue("spark")
                address = server.session, server.copy(*address)
            opened.append(od.connect(*address))
        else:
            style = {"sep": str(rng.choice([*",;\t"])), "encoding": "utf-8-sig", "index": False}
            style["date_format"] = str(
                rng.choice(["%d/%m/%Y", "%m/%d/%Y %H:%M", "%Y%m%d", "%d-%b-%Y"])
            )
            for name, rows in tables.items():
                for k in range(3):
                    part = tmp_path / f"{name.upper()}_{k}.csv{'.gz' * (k == 1)}"
                    rows[k::3].rename(columns=str.upper).to_csv(part, **style)
            opened.append(od.connect(tmp_path))
        return opened[-1]

    yield store
    opened[0].close()


@pytest.mark.parametrize("seed", range(4))
def test_population_and_history(stored_untidily, seed):
    rng = np.random.default_rng(seed)
    people, built = random_people(rng), s.People()
    for key, person in people.items():
        built.add(key, *person["records"], **{k: person[k] for k in ("observed", "born", "died")})
    cdm = stored_untidily(untidied(built.tables, rng), rng)
    study = s.study(
        exposures={arm: {"concepts": min(concepts)} for arm, concepts in ARMS.items()},
        indication={"concepts": s.ARTHRITIS},
        population={"prior_observation_days": 2, "min_age": 18},
        follow_up={"start_day": seed % 3, "horizon_days": 6},
    )
    users = {key: user for key, person in people.items() if (user := new_user(person))}

    population, person_id, _ = s.population_of(cdm, study)
    for arms in population.comparisons():
        days = [
            [u["index"] for u in users.values() if u["arm"] == a]
            for a in (arms.pair.target, "beta")
        ]
        expected = {
            key: (user["arm"] != "beta", fate(people[key], user, seed % 3))
            for key, user in users.items()
            if user["arm"] in (arms.pair.target, "beta")
            and max(map(min, days)) <= user["index"] <= min(map(max, days))
        }
        followed = population.followed(arms, "bleed")
        fates = np.select([~followed.at_risk, followed.event, followed.censored], [0, 1, 2], 3)
        codes = {None: 0, "event": 1, "censored": 2, "died": 3, "free": 3}
        found = zip(person_id[arms.rows], arms.treatment, fates, strict=True)
        assert set(found) == {(key, t, codes[end]) for key, (t, end) in expected.items()}
        assert len(expected) > 20

    cohort = s.arms_of(cdm, study)["alpha"]
    matrix, covariates = vars(od.build_covariates(cdm, cohort)).values()
    plain = covariates.analysis_id.isin([101, 301, 501]).to_numpy()
    for row, key in zip(matrix.toarray(), cohort.subject_id, strict=True):
        before = {c for c, day in people[key]["records"] if c and day <= users[key]["index"]}
        assert set(covariates.concept_id[plain & (row == 1)]) == before
