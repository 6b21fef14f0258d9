"""A cohort expression, part by part."""

from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from omop_dml.spec.atlas import fields
from omop_dml.spec.atlas.nodes import REQUIRED, Node
from omop_dml.spec.base import Id, Offset
from omop_dml.spec.sources import ATTRIBUTES, Kind

Keys = dict[str, Any]
MAX_NAME = 400


def _day(given: Any) -> Any:
    """Older versions of ATLAS write 2015-1-1."""
    try:
        return datetime.strptime(str(given), "%Y-%m-%d").date()
    except ValueError:
        raise ValueError(f"{given!r:.60} is not a date. Write it like 2020-12-31.") from None


_Day = Annotated[date, BeforeValidator(_day)]
_Number = Annotated[Decimal, Field(gt=-(10**20), lt=10**20)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_LIMITS = {"First": "first", "Last": "last", "All": "all"}
_ANCHORS = {"START_DATE": "start", "END_DATE": "end"}
_OPERATORS = {"lt": ("below",), "lte": ("max",), "gt": ("above",), "gte": ("min",)}
_OPERATORS |= dict.fromkeys(["eq", "!eq", "bt", "!bt"], ("min", "max"))  # type: ignore[arg-type]
_PATTERNS = {"startsWith": "{}%", "contains": "%{}%", "endsWith": "%{}"}
_PATTERNS |= {f"!{name}": pattern for name, pattern in _PATTERNS.items()}
# Circe cuts the bounds of all other numbers to whole ones.
_DECIMAL = {"value", "range_low", "range_high", "low_ratio", "high_ratio"}
_DECIMAL_QUANTITY = {"DrugExposure", "Specimen"}


def concept_items(expression: Node, names: dict[int, str]) -> list[Keys]:
    items = []
    for item in expression.children("items"):
        with item:
            item.skip("id", "conceptSetId", "conceptId")
            items.append(
                {
                    "concept": _concept(item.child("concept", required=True), names),
                    "descendants": item.take("includeDescendants", bool, False),
                    "excluded": item.take("isExcluded", bool, False),
                    "mapped": item.take("includeMapped", bool, False),
                }
            )
    return items


def _concept(concept: Node, names: dict[int, str]) -> int:
    """Its other fields only describe it."""
    concept_id: int = concept.take("CONCEPT_ID", Id, REQUIRED)
    if isinstance(name := concept.fields.get("CONCEPT_NAME"), str):
        names[concept_id] = name
    return concept_id


def translate_cohort(root: Node, name: str) -> Keys:
    with root:
        root.skip("cdmVersionRange", "Title", "name", "description")
        return {"name": name[:MAX_NAME]} | _Translator().cohort(root)


class _Translator:
    def __init__(self) -> None:
        self.set_names: dict[int, str] = {}
        self.sets: dict[str, Keys] = {}
        self.concept_names: dict[int, str] = {}
        self.notes: list[str] = []

    def cohort(self, root: Node) -> Keys:
        for given in root.children("ConceptSets"):
            self.add_set(given)
        with root.child("PrimaryCriteria", required=True) as primary:
            entry = [self.records(given) for given in primary.children("CriteriaList")]
            if not entry:
                raise primary.error("it has no entry event. Add one in ATLAS.", "CriteriaList")
            with primary.child("ObservationWindow") as window:
                found = {
                    "entry": entry,
                    "prior_observation_days": window.take("PriorDays", Offset, 0),
                    "post_observation_days": window.take("PostDays", Offset, 0),
                    "entry_limit": _limit(primary, "PrimaryCriteriaLimit"),
                }
        limit = _limit(root, "QualifiedLimit")
        if "AdditionalCriteria" in root:  # without them, Circe ignores that limit
            qualifying = self.group(root.child("AdditionalCriteria"))
            found |= {"qualifying": qualifying, "qualifying_limit": limit}
        with root.child("CollapseSettings") as collapse:
            collapse.choice("CollapseType", {"ERA": None}, "ERA")
            found["collapse_days"] = collapse.take("EraPad", _Count, 0)
        return found | {
            "inclusion": [self.rule(given) for given in root.children("InclusionRules")],
            "limit": _limit(root, "ExpressionLimit"),
            "exit": self.exit(root.child("EndStrategy")),
            "censoring": [self.records(given) for given in root.children("CensoringCriteria")],
            "clip": _period(root.child("CensorWindow")),
            "concept_sets": self.sets,
            "concept_names": self.concept_names,
            "notes": list(dict.fromkeys(self.notes)),
        }

    def add_set(self, given: Node) -> None:
        """Its other fields are WebAPI's bookkeeping."""
        number = given.take("id", int, 0)
        if number in self.set_names:
            raise given.error(f"two concept sets have the id {number}. Export it again.")
        with given.child("expression", required=True) as expression:
            items = concept_items(expression, self.concept_names)
        self.name_set(number, given.take("name", str, "").strip()[:MAX_NAME], items)

    def name_set(self, number: int, name: str, items: list[Keys]) -> None:
        while not name or name in self.sets:
            name = f"{name} (set {number})".strip()
        self.set_names[number], self.sets[name] = name, {"items": items}

    def set(self, node: Node, key: str, default: Any = None) -> str | None:
        number = node.take(key, int, default)
        if number is not None and number not in self.set_names:
            self.notes.append(
                f"It uses concept set {number} but lacks it, so that matches nothing."
            )
            self.name_set(number, "", [])
        return self.set_names.get(number)

    def records(self, wrapper: Node) -> Keys:
        _refuse_what_the_cdm_lacks(wrapper)
        with wrapper:
            name = next((name for name in fields.CRITERIA if name in wrapper), "")
            given = wrapper.child(name)
        if not name:
            raise wrapper.error("it names no domain. Export it again.")
        _refuse_what_the_cdm_lacks(given)
        criterion = fields.CRITERIA[name]
        with given:
            found: Keys = {
                "domain": criterion.domain,
                "where": self.where(given, name, criterion.fields),
            }
            if name.endswith("Period"):
                found["containing"] = _period(given.child("UserDefinedPeriod"))
            else:
                found["set"] = self.set(given, "CodesetId")
                found["source_set"] = self.set(given, criterion.source)
                found["all_concepts"] = not (found["set"] or found["source_set"])
            for key, attribute in fields.PAYER_SETS.items() if name == "PayerPlanPeriod" else ():
                if chosen := self.set(given, key):
                    found["where"][attribute] = [{"set": chosen}]
            if "DateAdjustment" in given:
                found["adjust"] = _adjustment(given.child("DateAdjustment"))
            having = self.group(given.child("CorrelatedCriteria"))
            first = given.take("First", bool, False)
        # An empty group would still drop the events that lie outside observation.
        return found | {"first": first, "having": having or None}

    def where(self, given: Node, name: str, attributes: dict[str, str]) -> Keys:
        for key in given.fields:
            if difference := fields.CIRCE_DIFFERS.get((name, key)):
                self.notes.append(f"{name}.{key} is applied as written. Circe {difference}.")
        where: Keys = {}
        for key, attribute in attributes.items():
            kind = ATTRIBUTES[attribute]
            if kind is Kind.CONCEPT:
                filters = self.concept_filters(given, key, attribute == "type")
            elif key not in given:
                continue
            elif kind is Kind.FLAG:
                filters = [{}] if given.take(key, bool, False) else []
            elif kind is Kind.TEXT:
                filters = [_text(given.child(key))]
            else:
                quantity = attribute == "quantity" and name in _DECIMAL_QUANTITY
                filters = [_range(given.child(key), kind, quantity or attribute in _DECIMAL)]
            where |= {attribute: filters} if filters else {}
        return where

    def concept_filters(self, given: Node, key: str, may_exclude: bool) -> list[Keys]:
        ids = [_concept(concept, self.concept_names) for concept in given.children(key)]
        negated = may_exclude and given.take(f"{key}Exclude", bool, False)
        filters = [{"concepts": ids, "negated": negated}] if ids else []
        if f"{key}CS" in given:
            with given.child(f"{key}CS") as chosen:
                name, negated = (
                    self.set(chosen, "CodesetId"),
                    chosen.take("IsExclusion", bool, False),
                )
            filters.append({"set": name, "negated": negated})
        return filters

    def rule(self, given: Node) -> Keys:
        with given:
            given.skip("id", "description")
            name = given.take("name", str, "").strip()[:MAX_NAME] or None
            return self.group(given.child("expression", required=True)) | {"name": name}

    def group(self, given: Node) -> Keys:
        with given:
            counts = [self.count(member) for member in given.children("CriteriaList")]
            groups = [self.demographics(one) for one in given.children("DemographicCriteriaList")]
            groups += [self.group(member) for member in given.children("Groups")]
            if not (counts or groups):
                given.skip("Type", "Count")
                return {}
            kinds = {"ALL": "", "ANY": "any", "AT_LEAST": "at_least", "AT_MOST": "at_most"}
            kind = given.choice("Type", kinds)
            count = given.take("Count", _Count, REQUIRED if kind.startswith("at") else None)
        bounds = {"": {}, "any": {"at_least": 1}}.get(kind, {kind: count})
        if kind.startswith("at") and len(counts) == 1:  # alone, it would be taken for a slip
            counts, groups = [], [{"requires": counts}, *groups]
        return {"requires": counts, "groups": groups} | bounds

    def demographics(self, given: Node) -> Keys:
        with given:
            return {"where": self.where(given, "Demographics", fields.DEMOGRAPHICS)}

    def count(self, given: Node) -> Keys:
        with given, given.child("Occurrence", required=True) as occurrence:
            outside = given.take("IgnoreObservationPeriod", bool, False)
            windows = _windows(given.child("StartWindow", required=True), False, outside)
            if "EndWindow" in given:
                windows += _windows(given.child("EndWindow"), True, outside)
            kinds = {"0": ("at_least", "at_most"), "1": ("at_most",), "2": ("at_least",)}
            bounds = occurrence.choice("Type", kinds, "0")
            column = occurrence.choice("CountColumn", fields.COUNT_COLUMNS, "DOMAIN_CONCEPT")
            return (
                self.records(given.child("Criteria", required=True))
                | dict.fromkeys(bounds, occurrence.take("Count", _Count, 0))
                | {"distinct": column if occurrence.take("IsDistinct", bool, False) else None}
                | {"window": windows, "same_visit": given.take("RestrictVisit", bool, False)}
            )

    def exit(self, given: Node) -> Keys | None:
        with given:
            if "DateOffset" in given:
                with given.child("DateOffset") as offset:
                    anchors = {"StartDate": "start", "EndDate": "end"}
                    anchor = offset.choice("DateField", anchors, "StartDate")
                    return {"days": offset.take("Offset", Offset, 0), "anchor": anchor}
            if "CustomEra" in given:
                with given.child("CustomEra") as era:
                    return {
                        "era": {"set": self.set(era, "DrugCodesetId", REQUIRED)},
                        "gap_days": era.take("GapDays", Offset, 0),
                        "days": era.take("Offset", Offset, 0),
                        "days_supply": era.take("DaysSupplyOverride", Offset),
                    }
        return None


def _refuse_what_the_cdm_lacks(given: Node) -> None:
    for key in fields.NOT_IN_THE_CDM:
        if given.fields.pop(key, []) != []:
            raise given.error("CDM 5.3 and 5.4 do not hold what this needs. Remove it.", key)


def _limit(parent: Node, key: str) -> str:
    with parent.child(key) as limit:
        return str(limit.choice("Type", _LIMITS, "First"))


def _period(given: Node) -> Keys:
    with given:
        return {"start": given.take("StartDate", _Day), "end": given.take("EndDate", _Day)}


def _adjustment(given: Node) -> Keys:
    with given:
        return {
            "start_from": given.choice("StartWith", _ANCHORS, "START_DATE"),
            "start_days": given.take("StartOffset", Offset, 0),
            "end_from": given.choice("EndWith", _ANCHORS, "END_DATE"),
            "end_days": given.take("EndOffset", Offset, 0),
        }


def _text(given: Node) -> Keys:
    with given:
        negated = str(given.fields.get("Op")).startswith("!")
        like = given.choice("Op", _PATTERNS).format(given.take("Text", str, REQUIRED))
    return {"like": like, "negated": negated}


def _range(given: Node, kind: Kind, decimal: bool) -> Keys:
    def bound(key: str) -> Any:
        if kind is Kind.DATE:
            return given.take(key, _Day, REQUIRED)
        number = given.take(key, _Number, REQUIRED)
        return float(number.quantize(Decimal("0.0001"), ROUND_HALF_UP) if decimal else int(number))

    with given:
        operator = str(given.fields.get("Op")).lower()
        bounds = dict.fromkeys(given.choice("Op", _OPERATORS), bound("Value"))
        if operator.endswith("bt"):
            bounds["max"] = bound("Extent")
        given.skip("Extent")
    return bounds | {"negated": operator.startswith("!")}


def _windows(given: Node, of_end: bool, outside: bool) -> list[Keys]:
    def edge(key: str, usual: str) -> int | str | None:
        with given.child(key, required=True) as point:
            days, sign = point.take("Days", Offset), point.choice("Coeff", {"-1": -1, "1": 1})
        if days is not None:
            return int(sign * days)
        period = "period_start" if sign < 0 else "period_end"
        return None if outside or period == usual else period

    with given:
        start, end = edge("Start", "period_start"), edge("End", "period_end")
        common = {
            "anchor": "end" if given.take("UseIndexEnd", bool, False) else "start",
            "of": "end" if given.take("UseEventEnd", bool, of_end) else "start",
            "outside_observation": outside,
        }
    if isinstance(start, int) and isinstance(end, int) and start > end:  # nothing lies in both
        return [common | {"start": start}, common | {"end": end}]
    return [common | {"start": start, "end": end}]
