"""From the user's splits and lengths of history to folds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.panel import Panel
from panelproof.errors import DataError, OptionError, counted, listing, whole
from panelproof.predict.inputs.table import Observations
from panelproof.predict.inputs.targets import NUMBER, YES_NO, TargetKind, target_kind_of
from panelproof.predict.inputs.task import Setup
from panelproof.predict.models.base import Entry
from panelproof.predict.running.jobs import Arm
from panelproof.predict.splitting.folds import Fold
from panelproof.predict.splitting.splits import Layout, RandomSplit, Split, layout_of

MAX_HISTORY = 200


def read_splits(given: Any) -> list[Split]:
    splits = list(given) if isinstance(given, list | tuple) else [given]
    if not splits or not all(isinstance(split, Split) for split in splits):
        raise OptionError(
            f"split={given!r} is not a split of a panel. Give one or a list of pp.TimeSplit(last_train=...), "
            "pp.RollingSplit(), pp.UnitSplit(5), pp.UnitTimeSplit(last_train=...) and pp.RandomSplit(5)."
        )
    return list({split.label: split for split in splits}.values())


def read_history(given: Any) -> list[int | None]:
    if given is None:
        return [None]
    lengths = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not lengths:
        raise OptionError("history= is empty. Give a number of waves, a list of them, or None.")
    return [*sorted({whole("history", length, 1, MAX_HISTORY) for length in lengths})]


def read_target_kind(table: Observations, entries: Mapping[str, Entry], setup: Setup) -> TargetKind:
    """The kind that the results are shown as, once the options and the models are known to suit it."""
    target, lowest = table.target, np.nanmin(table.y)
    if setup.count and lowest < 0:
        raise DataError(f"count=True, but {target} reaches {lowest:g}. A count is never negative.")
    kind = target_kind_of(table.y, setup.count)
    if kind is not YES_NO:
        if names := [name for name, entry in entries.items() if entry.model.only_yes_no]:
            raise OptionError(
                f"{names[0]} is a classifier, and {target} is not a yes/no outcome. Give a regressor, or a "
                f"condition as the target, such as I({target} > {np.nanmedian(table.y):g})."
            )
        return kind
    if lowest == np.nanmax(table.y):
        return NUMBER
    if any((entry.aim or setup.aim) == "median" for entry in entries.values()):
        raise OptionError(
            f"{target} is a yes/no outcome, which gets probabilities. Leave out the median aim."
        )
    if setup.trim is not None:
        raise OptionError(
            f"{target} is a yes/no outcome, and trimming could only drop its events. Leave out trim=."
        )
    return kind


def plan_arms(
    panel: Panel,
    table: Observations,
    splits: list[Split],
    histories: list[Any],
    setup: Setup,
    trim_test: bool,
) -> tuple[list[Arm], pd.DataFrame]:
    """An arm for each split and length of history, and the table that describes them."""
    layout = layout_of(panel)[1]
    # Periods after the last target have nothing to test, so they do not place a rolling origin.
    end = table.wave[~np.isnan(table.y)].max() + 1
    layout = layout._replace(periods=layout.periods[:end], times=layout.times[:end])
    if histories[-1] is not None and histories[-1] >= end:
        raise OptionError(
            f"history={histories[-1]} needs {histories[-1] + 1} waves, and the panel has {end}. Give fewer."
        )
    arms, described = [], []
    for split in splits:
        for history in histories:
            own = replace(setup, kind=split.kind, history=history, horizon=split.horizon)
            rows = table
            if history and split.kind in ("unit", "random"):
                rows, own = table.last_waves(history, histories[0]), replace(own, kind="unit")
                folds = _folds_of_last_waves(split, rows, layout, setup.seed)
            else:
                folds = split.cut(layout, setup.seed)
            _refuse_target_lags(table, split, history)
            scheme = split.label
            if trim_test:
                scheme += f"; test targets trimmed above their {setup.trim} training quantile"
            label = f"{scheme}; {counted(history, 'earlier wave')}" if len(histories) > 1 else scheme
            arms.append(Arm(label, rows, own, folds, trim_test))
            described.append((label, scheme, split.kind, history, len(folds)))
    columns = ["split", "scheme", "kind", "history", "folds"]
    return arms, pd.DataFrame(described, columns=columns).astype({"history": "Int64"})


def cells_read(table: Observations, arms: list[Arm]) -> np.ndarray:
    """Which of the table's feature values are an input under some arm."""
    read = np.zeros(table.x.shape, dtype=bool)
    known = np.array([feature.known or feature.delay > 0 for feature in table.features], dtype=bool)
    for arm in arms:
        dated = earlier = ~np.isnan(table.y)
        if arm.setup.kind in ("time", "unit_time"):
            dated = table.wave <= max(fold.last or 0 for fold in arm.folds)
            earlier = table.wave <= max(fold.origin or 0 for fold in arm.folds)
        elif arm.setup.history:
            positions = table.latest(arm.table.unit, arm.table.wave)
            dated, earlier = np.zeros((2, len(table)), dtype=bool)
            dated[positions], earlier[positions[~arm.table.is_last]] = True, True
        read |= np.where(known, dated[:, None], earlier[:, None])
    return read


def season_of(panel: Panel) -> int:
    """The time steps in a year, for monthly and quarterly data, and otherwise 0."""
    grid = panel.keys.grid
    steps = {"month": 12, "quarter": 4}.get(grid.clock, 0) / grid.step
    return int(steps) if steps > 1 and steps.is_integer() and not grid.waves else 0


def _folds_of_last_waves(split: Split, rows: Observations, layout: Layout, seed: int) -> list[Fold]:
    """With one row a unit to predict, a random split of rows is a split of units."""
    units = np.unique(rows.unit)
    if len(units) == 0:
        raise DataError("No unit has a target in its last wave and in one just before it, as history= needs.")
    folds = split.cut(layout._replace(n_units=len(units), n_rows=len(units)), seed)
    return [Fold(units=units[fold.rows if isinstance(split, RandomSplit) else fold.units]) for fold in folds]


def _refuse_target_lags(table: Observations, split: Split, history: int | None) -> None:
    lags = [feature.name for feature in table.features if feature.uses_target]
    if lags and split.kind != "time" and not history:
        raise OptionError(
            f"Under the split ({split.label}), the features {listing(lags)} would show held-out targets to "
            "the model. Leave them out, and use history= to predict from a unit's earlier waves."
        )
