"""A result as a tree of JSON and a list of arrays, and back. A branch is a list that begins with its tag."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from panelproof.errors import LimitError
from panelproof.results.storage import records
from panelproof.results.storage.values import FORMS

MAX_DEPTH = 300
TOO_DEEP = f"A saved result may be nested {MAX_DEPTH} deep, and this one is deeper."
# These are written once, and numbered in the order in which they end.
_SHARED = ("array", "record")


def _is_leaf(value: Any) -> bool:
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


@cache
def _tag_of(kind: type) -> str:
    for tag, form in FORMS.items():
        if kind is form.kind or (issubclass(kind, form.kind) and not records.is_record(kind)):
            return tag
    return "text" if issubclass(kind, str) else "record"


class Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        # Each value is kept beside its number, so that its id cannot pass to another.
        self._shared: dict[int, tuple[int, Any]] = {}
        self._depth = 0

    def write(self, value: Any) -> Any:
        if _is_leaf(value):
            return value
        if id(value) in self._shared:
            return ["same", self._shared[id(value)][0]]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
        branch = self._branch(value)
        self._depth -= 1
        if branch[0] in _SHARED:
            self._shared[id(value)] = len(self._shared), value
        return branch

    def _branch(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays.append(value)
            return ["array", len(self.arrays) - 1]
        kind: type = type(value)
        tag = _tag_of(kind)
        if tag in FORMS:
            return [tag, *map(self.write, FORMS[tag].parts(value))]
        name = records.name_of(kind)
        if tag == "text":
            return [tag, name, str(value)]
        fields = records.fields_of(value)
        return [tag, name, dict(zip(fields, map(self.write, fields.values()), strict=True))]


class Reader:
    def __init__(self, array_numbered: Callable[[int], np.ndarray]) -> None:
        self._array_numbered = array_numbered
        self._shared: list[Any] = []
        self._depth = 0

    def read(self, node: Any) -> Any:
        if _is_leaf(node):
            return node
        tag, *parts = node
        if tag == "same":
            return self._shared[parts[0]]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
        value = self._value(tag, parts)
        self._depth -= 1
        if tag in _SHARED:
            self._shared.append(value)
        return value

    def _value(self, tag: str, parts: list[Any]) -> Any:
        if tag in FORMS:
            return FORMS[tag].join(*map(self.read, parts))
        if tag == "array":
            return self._array_numbered(*parts)
        if tag not in ("text", "record"):
            raise records.UnknownPartError(tag)
        name, content = parts
        kind = records.class_named(name)
        if tag == "text":
            return str.__new__(kind, content)
        return records.build(kind, dict(zip(content, map(self.read, content.values()), strict=True)))
