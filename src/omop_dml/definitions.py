"""Reading study and cohort files, with errors that give the line."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from omop_dml.errors import DefinitionError
from omop_dml.spec.base import Spec
from omop_dml.spec.cohort import CohortDefinition, Records
from omop_dml.spec.study import Study

MAX_BYTES = 5_000_000
MAX_DEPTH = 50
MAX_VALUES = 500_000  # after YAML aliases are expanded
MAX_ERRORS_SHOWN = 10

Model = TypeVar("Model", bound=Spec)
Place = tuple[str | int, ...]


def load_study(path: str | os.PathLike[str]) -> Study:
    """Read a study from a YAML or JSON file."""
    return _Document(Path(path)).validated(Study)


def load_cohort(path: str | os.PathLike[str]) -> CohortDefinition:
    """Read a cohort definition from a YAML or JSON file."""
    return _Document(Path(path)).validated(CohortDefinition)


def load_definition(path: Path) -> Study | CohortDefinition:
    """Read whichever of the two the file holds. A concept set alone is a cohort's entry."""
    document = _Document(path)
    if document.content.keys() & {"exposures", "reference", "outcomes"}:
        return document.validated(Study)
    if document.content.keys() & {"concepts", "codes"}:
        return CohortDefinition(name=path.stem, entry=(document.validated(Records),))
    document.content.setdefault("name", path.stem)
    return document.validated(CohortDefinition)


class _Document:
    """Scalars stay text until a model types them: YAML itself reads `no` as false, 010 as 8."""

    def __init__(self, path: Path) -> None:
        self.path, self.n_values = path, 0
        self.lines: dict[Place, int] = {}
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise self._error(f"it is over {MAX_BYTES:,} bytes. Is it the right file?")
            self.content = self._parse(data)
        except OSError as error:
            raise self._error(f"{error.strerror}. Check the path.") from None
        except RecursionError:
            raise self._too_deep() from None
        except (UnicodeError, yaml.reader.ReaderError):
            raise self._error("it is not UTF-8 text. Save it as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise self._error(
                f"not valid JSON: {error.msg}. Mend it there.", error.lineno
            ) from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            remedy = "Use plain spaces (no tabs), close brackets, and quote text with a colon."
            raise self._error(f"not valid YAML: {error.problem}. {remedy}", line) from None
        if not isinstance(self.content, dict):
            raise self._error("it holds no keys. Start with a line such as 'name: My study'.")

    def _parse(self, data: bytes) -> Any:
        if self.path.suffix.lower() == ".json":
            # JSON may hold tabs and escapes that YAML refuses, but is YAML once written again.
            parsed = json.loads(data, object_pairs_hook=self._json_object, parse_int=str)
            content = self._plain(_compose(json.dumps(parsed, ensure_ascii=False)), ())
            self.lines.clear()
            return content
        return self._plain(_compose(data), ())

    def _json_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            self._require_new(key, mapping, None)
            mapping[key] = value
        return mapping

    def _require_new(self, key: str, mapping: dict[str, Any], line: int | None) -> None:
        if key in mapping:
            raise self._error(f"{key!r} is given twice. Remove or rename one.", line)

    def _plain(self, node: yaml.Node | None, place: Place) -> Any:
        self.n_values += 1
        if len(place) > MAX_DEPTH:
            raise self._too_deep()
        if self.n_values > MAX_VALUES:
            raise self._error(f"it holds over {MAX_VALUES:,} values. Split it.")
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
                    raise self._error("a key must be plain text. Check the brackets.", line)
                key = key_node.value
                self._require_new(key, mapping, line)
                self.lines[*place, key] = line
                mapping[key] = self._plain(value, (*place, key))
            return mapping
        unquoted = isinstance(node, yaml.ScalarNode) and not node.style
        if unquoted and not node.value and place:
            raise self._error(
                f"{_dotted(place)} has no value. Give one, or remove the key.", self.lines[place]
            )
        return None if unquoted and node.value in ("~", "null", "Null", "NULL") else node.value

    def validated(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.content)
        except ValidationError as failure:
            errors = failure.errors()
        # A list whose only item is wrong is also reported as too short.
        errors = [e for e in errors if e["type"] != "too_short"] or errors
        problems = []
        for error in errors[:MAX_ERRORS_SHOWN]:
            place = error["loc"]
            at = (*place, error["ctx"]["key"]) if error["type"] == "unknown_key" else place
            lines = (self.lines.get(at[:k]) for k in range(len(at), 0, -1))
            where = f"{_dotted(place)}: " if place else ""
            problems.append(
                str(self._error(where + _reason(error), next(filter(None, lines), None)))
            )
        raise DefinitionError("\n".join(problems))

    def _error(self, problem: str, line: int | None = None) -> DefinitionError:
        return DefinitionError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def _too_deep(self) -> DefinitionError:
        return self._error(f"it is nested over {MAX_DEPTH} levels deep. Flatten it.")


def from_keywords(model: type[Model], given: dict[str, Any]) -> Model:
    """For settings that come from no file."""
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        error = failure.errors()[0]
    where = f"{_dotted(error['loc'])}: " if error["loc"] else ""
    raise DefinitionError(where + _reason(error))


def _compose(text: str | bytes) -> yaml.Node | None:
    return yaml.compose(text, yaml.BaseLoader)


def _dotted(place: Sequence[str | int]) -> str:
    return ".".join(part for part in place if isinstance(part, str))


def _reason(error: Any) -> str:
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
            return "keys with values are needed here, as in {concepts: [192671]}."
        case "tuple_type":
            return "a list is needed here, in square brackets."
    return f"{error['msg']}; got {error['input']!r:.60}."
