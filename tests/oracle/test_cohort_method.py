"""A specification's persons, days and events, against plain loops over untidy cohorts."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import specifications as sp
import support as s

import omop_dml as od
from omop_dml.extract.study import CohortReader
from omop_dml.extract.study_population import attrition, populations

IN_BOTH = ["keep all", "keep first", "remove all"]
ANCHORS = ["cohort start", "cohort end"]
NESTING, OTHER = 4, 5


class Row(NamedTuple):
    person: int
    start: int
    cohort: int
    end: int


def world(seed, n=150):
    """Repeated entries, ties between the arms, gaps in observation, and deaths within it."""
    rng, people, rows, periods, facts = np.random.default_rng(seed), s.People(), [], {}, {}
    for k in range(n):
        cut = int(rng.integers(-5, 15)) * 20
        periods[k] = (
            [(-600, cut), (cut + 60, 900)] if rng.random() < 0.3 else [(cut - 400, cut + 400)]
        )
        facts[k] = int(rng.integers(1950, 1960)), int(rng.choice([8507, 8532]))
        rashes = [(s.RASH, int(day)) for day in rng.integers(-30, 30, rng.poisson(0.7)) * 20]
        died = [int(rng.integers(0, 300))] * (rng.random() < 0.2)
        people.add(k, *rashes, observed=periods[k], born=facts[k][0], gender=facts[k][1], died=died)
        rows += [Row(k, day, sp.CONTROL, day) for _, day in sorted(rashes)[:1]]
        for cohort in sp.TARGET, sp.COMPARATOR, sp.OUTCOME, NESTING, OTHER:
            starts = sorted(rng.choice(np.arange(-10, 20) * 20, rng.poisson(1), replace=False))
            for start, following in zip(starts, [*starts[1:], 9999], strict=False):
                end = min(start + int(rng.choice([0, 1, 20, 200])), following - 1)
                rows.append(Row(k, int(start), cohort, int(end)))
    values = (
        f"({r.cohort}, {r.person}, DATE '{s.DAY_0 + r.start}', DATE '{s.DAY_0 + r.end}')"
        for r in rows
        if r.cohort != sp.CONTROL
    )
    columns = "cohort_definition_id, subject_id, cohort_start_date, cohort_end_date"
    table = f"CREATE TABLE cohort AS SELECT * FROM (VALUES {', '.join(values)}) t({columns})"
    return (people, table), sorted(rows), periods, facts


def by_person(rows):
    found = defaultdict(list)
    for row in rows:
        found[row.person].append(row)
    return found.values()


def first_entries(rows):
    return [
        r
        for r in rows
        if r == next(o for o in rows if (o.person, o.cohort) == (r.person, r.cohort))
    ]


def in_one_arm(rows, rule, drops_ties_first=False):
    kept = []
    for own in by_person(rows):
        untied = [row for row in own if sum(o.start == row.start for o in own) == 1]
        if rule == "keep all" or (rule == "remove all" and len({r.cohort for r in own}) == 1):
            kept += own
        elif rule != "remove all" and untied and (drops_ties_first or untied[0] == own[0]):
            first = untied[0]
            other = next((o.start for o in own if o.cohort != first.cohort), np.inf)
            is_cut = "truncate" in rule and other < first.end
            kept.append(first._replace(end=other - 1) if is_cut else first)
    return kept


def in_common(rows, judged):
    starts = [[r.start for r in judged if r.cohort == k] for k in (sp.TARGET, sp.COMPARATOR)]
    return [r for r in rows if max(map(min, starts)) <= r.start <= min(map(max, starts))]


def plain(version, loading, studied, outcome, every, periods, facts):
    """Each arm's persons, events and days."""

    def period(row):
        return next((p for p in periods[row.person] if p[0] <= row.start <= p[1]), None)

    whole = [row for row in every if row.cohort in (sp.TARGET, sp.COMPARATOR)]
    rows = in_one_arm(whole, loading["removeDuplicateSubjects"])
    rows = first_entries(rows) if loading["firstExposureOnly"] else rows
    rows = in_common(rows, whole) if loading["restrictToCommonPeriod"] else rows
    last = s.day_of(pd.Timestamp(loading["studyEndDate"] or "2200"))
    rows = [r for r in rows if period(r) and r.start - period(r)[0] >= loading["washoutPeriod"]]
    rows = [r._replace(end=min(r.end, last)) for r in rows if r.start <= last]
    if version == 5:
        rows = first_entries(rows) if studied["firstExposureOnly"] else rows
        rows = in_common(rows, rows) if studied["restrictToCommonPeriod"] else rows
        rows = in_one_arm(rows, studied["removeDuplicateSubjects"], drops_ties_first=True)
    else:
        spans = [row for row in every if row.cohort == NESTING]
        if loading["nestingCohortId"]:
            rows = [
                r
                for r in rows
                if any(o.person == r.person and o.start <= r.start <= o.end for o in spans)
            ]
        rows = [
            r for r in rows if facts[r.person][1] in (loading["genderConceptIds"] or [8507, 8532])
        ]
        born = {k: s.day_of(f"{year}-01-01") for k, (year, _) in facts.items()}
        rows = [r for r in rows if (r.start - born[r.person]) / 365.25 < loading["maxAge"] + 1]
    windows = []
    for row in rows:
        anchors = dict(zip(ANCHORS, (row.start, row.end), strict=True))
        start = anchors[studied["startAnchor"]] + studied["riskWindowStart"]
        end = anchors[studied["endAnchor"]] + studied["riskWindowEnd"]
        end = min(end, period(row)[1], last, start + studied["maxDaysAtRisk"])
        days = [o.start for o in every if (o.person, o.cohort) == (row.person, outcome)]
        days = [day for day in days if day >= period(row)[0]]
        had_it = any(row.start - studied["priorOutcomeLookback"] < day < start for day in days)
        if not (had_it and studied["removeSubjectsWithPriorOutcome"]):
            windows.append([row, start, end, days])
    windows.sort(key=lambda one: (one[0].person, one[1]))
    is_any_cut = False
    for one, following in pairwise(windows):
        if (
            studied["censorAtNewRiskWindow"]
            and one[0].person == following[0].person
            and one[2] >= following[1]
        ):
            one[2], is_any_cut = following[1] - 1, True
    least = studied["minDaysAtRisk"]
    found = {k: [set(), 0, 0] for k in (sp.TARGET, sp.COMPARATOR)}
    for row, start, end, days in windows:
        if (least and end - start + (version == 6) < least) or (is_any_cut and end < start):
            continue
        event = min((day for day in days if start <= day <= end), default=None)
        found[row.cohort][0].add(row.person)
        found[row.cohort][1] += event is not None
        found[row.cohort][2] += max((end if event is None else event) - start + 1, 0)
    return [[len(persons), events, days] for persons, events, days in found.values()]


def settings(rng, version, nesting):
    def one(*choices):
        return choices[rng.integers(len(choices))]

    def rules(*further):
        flags = {key: one(False, True) for key in ("firstExposureOnly", "restrictToCommonPeriod")}
        return flags | {"removeDuplicateSubjects": one("keep all", *IN_BOTH, *further)}

    loading = rules(*["keep first, truncate to second"] * (2 if version == 6 else 0))
    end_date = str(s.DAY_0 + 260).replace("-", "")
    loading |= {"washoutPeriod": one(0, 300), "studyEndDate": one("", end_date)}
    studied = {"startAnchor": one(ANCHORS[0], *ANCHORS), "endAnchor": one(*ANCHORS)}
    studied |= {"riskWindowStart": one(0, 1, 20), "riskWindowEnd": one(20, 40, 365, 99999)}
    studied |= {"minDaysAtRisk": one(0, 1, 20), "maxDaysAtRisk": one(99999, 60)}
    studied |= {
        "priorOutcomeLookback": one(0, 100, 99999),
        "censorAtNewRiskWindow": one(False, True),
    }
    studied["removeSubjectsWithPriorOutcome"] = one(True, True, False)
    if version == 5:
        return loading, studied | rules()
    age = int(str(s.DAY_0)[:4]) - 1952
    further = {"nestingCohortId": nesting, "genderConceptIds": one(None, [8532]), "maxAge": age}
    return loading | further, studied


@pytest.mark.parametrize(("version", "nesting"), [(5, None), (6, None), (6, NESTING)])
def test_populations(database, tmp_path, version, nesting):
    tables, *truth = world(version)
    rng = np.random.default_rng(version)
    drawn = [settings(rng, version, nesting) for _ in range(10 if nesting else 40)]
    analyses = (sp.analysis(k, version, *one) for k, one in enumerate(drawn))
    study = sp.load(sp.specification(*analyses, version=version), tmp_path, cohort_table="cohort")
    cohorts, n_events = CohortReader(database(*tables), study).cohorts, 0
    for (_, population), given in zip(populations(cohorts), drawn, strict=True):
        [arms] = population.comparisons()
        for name, outcome in study.all_outcomes.items():
            own = population.followed(arms, name)
            days = own.at_risk * (own.day - own.window.start_day + 1)
            found = np.array(
                [attrition(arms, own)[-1][1:], arms.count(own.event), arms.count(days)]
            )
            assert found.T.tolist() == plain(version, *given, outcome.id, *truth), given
            n_events += own.event.sum()
    assert n_events > len(drawn)


def test_subsets(database, tmp_path):
    tables, every, periods, facts = world(0, 300)
    own = [row for row in every if row.cohort == sp.TARGET]

    def is_observed(row):
        return any(a <= row.start - 200 and row.start + 100 <= b for a, b in periods[row.person])

    def meets(row, cohort, test):
        return any(test(o) for o in every if (o.person, o.cohort) == (row.person, cohort))

    def limit(kind, **more):
        days = {"priorTime": 200, "followUpTime": 100}
        return [{"subsetType": "LimitSubsetOperator", "limitTo": kind} | days | more]

    def window(start, end, anchor="cohortStart", **more):
        return {"startDay": start, "endDay": end, "targetAnchor": anchor} | more

    def of_cohorts(needs, negate, **windows):
        kind = {"subsetType": "CohortSubsetOperator", "cohortIds": [NESTING, OTHER]}
        return [kind | {"cohortCombinationOperator": needs, "negate": negate} | windows]

    year = int(str(s.DAY_0)[:4])
    observed, ages = list(filter(is_observed, own)), (year - 1957, year - 1952)
    demographic = {"subsetType": "DemographicSubsetOperator", "ageMin": ages[0], "ageMax": ages[1]}
    older = {"startWindow": window(-200, 0), "endWindow": window(0, 99999, "cohortEnd")}
    newer = [window(-100, 100, subsetAnchor="cohortEnd"), window(-20, 0, negate=True)]
    cases = [
        (limit("firstEver"), [r[0] for r in by_person(own) if is_observed(r[0])]),
        (limit("lastEver"), [r[-1] for r in by_person(own) if is_observed(r[-1])]),
        (
            limit("earliestRemaining", minimumCohortDuration=20),
            [r[0] for r in by_person(observed) if r[0].end - r[0].start >= 20],
        ),
        (
            limit("latestRemaining", calendarEndDate=str(s.DAY_0)),
            [r[-1] for r in by_person(observed) if r[-1].start <= 0],
        ),
        (limit(""), observed),
        (limit("ALL"), observed),
        (
            [demographic | {"gender": 8532}],
            [
                r
                for r in own
                if facts[r.person][1] == 8532
                and ages[0] <= int(str(s.DAY_0 + r.start)[:4]) - facts[r.person][0] <= ages[1]
            ],
        ),
        (
            of_cohorts("any", False, **older),
            [
                r
                for r in own
                if any(
                    meets(r, k, lambda o, r=r: -200 <= o.start - r.start <= 0 and o.end >= r.end)
                    for k in (NESTING, OTHER)
                )
            ],
        ),
        (
            of_cohorts("all", True, windows=newer),
            [
                r
                for r in own
                if not all(
                    meets(
                        r,
                        k,
                        lambda o, r=r: (
                            abs(o.end - r.start) <= 100 and not -20 <= o.start - r.start <= 0
                        ),
                    )
                    for k in (NESTING, OTHER)
                )
            ],
        ),
    ]
    subsets = [(1000 + k, sp.TARGET, operators) for k, (operators, _) in enumerate(cases)]
    content = sp.specification(pairs=[sp.pair(target=k) for k, *_ in subsets], subsets=subsets)
    defined = content["sharedResources"][0]["cohortDefinitions"]
    defined += [defined[0] | {"cohortId": k, "cohortName": str(k)} for k in (NESTING, OTHER)]
    given = sp.load(content, tmp_path).model_dump(exclude_defaults=True)

    def stored(number, **further):
        return {"cohort_table": {"table": "cohort", "id": number}} | further

    for name, exposure in given["exposures"].items():  # the definitions give way to the table
        for subset in exposure.get("subsets", ()):
            subset |= {"cohorts": [stored(NESTING), stored(OTHER)]} if "cohorts" in subset else {}
        whole = sp.TARGET if "subsets" in exposure else sp.COMPARATOR
        given["exposures"][name] = stored(whole, subsets=exposure.get("subsets", ()))
    built = CohortReader(database(*tables), od.Study(**given)).concepts.built
    found = [one.rows for place, one in built.items() if "part" in place.label]
    for rows, (operators, wanted) in zip(found, cases, strict=True):
        days = map(s.day_of, rows.cohort_start_date)
        assert list(zip(rows.subject_id, days, strict=True)) == [r[:2] for r in wanted], operators
        assert 0 < len(wanted) < len(own)
