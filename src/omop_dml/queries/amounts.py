"""What a scan adds for the covariates that are amounts: counts of visits, and measured numbers.

A scan gives only integers. So a number is packed with its day into one, whose maximum is the lowest
number of the last day. Unlike `last_value`, which keeps a rank, this keeps the number to nine
digits, which is more than the matrix holds.
"""

import math

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, add_days, integer

_SMALLEST, _LARGEST = 1e-30, 1e30  # the second also keeps out NaN, which sorts above every number
_PER_LOG = 2**31
_PLACES = 2**40  # for numbers of either sign; that leaves room for the days between any two dates


def count_column(start_day: int) -> str:
    return f"count_from_{start_day}".replace("-", "minus_")


def count_from(start_day: int, index_date: Expression, end_date: Expression) -> Expression:
    """The records that last until that day. One without an end does not."""
    lasts = end_date >= add_days(index_date, start_day)
    return sa.func.count().filter(lasts).label(count_column(start_day))


def packed(day: Expression, value: Expression, unit: Expression) -> Expression:
    """Never 0. NULL without a number, and without a unit, though a unit of 0 will do."""
    number = sa.cast(value, sa.Double)
    size = sa.func.greatest(sa.func.abs(number), _double(_SMALLEST))
    steps = (sa.func.ln(size) - _double(math.log(_SMALLEST))) * _double(_PER_LOG)
    order = sa.cast(sa.func.sign(number) * sa.func.round(steps), sa.BigInteger)
    whole = sa.cast(day, sa.BigInteger) * integer(_PLACES) + integer(_PLACES // 2) - order
    return sa.case((unit.is_not(None) & (sa.func.abs(number) < _double(_LARGEST)), whole))


def _double(number: float) -> Expression:
    return sa.cast(sa.literal_column(repr(number)), sa.Double)


def packed_day(integers: np.ndarray) -> np.ndarray:
    return integers // _PLACES


def packed_number(integers: np.ndarray) -> np.ndarray:
    order = _PLACES // 2 - integers % _PLACES
    return np.sign(order) * _SMALLEST * np.exp(np.abs(order) / _PER_LOG)
