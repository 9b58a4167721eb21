"""The parts of the test rows that `scores_by` scores."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.data.timegrid import infer_grid
from panelproof.errors import LimitError, OptionError
from panelproof.formula.model import spell_level

MAX_GROUPS = 2000
_TAKEN = ("split", "model", "n", "bias", "rmse", "mae", "r2", "brier", "log_loss", "auc")


def group_labels(
    by: Any, rows: pd.DataFrame, column: Callable[[str], pd.DataFrame], times: list[str] | None
) -> tuple[str, list[tuple[Any, np.ndarray]]]:
    """A name for the grouping, and each group's label and row positions.

    `times` is the order of the panel's times, where they are labels such as "before" and "after".
    """
    if isinstance(by, list) and all(isinstance(span, tuple | list) for span in by):
        by = {" to ".join(map(spell_level, span)): span for span in by}
    if isinstance(by, Mapping) and by and all(isinstance(span, tuple | list) for span in by.values()):
        return "period", _sub_periods(by, rows["time"], times)
    if isinstance(by, Mapping | pd.Series):
        name, values = "group", rows["unit"].map(by)
        if values.isna().all():
            raise OptionError("The mapping names none of the tested units. Its keys must be the units.")
    elif not isinstance(by, str):
        raise OptionError("by= takes 'time', 'unit', 'fold', 'horizon', a column, sub-periods or a mapping.")
    elif by in ("time", "fold", "horizon"):
        name, values = by, rows[by]
    else:
        name = f"{by} (group)" if by in _TAKEN else by
        values = rows[["unit", "time"]].merge(column(by), how="left", on=["unit", "time"]).iloc[:, 2]
    codes, labels = encode(values)
    if len(labels) > MAX_GROUPS:
        raise LimitError(
            f"{name} has {len(labels):,} values, and the limit is {MAX_GROUPS:,}. Cut it into bands."
        )
    found = pd.Series(codes).groupby(codes).indices
    order = np.argsort(_positions(labels, labels, times)) if name == "time" else range(len(labels))
    groups = [(labels[code], found[code]) for code in order]
    return name, [*groups, ("(missing)", found[-1])] if -1 in found else groups


def _positions(values: pd.Index, seen: pd.Index, times: list[str] | None) -> np.ndarray:
    grid = infer_grid(seen, times, "time")
    return np.array([grid.position(str(value) if times else value) for value in values])


def _sub_periods(
    spans: Mapping[Any, Any], time: pd.Series, times: list[str] | None
) -> list[tuple[Any, np.ndarray]]:
    codes, labels = encode(time)
    positions, groups = _positions(labels, labels, times)[codes], []
    for name, span in spans.items():
        if len(span) != 2:
            raise OptionError(f"The sub-period {name!r} must be a pair: its first time and its last.")
        first, last = _positions(pd.Index(list(span), dtype=object), labels, times)
        if times is None and labels.dtype.kind not in "iuf" and isinstance(span[0], int):
            # A bare year set against dates means its end, so the span starts after the year before it.
            first = _positions(pd.Index([span[0] - 1]), labels, times)[0] + 1e-3
        inside = np.flatnonzero((positions >= first - 1e-6) & (positions <= last + 1e-6))
        if len(inside) == 0:
            raise OptionError(f"The sub-period {name!r} holds no test row. Pick one split with split=.")
        groups.append((name, inside))
    return groups
