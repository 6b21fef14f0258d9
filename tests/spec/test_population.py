import pytest
import support as s
from support import ALPHA, ARTHRITIS, BETA, BLEED, GAMMA, People

import omop_dml as od


def test_each_rule_is_an_attrition_row(database):
    indicated, people = (ARTHRITIS, -5), People()
    people.add(1, (s.ALPHA_TABLET, 0), (s.SEVERE_ARTHRITIS, 0), observed=[(-365, 1)], born=1997)
    people.add(2, (GAMMA, -2000), (ALPHA, 0), indicated)
    people.add(3, (GAMMA, 0), (ALPHA, 0), indicated)
    people.add(4, (ALPHA, 0), indicated, observed=[(-364, 900)])
    people.add(5, (ALPHA, 0), (ARTHRITIS, 1))
    people.add(6, (ALPHA, 0), indicated, born=1998)
    people.add(7, (ALPHA, 0), indicated, born=1934)
    people.add(8, (ALPHA, -100), (ARTHRITIS, -100))
    people.add(9, (ALPHA, 100), indicated)
    people.add(10, (ALPHA, 1), indicated)
    people.add(11, (ALPHA, 0), indicated, (s.GASTRIC_BLEED, -3000))
    people.add(12, (ALPHA, 0), indicated, died=[0])
    people.add(20, (BETA, 0), indicated)
    study = s.study(
        exposures={
            n: {"concepts": c} for n, c in {"alpha": ALPHA, "beta": BETA, "gamma": GAMMA}.items()
        },
        indication={"concepts": ARTHRITIS},
        population={
            "min_age": 18,
            "max_age": 80,
            "first_index_date": "2015-06-15",
            "last_index_date": "2015-06-16",
        },
    )
    attrition = od.check_study(database(people), study).attrition.query("target == 'alpha'")
    assert attrition.description.tolist() == [
        "Has a record of the exposure",
        "No earlier record of any study exposure",
        "No other study exposure on the index day",
        "Observed on the index day and for 365 days before",
        "Indication on or before the index day",
        "Aged 18 or more",
        "Aged 80 or less",
        "Index on or after 2015-06-15",
        "Index on or before 2015-06-16",
        "Index in the period common to both arms",
        "No record of the outcome before day 1",
        "Observed and alive on day 1",
    ]
    assert attrition.target_subjects.tolist() == list(range(12, 0, -1))
    assert set(attrition.comparator_subjects) == {1}


def test_how_follow_up_ends(database):
    cases = {  # records, last day observed, death: event, censored, last day of follow-up
        "event on the first day": ([1], 900, [], (1, 0, 1)),
        "event on the horizon": ([365], 900, [], (1, 0, 365)),
        "event after the horizon": ([366], 900, [], (0, 0, 365)),
        "observed just to the horizon": ([], 365, [], (0, 0, 365)),
        "leaves the day before": ([], 364, [], (0, 1, 364)),
        "event on the last day observed": ([50], 50, [], (1, 0, 50)),
        "event in a later observation period": ([300], 50, [], (0, 1, 50)),
        "dies, which ends observation": ([], 50, [50], (0, 0, 50)),
        "dies within the grace": ([], 50, [140], (0, 0, 140)),
        "dies after leaving": ([], 50, [141], (0, 1, 50)),
        "event on the day of death": ([50], 900, [50], (1, 0, 50)),
        "record after the first of two deaths": ([70], 900, [80, 50], (0, 0, 50)),
    }
    people = People()
    for person, (bleeds, last, died, _) in enumerate(cases.values()):
        periods = [(-400, last), (last + 100, last + 2000)]
        people.add(
            person, (ALPHA, 0), *((BLEED, day) for day in bleeds), observed=periods, died=died
        )
    population, *_ = s.population_of(database(people), s.study())
    followed = population.followed(*population.comparisons(), "bleed")
    found = zip(followed.event, followed.censored, followed.day, strict=True)
    assert dict(zip(cases, found, strict=True)) == {name: case[-1] for name, case in cases.items()}


@pytest.mark.parametrize(
    ("periods", "last_day"),
    [
        ([(-400, -10), (-10, 30), (20, 60)], 60),  # overlapping periods are one
        ([(-400, 60), (-400, 60), (-5, 5)], 60),
        ([(-400, -11), (-10, 60)], None),  # but not those that only touch
        ([(-400, -1)], None),
        ([(-400, s.day_of("9999-12-31"))], 365),
    ],
)
def test_observation_periods(database, periods, last_day):
    cdm = database(People().add(1, (ALPHA, 0), observed=periods))
    ends = s.arms_of(cdm, s.study())["alpha"].cohort_end_date
    assert list(map(s.day_of, ends)) == ([last_day] if last_day else [])
