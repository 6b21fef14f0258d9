"""A specification's shared resources: cohorts, their subsets and the negative controls."""

from typing import Any

from omop_dml.spec.atlas.expression import translate_cohort
from omop_dml.spec.atlas.nodes import REQUIRED, Node
from omop_dml.spec.base import Date, Days, Id, Offset
from omop_dml.spec.strategus.fields import NO_LIMIT, Fields, given

Content = dict[str, Any]
MAX_COHORTS_IN_ONE = 100  # in a subset, with all those that it is compared with
MAX_NAME = 400
_LIMITS = {
    "all": {},
    "firstEver": {"pick": "first"},
    "lastEver": {"pick": "last"},
    "earliestRemaining": {"keep": "first"},
    "latestRemaining": {"keep": "last"},
}
_ANCHORS = {"cohortStart": "start", "cohortEnd": "end"}


class Cohorts:
    """Each is read only when an analysis uses it."""

    def __init__(self, resources: list[Fields], table: str | None) -> None:
        """With a `table`, the cohorts and subsets are its rows, whatever their definitions."""
        self._table = table
        self._defined: dict[int, Fields] = {}
        self._subsets: dict[int, tuple[int, int]] = {}  # each one's parent and definition
        self._operators: dict[int, Fields] = {}
        self._controls: dict[int, Content] = {}
        self._names: dict[int, str] = {}
        self._control_names: dict[int, str] = {}
        self._read: dict[int, Content] = {}
        self._met = 0  # cohorts, in reading the present one
        for resource in resources:
            self._add(resource)

    def _add(self, resource: Fields) -> None:
        for cohort in resource.parts("cohortDefinitions"):
            self._defined[self._new_id(cohort, self._names)] = cohort
        for definition in resource.parts("subsetDefs"):
            number = definition.take("definitionId", Id, REQUIRED)
            if self._operators.setdefault(number, definition).fields != definition.fields:
                raise definition.error(f"two subset definitions have the id {number}. Keep one.")
        for subset in resource.parts("cohortSubsets"):
            parts = (subset.take(key, Id, REQUIRED) for key in ("targetCohortId", "subsetId"))
            self._subsets[self._new_id(subset, self._names)] = next(parts), next(parts)
        with resource.part("negativeControlOutcomes") as controls:
            kinds = {"first": True, "all": False}
            first_only = controls.one_of("occurrenceType", kinds, "all")
            descendants = controls.take("detectOnDescendants", bool, False)
            for control in controls.parts("negativeControlOutcomeCohortSet"):
                concept = control.take("outcomeConceptId", Id, REQUIRED)
                self._controls[self._new_id(control, self._control_names)] = {
                    "items": [{"concept": concept, "descendants": descendants}],
                    "domain": ["Condition", "Observation"],
                    "first_only": first_only,
                }

    @staticmethod
    def _new_id(cohort: Fields, names: dict[int, str]) -> int:
        number: int = cohort.take("cohortId", Id, REQUIRED)
        if number in names:
            raise cohort.error(f"two cohorts have the id {number}. Give each its own.")
        names[number] = " ".join(cohort.take("cohortName", str, "").split())
        return number

    def notes(self) -> list[str]:
        shared = ", ".join(map(str, sorted(self._names.keys() & self._controls.keys())))
        text = (
            f"The ids {shared} are those of both a cohort and a negative control. They are kept "
            "apart here, but Strategus would mix their rows. Tell the study's coordinator."
        )
        return [text] if shared else []

    def _is_control(self, number: int, as_control: bool) -> bool:
        return number in self._controls and (as_control or number not in self._names)

    def name(self, number: int, as_control: bool = False) -> str:
        if self._is_control(number, as_control):
            return self._control_names[number][:MAX_NAME] or f"cohort {number}"
        parts, seen = [], set()
        while number in self._subsets and number not in seen:
            seen.add(number)
            number, definition = self._subsets[number]
            found = self._operators.get(definition)
            parts.append(
                str((found and found.fields.get("name")) or "").strip() or f"subset {definition}"
            )
        whole = self._names.get(number) or f"cohort {number}"
        return " - ".join([whole, *reversed(parts)])[:MAX_NAME]

    def phenotype(self, number: int, user: Fields, as_control: bool = False) -> Content:
        """`user` is the setting that names it."""
        self._met = 0
        if self._is_control(number, as_control):
            return self._controls[number] | {"id": number}
        return self._cohort(number, user) | {"id": number}

    def _cohort(self, number: int, user: Fields) -> Content:
        self._met += 1
        if self._met > MAX_COHORTS_IN_ONE:
            raise user.error(
                f"cohort {number} is a subset of itself, or rests on over {MAX_COHORTS_IN_ONE} "
                "others. Mend the subset definitions."
            )
        if self._table:
            return {"cohort_table": {"table": self._table, "id": number, "may_be_empty": True}}
        if number in self._subsets:
            parent, definition = self._subsets[number]
            if definition not in self._operators:
                raise user.error(
                    f"subsetDefs lacks {definition}, which cohort {number} needs. Add it."
                )
            whole, found = self._cohort(parent, user), self._operators[definition]
            operators = Fields(found.fields, found.place, found.document).parts("subsetOperators")
            return whole | {"subsets": [*whole.get("subsets", ()), *map(self._subset, operators)]}
        if number not in self._defined:
            raise user.error(
                f"the file does not define cohort {number}. If your database has it in a cohort "
                "table, name that with --cohort-table."
            )
        if number not in self._read:
            cohort = self._defined[number]
            expression = cohort.fields.get("cohortDefinition")
            if isinstance(expression, list) and len(expression) == 1:
                [expression] = expression
            if isinstance(expression, str):
                expression = cohort.document.parse_json(expression)
            node = Node(expression, f"cohort {number}", cohort.document)
            self._read[number] = {"cohort": translate_cohort(node, self.name(number))}
        return self._read[number]

    def _subset(self, operator: Fields) -> Content:
        kinds = {
            "LimitSubsetOperator": _limit,
            "DemographicSubsetOperator": _demographic,
            "CohortSubsetOperator": self._of_cohorts,
        }
        with operator:
            operator.skip("name")
            return dict(operator.choice("subsetType", kinds)(operator))

    def _of_cohorts(self, operator: Fields) -> Content:
        windows = [_window(one, "cohortStart") for one in operator.parts("windows")]
        for key, anchor in ("startWindow", "cohortStart"), ("endWindow", "cohortEnd"):
            windows += [_window(one, anchor) for one in operator.parts(key)]
        if not (others := dict.fromkeys(operator.ids("cohortIds"))):
            raise operator.error("it names no cohort. Add one.", "cohortIds")
        return {
            "cohorts": [self._cohort(number, operator) for number in others],
            "needs": operator.choice(
                "cohortCombinationOperator", {"any": "any", "all": "all"}, "all"
            ),
            "negate": operator.take("negate", bool, False),
            "windows": windows,
        }


def _limit(operator: Fields) -> Content:
    return given(
        **operator.one_of("limitTo", _LIMITS, "all"),
        prior_observation_days=operator.take("priorTime", Days),
        post_observation_days=operator.take("followUpTime", Days),
        min_days=operator.take("minimumCohortDuration", Days),
        max_days=operator.take("maximumCohortDuration", Days) or None,
        first_index_date=operator.take("calendarStartDate", Date),
        last_index_date=operator.take("calendarEndDate", Date),
    )


def _demographic(operator: Fields) -> Content:
    traits = {name: operator.ids(name) for name in ("gender", "race", "ethnicity")}
    oldest = operator.take("ageMax", Days, NO_LIMIT)
    youngest = operator.take("ageMin", Days, 0)
    return given(min_age=youngest, max_age=oldest if oldest < NO_LIMIT else None, **traits)


def _window(window: Fields, subset_anchor: str) -> Content:
    with window:
        return {
            "start": window.take("startDay", Offset, REQUIRED),
            "end": window.take("endDay", Offset, REQUIRED),
            "anchor": window.choice("targetAnchor", _ANCHORS),
            "of": window.choice("subsetAnchor", _ANCHORS, subset_anchor),
            "negate": window.take("negate", bool, False),
        }
