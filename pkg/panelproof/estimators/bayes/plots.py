"""Plots of a posterior."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, shortened, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_GROUPS_NAMED = 60


def _grid(count: int, width: float, height: float, extra_height: float) -> tuple["Figure", list[Any]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    size = (max(7.0, 1.2 + width * columns), extra_height + height * rows)
    figure, axes = new_figure(*size, nrows=rows, ncols=columns, squeeze=False)
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def plot_check(
    outcome: str,
    histogram: pd.DataFrame,
    table: pd.DataFrame,
    simulated: pd.DataFrame,
    surprising: Collection[str],
) -> "Figure":
    figure, (first, *axes) = _grid(1 + len(table), 2.9, 2.3, 0.4)
    edges = np.append(histogram["left"], histogram["right"].iloc[-1])
    band = {"fill": True, "color": COLOURS[0], "alpha": 0.3, "linewidth": 0}
    first.stairs(histogram["high"], edges, baseline=histogram["low"], label="Simulated", **band)
    first.stairs(histogram["median"], edges, baseline=None, color=COLOURS[0], linewidth=0.8)
    first.stairs(histogram["observed"], edges, baseline=None, color="black", label="Observed")
    first.set(xlabel=wrapped(outcome, 32), ylabel="Share of rows", ylim=(0, None))
    for axis, (name, row) in zip(axes, table.iterrows(), strict=True):
        values = simulated[name].dropna()
        if len(values):
            axis.hist(values.clip(*values.quantile([0.002, 0.998])), bins=25, color=COLOURS[0], alpha=0.3)
        axis.axvline(row["observed"], color="black")
        colour = COLOURS[1] if name in surprising else "black"
        axis.set_xlabel(wrapped(f"{name} (p = {row['p_value']:.2g})", 34), color=colour)
        axis.set_yticks([])
        axis.spines["left"].set_visible(False)
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_shrinkage(table: pd.DataFrame, term: str, level: float) -> "Figure":
    """`table` has unpooled, estimate, conf_low, conf_high and rows. Infinite estimates stand at the edge."""
    from matplotlib.ticker import MaxNLocator

    finite = table["unpooled"][np.isfinite(table["unpooled"])]
    span = np.concatenate([finite, table["conf_low"], table["conf_high"]])
    low, high = span.min() - 0.05 * np.ptp(span), span.max() + 0.05 * np.ptp(span)
    table = table.assign(shown=table["unpooled"].clip(low, high)).sort_values("estimate")
    endless = np.isinf(table["unpooled"]).to_numpy()
    pooled, effect = f"Posterior mean and {100 * level:g}% interval", f"{term} by {table.index.name}"
    if len(table) <= _MOST_GROUPS_NAMED:
        figure, axis = new_figure(7.5, 1.6 + 0.17 * len(table))
        heights = np.arange(len(table))
        axis.axvline(0, color=GREY, linewidth=1)
        axis.hlines(heights, table["conf_low"], table["conf_high"], color=COLOURS[0], linewidth=1)
        axis.plot(table["estimate"], heights, "o", markersize=4, label=pooled)
        own = {"color": COLOURS[1], "markersize": 4.5, "markerfacecolor": "none"}
        axis.plot(table["shown"][~endless], heights[~endless], "o", label="Its own rows alone", **own)
        axis.set_yticks(heights, [shortened(label, 36) for label in table.index], fontsize=8)
        axis.set(xlabel=wrapped(effect, 55), ylim=(-1, len(table)))
    else:
        figure, axis = new_figure(7.0, 5.0)
        heights, opacity = table["estimate"].to_numpy(), float(np.clip(100 / len(table), 0.03, 0.5))
        axis.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1, label="No pooling")
        axis.axhline(0, color=GREY, linewidth=1, label="Complete pooling")
        axis.vlines(
            table["shown"], table["conf_low"], table["conf_high"], color=GREY, alpha=opacity, linewidth=0.5
        )
        sizes_differ = table["rows"].nunique() > 1
        colours = {"c": table["rows"], "cmap": "viridis_r"} if sizes_differ else {"color": COLOURS[0]}
        points = axis.scatter(table["shown"], heights, s=9, zorder=3, label=pooled, **colours)
        if sizes_differ:
            figure.colorbar(points, label="Rows in the group", shrink=0.7, ticks=MaxNLocator(integer=True))
        axis.set(
            xlabel=wrapped(f"{effect}, from the group's own rows alone", 65),
            ylabel=wrapped(f"{effect}, partly pooled", 45),
        )
    if endless.any():
        label = "No finite estimate alone"
        axis.plot(
            table["shown"][endless],
            heights[endless],
            "x",
            color=COLOURS[1],
            markersize=4,
            zorder=4,
            label=label,
        )
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
