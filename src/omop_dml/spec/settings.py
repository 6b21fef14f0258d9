"""Settings that can be changed key by key, as an analysis changes those of its study."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationInfo, create_model

from omop_dml.spec.base import Spec

Changes = dict[str, Any]  # some keys of a `Settings`, with checked values


class Settings(Spec):
    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A key that holds settings is changed key by key too. Any other value is replaced."""
        merged = self._inherited(changes)
        for key, value in changes.items():
            own = merged[key]
            merged[key] = own.changed(value) if isinstance(own, Settings) else value
        return self.model_validate(merged)

    def changes_from(self, base: Self, exclude_defaults: bool = False) -> Changes:
        """The fewest that make `base` into these settings, as JSON's values."""
        written, changes = self.model_dump(mode="json"), {}
        if exclude_defaults:  # within a value that is replaced whole
            written |= self.model_dump(mode="json", exclude_defaults=True)
        for key, value in self:
            if value != (before := getattr(base, key)):
                is_nested = isinstance(value, Settings)
                changes[key] = (
                    value.changes_from(before, exclude_defaults) if is_nested else written[key]
                )
        return changes

    def _inherited(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """What stands where `changes` is silent."""
        return dict(self)

    def resolved(self) -> Self:
        """The same settings in their one plain form, with nothing left to a default."""
        parts = {key: value.resolved() for key, value in self if isinstance(value, Settings)}
        return self.model_copy(update=parts)


def changes_to(model: type[Settings]) -> BeforeValidator:
    """For a field of `Changes`. Each value is checked alone; `changed` checks them together."""

    def checked(given: Any, info: ValidationInfo) -> Changes:
        if isinstance(given, model):
            given = {key: getattr(given, key) for key in given.model_fields_set}
        found = _keys_of(model).model_validate(model._expanded(given, info), context=info.context)
        return {key: value for key, value in found if key in found.model_fields_set}

    return BeforeValidator(checked)


@cache
def _keys_of(model: type[Settings]) -> type[Spec]:
    fields: dict[str, Any] = {}
    for key, field in model.model_fields.items():
        kind: Any = field.annotation
        if isinstance(kind, type) and issubclass(kind, Settings):
            fields[key] = (Annotated[Changes, changes_to(kind)], {})
        else:
            fields[key] = (kind, field)
    return create_model(f"{model.__name__}Changes", __base__=Spec, **fields)
