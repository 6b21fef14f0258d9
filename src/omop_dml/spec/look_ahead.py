"""How far past its index day a cohort looks, to decide who enters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from omop_dml.spec.cohort import CohortDefinition, Count, Group, Records, Window
from omop_dml.spec.phenotypes import Phenotype
from omop_dml.spec.sources import SOURCES

# Of a span such as an era or a visit, these are known only once it is over. A prescription's end
# is known when it is written.
_KNOWN_AT_END = ("length", "end_date", "age_at_end", "count", "gap_days")
_KNOWN_AT_START = ("Drug", "Device")


class LookAhead(NamedTuple):
    days: float  # the last day whose events can decide it; infinite if there is no such day
    cause: str


def of_phenotype(wanted: Phenotype) -> LookAhead:
    """With its subsets. What another cohort's own rules look at is not followed."""
    found = [look_ahead(wanted.cohort) if wanted.cohort else LookAhead(0, "")]
    for subset in wanted.subsets:
        days = [subset.post_observation_days - 1, subset.min_days - 1.0]
        if "last" in (subset.pick, subset.keep) or subset.max_days is not None:
            days.append(math.inf)
        if subset.cohorts:
            starts = (w for w in subset.windows if w.anchor == w.of == "start" and not w.negate)
            days.append(min((w.end for w in starts if w.end is not None), default=math.inf))
        found.append(LookAhead(max(days), "a subset"))
    return max(found, key=lambda one: one.days)


def look_ahead(cohort: CohortDefinition) -> LookAhead:
    """The furthest. To be observed on a day, a person need only have outlived the one before."""
    found = [LookAhead(cohort.post_observation_days - 1, "post_observation_days")]
    found += [LookAhead(_of_records(entry), "an entry event's own rules") for entry in cohort.entry]
    found += [
        LookAhead(_of_group(rule), f"the rule {rule.name!r}" if rule.name else "an inclusion rule")
        for rule in (cohort.qualifying, *cohort.inclusion)
        if rule
    ]
    limits = [k for k in (cohort.entry_limit, cohort.qualifying_limit, cohort.limit) if k != "all"]
    is_single = len(cohort.entry) == 1 and cohort.entry[0].first
    if limits[:1] == ["last"] and not is_single:
        found.append(LookAhead(math.inf, "its limit to each person's last event"))
    return max(found, key=lambda one: one.days)


def _of_records(records: Records) -> float:
    """From a record's own start."""
    days = [0, _of_group(records.having) if records.having else 0]
    if records.adjust and records.adjust.start_from == "start":
        days.append(-records.adjust.start_days)
    if any(SOURCES[name].end and name not in _KNOWN_AT_START for name in records.domain):
        # A span that may lie wholly in the past is taken to be meant so.
        windows = records.window if isinstance(records, Count) else [Window(start=0)]
        first = max((w.start for w in windows if isinstance(w.start, int)), default=-math.inf)
        days += [
            length
            for length in _of_its_end(records)
            if first >= 0 or (math.isfinite(length) and first + length > 0)
        ]
    return max(days)


def _of_its_end(records: Records) -> Iterator[float]:
    for name in _KNOWN_AT_END:
        for bounds in (one.bounds for one in records.where.get(name, ())):
            yield max(bounds.values()) if name == "length" and bounds else math.inf  # type: ignore[misc]


def _of_group(group: Group) -> float:
    counts = (count for one in group.flattened() for count in (*one.requires, *one.excludes))
    return max(map(_of_count, counts), default=0)


def _of_count(count: Count) -> float:
    last_start = min(map(_last_day, count.window), default=math.inf)
    if count.same_visit and math.isinf(last_start):  # it only says why the person came
        last_start = 0
    lasting = [w.start - 1 for w in count.window if w.of == "end" and isinstance(w.start, int)]
    return max([last_start + _of_records(count), *lasting])


def _last_day(window: Window) -> float:
    if window.end == "period_start":
        return 0
    return window.end if isinstance(window.end, int) and window.anchor == "start" else math.inf
