"""Reading a JSON object so that no field can go unnoticed."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from omop_dml.documents import Document, reason
from omop_dml.errors import DefinitionError

REQUIRED: Any = object()
_adapter: Any = cache(TypeAdapter)


class Node:
    """Fields are taken out as they are read. Leaving its `with` block refuses any that remain."""

    unknown = "this field is not known, and could change the cohort. Remove or correct it."
    required = "this field is required. Fill it in, in ATLAS."

    def __init__(self, content: Any, place: str, document: Document) -> None:
        self.place, self.document = place, document
        if not isinstance(content, dict):
            raise self.error("an object in curly brackets is needed here. Export it again.")
        self.fields = {key: value for key, value in content.items() if value is not None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *rest: object) -> None:
        if self.fields and not failure:
            raise self.error(self.unknown, next(iter(self.fields)))

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def error(self, problem: str, key: str = "") -> DefinitionError:
        return self.document.error(f"{self._at(key)}: {problem}")

    def skip(self, *keys: str) -> None:
        for key in keys:
            self.fields.pop(key, None)

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        given = self._pop(key, default is REQUIRED)
        if given is None or (given == "" and kind is not str and default is not REQUIRED):
            return default  # ATLAS saves an emptied box as ""
        try:
            return _adapter(kind).validate_python(given)
        except ValidationError as failure:
            raise self.error(reason(failure.errors()[0]), key) from None

    def choice(self, key: str, meanings: Mapping[str, Any], default: Any = REQUIRED) -> Any:
        given = self.take(key, str, default)
        for name, meaning in meanings.items():
            if name.lower() == given.lower():
                return meaning
        raise self.error(f"{given!r:.60} is not known. Use one of {', '.join(meanings)}.", key)

    def child(self, key: str, required: bool = False) -> "Node":
        """An empty one if it is absent."""
        given = self._pop(key, required)
        return Node({} if given in (None, []) else given, self._at(key), self.document)

    def children(self, key: str) -> list["Node"]:
        given = self.fields.pop(key, [])
        if not isinstance(given, list):
            raise self.error("a list in square brackets is needed here. Export it again.", key)
        return [Node(item, f"{self._at(key)}[{k}]", self.document) for k, item in enumerate(given)]

    def _pop(self, key: str, required: bool) -> Any:
        if required and self.fields.get(key) is None:
            raise self.error(self.required, key)
        return self.fields.pop(key, None)

    def _at(self, key: str) -> str:
        return ".".join(filter(None, [self.place, key]))
