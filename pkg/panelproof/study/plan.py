"""A study file, read and checked key by key.

A table's keys are the arguments of the function that it calls, so that the two cannot drift apart.
"""

import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import Parameter
from operator import methodcaller
from pathlib import Path
from typing import Any

import panelproof as pp
from panelproof import extras
from panelproof.errors import LimitError, OptionError, check_choice, did_you_mean
from panelproof.registry import DEFAULT_ESTIMATOR, find_estimator
from panelproof.study.follow_ups import FollowUp, read_follow_ups
from panelproof.study.options import check_bootstrap, check_keys, keys_of, located

MAX_BYTES = 1_000_000
MAX_DEPTH = 8
TABLE_FORMATS = ("tex", "docx", "html", "md", "csv")

_Texts = Sequence[str]
_PREPARATION = {
    "derive": Mapping[str, str],
    "keep": str,
    "complete": _Texts,
    "whole_units": bool,
    "labels": Mapping[str, str],
}


@dataclass(frozen=True)
class Step:
    """One table of the file: `options` go to a function, and `own` are the keys that the study reads itself."""

    place: str
    own: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.own["name"]

    def with_options(self, **options: Any) -> "Step":
        return replace(self, options=self.options | options)


@dataclass(frozen=True)
class Study:
    title: str
    about: str
    data: Step
    joins: tuple[Step, ...]
    fits: tuple[Step, ...]
    comparisons: tuple[Step, ...]
    table: Step
    r_scripts: bool


def read_study(path: Path) -> Study:
    tables = {"data": dict, "fit": Any, "compare": Any, "table": dict}
    top = _split("the study file", _load(path), {"title": str, "about": str, "r_scripts": bool, **tables}).own
    if "data" not in top or not (top.get("fit") or top.get("compare")):
        raise OptionError("A study file needs a [data] table, and at least one [[fit]] or [[compare]].")
    data = _source("[data]", top["data"], path.parent, {**_PREPARATION, "join": Any})
    joins = [
        _source(place, table, path.parent, {"how": str, "suffix": str})
        for place, table in _tables("data.join", data.own.get("join", []))
    ]
    fits = [_fit(place, table) for place, table in _tables("fit", top.get("fit", []))]
    comparisons = [_comparison(place, table) for place, table in _tables("compare", top.get("compare", []))]
    names = [step.name for step in fits + comparisons]
    if twice := [name for name in names if names.count(name) > 1]:
        raise OptionError(f"Two parts of the study are named {twice[0]!r}. Give each its own name.")
    if not fits and ("table" in top or top.get("r_scripts")):
        raise OptionError("[table] and r_scripts are for fits. Add a [[fit]], or leave them out.")
    return Study(
        top.get("title", path.stem),
        top.get("about", ""),
        data,
        tuple(joins),
        tuple(fits),
        tuple(comparisons),
        _table(top.get("table", {})),
        top.get("r_scripts", False),
    )


def _load(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LimitError(
                f"{path} is over {MAX_BYTES:,} bytes, so it is no study file. Data go in [data]."
            )
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise LimitError(f"{path} nests over {MAX_DEPTH} deep.") from None
    except LimitError:
        raise
    except ValueError as error:
        raise OptionError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path 'single' ones."
        ) from None
    level: list[Any] = [content]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    if level:
        raise LimitError(f"{path} nests over {MAX_DEPTH} deep.")
    return content


def _tables(name: str, given: Any) -> list[tuple[str, dict[str, Any]]]:
    tables = given if isinstance(given, list) else [given]
    if not all(isinstance(table, dict) for table in tables):
        raise OptionError(f"{name} must be a table, such as one that starts with [[{name}]].")
    return [(f"[[{name}]] number {at}", table) for at, table in enumerate(tables, 1)]


def _split(
    place: str,
    table: dict[str, Any],
    own: Mapping[str, Any],
    function: Callable[..., Any] | None = None,
    given: Sequence[str] = (),
) -> Step:
    """Sort a table's keys into the study's own and the function's. `given` arguments come from elsewhere."""
    keys = keys_of(function, but=given) if function else {}
    for name, kind in own.items():
        keys[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
    with located(place):
        check_keys(table, keys)
    return Step(
        place, {k: v for k, v in table.items() if k in own}, {k: v for k, v in table.items() if k not in own}
    )


def _source(place: str, table: dict[str, Any], folder: Path, own: Mapping[str, Any]) -> Step:
    own = {**own, "file": str, "dataset": str}
    is_example = "dataset" in table
    step = _split(place, table, own, pp.datasets.load if is_example else pp.read_panel, ("name", "path"))
    if is_example == ("file" in table):
        raise OptionError(f"In {place}: give either file or dataset.")
    if not is_example:
        file = os.path.expandvars(table["file"])
        if file.startswith("$"):
            raise OptionError(f"In {place}: {file} starts with an environment variable that is not set.")
        step.own["file"] = folder / os.path.expanduser(file)  # noqa: PTH111 - Path's raises on an unknown user
    return step


def _fit(place: str, table: dict[str, Any]) -> Step:
    with located(place):
        estimator = find_estimator(table.get("estimator", DEFAULT_ESTIMATOR))
    own = {
        "name": str,
        "estimator": str,
        "keep": str,
        "bootstrap": bool | dict,
        "diagnostics": Sequence[str | dict],
    }
    step = _split(place, table, own, estimator.load(), ("data", "panel"))
    bootstrap = table.get("bootstrap", False)
    bootstrap = {} if bootstrap is True else bootstrap
    if bootstrap is not False:
        _split(f"the bootstrap of {place}", bootstrap, {"variant": str | int}, pp.wild_bootstrap, ("fit",))
    with located(place):
        if bootstrap is not False:
            check_bootstrap(estimator, bootstrap)
        follow_ups = read_follow_ups(estimator, table.get("diagnostics", []))
    if bootstrap is not False:
        call = partial(pp.wild_bootstrap, **bootstrap)
        follow_ups = {"bootstrap": FollowUp("Wild cluster bootstrap", call), **follow_ups}
    step.own.setdefault("name", f"Fit {place.split()[-1]}")
    step.own.update(estimator=estimator, follow_ups=follow_ups)
    return step


def _table(table: dict[str, Any]) -> Step:
    step = _split("[table]", table, {"formats": _Texts}, pp.table, ("fits", "bootstraps"))
    with located(step.place):
        step.own["formats"] = [
            check_choice("formats", each, TABLE_FORMATS) for each in table.get("formats", [])
        ]
    return step


def _comparison(place: str, table: dict[str, Any]) -> Step:
    own = {
        "name": str,
        "keep": str,
        "split": dict | Sequence[dict],
        "models": _Texts,
        "explain": _Texts,
        "ablate": Sequence[str | dict],
    }
    step = _split(place, table, own, pp.compare, ("panel", "client"))
    if not table.get("split"):
        raise OptionError(
            f'In {place}: give a split, such as split = {{ kind = "time", last_train = 2017 }}.'
        )
    kinds: dict[str, Callable[..., Any]] = {
        "time": pp.TimeSplit,
        "rolling": pp.RollingSplit,
        "unit": pp.UnitSplit,
        "random": pp.RandomSplit,
        "unit_time": pp.UnitTimeSplit,
    }
    splits = []
    for _, described in _tables("split", table["split"]):
        with located(f"a split of {place}"):
            kind = kinds[check_choice("kind", described.get("kind"), kinds)]
        options = _split(f"a split of {place}", described, {"kind": str}, kind).options
        with located(f"a split of {place}"):
            splits.append(kind(**options))
    models = table.get("models", keys_of(pp.compare)["models"].default)
    with located(place):
        for name in table.get("explain", []):
            extras.require("explain", "explain")
            if name not in models:
                raise OptionError(
                    f"explain names {name!r}, which is not in models. {did_you_mean(name, models)}"
                )
    step.own["follow_ups"] = {
        f"explanation of {name}": FollowUp(f"Explanation of {name}", methodcaller("explain", name))
        for name in table.get("explain", [])
    }
    step.own["ablations"] = {
        f"ablation {at}, {grid if isinstance(grid, str) else ' by '.join(grid)}": grid
        for at, grid in enumerate(table.get("ablate", []), 1)
    }
    step.own.setdefault("name", f"Comparison {place.split()[-1]}")
    return step.with_options(split=splits, **({"models": table["models"]} if "models" in table else {}))
