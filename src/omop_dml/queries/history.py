"""What a cohort's rows have on record, for their covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, Expression, add_days, days_between, integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries.purposes import described, purpose
from omop_dml.queries.records import domain_records, persons
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.covariates import Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES

NEVER = -(2**30)
_DATES = {"last_start": "start_date", "last_end": "end_date"}


class Scan(NamedTuple):
    """One pass over a table, which serves all its covariate analyses and all their windows."""

    source: str  # that is read, which may stand in for the ones that they name
    wanted: tuple[Wanted, ...]

    @property
    def forms(self) -> set[Form]:
        return {one.analysis.form for one in self.wanted}

    @property
    def end_days(self) -> list[int]:
        return sorted({one.end_day for one in self.wanted})


def last_day_column(wanted: Wanted) -> str:
    """The column of `history` that must reach this window's first day."""
    is_era = wanted.analysis.source.endswith("Era")
    return "last_end" if is_era and not wanted.analysis.starting else "last_start"


def history(layout: Layout, cohort: ClientTable, scan: Scan) -> Query:
    """Each cohort row's concepts up to the last end day and, for windows, the last day of each.

    With several end days, records are grouped by the first that they start by, as `end_day`.
    """
    days = sorted({last_day_column(one) for one in scan.wanted if one.start_day is not None})
    columns = ["end_date"] if "last_end" in days else []
    if Form.RANGE in scan.forms:
        columns += ["value", "range_low", "range_high"]
    if Form.VALUE_CONCEPT in scan.forms:
        columns.append("value_concept")
    found = domain_records(layout, scan.source, "concept", *columns).subquery()

    keys: list[Expression] = [found.c.concept]
    if Form.RANGE in scan.forms:
        value, low, high = found.c.value, found.c.range_low, found.c.range_high
        groups = (low.is_(None) | high.is_(None), 0), (value < low, 1), (value > high, 3)
        keys.append(
            sa.case(*((t, integer(k)) for t, k in groups), else_=integer(2)).label("range_group")
        )
    if Form.VALUE_CONCEPT in scan.forms:
        keys.append(sa.func.coalesce(found.c.value_concept, integer(0)).label("value_concept"))
    started = {
        day: found.c.start_date <= add_days(cohort.c.index_date, day) for day in scan.end_days
    }
    if len(started) > 1:
        keys.append(sa.case(*((t, integer(day)) for day, t in started.items())).label("end_day"))
    dates = {name: found.c[_DATES[name]] for name in days}
    latest = (
        sa.func.coalesce(
            sa.func.max(days_between(cohort.c.index_date, date)), integer(NEVER)
        ).label(name)
        for name, date in dates.items()
    )
    tests = [started[scan.end_days[-1]], found.c.concept != 0]
    starts = [one.start_day for one in scan.wanted if one.start_day is not None]
    if len(starts) == len(scan.wanted):  # no analysis looks further back
        earliest = add_days(cohort.c.index_date, min(starts))
        tests.append(sa.or_(*(date >= earliest for date in dates.values())))

    text = f"The covariates from {SOURCES[scan.source].name.upper()}."
    row, is_own = cohort.c.row_id, found.c.person_id == cohort.c.person_id
    if not layout.finds_by_person(SOURCES[scan.source].name):
        joined = sa.select(row, *keys, *latest).join_from(cohort, found, is_own)
        return described(joined.where(*tests).group_by(row, *keys), text)
    # Each person's few records are grouped on their own, which keeps the work in the cache.
    own = sa.select(*keys, *latest).where(is_own, *tests).group_by(*keys)
    each = own.correlate(cohort).lateral()
    return described(sa.select(row, *each.c).join_from(cohort, each, sa.true()), text)


@purpose("Age and sex, and race and ethnicity if they are covariates.")
def demographics(layout: Layout, cohort: ClientTable, wanted: Sequence[Wanted]) -> Query:
    names = {one.name.removeprefix("Demographics").lower() for one in wanted}
    kinds = ["gender", *(kind for kind in ("race", "ethnicity") if kind in names)]
    person = persons(layout, [f"{kind}_concept_id" for kind in kinds])
    return sa.select(cohort.c.row_id, *list(person.c)[1:]).join_from(
        cohort, person, person.c.person_id == cohort.c.person_id
    )
