"""Dates and numbers as a country or a spreadsheet writes them.

DuckDB would guess from the first rows whether 03/04/2020 is in March. Here that is settled by a
value that can be read only one way, or else it is left for `Layout` to refuse.
"""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from omop_dml.cdm.tables import column_type

_TWO_WAY_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
# Each habit, and a value that only it can have written.
_OF_DATES = {
    "day first": r"^(1[3-9]|[23]\d)[-/.]\d\d?[-/.]\d{4}\b",
    "month first": r"^\d\d?[-/.](1[3-9]|[23]\d)[-/.]\d{4}\b",
}
_OF_NUMBERS = {
    "decimal comma": r"^[-+]?([\d.]*,(\d\d?|\d{4,})|(0|\d{4,}|[\d.]*\.\d{3}),\d{3})$",
    "decimal point": r"^[-+]?([\d,]*\.(\d\d?|\d{4,})|(0|\d{4,}|[\d,]*,\d{3})\.\d{3})$",
}
_NAMED_MONTH = r"(?:\d\d?[- ]?[A-Za-z]{3,9}[- ]?|[A-Za-z]{3,9} \d\d?, )\d{4}\b"
_TWELVE_HOURS = ["%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"]
_NAMED_MONTHS = ["%d-%b-%Y", "%d %b %Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]


def habit_tests(table: str, columns: Sequence[str], sample: str, separator: str) -> dict[str, str]:
    """For each habit that the table's start suggests, SQL that is true of a row that shows it."""
    asked: list[tuple[dict[str, str], tuple[type, ...]]] = []
    if re.search(r"(?<![\w./-])" + _TWO_WAY_DATE[1:], sample):
        asked.append((_OF_DATES, (sa.Date, sa.DateTime)))
    if separator != "," or re.search(r'"[-+\d.]+,[\d.,]+"', sample):
        asked.append((_OF_NUMBERS, (sa.Double,)))
    return {
        habit: " OR ".join(f"regexp_matches(\"{name}\", '{sign}')" for name in own)
        for habits, kinds in asked
        if (own := [name for name in columns if isinstance(column_type(name, table), kinds)])
        for habit, sign in habits.items()
    }


def standard_date(value: str, sample: str, own: set[str], others: set[str]) -> str:
    """`own` are the habits of its table, and `others` those of the tables written like it."""
    if len(order := own & _OF_DATES.keys() or others & _OF_DATES.keys()) == 1:
        parts = r"\3-\2-\1" if order == {"day first"} else r"\3-\1-\2"
        value = f"regexp_replace({value}, '{_TWO_WAY_DATE}', '{parts}')"
    if re.search(_NAMED_MONTH, sample):
        day = f"try_strptime(regexp_extract({value}, '^{_NAMED_MONTH}'), {_NAMED_MONTHS})"
        time = f"regexp_replace({value}, '^{_NAMED_MONTH}[ :]?', ' ')"
        value = f"coalesce(rtrim(strftime({day}, '%Y-%m-%d') || {time}), {value})"
    if re.search(r"\d [AP]M\b", sample):
        value = f"coalesce(CAST(try_strptime({value}, {_TWELVE_HOURS}) AS TEXT), {value})"
    return value


def standard_number(value: str, own: set[str], others: set[str]) -> str:
    mark = own & _OF_NUMBERS.keys() or others & _OF_NUMBERS.keys()
    if mark == {"decimal comma"}:
        is_grouped = rf"regexp_matches({value}, '^[-+]?[1-9]\d?\d?(\.\d{{3}})+(,\d*)?$')"
        grouped = f"replace({value}, '.', '')" if own >= mark else f"{value} || ' (in thousands?)'"
        return f"replace(CASE WHEN {is_grouped} THEN {grouped} ELSE {value} END, ',', '.')"
    if mark == {"decimal point"}:
        is_grouped = rf"regexp_matches({value}, '^[-+]?\d{{1,3}}(,\d{{3}})+(\.\d*)?$')"
        return f"CASE WHEN {is_grouped} THEN replace({value}, ',', '') ELSE {value} END"
    return value
