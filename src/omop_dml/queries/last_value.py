"""A record's day, value and operator as one integer, whose maximum is the last value.

Every engine has `max`, and so one grouped scan finds it. Only a value's rank is wanted, so it is
kept on a logarithmic scale, to seven digits.
"""

from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from omop_dml.cdm.constructs import Expression, integer

NO_VALUE = -(2**62)
# By concept: <, <=, >= and >. Each has its place in the order of two records of one value.
BELOW, AT_MOST, EXACTLY, AT_LEAST, ABOVE = range(5)
OPERATORS = {4171756: BELOW, 4171754: AT_MOST, 4171755: AT_LEAST, 4172704: ABOVE}
_OPERATOR_PLACES, _VALUE_PLACES = 2**3, 2**32
_LARGEST = 1e30  # this also keeps out NaN, which the engines put above every number
_PER_UNIT, _PER_LOG = 1e6, 1e7


class LastValues(NamedTuple):
    day: np.ndarray
    order: np.ndarray  # rises with the value
    operator: np.ndarray


def packed(day: Expression, value: Expression, operator: Expression | None) -> Expression:
    """NULL for a record without a number."""

    def double(number: float) -> Expression:
        return sa.cast(sa.literal_column(repr(number)), sa.Double)

    def big(number: Expression) -> Expression:
        return sa.cast(number, sa.BigInteger)

    number = sa.cast(value, sa.Double)
    size = sa.func.ln(integer(1) + sa.func.abs(number) * double(_PER_UNIT)) * double(_PER_LOG)
    order = big(sa.func.sign(number) * sa.func.floor(size)) + integer(_VALUE_PLACES // 2)
    place = integer(EXACTLY)
    if operator is not None:
        places = ((operator == integer(k), integer(v)) for k, v in OPERATORS.items())
        place = sa.case(*places, else_=place)
    whole = (big(day) * integer(_VALUE_PLACES) + order) * integer(_OPERATOR_PLACES) + place
    return sa.case((sa.func.abs(number) < double(_LARGEST), whole))


def steps_of(factor: float) -> float:
    """By how much the order of a value rises if it is multiplied by that."""
    return float(np.log(factor) * _PER_LOG)


def unpacked(integers: np.ndarray) -> LastValues:
    rest, operator = np.divmod(integers, _OPERATOR_PLACES)
    return LastValues(*np.divmod(rest, _VALUE_PLACES), operator)
