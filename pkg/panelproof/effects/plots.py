"""Plots of average effects, adjusted means and contrasts."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import check_choice
from panelproof.figures import COLOURS, GREY, add_title, new_figure, shortened, wrapped
from panelproof.formula.labels import Naming
from panelproof.report.coefficients import add_cautions, coefplot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from panelproof.effects.results import Effects

_MOST_PANELS = 9
_MOST_POINTS = 12  # beyond which a numeric axis gets a band


def plot_effects(result: "Effects", along: str | None, level: float) -> "Figure":
    """A panel for each comparison and a line for each value of the other columns, or else a row for each estimate."""
    grid, naming = result.grid, Naming()
    varying = [column for column in grid if grid[column].nunique() > 1]
    if along is not None:
        along = check_choice("along", along, list(grid))
    elif varying:
        along = varying[-1]
    others, places = [column for column in varying if column != along], range(len(grid))
    panels = np.array([result.comparison_label(at, naming) for at in places])
    lines = np.array([", ".join(result.setting_label(at, each, naming) for each in others) for at in places])
    titles, entries = pd.unique(panels), pd.unique(lines)
    if along is None or len(titles) > _MOST_PANELS or len(entries) > len(COLOURS):
        return coefplot(result, level=level, title=result._heading())
    across = min(3, len(titles))
    down = -(-len(titles) // across)
    figure, axes = new_figure(4.3 + 2.2 * across, 1.2 + 2.8 * down, nrows=down, ncols=across, squeeze=False)
    codes, values = pd.factorize(grid[along])
    is_numeric = values.dtype.kind in "iuf" and len(values) > 2
    positions = grid[along].to_numpy(float) if is_numeric else codes.astype(float)
    table = result.conf_int(level).assign(estimate=result.coef, x=positions)
    has_band = is_numeric and len(values) > _MOST_POINTS
    gap = 0 if has_band else min(0.02 * max(np.ptp(positions), 2), 0.4 / len(entries))
    handles, room = {}, 60 // across
    for axis, title in zip(axes.flat, titles, strict=False):
        for at, entry in enumerate(entries):
            own = table[(panels == title) & (lines == entry)].sort_values("x")
            own["x"] += (at - (len(entries) - 1) / 2) * gap
            handles[entry] = _draw(axis, own, COLOURS[at], has_band, is_numeric or len(entries) > 1)
        if not has_band:
            labels = [result.value_label(along, value, naming) for value in values]
            _name_ticks(axis, values if is_numeric else range(len(values)), labels, room)
            axis.margins(x=0.15)
        if result.effect:
            axis.axhline(result.null_value, color=GREY, linewidth=1, linestyle="--", zorder=0)
        axis.set(
            title=wrapped(title, min(room + 8, 40)),
            xlabel=wrapped(result.column_label(along, naming), room + 10),
        )
    for unused in axes.flat[len(titles) :]:
        unused.set_visible(False)
    kind = "credible" if result.interval_kind == "credible" else "confidence"
    figure.supylabel(f"Estimate and {100 * level:g}% {kind} interval", size="medium")
    add_title(figure, result._heading())
    if len(entries) > 1:
        names = [wrapped(entry, 24, 4) for entry in handles]
        figure.legend(handles.values(), names, loc="outside right center", frameon=False)
        figure.set_figwidth(figure.get_figwidth() + 0.08 * min(max(map(len, entries)), 24))
    add_cautions(figure, axis, {result.title: result}, list(result.coef.index))
    return figure


def _name_ticks(axis: Any, places: Any, labels: list[str], room: int) -> None:
    """`room` is the axis's length in characters."""
    width = room // len(labels)
    if width >= 12 or sum(map(len, labels)) <= room:
        axis.set_xticks(places, [wrapped(label, max(width, 12), 4) for label in labels])
    else:
        axis.set_xticks(places, [shortened(label, 20) for label in labels], rotation=45, ha="right")


def _draw(axis: Any, table: pd.DataFrame, colour: str, has_band: bool, is_joined: bool) -> Any:
    x, estimate, low, high = table[["x", "estimate", "conf_low", "conf_high"]].to_numpy().T
    if has_band:
        axis.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        return axis.plot(x, estimate, color=colour)[0]
    axis.vlines(x, low, high, color=colour, linewidth=1.6)
    return axis.plot(x, estimate, "o-" if is_joined else "o", color=colour, markersize=5, linewidth=1)[0]
