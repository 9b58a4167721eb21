"""Options from a study file or the command line, checked against the function that will get them."""

import contextlib
import inspect
import tomllib
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from panelproof.errors import OptionError, PanelproofError, did_you_mean, listing
from panelproof.estimators.linear.bootstrap import check_options, wild_bootstrap
from panelproof.registry import Estimator, names_where

Keys = dict[str, inspect.Parameter]


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Say in which part of a study file or a command an error arose."""
    try:
        yield
    except PanelproofError as error:
        error.args = (f"In {place}: {error}",)
        raise


def keys_of(function: Callable[..., Any], but: Collection[str] = ()) -> Keys:
    return {name: key for name, key in inspect.signature(function).parameters.items() if name not in but}


def check_keys(options: Mapping[str, Any], keys: Keys) -> None:
    for name, value in options.items():
        if name not in keys:
            raise OptionError(f"there is no key {name!r}. {did_you_mean(name, keys)}")
        if not _fits_kind(value, keys[name].annotation):
            raise OptionError(f"{name} = {value!r} must be {_in_words(keys[name].annotation)}.")
    if absent := [name for name, key in keys.items() if key.default is key.empty and name not in options]:
        raise OptionError(f"the key {absent[0]!r} is missing.")


def read_value(text: str, kind: Any) -> Any:
    """As a study file would have it, except that text needs no quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text
    return value if _fits_kind(value, kind) else text


def check_bootstrap(estimator: Estimator, options: Mapping[str, Any]) -> None:
    if not estimator.bootstrap:
        served = names_where(lambda each: each.bootstrap)
        raise OptionError(f"The bootstrap is for {listing(served)}. Leave it out.")
    if options.get("joint"):
        raise OptionError("A study's bootstrap tests each term on its own. Leave out joint.")
    defaults = keys_of(wild_bootstrap)
    check_options(**{name: options.get(name, defaults[name].default) for name in keys_of(check_options)})


def _fits_kind(value: Any, kind: Any) -> bool:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return any(_fits_kind(value, each) for each in inner)
    if origin is Sequence:
        return isinstance(value, list) and all(_fits_kind(item, inner[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(_fits_kind(item, inner[1]) for item in value.values())
    if kind in (int, float):
        return type(value) in (int, kind)
    kind = origin or kind
    return (
        isinstance(value, kind)
        if isinstance(kind, type) and kind not in (Any, inspect.Parameter.empty)
        else True
    )


def _in_words(kind: Any) -> str:
    origin = typing.get_origin(kind)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(dict.fromkeys(filter(None, map(_in_words, typing.get_args(kind)))))
    words = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
    return (words | {Sequence: "a list", Mapping: "a table", dict: "a table"}).get(origin or kind, "")
