"""A bound model on its way to R, and R's answers on their way back.

R never sees a user's text. Variable 3 is v0003_ and its level 2 is l2_, both counted from 1.
"""

import re
import weakref
from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np

from panelproof.engines.r import client, costs
from panelproof.formula.model import (
    MAX_CELLS,
    MAX_COLUMNS,
    Block,
    BoundModel,
    ColumnKey,
    Grouping,
    spell_level,
)

_GENERATED_NAME = re.compile(r"v(\d{4,})_(?:l(\d+)_)?")
_THREADS = joblib.cpu_count()


def call_on(model: BoundModel, function: str, **arguments: Any) -> Any:
    """Call an R function whose first argument is the model."""

    def users_name(found: re.Match[str]) -> str:
        variable = model.variables[int(found[1]) - 1]
        if found[2] is None or variable.levels is None:
            return variable.label
        return variable.label + spell_level(variable.levels[int(found[2]) - 1])

    return client.call(
        function, {"model": _held(model), **arguments}, lambda text: _GENERATED_NAME.sub(users_name, text)
    )


def call_on_each(
    models: Sequence[BoundModel], function: str, arguments: Sequence[dict[str, Any]]
) -> list[Any]:
    """Call it on models of the same data in one trip, with each array sent once. None where R warns or fails."""
    arrays = {id(column.values): column.values for model in models for column in model.columns}
    positions = {identity: at for at, identity in enumerate(arrays)}
    contents = []
    for model in models:
        content = _content(model) | {
            "columns": _positions([positions[id(raw.values)] for raw in model.columns])
        }
        del content["unit_codes"], content["periods"]
        contents.append(content)
    given = {"columns": list(arrays.values()), "models": contents, "target": function, "arguments": arguments}
    keys = {"unit_codes": models[0].unit_codes, "periods": models[0].periods}
    replies = client.call("call_on_each", given | {"keys": keys})
    return [reply if isinstance(reply, dict) else None for reply in replies]


def column_keys(names: Sequence[str] | None) -> list[ColumnKey]:
    """The columns that R's design matrix has."""
    return [
        tuple(
            (int(variable) - 1, int(level) - 1 if level else None)
            for variable, level in _GENERATED_NAME.findall(name)
        )
        for name in names or ()
    ]


def read_sample(model: BoundModel, reply: dict[str, Any]) -> tuple[np.ndarray, dict[str, int]]:
    """The mask of used rows and the count dropped for each reason, from R's `describe_sample`."""
    used = np.ones(model.n_rows, dtype=bool)
    used[reply["unused"] - 1] = False
    dropped: dict[str, int] = {}
    for reason, count in zip(reply["reasons"], reply["counts"], strict=True):
        reason = _GENERATED_NAME.sub(lambda found: model.variables[int(found[1]) - 1].label, reason)
        dropped[reason] = dropped.get(reason, 0) + int(count)
    return used, dropped


def read_versions(reply: dict[str, list[str]]) -> dict[str, str]:
    """From R's `versions_of`."""
    return {name: version for name, (version,) in reply.items()}


def _held(model: BoundModel) -> client.Held:
    if "r" not in model.cache:
        # A strong reference would be a cycle, and keep a discarded fit's data alive here and in R.
        reference = weakref.ref(model)
        model.cache["r"] = client.Held(lambda: _content(reference()))
    return model.cache["r"]


def _positions(variables: Sequence[int | None]) -> np.ndarray:
    return np.array([v + 1 for v in variables if v is not None], dtype=np.int32)


def _block(block: Block | None) -> dict[str, Any] | None:
    if block is None:
        return None
    terms = [_positions(term) for term in block.terms]
    return block._asdict() | {"terms": terms, "variables": _positions(block.variables)}


def _groupings(groupings: Sequence[Grouping]) -> list[np.ndarray]:
    return [_positions(grouping.variables) for grouping in groupings]


def _content(model: BoundModel | None) -> dict[str, Any]:
    assert model is not None
    return {
        "n_rows": model.n_rows,
        "columns": [column.values for column in model.columns],
        "unit_codes": model.unit_codes,
        "periods": model.periods,
        "variables": [
            {
                "expression": variable.expression,
                "coded": variable.levels is not None,
                "references": _positions(variable.references),
                "omitted": _positions(variable.omitted),
                "indicators": variable.indicators,
                "omits_first": variable.omits_first,
                "logical": variable.is_logical,
                "by": _positions([variable.by]),
            }
            for variable in model.variables
        ],
        "required": _positions(model.required()),
        "response": model.response + 1,
        "failures": _positions([model.failures]),
        "offsets": _positions(model.offsets),
        "weights": _positions([model.weights]),
        "regressors": _block(model.regressors),
        "endogenous": _block(model.endogenous),
        "instruments": _block(model.instruments),
        "fixed_effects": _groupings(model.fixed_effects),
        "varying_slopes": [
            {"grouping": _positions(slope.grouping.variables), "variable": slope.variable + 1}
            for slope in model.varying_slopes
        ],
        "clusters": _groupings(model.clusters),
        "random_effects": [
            {"effects": _block(effects), "grouping": _positions(grouping.variables)}
            for effects, grouping in model.random_effects
        ],
        "subset": model.subset,
        "condition": _positions([model.condition]),
        "keeps_singletons": model.keeps_singletons,
        "same_fit_as": model.same_fit_as and _held(model.same_fit_as),
        "threads": _THREADS if model.n_rows * max(costs.design_width(model), 10) > 500_000 else 1,
        "limits": {"columns": MAX_COLUMNS, "cells": float(MAX_CELLS)},
    }
