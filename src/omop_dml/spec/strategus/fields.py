"""Reading JSON as R writes it."""

from collections.abc import Mapping
from typing import Any

from omop_dml.spec.atlas.nodes import Node
from omop_dml.spec.base import Id

NO_LIMIT = 99999  # days, as OHDSI's settings write "for ever"
_MISSING: tuple[Any, ...] = (None, "NA", [], {})


class Fields(Node):
    """A list of one may stand for a value or the reverse, and numbers may be padded text."""

    unknown = "this setting is not known, and could change a number. Remove it, or correct it."
    required = "this setting is required. Add it."

    def __init__(self, content: Any, place: str, document: Any) -> None:
        if isinstance(content, list) and len(content) == 1:
            [content] = content
        if isinstance(content, str) and content.lstrip().startswith("{"):
            content = document.parse_json(content)
        super().__init__(content, place, document)
        self.classes = str(self.fields.get("attr_class"))
        # An empty object of arguments still asks for that step.
        self.present = {key for key, value in self.fields.items() if value != []}
        self.fields = {
            key: value
            for key, value in self.fields.items()
            if not key.startswith("attr_") and value not in _MISSING
        }

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        if key in self.fields:
            self.fields[key] = _plain(self.fields[key], is_text=kind is str)
        return super().take(key, kind, default)

    def ids(self, key: str) -> list[int]:
        return list(self.values(key, Id))

    def values(self, key: str, kind: Any) -> tuple[Any, ...]:
        given = self.fields.get(key, [])
        listed = given if isinstance(given, list) else [given]
        self.fields[key] = [_plain(one) for one in listed if one not in _MISSING]
        return tuple(Node.take(self, key, list[kind], []))

    def parts(self, key: str) -> list["Fields"]:
        given, place = self.fields.pop(key, []), self._at(key)
        listed = given if isinstance(given, list) else [given]
        return [Fields(one, f"{place}[{k}]", self.document) for k, one in enumerate(listed)]

    def part(self, key: str) -> "Fields":
        """An empty one if it is absent."""
        return Fields(self.fields.pop(key, {}), self._at(key), self.document)

    def refuse(self, key: str, kind: Any, usual: Any, what: str) -> None:
        """A setting of which only one value is run."""
        if (given := self.take(key, kind, usual)) != usual:
            problem = f"omop-dml does not run {what}, and {given!r:.60} would change the results."
            raise self.error(f"{problem} Ask the study's coordinator for a file without it.", key)

    def refuse_any(self, key: str, what: str) -> None:
        if key in self.fields:
            problem = f"omop-dml does not run {what}, which would change the results."
            raise self.error(f"{problem} Ask the study's coordinator for a file without it.", key)

    def one_of(self, key: str, meanings: Mapping[str, Any], default: str) -> Any:
        if self.fields.get(key) == "":
            self.skip(key)
        return self.choice(key, meanings, default)


def _plain(value: Any, is_text: bool = False) -> Any:
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if is_text or not isinstance(value, str):
        return value
    value = value.strip()
    try:  # R writes 100000 as 1e+05
        return str(int(float(value))) if "e+" in value.lower() and float(value) % 1 == 0 else value
    except (ValueError, OverflowError):
        return value


def given(**settings: Any) -> dict[str, Any]:
    """Those that are set."""
    return {key: value for key, value in settings.items() if value is not None and value != []}
