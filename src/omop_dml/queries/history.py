"""What a cohort's rows have on record, for their covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from omop_dml.cdm.constructs import ClientTable, Expression, add_days, days_between, integer
from omop_dml.cdm.layout import Layout
from omop_dml.queries import amounts, last_value, stays
from omop_dml.queries.purposes import described, purpose
from omop_dml.queries.records import domain_records, observation_periods, persons
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.covariates import LAST_YEAR, Wanted
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES

NEVER = -(2**30)
# A study can do without the covariates that the preset `detailed` makes of these.
DETAIL_COLUMNS = {
    "person": ("race_concept_id", "ethnicity_concept_id"),
    "measurement": (
        "value_as_number",
        "unit_concept_id",
        "operator_concept_id",
        "value_as_concept_id",
    ),
    "observation": ("value_as_number", "unit_concept_id", "value_as_concept_id"),
}
LAST_INPATIENT = "last_inpatient"
_DATES = {"last_start": "start_date", "last_end": "end_date", LAST_INPATIENT: "inpatient_date"}
_COUNTS = (Form.COUNT, Form.CONCEPT_COUNT)
AMOUNTS = (*_COUNTS, Form.NUMBER)  # whose windows need more than a concept's last day
_OF_VALUES = (Form.RANGE, Form.VALUE_CONCEPT, Form.NUMBER)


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
    if wanted.analysis.form is Form.INPATIENT:
        return LAST_INPATIENT
    is_era = wanted.analysis.source.endswith("Era")
    return "last_end" if is_era and not wanted.analysis.starting else "last_start"


def history(layout: Layout, cohort: ClientTable, scan: Scan) -> Query:
    """Each cohort row's concepts up to the last end day and, for windows, the last day of each.

    With several end days, records are grouped by the first that they start by, as `end_day`.
    """
    dated = (one for one in scan.wanted if one.has_days or one.analysis.form is Form.INPATIENT)
    days = sorted({last_day_column(one) for one in dated if one.analysis.form not in _COUNTS})
    counted = sorted({one.start_day or 0 for one in scan.wanted if one.analysis.form in _COUNTS})
    is_stay = scan.source == "Visit" and Form.TIMELINE in scan.forms
    columns = ["end_date"] if "last_end" in days or is_stay or counted else []
    source, has_values = SOURCES[scan.source], Form.LAST_VALUE in scan.forms
    # Days are counted within the keys, so these must not depend on what else the scan serves.
    by_range = Form.RANGE in scan.forms or (has_values and source.has("range_low"))
    if by_range:
        columns += ["value", "range_low", "range_high"]
    if has_values:
        columns += filter(source.has, ["value", "unit", "operator"])
    if Form.VALUE_CONCEPT in scan.forms:
        columns.append("value_concept")
    if Form.NUMBER in scan.forms:
        columns += ["value", "unit"]
    needs_values = any(one.analysis.form in _OF_VALUES and not one.is_detail for one in scan.wanted)
    if not (needs_values or counted or LAST_INPATIENT in days):
        layout = layout.tolerating([*DETAIL_COLUMNS["measurement"], "range_low", "range_high"])
        layout = layout.tolerating(["visit_end_date"])
    found = domain_records(layout, scan.source, "concept", *dict.fromkeys(columns)).subquery()
    tables = [source.name]
    if LAST_INPATIENT in days:
        found = stays.with_inpatient_date(layout, found)
        tables.append(stays.VISITS)

    keys: list[Expression] = [found.c.concept]
    if by_range:
        value, low, high = found.c.value, found.c.range_low, found.c.range_high
        groups = (low.is_(None) | high.is_(None), 0), (value < low, 1), (value > high, 3)
        keys.append(
            sa.case(*((t, integer(k)) for t, k in groups), else_=integer(2)).label("range_group")
        )
    if Form.VALUE_CONCEPT in scan.forms:
        keys.append(sa.func.coalesce(found.c.value_concept, integer(0)).label("value_concept"))
    if has_values or Form.NUMBER in scan.forms:
        keys.append(sa.func.coalesce(found.c.unit, integer(0)).label("unit"))
    started = {k: found.c.start_date <= add_days(cohort.c.index_date, k) for k in scan.end_days}
    if len(started) > 1:
        keys.append(sa.case(*((t, integer(k)) for k, t in started.items())).label("end_day"))
    dates: dict[str, Expression] = {name: found.c[_DATES[name]] for name in days}
    day = days_between(cohort.c.index_date, found.c.start_date)
    if is_stay:  # one that goes on counts as of the index day. How long it will is not read
        goes_on = (found.c.end_date >= cohort.c.index_date) & (day >= integer(LAST_YEAR))
        dates["last_start"] = sa.case((goes_on, cohort.c.index_date), else_=found.c.start_date)
    latest = [_last(days_between(cohort.c.index_date, date), name) for name, date in dates.items()]
    if Form.TIMELINE in scan.forms:
        in_last_year = day.between(integer(LAST_YEAR), integer(-1))
        latest.append(_last(sa.case((day < integer(0), day)), "last_before"))
        latest.append(sa.func.count(day.distinct()).filter(in_last_year).label("days_last_year"))
    if has_values:
        packed = last_value.packed(day, found.c.value, found.c.get("operator"))
        latest.append(_last(packed, "last_value", last_value.NO_VALUE))
    if Form.NUMBER in scan.forms:
        packed = amounts.packed(day, found.c.value, found.c.unit)
        latest.append(_last(packed, "last_number", last_value.NO_VALUE))
    latest += [amounts.count_from(k, cohort.c.index_date, found.c.end_date) for k in counted]
    tests = [started[scan.end_days[-1]], found.c.concept != 0]
    starts = [one.start_day for one in scan.wanted if one.start_day is not None]
    if len(starts) == len(scan.wanted):  # no analysis looks further back
        earliest = add_days(cohort.c.index_date, min(starts))
        # The plain start lets old conditions go before they are joined to the stays.
        reaching = [found.c.start_date if k == LAST_INPATIENT else x for k, x in dates.items()]
        reaching += [found.c.end_date] if counted else []
        tests.append(sa.or_(*(date >= earliest for date in reaching)))

    text = f"The covariates from {source.name.upper()}."
    row, is_own = cohort.c.row_id, found.c.person_id == cohort.c.person_id
    if not all(map(layout.finds_by_person, tables)):
        joined = sa.select(row, *keys, *latest).join_from(cohort, found, is_own)
        return described(joined.where(*tests).group_by(row, *keys), text)
    # Each person's few records are grouped on their own, which keeps the work in the cache.
    own = sa.select(*keys, *latest).where(is_own, *tests).group_by(*keys)
    each = own.correlate(cohort).lateral()
    return described(sa.select(row, *each.c).join_from(cohort, each, sa.true()), text)


def _last(values: Expression, name: str, if_none: int = NEVER) -> Expression:
    return sa.func.coalesce(sa.func.max(values), integer(if_none)).label(name)


@purpose("Age and sex and, if they are covariates, race, ethnicity and the length of history.")
def demographics(layout: Layout, cohort: ClientTable, wanted: Sequence[Wanted]) -> Query:
    names = {one.name.removeprefix("Demographics").lower() for one in wanted}
    kinds = ["gender", *(kind for kind in ("race", "ethnicity") if kind in names)]
    if all(one.is_detail for one in wanted if one.name.endswith(("Race", "Ethnicity"))):
        layout = layout.tolerating(DETAIL_COLUMNS["person"])
    person = persons(layout, [f"{kind}_concept_id" for kind in kinds])
    query = sa.select(cohort.c.row_id, *list(person.c)[1:]).join_from(
        cohort, person, person.c.person_id == cohort.c.person_id
    )
    if "history" not in names:
        return query
    period = observation_periods(layout)
    since = sa.func.min(period.c.start_date).label("start_date")
    first = sa.select(period.c.person_id, since).group_by(period.c.person_id).subquery()
    days = days_between(first.c.start_date, cohort.c.index_date).label("days_of_history")
    return query.add_columns(days).outerjoin(first, first.c.person_id == cohort.c.person_id)


@purpose("The days from the start of the observation period that holds the index.")
def days_observed(layout: Layout, cohort: ClientTable) -> Query:
    """Of periods that overlap, the earliest counts."""
    period, index_date = observation_periods(layout), cohort.c.index_date
    days = sa.func.max(days_between(period.c.start_date, index_date)).label("days_observed")
    return (
        sa.select(cohort.c.row_id, days)
        .join_from(cohort, period, period.c.person_id == cohort.c.person_id)
        .where(index_date.between(period.c.start_date, period.c.end_date))
        .group_by(cohort.c.row_id)
    )
