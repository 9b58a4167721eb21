"""Which classes a file may name, and how one is taken apart and put together without running its code."""

import dataclasses
import importlib
import re
from typing import Any

from panelproof.errors import UnsupportedError, listing
from panelproof.results.storage.migrations import MOVED, UPGRADES

# The other packages start processes or load TensorFlow, and a file must not be able to import them.
_NAME = re.compile(
    r"(auditing|data|effects|estimators|formula|report|results|predict\.forecasting(?=\.result\.))(\.(?!__)\w+)+"
)


class UnknownPartError(Exception):
    """A file names a record or a field that this release lacks."""


def is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def name_of(kind: type) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("panelproof.")
    try:
        class_named(name)
    except UnknownPartError:
        raise UnsupportedError(
            f"This result holds a {kind.__module__}.{kind.__qualname__}, which is none of panelproof's "
            "records and cannot be saved. Use numbers, text or dates in its place."
        ) from None
    return name


def class_named(name: str) -> Any:
    """A dataclass, a named tuple or a kind of text that panelproof itself defines."""
    name = MOVED.get(name, name)
    if not _NAME.fullmatch(name):
        raise UnknownPartError(name)
    module, _, own_name = f"panelproof.{name}".rpartition(".")
    try:
        kind = vars(importlib.import_module(module)).get(own_name)
    except ModuleNotFoundError:
        raise UnknownPartError(name) from None
    if isinstance(kind, type) and kind.__module__ == module and (is_record(kind) or issubclass(kind, str)):
        return kind
    raise UnknownPartError(name)


def field_names(kind: Any) -> list[str]:
    if not dataclasses.is_dataclass(kind):
        return list(kind._fields)
    return [field.name for field in dataclasses.fields(kind)]


def fields_of(record: Any) -> dict[str, Any]:
    """Its declared fields, as its `__getstate__` trims them. Cached properties are worked out again."""
    state = record.__getstate__()
    trimmed = state if isinstance(state, dict) else {}
    return {name: trimmed.get(name, getattr(record, name)) for name in field_names(type(record))}


def build(kind: Any, saved: dict[str, Any]) -> Any:
    fields = upgraded(kind, saved)
    if unknown := fields.keys() - set(field_names(kind)):
        raise UnknownPartError(f"{listing(sorted(unknown))} in {kind.__name__}")
    return kind(**fields) if issubclass(kind, tuple) else fill(object.__new__(kind), fields)


def upgraded(kind: type, saved: dict[str, Any]) -> dict[str, Any]:
    return UPGRADES.get(name_of(kind), dict)(saved)


def fill(record: Any, fields: dict[str, Any]) -> Any:
    """Set the fields of an empty dataclass. One that is newer than the file takes its default."""
    for field in dataclasses.fields(record):
        if field.name in fields:
            value = fields[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise ValueError(f"its {type(record).__name__} has no {field.name}")
        object.__setattr__(record, field.name, value)
    return record
