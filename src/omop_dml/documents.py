"""Reading YAML, JSON and short CSV files within limits, with errors that give the line."""

import codecs
import copy
import csv
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import BaseModel, ValidationError, ValidationInfo

from omop_dml.errors import DefinitionError, Place, Problem

MAX_YAML_BYTES, MAX_JSON_BYTES = 5_000_000, 25_000_000
MAX_DEPTH = 50
MAX_VALUES = 500_000  # of YAML, after its aliases are expanded
MAX_ERRORS_SHOWN, SAMPLE_LINES = 10, 100
TABLE_SUFFIXES = (".csv", ".tsv")
ROWS = "rows of a table"  # the one key of such a file's content
NO_FILES = object()  # as a validation's context, for content that came from someone else

Model = TypeVar("Model", bound=BaseModel)
Keys = tuple[str | int, ...]  # the way to a value

_LOADER = yaml.CBaseLoader
# ATLAS and Excel on Windows write this code page, of which hardly any text is also valid UTF-8.
_OR_WINDOWS = "omop-dml-windows-1252"
codecs.register_error(
    _OR_WINDOWS,
    lambda bad: (bad.object[bad.start : bad.end].decode("cp1252"), bad.end),  # type: ignore[union-attr]
)


class SettingError(ValueError):
    """For a validator whose model is at fault in one particular place."""

    def __init__(self, place: Place, text: str) -> None:
        self.problem = Problem(place, text)
        super().__init__(str(self.problem))


class Document:
    """Scalars stay text until a model types them: YAML itself reads `no` as false, 010 as 8."""

    def __init__(self, path: Path) -> None:
        self.path, self.n_values = path, 0
        self.lines: dict[Keys, int] = {}
        self._json = ""
        is_json = path.suffix.lower() == ".json"
        limit = MAX_JSON_BYTES if is_json else MAX_YAML_BYTES
        try:
            with path.open("rb") as file:
                data = file.read(limit + 1)
            if len(data) > limit:
                raise self.error(f"it is over {limit:,} bytes. Is it the right file?")
            text = data.decode(json.detect_encoding(data), _OR_WINDOWS)
            if is_json:
                self.content, self._json = self.parse_json(text), text
            elif path.suffix.lower() in TABLE_SUFFIXES:
                self.content = {ROWS: self._rows(text)}
            else:
                self.content = self._plain(self._composed(data), ())  # it must be Unicode
        except OSError as error:
            raise self.error(f"{error.strerror}. Check the path.") from None
        except RecursionError:
            raise self._too_deep() from None
        except (UnicodeError, yaml.reader.ReaderError):
            raise self.error("it is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in str(error.problem):  # the parser's own limit
                raise self._too_deep() from None
            line = error.problem_mark.line + 1 if error.problem_mark else None
            remedy = "Use plain spaces (no tabs), close brackets, and quote text with a colon."
            raise self.error(f"not valid YAML: {error.problem}. {remedy}", line) from None
        if isinstance(self.content, list) and len(self.content) == 1:  # as R writes a list of one
            [self.content] = self.content
        if isinstance(self.content, list):
            raise self.error("it holds a list. Save each item in a file of its own.")
        if not isinstance(self.content, dict):
            raise self.error("it holds no keys. Start with a line such as 'name: My study'.")

    @classmethod
    def named(cls, name: Any, info: ValidationInfo) -> Self:
        """A file that another one names, and that is looked for beside it."""
        if info.context is NO_FILES:
            raise ValueError("no file may be named here.")
        if not isinstance(name, str | Path) or "\0" in str(name):
            raise ValueError("the name of a file is needed here, such as cohort.json.")
        return cls((info.context or Path()) / Path(name).expanduser())

    def holding(self, content: dict[str, Any]) -> Self:
        other = copy.copy(self)
        other.content = content
        return other

    def parse_json(self, text: str | bytes) -> Any:
        as_text: dict[str, Any] = dict.fromkeys(["parse_int", "parse_float", "parse_constant"], str)
        try:
            return self._json_value(
                json.loads(text, object_pairs_hook=self._json_object, **as_text)
            )
        except RecursionError:
            raise self._too_deep() from None
        except json.JSONDecodeError as error:
            problem = f"not valid JSON: {error.msg}. Mend it there."
            raise self.error(problem, error.lineno) from None

    def _json_value(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        if isinstance(value, dict):
            return {key: self._json_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._json_value(item, depth + 1) for item in value]
        return str(value).lower() if isinstance(value, bool) else value

    def _json_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            self._require_new(key, mapping, None)
            mapping[key] = value
        return mapping

    def _require_new(self, key: str, mapping: dict[str, Any], line: int | None) -> None:
        if key in mapping:
            raise self.error(f"{key!r} is given twice. Remove or rename one.", line)

    def _rows(self, text: str) -> list[list[str]]:
        """Those that are not empty."""
        start = text.splitlines()[:SAMPLE_LINES]
        separator = max("\t;,", key=lambda mark: sum(mark in line for line in start))
        lines = io.StringIO(text, newline=None)
        cells = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [[" ".join(c.split()) for c in row] for row in cells if "".join(row).strip()]
        except csv.Error as error:
            raise self.error(f"not valid CSV: {error}. Mend it there.", cells.line_num) from None
        self._require_within_limits(0, len(rows))
        return rows

    def _composed(self, text: str | bytes) -> yaml.Node | None:
        """Its size is found first, which takes no memory and cannot overflow the stack."""
        depth = values = 0
        for event in yaml.parse(text, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            values += isinstance(event, yaml.NodeEvent)
            self._require_within_limits(depth - 1, values)
        return yaml.compose(text, _LOADER)

    def _require_within_limits(self, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        if values > MAX_VALUES:
            raise self.error(f"it holds over {MAX_VALUES:,} values. Split it.")

    def _plain(self, node: yaml.Node | None, place: Keys) -> Any:
        self.n_values += 1
        self._require_within_limits(len(place), self.n_values)
        if node is None:
            return None
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, k)) for k, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, Any] = {}
            for key_node, value in node.value:
                line = key_node.start_mark.line + 1
                if not isinstance(key_node, yaml.ScalarNode):
                    raise self.error("a key must be plain text. Check the brackets.", line)
                key = key_node.value
                self._require_new(key, mapping, line)
                self.lines[*place, key] = line
                mapping[key] = self._plain(value, (*place, key))
            return mapping
        unquoted = isinstance(node, yaml.ScalarNode) and not node.style
        if unquoted and not node.value and place:
            remedy = "Give one, write {} for no settings, or remove the key."
            raise self.error(f"{Place.at(*place)} has no value. {remedy}", self.lines[place])
        return None if unquoted and node.value in ("~", "null", "Null", "NULL") else node.value

    def validated(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.content, context=self.path.parent)
        except ValidationError as failure:
            errors = failure.errors()
        # A list whose only item is wrong is also reported as too short.
        errors = [e for e in errors if e["type"] != "too_short"] or errors
        raise DefinitionError("\n".join(map(self._explained, errors[:MAX_ERRORS_SHOWN])))

    def _explained(self, error: Any) -> str:
        problem = problem_of(error)
        path = problem.place.path
        if error["type"] == "unknown_key":
            path = (*path, error["ctx"]["key"])
        return str(self.error(str(problem), self._line(path)))

    def located(self, problems: Iterable[Problem]) -> str:
        """Each with its line in this file."""
        found = (self.error(str(one), self._line(one.place.path)) for one in problems)
        return "\n".join(map(str, found))

    def _line(self, place: Keys) -> int | None:
        if self._json:  # which only now need be read for its lines. It is YAML too, but for tabs
            text, self._json = self._json.replace("\t", " "), ""
            with suppress(yaml.YAMLError, DefinitionError, RecursionError):
                self._plain(self._composed(text[:MAX_YAML_BYTES]), ())
        lines = (self.lines.get(place[:k]) for k in range(len(place), 0, -1))
        return next(filter(None, lines), None)

    def error(self, problem: str, line: int | None = None) -> DefinitionError:
        return DefinitionError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def _too_deep(self) -> DefinitionError:
        return self.error(f"it is nested over {MAX_DEPTH} levels deep. Flatten it.")


def from_keywords(model: type[Model], given: dict[str, Any]) -> Model:
    """For settings that come from no file."""
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        error = failure.errors()[0]
    raise DefinitionError(str(problem_of(error)))


def problem_of(error: Any) -> Problem:
    """One of the errors of a pydantic validation."""
    cause = error.get("ctx", {}).get("error")
    if not isinstance(cause, SettingError):
        return Problem(Place.at(*error["loc"]), reason(error))
    place, text = cause.problem
    return Problem(Place.at(*error["loc"], *place.path) if error["loc"] else place, text)


def reason(error: Any) -> str:
    match error["type"]:
        case "value_error" | "unknown_key":
            return str(error["msg"]).removeprefix("Value error, ")
        case "missing":
            return "this key is required. Add it."
        case "too_short":
            return f"at least {error['ctx']['min_length']} must be given. Add more."
        case "too_long":
            return f"at most {error['ctx']['max_length']} may be given. Remove some."
        case "model_type" | "dict_type":
            return "keys with values are needed here, as in {one name: ..., another: ...}."
        case "tuple_type":
            return "a list is needed here, in square brackets."
    return f"{error['msg']}; got {error['input']!r:.60}."
