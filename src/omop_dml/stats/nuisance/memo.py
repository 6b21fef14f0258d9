"""Fitted models, kept so that one that is asked for again is not fitted again."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

Fitted = TypeVar("Fitted")


class Memo:
    """A model is known by what goes into it: arrays by their content, and all else by equality."""

    def __init__(self) -> None:
        self._fitted: dict[Hashable, Any] = {}

    def get(self, fit: Callable[[], Fitted], *inputs: Any) -> Fitted:
        key = tuple(content_key(x) if isinstance(x, np.ndarray) else x for x in inputs)
        if key not in self._fitted:
            self._fitted[key] = fit()
        found: Fitted = self._fitted[key]
        return found


def content_key(values: np.ndarray) -> Hashable:
    content = hashlib.sha256(np.ascontiguousarray(values).data).digest()
    return values.dtype.str, values.shape, content
