import support as s
from support import ALPHA, BLEED, RASH

import omop_dml as od


def rows(cdm, **definition):
    cohort = od.build_cohort(cdm, od.CohortDefinition(**definition))
    return [(p, s.day_of(a), s.day_of(b)) for p, a, b in cohort.itertuples(index=False)]


def test_entry_exit_and_collapse(database):
    records = (ALPHA, -200), (ALPHA, 0, 10), (ALPHA, 10, 20), (ALPHA, 21, 30), (ALPHA, 90, 150)
    cdm, entry = database(s.People().add(1, *records, observed=[(-100, 100)])), {"concepts": ALPHA}
    while_on = {"days": 0, "anchor": "end"}
    assert rows(cdm, entry=entry) == [(1, 0, 100)]
    assert rows(cdm, entry=entry, exit=while_on) == [(1, 0, 20), (1, 21, 30), (1, 90, 100)]
    assert rows(cdm, entry=entry, exit=while_on, collapse_days=1) == [(1, 0, 30), (1, 90, 100)]
    assert rows(cdm, entry=entry, exit={"days": 3}, limit="last") == [(1, 90, 93)]
    assert rows(cdm, entry=entry, prior_observation_days=101, entry_limit="first") == [(1, 10, 100)]
    assert rows(cdm, entry=entry, post_observation_days=11, entry_limit="last") == [(1, 21, 100)]
    assert rows(cdm, entry=entry | {"first": True}) == []  # the first ever was not observed


def test_inclusion(database):
    people = s.People()
    people.add(1, (ALPHA, 0), (BLEED, -30), (BLEED, 0), born=1997)
    people.add(2, (ALPHA, 0), (BLEED, -31), (RASH, 5), born=1998)
    people.add(3, (ALPHA, 0), (BLEED, -1001), born=None)
    cdm = database(people)

    def who(**group):
        return [row[0] for row in rows(cdm, entry={"concepts": ALPHA}, inclusion=group)]

    recent, rash = {"concepts": BLEED, "window": {"start": -30, "end": 0}}, {"concepts": RASH}
    assert who(records=recent) == who(records=recent | {"at_least": 2}) == [1]
    assert who(records=recent | {"at_most": 0}) == [2, 3]
    assert who(records={"concepts": BLEED}) == [1, 2]
    assert who(records={"concepts": BLEED, "window": {"outside_observation": True}}) == [1, 2, 3]
    assert who(records=[recent, rash]) == []
    assert who(records=[recent, rash], at_least=1) == [1, 2]
    assert who(groups={"records": [recent, rash], "at_most": 0}) == [3]
    assert who(records={"concepts": BLEED, "having": {"records": rash}}) == [2]
    assert (who(min_age=18), who(max_age=17), who()) == ([1], [2], [1, 2, 3])
