"""A cohort definition in plain English."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from omop_dml.spec.base import first_few
from omop_dml.spec.cohort import CohortDefinition, Count, Exit, Group, Limit, Records, Window
from omop_dml.spec.concepts import ConceptSet
from omop_dml.spec.filters import Filter
from omop_dml.spec.sources import ATTRIBUTES, SOURCES, Kind

MAX_CONCEPTS_SHOWN = 10
_LABELS = {
    "length": "length in days",
    "low_ratio": "ratio to the low end of normal",
    "high_ratio": "ratio to the high end of normal",
    "range_low": "low end of normal",
    "range_high": "high end of normal",
    "count": "number of records",
    "specialty": "provider's specialty",
    "visit": "kind of visit",
    "visit_id": "visit",
}
_OF_NUMBERS = {"min": "at least", "max": "at most", "above": "above", "below": "below"}
_OF_DATES = {"min": "on or after", "max": "on or before", "above": "after", "below": "before"}
Lines = Iterator[str]


def describe(definition: CohortDefinition) -> str:
    # A line break in a name must not pass for a rule.
    return "\n".join(" ".join(line.splitlines()) for line in _Writer(definition).lines())


def _indented(lines: Lines, bullet: str = "- ") -> Lines:
    for k, line in enumerate(lines):
        yield "  " + (" " * len(bullet) if k else bullet) + line


def _days(count: int) -> str:
    return "1 day" if abs(count) == 1 else f"{abs(count):,} days"


def _shift(days: int) -> str:
    return f"{_days(days)} {'after' if days > 0 else 'before'}"


def _shifted(days: int, day: str) -> str:
    return f"{_shift(days)} {day}" if days else day


def _label(attribute: str) -> str:
    return _LABELS.get(attribute, attribute.replace("_", " "))


def _amount(low: int | None, high: int | None) -> str:
    if high is None:
        return f"at least {low}"
    if high == 0 and not low:
        return "no"
    return f"exactly {low}" if low == high else f"{low} to {high}" if low else f"at most {high}"


def _limit(limits: Iterator[Limit]) -> Lines:
    """The next limit. Once one has left a single event, the later ones say nothing."""
    if (limit := next(limits, "all")) != "all":
        list(limits)
        yield f"Of those, each person's {'earliest' if limit == 'first' else 'latest'} is kept."


def _window(window: Window, observed: bool) -> str:
    def edge(day: int | str) -> str:
        if isinstance(day, str):
            return f"the {day.removeprefix('period_')} of the observation period"
        return _shifted(day, f"the event's {window.anchor}")

    verb, start, end = f"{window.of}ing", window.start, window.end
    if observed and window.of == "end":  # for a start, that goes without saying
        start = "period_start" if start is None else start
        end = "period_end" if end is None else end
    if start is None:
        return "at any time" if end is None else f"{verb} any time up to {edge(end)}"
    if end is None:
        return f"{verb} any time from {edge(start)}"
    if start == end:
        is_shifted = isinstance(start, int) and start != 0
        return f"{verb} {edge(start)}" if is_shifted else f"{verb} at {edge(start)}"
    first = edge(start)
    if isinstance(start, int) and isinstance(end, int) and start != 0:
        first = _shift(start)  # the end names the day for both
    return f"{verb} from {first} to {edge(end)}"


class _Writer:
    def __init__(self, definition: CohortDefinition) -> None:
        self.definition, self.names = definition, definition.concept_names

    def lines(self) -> Lines:
        d = self.definition
        yield from (d.name, "", "An event is any of these, if it starts during observation:")
        for records in d.entry:
            yield from _indented(self.records(records, "a"))
        if d.prior_observation_days > 0 or d.post_observation_days > 0:
            before, after = _days(d.prior_observation_days), _days(d.post_observation_days)
            later = f", and {after} after" if d.post_observation_days > 0 else ""
            yield f"It needs {before} of observation before it{later}."
        limits = iter([d.entry_limit, d.qualifying_limit, d.limit])
        yield from _limit(limits)
        if d.qualifying and d.qualifying.size:
            yield "To qualify, it needs:"
            yield from _indented(self.group(d.qualifying))
        yield from _limit(limits)
        if d.inclusion:
            yield "It must meet every inclusion rule:"
        for number, rule in enumerate(d.inclusion, 1):
            yield from _indented(self.group(rule), f"{number}. ")
        yield from _limit(limits)
        yield f"A person enters the cohort at each event's start, and leaves {self.exit(d.exit)}."
        if d.censoring:
            yield "They leave sooner at any of these:"
        for records in d.censoring:
            yield from _indented(self.records(records, "a"))
        apart = f"lie at most {_days(d.collapse_days)} apart" if d.collapse_days else "share a day"
        yield f"Stays in the cohort are joined if they {apart}."
        for word, day in ("before", d.clip.start), ("after", d.clip.end):
            yield from [f"Time {word} {day} is cut off."] if day else []
        for name in (key for key in d.concept_keys() if isinstance(key, str)):
            yield from ("", f"'{name}' is {concept_list(d.concept_sets[name], self.names)}.")

    def exit(self, exit: Exit | None) -> str:
        if exit is None:
            return "at the end of observation"
        if exit.era is None:
            day = _shifted(exit.days, f"its {exit.anchor}")
            return f"{'' if exit.days else 'at '}{day}, or at the end of observation if sooner"
        supply = "" if exit.days_supply is None else f", each lasting {_days(exit.days_supply)},"
        return (
            f"{'' if exit.days else 'at '}{_shifted(exit.days, 'the end')} of the era that it "
            f"lies in, or else at the end of observation. Exposures to {self.named(exit.era)}"
            f"{supply} make one era across gaps of up to {exit.gap_days + exit.days:,} days"
        )

    def group(self, group: Group) -> Lines:
        members = [self.count(count) for count in group.requires]
        members += [self.count(count, excluded=True) for count in group.excludes]
        members += [iter([self.where(group.demographics)])] if group.demographics else []
        members += map(self.group, group.groups)
        name, plain = (
            f"{group.name}: " if group.name else "",
            group.at_least is group.at_most is None,
        )
        if not members:
            yield f"{name}nothing more"
        elif len(members) == 1 and (plain or (group.at_least, group.at_most) == (1, None)):
            yield name + next(members[0])
            yield from members[0]
        else:
            amount = "all" if plain else _amount(group.at_least, group.at_most)
            yield f"{name}{'none' if amount == 'no' else amount} of these:"
            for member in members:
                yield from _indented(member)

    def count(self, count: Count, excluded: bool = False) -> Lines:
        amount = _amount(*count.bounds)
        if excluded:
            opposites = {"at least 1": "no", "no": "at least 1"}
            amount = opposites.get(amount, f"not {amount}")
        clauses = [_window(window, count.within_observation) for window in count.window]
        if count.same_visit:
            clauses.append("in the same visit")
        clauses.append(
            "in its observation period" if count.within_observation else "observed or not"
        )
        if count.distinct:
            clauses.append(f"counting each {_label(count.distinct)} once")
        return self.records(count, amount, clauses)

    def records(self, records: Records, amount: str, more: Sequence[str] = ()) -> Lines:
        noun = " or ".join(SOURCES[name].noun for name in records.domain) or "record"
        amount = "an" if amount == "a" and noun[0] in "aeiou" else amount
        if amount[-1].isdigit() and not amount.endswith(" 1"):
            noun += "s"
        concepts = self.named(records)
        clauses = [f"{amount} {noun}" + (f" of {concepts}" if concepts else "")]
        if records.source_set:
            clauses.append(f"with a source concept in '{records.source_set}'")
        if records.first:
            clauses.append("the person's first ever")
        if moved := records.adjust:
            start = _shifted(moved.start_days, f"its recorded {moved.start_from}")
            end = _shifted(moved.end_days, f"its recorded {moved.end_from}")
            clauses.append(f"taken to run from {start} to {end}")
        if records.where:
            clauses.append(f"where {self.where(records.where)}")
        for edge, day in records.containing or ():
            if day:
                clauses.append(f"holding {day} and taken to {edge} then")
        clauses += more
        if records.having:
            clauses.append("which as an event of its own has:")
        yield ", ".join(clauses)
        if records.having:
            yield from _indented(self.group(records.having))

    def where(self, where: dict[str, tuple[Filter, ...]]) -> str:
        return " and ".join(self.filter(name, one) for name in where for one in where[name])

    def filter(self, name: str, given: Filter) -> str:
        words = _OF_DATES if ATTRIBUTES[name] is Kind.DATE else _OF_NUMBERS
        bounds = {
            k: str(b) if isinstance(b, date) else f"{b:.15g}" for k, b in given.bounds.items()
        }
        parts = [f"{words[key]} {bound}" for key, bound in bounds.items()]
        if bounds.keys() == {"min", "max"}:
            parts = [" to ".join(dict.fromkeys(bounds.values()))]
        if given.concepts is not None:
            parts.append(" or ".join(_concept(c, self.names) for c in given.concepts) or "nothing")
        if given.set:
            parts.append(f"in '{given.set}'")
        if given.like is not None:
            parts.append(f"like '{given.like}'")
        both = "both " if given.negated and len(parts) > 1 else ""
        verb = "is not" if given.negated else "is"
        if ATTRIBUTES[name] is Kind.FLAG:
            return f"it {verb} {name}"
        return f"the {_label(name)} {verb} {both}{' and '.join(parts) or 'recorded'}"

    def named(self, records: Records) -> str:
        if records.lists_concepts:
            return f"[{concept_list(records, self.names)}]"
        return f"'{records.set}'" if records.set else ""


def concept_list(given: ConceptSet, names: Mapping[int, str]) -> str:
    below = " with descendants" if given.descendants else ""
    included = [_concept(c, names) + below for c in given.concepts]
    included += [code + below for code in given.codes]
    excluded = [_concept(c, names) + below for c in given.exclude]
    for item in given.items:
        text = _concept(item.concept, names)
        flags = {"descendants": item.descendants, "what maps to it": item.mapped}
        if brought := [words for words, is_set in flags.items() if is_set]:
            text += f" with {' and '.join(brought)}"
        (excluded if item.excluded else included).append(text)
    text = _listed(included) or "empty"
    return f"{text}; without {_listed(excluded)}" if excluded else text


def _concept(concept_id: int, names: Mapping[int, str]) -> str:
    return f"{names[concept_id]} ({concept_id})" if names.get(concept_id) else str(concept_id)


def _listed(names: list[str]) -> str:
    return first_few(names, MAX_CONCEPTS_SHOWN)
