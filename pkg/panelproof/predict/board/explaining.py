"""SHAP values, permutation importance and partial dependence, for any fitted model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from panelproof.predict.board.plots import explanations
from panelproof.predict.board.plots.parts import metric_name
from panelproof.predict.inputs.design import TREND, UNIT
from panelproof.predict.inputs.rows import Earlier, Histories, Rows
from panelproof.predict.inputs.task import Holdout, Task
from panelproof.predict.models.base import Attribution, Fitted
from panelproof.report.csv_files import write_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPEATS, GRID_POINTS, BACKGROUND, ORDERINGS = 10, 20, 200, 32


@dataclass(frozen=True, eq=False)
class FeatureImportance:
    """How much a model on a board draws on each feature, on test rows.

    Attributes:
        method: "shap", "permutation" or "dependence"; `how` says more.
        importance: The features, most important first: by mean absolute SHAP value; by the rise in error
            when the feature is shuffled; or by the range of its partial dependence.
        values: For SHAP, a row for each explained row and a column for each feature, indexed by unit and
            time. For partial dependence, the curves. For permutation, each repeat.
        base: For SHAP, `base + values.sum(axis=1)` is each row's prediction.
        inputs: For SHAP, the features' values in those rows.
        by_wave: For SHAP, the mean absolute value by feature and waves back, where 0 is no earlier wave.
        rankings: For SHAP, the Wald rankings of any `gee` or `glmm` on the board, to plot beside it.
    """

    model: str
    split: str
    method: str
    how: str
    importance: pd.DataFrame
    values: pd.DataFrame
    base: pd.Series | None = None
    inputs: pd.DataFrame | None = None
    by_wave: pd.DataFrame | None = None
    rankings: pd.DataFrame | None = None

    def plot(self, top: int = 10) -> "Figure":
        """Bars and violins for SHAP, bars for permutation, or curves, of the `top` features."""
        leading, title = self.importance.head(top), f"{self.model}: {self.how}"
        if self.method == "dependence":
            return explanations.dependence_curves(self.values, leading["feature"].tolist(), title)
        if self.method == "permutation":
            return explanations.importance_bars(leading, title)
        return explanations.shap_summary(leading, self.values, self.inputs, title, self.rankings, top)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `values` in full, as Parquet if the name ends so and otherwise as CSV."""
        table = self.values if self.base is None else self.values.assign(**{"(base)": self.base})
        return write_frame(table, path)

    def __repr__(self) -> str:
        table = self.importance.head(20).to_string(index=False, float_format="{:.4g}".format)
        return f"{self.model} ({self.split}): {self.how}\n{table}"


class Sample(NamedTuple):
    """One fold's fit, and some of its test rows."""

    fitted: Fitted
    holdout: Holdout
    keys: pd.DataFrame  # their unit and time


def players_of(task: Task) -> list[str]:
    """What a model can draw on, in the order of the columns of a swap."""
    return [*(feature.name for feature in task.features), task.table.target, TREND, UNIT]


@dataclass(frozen=True, eq=False)
class _Blend:
    own: Rows
    other: Rows
    swapped: np.ndarray

    def sequences(self, waves: int, with_features: bool) -> Histories:
        own, other = (rows.sequences(waves, with_features) for rows in (self.own, self.other))
        features = own.features
        if with_features:
            features = np.where(self.swapped[:, None, :-3], other.features, own.features)
        # Which waves were observed goes with the earlier targets.
        past = self.swapped[:, [-3]]
        target, mask = np.where(past, other.target, own.target), np.where(past, other.mask, own.mask)
        return Histories(target, features, mask, np.where(past, other.ago, own.ago))

    def earlier(self) -> Earlier:
        return Earlier(*np.where(self.swapped[:, -3], self.other.earlier(), self.own.earlier()))


def _blend(own: Rows, other: Rows, swapped: np.ndarray) -> Rows:
    """`own`, with `other`'s value of each player that `swapped` marks, in every wave."""
    swapped = np.broadcast_to(swapped, (len(own), len(own.features) + 3))
    return Rows(
        unit=np.where(swapped[:, -1], other.unit, own.unit),
        period=np.where(swapped[:, -2], other.period, own.period),
        horizon=np.where(swapped[:, -3], other.horizon, own.horizon),
        x=np.where(swapped[:, :-3], other.x, own.x),
        features=own.features,
        past=_Blend(own, other, swapped),
    )


def _values_of(rows: Rows) -> np.ndarray:
    return np.column_stack([rows.x, rows.earlier().last, rows.period, np.full(len(rows), np.nan)])


def _sampled_shap(fitted: Fitted, task: Task, rows: Rows, background: Rows) -> Attribution:
    """Walk from a background row to each row, one player at a time, in random orders and their reverses."""
    players, rng = players_of(task), np.random.default_rng(task.seed)
    n, steps = len(rows), len(players) + 1
    values, base = np.zeros((n, len(players))), 0.0
    repeated = rows.take(np.tile(np.arange(n), 2 * steps))
    for donor in rng.choice(len(background), ORDERINGS, replace=len(background) < ORDERINGS):
        turn = rng.permutation(len(players))
        turns = np.array([turn, len(players) - 1 - turn])
        swapped = (turns[:, None, :] >= np.arange(steps)[:, None]).reshape(2 * steps, -1).repeat(n, axis=0)
        blended = _blend(repeated, background.take(np.full(len(repeated), donor)), swapped)
        walks = fitted.predict(blended).reshape(2, steps, n)
        values += sum(np.diff(walk, axis=0)[each].T for walk, each in zip(walks, turns, strict=True)) / 2
        base += walks[0, 0].mean()
    used = np.flatnonzero(np.abs(values).max(axis=0) > 1e-9 * np.abs(values).max())
    used = np.union1d(used, np.arange(len(task.features))).astype(int)
    how = f"SHAP, sampled over {2 * ORDERINGS} orderings"
    names = [players[j] for j in used]
    return Attribution(
        values[:, used] / ORDERINGS, _values_of(rows)[:, used], names, base / ORDERINGS, None, how
    )


def by_shap(model: str, split: str, samples: Sequence[Sample]) -> FeatureImportance:
    parts = []
    for fitted, (task, rows, *_), keys in samples:
        background = task.rows.take(
            np.sort(np.random.default_rng(task.seed).permutation(len(task.y))[:BACKGROUND])
        )
        found = (
            fitted.explain(rows, background)
            if fitted.explain
            else _sampled_shap(fitted, task, rows, background)
        )
        index = pd.MultiIndex.from_frame(keys)
        waves = np.zeros(len(found.features), dtype=int) if found.waves is None else found.waves
        columns = pd.MultiIndex.from_arrays([list(found.features), waves], names=["feature", "waves_back"])
        frames = (pd.DataFrame(each, index, columns) for each in (found.values, found.inputs))
        parts.append((*frames, pd.Series(found.base, index, name="base")))
    cells, inputs, base = (pd.concat(each) for each in zip(*parts, strict=True))
    values = cells.T.groupby(level="feature", sort=False).sum().T
    importance = _ranked(values.abs().mean())
    order = importance["feature"].tolist()
    inputs = inputs.T.sort_index(level="waves_back").groupby(level="feature").first().T
    by_wave = cells.fillna(0).abs().mean().unstack("waves_back").loc[order]
    return FeatureImportance(
        model, split, "shap", found.method, importance, values[order], base, inputs[order], by_wave
    )


def _ranked(importance: pd.Series) -> pd.DataFrame:
    ordered = importance.sort_values(ascending=False, kind="stable")
    return ordered.rename_axis("feature").reset_index(name="importance")


def by_permutation(model: str, split: str, samples: Sequence[Sample]) -> FeatureImportance:
    task = samples[0].holdout.task
    metric = "mae" if task.aim == "median" else task.target_kind.metrics[0]
    players, power = players_of(task), 1 if metric == "mae" else 2
    losses, intact, rng = np.zeros((REPEATS, len(players))), 0.0, np.random.default_rng(task.seed)
    n = sum(len(sample.holdout.y) for sample in samples)
    for fitted, (_, rows, y, _), _ in samples:
        intact += np.sum(np.abs(fitted.predict(rows) - y) ** power) / n
        repeated = rows.take(np.tile(np.arange(len(y)), REPEATS))
        for j, swapped in enumerate(np.eye(len(players), dtype=bool)):
            shuffled = rows.take(np.concatenate([rng.permutation(len(y)) for _ in range(REPEATS)]))
            predicted = fitted.predict(_blend(repeated, shuffled, swapped)).reshape(REPEATS, -1)
            losses[:, j] += np.sum(np.abs(predicted - y) ** power, axis=1) / n
    if metric == "rmse":
        losses, intact = np.sqrt(losses), np.sqrt(intact)
    rises = pd.DataFrame(losses - intact, columns=players)
    rises = rises.loc[:, (rises.abs().max() > 1e-7 * intact) | (np.arange(len(players)) < len(task.features))]
    importance = _ranked(rises.mean())
    importance["sd"] = importance["feature"].map(rises.std())
    how = f"rise in test {metric_name(metric)} when a feature is shuffled"
    return FeatureImportance(model, split, "permutation", how, importance, rises)


@dataclass(frozen=True, eq=False)
class _Held:
    """Rows in which one feature has the same value in every wave."""

    rows: Rows
    feature: int
    values: np.ndarray

    def sequences(self, waves: int, with_features: bool) -> Histories:
        found = self.rows.sequences(waves, with_features)
        if with_features:
            found.features[:, :, self.feature] = np.where(found.mask, self.values[:, None], np.nan)
        return found

    def earlier(self) -> Earlier:
        return self.rows.earlier()


def by_dependence(
    model: str, split: str, samples: Sequence[Sample], names: Sequence[str]
) -> FeatureImportance:
    """The mean prediction with a feature set, in every row, to each of a range of its training values."""
    first, curves = samples[0].holdout.task, []
    n = sum(len(sample.holdout.y) for sample in samples)
    for j, feature in enumerate(first.features):
        seen = first.rows.x[:, j][~np.isnan(first.rows.x[:, j])]
        if feature.name not in names or len(seen) == 0:
            continue
        grid = np.unique(seen)
        if feature.levels is None and len(grid) > GRID_POINTS:
            grid = np.unique(np.quantile(seen, np.linspace(0.025, 0.975, GRID_POINTS)))
        total = np.zeros(len(grid))
        for fitted, (_, rows, *_), _ in samples:
            repeated, values = rows.take(np.tile(np.arange(len(rows)), len(grid))), grid.repeat(len(rows))
            repeated.x[:, j] = values
            held = replace(repeated, past=_Held(repeated, j, values))
            total += fitted.predict(held).reshape(len(grid), -1).sum(axis=1)
        level = None if feature.levels is None else [feature.levels[int(code)] for code in grid]
        curves.append(
            pd.DataFrame({"feature": feature.name, "value": grid, "level": level, "predicted": total / n})
        )
    table = pd.concat(curves, ignore_index=True)
    importance = _ranked(table.groupby("feature", sort=False)["predicted"].agg(np.ptp))
    return FeatureImportance(model, split, "dependence", "partial dependence", importance, table)
