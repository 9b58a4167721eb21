"""Plots of scores: by model, by split, and along time or another ordering."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, rounded, wrapped
from panelproof.predict.board.plots.parts import finish, label_rows, rows_figure, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _reach(table: pd.DataFrame, value: str) -> float:
    """How far from zero an interval is drawn. A few very long ends would squeeze all the estimates into one spot."""
    shorter = np.minimum(table[value] - table[f"{value}_low"], table[f"{value}_high"] - table[value])
    return 3 * (table[value].abs() + shorter).max() or np.inf


def _draw_intervals(
    axis: Any, at: Any, ends: pd.DataFrame, reach: float, upright: bool = False, **look: Any
) -> None:
    """An end beyond `reach` is cut off at an arrow, with its value."""
    (axis.vlines if upright else axis.hlines)(at, *ends.clip(-reach, reach).to_numpy().T, **look)
    for (row, side), end in np.ndenumerate(ends):
        if abs(end) > reach:
            tip, gap = (np.sign(end) * reach, np.asarray(at)[row]), 10 * side - 5
            if upright:
                tip, beside = tip[::-1], {"xytext": (0, gap), "ha": "center", "va": ("top", "bottom")[side]}
            else:
                beside = {"xytext": (gap, 0), "ha": ("right", "left")[side], "va": "center"}
            axis.plot(*tip, marker=("v^" if upright else "<>")[side], color=look["color"], markersize=4)
            axis.annotate(
                rounded(end), tip, textcoords="offset points", size=7, color=look["color"], **beside
            )
            axis.margins(**{"y" if upright else "x": 0.12})


def estimates(
    table: pd.DataFrame,
    value: str,
    *,
    row: str = "model",
    series: str = "split",
    label: str,
    title: str,
    bars: bool = False,
    reference: float | None = None,
) -> "Figure":
    """A row for each `row`, holding a dot or bar for each `series`, with any `_low` to `_high` interval."""
    rows, groups = list(table[row].unique()), list(table[series].unique())
    figure, axis = rows_figure(rows, 0.14 + 0.16 * len(groups))
    thickness, legend = 0.78 / max(len(groups), 1), []
    for position, group in enumerate(groups):
        part, look = table[table[series] == group], style(position)
        at = pd.Index(rows).get_indexer(part[row]) + (position - (len(groups) - 1) / 2) * thickness
        if bars:
            hatch = "//" if position >= len(COLOURS) else None
            handle = axis.barh(
                at, part[value], thickness, color=look["color"], hatch=hatch, edgecolor="white"
            )
        else:
            (handle,) = axis.plot(part[value], at, **{**look, "linestyle": ""}, markersize=5)
        if f"{value}_low" in part:
            colour = "#222222" if bars else look["color"]
            ends = part[[f"{value}_low", f"{value}_high"]]
            _draw_intervals(axis, at, ends, _reach(table, value), color=colour, linewidth=1.2)
        for y, status in zip(at, part.get("status", ()), strict=False):
            if status != "ok":
                place = axis.get_yaxis_transform()
                axis.text(0.01, y, status, transform=place, va="center", fontsize=8, color=look["color"])
        legend.append((handle, group))
    if reference is not None:
        axis.axvline(reference, color=GREY, linewidth=1)
    axis.set_xlabel(wrapped(label))
    return finish(figure, f"{title} ({groups[0]})" if len(groups) == 1 else title, legend)


def lines(
    table: pd.DataFrame, along: str, value: str, *, label: str, title: str, intervals: bool = False
) -> "Figure":
    """A line for each model. With `intervals`, the lines are set a little apart, so that all of those show."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    figure, axis = new_figure(7, 3.8)
    steps = pd.Index(table[along].unique())
    is_number = steps.dtype.kind in "iufM"
    legend = []
    for position, (name, part) in enumerate(table.groupby("model", sort=False)):
        at = part[along] if is_number else steps.get_indexer(part[along])
        if intervals:
            at = at + 0.4 * ((position + 0.5) / table["model"].nunique() - 0.5)
            ends, colour = part[[f"{value}_low", f"{value}_high"]], style(position)["color"]
            _draw_intervals(axis, at, ends, _reach(table, value), True, color=colour, linewidth=1, alpha=0.6)
        legend.append((axis.plot(at, part[value], **style(position), markersize=4)[0], name))
    if steps.dtype.kind == "M":
        axis.xaxis.set_major_locator(locator := AutoDateLocator())
        axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif not is_number or len(steps) <= 10:
        every = (
            1 if is_number else len(steps) * (min(max(len(str(step)) for step in steps), 12) + 2) // 70 + 1
        )
        ticks = steps if is_number else np.arange(len(steps))
        axis.set_xticks(ticks[::every], [wrapped(step, 12) for step in steps[::every]])
    axis.set(xlabel=wrapped(along), ylabel=wrapped(label, 40))
    axis.grid(axis="y", color="#e5e5e5")
    return finish(figure, f"{title}: {legend[0][1]}" if len(legend) == 1 else title, legend)


def cells(table: pd.DataFrame, *, label: str, title: str, signed: bool = False) -> "Figure":
    """A heat map of a wide table, with the numbers written in where they fit."""
    values, (height, width) = table.to_numpy(dtype=float), table.shape
    longest = min(max((len(str(name)) for name in table.index), default=0), 32)
    figure, axis = new_figure(min(3.6 + 0.9 * width, 8) + 0.06 * longest, 1.8 + max(0.22 * height, 1.2))
    reach = np.abs(np.nan_to_num(values)).max(initial=0) or 1
    scale = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {"cmap": "Blues"}
    image = axis.imshow(values, aspect="auto", interpolation="nearest", **scale)
    label_rows(axis, table.index, 0.22)
    axis.grid(False)
    every = width // 12 + 1
    names = [wrapped(name, 16) for name in table.columns[::every]]
    tilt = {"rotation": 45, "ha": "right"} if len("".join(names)) > 40 else {}
    axis.set_xticks(range(0, width, every), names, **tilt)
    for (i, j), number in np.ndenumerate(values if width <= 8 else values[:0]):
        if np.isnan(number):
            axis.text(j, i, "–", ha="center", va="center", fontsize=8, color=GREY)
            continue
        shade = abs(number) / reach if signed else image.norm(number)
        text = f"{number:.2f}" if 0.1 < reach < 100 else rounded(number)
        axis.text(j, i, text, ha="center", va="center", fontsize=8, color="white" if shade > 0.6 else "black")
    figure.colorbar(image, label=wrapped(label, 30), aspect=max(height, 12))
    return finish(figure, title)


def strips(table: pd.DataFrame, row: str, value: str, *, label: str, title: str) -> "Figure":
    """Every value as a dot, in a row for each `row`."""
    rows = list(table[row].unique())
    figure, axis = rows_figure(rows, 0.45)
    axis.plot(table[value], pd.Index(rows).get_indexer(table[row]), "o", alpha=0.55, color=COLOURS[0])
    axis.set_xlabel(wrapped(label))
    return finish(figure, title)
